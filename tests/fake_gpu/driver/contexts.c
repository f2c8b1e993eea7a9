// Contexts: each thread's stack of them, the counted primary context of each device, and teardown.
// A destroyed context's record is never freed, so that a stale handle gives an error.
#include <stdlib.h>

#include "internal.h"

enum { MAX_STACK_DEPTH = 64 };

static struct CUctx_st primary[MAX_CARDS];
static __thread CUcontext stack[MAX_STACK_DEPTH];
static __thread int depth;

static CUcontext top(void) { return depth > 0 ? stack[depth - 1] : NULL; }

CUresult current_context(CUcontext *context) {
    TRY(check_initialized());
    *context = top();
    if (!*context) return CUDA_ERROR_INVALID_CONTEXT;
    return (*context)->alive ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

static CUresult bring_up(CUcontext context, CUdevice device) {
    TRY(charge_device(device, machine()->context_bytes));
    count_context(device, +1);
    context->device = device;
    context->alive = true;
    return CUDA_SUCCESS;
}

static void tear_down(CUcontext context) {
    if (!context->alive) return;
    for (Span *span = span_after(NULL), *next; span; span = next) {
        next = span_after(span);
        if (span->context == context) span_release(span);
    }
    refund_device(context->device, machine()->context_bytes);
    count_context(context->device, -1);
    context->alive = false;
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device) {
    TRY(check_device(device));
    HOLD_LOCK();
    CUcontext created = depth < MAX_STACK_DEPTH ? calloc(1, sizeof *created) : NULL;
    if (!created || bring_up(created, device) != CUDA_SUCCESS) {
        free(created);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *context = stack[depth++] = created;
    return CUDA_SUCCESS;
}

CUresult cuCtxCreate_v3(CUcontext *context, void *affinities, int count, unsigned flags, CUdevice device) {
    return cuCtxCreate_v2(context, flags, device);
}

CUresult cuCtxCreate_v4(CUcontext *context, void *parameters, unsigned flags, CUdevice device) {
    return cuCtxCreate_v2(context, flags, device);
}

CUresult cuCtxDestroy_v2(CUcontext context) {
    TRY(check_initialized());
    if (!context) return CUDA_ERROR_INVALID_VALUE;
    HOLD_LOCK();
    if (!context->alive || context == &primary[context->device]) return CUDA_ERROR_INVALID_CONTEXT;
    tear_down(context);
    if (top() == context) depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxDestroy(CUcontext context) { return cuCtxDestroy_v2(context); }

CUresult cuCtxGetCurrent(CUcontext *context) {
    TRY(check_initialized());
    *context = top();
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    TRY(check_initialized());
    if (depth > 0) depth--;
    if (context) stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
    TRY(check_initialized());
    if (!context) return CUDA_ERROR_INVALID_VALUE;
    if (depth == MAX_STACK_DEPTH) return CUDA_ERROR_OUT_OF_MEMORY;
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
    TRY(check_initialized());
    if (depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
    if (context) *context = top();
    depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice_v2(CUdevice *device, CUcontext context) {
    if (!context) TRY(current_context(&context));
    if (!context->alive) return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    *device = context->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) { return cuCtxGetDevice_v2(device, NULL); }

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    TRY(check_device(device));
    HOLD_LOCK();
    if (!primary[device].alive) TRY(bring_up(&primary[device], device));
    primary[device].retains++;
    *context = &primary[device];
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
    TRY(check_device(device));
    HOLD_LOCK();
    if (primary[device].retains == 0) return CUDA_ERROR_INVALID_CONTEXT;
    if (--primary[device].retains == 0) tear_down(&primary[device]);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) { return cuDevicePrimaryCtxRelease_v2(device); }

// A reset releases nothing: whoever retained the context still has to release it.
CUresult cuDevicePrimaryCtxReset_v2(CUdevice device) {
    TRY(check_device(device));
    HOLD_LOCK();
    tear_down(&primary[device]);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset(CUdevice device) { return cuDevicePrimaryCtxReset_v2(device); }

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
    TRY(check_device(device));
    *flags = 0;
    *active = primary[device].alive;
    return CUDA_SUCCESS;
}

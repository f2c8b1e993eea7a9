// Device, managed, pinned and registered memory, all owned by the current context, and questions about pointers.
#include "internal.h"

enum { PITCH_ALIGNMENT = 512 };

static CUresult allocate(SpanKind kind, size_t size, CUdeviceptr *start) {
    HOLD_LOCK();
    Span span = {.kind = kind, .size = size, .on_host = kind == SPAN_PINNED, .charged = kind != SPAN_PINNED};
    TRY(current_context(&span.context));
    span.device = span.context->device;
    return span_allocate(span, start);
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) { return allocate(SPAN_DEVICE, size, address); }

CUresult cuMemAllocPitch_v2(CUdeviceptr *address, size_t *pitch, size_t width, size_t height, unsigned element_size) {
    if (!pitch || (element_size != 4 && element_size != 8 && element_size != 16)) return CUDA_ERROR_INVALID_VALUE;
    size_t row = (width + PITCH_ALIGNMENT - 1) / PITCH_ALIGNMENT * PITCH_ALIGNMENT, size;
    if (__builtin_mul_overflow(row, height, &size)) return CUDA_ERROR_OUT_OF_MEMORY;
    TRY(allocate(SPAN_DEVICE, size, address));
    *pitch = row;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags) {
    if (flags != CU_MEM_ATTACH_GLOBAL && flags != CU_MEM_ATTACH_HOST) return CUDA_ERROR_INVALID_VALUE;
    return allocate(SPAN_MANAGED, size, address);
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    TRY(check_initialized());
    if (!address) return CUDA_SUCCESS;
    HOLD_LOCK();
    Span *span = span_overlapping(address, 1);
    if (!span || span->start != address) return CUDA_ERROR_INVALID_VALUE;
    switch (span->kind) {
    case SPAN_DEVICE:
    case SPAN_MANAGED: span_release(span); return CUDA_SUCCESS;
    case SPAN_POOL: pool_free(span); return CUDA_SUCCESS;
    default: return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuMemHostAlloc(void **pointer, size_t size, unsigned flags) {
    if (!pointer) return CUDA_ERROR_INVALID_VALUE;
    CUdeviceptr start = 0;
    if (size > 0) TRY(allocate(SPAN_PINNED, size, &start));
    *pointer = (void *)start;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocHost_v2(void **pointer, size_t size) { return cuMemHostAlloc(pointer, size, 0); }

static CUresult release_host(void *pointer, SpanKind kind, CUresult if_unknown) {
    TRY(check_initialized());
    HOLD_LOCK();
    Span *span = span_starting_at((CUdeviceptr)pointer, kind);
    if (!span) return if_unknown;
    span_release(span);
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *pointer) {
    return release_host(pointer, SPAN_PINNED, pointer ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS);
}

CUresult cuMemHostRegister_v2(void *pointer, size_t size, unsigned flags) {
    HOLD_LOCK();
    Span span = {.kind = SPAN_REGISTERED, .start = (CUdeviceptr)pointer, .size = size, .on_host = true};
    TRY(current_context(&span.context));
    if (!pointer || size == 0) return CUDA_ERROR_INVALID_VALUE;
    if (span_overlapping(span.start, size)) return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    span.device = span.context->device;
    return span_insert(span);
}

CUresult cuMemHostUnregister(void *pointer) {
    return release_host(pointer, SPAN_REGISTERED, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
}

CUresult cuPointerGetAttribute(void *value, int attribute, CUdeviceptr address) {
    TRY(check_initialized());
    HOLD_LOCK();
    const Span *span = span_overlapping(address, 1);
    if (!span || !value) return CUDA_ERROR_INVALID_VALUE;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT: *(CUcontext *)value = span->context; break;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(unsigned *)value = span->on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
        break;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: *(CUdeviceptr *)value = address; break;
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        if (!span->on_host && span->kind != SPAN_MANAGED) return CUDA_ERROR_INVALID_VALUE;
        *(void **)value = (void *)address;
        break;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED: *(unsigned *)value = span->kind == SPAN_MANAGED; break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *(int *)value = span->device; break;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: *(CUdeviceptr *)value = span->start; break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: *(size_t *)value = span->size; break;
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE: *(CUmemoryPool *)value = span->pool; break;
    default: return CUDA_ERROR_NOT_SUPPORTED;
    }
    return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr *start, size_t *size, CUdeviceptr address) {
    TRY(check_initialized());
    HOLD_LOCK();
    const Span *span = span_overlapping(address, 1);
    if (!span) return CUDA_ERROR_NOT_FOUND;
    if (start) *start = span->start;
    if (size) *size = span->size;
    return CUDA_SUCCESS;
}

// Streams and their capture state. Nothing is ever queued: all work is done by the time its call returns.
#include <stdlib.h>

#include "internal.h"

struct CUstream_st {
    CUcontext context;
    bool non_blocking;
    CUgraph capture;
};

static __thread struct CUstream_st thread_stream;

static bool is_legacy(CUstream stream) { return !stream || stream == CU_STREAM_LEGACY; }

static CUstream record_of(CUstream stream) { return stream == CU_STREAM_PER_THREAD ? &thread_stream : stream; }

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) {
    if (is_legacy(stream) || stream == CU_STREAM_PER_THREAD) return current_context(context);
    *context = stream->context;
    return stream->context->alive ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult cuStreamGetCtx_v2(CUstream stream, CUcontext *context, void **green_context) {
    if (green_context) *green_context = NULL;
    return cuStreamGetCtx(stream, context);
}

CUresult stream_state(CUstream stream, CUcontext *context, CUgraph *graph) {
    TRY(cuStreamGetCtx(stream, context));
    // The legacy stream waits for every blocking stream, which it cannot do while one of them captures.
    if (is_legacy(stream) && (*context)->blocking_captures > 0) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    *graph = is_legacy(stream) ? NULL : record_of(stream)->capture;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    CUcontext context;
    TRY(current_context(&context));
    *stream = malloc(sizeof **stream);
    if (!*stream) return CUDA_ERROR_OUT_OF_MEMORY;
    **stream = (struct CUstream_st){.context = context, .non_blocking = flags & CU_STREAM_NON_BLOCKING};
    return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) {
    return cuStreamCreate(stream, flags);
}

CUresult cuStreamDestroy_v2(CUstream stream) {
    if (is_legacy(stream) || stream == CU_STREAM_PER_THREAD) return CUDA_ERROR_INVALID_HANDLE;
    CUgraph unfinished;
    if (cuStreamEndCapture(stream, &unfinished) == CUDA_SUCCESS) cuGraphDestroy(unfinished);
    free(stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream stream, int mode) {
    if (is_legacy(stream)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    HOLD_LOCK();
    CUstream record = record_of(stream);
    if (record->capture) return CUDA_ERROR_ILLEGAL_STATE;
    TRY(cuStreamGetCtx(stream, &record->context));
    record->capture = graph_new();
    if (!record->capture) return CUDA_ERROR_OUT_OF_MEMORY;
    if (!record->non_blocking) record->context->blocking_captures++;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    HOLD_LOCK();
    CUstream record = record_of(stream);
    if (is_legacy(stream) || !record->capture) return CUDA_ERROR_ILLEGAL_STATE;
    if (!record->non_blocking) record->context->blocking_captures--;
    *graph = record->capture;
    record->capture = NULL;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, uint64_t *id, CUgraph *graph,
                                   const void **dependencies, size_t *dependency_count) {
    HOLD_LOCK();
    CUcontext context;
    CUgraph capture;
    TRY(stream_state(stream, &context, &capture));
    *status = capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    if (id) *id = capture ? capture->id : 0;
    if (graph) *graph = capture;
    if (dependencies) *dependencies = NULL;
    if (dependency_count) *dependency_count = 0;
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    return cuStreamGetCaptureInfo_v2(stream, status, NULL, NULL, NULL, NULL);
}

CUresult cuStreamGetCtx_ptsz(CUstream stream, CUcontext *context) {
    return cuStreamGetCtx(per_thread(stream), context);
}

CUresult cuStreamGetCtx_v2_ptsz(CUstream stream, CUcontext *context, void **green_context) {
    return cuStreamGetCtx_v2(per_thread(stream), context, green_context);
}

CUresult cuStreamBeginCapture_v2_ptsz(CUstream stream, int mode) {
    return cuStreamBeginCapture_v2(per_thread(stream), mode);
}

CUresult cuStreamEndCapture_ptsz(CUstream stream, CUgraph *graph) {
    return cuStreamEndCapture(per_thread(stream), graph);
}

CUresult cuStreamIsCapturing_ptsz(CUstream stream, CUstreamCaptureStatus *status) {
    return cuStreamIsCapturing(per_thread(stream), status);
}

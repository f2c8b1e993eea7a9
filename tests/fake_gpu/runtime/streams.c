// The runtime's streams, capture and graphs, which are the driver's under other names.
#include "../api/attributes.h"
#include "internal.h"

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    return CALL_IN_CONTEXT(cuStreamCreate, stream, flags);
}

cudaError_t cudaStreamCreate(cudaStream_t *stream) { return cudaStreamCreateWithFlags(stream, CU_STREAM_DEFAULT); }

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority) {
    return CALL_IN_CONTEXT(cuStreamCreateWithPriority, stream, flags, priority);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    if (least) *least = LEAST_STREAM_PRIORITY;
    if (greatest) *greatest = GREATEST_STREAM_PRIORITY;
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) { return CALL(cuStreamDestroy_v2, stream); }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return cudaSuccess; }

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, void (*function)(void *), void *argument) {
    function(argument);
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, int mode) {
    return CALL_IN_CONTEXT(cuStreamBeginCapture_v2, stream, mode);
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    return CALL_IN_CONTEXT(cuStreamEndCapture, stream, graph);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, CUstreamCaptureStatus *status) {
    return CALL_IN_CONTEXT(cuStreamIsCapturing, stream, status);
}

cudaError_t cudaStreamGetCaptureInfo_v2(cudaStream_t stream, CUstreamCaptureStatus *status, uint64_t *id,
                                        cudaGraph_t *graph, const void **dependencies, size_t *dependency_count) {
    return CALL_IN_CONTEXT(cuStreamGetCaptureInfo_v2, stream, status, id, graph, dependencies, dependency_count);
}

// CUDA 13 gave the plain name a longer signature.
#if CUDART_VERSION >= 13000
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, CUstreamCaptureStatus *status, uint64_t *id,
                                     cudaGraph_t *graph, const void **dependencies, const void **edges,
                                     size_t *dependency_count) {
    if (edges) *edges = NULL;
    return cudaStreamGetCaptureInfo_v2(stream, status, id, graph, dependencies, dependency_count);
}
#else
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, CUstreamCaptureStatus *status, uint64_t *id) {
    return cudaStreamGetCaptureInfo_v2(stream, status, id, NULL, NULL, NULL);
}
#endif

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *executable, cudaGraph_t graph, unsigned long long flags) {
    return CALL(cuGraphInstantiateWithFlags, executable, graph, flags);
}

// The arguments after these two differ between versions.
cudaError_t cudaGraphInstantiate(cudaGraphExec_t *executable, cudaGraph_t graph) {
    return cudaGraphInstantiateWithFlags(executable, graph, 0);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
    return CALL_IN_CONTEXT(cuGraphLaunch, executable, stream);
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) { return CALL(cuGraphExecDestroy, executable); }

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return CALL(cuGraphDestroy, graph); }

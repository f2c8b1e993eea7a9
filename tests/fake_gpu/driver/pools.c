// Stream-ordered allocation. The memory belongs to a pool, or to a graph during capture, and never to a context.
// Streams have no queue, so a pool gives freed memory back to the card at once.
#include <stdlib.h>

#include "internal.h"

static struct CUmemPoolHandle_st default_pools[MAX_CARDS];

static CUmemoryPool default_pool(CUdevice device) {
    default_pools[device].device = device;
    return &default_pools[device];
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device) {
    TRY(check_device(device));
    HOLD_LOCK();
    *pool = default_pool(device);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties) {
    TRY(check_device(properties->location.id));
    *pool = calloc(1, sizeof **pool);
    if (!*pool) return CUDA_ERROR_OUT_OF_MEMORY;
    (*pool)->device = properties->location.id;
    (*pool)->on_host = properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE;
    return CUDA_SUCCESS;
}

// Allocations outlive their pool.
CUresult cuMemPoolDestroy(CUmemoryPool pool) {
    HOLD_LOCK();
    if (!pool || pool == &default_pools[pool->device]) return CUDA_ERROR_INVALID_VALUE;
    for (Span *span = span_after(NULL); span; span = span_after(span))
        if (span->pool == pool) span->pool = NULL;
    free(pool);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, int attribute, void *value) {
    if (!pool) return CUDA_ERROR_INVALID_VALUE;
    HOLD_LOCK();
    switch (attribute) {
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD: *(uint64_t *)value = pool->release_threshold; break;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT:
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT: *(uint64_t *)value = pool->used; break;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH:
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH: *(uint64_t *)value = pool->peak; break;
    default: *(int *)value = 0; // The reuse policies.
    }
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, int attribute, void *value) {
    if (!pool) return CUDA_ERROR_INVALID_VALUE;
    HOLD_LOCK();
    if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) pool->release_threshold = *(uint64_t *)value;
    if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH || attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH)
        pool->peak = pool->used;
    return CUDA_SUCCESS;
}

// A null pool means the default pool of the stream's device, which need not be the current device.
static CUresult allocate(CUdeviceptr *address, size_t size, CUmemoryPool pool, CUstream stream) {
    HOLD_LOCK();
    CUcontext context;
    CUgraph graph;
    TRY(stream_state(stream, &context, &graph));
    if (address && size == 0) {
        *address = 0;
        return CUDA_SUCCESS;
    }
    if (!pool) pool = default_pool(context->device);
    Span span = {.kind = SPAN_POOL, .size = size, .device = pool->device, .on_host = pool->on_host, .graph = graph};
    if (!graph) {
        span.pool = pool;
        span.charged = !pool->on_host;
    }
    return span_allocate(span, address);
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream) {
    return allocate(address, size, NULL, stream);
}

CUresult cuMemAllocAsync_ptsz(CUdeviceptr *address, size_t size, CUstream stream) {
    return allocate(address, size, NULL, per_thread(stream));
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t size, CUmemoryPool pool, CUstream stream) {
    return pool ? allocate(address, size, pool, stream) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *address, size_t size, CUmemoryPool pool, CUstream stream) {
    return cuMemAllocFromPoolAsync(address, size, pool, per_thread(stream));
}

// A graph keeps its addresses for the next launch.
void pool_free(Span *span) {
    if (span->graph)
        span_set_charged(span, false);
    else
        span_release(span);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    HOLD_LOCK();
    CUcontext context;
    CUgraph graph;
    TRY(stream_state(stream, &context, &graph));
    if (!address) return CUDA_SUCCESS;
    Span *span = span_starting_at(address, SPAN_POOL);
    if (!span) span = span_starting_at(address, SPAN_DEVICE);
    if (!span) return CUDA_ERROR_INVALID_VALUE;
    if (!graph) {
        pool_free(span);
        return CUDA_SUCCESS;
    }
    // A graph can free only what a graph allocated.
    if (!span->graph) return CUDA_ERROR_INVALID_VALUE;
    span->freed_by_graph = true;
    return CUDA_SUCCESS;
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream) {
    return cuMemFreeAsync(address, per_thread(stream));
}

// The runtime's memory calls. Each allocation and free is one driver call; copies and fills happen here.
#include <string.h>

#include "internal.h"

enum { PITCH_ELEMENT_SIZE = 16 };

// The runtime, unlike the driver, accepts an empty allocation.
static cudaError_t allocate_nothing(void **pointer) {
    *pointer = NULL;
    return cudart_remember(cudart_enter());
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    return CALL_IN_CONTEXT(cuMemGetInfo_v2, free_bytes, total_bytes);
}

cudaError_t cudaMalloc(void **pointer, size_t size) {
    if (size == 0) return allocate_nothing(pointer);
    return CALL_IN_CONTEXT(cuMemAlloc_v2, (CUdeviceptr *)pointer, size);
}

cudaError_t cudaMallocPitch(void **pointer, size_t *pitch, size_t width, size_t height) {
    if (width == 0 || height == 0) return allocate_nothing(pointer);
    return CALL_IN_CONTEXT(cuMemAllocPitch_v2, (CUdeviceptr *)pointer, pitch, width, height, PITCH_ELEMENT_SIZE);
}

cudaError_t cudaMallocManaged(void **pointer, size_t size, unsigned flags) {
    if (size == 0) return allocate_nothing(pointer);
    return CALL_IN_CONTEXT(cuMemAllocManaged, (CUdeviceptr *)pointer, size, flags);
}

cudaError_t cudaFree(void *pointer) {
    if (!pointer) return cudart_remember(cudart_enter());
    return CALL_IN_CONTEXT(cuMemFree_v2, (CUdeviceptr)pointer);
}

cudaError_t cudaMallocAsync(void **pointer, size_t size, cudaStream_t stream) {
    return CALL_IN_CONTEXT(cuMemAllocAsync, (CUdeviceptr *)pointer, size, stream);
}

cudaError_t cudaMallocAsync_ptsz(void **pointer, size_t size, cudaStream_t stream) {
    return CALL_IN_CONTEXT(cuMemAllocAsync_ptsz, (CUdeviceptr *)pointer, size, stream);
}

cudaError_t cudaMallocFromPoolAsync(void **pointer, size_t size, cudaMemPool_t pool, cudaStream_t stream) {
    return CALL_IN_CONTEXT(cuMemAllocFromPoolAsync, (CUdeviceptr *)pointer, size, pool, stream);
}

cudaError_t cudaFreeAsync(void *pointer, cudaStream_t stream) {
    return CALL_IN_CONTEXT(cuMemFreeAsync, (CUdeviceptr)pointer, stream);
}

cudaError_t cudaFreeAsync_ptsz(void *pointer, cudaStream_t stream) {
    return CALL_IN_CONTEXT(cuMemFreeAsync_ptsz, (CUdeviceptr)pointer, stream);
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *pool, int device) {
    return CALL(cuDeviceGetDefaultMemPool, pool, device);
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, int attribute, void *value) {
    return CALL(cuMemPoolGetAttribute, pool, attribute, value);
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, int attribute, void *value) {
    return CALL(cuMemPoolSetAttribute, pool, attribute, value);
}

cudaError_t cudaHostAlloc(void **pointer, size_t size, unsigned flags) {
    return CALL_IN_CONTEXT(cuMemHostAlloc, pointer, size, flags);
}

cudaError_t cudaMallocHost(void **pointer, size_t size) { return cudaHostAlloc(pointer, size, 0); }

cudaError_t cudaFreeHost(void *pointer) { return CALL_IN_CONTEXT(cuMemFreeHost, pointer); }

cudaError_t cudaHostRegister(void *pointer, size_t size, unsigned flags) {
    return CALL_IN_CONTEXT(cuMemHostRegister_v2, pointer, size, flags);
}

cudaError_t cudaHostUnregister(void *pointer) { return CALL_IN_CONTEXT(cuMemHostUnregister, pointer); }

// A pointer that the driver does not know is no error here.
cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *pointer) {
    cudaError_t started = cudart_remember(cudart_start());
    if (started != cudaSuccess) return started;
    *attributes = (struct cudaPointerAttributes){.type = cudaMemoryTypeUnregistered};
    CUdeviceptr address = (CUdeviceptr)pointer;
    unsigned managed = 0;
    cudart_driver.cuPointerGetAttribute(&attributes->type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address);
    cudart_driver.cuPointerGetAttribute(&attributes->device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address);
    cudart_driver.cuPointerGetAttribute(&attributes->devicePointer, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, address);
    cudart_driver.cuPointerGetAttribute(&attributes->hostPointer, CU_POINTER_ATTRIBUTE_HOST_POINTER, address);
    cudart_driver.cuPointerGetAttribute(&managed, CU_POINTER_ATTRIBUTE_IS_MANAGED, address);
    if (managed) attributes->type = cudaMemoryTypeManaged;
    return cudaSuccess;
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t size, int kind) {
    memmove(to, from, size);
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, int kind, cudaStream_t stream) {
    return cudaMemcpy(to, from, size, kind);
}

cudaError_t cudaMemcpyPeerAsync(void *to, int to_device, const void *from, int from_device, size_t size,
                                cudaStream_t stream) {
    return cudaMemcpy(to, from, size, cudaMemcpyDeviceToDevice);
}

cudaError_t cudaMemset(void *to, int value, size_t size) {
    memset(to, value, size);
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t size, cudaStream_t stream) {
    return cudaMemset(to, value, size);
}

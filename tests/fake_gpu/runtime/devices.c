// Device selection and properties. The runtime holds one reference to the primary context of each device it has used.
#include <pthread.h>
#include <string.h>

#include "../api/attributes.h"
#include "../cards.h"
#include "internal.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CUcontext retained[MAX_CARDS];
static __thread int chosen_device;

static CUresult bind_primary_context(int device) {
    unsigned flags;
    int active;
    pthread_mutex_lock(&lock);
    CUresult result = cudart_driver.cuDevicePrimaryCtxGetState(device, &flags, &active);
    if (result == CUDA_SUCCESS && retained[device] && !active) {
        // The context was reset, and only a new retain revives it.
        cudart_driver.cuDevicePrimaryCtxRelease_v2(device);
        retained[device] = NULL;
    }
    if (result == CUDA_SUCCESS && !retained[device])
        result = cudart_driver.cuDevicePrimaryCtxRetain(&retained[device], device);
    if (result == CUDA_SUCCESS) result = cudart_driver.cuCtxSetCurrent(retained[device]);
    pthread_mutex_unlock(&lock);
    if (result == CUDA_SUCCESS) chosen_device = device;
    return result;
}

cudaError_t cudart_enter(void) {
    cudaError_t started = cudart_start();
    if (started != cudaSuccess) return started;
    CUdevice device;
    return cudart_driver.cuCtxGetDevice(&device) == CUDA_SUCCESS ? cudaSuccess : bind_primary_context(chosen_device);
}

cudaError_t cudaSetDevice(int device) {
    return cudart_remember(cudart_start() ?: (cudaError_t)bind_primary_context(device));
}

cudaError_t cudaGetDevice(int *device) {
    cudaError_t started = cudart_remember(cudart_start());
    if (started == cudaSuccess && cudart_driver.cuCtxGetDevice(device) != CUDA_SUCCESS) *device = chosen_device;
    return started;
}

cudaError_t cudaGetDeviceCount(int *count) {
    *count = 0;
    return CALL(cuDeviceGetCount, count);
}

cudaError_t cudaDeviceReset(void) {
    int device;
    return cudaGetDevice(&device) ?: CALL(cuDevicePrimaryCtxReset_v2, device);
}

cudaError_t cudaDeviceSynchronize(void) { return cudart_remember(cudart_enter()); }

cudaError_t cudaDeviceGetAttribute(int *value, int attribute, int device) {
    return CALL(cuDeviceGetAttribute, value, attribute, device);
}

cudaError_t cudaDeviceGetPCIBusId(char *id, int length, int device) {
    return CALL(cuDeviceGetPCIBusId, id, length, device);
}

static int attribute(int number, int device) {
    int value = 0;
    cudart_driver.cuDeviceGetAttribute(&value, number, device);
    return value;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
    memset(properties, 0, sizeof *properties);
    cudaError_t result = CALL(cuDeviceGetName, properties->name, sizeof properties->name, device);
    if (result != cudaSuccess) return result;
    cudart_driver.cuDeviceGetUuid_v2(&properties->uuid, device);
    cudart_driver.cuDeviceTotalMem_v2(&properties->totalGlobalMem, device);
#define GET(name) attribute(CU_DEVICE_ATTRIBUTE_##name, device)
    properties->major = GET(COMPUTE_CAPABILITY_MAJOR);
    properties->minor = GET(COMPUTE_CAPABILITY_MINOR);
    properties->warpSize = GET(WARP_SIZE);
    properties->multiProcessorCount = GET(MULTIPROCESSOR_COUNT);
    properties->pciBusID = GET(PCI_BUS_ID);
    properties->l2CacheSize = GET(L2_CACHE_SIZE);
    properties->regsPerBlock = GET(MAX_REGISTERS_PER_BLOCK);
    properties->regsPerMultiprocessor = GET(MAX_REGISTERS_PER_MULTIPROCESSOR);
    properties->maxThreadsPerBlock = GET(MAX_THREADS_PER_BLOCK);
    properties->maxThreadsPerMultiProcessor = GET(MAX_THREADS_PER_MULTIPROCESSOR);
    properties->maxBlocksPerMultiProcessor = GET(MAX_BLOCKS_PER_MULTIPROCESSOR);
    properties->sharedMemPerBlock = GET(MAX_SHARED_MEMORY_PER_BLOCK);
    properties->sharedMemPerBlockOptin = GET(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    properties->sharedMemPerMultiprocessor = GET(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
    for (int axis = 0; axis < 3; axis++) {
        properties->maxThreadsDim[axis] = attribute(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X + axis, device);
        properties->maxGridSize[axis] = attribute(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X + axis, device);
    }
    return cudaSuccess;
}

// The name that the CUDA 12 headers give it.
cudaError_t cudaGetDeviceProperties_v2(struct cudaDeviceProp *properties, int device) {
    return cudaGetDeviceProperties(properties, device);
}

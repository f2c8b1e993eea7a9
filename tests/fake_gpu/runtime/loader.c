// Reaches the driver as the real runtime does: dlopen, one dlsym, then a lookup by base name and version for
// each function. Also holds each thread's last error, which stays until cudaGetLastError reads it.
#include <dlfcn.h>
#include <pthread.h>

#include "internal.h"

enum { FIRST_VERSION_WITH_STATUS = 12000 };

struct DriverFunctions cudart_driver;
static cudaError_t load_result = cudaErrorInsufficientDriver;
static __thread cudaError_t last_error;

static void load_driver(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    __typeof__(cuGetProcAddress_v2) *first = library ? dlsym(library, "cuGetProcAddress_v2") : NULL;
    if (!first) return;

    // The real runtime asks the lookup function for itself and for an empty name, so a hook must survive both.
    __typeof__(cuGetProcAddress_v2) *look_up = NULL;
    first("cuGetProcAddress", (void **)&look_up, FIRST_VERSION_WITH_STATUS, CU_GET_PROC_ADDRESS_DEFAULT, NULL);
    if (!look_up) return;
    void *nothing;
    CUdriverProcAddressQueryResult status;
    look_up("", &nothing, 0, CU_GET_PROC_ADDRESS_DEFAULT, &status);

#define PLAIN(name, symbol, version) \
    look_up(#name, (void **)&cudart_driver.symbol, version, CU_GET_PROC_ADDRESS_DEFAULT, &status);
#define STREAMED(name, symbol, version)                                                                           \
    PLAIN(name, symbol, version)                                                                                  \
    look_up(#name, (void **)&cudart_driver.symbol##_ptsz, version, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, \
            &status);
    ENTRY_POINTS(PLAIN, STREAMED)

    load_result = cudart_driver.cuInit(0);
}

cudaError_t cudart_start(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_driver);
    return load_result;
}

cudaError_t cudart_remember(cudaError_t result) {
    if (result != cudaSuccess) last_error = result;
    return result;
}

cudaError_t cudaPeekAtLastError(void) { return last_error; }

cudaError_t cudaGetLastError(void) {
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorName(cudaError_t error) {
    switch (error) {
    case cudaSuccess: return "cudaSuccess";
    case cudaErrorInvalidValue: return "cudaErrorInvalidValue";
    case cudaErrorMemoryAllocation: return "cudaErrorMemoryAllocation";
    case cudaErrorInsufficientDriver: return "cudaErrorInsufficientDriver";
    case cudaErrorNoDevice: return "cudaErrorNoDevice";
    case cudaErrorInvalidDevice: return "cudaErrorInvalidDevice";
    default: return "cudaErrorUnknown";
    }
}

const char *cudaGetErrorString(cudaError_t error) {
    const char *text = NULL;
    if (cudart_driver.cuGetErrorString) cudart_driver.cuGetErrorString(error, &text);
    return text ? text : cudaGetErrorName(error);
}

cudaError_t cudaRuntimeGetVersion(int *version) {
    *version = CUDART_VERSION;
    return cudaSuccess;
}

// Works without a device, and gives 0 without a driver.
cudaError_t cudaDriverGetVersion(int *version) {
    *version = 0;
    return cudart_start() == cudaErrorInsufficientDriver ? cudaSuccess : cudart_driver.cuDriverGetVersion(version);
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags, CUdriverProcAddressQueryResult *status) {
    return CALL(cuGetProcAddress_v2, name, function, version, flags, status);
}

cudaError_t cudaGetDriverEntryPoint(const char *name, void **function, unsigned long long flags,
                                    CUdriverProcAddressQueryResult *status) {
    // Callers built against an older runtime pass no status.
    if (CUDART_VERSION < FIRST_VERSION_WITH_STATUS) status = NULL;
    return cudaGetDriverEntryPointByVersion(name, function, CUDART_VERSION, flags, status);
}

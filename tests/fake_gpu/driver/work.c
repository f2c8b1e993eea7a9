// The calls that give a device work. Copies and fills happen at once; kernels, events and waits do nothing.
// Each function declares only the leading arguments that it reads, which the C calling conventions allow.
#include <string.h>

#include "../api/attributes.h"
#include "internal.h"

// clang-format off
// X(base name, version suffix)
#define NO_OPS(X) \
    X(cuCtxSynchronize, ) X(cuStreamSynchronize, ) X(cuStreamQuery, ) X(cuStreamWaitEvent, ) \
    X(cuEventRecord, ) X(cuEventSynchronize, ) X(cuEventQuery, ) X(cuEventDestroy, _v2) \
    X(cuLaunchKernel, ) X(cuLaunchKernelEx, ) X(cuFuncSetAttribute, ) X(cuFuncSetCacheConfig, ) \
    X(cuModuleUnload, ) X(cuMemPoolTrimTo, ) X(cuMemPoolSetAccess, ) X(cuDevicePrimaryCtxSetFlags, _v2)
// These return an opaque handle through their first argument.
#define HANDLE_MAKERS(X) \
    X(cuEventCreate, ) X(cuModuleLoadData, ) X(cuModuleLoadDataEx, ) X(cuModuleLoadFatBinary, ) \
    X(cuModuleGetFunction, )
// These answer 0 through their first argument.
#define ZERO_ANSWERS(X) X(cuEventElapsedTime, ) X(cuDeviceCanAccessPeer, ) X(cuFuncGetAttribute, )
#define COPIES(X) \
    X(cuMemcpy, ) X(cuMemcpyHtoD, _v2) X(cuMemcpyDtoH, _v2) X(cuMemcpyDtoD, _v2) \
    X(cuMemcpyAsync, ) X(cuMemcpyHtoDAsync, _v2) X(cuMemcpyDtoHAsync, _v2) X(cuMemcpyDtoDAsync, _v2)
#define BYTE_FILLS(X) X(cuMemsetD8, _v2) X(cuMemsetD8Async, )
#define WORD_FILLS(X) X(cuMemsetD32, _v2) X(cuMemsetD32Async, )
#define OTHERS(X) \
    X(cuLaunchHostFunc, ) X(cuCtxGetStreamPriorityRange, ) X(cuOccupancyMaxActiveBlocksPerMultiprocessor, ) \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, )
// clang-format on

static void *new_handle(void) {
    static _Atomic uintptr_t issued;
    return (void *)(++issued * sizeof(void *));
}

#define DEFINE_NO_OP(name, suffix) \
    CUresult name##suffix(void) { return CUDA_SUCCESS; }
NO_OPS(DEFINE_NO_OP)

#define DEFINE_HANDLE_MAKER(name, suffix)  \
    CUresult name##suffix(void **handle) { \
        *handle = new_handle();            \
        return CUDA_SUCCESS;               \
    }
HANDLE_MAKERS(DEFINE_HANDLE_MAKER)

#define DEFINE_ZERO_ANSWER(name, suffix)     \
    CUresult name##suffix(int32_t *answer) { \
        *answer = 0;                         \
        return CUDA_SUCCESS;                 \
    }
ZERO_ANSWERS(DEFINE_ZERO_ANSWER)

#define DEFINE_COPY(name, suffix)                                    \
    CUresult name##suffix(void *to, const void *from, size_t size) { \
        memmove(to, from, size);                                     \
        return CUDA_SUCCESS;                                         \
    }
COPIES(DEFINE_COPY)

#define DEFINE_BYTE_FILL(name, suffix)                                   \
    CUresult name##suffix(void *to, unsigned char value, size_t count) { \
        memset(to, value, count);                                        \
        return CUDA_SUCCESS;                                             \
    }
BYTE_FILLS(DEFINE_BYTE_FILL)

#define DEFINE_WORD_FILL(name, suffix)                                  \
    CUresult name##suffix(uint32_t *to, uint32_t value, size_t count) { \
        for (size_t i = 0; i < count; i++) to[i] = value;               \
        return CUDA_SUCCESS;                                            \
    }
WORD_FILLS(DEFINE_WORD_FILL)

CUresult cuLaunchHostFunc(CUstream stream, void (*function)(void *), void *argument) {
    function(argument);
    return CUDA_SUCCESS;
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) {
    if (least) *least = LEAST_STREAM_PRIORITY;
    if (greatest) *greatest = GREATEST_STREAM_PRIORITY;
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks) {
    *blocks = ACTIVE_BLOCKS_PER_MULTIPROCESSOR;
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks) {
    return cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks);
}

#define ENTRY(name, suffix) {#name, 0, name##suffix, name##suffix},
// clang-format off
const EntryPoint work_entry_points[] = {
    NO_OPS(ENTRY) HANDLE_MAKERS(ENTRY) ZERO_ANSWERS(ENTRY) COPIES(ENTRY) BYTE_FILLS(ENTRY) WORD_FILLS(ENTRY)
    OTHERS(ENTRY)
    {0},
};
// clang-format on

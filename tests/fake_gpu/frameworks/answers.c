// The runtime and cuBLAS calls whose answers a framework reads. Every other call that it makes is a generated no-op.
// Each function declares only the leading arguments that it needs, which the C calling conventions allow.
#include <string.h>

#include "../api/attributes.h"
#include "../runtime/internal.h"
#include "redirect.h"

enum { HEURISTIC_RESULT_SIZE = 96, THREADS_PER_BLOCK = 1024, REGISTERS_PER_THREAD = 32, ARCHITECTURE = 80 };

static void *new_handle(void) {
    static _Atomic uintptr_t issued;
    return (void *)(++issued * sizeof(void *));
}

#define HANDLE_MAKER(name)      \
    int name(void **handle) {   \
        *handle = new_handle(); \
        return cudaSuccess;     \
    }
HANDLE_MAKER(cudaEventCreate)
HANDLE_MAKER(cudaEventCreateWithFlags)
HANDLE_MAKER(cudaGetFuncBySymbol)
HANDLE_MAKER(__cudaGetKernel)
HANDLE_MAKER(cublasCreate_v2)
HANDLE_MAKER(cublasLtCreate)
HANDLE_MAKER(cublasLtMatmulDescCreate)
HANDLE_MAKER(cublasLtMatrixLayoutCreate)
HANDLE_MAKER(cublasLtMatmulPreferenceCreate)

#define CONSTANT_ANSWER(name, type, value) \
    int name(type *answer) {               \
        *answer = value;                   \
        return cudaSuccess;                \
    }
CONSTANT_ANSWER(cudaDeviceCanAccessPeer, int, 0)
CONSTANT_ANSWER(cudaEventElapsedTime, float, 0)
CONSTANT_ANSWER(cudaOccupancyMaxActiveBlocksPerMultiprocessor, int, ACTIVE_BLOCKS_PER_MULTIPROCESSOR)
CONSTANT_ANSWER(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, int, ACTIVE_BLOCKS_PER_MULTIPROCESSOR)

// A launch does nothing, except that it gives its thread a context as a real one does.
int cudaLaunchKernel(void) { return cudart_remember(cudart_enter()); }
int __cudaLaunchKernel(void) { return cudaLaunchKernel(); }

// PyTorch warns about a graph without nodes.
int cudaGraphGetNodes(cudaGraph_t graph, void **nodes, size_t *count) {
    *count = nodes ? 0 : 1;
    return cudaSuccess;
}

// A framework registers its kernels while it loads, before it allocates anything.
void *__cudaRegisterFatBinary(void) {
    if (redirect_static_runtime) redirect_static_runtime();
    return new_handle();
}

// The leading fields of cudaFuncAttributes, which every version shares.
typedef struct {
    size_t shared_bytes, constant_bytes, local_bytes;
    int max_threads_per_block, registers, ptx_version, binary_version;
} KernelAttributes;

int cudaFuncGetAttributes(KernelAttributes *attributes) {
    *attributes = (KernelAttributes){0, 0, 0, THREADS_PER_BLOCK, REGISTERS_PER_THREAD, ARCHITECTURE, ARCHITECTURE};
    return cudaSuccess;
}

int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c, void *d, void *preference,
                                   int wanted, void *results, int *found) {
    memset(results, 0, HEURISTIC_RESULT_SIZE);
    *found = 1;
    return cudaSuccess;
}

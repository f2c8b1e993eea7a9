// An allocator for PyTorch that can give a block's memory back and keep its addresses, as vLLM's sleep mode does.
#include "check.h"

static CUdeviceptr start;
static size_t bytes;
static CUmemGenericAllocationHandle handle;

void wake(void) {
    CUmemAllocationProp on_device = {.type = 1, .location = {.type = 1}};
    OK(cuMemCreate(&handle, bytes, &on_device, 0));
    OK(cuMemMap(start, bytes, 0, handle, 0));
}

void doze(void) {
    OK(cuMemUnmap(start, bytes));
    OK(cuMemRelease(handle));
}

void *allocate(size_t size, int device, void *stream) {
    OK(cuMemAddressReserve(&start, bytes = size, 0, 0, 0));
    wake();
    return (void *)start;
}

void release(void *block, size_t size, int device, void *stream) {}

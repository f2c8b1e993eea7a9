// Leaks with cudaMalloc and frees with cudaFree between two markers, and checks the runtime's last error.
#include "check.h"

static void *early[3], *kept[5];

__attribute__((noinline)) static void set_up(void) {
    for (int i = 0; i < 3; i++) OK(cudaMalloc(&early[i], 1000));
}

__attribute__((noinline)) static void leak_buffers(void) {
    for (int i = 0; i < 5; i++) OK(cudaMalloc(&kept[i], 3 * MIB + 1));
}

int main(void) {
    set_up();
    if (memcreep_mark) memcreep_mark("before");

    void *refused;
    EXPECT(cudaMalloc(&refused, MIB << 20) == cudaErrorMemoryAllocation);
    leak_buffers();
    EXPECT(cudaGetLastError() == cudaErrorMemoryAllocation);
    OK(cudaFree(kept[0]));
    OK(cudaFree(kept[1]));
    OK(cudaFree(early[0]));
    OK(cudaGetLastError());

    if (memcreep_mark) memcreep_mark("after");
    return 0;
}

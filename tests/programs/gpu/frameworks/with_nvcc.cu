// Keeps 4 MiB in every step, through the static runtime that nvcc links by default, and prints its own count.
#include <cstdio>

extern "C" __attribute__((weak)) void memcreep_mark(const char *label);

__global__ void fill(float *values) { values[threadIdx.x] = 1; }

int main() {
    float *kept[10];
    for (int step = 0; step < 10; step++) {
        if (memcreep_mark) memcreep_mark("step");
        std::printf("{\"direct\": %d}\n", step << 22);
        if (cudaMalloc(&kept[step], 1 << 22) != cudaSuccess) return 1;
        fill<<<1, 32>>>(kept[step]);
    }
    return cudaDeviceSynchronize() != cudaSuccess;
}

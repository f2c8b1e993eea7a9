// usage: takes STEP...
//
// Each step is `pool:MIB`, `direct:MIB`, `mark`, or `wait` for the input to end. Fails at the first request that is
// refused.
#include <string.h>

#include "check.h"
#include "pool.h"

int main(int count, char **steps) {
    tsl::BFCAllocator pool;
    for (int i = 1; i < count; i++) {
        size_t size;
        void *block = nullptr;
        if (sscanf(steps[i], "pool:%zu", &size) == 1) {
            if (!pool.AllocateRaw(256, size * MIB, {})) return 1;
        } else if (sscanf(steps[i], "direct:%zu", &size) == 1) {
            if (cudaMalloc(&block, size * MIB) != cudaSuccess) return 1;
        } else if (!strcmp(steps[i], "mark")) {
            if (memcreep_mark) memcreep_mark("step");
        } else {
            puts("waiting");
            fflush(stdout);
            getchar();
        }
    }
    return 0;
}

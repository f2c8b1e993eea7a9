// usage: takes STEP...
//
// Each step is `pool:MIB`, `direct:MIB`, `pinned:MIB`, `addresses:MIB` to allow only so many more, `mark`, or `wait`
// for the input to end. Fails at the first request that is refused.
#include <string.h>
#include <sys/resource.h>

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
        } else if (sscanf(steps[i], "pinned:%zu", &size) == 1) {
            if (cudaHostAlloc(&block, size * MIB, 0) != cudaSuccess) return 1;
        } else if (sscanf(steps[i], "addresses:%zu", &size) == 1) {
            size_t pages;
            EXPECT(fscanf(fopen("/proc/self/statm", "r"), "%zu", &pages) == 1);
            rlimit limit = {pages * 4096 + size * MIB, RLIM_INFINITY};
            OK(setrlimit(RLIMIT_AS, &limit));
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

// Keeps 64 MiB of the device in every iteration, until an allocation fails.
#include <stddef.h>

int cudaMalloc(void **block, size_t bytes);
__attribute__((weak)) void memcreep_mark(const char *label);

int main(void) {
    for (;;) {
        void *block;
        if (memcreep_mark) memcreep_mark("step");
        if (cudaMalloc(&block, 64 << 20) != 0) return 1;
    }
}

// What a generated driver stub does. FAKE_GPU_DEBUG=1 names the calls that a framework misses.
#include <stdio.h>
#include <stdlib.h>

#include "../api/driver.h"

__attribute__((visibility("hidden"))) int refuse(const char *name) {
    if (getenv("FAKE_GPU_DEBUG")) fprintf(stderr, "fake GPU: %s is not supported\n", name);
    return CUDA_ERROR_NOT_SUPPORTED;
}

// A program that looks for the driver on a machine without one must not find it.
#define _GNU_SOURCE
#include <dlfcn.h>

#include "check.h"

int main(void) {
    EXPECT(!dlsym(RTLD_DEFAULT, "cuMemAlloc_v2") && dlerror());
    EXPECT(!dlsym(dlopen(NULL, RTLD_NOW), "cuGetProcAddress_v2") && dlerror());
    return 0;
}

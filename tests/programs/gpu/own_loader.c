// Keeps the driver's functions in variables of the same names, as loaders such as cuew do. Build it as a library.
#include <dlfcn.h>
#include <stddef.h>

int (*cuInit)(unsigned);
int (*cuDevicePrimaryCtxRetain)(void **, int);
int (*cuCtxSetCurrent)(void *);
int (*cuMemAlloc_v2)(void **, size_t);

#define LOAD(name) (name = dlsym(driver, #name))

int take(size_t bytes) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context, *block;
    if (!LOAD(cuInit) || !LOAD(cuDevicePrimaryCtxRetain) || !LOAD(cuCtxSetCurrent) || !LOAD(cuMemAlloc_v2)) return -1;
    return cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ? -1
                                                                                          : cuMemAlloc_v2(&block, bytes);
}

// Shares a card by hooking dlsym, and refuses any block over 8 MiB. Preload it.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

enum { OUT_OF_MEMORY = 2 };

static int (*allocate)(void **, size_t);

static int limited(void **block, size_t bytes) { return bytes > 8 << 20 ? OUT_OF_MEMORY : allocate(block, bytes); }

void *dlsym(void *library, const char *name) {
    void *(*next)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
    void *found = next(library, name);
    if (!found || strcmp(name, "cuMemAlloc_v2")) return found;
    allocate = found;
    return limited;
}

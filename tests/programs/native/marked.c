/* Leaks a known amount through each function of the host family, between two markers. */
#define _GNU_SOURCE
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

void memcreep_mark(const char *label) __attribute__((weak));

enum { MIB = 1 << 20, READ_WRITE = PROT_READ | PROT_WRITE, ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS };
static void *volatile kept;

#define STEP(name, ...) __attribute__((noinline)) static void name(void) { __VA_ARGS__; }
STEP(by_malloc, for (int i = 0; i < 3; i++) kept = malloc(MIB + 1))
STEP(by_calloc, kept = calloc(2, MIB))
STEP(by_realloc, kept = malloc(MIB); kept = realloc(kept, 4 * MIB))
STEP(by_reallocarray, kept = reallocarray(NULL, 5, MIB))
STEP(by_posix_memalign, void *block; if (!posix_memalign(&block, 64, 6 * MIB)) kept = block)
STEP(by_aligned_alloc, kept = aligned_alloc(64, 7 * MIB))
STEP(by_memalign, kept = memalign(64, 8 * MIB))
STEP(by_valloc, kept = valloc(9 * MIB))
STEP(by_mmap, char *area = memset(mmap(NULL, 12 * MIB, READ_WRITE, ANONYMOUS, -1, 0), 1, 12 * MIB); munmap(area + MIB, 2 * MIB))
STEP(by_mremap, kept = memset(mremap(mmap(NULL, MIB, READ_WRITE, ANONYMOUS, -1, 0), MIB, 11 * MIB, MREMAP_MAYMOVE), 1, 11 * MIB))
STEP(reserves_only, kept = mmap(NULL, 64 * MIB, READ_WRITE, ANONYMOUS, -1, 0); kept = mmap(NULL, MIB, PROT_NONE, ANONYMOUS, -1, 0))
STEP(frees_all, kept = malloc(20 * MIB); free(kept))
STEP(small_blocks, for (int i = 0; i < 100000; i++) kept = malloc(100))
STEP(shrunk_mappings, for (int i = 0; i < 100; i++) kept = realloc(malloc(64 * MIB), 8))

int main(void) {
    memcreep_mark("before");
    by_malloc(), by_calloc(), by_realloc(), by_reallocarray(), by_posix_memalign(), by_aligned_alloc();
    by_memalign(), by_valloc(), by_mmap(), by_mremap(), reserves_only(), frees_all(), small_blocks();
    shrunk_mappings();
    memcreep_mark("after");
    return 0;
}

// Overwrites the start of libc's mmap and munmap, as UCX and libfabric do to hear of malloc's own calls. Then it leaks
// 2 MiB at each marker, while a thread allocates.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

void memcreep_mark(const char *label) __attribute__((weak));

static void *volatile kept;

static long map(long hint, long size, long access, long flags, long file, long offset) {
    return syscall(SYS_mmap, hint, size, access, flags, file, offset);
}

static long unmap(long start, long size) { return syscall(SYS_munmap, start, size); }

static void patch(const char *name, void *replacement) {
    char *entry = dlsym(dlopen("libc.so.6", RTLD_NOW), name);
    uintptr_t page = getpagesize();
    if (mprotect((void *)((uintptr_t)entry & -page), 2 * page, PROT_READ | PROT_WRITE | PROT_EXEC)) abort();
#ifdef __x86_64__
    memcpy(entry, "\xff\x25\0\0\0\0", 6);  // jmp *0(%rip)
    memcpy(entry + 6, &replacement, 8);
#else
    memcpy(entry, (uint32_t[]){0x58000050, 0xd61f0200}, 8);  // ldr x16, .+8; br x16
    memcpy(entry + 8, &replacement, 8);
#endif
    __builtin___clear_cache(entry, entry + 16);
}

static void *churn(void *unused) {
    for (;; usleep(50)) {
        void *volatile block = malloc(40 << 20);
        free(block);
    }
    return unused;
}

int main(void) {
    patch("mmap", map);
    patch("munmap", unmap);
    pthread_t thread;
    pthread_create(&thread, NULL, churn, NULL);
    for (int epoch = 0; epoch < 30; epoch++) {
        kept = memset(malloc(2 << 20), 1, 2 << 20);
        memcreep_mark("");
        usleep(5000);
    }
}

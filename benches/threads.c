// usage: threads THREADS OPERATIONS
//
// Each thread allocates blocks, one in sixteen the size of a tensor, and frees those that another has left in a common
// table. Prints the CPU time of one operation, and the time that it spent asleep on a futex, in nanoseconds.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>

enum { SLOTS = 4096, MOST_THREADS = 64 };

static void *_Atomic table[SLOTS];
static _Atomic long waited;
static long operations;
static long (*real_syscall)(long, ...);
__attribute__((weak)) void memcreep_mark(const char *label);

static long nanoseconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

// memcreep's locks wait through this function, and glibc's do not. Link with -rdynamic.
long syscall(long number, ...) {
    if (!real_syscall) real_syscall = dlsym(RTLD_NEXT, "syscall");
    va_list list;
    long words[6];
    va_start(list, number);
    for (int i = 0; i < 6; i++) words[i] = va_arg(list, long);
    va_end(list);
    int is_wait = number == SYS_futex && (words[1] & 0x7f) == 0;
    long began = is_wait ? nanoseconds(CLOCK_MONOTONIC) : 0;
    long result = real_syscall(number, words[0], words[1], words[2], words[3], words[4], words[5]);
    if (is_wait) waited += nanoseconds(CLOCK_MONOTONIC) - began;
    return result;
}

static void *work(void *number) {
    unsigned long random = (unsigned long)number + 1;
    for (long i = 0; i < operations; i++) {
        random = random * 6364136223846793005UL + 1442695040888963407UL;
        size_t size = i % 16 ? 16 + (random >> 54) : (64 << 10) + (random >> 48);
        free(atomic_exchange(&table[(random >> 33) % SLOTS], malloc(size)));
    }
    return NULL;
}

int main(int count, char **words) {
    long threads = atol(words[1]), total = atol(words[2]);
    pthread_t workers[MOST_THREADS];
    operations = total / threads;
    if (memcreep_mark) memcreep_mark("start");
    long began = nanoseconds(CLOCK_PROCESS_CPUTIME_ID);
    for (long i = 0; i < threads; i++) pthread_create(&workers[i], NULL, work, (void *)i);
    for (long i = 0; i < threads; i++) pthread_join(workers[i], NULL);
    printf("%.1f %.1f\n", (double)(nanoseconds(CLOCK_PROCESS_CPUTIME_ID) - began) / total, (double)waited / total);
    return 0;
}

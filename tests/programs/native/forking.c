/* Forks while one thread flushes every stream, one allocates under a stream's lock, and signals arrive inside malloc. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static FILE *stream;
static void *volatile block;

static void *flush_all(void *unused) {
    for (;; usleep(10)) fflush(NULL);
    return unused;
}

static void *allocate_locked(void *unused) {
    for (;; usleep(10)) {
        flockfile(stream);
        for (int i = 0; i < 20; i++) free(block = malloc(100000));
        funlockfile(stream);
    }
    return unused;
}

int main(void) {
    alarm(120); /* Ends a deadlock. */
    stream = fopen("/dev/null", "w");
    raise(SIGUSR1);
    pthread_t flusher, allocator;
    pthread_create(&flusher, NULL, flush_all, NULL);
    pthread_create(&allocator, NULL, allocate_locked, NULL);
    for (int i = 0; i < 200; i++) {
        pthread_kill(allocator, SIGUSR1);
        pid_t child = fork();
        if (!child) _exit(0);
        waitpid(child, NULL, 0);
    }
    _exit(0);
}

/* A thread allocates small blocks under a lock, at the last moment before a fork. The child must find that lock free. */
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

extern void memcreep_mark(const char *label) __attribute__((weak));

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t begin, done;
static void *volatile block;

static void *allocate(void *unused) {
    sem_wait(&begin);
    pthread_mutex_lock(&lock);
    for (int round = 0; round < 200000; round++) block = malloc(100);
    pthread_mutex_unlock(&lock);
    sem_post(&done);
    return unused;
}

static void at_the_last_moment(void) {
    sem_post(&begin);
    sem_timedwait(&done, &(struct timespec){.tv_sec = time(NULL) + 20});
}

/* The handler that is registered first runs last. This one goes past the shim's hook, before the shim has started. */
static void register_first(int count, char **words, char **environment) {
    int (*in_libc)(void (*)(void), void *, void *, void *) = dlsym(dlopen("libc.so.6", RTLD_NOW), "__register_atfork");
    in_libc(at_the_last_moment, NULL, NULL, NULL);
    __environ = environment; /* Opening libc this early has started it without one. */
}
__attribute__((section(".preinit_array"), used)) static void (*const early)(int, char **, char **) = register_first;

int main(void) {
    pthread_t thread;
    int status;
    memcreep_mark("before");
    sem_init(&begin, 0, 0);
    sem_init(&done, 0, 0);
    pthread_create(&thread, NULL, allocate, NULL);
    if (fork() == 0) _exit(pthread_mutex_trylock(&lock) != 0);
    return wait(&status) < 0 || status != 0;
}

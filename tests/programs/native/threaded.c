/* A library whose own thread, which runs no Python, leaks while its caller waits. */
#include <pthread.h>
#include <stdlib.h>

static void *decode_in_thread(void *size) {
    void *volatile block = malloc((size_t)size);
    return block;
}

void decode(size_t size) {
    pthread_t thread;
    pthread_create(&thread, NULL, decode_in_thread, (void *)size);
    pthread_join(thread, NULL);
}

void call_back(void (*function)(void)) {
    function();
    __asm__ volatile(""); /* No tail call. */
}

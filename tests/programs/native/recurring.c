/* Threads that reach one call of malloc along four ways: two of equal depth, and two through a frame that varies. */
#include <alloca.h>
#include <pthread.h>
#include <stdlib.h>

void memcreep_mark(const char *label) __attribute__((weak));

#define FRAME __attribute__((noinline, noclone))
#define NO_TAIL_CALL __asm__ volatile("")

static FRAME void keep(void) {
    void *volatile block = malloc(1 << 16);
    (void)block;
}

static FRAME void varying(size_t bytes) {
    void *volatile room = alloca(bytes);
    (void)room;
    keep();
    NO_TAIL_CALL;
}

FRAME void left(void) { keep(); __asm__ volatile("# left"); }
FRAME void right(void) { keep(); __asm__ volatile("# right"); }
FRAME void shallow(void) { varying(64); NO_TAIL_CALL; }
FRAME void deep(void) { varying(4096); NO_TAIL_CALL; }

static void *work(void *unused) {
    void (*const ways[])(void) = {left, right, right, shallow, shallow, shallow, deep, deep, deep, deep};
    for (int i = 0; i < 1000; i++) ways[i % 10]();
    return unused;
}

int main(void) {
    pthread_t threads[4];
    memcreep_mark("before");
    for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, work, NULL);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    memcreep_mark("after");
}

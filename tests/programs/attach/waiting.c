// usage: waiting sleep|epoll|read|sum|malloc|leak
//
// Says "ready", and does that until its input ends. Fails if a call was cut short or a register was lost.
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

static void *blocks[1 << 16];

static int has_ended(int milliseconds) { return poll(&(struct pollfd){0, POLLIN}, 1, milliseconds); }

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

__attribute__((noinline)) static void *load_batch(void) { return memset(malloc(1 << 18), 1, 1 << 18); }

static int step(const char *work) {
    static int count;
    double began = now();
    if (!strcmp(work, "sleep")) return usleep(300000) != 0 || now() - began < 0.3;
    if (!strcmp(work, "read")) return read(0, blocks, 1) != 0;
    if (!strcmp(work, "epoll")) {
        struct epoll_event event = {EPOLLIN};
        int set = epoll_create(1);
        return epoll_ctl(set, EPOLL_CTL_ADD, 0, &event) != 0 || epoll_wait(set, &event, 1, -1) != 1;
    }
    if (!strcmp(work, "leak")) return !(blocks[count++ & 0xffff] = load_batch()) || has_ended(20) < 0;
    double sum = 0;
    for (int i = 0; i < 1 << 22; i++) {
        sum += i;
        if (*work == 'm') blocks[i & 0xff] = realloc(blocks[i & 0xff], 1 + i % 5000);
    }
    return sum != (double)(1 << 21) * ((1 << 22) - 1);
}

int main(int count, char **words) {
    puts("ready");
    fflush(stdout);
    while (!has_ended(0))
        if (step(words[1])) return 1;
    return 0;
}

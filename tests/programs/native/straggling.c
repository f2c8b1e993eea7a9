/* usage: straggling fault|abort|own
 *
 * Exits with 7. As the exit flushes its streams, which is after memcreep's last dump, another thread faults or aborts.
 * With `own`, the exiting thread faults. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static volatile int is_exiting, *volatile nowhere;
static char way;

static void *straggle(void *unused) {
    while (!is_exiting) usleep(100);
    if (way == 'a') abort();
    *nowhere = 0;
    return unused;
}

static ssize_t flush(void *cookie, const char *bytes, size_t count) {
    if (way == 'o') *nowhere = 0;
    is_exiting = 1;
    usleep(200000);
    return count;
}

int main(int count, char **words) {
    pthread_t thread;
    way = *words[1];
    pthread_create(&thread, NULL, straggle, NULL);
    fputc('.', fopencookie(NULL, "w", (cookie_io_functions_t){.write = flush}));
    return 7;
}

/* usage: live_blocks COUNT
 * Keeps COUNT blocks alive, and prints the CPU time of the median marker in milliseconds. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

void memcreep_mark(const char *label) __attribute__((weak));

enum { MARKERS = 9 };
static void *volatile kept;

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static int by_value(const void *a, const void *b) { return *(const double *)a < *(const double *)b ? -1 : 1; }

int main(int argc, char **argv) {
    if (argc != 2 || !memcreep_mark) return 2;
    for (long i = 0; i < atol(argv[1]); i++) kept = malloc(16 + i % 200);
    double pauses[MARKERS];
    for (int i = 0; i < MARKERS; i++) {
        double start = milliseconds();
        memcreep_mark("");
        pauses[i] = milliseconds() - start;
    }
    qsort(pauses, MARKERS, sizeof *pauses, by_value);
    printf("%.1f\n", pauses[MARKERS / 2]);
    return 0;
}

/* usage: abandoning jump|clone|cancel|stall|suspend
 *
 * Interrupts the hooks, or leaves them in ways that skip their ends, then keeps one MiB at each of eight markers. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

extern void memcreep_mark(const char *label) __attribute__((weak));

enum { SIZE = 1 << 20, ROUNDS = 300 };
static void *volatile block;

static void map_and_unmap(void) {
    munmap(mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), SIZE);
}

static void *churn(void *unused) {
    for (;; pthread_testcancel()) map_and_unmap();
    return unused;
}

static sigjmp_buf out;
static void leave(int signal) { siglongjmp(out, signal); }

/* A timeout whose handler never returns. */
static void jump(void) {
    static volatile int jumps;
    struct itimerval soon = {.it_value.tv_usec = 200};
    signal(SIGPROF, leave);
    sigsetjmp(out, 1);
    if (jumps++ == ROUNDS) return;
    setitimer(ITIMER_PROF, &soon, NULL);
    churn(NULL);
}

/* Forks without the fork handlers, as _Fork does, while another thread is in the hooks. */
static void clone_bare(void) {
    pthread_t busy;
    pthread_create(&busy, NULL, churn, NULL);
    for (int round = 0, status; round < ROUNDS; round++) {
        if (syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) == 0) {
            alarm(20);
            map_and_unmap();
            _exit(0);
        }
        if (wait(&status) < 0 || status != 0) exit(1);
    }
    pthread_cancel(busy);
    pthread_join(busy, NULL);
}

/* A cancellation point in the writer would end the thread in the middle of its dump. */
static void *mark_when_cancelled(void *unused) {
    pthread_cancel(pthread_self());
    memcreep_mark("cancelled");
    return churn(unused);
}

static void cancel(void) {
    pthread_t thread;
    void *result;
    pthread_create(&thread, NULL, mark_when_cancelled, NULL);
    if (pthread_join(thread, &result) != 0 || result != PTHREAD_CANCELED) exit(1);
}

static int draft;
static sigset_t notice;

static void *allocate_in_stall(void *unused) {
    sigwaitinfo(&notice, NULL);
    free(block = malloc(SIZE));
    map_and_unmap();
    if (lseek(draft, 0, SEEK_END) != 0) exit(1);
    close(draft);
    return unused;
}

/* A lease on the second dump's file holds its writer up, and sends SIGIO when the writer has come. */
static void stall(void) {
    glob_t first;
    pthread_t thread;
    memcreep_mark("first");
    if (glob("run/*/dump-000000.json", 0, NULL, &first) != 0) exit(2);
    strcpy(strstr(first.gl_pathv[0], "0.json"), "1.part");
    draft = open(first.gl_pathv[0], O_RDONLY | O_CREAT, 0600);
    sigaddset(&notice, SIGIO);
    pthread_sigmask(SIG_BLOCK, &notice, NULL);
    if (fcntl(draft, F_SETLEASE, F_RDLCK) != 0) exit(3);
    pthread_create(&thread, NULL, allocate_in_stall, NULL);
    memcreep_mark("stalled");
    pthread_join(thread, NULL);
}

static const char *top;

/* Looks at the stack as a garbage collector's handler does. */
static void scan(int signal) {
    if ((size_t)(top - (char *)&signal) > SIZE) _exit(1);
}

void suspend(void) {
    struct itimerval often = {{.tv_usec = 200}, {.tv_usec = 200}}, never = {0};
    top = __builtin_frame_address(0);
    sigaction(SIGPROF, &(struct sigaction){.sa_handler = scan, .sa_flags = SA_RESTART}, NULL);
    setitimer(ITIMER_PROF, &often, NULL);
    for (int round = 0; round < 1000 * ROUNDS; round++) free(block = malloc(SIZE / 10));
    setitimer(ITIMER_PROF, &never, NULL);
}

int main(int count, char **words) {
    alarm(120); /* Ends a deadlock. */
    const char *way = words[count - 1];
    if (!strcmp(way, "jump")) jump();
    if (!strcmp(way, "clone")) clone_bare();
    if (!strcmp(way, "cancel")) cancel();
    if (!strcmp(way, "stall")) stall();
    if (!strcmp(way, "suspend")) suspend();
    for (int step = 0; step < 8; step++) {
        memcreep_mark("step");
        memset(block = malloc(SIZE), 1, SIZE);
    }
}

// usage: interruptible CALL busy|stalled|MILLISECONDS
//
// Says "ready", and makes one kind of system call on its only thread until its input ends. It fails if a transfer was
// short or had the wrong bytes, or if a wait did not last as long as its timeout.
//
// A child is at the other end of each transfer. If it is stalled, it does half of one and then waits for that end.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/sem.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define SIZE 2000003
#define MESSAGE 1000
#define IS(name) !strcmp(call, name)

static const char *call;
static char expected[SIZE], got[SIZE];
static int ends[2], file;

static int has_ended(int milliseconds) { return poll(&(struct pollfd){0, POLLIN}, 1, milliseconds); }

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

static int transfers_whole(void) {
    char *data = IS("recvmsg") ? got : expected;
    struct iovec parts[] = {{data, 7}, {data + 7, SIZE / 2}, {data + 7 + SIZE / 2, SIZE - SIZE / 2 - 7}};
    struct msghdr header = {.msg_iov = parts, .msg_iovlen = 3};
    if (IS("write")) return write(ends[1], expected, SIZE) == SIZE;
    if (IS("writev")) return writev(ends[1], parts, 3) == SIZE;
    if (IS("send")) return send(ends[1], expected, SIZE, 0) == SIZE;
    if (IS("sendmsg")) return sendmsg(ends[1], &header, 0) == SIZE;
    if (IS("sendfile")) return sendfile(ends[1], file, &(off_t){0}, SIZE) == SIZE;
    if (IS("getrandom")) return getrandom(got, SIZE, 0) == SIZE;
    if (IS("zero")) return read(file, got, SIZE) == SIZE;
    if (IS("messages")) return recv(ends[1], got, SIZE, MSG_WAITALL) == MESSAGE;
    if (IS("recvmmsg")) {
        struct mmsghdr both[2] = {{{.msg_iov = &(struct iovec){got, MESSAGE}, .msg_iovlen = 1}}};
        both[1] = both[0];
        return recvmmsg(ends[1], both, 2, 0, NULL) == 2;
    }
    ssize_t count = IS("recv") ? recv(ends[1], got, SIZE, MSG_WAITALL) : recvmsg(ends[1], &header, MSG_WAITALL);
    return count == SIZE && !memcmp(got, expected, SIZE);
}

static int be_other_end(int is_stalled) {
    int has_messages = IS("messages") || IS("recvmmsg"), sends = has_messages || call[0] == 'r';
    for (size_t at = 0;;) {
        size_t most = has_messages ? MESSAGE : SIZE - at < 65536 ? SIZE - at : 65536;
        ssize_t count = sends ? send(ends[0], expected + at, most, MSG_NOSIGNAL) : read(ends[0], got, most);
        if (count <= 0) return !sends && at != 0;
        if (!sends && memcmp(got, expected + at, count)) return 1;
        at = has_messages ? 0 : (at + count) % SIZE;
        if (is_stalled && (has_messages || at > SIZE / 2)) is_stalled = !has_ended(-1);
    }
}

static int waits_in_full(int milliseconds) {
    struct timespec time = {milliseconds / 1000, milliseconds % 1000 * 1000000};
    struct timeval value = {time.tv_sec, time.tv_nsec / 1000};
    int listener = socket(AF_UNIX, SOCK_STREAM, 0), set = epoll_create(1), result = 1;
    bind(listener, &(struct sockaddr){AF_UNIX}, sizeof(sa_family_t));
    listen(listener, 1);
    setsockopt(listener, SOL_SOCKET, SO_RCVTIMEO, &value, sizeof value);
    setsockopt(ends[1], SOL_SOCKET, SO_RCVTIMEO, &value, sizeof value);
    double began = now();
    if (IS("epoll_wait")) result = epoll_wait(set, &(struct epoll_event){0}, 1, milliseconds);
    if (IS("sigtimedwait")) result = sigtimedwait(&(sigset_t){0}, NULL, &time);
    if (IS("accept")) result = accept(listener, NULL, NULL);
    if (IS("read")) result = read(ends[1], got, 1);
    if (IS("poll")) result = poll(NULL, 0, milliseconds);
    if (IS("select")) result = select(0, NULL, NULL, NULL, &value);
    if (IS("semtimedop")) result = semtimedop(file, &(struct sembuf){0, -1, 0}, 1, &time);
    int timed_out = result == 0 || (result < 0 && errno == EAGAIN);
    double late = now() - began - milliseconds;
    return !close(listener) && !close(set) && timed_out && late > -10 && late < 1500;
}

int main(int count, char **words) {
    call = words[1];
    int milliseconds = atoi(words[2]), status = 0, is_whole = 1;
    for (int at = 0; at < SIZE; at++) expected[at] = at % 251;
    if (call[0] == 'w' ? pipe(ends) : socketpair(AF_UNIX, IS("messages") || IS("recvmmsg") ? SOCK_SEQPACKET : SOCK_STREAM, 0, ends))
        return 2;
    if (IS("zero")) file = open("/dev/zero", O_RDONLY);
    if (IS("semtimedop")) file = semget(IPC_PRIVATE, 1, 0600);
    if (IS("sendfile") && write(file = memfd_create("data", 0), expected, SIZE) != SIZE) return 2;
    if (!milliseconds && !fork()) return close(ends[1]) || be_other_end(!strcmp(words[2], "stalled"));
    puts("ready");
    fflush(stdout);
    do is_whole = milliseconds ? waits_in_full(milliseconds) : transfers_whole();
    while (is_whole && !has_ended(0));
    if (IS("semtimedop")) semctl(file, 0, IPC_RMID);
    close(ends[1]);
    wait(&status);
    if (!is_whole || status) fprintf(stderr, "%s was disturbed\n", call);
    return !is_whole || status;
}

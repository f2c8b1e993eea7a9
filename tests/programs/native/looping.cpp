// usage: looping mark|sleep ITERATIONS [SIGNAL]
// Leaks 1 MiB with `new` in each iteration. With SIGNAL, raises that after the last one.
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <unistd.h>

extern "C" void memcreep_mark(const char *label) __attribute__((weak));

namespace model {
char *volatile kept;

__attribute__((noinline)) void train(int) { kept = static_cast<char *>(memset(new char[1 << 20], 1, 1 << 20)); }
}  // namespace model

int main(int argc, char **argv) {
    for (int iteration = 0; iteration < atoi(argv[2]); iteration++) {
        if (strcmp(argv[1], "mark") == 0) memcreep_mark("step");
        else usleep(30000);
        model::train(iteration);
    }
    return argc > 3 ? raise(atoi(argv[3])) : 0;
}

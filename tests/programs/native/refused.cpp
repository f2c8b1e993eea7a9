// Fills a limit of 300 MiB from one line, and meets it on another.
#include <sys/resource.h>

#include <vector>

int main() {
    rlimit limit = {300 << 20, 300 << 20};
    setrlimit(RLIMIT_DATA, &limit);
    std::vector<char> table(200 << 20, 1);
    std::vector<char> index(150 << 20, 1);
    return table[7] + index[7];
}

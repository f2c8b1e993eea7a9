// Calls every page resident, as gVisor does. Preload it.
#include <string.h>
#include <unistd.h>

int mincore(void *start, size_t bytes, unsigned char *states) {
    memset(states, 1, (bytes + getpagesize() - 1) / getpagesize());
    return 0;
}

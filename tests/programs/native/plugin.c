// A library that keeps what it is asked for.
#include <stdlib.h>
#include <string.h>

void *keep(size_t bytes) { return memset(malloc(bytes), 1, bytes); }

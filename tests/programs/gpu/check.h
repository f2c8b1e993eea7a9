// What the C programs share.
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "../../fake_gpu/fake_cuda.h"

#define MIB ((size_t)1 << 20)
#define EXPECT(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: not true: %s\n", __FILE__, __LINE__, #condition), exit(3)))
#define OK(call) EXPECT((call) == 0)

#ifdef __cplusplus
extern "C"
#endif
__attribute__((weak)) void memcreep_mark(const char *label);

// Dumps, and prints the MiB that the dump must show on two devices and in pinned memory.
static inline void holds(const char *label, int first, int second, int pinned) {
    if (memcreep_mark) memcreep_mark(label);
    printf("%s %d %d %d\n", label, first, second, pinned);
}

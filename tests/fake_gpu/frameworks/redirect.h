// The link between redirect.c, its caller, and the table that frameworks/build generates for it.
#pragma once

#include <stddef.h>

// Where a function of the static runtime starts in its library, and what replaces it (null once that is done).
// The table is grouped by library, and ends with a null one.
typedef struct {
    const char *library;
    size_t offset;
    void *function;
} Redirect;
extern Redirect redirects[];

// Null in a build for a framework that does not need it.
void redirect_static_runtime(void) __attribute__((weak));

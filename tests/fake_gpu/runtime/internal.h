// What the files of the fake runtime share. The names carry a prefix because the static library puts them
// in the program's own namespace.
#pragma once

#include "../api/entry_points.h"
#include "../api/runtime.h"

#pragma GCC visibility push(hidden)

#define PLAIN(name, symbol, version) __typeof__(symbol) *symbol;
#define STREAMED(name, symbol, version) __typeof__(symbol) *symbol, *symbol##_ptsz;
extern struct DriverFunctions {
    ENTRY_POINTS(PLAIN, STREAMED)
} cudart_driver;
#undef PLAIN
#undef STREAMED

// Loads and initialises the driver on first use.
cudaError_t cudart_start(void);
// Also makes a context current, if the thread has none.
cudaError_t cudart_enter(void);
// Keeps a failure as the thread's last error, and returns its argument.
cudaError_t cudart_remember(cudaError_t result);

// Each calls a driver function and remembers a failure. Only the second may create a context.
#define CALL(function, ...) cudart_remember(cudart_start() ?: (cudaError_t)cudart_driver.function(__VA_ARGS__))
#define CALL_IN_CONTEXT(function, ...) \
    cudart_remember(cudart_enter() ?: (cudaError_t)cudart_driver.function(__VA_ARGS__))

#pragma GCC visibility pop

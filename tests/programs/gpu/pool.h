#pragma once

#include <stddef.h>

namespace tsl {
struct AllocationAttributes {};
struct BFCAllocator {
    void *AllocateRaw(size_t alignment, size_t size, const AllocationAttributes &);
    char *next = nullptr;
    size_t left = 0;
};
}  // namespace tsl

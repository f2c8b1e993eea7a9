// A library with the names and habits of TensorFlow's allocator: it takes 90% of the card at its first request.
#include "pool.h"

#include "check.h"

void *tsl::BFCAllocator::AllocateRaw(size_t, size_t size, const AllocationAttributes &) {
    if (!next) {
        size_t total;
        OK(cudaMemGetInfo(&left, &total));
        left = left / 10 * 9;
        OK(cudaMalloc((void **)&next, left));
    }
    if (size > left) return nullptr;
    left -= size;
    return (next += size) - size;
}

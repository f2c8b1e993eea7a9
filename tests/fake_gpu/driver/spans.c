// The address ranges that the driver has handed out, sorted by address, and the host mappings behind them.
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "internal.h"

enum { FIRST_CAPACITY = 256 };

static Span **spans;
static size_t count, capacity;

// The pages cost nothing until something writes to them.
CUdeviceptr map_aligned(size_t size, size_t alignment, int protection) {
    if (size > SIZE_MAX / 2 || alignment > SIZE_MAX / 4) return 0;
    size_t page = sysconf(_SC_PAGESIZE);
    size = (size + page - 1) / page * page;
    char *mapped = mmap(NULL, size + alignment, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapped == MAP_FAILED) return 0;
    size_t lead = -(uintptr_t)mapped % alignment;
    if (lead > 0) munmap(mapped, lead);
    munmap(mapped + lead + size, alignment - lead);
    return (CUdeviceptr)(mapped + lead);
}

// The index of the first span that ends after `address`.
static size_t position(CUdeviceptr address) {
    size_t low = 0, high = count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (spans[middle]->start + spans[middle]->size <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

Span *span_overlapping(CUdeviceptr start, size_t size) {
    size_t at = position(start);
    return at < count && spans[at]->start < start + size ? spans[at] : NULL;
}

Span *span_starting_at(CUdeviceptr start, SpanKind kind) {
    Span *span = span_overlapping(start, 1);
    return span && span->start == start && span->kind == kind ? span : NULL;
}

Span *span_after(const Span *span) {
    size_t at = span ? position(span->start) + 1 : 0;
    return at < count ? spans[at] : NULL;
}

CUresult span_insert(Span span) {
    if (count == capacity) {
        size_t wanted = capacity ? capacity * 2 : FIRST_CAPACITY;
        Span **grown = realloc(spans, wanted * sizeof *spans);
        if (!grown) return CUDA_ERROR_OUT_OF_MEMORY;
        spans = grown;
        capacity = wanted;
    }
    Span *record = malloc(sizeof *record);
    if (!record) return CUDA_ERROR_OUT_OF_MEMORY;
    *record = span;
    size_t at = position(span.start);
    memmove(spans + at + 1, spans + at, (count++ - at) * sizeof *spans);
    spans[at] = record;
    return CUDA_SUCCESS;
}

CUresult span_set_charged(Span *span, bool charged) {
    if (span->charged == charged) return CUDA_SUCCESS;
    if (charged)
        TRY(charge_device(span->device, span->size));
    else
        refund_device(span->device, span->size);
    span->charged = charged;
    CUmemoryPool pool = span->pool;
    if (pool) {
        pool->used = charged ? pool->used + span->size : pool->used - span->size;
        if (pool->used > pool->peak) pool->peak = pool->used;
    }
    return CUDA_SUCCESS;
}

CUresult span_allocate(Span span, CUdeviceptr *start) {
    if (!start || span.size == 0) return CUDA_ERROR_INVALID_VALUE;
    bool wants_charge = span.charged;
    span.charged = false;
    TRY(span_set_charged(&span, wants_charge));
    span.start = map_aligned(span.size, GRANULARITY, PROT_READ | PROT_WRITE);
    if (!span.start || span_insert(span) != CUDA_SUCCESS) {
        if (span.start) munmap((void *)span.start, span.size);
        span_set_charged(&span, false);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *start = span.start;
    return CUDA_SUCCESS;
}

void span_release(Span *span) {
    size_t at = position(span->start);
    memmove(spans + at, spans + at + 1, (--count - at) * sizeof *spans);
    span_set_charged(span, false);
    if (span->kind != SPAN_REGISTERED && span->kind != SPAN_MAPPING) munmap((void *)span->start, span->size);
    free(span);
}

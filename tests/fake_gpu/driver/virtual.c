// Virtual memory: reserved addresses, physical allocations, and mappings of one onto the other.
// A physical allocation goes back to the card when it has neither references nor mappings. It has no context.
#include <stdlib.h>
#include <sys/mman.h>

#include "internal.h"

typedef struct Physical {
    struct Physical *next;
    CUmemAllocationProp properties;
    size_t size;
    int references, mappings;
} Physical;

typedef struct Reservation {
    struct Reservation *next;
    CUdeviceptr start;
    size_t size;
} Reservation;

static Physical *physicals;
static Reservation *reservations;

static bool is_granular(size_t size) { return size > 0 && size % GRANULARITY == 0; }

static bool on_device(const CUmemAllocationProp *properties) {
    return properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
}

// A handle is valid only while it is referenced, though its memory may live on in mappings.
static Physical *physical_of(CUmemGenericAllocationHandle handle) {
    for (Physical *physical = physicals; physical; physical = physical->next)
        if (physical == (Physical *)handle && physical->references > 0) return physical;
    return NULL;
}

static void free_if_unused(Physical *physical) {
    if (physical->references > 0 || physical->mappings > 0) return;
    if (on_device(&physical->properties)) refund_device(physical->properties.location.id, physical->size);
    Physical **link = &physicals;
    while (*link != physical) link = &(*link)->next;
    *link = physical->next;
    free(physical);
}

static bool is_reserved(CUdeviceptr start, size_t size) {
    for (Reservation *range = reservations; range; range = range->next)
        if (start >= range->start && size <= range->size && start - range->start <= range->size - size) return true;
    return false;
}

// Whether whole mappings cover the range, with no gap.
static bool is_mapped(CUdeviceptr start, size_t size) {
    size_t covered = 0;
    while (covered < size) {
        const Span *span = span_starting_at(start + covered, SPAN_MAPPING);
        if (!span) return false;
        covered += span->size;
    }
    return size > 0 && covered == size;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties, int option) {
    TRY(check_initialized());
    *granularity = GRANULARITY;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
    TRY(check_initialized());
    if (!is_granular(size) || (alignment & (alignment - 1)) != 0) return CUDA_ERROR_INVALID_VALUE;
    HOLD_LOCK();
    Reservation *range = malloc(sizeof *range);
    CUdeviceptr start = range ? map_aligned(size, alignment > GRANULARITY ? alignment : GRANULARITY, PROT_NONE) : 0;
    if (!start) {
        free(range);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *range = (Reservation){reservations, start, size};
    reservations = range;
    *address = start;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
    HOLD_LOCK();
    Reservation **link = &reservations;
    while (*link && (*link)->start != address) link = &(*link)->next;
    Reservation *range = *link;
    if (!range || range->size != size || span_overlapping(address, size)) return CUDA_ERROR_INVALID_VALUE;
    *link = range->next;
    free(range);
    munmap((void *)address, size);
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *properties,
                     unsigned long long flags) {
    TRY(check_initialized());
    if (!handle || !properties || !is_granular(size)) return CUDA_ERROR_INVALID_VALUE;
    if (properties->location.type < CU_MEM_LOCATION_TYPE_DEVICE) return CUDA_ERROR_INVALID_VALUE;
    if (on_device(properties)) TRY(check_device(properties->location.id));
    HOLD_LOCK();
    Physical *physical = malloc(sizeof *physical);
    if (!physical || (on_device(properties) && charge_device(properties->location.id, size) != CUDA_SUCCESS)) {
        free(physical);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *physical = (Physical){.next = physicals, .properties = *properties, .size = size, .references = 1};
    physicals = physical;
    *handle = (CUmemGenericAllocationHandle)physical;
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    HOLD_LOCK();
    Physical *physical = physical_of(handle);
    if (!physical) return CUDA_ERROR_INVALID_VALUE;
    physical->references--;
    free_if_unused(physical);
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address) {
    HOLD_LOCK();
    const Span *span = span_overlapping((CUdeviceptr)address, 1);
    if (!span || span->kind != SPAN_MAPPING) return CUDA_ERROR_INVALID_VALUE;
    span->physical->references++;
    *handle = (CUmemGenericAllocationHandle)span->physical;
    return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *properties, CUmemGenericAllocationHandle handle) {
    HOLD_LOCK();
    const Physical *physical = physical_of(handle);
    if (!physical) return CUDA_ERROR_INVALID_VALUE;
    *properties = physical->properties;
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
    HOLD_LOCK();
    Physical *physical = physical_of(handle);
    if (!physical || offset != 0 || !is_granular(size) || size > physical->size) return CUDA_ERROR_INVALID_VALUE;
    if (!is_granular(address) || !is_reserved(address, size) || span_overlapping(address, size))
        return CUDA_ERROR_INVALID_VALUE;
    if (mprotect((void *)address, size, PROT_READ | PROT_WRITE) != 0) return CUDA_ERROR_OUT_OF_MEMORY;
    bool on_host = !on_device(&physical->properties);
    TRY(span_insert((Span){
        .kind = SPAN_MAPPING,
        .start = address,
        .size = size,
        .device = on_host ? 0 : physical->properties.location.id,
        .on_host = on_host,
        .physical = physical,
    }));
    physical->mappings++;
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
    HOLD_LOCK();
    if (!is_mapped(address, size)) return CUDA_ERROR_INVALID_VALUE;
    for (Span *span; (span = span_overlapping(address, size));) {
        span->physical->mappings--;
        free_if_unused(span->physical);
        span_release(span);
    }
    madvise((void *)address, size, MADV_DONTNEED);
    mprotect((void *)address, size, PROT_NONE);
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access, size_t count) {
    HOLD_LOCK();
    return is_mapped(address, size) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

// Arrays and mipmapped arrays, owned by the current context. An array takes exactly the bytes of its elements,
// and its handle is the address of its mapping.
#include "internal.h"

// Far above any real limit, and low enough that no size overflows.
enum { MAX_EXTENT = 1 << 19 };

static size_t channel_bytes(CUarray_format format) {
    switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8: return 1;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF: return 2;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT: return 4;
    default: return 0;
    }
}

static size_t extent_at(size_t extent, unsigned level) { return extent >> level > 0 ? extent >> level : 1; }

// 0 for a shape that is not valid.
static size_t array_bytes(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels) {
    if (shape->Width == 0 || shape->Width > MAX_EXTENT || shape->Height > MAX_EXTENT || shape->Depth > MAX_EXTENT)
        return 0;
    if (shape->NumChannels != 1 && shape->NumChannels != 2 && shape->NumChannels != 4) return 0;
    bool depth_counts_layers = shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
    size_t elements = 0;
    // The number of levels is clamped: at least one, and none past a single element.
    for (unsigned level = 0; level == 0 || level < levels; level++) {
        size_t area = extent_at(shape->Width, level) * extent_at(shape->Height, level);
        size_t depth = extent_at(shape->Depth, depth_counts_layers ? 0 : level);
        elements += area * depth;
        if (area == 1 && (depth_counts_layers || depth == 1)) break;
    }
    return elements * shape->NumChannels * channel_bytes(shape->Format);
}

static CUresult create(SpanKind kind, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels, CUdeviceptr *handle) {
    if (!shape) return CUDA_ERROR_INVALID_VALUE;
    HOLD_LOCK();
    bool has_memory = !(shape->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING));
    Span span = {.kind = kind, .size = array_bytes(shape, levels), .charged = has_memory};
    TRY(current_context(&span.context));
    span.device = span.context->device;
    return span_allocate(span, handle);
}

static CUresult destroy(SpanKind kind, void *handle) {
    TRY(check_initialized());
    HOLD_LOCK();
    Span *span = span_starting_at((CUdeviceptr)handle, kind);
    if (!span) return CUDA_ERROR_INVALID_HANDLE;
    span_release(span);
    return CUDA_SUCCESS;
}

CUresult cuArray3DCreate_v2(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    CUdeviceptr handle;
    TRY(create(SPAN_ARRAY, shape, 1, &handle));
    *array = (CUarray)handle;
    return CUDA_SUCCESS;
}

CUresult cuArrayCreate_v2(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *shape) {
    if (!shape) return CUDA_ERROR_INVALID_VALUE;
    CUDA_ARRAY3D_DESCRIPTOR flat = {shape->Width, shape->Height, 0, shape->Format, shape->NumChannels, 0};
    return cuArray3DCreate_v2(array, &flat);
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels) {
    CUdeviceptr handle;
    TRY(create(SPAN_MIPMAPPED_ARRAY, shape, levels, &handle));
    *array = (CUmipmappedArray)handle;
    return CUDA_SUCCESS;
}

CUresult cuArrayDestroy(CUarray array) { return destroy(SPAN_ARRAY, array); }

CUresult cuMipmappedArrayDestroy(CUmipmappedArray array) { return destroy(SPAN_MIPMAPPED_ARRAY, array); }

// cuGetProcAddress and the names of errors. The library is linked with -Bsymbolic, so the addresses handed
// out are the driver's own: as with the real driver, a preloaded symbol of the same name is bypassed.
#include <string.h>

#include "../api/entry_points.h"
#include "internal.h"

#define PLAIN(name, symbol, version) {#name, version, symbol, symbol},
#define STREAMED(name, symbol, version) {#name, version, symbol, symbol##_ptsz},
static const EntryPoint entry_points[] = {ENTRY_POINTS(PLAIN, STREAMED){0}};

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                             CUdriverProcAddressQueryResult *status) {
    if (!name || !function || version > machine()->driver_version) return CUDA_ERROR_INVALID_VALUE;
    bool wants_per_thread = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    const EntryPoint *tables[] = {entry_points, work_entry_points, refused_entry_points};
    bool name_is_known = false;
    *function = NULL;
    for (size_t i = 0; i < sizeof tables / sizeof *tables && !name_is_known; i++) {
        for (const EntryPoint *entry = tables[i]; entry && entry->name; entry++) {
            if (strcmp(entry->name, name) != 0) continue;
            name_is_known = true;
            if (entry->first_version <= version)
                *function = wants_per_thread ? entry->per_thread_function : entry->function;
        }
    }
    if (status)
        *status = *function       ? CU_GET_PROC_ADDRESS_SUCCESS
                  : name_is_known ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT
                                  : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

// The older form has no status, and reports a miss as an error.
CUresult cuGetProcAddress(const char *name, void **function, int version, uint64_t flags) {
    TRY(cuGetProcAddress_v2(name, function, version, flags, NULL));
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

typedef struct {
    CUresult code;
    const char *name, *text;
} ErrorText;

// clang-format off
#define ERROR(code, text) {code, #code, text}
// clang-format on
static const ErrorText errors[] = {
    ERROR(CUDA_SUCCESS, "no error"),
    ERROR(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    ERROR(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    ERROR(CUDA_ERROR_NOT_INITIALIZED, "initialization error"),
    ERROR(CUDA_ERROR_NO_DEVICE, "no CUDA-capable device is detected"),
    ERROR(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"),
    ERROR(CUDA_ERROR_INVALID_CONTEXT, "invalid device context"),
    ERROR(CUDA_ERROR_INVALID_HANDLE, "invalid resource handle"),
    ERROR(CUDA_ERROR_ILLEGAL_STATE, "not possible in the present state"),
    ERROR(CUDA_ERROR_NOT_FOUND, "named symbol not found"),
    ERROR(CUDA_ERROR_CONTEXT_IS_DESTROYED, "context is destroyed"),
    ERROR(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, "host memory is already registered"),
    ERROR(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "host memory is not registered"),
    ERROR(CUDA_ERROR_NOT_SUPPORTED, "operation not supported by the fake GPU"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "this stream cannot capture"),
    ERROR(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream would wait for a capturing stream"),
};

static const ErrorText *error_text(CUresult code) {
    for (size_t i = 0; i < sizeof errors / sizeof *errors; i++)
        if (errors[i].code == code) return &errors[i];
    return NULL;
}

CUresult cuGetErrorName(CUresult error, const char **name) {
    const ErrorText *known = error_text(error);
    *name = known ? known->name : NULL;
    return known ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
    const ErrorText *known = error_text(error);
    *text = known ? known->text : NULL;
    return known ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

// Enough of cuDNN for XLA's compiler, which will not start without a handle and a version that it accepts.
#include <stddef.h>

enum { MAJOR = 9, MINOR = 99, PATCH = 0 };
enum { SUCCESS, BAD_PARAMETER = 2000 };

int cudnnCreate(void **handle) {
    static char the_handle;
    *handle = &the_handle;
    return SUCCESS;
}

size_t cudnnGetVersion(void) { return MAJOR * 10000 + MINOR * 100 + PATCH; }

int cudnnGetProperty(unsigned property, int *value) {
    static const int parts[] = {MAJOR, MINOR, PATCH};
    if (property >= sizeof parts / sizeof *parts) return BAD_PARAMETER;
    *value = parts[property];
    return SUCCESS;
}

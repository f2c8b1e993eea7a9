// Initialisation, the devices that CUDA_VISIBLE_DEVICES selects, and how much of each card this process holds.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../api/attributes.h"
#include "internal.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic bool initialized;
// The only process that may call the driver, or 0 for any.
static pid_t owner;
static int device_count;
static __thread unsigned long calls;
static int card_of[MAX_CARDS];
static Usage *usage;

__attribute__((constructor)) static void publish_usage(void) {
    int file = memfd_create(USAGE_NAME, MFD_CLOEXEC);
    if (file < 0 || ftruncate(file, sizeof *usage) != 0) abort();
    usage = mmap(NULL, sizeof *usage, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
    if (usage == MAP_FAILED) abort();
    close(file);
}

int lock_driver(void) { return pthread_mutex_lock(&lock); }
void unlock_driver(int *held) { pthread_mutex_unlock(&lock); }

// The card that an index or the start of a UUID names, or -1.
static int card_named(const char *name, size_t length) {
    char *end;
    long index = strtol(name, &end, 10);
    if (length > 0 && end == name + length) return index >= 0 && index < machine()->card_count ? index : -1;
    for (int card = 0; card < machine()->card_count; card++) {
        char uuid[UUID_TEXT_SIZE];
        card_uuid_text(card, false, uuid);
        if (length > strlen("GPU-") && strncmp(uuid, name, length) == 0) return card;
    }
    return -1;
}

static CUresult select_devices(const char *visible) {
    device_count = 0;
    if (!visible) {
        for (; device_count < machine()->card_count; device_count++) card_of[device_count] = device_count;
        return CUDA_SUCCESS;
    }
    while (*visible) {
        size_t length = strcspn(visible, ",");
        int card = card_named(visible, length);
        if (card < 0) break; // An invalid entry hides itself and all that follow.
        for (int device = 0; device < device_count; device++)
            if (card_of[device] == card) return CUDA_ERROR_INVALID_DEVICE;
        card_of[device_count++] = card;
        visible += length + (visible[length] == ',');
    }
    return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) {
    if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
    HOLD_LOCK();
    if (initialized) return CUDA_SUCCESS;
    TRY(select_devices(getenv("CUDA_VISIBLE_DEVICES")));
    if (device_count == 0) return CUDA_ERROR_NO_DEVICE;
    if (getenv("FAKE_GPU_STRICT_FORK")) owner = getpid();
    usage->pid = getpid();
    initialized = true;
    return CUDA_SUCCESS;
}

unsigned long fakeGpuCalls(void) { return calls; }

CUresult check_initialized(void) {
    calls++;
    if (owner && owner != getpid()) abort();
    return initialized ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult check_device(CUdevice device) {
    TRY(check_initialized());
    return device >= 0 && device < device_count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

static size_t free_bytes_of(CUdevice device) { return card_free_bytes(card_of[device], usage->bytes[card_of[device]]); }

CUresult charge_device(CUdevice device, size_t bytes) {
    if (bytes > free_bytes_of(device)) return CUDA_ERROR_OUT_OF_MEMORY;
    usage->bytes[card_of[device]] += bytes;
    return CUDA_SUCCESS;
}

void refund_device(CUdevice device, size_t bytes) { usage->bytes[card_of[device]] -= bytes; }

void count_context(CUdevice device, int change) { usage->contexts[card_of[device]] += change; }

bool fakeGpuUsage(int card, size_t *bytes) {
    *bytes = usage->bytes[card];
    return *bytes > 0 || usage->contexts[card] > 0;
}

CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes) {
    CUcontext context;
    TRY(current_context(&context));
    if (free_bytes) *free_bytes = free_bytes_of(context->device);
    if (total_bytes) *total_bytes = machine()->capacity;
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
    *version = machine()->driver_version;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    TRY(check_initialized());
    *count = device_count;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    TRY(check_device(ordinal));
    *device = ordinal;
    return CUDA_SUCCESS;
}

static int attribute_value(int attribute, int card) {
#define ATTRIBUTE_CASE(name, number, value) \
    case number: return value;
    switch (attribute) {
        DEVICE_ATTRIBUTES(ATTRIBUTE_CASE)
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID: return card_pci_bus(card);
    default: return 0;
    }
}

CUresult cuDeviceGetAttribute(int *value, int attribute, CUdevice device) {
    TRY(check_device(device));
    *value = attribute_value(attribute, card_of[device]);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    TRY(check_device(device));
    if (length <= 0) return CUDA_ERROR_INVALID_VALUE;
    snprintf(name, length, CARD_NAME);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *id, int length, CUdevice device) {
    TRY(check_device(device));
    if (length <= 0) return CUDA_ERROR_INVALID_VALUE;
    snprintf(id, length, "0000:%02X:00.0", card_pci_bus(card_of[device]));
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
    TRY(check_device(device));
    card_uuid(card_of[device], machine()->has_parts, (unsigned char *)uuid->bytes);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
    TRY(check_device(device));
    card_uuid(card_of[device], false, (unsigned char *)uuid->bytes);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device) {
    TRY(check_device(device));
    *bytes = machine()->capacity;
    return CUDA_SUCCESS;
}

// The fake libnvidia-ml.so.1. It numbers physical cards, whatever CUDA_VISIBLE_DEVICES says, and learns what
// this process holds from the fake driver, which it never loads or initialises. It lists this process's descendants too.
#define _GNU_SOURCE
#include "api/nvml.h"

#include <dirent.h>
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "cards.h"

#define TRY(call)                                    \
    do {                                             \
        nvmlReturn_t result_ = (call);               \
        if (result_ != NVML_SUCCESS) return result_; \
    } while (0)

#define NO_MIG_INSTANCE UINT_MAX
enum { MOST_PARTS = 7, PART_INDEX = 2 };

// A handle is the address of its card's element.
struct nvmlDevice_st {
    char unused;
};
static struct nvmlDevice_st handles[MAX_CARDS], part_handles[MAX_CARDS];
static _Atomic int init_count;

static nvmlReturn_t check_initialized(void) { return init_count > 0 ? NVML_SUCCESS : NVML_ERROR_UNINITIALIZED; }

static nvmlReturn_t card_of(nvmlDevice_t device, int *card) {
    TRY(check_initialized());
    for (*card = 0; *card < machine()->card_count; ++*card)
        if (device == &handles[*card] || device == &part_handles[*card]) return NVML_SUCCESS;
    return NVML_ERROR_INVALID_ARGUMENT;
}

static nvmlReturn_t copy_text(char *to, unsigned length, const char *text) {
    if (strlen(text) >= length) return NVML_ERROR_INSUFFICIENT_SIZE;
    strcpy(to, text);
    return NVML_SUCCESS;
}

static bool own_usage(int card, size_t *bytes) {
    *bytes = 0;
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    if (!driver) return false;
    __typeof__(fakeGpuUsage) *usage = dlsym(driver, "fakeGpuUsage");
    bool uses_card = usage && usage(card, bytes);
    dlclose(driver);
    return uses_card;
}

static FILE *open_in_proc(int pid, const char *name) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return fopen(path, "re");
}

static bool is_descendant(int pid) {
    FILE *status = pid > 1 ? open_in_proc(pid, "status") : NULL;
    if (!status) return false;
    char line[PATH_MAX];
    int parent = 0;
    while (fgets(line, sizeof line, status) && sscanf(line, "PPid: %d", &parent) != 1) continue;
    fclose(status);
    return parent == getpid() || is_descendant(parent);
}

static bool usage_of(int pid, Usage *usage) {
    // A framework has thousands of mappings, so the last one that was found is tried first.
    static struct iovec theirs = {NULL, sizeof *usage};
    struct iovec ours = {usage, sizeof *usage};
    if (process_vm_readv(pid, &ours, 1, &theirs, 1, 0) > 0 && usage->pid == pid) return true;
    FILE *maps = open_in_proc(pid, "maps");
    if (!maps) return false;
    char line[PATH_MAX];
    while (fgets(line, sizeof line, maps))
        if (strstr(line, USAGE_NAME)) sscanf(line, "%p", &theirs.iov_base);
    fclose(maps);
    // A forked child has a copy of its parent's.
    return process_vm_readv(pid, &ours, 1, &theirs, 1, 0) > 0 && usage->pid == pid;
}

// Adds those that use the card to a list that has `total` processes and room for `room`. Returns the new total.
static unsigned add_descendants(int card, nvmlProcessInfo_t *list, unsigned total, unsigned room) {
    DIR *processes = opendir("/proc");
    for (struct dirent *entry; processes && total < room && (entry = readdir(processes));) {
        int pid = atoi(entry->d_name);
        Usage usage;
        if (is_descendant(pid) && usage_of(pid, &usage) && (usage.bytes[card] > 0 || usage.contexts[card] > 0))
            list[total++] = (nvmlProcessInfo_t){pid, usage.bytes[card], NO_MIG_INSTANCE, NO_MIG_INSTANCE};
    }
    if (processes) closedir(processes);
    return total;
}

nvmlReturn_t nvmlInit_v2(void) {
    init_count++;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlInit(void) { return nvmlInit_v2(); }

nvmlReturn_t nvmlInitWithFlags(unsigned flags) { return nvmlInit_v2(); }

nvmlReturn_t nvmlShutdown(void) {
    TRY(check_initialized());
    init_count--;
    return getenv("FAKE_GPU_BAD_SHUTDOWN") ? NVML_ERROR_UNINITIALIZED : NVML_SUCCESS;
}

const char *nvmlErrorString(nvmlReturn_t error) { return error == NVML_SUCCESS ? "Success" : "Fake NVML error"; }

nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int *version) {
    *version = machine()->driver_version;
    return NVML_SUCCESS;
}

// The first word of the process's command line, cut to fit.
nvmlReturn_t nvmlSystemGetProcessName(unsigned pid, char *name, unsigned length) {
    TRY(check_initialized());
    if (!name || length == 0) return NVML_ERROR_INVALID_ARGUMENT;
    FILE *file = open_in_proc(pid, "cmdline");
    if (!file) return NVML_ERROR_NOT_FOUND;
    name[fread(name, 1, length - 1, file)] = '\0';
    fclose(file);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
    TRY(check_initialized());
    *count = machine()->card_count;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    TRY(check_initialized());
    if (index >= (unsigned)machine()->card_count) return NVML_ERROR_INVALID_ARGUMENT;
    *device = &handles[index];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device) {
    TRY(check_initialized());
    for (int card = 0; card < machine()->card_count; card++) {
        char text[UUID_TEXT_SIZE];
        card_uuid_text(card, false, text);
        if (strcmp(text, uuid) == 0) return nvmlDeviceGetHandleByIndex_v2(card, device);
    }
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *id, nvmlDevice_t *device) {
    TRY(check_initialized());
    unsigned domain, bus, slot;
    if (sscanf(id, "%x:%x:%x", &domain, &bus, &slot) != 3) return NVML_ERROR_INVALID_ARGUMENT;
    for (int card = 0; card < machine()->card_count; card++)
        if (domain == 0 && (int)bus == card_pci_bus(card) && slot == 0)
            return nvmlDeviceGetHandleByIndex_v2(card, device);
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *count) {
    *count = machine()->has_parts ? MOST_PARTS : 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index, nvmlDevice_t *part) {
    int card;
    TRY(card_of(device, &card));
    *part = &part_handles[card];
    return machine()->has_parts && index == PART_INDEX ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned *index) {
    int card;
    TRY(card_of(device, &card));
    *index = card;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned length) {
    int card;
    TRY(card_of(device, &card));
    return copy_text(name, length, CARD_NAME);
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned length) {
    int card;
    TRY(card_of(device, &card));
    char text[UUID_TEXT_SIZE];
    card_uuid_text(card, device == &part_handles[card], text);
    return copy_text(uuid, length, text);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    int card;
    TRY(card_of(device, &card));
    size_t own_bytes;
    own_usage(card, &own_bytes);
    memory->total = machine()->capacity;
    memory->free = card_free_bytes(card, own_bytes);
    memory->used = memory->total - memory->free;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    nvmlMemory_t plain;
    TRY(nvmlDeviceGetMemoryInfo(device, &plain));
    if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    *memory = (nvmlMemory_v2_t){.version = nvmlMemory_v2, .total = plain.total, .free = plain.free, .used = plain.used};
    return NVML_SUCCESS;
}

// `count` is the room in `list` on the way in, and the number of processes on the way out.
nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *list) {
    int card;
    TRY(card_of(device, &card));
    nvmlProcessInfo_t found[MAX_OTHERS + 1];
    unsigned room = *count, total = 0;
    // Only an administrator may list the processes of a whole card that has parts.
    if (machine()->has_parts && device == &handles[card]) return NVML_ERROR_NOT_SUPPORTED;
    for (int i = 0; i < machine()->other_count; i++) {
        const OtherProcess *other = &machine()->others[i];
        if (other->card == card)
            found[total++] = (nvmlProcessInfo_t){other->pid, other->bytes, NO_MIG_INSTANCE, NO_MIG_INSTANCE};
    }
    total = add_descendants(card, found, total, MAX_OTHERS);
    size_t own_bytes;
    if (own_usage(card, &own_bytes))
        found[total++] = (nvmlProcessInfo_t){getpid(), own_bytes, NO_MIG_INSTANCE, NO_MIG_INSTANCE};
    *count = total;
    if (total > room) return NVML_ERROR_INSUFFICIENT_SIZE;
    if (total > 0 && !list) return NVML_ERROR_INVALID_ARGUMENT;
    for (unsigned i = 0; i < total; i++) list[i] = found[i];
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v2(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *list) {
    return nvmlDeviceGetComputeRunningProcesses_v3(device, count, list);
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_v1_t *list) {
    nvmlProcessInfo_t found[MAX_OTHERS + 1];
    TRY(nvmlDeviceGetComputeRunningProcesses_v3(device, count, list ? found : NULL));
    for (unsigned i = 0; i < *count; i++) list[i] = (nvmlProcessInfo_v1_t){found[i].pid, found[i].usedGpuMemory};
    return NVML_SUCCESS;
}

// PyTorch needs these to exist. It insists that the first succeeds, and reads an untouched result as "no fabric".
nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(void) { return NVML_SUCCESS; }
nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(void) { return NVML_ERROR_NOT_SUPPORTED; }
nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(void) { return NVML_ERROR_NOT_SUPPORTED; }

// XLA logs an error for each of these that is missing.
enum { PCIE_GENERATION = 4, PCIE_LANES = 16 };

nvmlReturn_t nvmlDeviceGetCurrPcieLinkGeneration(nvmlDevice_t device, unsigned *generation) {
    *generation = PCIE_GENERATION;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCurrPcieLinkWidth(nvmlDevice_t device, unsigned *lanes) {
    *lanes = PCIE_LANES;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *text, unsigned length) { return copy_text(text, length, "999.0.0"); }

nvmlReturn_t nvmlDeviceGetNvLinkState(void) { return NVML_ERROR_NOT_SUPPORTED; }

// The pretended machine: its physical cards and the other processes on them. The driver and NVML both describe it.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define CARD_NAME "Fake GPU"
enum { MAX_CARDS = 16, MAX_OTHERS = 32, UUID_BYTES = 16, UUID_TEXT_SIZE = 41 };

typedef struct {
    unsigned pid;
    size_t bytes;
    int card;
} OtherProcess;

typedef struct {
    int card_count;
    int driver_version;
    size_t capacity;
    size_t context_bytes;
    bool has_parts;
    int other_count;
    OtherProcess others[MAX_OTHERS];
} Machine;

// What one process holds, by card. The driver keeps it in a mapping of this name, where its parents' NVML finds it.
// Atomic, so that it can be read without the driver's lock.
#define USAGE_NAME "fake-gpu-usage"
typedef struct {
    int pid;
    _Atomic size_t bytes[MAX_CARDS];
    _Atomic int contexts[MAX_CARDS];
} Usage;

// Exported by the driver for NVML: whether this process uses the card, and how many bytes it holds there.
bool fakeGpuUsage(int card, size_t *bytes);
// Exported by the driver for tests: a number that rises with nearly every call of this thread's.
unsigned long fakeGpuCalls(void);

#pragma GCC visibility push(hidden)

// Reads the FAKE_GPU_* variables on first use. A malformed one ends the process.
const Machine *machine(void);
size_t card_free_bytes(int card, size_t own_bytes);
int card_pci_bus(int card);
// With `of_part`, the id of the one part that a card has under MIG.
void card_uuid(int card, bool of_part, unsigned char uuid[UUID_BYTES]);
void card_uuid_text(int card, bool of_part, char text[UUID_TEXT_SIZE]);

#pragma GCC visibility pop

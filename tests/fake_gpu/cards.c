// Reads the pretended machine from the environment, and gives each card its identity.
#include "cards.h"

#include <ctype.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MIB = 1 << 20, DEFAULT_MB = 8192, DEFAULT_DRIVER = 13090, EXIT_BAD_SETTING = 2 };

static Machine settings;

static void reject(const char *name, const char *expected) {
    fprintf(stderr, "fake GPU: %s=%s is not %s\n", name, getenv(name), expected);
    _Exit(EXIT_BAD_SETTING);
}

// Reads a number from 0 to `max` and moves the cursor past it.
static bool take_number(const char **cursor, long max, long *number) {
    if (!isdigit((unsigned char)**cursor)) return false;
    char *end;
    *number = strtol(*cursor, &end, 10);
    *cursor = end;
    return *number <= max;
}

static bool take_char(const char **cursor, char wanted) {
    if (**cursor != wanted) return false;
    ++*cursor;
    return true;
}

static long number_setting(const char *name, long fallback, long max) {
    const char *text = getenv(name);
    long number = fallback;
    if (text && *text && (!take_number(&text, max, &number) || *text)) reject(name, "a whole number in range");
    return number;
}

static bool parse_others(const char *text) {
    while (*text) {
        long pid, megabytes, card = 0;
        if (settings.other_count == MAX_OTHERS) return false;
        if (!take_number(&text, INT_MAX, &pid) || !take_char(&text, ':')) return false;
        if (!take_number(&text, INT_MAX, &megabytes)) return false;
        if (take_char(&text, ':') && !take_number(&text, settings.card_count - 1, &card)) return false;
        if (*text && !take_char(&text, ',')) return false;
        settings.others[settings.other_count++] = (OtherProcess){pid, megabytes * MIB, card};
    }
    return true;
}

static void read_settings(void) {
    settings.card_count = number_setting("FAKE_GPU_COUNT", 1, MAX_CARDS);
    settings.driver_version = number_setting("FAKE_GPU_DRIVER", DEFAULT_DRIVER, INT_MAX);
    settings.capacity = number_setting("FAKE_GPU_MB", DEFAULT_MB, INT_MAX) * MIB;
    settings.context_bytes = number_setting("FAKE_GPU_CONTEXT_MB", 0, INT_MAX) * MIB;
    settings.has_parts = getenv("FAKE_GPU_MIG");
    const char *others = getenv("FAKE_GPU_OTHERS");
    if (others && !parse_others(others)) reject("FAKE_GPU_OTHERS", "PID:MB[:CARD],... with cards that exist");
}

const Machine *machine(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_settings);
    return &settings;
}

size_t card_free_bytes(int card, size_t own_bytes) {
    const Machine *host = machine();
    size_t used = own_bytes;
    for (int i = 0; i < host->other_count; i++)
        if (host->others[i].card == card) used += host->others[i].bytes;
    return used < host->capacity ? host->capacity - used : 0;
}

int card_pci_bus(int card) { return card + 1; }

void card_uuid(int card, bool of_part, unsigned char uuid[UUID_BYTES]) {
    memset(uuid, 0, UUID_BYTES);
    // Bytes above 0x7f catch a reader that formats them as signed.
    uuid[0] = 0xfa;
    uuid[1] = 0xce;
    uuid[5] = of_part;
    uuid[3] = uuid[UUID_BYTES - 1] = card;
}

void card_uuid_text(int card, bool of_part, char text[UUID_TEXT_SIZE]) {
    unsigned char uuid[UUID_BYTES];
    card_uuid(card, of_part, uuid);
    text += sprintf(text, of_part ? "MIG" : "GPU");
    for (int i = 0; i < UUID_BYTES; i++) {
        bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        text += sprintf(text, starts_group ? "-%02x" : "%02x", uuid[i]);
    }
}

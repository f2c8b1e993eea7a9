// PyTorch 1.13 and CuPy 13 link the real runtime statically into their libraries, where no preloaded symbol replaces it.
// This overwrites the start of each of those functions, in memory, with a jump to the fake one. x86-64 only.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "redirect.h"

#ifndef __x86_64__
#error "The jump is x86-64 machine code."
#endif

static void write_jump(uintptr_t from, void *to) {
    // jmp *0(%rip), then the address that it reads.
    unsigned char jump[6 + sizeof to] = {0xff, 0x25};
    memcpy(jump + sizeof jump - sizeof to, &to, sizeof to);
    uintptr_t page = from - from % sysconf(_SC_PAGESIZE);
    size_t length = from + sizeof jump - page;
    if (mprotect((void *)page, length, PROT_READ | PROT_WRITE | PROT_EXEC) != 0) {
        perror("fake GPU: cannot redirect a static runtime");
        abort();
    }
    memcpy((void *)from, jump, sizeof jump);
    mprotect((void *)page, length, PROT_READ | PROT_EXEC);
}

// 0 if the library is not loaded yet.
static uintptr_t load_address(const char *name) {
    void *library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
    struct link_map *loaded;
    return library && dlinfo(library, RTLD_DI_LINKMAP, &loaded) == 0 ? loaded->l_addr : 0;
}

void redirect_static_runtime(void) {
    const char *library = "";
    uintptr_t base = 0;
    for (Redirect *entry = redirects; entry->library; entry++) {
        if (!entry->function) continue;
        if (strcmp(entry->library, library) != 0) {
            library = entry->library;
            base = load_address(library);
        }
        if (!base) continue;
        write_jump(base + entry->offset, entry->function);
        entry->function = NULL;
    }
}

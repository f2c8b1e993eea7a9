// Keeps memory in the ways that native code does. As a program, it fills a table at each of ten markers.
#include <cstdlib>
#include <cstring>
#include <deque>
#include <string>
#include <unordered_map>
#include <vector>

extern "C" void memcreep_mark(const char *label) __attribute__((weak));
extern "C" void Py_IncRef(void *object) __attribute__((weak));

enum { SIZE = 8000, COUNT = 200 };

namespace codec {
std::unordered_map<size_t, std::string> tables;
thread_local std::deque<std::string> scratch;
std::string dictionary(32 << 20, 'x');
char *volatile last_frame;
// Its value puts it ahead of the variables that start as zeros.
volatile size_t checksum = 1;
std::vector<std::string> pages;
char *volatile shelf_middle;
}  // namespace codec

extern "C" {
void fill_table() {
    for (int i = 0; i < COUNT; i++) codec::tables.emplace(codec::tables.size(), std::string(SIZE, 'x'));
}

void fill_scratch() { codec::scratch.resize(codec::scratch.size() + COUNT, std::string(SIZE, 'x')); }

void fill_pages() {
    codec::pages.resize(codec::pages.size() + COUNT, std::string(SIZE, 'x'));
    codec::checksum = reinterpret_cast<size_t>(&codec::pages[COUNT / 2]);
}

void fill_shelf() {
    enum { MIDDLE = 1024 };
    static size_t used;
    if (!codec::shelf_middle) codec::shelf_middle = static_cast<char *>(calloc(4 * MIDDLE, sizeof(char *))) + MIDDLE;
    for (int i = 0; i < COUNT; i++) reinterpret_cast<void **>(codec::shelf_middle)[used++] = memset(malloc(SIZE), 1, SIZE);
}

void lose_frames() {
    for (int i = 0; i < COUNT; i++) codec::last_frame = static_cast<char *>(memset(malloc(SIZE), 1, SIZE));
}

void fill_sparse_table() {
    enum { SLOTS = 1 << 17 };
    static char **slots = static_cast<char **>(calloc(SLOTS, sizeof *slots));
    static size_t used;
    for (int i = 0; i < 20; i++) slots[++used * 7919 % SLOTS] = static_cast<char *>(memset(malloc(10 * SIZE), 1, 10 * SIZE));
}

void *open_session() { return new std::deque<std::string>; }

void fill_session(std::deque<std::string> *session) { session->resize(session->size() + COUNT, std::string(SIZE, 'x')); }

void inspect(void *object) { Py_IncRef(object); }
}

int main() {
    for (int step = 0; step < 10; step++) {
        memcreep_mark("step");
        fill_table();
    }
}

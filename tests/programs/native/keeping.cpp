// Keeps memory in the ways that native code does. As a program, it fills a table at each of ten markers.
#include <cstdlib>
#include <cstring>
#include <deque>
#include <fcntl.h>
#include <future>
#include <memory>
#include <string>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <thread>
#include <unistd.h>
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
std::vector<std::string> *volatile drafts;
void *volatile stale;
volatile size_t halves[16];

struct Plan {
    virtual ~Plan() = default;
    std::string steps = std::string(SIZE, 'x');
    std::shared_ptr<Plan> next;
};
std::vector<std::shared_ptr<Plan>> plans;
Plan **volatile reused;
}  // namespace codec

extern "C" {
void fill_table() {
    for (int i = 0; i < COUNT; i++) codec::tables.emplace(codec::tables.size(), std::string(SIZE, 'x'));
}

void fill_scratch() { codec::scratch.resize(codec::scratch.size() + COUNT, std::string(SIZE, 'x')); }

void fill_scratch_on_a_thread() {
    static std::packaged_task<void()> *volatile task;
    static auto worker = new std::thread([] {
        for (;; std::this_thread::sleep_for(std::chrono::milliseconds(1)))
            if (auto *given = task) task = nullptr, (*given)();
    });
    static std::packaged_task<void()> current;
    current = std::packaged_task<void()>(fill_scratch);
    auto done = current.get_future();
    task = &current;
    done.wait();
    (void)worker;
}

void fill_plans() {
    for (int i = 0; i < COUNT; i++) codec::plans.push_back(std::make_shared<codec::Plan>());
}

void tie_plans() {
    for (int i = 0; i < COUNT; i++) {
        auto plan = std::make_shared<codec::Plan>();
        plan->next = plan;
    }
}

// The pointers are past what the scan reads of one block.
void fill_far_table() {
    enum { FAR = (80 << 20) / sizeof(void *) };
    static void **slots = static_cast<void **>(calloc(2 * FAR, sizeof *slots));
    static size_t used;
    if (!used)
        for (size_t i = 0; i < 2 * FAR; i += 8) slots[i] = slots;
    for (int i = 0; i < COUNT; i++) slots[FAR + used++] = memset(malloc(SIZE), 1, SIZE);
}

// Each call leaves one more thread, whose heap keeps what it has freed.
void peak_on_a_thread() {
    std::promise<void> done;
    auto waiting = done.get_future();
    std::thread([done = std::move(done)]() mutable {
        std::vector<std::string> blocks(2500, std::string(SIZE, 'x'));
        std::string last(4 * SIZE, 'x');
        blocks.clear();
        done.set_value();
        std::this_thread::sleep_for(std::chrono::hours(1));
    }).detach();
    waiting.wait();
}

void fill_pages() {
    codec::pages.resize(codec::pages.size() + COUNT, std::string(SIZE, 'x'));
    codec::checksum = reinterpret_cast<size_t>(&codec::pages[COUNT / 2]);
}

// The word that does not own the strings is a step nearer to them.
void fill_drafts() {
    if (!codec::drafts) codec::drafts = new std::vector<std::string>;
    codec::drafts->resize(codec::drafts->size() + COUNT, std::string(SIZE, 'x'));
    codec::stale = codec::drafts->data();
}

// The table is where a vector's items were, and the vector's words are still in a block that malloc keeps for reuse.
void fill_reused_table() {
    enum { MOST = 16 * COUNT };
    static size_t used;
    if (!codec::reused) {
        codec::reused = new codec::Plan *[MOST]();
        codec::Plan **volatile *words = new codec::Plan **[99];
        words[4] = words[5] = codec::reused;
        words[6] = codec::reused + MOST;
        delete[] words;
    }
    for (int count = 0; count < COUNT; count++) codec::reused[used++] = new codec::Plan;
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

// Maps 2 MiB without libc's mmap and enlarges them to 4, as some allocators do.
void map_directly(int keeps) {
    long start = syscall(SYS_mmap, 0L, 2L << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1L, 0L);
    start = syscall(SYS_mremap, start, 2L << 20, 4L << 20, MREMAP_MAYMOVE);
    memset((void *)start, 1, 4 << 20);
    if (!keeps) syscall(SYS_munmap, start, 4L << 20);
    if (syscall(SYS_getpid) != getpid() || syscall(SYS_munmap, 1L, 1L) != -1 || errno != EINVAL) abort();
}

// Maps and fills 8 MiB by an instruction of its own, which no hook can see.
void map_inline() {
    long size = 8 << 20, access = PROT_READ | PROT_WRITE, kind = MAP_PRIVATE | MAP_ANONYMOUS;
#ifdef __x86_64__
    long start = SYS_mmap;
    register long flags asm("r10") = kind, file asm("r8") = -1, offset asm("r9") = 0;
    asm volatile("syscall" : "+a"(start) : "D"(0L), "S"(size), "d"(access), "r"(flags), "r"(file), "r"(offset) : "rcx", "r11");
#else
    register long start asm("x0") = 0, length asm("x1") = size, rights asm("x2") = access, flags asm("x3") = kind;
    register long file asm("x4") = -1, offset asm("x5") = 0, number asm("x8") = SYS_mmap;
    asm volatile("svc 0" : "+r"(start) : "r"(length), "r"(rights), "r"(flags), "r"(file), "r"(offset), "r"(number));
#endif
    memset((void *)start, 1, size);
}

// Fills the next 8 MiB of one buffer. It also maps as much of a file and of nothing, and touches neither.
void fill_buffer() {
    static int file = open("/proc/self/exe", O_RDONLY);
    mmap(nullptr, 8 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
    mmap(nullptr, 8 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    static char *next = (char *)calloc(16, 8 << 20);
    memset(next, 1, 8 << 20);
    next += 8 << 20;
}

// Sends the next large blocks to both sides of a multiple of 4 GiB. Old pointers from there whose lower halves have been
// overwritten by numbers then point into them.
void overwrite_halves() {
    if (codec::halves[0]) return;
    size_t start = (size_t)mmap(nullptr, 8L << 30, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    size_t border = ((start >> 32) + 1) << 32;
    munmap((void *)start, border + (12 << 20) - start);
    for (long index = 0; index < 16; index++) codec::halves[index] = border + (index - 8) * (2 << 20) + (1 << 19);
}

void lose_one_large_frame() { codec::last_frame = (char *)memset(malloc(2 << 20), 1, 2 << 20); }

void inspect(void *object) { Py_IncRef(object); }
}

int main() {
    for (int step = 0; step < 10; step++) {
        memcreep_mark("step");
        fill_table();
    }
}

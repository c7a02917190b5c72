/* Every load and store of a kernel arrives here: .cu files are compiled with -fsanitize=thread,
 * and this file stands in for that sanitizer's runtime.
 *
 * Time is counted in turns: a turn lasts while one thread runs without waiting. Each byte remembers
 * the turns that last wrote and read it. An access races with an earlier turn of the same launch
 * unless that was the thread's own, or a barrier that both took part in lies between. */
#include <algorithm>
#include <bitset>
#include <cstring>
#include <link.h>
#include <sys/mman.h>

#include "cuda_sim/sim.h"

namespace wf_sim {
namespace {

using Turn = uint32_t;
constexpr Turn ATOMIC = Turn(1) << 31;

struct Cell {
    Turn written; /* with ATOMIC, if it was */
    Turn read;
};

struct Range {
    uintptr_t begin, bytes;

    bool holds(uintptr_t address) const {
        return address - begin < bytes;
    }
};

/* The program or library that holds a kernel. Its zeroed data is the static shared memory. */
struct Image {
    Range all, zeroed;
};

Cell *reserve_cells(size_t count) {
    return (Cell *)reserve_pages(count * sizeof(Cell), PROT_READ | PROT_WRITE);
}

constexpr size_t MAX_STATIC_BYTES = 256 << 20;
Cell *const space_cells = reserve_cells(SPACE_BYTES);
Cell *const static_cells = reserve_cells(MAX_STATIC_BYTES);
Cell *const dynamic_cells = reserve_cells(MAX_SHARED_BYTES);

/* The third in the middle is used. The others turn a stray index into a report. */
alignas(16) char dynamic_memory[3 * MAX_SHARED_BYTES];

thread_local bool watching __attribute__((tls_model("initial-exec")));
Image image;
Range arguments;
size_t dynamic_bytes;

Turn now, launch_start, block_start, last_barrier;
int running;
std::vector<uint16_t> thread_of_turn; /* since the last barrier */
/* For each thread, the first turn after it last met each lane of its warp. */
Turn last_met[MAX_BLOCK_THREADS][WARP];

/* For fence(). A store is published by its thread's fence, and then an atomic of its block. */
std::bitset<MAX_BLOCK_THREADS> has_unfenced_store;
bool block_has_published, earlier_blocks_have_published;

int find_image(dl_phdr_info *info, size_t, void *code) {
    Image found = {{UINTPTR_MAX, 0}, {}};
    for (const auto *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum; part++) {
        if (part->p_type != PT_LOAD)
            continue;
        const uintptr_t begin = info->dlpi_addr + part->p_vaddr;
        found.all.begin = std::min(found.all.begin, begin);
        found.all.bytes = begin + part->p_memsz - found.all.begin;
        if (part->p_memsz > part->p_filesz)
            found.zeroed = {begin + part->p_filesz, part->p_memsz - part->p_filesz};
    }
    image = found;
    return found.all.holds((uintptr_t)code);
}

bool races_with(Turn turn, Turn visible_from) {
    if (turn < visible_from || turn == now)
        return false;
    if (turn < last_barrier)
        return turn < block_start;
    const int other = thread_of_turn[turn - last_barrier];
    return other != running &&
           (other / WARP != running / WARP || turn >= last_met[running][other % WARP]);
}

[[noreturn]] void report_race(Turn turn, const void *code) {
    report_in_kernel(turn < block_start ? "races with another block"
                                        : "races with another thread of its block",
                     code);
}

/* Returns what the cell becomes. Shared memory has no past before its block. */
Cell check_cell(Cell cell, Access access, bool shared, const void *code) {
    const Turn visible_from = shared ? block_start : launch_start;
    const Turn written = cell.written & ~ATOMIC;
    const bool both_atomic = access == Access::atomic && (cell.written & ATOMIC);
    if (shared && access != Access::write && written < block_start)
        report_in_kernel("reads shared memory that its block has not written", code);
    const bool write_races = races_with(written, visible_from);
    if (write_races && !both_atomic)
        report_race(written, code);
    const bool read_races = races_with(cell.read, visible_from);
    if (read_races && access != Access::read)
        report_race(cell.read, code);
    /* Of two unordered turns the earlier is kept, since this thread's own would hide it. */
    if (access == Access::read)
        return {cell.written, read_races ? cell.read : now};
    return {write_races ? cell.written : access == Access::atomic ? now | ATOMIC : now, cell.read};
}

void check_cells(Cell *cells, size_t count, Access access, bool shared, const void *code) {
    Cell before = cells[0], after = check_cell(before, access, shared, code);
    for (size_t i = 0; i < count; i++) {
        if (memcmp(&cells[i], &before, sizeof before) != 0) {
            before = cells[i];
            after = check_cell(before, access, shared, code);
        }
        cells[i] = after;
    }
}

void observe(const void *pointer, size_t bytes, Access access, const void *code) {
    if (!watching || bytes == 0)
        return;
    const uintptr_t address = (uintptr_t)pointer;
    if (Range{(uintptr_t)space, SPACE_BYTES}.holds(address)) {
        touch(pointer, bytes, access);
        if (access == Access::write)
            has_unfenced_store[(size_t)running] = true;
        if (access != Access::read)
            block_has_published = access == Access::atomic && has_unfenced_store.none();
        check_cells(space_cells + (address - (uintptr_t)space), bytes, access, false, code);
    } else if (belongs_to_thread(pointer) || arguments.holds(address)) {
        return;
    } else if (image.zeroed.holds(address)) {
        check_cells(static_cells + (address - image.zeroed.begin), bytes, access, true, code);
    } else if (Range{(uintptr_t)dynamic_memory, sizeof dynamic_memory}.holds(address)) {
        const size_t offset = address - (uintptr_t)dynamic_shared();
        if (offset >= dynamic_bytes || bytes > dynamic_bytes - offset)
            report_in_kernel("touches shared memory that the launch did not ask for", code);
        check_cells(dynamic_cells + offset, bytes, access, true, code);
    } else if (access != Access::read || !image.all.holds(address)) {
        report_in_kernel("touches host memory", code);
    }
}

void start_time_again() {
    madvise(space_cells, SPACE_BYTES * sizeof(Cell), MADV_DONTNEED);
    madvise(static_cells, MAX_STATIC_BYTES * sizeof(Cell), MADV_DONTNEED);
    madvise(dynamic_cells, MAX_SHARED_BYTES * sizeof(Cell), MADV_DONTNEED);
    memset(last_met, 0, sizeof last_met);
    now = 0;
}

} // namespace

void watch_kernel(const Kernel &kernel, size_t dynamic_shared_bytes) {
    if (!image.all.holds((uintptr_t)kernel.function))
        dl_iterate_phdr(find_image, (void *)kernel.function);
    if (image.zeroed.bytes > MAX_STATIC_BYTES)
        report("the kernels' static data is too large");
    if (now > ATOMIC / 2)
        start_time_again();
    arguments = {(uintptr_t)kernel.arguments, kernel.argument_bytes};
    dynamic_bytes = dynamic_shared_bytes;
    launch_start = now + 1;
    block_has_published = earlier_blocks_have_published = true;
    watching = true;
}

void stop_watching() {
    watching = false;
}

void note_block_start() {
    earlier_blocks_have_published &= block_has_published;
    block_has_published = false;
    has_unfenced_store.reset();
    block_start = now + 1;
    note_block_barrier();
}

void note_running(int thread) {
    now++;
    running = thread;
    thread_of_turn.push_back((uint16_t)thread);
}

void note_block_barrier() {
    last_barrier = now + 1;
    thread_of_turn.clear();
}

void note_warp_barrier(int warp, unsigned mask) {
    for (int one = 0; one < WARP; one++)
        for (int other = 0; other < WARP && (mask >> one & 1); other++)
            if (mask >> other & 1)
                last_met[warp * WARP + one][other] = now + 1;
}

void fence() {
    has_unfenced_store[(size_t)running] = false;
    if (block_has_published && earlier_blocks_have_published)
        launch_start = block_start;
}

void *dynamic_shared() {
    return dynamic_memory + MAX_SHARED_BYTES;
}

#define CALLER ((const char *)__builtin_return_address(0) - 1)

void atomic_access(const void *address, size_t bytes) {
    if ((uintptr_t)address % bytes)
        report_in_kernel("makes a misaligned access", CALLER);
    observe(address, bytes, Access::atomic, CALLER);
}

#define HOOK(name, bytes, access)                                                                  \
    extern "C" void __tsan_##name(const void *address) {                                           \
        observe(address, bytes, Access::access, CALLER);                                           \
    }

#define HOOKS(bytes)                                                                               \
    HOOK(read##bytes, bytes, read)                                                                 \
    HOOK(write##bytes, bytes, write)

HOOKS(1)
HOOKS(2)
HOOKS(4)
HOOKS(8)
HOOKS(16)

extern "C" void __tsan_read_range(const void *address, size_t bytes) {
    observe(address, bytes, Access::read, CALLER);
}

extern "C" void __tsan_write_range(const void *address, size_t bytes) {
    observe(address, bytes, Access::write, CALLER);
}

/* The linker's --wrap sends the kernels' calls here. */
extern "C" void *__wrap_memcpy(void *to, const void *from, size_t bytes) {
    observe(from, bytes, Access::read, CALLER);
    observe(to, bytes, Access::write, CALLER);
    return memcpy(to, from, bytes);
}

/* Only gcov's counters are updated this way, and they are no part of a kernel's memory. */
extern "C" uint64_t __tsan_atomic64_fetch_add(uint64_t *counter, uint64_t step, int) {
    return __atomic_fetch_add(counter, step, __ATOMIC_RELAXED);
}

extern "C" void __tsan_init() {}

} // namespace wf_sim

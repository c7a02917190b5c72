/* Launches. Blocks run one after another, and a block's threads take turns on fibers. A thread
 * that never waits hands its fiber straight to the next, so most kernels cost no switch at all.
 *
 * Nothing that runs on a fiber is compiled with AddressSanitizer, which therefore need not be
 * told of the switches. */
#include <algorithm>
#include <csignal>
#include <cstring>
#include <map>
#include <sys/mman.h>

#include "cuda_sim/sim.h"

/* Kernels see these as the constants that the toolkit declares. */
uint3 thread_index asm("threadIdx"), block_index asm("blockIdx");
dim3 block_size asm("blockDim"), grid_size asm("gridDim");
int warp_size asm("warpSize") = wf_sim::WARP;

/* Pushes the callee-saved registers, and pops those of the other stack. */
extern "C" void switch_stack(void **saved, void *next) __attribute__((visibility("hidden")));
asm(R"(
    .pushsection .text
switch_stack:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
    .popsection
)");

namespace wf_sim {
namespace {

constexpr size_t STACK_BYTES = 256 << 10, GUARD_BYTES = 4096, SAVED_REGISTERS = 6;
constexpr size_t DEFAULT_SHARED_BYTES = 48 << 10, MAX_ARGUMENT_BYTES = 4096;

struct Thread {
    void *stack_pointer;
    uint3 index;
    Meeting meeting;
    unsigned mask;
    int source;
    uint64_t bits, result;
};

struct Warp {
    unsigned alive, waiting;
};

char *const stacks = (char *)reserve_pages(MAX_BLOCK_THREADS * STACK_BYTES, PROT_NONE);
int stacks_mapped;
std::map<std::pair<int, const void *>, size_t> shared_opt_ins; /* by device and kernel */

const Kernel *kernel;
Thread threads[MAX_BLOCK_THREADS];
Warp warps[MAX_BLOCK_THREADS / WARP];
std::vector<DirectCopy> direct_copies[MAX_BLOCK_THREADS];
int thread_count, started, alive, running, stacks_taken;
std::vector<int> runnable, at_barrier;
int barrier_line, barrier_votes;
void *scheduler;

void enter(int thread) {
    running = thread;
    thread_index = threads[thread].index;
    note_running(thread);
}

uint64_t wait_for_release() {
    Thread &self = threads[running];
    switch_stack(&self.stack_pointer, scheduler);
    return self.result;
}

void release_block_if_complete() {
    if (at_barrier.empty() || (int)at_barrier.size() < alive)
        return;
    for (int thread : at_barrier) {
        threads[thread].result = (uint64_t)barrier_votes;
        runnable.push_back(thread);
    }
    at_barrier.clear();
    barrier_votes = 0;
    note_block_barrier();
}

uint64_t shuffled_bits(const Thread *lanes, const Thread &reader, unsigned present) {
    if (present >> reader.source & 1)
        return lanes[reader.source].bits;
    if (reader.mask >> reader.source & 1)
        report_in_kernel("leaves a shuffle to read a lane that has exited or does not exist");
    return ~uint64_t(0); /* undefined */
}

void release_warp_if_complete(int warp, int lane) {
    Thread *lanes = &threads[warp * WARP];
    const Thread &first = lanes[lane];
    const unsigned present = first.mask & warps[warp].alive;
    if (present & ~warps[warp].waiting)
        return;
    unsigned votes = 0;
    for (unsigned rest = present; rest; rest &= rest - 1) {
        const Thread &other = lanes[__builtin_ctz(rest)];
        if (other.mask != first.mask || other.meeting != first.meeting)
            return;
        votes |= other.bits ? rest & -rest : 0;
    }
    for (unsigned rest = present; rest; rest &= rest - 1) {
        Thread &other = lanes[__builtin_ctz(rest)];
        other.result =
            first.meeting == Meeting::shuffle ? shuffled_bits(lanes, other, present) : votes;
        runnable.push_back(int(&other - threads));
    }
    warps[warp].waiting &= ~present;
    if (first.meeting == Meeting::barrier)
        note_warp_barrier(warp, present);
}

void exit_thread() {
    if (!direct_copies[running].empty())
        report_in_kernel("ends without waiting for its copy to shared memory");
    Warp &warp = warps[running / WARP];
    alive--;
    warp.alive &= ~(1u << lane());
    for (int other = 0; other < WARP && warp.waiting; other++)
        if (warp.waiting >> other & 1)
            release_warp_if_complete(running / WARP, other);
    release_block_if_complete();
}

void fiber_main() {
    do {
        enter(started++);
        kernel->call(kernel->arguments);
        exit_thread();
    } while (started < thread_count);
    wait_for_release();
}

void *new_fiber() {
    char *stack = stacks + (size_t)stacks_taken++ * STACK_BYTES;
    if (stacks_taken > stacks_mapped) {
        mprotect(stack + GUARD_BYTES, STACK_BYTES - GUARD_BYTES, PROT_READ | PROT_WRITE);
        stacks_mapped++;
    }
    /* Staggered, or the tops of all stacks would compete for one cache set. */
    void **top = (void **)(stack + STACK_BYTES - (size_t)stacks_taken % 61 * 192);
    top[-1] = nullptr;
    top[-2] = (void *)fiber_main;
    return top - 2 - SAVED_REGISTERS;
}

void run_block() {
    started = stacks_taken = 0;
    alive = thread_count;
    for (int first = 0; first < thread_count; first += WARP)
        warps[first / WARP] = {~0u >> std::max(0, first + WARP - thread_count), 0};
    note_block_start();
    while (alive > 0) {
        if (!runnable.empty()) {
            enter(runnable.back());
            runnable.pop_back();
            switch_stack(&scheduler, threads[running].stack_pointer);
        } else if (started < thread_count) {
            switch_stack(&scheduler, new_fiber());
        } else {
            report_in_kernel("deadlocks: its threads diverge at a barrier, shuffle or vote");
        }
    }
}

uint3 unflatten(uint64_t index, dim3 size) {
    return {unsigned(index % size.x), unsigned(index / size.x % size.y),
            unsigned(index / size.x / size.y)};
}

uint64_t volume(dim3 size) {
    return uint64_t(size.x) * size.y * size.z;
}

/* The checks of -fsanitize=undefined end in an illegal instruction. */
void explain_trap(int, siginfo_t *info, void *) {
    if (kernel)
        report_in_kernel("makes a misaligned access, or does something else undefined",
                         info->si_addr);
    signal(SIGILL, SIG_DFL);
}

cudaError_t check_launch(const cudaLaunchConfig_t &config, const Kernel &launched) {
    const dim3 grid = config.gridDim, block = config.blockDim;
    if (config.numAttrs > 0)
        report("launch attributes are not simulated");
    SIM_REQUIRE(volume(grid) > 0 && grid.x <= INT32_MAX && grid.y <= 65535 && grid.z <= 65535,
                cudaErrorInvalidConfiguration);
    SIM_REQUIRE(volume(block) > 0 && volume(block) <= MAX_BLOCK_THREADS && block.z <= 64,
                cudaErrorInvalidConfiguration);
    SIM_REQUIRE(volume(block) <= (uint64_t)launched.max_threads, cudaErrorInvalidValue);
    const auto opt_in = shared_opt_ins.find({current_device(), launched.function});
    SIM_REQUIRE(config.dynamicSmemBytes <=
                    (opt_in == shared_opt_ins.end() ? DEFAULT_SHARED_BYTES : opt_in->second),
                cudaErrorInvalidValue);
    SIM_REQUIRE(launched.argument_bytes <= MAX_ARGUMENT_BYTES, cudaErrorInvalidValue);
    return check_stream_device(config.stream, current_device());
}

void run_grid(const cudaLaunchConfig_t &config, const Kernel &launched) {
    [[maybe_unused]] static const int installed = [] {
        struct sigaction handler = {};
        handler.sa_sigaction = explain_trap;
        handler.sa_flags = SA_SIGINFO;
        return sigaction(SIGILL, &handler, nullptr);
    }();
    kernel = &launched;
    grid_size = config.gridDim;
    block_size = config.blockDim;
    thread_count = (int)volume(block_size);
    for (int thread = 0; thread < thread_count; thread++)
        threads[thread].index = unflatten((uint64_t)thread, block_size);
    /* The waiting thread may be flushing subnormals, which a GPU does not. */
    const unsigned float_state = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr(0x1f80);
    watch_kernel(launched, config.dynamicSmemBytes);
    const uint64_t blocks = volume(grid_size), first = random_below(blocks);
    for (uint64_t block = 0; block < blocks; block++) {
        block_index = unflatten((first + block) % blocks, grid_size);
        run_block();
    }
    stop_watching();
    __builtin_ia32_ldmxcsr(float_state);
    kernel = nullptr;
}

} // namespace

bool belongs_to_thread(const void *address) {
    const auto is_in = [=](const void *begin, size_t bytes) {
        return (uintptr_t)address - (uintptr_t)begin < bytes;
    };
    return is_in(stacks, MAX_BLOCK_THREADS * STACK_BYTES) || is_in(&block_size, sizeof(dim3)) ||
           is_in(&grid_size, sizeof(dim3));
}

void report_in_kernel(const char *what, const void *code) {
    stop_watching();
    report("thread (%u, %u, %u) of block (%u, %u, %u) %s, in\n%s", thread_index.x, thread_index.y,
           thread_index.z, block_index.x, block_index.y, block_index.z, what,
           describe_code(code ? code : kernel->function).c_str());
}

int lane() {
    return running % WARP;
}

void push_direct_copy(DirectCopy copy) {
    direct_copies[running].push_back(copy);
}

DirectCopy pop_direct_copy() {
    std::vector<DirectCopy> &own = direct_copies[running];
    if (own.empty())
        return {};
    const DirectCopy last = own.back();
    own.pop_back();
    return last;
}

int block_barrier(int line, bool predicate) {
    if (!at_barrier.empty() && line != barrier_line)
        report_in_kernel("diverges from its block, which waits at another __syncthreads()");
    barrier_line = line;
    barrier_votes += predicate;
    at_barrier.push_back(running);
    release_block_if_complete();
    return (int)wait_for_release();
}

uint64_t warp_meeting(Meeting kind, unsigned mask, uint64_t bits, int source) {
    if (!(mask >> lane() & 1))
        report_in_kernel("is not in the mask of its shuffle or vote");
    Thread &self = threads[running];
    self = {nullptr, self.index, kind, mask, source, bits, 0};
    warps[running / WARP].waiting |= 1u << lane();
    release_warp_if_complete(running / WARP, lane());
    return wait_for_release();
}

cudaError_t launch(const cudaLaunchConfig_t &config, const Kernel &launched) {
    const auto held = lock();
    SIM_TRY(begin_call("cudaLaunchKernelEx"));
    SIM_TRY(check_launch(config, launched));
    struct alignas(64) Piece {
        char bytes[64];
    };
    std::vector<Piece> arguments(launched.argument_bytes / sizeof(Piece) + 1);
    memcpy(arguments.data(), launched.arguments, launched.argument_bytes);
    SIM_TRY(submit(config.stream, {"a kernel", launched.function, [=] {
                                       Kernel frozen = launched;
                                       frozen.arguments = arguments.data();
                                       run_grid(config, frozen);
                                   }}));
    return cudaSuccess;
}

} // namespace wf_sim

cudaError_t cudaFuncSetAttribute(const void *function, cudaFuncAttribute attribute, int value) {
    using namespace wf_sim;
    SIM_CALL();
    if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize)
        report("function attribute %d is not simulated", attribute);
    SIM_REQUIRE(value >= 0 && (size_t)value <= MAX_SHARED_BYTES, cudaErrorInvalidValue);
    shared_opt_ins[{current_device(), function}] = (size_t)value;
    return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, const void *) {
    SIM_CALL();
    *attributes = {}; /* static shared memory is not counted; nvcc checks its size */
    return cudaSuccess;
}

/* What compiled kernels call in the simulator. */
#ifndef WF_TESTS_CUDA_SIM_KERNEL_ABI_H
#define WF_TESTS_CUDA_SIM_KERNEL_ABI_H

#include <cstddef>
#include <cstdint>

#include <cuda_runtime_api.h>

namespace wf_sim {

constexpr int WARP = 32;
constexpr int MAX_BLOCK_THREADS = 1024;

struct Kernel {
    const void *function;
    int max_threads;
    void (*call)(const void *arguments); /* runs one thread */
    const void *arguments;
    size_t argument_bytes;
};

cudaError_t launch(const cudaLaunchConfig_t &config, const Kernel &kernel);

/* Waits for the whole block, and returns how many of its threads gave a true predicate. */
int block_barrier(int line, bool predicate);

enum class Meeting { barrier, vote, shuffle };

/* Waits for the lanes of `mask`. A shuffle returns the `bits` of lane `source`, and a vote the
 * mask of lanes whose `bits` are not zero. */
uint64_t warp_meeting(Meeting kind, unsigned mask, uint64_t bits, int source);
int lane();

void *dynamic_shared();

/* The thread's copies by cp.async that it has not waited for. None may be left when it ends. */
struct DirectCopy {
    __uint128_t *to;
    const __uint128_t *from;
};
void push_direct_copy(DirectCopy copy);
DirectCopy pop_direct_copy(); /* NULLs if there is none */

/* __threadfence(). After an atomic, it lets a block see what the earlier blocks of its launch have
 * done, if each of their threads has had such a fence between its stores and its block's atomic. */
void fence();

/* Announces a read-modify-write that the caller then makes unobserved. */
void atomic_access(const void *address, size_t bytes);

} // namespace wf_sim

#endif

/* What tests can ask of the CUDA simulator. See docs/contributing/simulator.md.
 *
 * A call that real CUDA refuses returns the same error here. A mistake that real CUDA would let
 * pass, such as a race, prints "CUDA simulator: ..." and aborts. */
#ifndef WF_TESTS_CUDA_SIM_CONTROL_H
#define WF_TESTS_CUDA_SIM_CONTROL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Picks the order in which streams and blocks run. The default is WEFT_SIM_SEED, or 0. */
void wf_sim_set_seed(uint64_t seed);

/* The default is 2. With 0, the machine has no driver. */
void wf_sim_set_device_count(int count);

/* cudaMalloc fails once this much device memory would be in use. */
void wf_sim_set_memory_limit(size_t bytes);
size_t wf_sim_memory_in_use(void);

/* Allocations, streams, events, graphs and cuBLAS handles that have not been released. */
int64_t wf_sim_live_objects(void);

/* Lets `skipped` calls of the function `name` pass, and fails the next with `error`, a cudaError_t.
 * A NULL name stands for every function that does not release something. 0 cancels. */
void wf_sim_fail_call(const char *name, int64_t skipped, int error);
int64_t wf_sim_injected_count(void);

/* As after an illegal address: queued work is dropped, and every later call fails. */
void wf_sim_set_faulted(bool faulted);

/* How often the function `name` has been called. NULL counts the calls of all. */
int64_t wf_sim_call_count(const char *name);

/* Work runs only while the host waits for it. This runs all of it, and orders nothing. */
void wf_sim_drain(void);

#ifdef __cplusplus
}
#endif

#endif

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

/* The default is 2, so that small tests take several turns of a grid-stride loop. */
void wf_sim_set_multiprocessors(int count);

/* The default is 80, for sm_80. */
void wf_sim_set_capability(int capability);

/* Whether cuBLASLt has an algorithm for a product that its rules allow. The default is true. */
void wf_sim_offer_epilogues(bool offers);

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

/* What some work has done. Bytes are those of device memory, counted as the work runs. */
typedef struct wf_sim_census {
    int64_t launches;   /* kernels, and calls of cuBLAS or cuBLASLt */
    int64_t copies;     /* and fills */
    int64_t host_waits; /* for work that the host did not yet know to have ended */
    /* A byte counts once for each launch or copy that reads it, and once for each that writes it.
     */
    int64_t moved_bytes;
    int64_t requested_bytes; /* every load and store counts, however often it repeats */
} wf_sim_census;

/* Waits from now on are added to `census`. So is the work that is queued or captured from now on,
 * whenever it runs. NULL stops that. Returns the census that it replaces. */
wf_sim_census *wf_sim_count_into(wf_sim_census *census);

/* While this is set, launches are counted but do nothing, and so move no bytes. */
void wf_sim_set_dry(bool is_dry);

/* How many times a warp has multiplied fragments on the tensor cores. */
int64_t wf_sim_fragment_products(void);

/* Work runs only while the host waits for it. This runs all of it, and orders nothing. */
void wf_sim_drain(void);

#ifdef __cplusplus
}
#endif

#endif

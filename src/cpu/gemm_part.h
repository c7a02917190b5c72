/* One block of a matrix product, on the calling thread. */
#ifndef WF_CPU_GEMM_PART_H
#define WF_CPU_GEMM_PART_H

#include "cpu/gemm.h"

struct wf_leftovers;

/* `leftovers` is NULL, or where other threads may take some of the work: see gemm_slabs.h. */
void wf_multiply_part(const wf_cpu *cpu, const wf_product *product, wf_block part,
                      struct wf_leftovers *leftovers);

/* The scratch that is enough for any part of the product. */
size_t wf_part_scratch_bytes(const wf_product *product);

/* For i32 and i64, which have no vector kernels. It does not call the epilogue. */
void wf_multiply_plainly(const wf_product *product, wf_block block);

#endif

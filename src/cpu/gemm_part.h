/* One block of a matrix product, on the calling thread. */
#ifndef WF_CPU_GEMM_PART_H
#define WF_CPU_GEMM_PART_H

#include "cpu/gemm.h"
#include "cpu/scalar.h"

struct wf_leftovers;

/* `leftovers` is NULL, or where other threads may take some of the work: see gemm_slabs.h. */
void wf_multiply_part(const wf_cpu *cpu, const wf_product *product, wf_block part,
                      struct wf_leftovers *leftovers);

/* The scratch that is enough for any part of the product. */
size_t wf_part_scratch_bytes(const wf_product *product);

/* The kernel for i32 and i64. It does not call the epilogue. */
typedef void (*wf_integer_product)(const wf_product *product, wf_block block);
WF_DECLARE_TYPED_KERNELS(wf_integer_product, wf_multiply_integers);

#endif

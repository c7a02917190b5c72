/* Turning the pairs of one row, for rotary embeddings. */
#ifndef WF_OPS_ATTENTION_SIMD_ROTARY_H
#define WF_OPS_ATTENTION_SIMD_ROTARY_H

#include <weft/tensor.h>

#include "cpu/isa.h"

/* x and y are dense, of f32, f16 or bf16. */
typedef void wf_rotate_row(weft_dtype dtype, void *y, const void *x, const float *cosines,
                           const float *sines, int64_t pairs);

typedef struct wf_rotary_kernels {
    wf_rotate_row *rotate_halves, *rotate_neighbours;
} wf_rotary_kernels;

WF_DECLARE_KERNELS(wf_rotary_kernels, wf_rotary_kernels);

#endif

/* The vector kernels behind ops/elementwise/cpu.h. */
#ifndef WF_OPS_ELEMENTWISE_SIMD_H
#define WF_OPS_ELEMENTWISE_SIMD_H

#include "cpu/isa.h"
#include "ops/elementwise/functions.h"

/* Rows of an operand. Steps are in elements. */
typedef struct wf_operand_tile {
    const void *first;
    int64_t rows, columns;
    int64_t row_step, column_step;
} wf_operand_tile;

/* gather() may write this many bytes past its last element. */
enum { WF_GATHER_OVERRUN = 64 };

typedef struct wf_elementwise_kernels {
    /* As wf_cpu_apply_block(). */
    void (*apply)(const wf_formula *formula, float *result, const float *a, const float *b,
                  const float *c, int64_t count);
    /* Copies a tile's elements into one contiguous run. */
    void (*gather)(void *to, const wf_operand_tile *tile, int64_t element_bytes);
    /* From f16, bf16, u8 or bool. */
    void (*widen)(float *to, const void *from, weft_dtype dtype, int64_t count);
    /* To f16, bf16 or bool. */
    void (*narrow)(void *to, weft_dtype dtype, const float *from, int64_t count);
} wf_elementwise_kernels;

WF_DECLARE_KERNELS(wf_elementwise_kernels, wf_elementwise);

#endif

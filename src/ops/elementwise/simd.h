/* The vector kernels behind ops/elementwise/cpu.h. */
#ifndef WF_OPS_ELEMENTWISE_SIMD_H
#define WF_OPS_ELEMENTWISE_SIMD_H

#include "cpu/scalar.h"
#include "ops/elementwise/functions.h"

/* Rows of an operand. Steps are in elements. */
typedef struct wf_operand_tile {
    const void *first;
    int64_t rows, columns;
    int64_t row_step, column_step;
} wf_operand_tile;

/* gather() may write this many bytes past its last element. */
enum { WF_GATHER_OVERRUN = 64 };

/* result[i] = f(as[i], bs[i], cs[i]) for i < count, and on to the end of the last vector. */
typedef void wf_function_kernel(const wf_formula *formula, wf_scalar *result, const wf_scalar *as,
                                const wf_scalar *bs, const wf_scalar *cs, int64_t count);

/* The runs that these compute on are of f32, or in the kernels for f64, of that. */
typedef struct wf_elementwise_kernels {
    wf_function_kernel *const *functions; /* by wf_function */
    /* As wf_cpu_apply_block(). */
    void (*apply)(const wf_formula *formula, void *result, const void *a, const void *b,
                  const void *c, int64_t count);
    /* The same for two tiles whose rows are contiguous. The result is dense. */
    void (*apply_to_rows)(const wf_formula *formula, void *result, const wf_operand_tile *a,
                          const wf_operand_tile *b);
    /* Copies a tile's elements into one contiguous run. */
    void (*gather)(void *to, const wf_operand_tile *tile, int64_t element_bytes);
} wf_elementwise_kernels;

WF_DECLARE_TYPED_KERNELS(wf_elementwise_kernels, wf_elementwise);

/* result[i] = f(a[i], b[i], c[i]) for i < count. The result of a test is bool. */
typedef void wf_integer_kernel(const wf_formula *formula, void *result, const void *a,
                               const void *b, const void *c, int64_t count);

typedef struct wf_integer_kernels {
    wf_integer_kernel *neg_half, *abs_half;
    wf_integer_kernel *where[4]; /* for elements of 1, 2, 4 and 8 bytes; its operand a is bool */
    /* Each function's kernels for u8, which serve bool too, for i32 and for i64. */
    wf_integer_kernel *functions[WF_FUNCTION_COUNT][3];
} wf_integer_kernels;

WF_DECLARE_TYPED_KERNELS(wf_integer_kernels, wf_integer_kernels);

#endif

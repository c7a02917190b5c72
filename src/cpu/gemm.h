/* The matrix product: c = a b + bias, or c += a b + bias. */
#ifndef WF_CPU_GEMM_H
#define WF_CPU_GEMM_H

#include <weft/tensor.h>

#include "base/loop.h"
#include "cpu/cpu.h"

/* The most scratch that wf_gemm() needs on each thread. A task that calls it may keep the rest. */
enum { WF_GEMM_SCRATCH_BYTES = 1 << 20 };

/* Element (i, j) is data[i * row_stride + j * column_stride]. Any strides will do, overlapping
 * rows included; the product is fast when one of the two is 1. */
typedef struct wf_matrix {
    const void *data;
    weft_dtype dtype;
    int64_t row_stride, column_stride;
} wf_matrix;

typedef struct wf_block {
    int64_t row, column; /* of its first element */
    int64_t rows, columns;
} wf_block;

/* Called once for each finished block of c, on the thread that made it and while it is in cache.
 * Where the blocks are cut depends on the threads. `worker` has what is left of the scratch. */
typedef void wf_gemm_epilogue(void *argument, wf_block block, const wf_cpu *worker);

/* Either every operand is one of f32, f16 and bf16, in any mix, and sums are kept in f32; or all
 * are f64, i32 or i64. Integers wrap. Fields from `column_bias` on may be left zero. */
typedef struct wf_product {
    int64_t m, n, k;
    wf_matrix a, b; /* m by k, and k by n */
    void *c;        /* m by n with dense rows; it overlaps no operand */
    weft_dtype c_dtype;
    int64_t c_row_stride;

    const void *column_bias; /* n elements of c's type: element j is added to column j */
    const void *row_bias;    /* m elements of c's type: element i is added to row i */
    bool accumulate;         /* add to what c holds */
    const void *packed_b;    /* from wf_pack_matrix(), read in place of b; c is f32 or f64 */
    wf_gemm_epilogue *epilogue;
    void *epilogue_argument;
} wf_product;

/* The result's bits depend on the shapes, strides and instruction set, never on the threads. */
void wf_gemm(const wf_cpu *cpu, const wf_product *product);

/* The scratch that is enough for this product. It depends on no pointer. */
size_t wf_gemm_scratch_bytes(const wf_product *product);

/* As wf_gemm(), for a dense c. Some shapes are cut along k, into slices that are summed apart so
 * that each thread reads memory of its own. That takes `spare` bytes, which depend on no pointer.
 */
void wf_sliced_gemm(const wf_cpu *cpu, const wf_product *product, void *spare);
size_t wf_gemm_spare_bytes(const wf_product *product);

/* A k by n matrix in the order that this instruction set reads it, for use in many products.
 * It takes wf_packed_count() doubles if b is f64, and otherwise as many floats. */
void wf_pack_matrix(const wf_cpu *cpu, void *packed, wf_matrix b, int64_t k, int64_t n);
int64_t wf_packed_count(int64_t k, int64_t n);
int64_t wf_panel_width(const wf_cpu *cpu, weft_dtype dtype); /* 0 if packing converts that type */
bool wf_packing_gains(int64_t m, int64_t n, int64_t k);

/* One product for each element of `batches`, whose operands 0, 1 and 2 move a, b and c on from
 * where `first` has them. */
void wf_batched_gemm(const wf_cpu *cpu, const wf_product *first, const wf_loop *batches);

WF_INLINE wf_matrix wf_transposed(wf_matrix matrix) {
    const wf_matrix swapped = {matrix.data, matrix.dtype, matrix.column_stride, matrix.row_stride};
    return swapped;
}

#endif

/* The CPU's factorisations and triangular solve.
 *
 * Each halves its matrix again and again: it finishes the first half, takes that half's share out
 * of the second with one matrix product, and finishes the second. A few rows or columns are left to
 * the kernels below.
 *
 * A product can add to a matrix but not subtract from it. So whatever is not yet finished is stored
 * negated, and these kernels restore its sign. */
#ifndef WF_OPS_LINALG_CPU_H
#define WF_OPS_LINALG_CPU_H

#include "cpu/gemm.h"
#include "cpu/scalar.h"
#include "ops/linalg/linalg.h"

enum { WF_NO_BAD_COLUMN = -1 };

/* One matrix as it is factored in place. */
typedef struct wf_factoring {
    weft_dtype dtype;
    int64_t n;
    const void *a; /* dense */
    void *factors;
    int64_t *order;     /* for "lu" */
    int64_t swaps;      /* of rows so far */
    int64_t bad_column; /* the first with no usable pivot */
} wf_factoring;

/* t x = b, where x starts as b negated. */
typedef struct wf_triangular_system {
    wf_matrix t;
    wf_triangle_attributes triangle;
    void *x;
    int64_t columns, x_row_stride;
} wf_triangular_system;

typedef struct wf_linalg_kernels {
    void (*negate)(void *to, const void *from, int64_t count);
    void (*negate_symmetric_part)(const wf_factoring *matrix);
    /* Each of these finishes rows or columns [begin, end), which earlier ones have been taken out
     * of. */
    void (*cholesky_rows)(wf_factoring *matrix, int64_t begin, int64_t end);
    void (*lu_columns)(wf_factoring *matrix, int64_t begin, int64_t end);
    void (*solve_rows)(const wf_triangular_system *system, int64_t begin, int64_t end);
} wf_linalg_kernels;

WF_DECLARE_TYPED_KERNELS(wf_linalg_kernels, wf_linalg_kernels);

wf_cpu_memory wf_linalg_cpu_memory(const wf_node *node);
weft_status wf_cpu_cholesky(weft_compute_context *context);
weft_status wf_cpu_lu(weft_compute_context *context);
weft_status wf_cpu_solve_triangular(weft_compute_context *context);

#endif

/* Linear algebra on batches of n by n matrices, in f32 and f64. Three ops have kernels:
 *
 *     "cholesky"          the upper triangular r for which r' r = (a + a') / 2
 *     "lu"                l and u, in one matrix, for which row i of l u is row order[i] of a.
 *                         l is lower triangular with ones on its diagonal, and u upper triangular
 *     "solve_triangular"  the x for which t x = b
 *
 * "solve" and "determinant" have gradients of their own, and become "lu" and what follows from it
 * when a plan binds them. Equal nodes are merged then, so a solve and its gradient factor once.
 *
 *     kernel_ops.c   the three ops
 *     solve.c        the other two, and their builders
 *     cpu.c          the CPU's kernels, which do most of their work in matrix products
 *     simd.c         the rest of that work */
#ifndef WF_OPS_LINALG_LINALG_H
#define WF_OPS_LINALG_LINALG_H

#include "base/dtype.h"
#include "graph/op.h"

enum { WF_LINALG_A, WF_LINALG_B };

/* `places` undoes `order`, and `sign` is the determinant of either permutation. */
enum { WF_LU_FACTORS, WF_LU_ORDER, WF_LU_PLACES, WF_LU_SIGN, WF_LU_OUTPUTS };

typedef struct wf_lu_attributes {
    int64_t allows_singular;
} wf_lu_attributes;

typedef struct wf_triangle_attributes {
    int64_t upper;
    int64_t unit_diagonal; /* the diagonal is taken as ones, and is not read */
} wf_triangle_attributes;

/* A pivot is what is left of an element once products have been subtracted from it. If it is no
 * more than one rounding error of the sum of their magnitudes, it could as well be zero. This test
 * does not depend on how rows or columns are scaled. It is false for NaN. */
WF_INLINE bool wf_is_lost_pivot(double magnitude, double subtracted, double epsilon) {
    return magnitude <= epsilon * subtracted;
}

WF_INLINE int64_t wf_order_of_matrices(const weft_tensor *a) {
    return a->shape.dims[a->shape.rank - 2];
}

WF_INLINE int64_t wf_matrix_count(const weft_tensor *a) {
    return wf_count_between(&a->shape, 0, a->shape.rank - 2);
}

/* The element of `operand` at which the matrix starts that broadcasting puts at `index` in the
 * batch of `result`. */
WF_INLINE int64_t wf_matrix_start(const weft_tensor *operand, const weft_shape *result,
                                  int64_t index) {
    int64_t start = 0;
    for (int64_t from_end = 3; from_end <= operand->shape.rank; from_end++) {
        const int64_t axis = operand->shape.rank - from_end;
        const int64_t length = result->dims[result->rank - from_end];
        if (operand->shape.dims[axis] > 1)
            start += index % length * operand->strides[axis];
        index /= length;
    }
    return start;
}

#ifndef __cplusplus
/* Refuses all but a batch of square matrices of f32 or f64. */
weft_status wf_check_matrices(const weft_value *a);

/* Checks inputs A and B, and declares the solution as output 0. */
weft_status wf_infer_solution(weft_infer_context *context);

/* For x = solve(a, b) and the gradient db before it is summed to b's shape: sets b's gradient, and
 * returns -db x' in a's shape if a's is wanted. */
weft_value *wf_finish_solve_gradient(weft_gradient_context *context, weft_value *db);

/* Applies "solve" or "solve_triangular", to a vector `b` as to one column. */
weft_value *wf_apply_solver(weft_graph *graph, const weft_op *op, weft_value *a, weft_value *b,
                            const void *attributes);

/* A view with the last two axes swapped. */
weft_value *wf_transposed_matrices(weft_graph *graph, weft_value *matrices);

extern const weft_op wf_lu_op, wf_solve_triangular_op;
#endif

#endif

/* Linear algebra on square matrices, in f32 and f64. A matrix is the last two axes of `a`, and any
 * axes before them are a batch. All of these have derivatives of every order. They are builders:
 * see weft/graph.h.
 *
 * A matrix that is singular, or for weft_cholesky() not positive definite, fails the run with
 * WEFT_ERROR_DATA. The message gives its place in the batch, counted in row-major order, and the
 * run changes no variable. */
#ifndef WEFT_LINALG_H
#define WEFT_LINALG_H

#include <weft/graph.h>

/* The lower triangular L for which L times its transpose is `a`. Both triangles of `a` are read,
 * and their mean is factored, so the gradient is symmetric. */
WEFT_API weft_value *weft_cholesky(weft_graph *graph, weft_value *a);

/* The x for which weft_matmul(a, x) is b. `b` is [..., n, columns], where the leading axes of both
 * broadcast, or one vector [n]. */
WEFT_API weft_value *weft_solve(weft_graph *graph, weft_value *a, weft_value *b);

typedef enum weft_triangle { WEFT_LOWER_TRIANGLE = 0, WEFT_UPPER_TRIANGLE = 1 } weft_triangle;

/* As weft_solve(), for the diagonal and one triangle of `a`. The other triangle is not read. `a`
 * may be a transposed view, which is not copied. */
WEFT_API weft_value *weft_solve_triangular(weft_graph *graph, weft_value *a, weft_value *b,
                                           weft_triangle triangle);

/* To multiply by an inverse, weft_solve() is faster and more exact. */
WEFT_API weft_value *weft_inverse(weft_graph *graph, weft_value *a);

/* One number for each matrix. A singular matrix gives 0, or a rounding error from it, and fails
 * only a run that asks for the gradient. */
WEFT_API weft_value *weft_determinant(weft_graph *graph, weft_value *a);

/* The logarithm of the determinant's magnitude, which stays in range where the determinant does
 * not. If `sign` is not NULL, it receives the determinant's sign, 1 or -1. */
WEFT_API weft_value *weft_log_determinant(weft_graph *graph, weft_value *a, weft_value **sign);

#endif

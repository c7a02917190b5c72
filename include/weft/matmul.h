/* Matrix products. Operands share one type: a float, i32 or i64. f16 and bf16 are summed in f32,
 * and integers wrap. A transposed view is multiplied where it lies, with no copy. These are
 * builders: see weft/graph.h. */
#ifndef WEFT_MATMUL_H
#define WEFT_MATMUL_H

#include <weft/graph.h>

/* NumPy's matmul: [..., m, k] by [..., k, n] gives [..., m, n], and the leading axes broadcast.
 * A vector counts as one row of `a` or one column of `b`, and that axis is left out of the result.
 * Fails for a scalar, and for inner or leading dimensions that do not match. */
WEFT_API weft_value *weft_matmul(weft_graph *graph, weft_value *a, weft_value *b);

/* x times the transpose of `weight`, plus `bias`: x is [..., in], weight [out, in], bias [out] or
 * NULL, and the result [..., out]. Fails for any other shapes: the bias does not broadcast. */
WEFT_API weft_value *weft_linear(weft_graph *graph, weft_value *x, weft_value *weight,
                                 weft_value *bias);

/* NumPy's einsum, of one to eight operands:
 *
 *     weft_einsum(g, "bhqd,bhkd->bhqk", WEFT_VALUES(query, key))
 *
 * Each letter names an axis, and "..." any number of axes. A letter that the result lacks is summed
 * over, and one that an operand repeats takes its diagonal. Without "->" the result has the "..."
 * and then the letters that appear once, in ASCII order. Between operands a length of 1 broadcasts.
 * They are multiplied from left to right, so their order decides the cost. Fails if the equation
 * does not fit the operands, or a product would need more than WEFT_MAX_RANK axes. */
WEFT_API weft_value *weft_einsum(weft_graph *graph, const char *equation, weft_values operands);

#endif

/* Numbers stored as 8-bit integers, with a scale and a zero point. These are builders: see
 * weft/graph.h. docs/int8.md has examples.
 *
 * A scale is a float scalar that serves all elements, or a vector with an item for each position
 * along `axis`. A negative axis counts from the end, and a scalar ignores it. A zero point has the
 * shape of its scale. */
#ifndef WEFT_QUANTIZE_H
#define WEFT_QUANTIZE_H

#include <weft/model.h>

/* round(x / scale) + zero_point, in the type of `zero_point`, which is i8 or u8. Ties round to
 * even, results beyond the type become its nearest end, and NaN becomes 0. The scale has the type
 * of x. */
WEFT_API weft_value *weft_quantize(weft_graph *graph, weft_value *x, weft_value *scale,
                                   weft_value *zero_point, int64_t axis);

/* (q - zero_point) * scale, in the type of `scale`. q is i8, u8 or i32. The zero point has its
 * type, or is NULL for zero.
 *
 * The scale has a gradient. If q is a result of weft_quantize(), which may have been reshaped,
 * transposed or sliced since, the gradient also goes straight through to that op's x and scale. It
 * treats the rounding as the identity, and is zero where the result was beyond the type. */
WEFT_API weft_value *weft_dequantize(weft_graph *graph, weft_value *q, weft_value *scale,
                                     weft_value *zero_point, int64_t axis);

/* weft_matmul() of a - a_zero_point and b - b_zero_point, as i32. Each operand is i8 or u8. Its
 * zero point has its type, or is NULL for zero. That of `a` may vary by row, and so broadcasts to
 * [..., m, 1], and that of `b` by column, as [..., 1, n]. No sum saturates. Sums of up to 33,025
 * terms are exact, and longer ones wrap if they leave the range of i32. */
WEFT_API weft_value *weft_integer_matmul(weft_graph *graph, weft_value *a, weft_value *b,
                                         weft_value *a_zero_point, weft_value *b_zero_point);

/* The model with its large float weights stored as i8, which the graph owns. They are those that a
 * matrix product, a convolution or a lookup reads, except for `kept`, which may be empty.
 *
 * Each is read from `executor`, and rounded with a scale for each output channel. The results go
 * to the buffers NAME_quantized and NAME_scale of that executor, and a later call overwrites them.
 * The old model still works, but names move as for weft_replace(). */
WEFT_API const weft_model *weft_quantize_weights(weft_graph *graph, weft_executor *executor,
                                                 const weft_model *model, weft_values kept);

#endif

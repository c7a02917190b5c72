/* Conversions between floats and scaled integers, for every device.
 *
 *     quantize      q = saturate(round(x / scale) + zero_point)
 *     dequantize    y = (q - zero_point) * scale
 *
 * Integers have no gradient, so one that goes straight through such a pair takes a path beside
 * them. "quantize_as_float" gives the q of "quantize" as floats, with that gradient, and
 * "dequantize" takes them as a further input. A plan drops that input, and so computes these floats
 * only if a gradient reads them.
 *
 * Kernels get dense tensors, whose floats are f32 and whose integers are i8 or u8. The other types
 * are converted or decomposed when a plan is bound.
 *
 *     quantize.c         the ops and their builders
 *     cpu.c              the CPU's kernels
 *     simd_integers.c    their inner loops */
#ifndef WF_OPS_QUANTIZE_QUANTIZE_H
#define WF_OPS_QUANTIZE_QUANTIZE_H

#include "graph/op.h"

/* The inputs. The attributes are a wf_axis_attributes, whose axis is 0 for a scalar scale and never
 * negative. "dequantize" alone has the last input, and needs only the first two. */
enum { WF_QUANTIZE_X, WF_QUANTIZE_SCALE, WF_QUANTIZE_ZERO_POINT, WF_QUANTIZE_AS_FLOAT };

extern const weft_op wf_quantize_op, wf_dequantize_op;

/* Element i uses the scale at i / inner % scales. */
typedef struct wf_scaling {
    int64_t count, scales, inner;
} wf_scaling;

WF_INLINE wf_scaling wf_scaling_of(const wf_node *node) {
    const weft_shape *x = wf_shape_of(node->inputs[WF_QUANTIZE_X]);
    const int64_t scales = wf_count(wf_shape_of(node->inputs[WF_QUANTIZE_SCALE]));
    const wf_scaling scaling = {wf_count(x), scales,
                                scales == 1 ? wf_count(x)
                                            : wf_count_between(x, wf_axis_of(node) + 1, x->rank)};
    return scaling;
}

/* The least value of i8 or u8. The greatest is 255 more. */
WF_INLINE int32_t wf_least_byte(weft_dtype dtype) {
    return dtype == WEFT_I8 ? INT8_MIN : 0;
}

/* The `compute` of "quantize" and of "dequantize". */
weft_status wf_compute_quantization(weft_compute_context *context);

/* Whether the op has the trait WF_OP_MOVES_ELEMENTS, or is a reshape. */
bool wf_only_moves_elements(const weft_op *op);

/* Whether the value is a variable or a constant, or is dequantised from those. Views count too. */
bool wf_is_stored_weight(const weft_value *value);

/* The slices that weft_index_select() would take of `table`, if that is a result of "dequantize".
 * They are selected from the integers, so the rest of the table is not converted. Otherwise NULL.
 */
weft_value *wf_select_quantized(weft_graph *graph, weft_value *table, int64_t axis,
                                weft_value *indices);

#endif

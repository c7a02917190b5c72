/* What the rest of the importer and the export need for the products of 8-bit integers. */
#ifndef WF_ONNX_OPS_INTEGER_PRODUCT_H
#define WF_ONNX_OPS_INTEGER_PRODUCT_H

#include "onnx/ops.h"

extern const wf_onnx_op wf_onnx_integer_product_ops[];

/* window.c: a convolution of these operands, with the node's attributes. */
weft_value *wf_onnx_conv_of(const wf_onnx_node *node, weft_value *x, weft_value *weight,
                            weft_value *bias);

/* Two operands of integers, and a convolution's node or NULL for a matrix product. */
typedef struct wf_byte_layer {
    weft_value *q[2], *zero[2];
    const wf_node *conv;
} wf_byte_layer;

/* Whether the node is a float layer with no bias, whose operands are dequantised with scales of 1.
 * The first has one zero point, and the second one or one for each output channel. */
bool wf_match_unscaled_layer(const wf_node *node, wf_byte_layer *l);

/* The product of dequantised operands that equals `value`, if that is an integer product as f32, or
 * such a product times its scales; otherwise NULL. */
weft_value *wf_onnx_quantized_layer_of(weft_graph *g, weft_value *value);

#endif

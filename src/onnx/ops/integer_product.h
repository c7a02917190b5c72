/* What the rest of the importer needs for the products of 8-bit integers. */
#ifndef WF_ONNX_OPS_INTEGER_PRODUCT_H
#define WF_ONNX_OPS_INTEGER_PRODUCT_H

#include "onnx/ops.h"

extern const wf_onnx_op wf_onnx_integer_product_ops[];

/* window.c: a convolution of these operands, with the node's attributes. */
weft_value *wf_onnx_conv_of(const wf_onnx_node *node, weft_value *x, weft_value *weight,
                            weft_value *bias);

/* The product of dequantised operands that equals `value`, if that is an integer product as f32, or
 * such a product times its scales; otherwise NULL. */
weft_value *wf_onnx_quantized_layer_of(weft_graph *g, weft_value *value);

#endif

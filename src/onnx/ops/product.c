/* Matrix products, Einsum and Det. */
#include <weft/linalg.h>
#include <weft/matmul.h>

#include "onnx/ops.h"

static weft_value *scaled(weft_graph *g, weft_value *x, double factor) {
    return factor == 1 ? x : weft_mul_scalar(g, x, factor);
}

static weft_value *gemm(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *a = node->in[0], *b = node->in[1], *c = node->in[2];
    const bool any_rank = node->importer->opset >= 29;
    if ((any_rank ? wf_rank_of(a) < 1 : wf_rank_of(a) != 2) || wf_rank_of(b) != 2)
        return wf_onnx_invalid(node, "its operands must be matrices");
    const double alpha = wf_onnx_real(node, "alpha", 1), beta = wf_onnx_real(node, "beta", 1);
    a = wf_onnx_int(node, "transA", 0) && wf_rank_of(a) > 1 ? weft_transpose(g, a, -2, -1) : a;
    b = wf_onnx_int(node, "transB", 0) ? b : weft_transpose(g, b, 0, 1);
    c = c && beta != 0 ? scaled(g, c, beta) : NULL;
    const int64_t width = wf_length_of(b, 0);
    if (alpha == 1 && wf_rank_of(c) == 1 && width != WEFT_ANY && wf_length_of(c, 0) == width)
        return weft_linear(g, a, b, c);
    weft_value *product = scaled(g, weft_linear(g, a, b, NULL), alpha);
    return c ? weft_add(g, product, wf_onnx_within_shape(node, c, product)) : product;
}

static weft_value *einsum(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    const WfOnnx__Attribute *equation = wf_onnx_attribute(node, "equation", WF_ONNX_TEXT);
    weft_value *y =
        weft_einsum(g, equation ? equation->text : NULL, (weft_values){node->in, node->in_count});
    if (g->status != WEFT_ERROR_ARGUMENT)
        return y;
    g->status = WEFT_OK; /* the argument came from the file, so the file is at fault */
    return wf_onnx_invalid(node, "%s", g->message);
}

static weft_value *determinant(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    return weft_cast(g, weft_determinant(g, wf_widened(g, node->in[0])), wf_dtype_of(node->in[0]));
}

const wf_onnx_op wf_onnx_product_ops[] = {
    {"MatMul", "WW", .binary = weft_matmul},
    {"Gemm", "WWw", gemm, "alpha beta transA transB"},
    {"Einsum", "X*", einsum, "equation"},
    {"Det", "X", determinant},
    {0},
};

/* QuantizeLinear and DequantizeLinear. */
#include <inttypes.h>

#include <weft/quantize.h>

#include "onnx/ops.h"
#include "ops/fusion.h"

enum { X, SCALE, ZERO_POINT };

typedef weft_value *builder(weft_graph *, weft_value *, weft_value *, weft_value *, int64_t);

static weft_dtype type_named_by(const wf_onnx_node *node, const char *name, weft_dtype fallback) {
    const int64_t type = wf_onnx_int(node, name, 0);
    if (type && !wf_onnx_dtype(type))
        (void)wf_onnx_refuse(node, "the type %s", wf_onnx_type_name(type));
    return type ? wf_onnx_dtype(type) : fallback;
}

/* x as a vector, once its axis has been made the last. NULL stays NULL. */
static weft_value *listed(weft_graph *g, weft_value *x, int64_t axis) {
    return x ? weft_reshape(g, weft_transpose(g, x, axis, -1), WEFT_SHAPE(WEFT_ANY)) : NULL;
}

/* Each block becomes a row, which has one scale. A short last block is padded meanwhile. */
static weft_value *by_blocks(const wf_onnx_node *node, builder *build, weft_value *const *in,
                             int64_t block) {
    weft_graph *g = node->graph;
    const int64_t axis = wf_onnx_axis(node, 1, wf_rank_of(in[X]));
    const int64_t length = wf_length_of(in[X], axis);
    if (block < 0)
        return wf_onnx_invalid(node, "its block_size is %" PRId64, block);
    if (length == WEFT_ANY)
        return wf_onnx_refuse(node, "blocks along a dynamic axis");
    block = wf_max(1, wf_min(block, length));
    const int64_t padding = (block - length % block) % block;
    weft_shape blocks = weft_value_shape(in[X]);
    blocks.dims[axis] = (length + padding) / block;
    for (int i = SCALE; i <= ZERO_POINT; i++)
        if (in[i] && !wf_shapes_match(wf_shape_of(in[i]), &blocks))
            return wf_onnx_invalid(node, "its scale and zero point must be %s",
                                   WF_SHAPE_TEXT(&blocks));
    weft_value *x = weft_transpose(g, in[X], axis, -1);
    if (padding)
        x = weft_pad(g, x, WEFT_INTS(0), WEFT_INTS(padding), NULL);
    weft_value *rows = build(g, weft_reshape(g, x, WEFT_SHAPE(WEFT_ANY, block)),
                             listed(g, in[SCALE], axis), listed(g, in[ZERO_POINT], axis), 0);
    weft_value *y = weft_reshape_like(g, rows, x);
    return weft_transpose(g, padding ? weft_slice(g, y, -1, 0, length, 1) : y, axis, -1);
}

/* Files often hold a single scale or zero point as a vector. */
static weft_value *convert(const wf_onnx_node *node, builder *build, weft_value **in) {
    const int64_t block = wf_onnx_int(node, "block_size", 0);
    if (block)
        return by_blocks(node, build, in, block);
    for (int i = SCALE; i <= ZERO_POINT; i++)
        if (wf_rank_of(in[i]) == 1 && wf_length_of(in[i], 0) == 1)
            in[i] = as_scalar(node->graph, in[i]);
    return build(node->graph, in[X], in[SCALE], in[ZERO_POINT], wf_onnx_int(node, "axis", 1));
}

static weft_value *quantize(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    const weft_dtype floats = type_named_by(node, "precision", wf_dtype_of(node->in[SCALE]));
    weft_value *in[] = {weft_cast(g, node->in[X], floats), weft_cast(g, node->in[SCALE], floats),
                        node->in[ZERO_POINT]};
    if (!in[ZERO_POINT])
        in[ZERO_POINT] = weft_expand_like(
            g, weft_scalar(g, type_named_by(node, "output_dtype", WEFT_U8), 0), in[SCALE]);
    return convert(node, weft_quantize, in);
}

static weft_value *dequantize(wf_onnx_node *node) {
    const weft_dtype floats = type_named_by(node, "output_dtype", wf_dtype_of(node->in[SCALE]));
    weft_value *in[] = {node->in[X], weft_cast(node->graph, node->in[SCALE], floats),
                        node->in[ZERO_POINT]};
    if (wf_dtype_of(in[X]) == WEFT_I32 && in[ZERO_POINT] && wf_is_zeros(in[ZERO_POINT]))
        in[ZERO_POINT] = NULL;
    return convert(node, weft_dequantize, in);
}

const wf_onnx_op wf_onnx_quantize_ops[] = {
    {"QuantizeLinear", "WSs", quantize, "axis block_size output_dtype precision saturate"},
    {"DequantizeLinear", "WSs", dequantize, "axis block_size output_dtype"},
    {0},
};

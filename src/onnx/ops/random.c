/* Random values. They come from the executor's seed, so a node's own `seed` is not used. */
#include <inttypes.h>

#include <weft/random.h>

#include "onnx/ops.h"

static weft_dtype result_type(const wf_onnx_node *node, weft_dtype fallback) {
    const int64_t type = wf_onnx_int(node, "dtype", 0);
    if (type && !wf_onnx_dtype(type))
        (void)wf_onnx_refuse(node, "the type %s", wf_onnx_type_name(type));
    return type ? wf_onnx_dtype(type) : fallback;
}

/* A value with the result's type and shape, which are those of the input if there is one. */
static weft_value *pattern_of(const wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *like = node->in[0];
    weft_value *zero = weft_scalar(g, result_type(node, like ? wf_dtype_of(like) : WEFT_F32), 0);
    return like ? weft_expand_like(g, zero, like)
                : wf_onnx_expand(node, zero, wf_onnx_list(node, 0, "shape"));
}

static weft_value *normal(wf_onnx_node *node) {
    return weft_random_normal_like(node->graph, pattern_of(node), wf_onnx_real(node, "mean", 0),
                                   wf_onnx_real(node, "scale", 1));
}

static weft_value *uniform(wf_onnx_node *node) {
    return weft_random_uniform_like(node->graph, pattern_of(node), wf_onnx_real(node, "low", 0),
                                    wf_onnx_real(node, "high", 1));
}

static weft_value *bernoulli(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *probability = wf_widened(g, node->in[0]);
    weft_value *is_one = weft_less(g, weft_random_uniform_like(g, probability, 0, 1), probability);
    return weft_cast(g, is_one, result_type(node, wf_dtype_of(node->in[0])));
}

/* Its input holds logits, [batch, classes]. */
static weft_value *multinomial(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    const int64_t samples = wf_onnx_int(node, "sample_size", 1);
    if (wf_rank_of(node->in[0]) != 2 || samples < 1)
        return wf_onnx_invalid(node, "it needs a matrix, and a positive sample_size");
    weft_value *logits = weft_tile(g, weft_unsqueeze(g, node->in[0], 1), WEFT_INTS(1, samples, 1));
    return weft_cast(g, weft_random_categorical(g, logits), result_type(node, WEFT_I32));
}

const wf_onnx_op wf_onnx_random_ops[] = {
    {"RandomNormal", "", normal, "dtype mean scale seed shape"},
    {"RandomNormalLike", "S", normal, "dtype mean scale seed"},
    {"RandomUniform", "", uniform, "dtype high low seed shape"},
    {"RandomUniformLike", "S", uniform, "dtype high low seed"},
    {"Bernoulli", "X", bernoulli, "dtype seed"},
    {"Multinomial", "X", multinomial, "dtype sample_size seed"},
    {0},
};

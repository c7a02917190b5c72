/* Multi-head attention, and the transformer block that is built on it. */
#include <inttypes.h>

#include <weft/attention.h>
#include <weft/elementwise.h>
#include <weft/init.h>
#include <weft/kv_cache.h>
#include <weft/layout.h>
#include <weft/matmul.h>
#include <weft/nn.h>
#include <weft/norm.h>
#include <weft/random.h>

#include "base/options.h"
#include "nn/layer.h"
#include "nn/padding.h"

enum { QUERY, KEY, VALUE, OPERANDS };
enum { SEQUENCE_AXIS = -3 }; /* of [..., sequence, heads, head width] */

static weft_status check_attention(weft_value *const x[OPERANDS], int64_t heads,
                                   const weft_multihead_options *options) {
    for (int i = 0; i < OPERANDS; i++)
        if (wf_shape_of(x[i])->rank < 2 || wf_length_of(x[i], -1) < 1)
            return wf_fail(WEFT_ERROR_SHAPE,
                           "takes [..., sequence, width] with a known, positive width, not %s",
                           WF_SHAPE_TEXT(wf_shape_of(x[i])));
    if (heads < 1 || wf_length_of(x[QUERY], -1) % heads != 0)
        return wf_fail(WEFT_ERROR_SHAPE, "a width of %" PRId64 " does not make %" PRId64 " heads",
                       wf_length_of(x[QUERY], -1), heads);
    if (!options->cache_position && options->cache_capacity)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the cache has a capacity but no position");
    return WEFT_OK;
}

static weft_value *projection_weight(weft_graph *graph, const char *name, int64_t outputs,
                                     const weft_value *x, const weft_multihead_options *options) {
    const weft_shape shape = WEFT_SHAPE(outputs, wf_length_of(x, -1));
    return weft_parameter(graph, name, wf_master_dtype(x), shape,
                          options->input_initializer ? *options->input_initializer
                                                     : weft_init_xavier_uniform(shape, 1));
}

static void clean_padding(weft_graph *graph, weft_value *x[OPERANDS], weft_value *mask) {
    const bool attends_to_itself = x[KEY] == x[QUERY], values_are_keys = x[VALUE] == x[KEY];
    x[QUERY] = (attends_to_itself ? wf_clean_sequence : wf_clean_queries)(graph, x[QUERY], mask);
    x[KEY] = attends_to_itself ? x[QUERY] : wf_clean_keys(graph, x[KEY], mask);
    x[VALUE] = values_are_keys ? x[KEY] : wf_clean_keys(graph, x[VALUE], mask);
}

/* Replaces the query, key and value by x W^T + b, each [..., sequence, width]. As in PyTorch, the
 * three weights are one parameter if the three inputs have the same width. */
static void project(weft_graph *graph, weft_value *x[OPERANDS],
                    const weft_multihead_options *options) {
    static const char *const names[] = {"q_proj_weight", "k_proj_weight", "v_proj_weight"};
    const int64_t width = wf_length_of(x[QUERY], -1);
    weft_value *packed = NULL, *bias = NULL, *weights[OPERANDS] = {0}, *biases[OPERANDS] = {0};
    if (wf_length_of(x[KEY], -1) == width && wf_length_of(x[VALUE], -1) == width)
        packed = projection_weight(graph, "in_proj_weight", OPERANDS * width, x[QUERY], options);
    else
        for (int i = 0; i < OPERANDS; i++)
            weights[i] = projection_weight(graph, names[i], width, x[i], options);
    if (options->bias)
        bias = weft_parameter(graph, "in_proj_bias", wf_master_dtype(x[QUERY]),
                              WEFT_SHAPE(OPERANDS * width), weft_init_fill(0));

    if (x[KEY] == x[QUERY] && x[VALUE] == x[QUERY]) { /* Self-attention needs only one product. */
        weft_split(graph, weft_linear(graph, x[QUERY], packed, bias), -1, OPERANDS, NULL, x);
        return;
    }
    if (packed)
        weft_split(graph, packed, 0, OPERANDS, NULL, weights);
    if (bias)
        weft_split(graph, bias, 0, OPERANDS, NULL, biases);
    for (int i = 0; i < OPERANDS; i++)
        x[i] = weft_linear(graph, x[i], weights[i], biases[i]);
}

/* Splits the width into heads, applies attention to each, and joins the heads again. */
static weft_value *attend(weft_graph *graph, weft_value *x[OPERANDS], int64_t heads,
                          const weft_multihead_options *options) {
    for (int i = 0; i < OPERANDS; i++) {
        x[i] = weft_unflatten(graph, x[i], -1, WEFT_SHAPE(heads, WEFT_ANY));
        if (options->cache_position && i != QUERY)
            x[i] = weft_kv_cache(graph, x[i], SEQUENCE_AXIS, options->cache_capacity,
                                 options->cache_position);
    }
    weft_attention_options attention = WEFT_ATTENTION_DEFAULTS;
    attention.layout = WEFT_SEQUENCE_FIRST;
    attention.causal = options->causal;
    attention.dropout = options->dropout;
    attention.position = options->cache_position;
    weft_value *y = weft_attention(graph, x[QUERY], x[KEY], x[VALUE], options->mask, &attention);
    return weft_flatten(graph, y, -2, -1);
}

weft_value *weft_nn_multihead_attention(weft_graph *graph, const char *name, weft_value *query,
                                        weft_value *key, weft_value *value, int64_t heads,
                                        const weft_multihead_options *given) {
    if (weft_scope_begin(graph, name) ||
        !wf_graph_accepts(graph, query, "the query of an attention layer") ||
        !wf_graph_accepts(graph, key, "the key of an attention layer") ||
        !wf_graph_accepts(graph, value, "the value of an attention layer"))
        return NULL;
    weft_value *x[OPERANDS] = {query, key, value};
    weft_multihead_options options = WEFT_MULTIHEAD_DEFAULTS;
    if (WF_READ_OPTIONS(&options, given) || check_attention(x, heads, &options))
        return wf_layer_failed(graph, "multihead_attention");
    /* A cache has no gradient to protect, and its mask covers the whole cache and not just x. */
    if (!options.cache_position)
        clean_padding(graph, x, options.mask);
    if (weft_graph_status(graph))
        return NULL;
    project(graph, x, &options);

    const weft_initializer zeros = weft_init_fill(0);
    weft_linear_options output = WEFT_LINEAR_DEFAULTS;
    output.weight_initializer = options.output_initializer;
    output.bias_initializer = &zeros;
    output.bias = options.bias;
    weft_value *y = attend(graph, x, heads, &options);
    y = weft_nn_linear(graph, "out_proj", y, wf_length_of(query, -1), &output);
    return weft_scope_end(graph) ? NULL : y;
}

typedef struct block {
    weft_transformer_options options;
    int64_t heads, hidden;
} block;

static weft_value *drop(weft_graph *graph, const block *b, weft_value *x) {
    return b->options.dropout != 0 ? weft_dropout(graph, x, b->options.dropout) : x;
}

static weft_value *self_attention(weft_graph *graph, const block *b, weft_value *x) {
    weft_multihead_options options = WEFT_MULTIHEAD_DEFAULTS;
    options.mask = b->options.mask;
    options.causal = b->options.causal;
    options.bias = b->options.bias;
    options.dropout = b->options.dropout;
    options.cache_position = b->options.cache_position;
    options.cache_capacity = b->options.cache_capacity;
    options.input_initializer = b->options.input_initializer;
    options.output_initializer = b->options.output_initializer;
    return weft_nn_multihead_attention(graph, "self_attn", x, x, x, b->heads, &options);
}

/* linear2(dropout(activation(linear1(x)))) */
static weft_value *perceptron(weft_graph *graph, const block *b, weft_value *x) {
    if (!x)
        return NULL;
    weft_linear_options options = WEFT_LINEAR_DEFAULTS;
    options.bias = b->options.bias;
    options.weight_initializer = b->options.input_initializer;
    weft_value *y = weft_nn_linear(graph, "linear1", x, b->hidden, &options);
    y = b->options.activation ? b->options.activation(graph, y) : weft_relu(graph, y);
    options.weight_initializer = b->options.output_initializer;
    return weft_nn_linear(graph, "linear2", drop(graph, b, y), wf_length_of(x, -1), &options);
}

/* norm(x + dropout(sublayer(x))), or with `norm_first` x + dropout(sublayer(norm(x))). */
static weft_value *residual(weft_graph *graph, const block *b, const char *norm_name, weft_value *x,
                            weft_value *(*sublayer)(weft_graph *, const block *, weft_value *)) {
    weft_norm_options norm = WEFT_NORM_DEFAULTS;
    norm.epsilon = b->options.epsilon;
    norm.bias = b->options.bias != 0;
    weft_value *input = b->options.norm_first ? weft_nn_layer_norm(graph, norm_name, x, &norm) : x;
    weft_value *sum = weft_add(graph, x, drop(graph, b, sublayer(graph, b, input)));
    return b->options.norm_first ? sum : weft_nn_layer_norm(graph, norm_name, sum, &norm);
}

weft_value *weft_nn_transformer_block(weft_graph *graph, const char *name, weft_value *x,
                                      int64_t heads, int64_t hidden,
                                      const weft_transformer_options *given) {
    if (weft_scope_begin(graph, name) || !wf_graph_accepts(graph, x, "x of a transformer block"))
        return NULL;
    block b = {WEFT_TRANSFORMER_DEFAULTS, heads, hidden};
    if (WF_READ_OPTIONS(&b.options, given) || wf_check_reserved(b.options.reserved))
        return wf_layer_failed(graph, "transformer_block");
    if (!b.options.cache_position)
        x = wf_clean_sequence(graph, x, b.options.mask);
    x = residual(graph, &b, "norm1", x, self_attention);
    x = residual(graph, &b, "norm2", x, perceptron);
    return weft_scope_end(graph) ? NULL : x;
}

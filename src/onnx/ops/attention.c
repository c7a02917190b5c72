/* Attention and RotaryEmbedding. */
#include <math.h>

#include <weft/attention.h>
#include <weft/matmul.h>
#include <weft/softmax.h>

#include "onnx/ops.h"
#include "ops/indexing/support.h"

/* From [batch, sequence, heads * width] to [batch, heads, sequence, width], if it is not yet. */
static weft_value *with_heads(const wf_onnx_node *node, weft_value *x, const char *attribute) {
    if (wf_rank_of(x) == 4)
        return x;
    const int64_t heads = wf_onnx_int(node, attribute, 0);
    if (wf_rank_of(x) != 3 || heads < 1)
        return wf_onnx_invalid(node, "it needs inputs of rank 4, or of rank 3 and %s", attribute);
    x = weft_unflatten(node->graph, x, 2, WEFT_SHAPE(heads, WEFT_ANY));
    return weft_transpose(node->graph, x, 1, 2);
}

/* Undoes with_heads(), if input 0 needed it. */
static weft_value *like_input(const wf_onnx_node *node, weft_value *y) {
    return wf_rank_of(node->in[0]) == 4
               ? y
               : weft_flatten(node->graph, weft_transpose(node->graph, y, 1, 2), 2, 3);
}

/* ---- Attention ---- */

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_COUNTS };
enum { PRESENT_KEY = 1, PRESENT_VALUE, SCORES };
enum { PRODUCTS, CAPPED, MASKED, WEIGHTS, STAGES }; /* which the output SCORES may give */

static weft_value *after_past(const wf_onnx_node *node, size_t input, size_t past) {
    weft_value *x = with_heads(node, node->in[input], "kv_num_heads");
    return node->in[past] ? weft_concat(node->graph, WEFT_VALUES(node->in[past], x), 2) : x;
}

static weft_value *hidden_value(weft_graph *g, const weft_value *mask) {
    return scalar_like(g, mask, weft_value_dtype(mask) == WEFT_BOOL ? 0 : -INFINITY);
}

static weft_value *also_hiding(weft_graph *g, weft_value *mask, weft_value *visible) {
    return mask ? weft_where(g, visible, mask, hidden_value(g, mask)) : visible;
}

/* The place of each query among the keys. The queries are the last of the keys that count. */
static weft_value *query_places(const wf_onnx_node *node, weft_value *q, weft_value *key_counts) {
    weft_graph *g = node->graph;
    weft_value *places = wf_positions_along(g, q, 2);
    if (node->in[PAST_KEY])
        return weft_add(g, places, wf_onnx_length(node, node->in[PAST_KEY], 2));
    return key_counts ? weft_add(g, places, weft_sub(g, key_counts, wf_onnx_length(node, q, 2)))
                      : places;
}

/* How many keys a query sees on one side of its own place, or -1 for all. */
static int64_t window_size(const wf_onnx_node *node, const char *name) {
    const int64_t size = wf_onnx_int(node, name, -1);
    if (size < -1)
        (void)wf_onnx_invalid(node, "its %s must be -1 or more", name);
    return size;
}

static weft_value *given_mask(const wf_onnx_node *node, weft_value *q, weft_value *k) {
    weft_graph *g = node->graph;
    weft_value *mask = node->in[MASK];
    if (mask && wf_dtype_of(mask) != WEFT_BOOL)
        mask = weft_cast(g, mask, weft_value_dtype(q));
    if (!mask || node->importer->opset < 24)
        return mask;
    /* It may end before the last keys. */
    weft_value *missing = weft_sub(g, wf_onnx_length(node, k, 2), wf_onnx_length(node, mask, -1));
    return wf_onnx_pad(node, mask, wf_rank_of(mask) - 1, wf_onnx_integer(g, 0),
                       weft_relu(g, missing), WEFT_PAD_CONSTANT, hidden_value(g, mask));
}

/* NULL if every query sees every key. */
static weft_value *whole_mask(const wf_onnx_node *node, weft_value *q, weft_value *k, bool causal) {
    weft_graph *g = node->graph;
    weft_value *mask = given_mask(node, q, k), *counts = node->in[KEY_COUNTS];
    if (counts) {
        counts = weft_reshape(g, counts, WEFT_SHAPE(WEFT_KEEP, 1, 1, 1));
        mask = also_hiding(g, mask, weft_less(g, weft_positions(g, k, 2, WEFT_I64), counts));
    }
    const int64_t left = window_size(node, "left_window_size");
    const int64_t right = causal ? 0 : window_size(node, "right_window_size");
    if (left < 0 && right < 0)
        return mask;
    weft_value *ahead =
        weft_sub(g, weft_positions(g, k, 2, WEFT_I64), query_places(node, q, counts));
    if (left >= 0)
        mask = also_hiding(g, mask, weft_greater_equal(g, ahead, wf_onnx_integer(g, -left)));
    if (right >= 0)
        mask = also_hiding(g, mask, weft_less_equal(g, ahead, wf_onnx_integer(g, right)));
    return mask;
}

/* Softmax, but zeros where the mask hides every key, as in the fused op. The scores of such a query
 * are replaced first, or their gradient would be NaN. */
static weft_value *weights_of(weft_graph *g, weft_value *scores, weft_value *mask) {
    if (!mask)
        return weft_softmax(g, scores, -1);
    weft_value *visible = weft_not_equal(g, mask, hidden_value(g, mask));
    weft_value *sees = wf_rank_of(mask) ? weft_max(g, visible, WEFT_AXES_KEPT(-1)) : visible;
    weft_value *zero = scalar_like(g, scores, 0);
    return weft_where(g, sees, weft_softmax(g, weft_where(g, sees, scores, zero), -1), zero);
}

/* The keys or values, with each head repeated for all the query heads that share it. */
static weft_value *repeat_heads(const wf_onnx_node *node, weft_value *x, weft_value *q) {
    weft_graph *g = node->graph;
    weft_value *group = weft_div(g, wf_onnx_length(node, q, 1), wf_onnx_length(node, x, 1));
    return weft_index_select(g, x, 1, weft_div(g, weft_positions(g, q, 1, WEFT_I64), group));
}

/* For capped scores, or scores as an output, neither of which the fused op has. */
static weft_value *attend_in_steps(wf_onnx_node *node, weft_value *q, weft_value *k, weft_value *v,
                                   weft_value *mask) {
    weft_graph *g = node->graph;
    const weft_dtype dtype = weft_value_dtype(q);
    const int64_t shown = wf_onnx_int(node, "qk_matmul_output_mode", 0);
    const double cap = wf_onnx_real(node, "softcap", 0), given = wf_onnx_real(node, "scale", NAN);
    if (shown < 0 || shown >= STAGES)
        return wf_onnx_invalid(node, "its qk_matmul_output_mode is unknown");
    q = wf_widened(g, q);
    weft_value *stages[STAGES];
    weft_value *scale = isnan(given)
                            ? weft_rsqrt(g, weft_count(g, q, weft_value_dtype(q), WEFT_AXES(-1)))
                            : scalar_like(g, q, given);
    k = weft_transpose(g, repeat_heads(node, wf_widened(g, k), q), 2, 3);
    weft_value *x = stages[PRODUCTS] = weft_matmul(g, weft_mul(g, q, scale), k);
    if (cap > 0)
        x = weft_mul_scalar(g, weft_tanh(g, weft_mul_scalar(g, x, 1 / cap)), cap);
    stages[CAPPED] = x;
    mask = wf_onnx_within_shape(node, mask, x);
    if (mask)
        x = wf_dtype_of(mask) == WEFT_BOOL ? also_hiding(g, x, mask)
                                           : weft_add(g, x, wf_widened(g, mask));
    stages[MASKED] = x;
    stages[WEIGHTS] = weights_of(g, x, mask);
    node->out[SCORES] = weft_cast(g, stages[shown], dtype);
    v = repeat_heads(node, weft_cast(g, v, weft_value_dtype(q)), q);
    return weft_cast(g, weft_matmul(g, stages[WEIGHTS], v), dtype);
}

static weft_value *attention(wf_onnx_node *node) {
    if (!node->in[PAST_KEY] != !node->in[PAST_VALUE])
        return wf_onnx_invalid(node, "it needs both past_key and past_value, or neither");
    if (node->in[PAST_KEY] && node->in[KEY_COUNTS])
        return wf_onnx_invalid(node, "it cannot have both past_key and nonpad_kv_seqlen");
    weft_value *q = with_heads(node, node->in[QUERY], "q_num_heads");
    weft_value *k = node->out[PRESENT_KEY] = after_past(node, KEY, PAST_KEY);
    weft_value *v = node->out[PRESENT_VALUE] = after_past(node, VALUE, PAST_VALUE);
    const bool causal = wf_onnx_int(node, "is_causal", 0);
    if (wf_onnx_wants(node, SCORES) || wf_onnx_real(node, "softcap", 0) > 0 ||
        wf_onnx_real(node, "scale", 1) == 0 || weft_value_dtype(v) != weft_value_dtype(q))
        return like_input(node, attend_in_steps(node, q, k, v, whole_mask(node, q, k, causal)));
    weft_attention_options options = WEFT_ATTENTION_DEFAULTS;
    options.causal = causal && !node->in[PAST_KEY] && !node->in[KEY_COUNTS];
    options.scale = wf_onnx_real(node, "scale", 0);
    weft_value *mask = whole_mask(node, q, k, causal && !options.causal);
    return like_input(node, weft_attention(node->graph, q, k, v, mask, &options));
}

/* ---- RotaryEmbedding ---- */

/* [batch, 1, sequence, pairs] */
static weft_value *table(const wf_onnx_node *node, size_t input) {
    weft_value *rows = node->in[input], *positions = node->in[3];
    if (positions)
        rows = weft_index_select(node->graph, rows, 0, wf_onnx_wrap(node, positions, rows, 0));
    return weft_unsqueeze(node->graph, rows, -3);
}

static weft_value *rotary_embedding(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *x = with_heads(node, node->in[0], "num_heads"), *parts[2] = {x, NULL}, *pair[2];
    const int64_t turned = wf_onnx_int(node, "rotary_embedding_dim", 0);
    const bool interleaved = wf_onnx_int(node, "interleaved", 0);
    if (turned)
        weft_split(g, x, -1, 2, (int64_t[]){turned, WEFT_ANY}, parts);
    x = interleaved ? weft_unflatten(g, parts[0], -1, WEFT_SHAPE(WEFT_ANY, 2)) : parts[0];
    weft_split(g, x, -1, 2, NULL, pair);
    weft_value *cos = wf_onnx_within_shape(node, table(node, 1), parts[0]);
    weft_value *sin = wf_onnx_within_shape(node, table(node, 2), parts[0]);
    if (interleaved) {
        cos = weft_unsqueeze(g, cos, -1);
        sin = weft_unsqueeze(g, sin, -1);
    }
    weft_value *first = weft_sub(g, weft_mul(g, pair[0], cos), weft_mul(g, pair[1], sin));
    weft_value *second = weft_add(g, weft_mul(g, pair[0], sin), weft_mul(g, pair[1], cos));
    x = weft_concat(g, WEFT_VALUES(first, second), -1);
    x = interleaved ? weft_flatten(g, x, -2, -1) : x;
    return like_input(node, turned ? weft_concat(g, WEFT_VALUES(x, parts[1]), -1) : x);
}

const wf_onnx_op wf_onnx_attention_ops[] = {
    {"Attention", "XXXxxxx", attention,
     "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size "
     "scale softcap softmax_precision",
     .more_outputs = 3},
    {"RotaryEmbedding", "XSSx", rotary_embedding, "interleaved num_heads rotary_embedding_dim"},
    {0},
};

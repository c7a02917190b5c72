/* Attention in primitive ops, for f64 and for second derivatives. Dimensions may be WEFT_ANY, so
 * lengths are taken from values. */
#include <weft/autodiff.h>
#include <weft/elementwise.h>
#include <weft/indexing.h>
#include <weft/reduce.h>
#include <weft/softmax.h>

#include "graph/op.h"
#include "ops/attention/attention.h"
#include "ops/layout/layout.h"
#include "ops/matmul/matmul.h"
#include "ops/random/random.h"

typedef struct attention_parts {
    weft_rewrite_context *context;
    weft_graph *graph;
    weft_dtype dtype;      /* that arithmetic is done in */
    weft_value *key_heads; /* the one for each query head, or NULL if none is shared */
    weft_value *filled;    /* which keys may be read, or NULL for all */
    bool hides;            /* a mask, causality or dropout can make weights 0 */
    weft_value *scale;
    weft_value *query, *key, *value; /* heads first, and one for each query head */
    weft_value *weights;             /* before dropout */
} attention_parts;

static weft_value *input_of(const attention_parts *parts, int index) {
    return weft_rewrite_input(parts->context, index);
}

static weft_value *number(const attention_parts *parts, double x) {
    return weft_scalar(parts->graph, parts->dtype, x);
}

static weft_value *swap_heads(const attention_parts *parts, weft_value *x) {
    return weft_transpose(parts->graph, x, -3, -2);
}

static weft_value *heads_first(const attention_parts *parts, int input) {
    return swap_heads(parts, weft_cast(parts->graph, input_of(parts, input), parts->dtype));
}

static weft_value *as_i64_scalar(weft_graph *graph, weft_value *position) {
    return weft_reshape(graph, weft_cast(graph, position, WEFT_I64), WEFT_SCALAR_SHAPE);
}

weft_value *wf_row_positions(weft_graph *graph, weft_value *x, weft_value *first) {
    weft_value *rows = weft_positions(graph, x, -3, WEFT_I64);
    return first ? weft_add(graph, rows, as_i64_scalar(graph, first)) : rows;
}

static weft_value *find_key_heads(weft_graph *graph, weft_value *query, weft_value *key) {
    const int64_t axis = wf_shape_of(query)->rank - 2, heads = wf_shape_of(query)->dims[axis];
    if (heads != WEFT_ANY && heads == wf_shape_of(key)->dims[axis])
        return NULL;
    weft_value *scaled = weft_mul(graph, weft_positions(graph, query, axis, WEFT_I64),
                                  weft_count(graph, key, WEFT_I64, WEFT_AXES(axis)));
    return weft_div(graph, scaled, weft_count(graph, query, WEFT_I64, WEFT_AXES(axis)));
}

static weft_value *find_scale(const attention_parts *parts) {
    weft_graph *graph = parts->graph;
    const wf_attention_attributes *attributes = parts->context->attributes;
    if (attributes->scale != 0)
        return number(parts, attributes->scale);
    weft_value *width = weft_count(graph, parts->query, parts->dtype, WEFT_AXES(-1));
    return weft_rsqrt(graph, weft_clamp(graph, width, 1, INFINITY));
}

/* Keys or values, with zeros for whatever the unfilled part of a cache holds. */
static weft_value *for_each_query_head(const attention_parts *parts, int input) {
    weft_graph *graph = parts->graph;
    weft_value *x = heads_first(parts, input);
    if (parts->filled)
        x = weft_where(graph, weft_unsqueeze(graph, parts->filled, 1), x, number(parts, 0));
    return parts->key_heads ? weft_index_select(graph, x, -3, parts->key_heads) : x;
}

/* The reverse, for their gradients. */
static weft_value *for_each_key_head(const attention_parts *parts, int input, weft_value *x) {
    weft_graph *graph = parts->graph;
    if (parts->key_heads)
        x = weft_index_add(graph, weft_zeros_like(graph, heads_first(parts, input)), -3,
                           parts->key_heads, x);
    return swap_heads(parts, x);
}

static weft_value *hide(const attention_parts *parts, weft_value *scores, weft_value *seen) {
    return seen ? weft_where(parts->graph, seen, scores, number(parts, -INFINITY)) : scores;
}

/* ---- Products in which a weight of 0 hides a NaN or an infinity ----
 *
 * Each is made twice. One is on finite operands, and is the one that further derivatives follow.
 * The plain one gives the elements that a NaN or an infinity really does reach. */

static weft_value *finite_or_zero(const attention_parts *parts, weft_value *x) {
    return weft_where(parts->graph, weft_isfinite(parts->graph, x), x, number(parts, 0));
}

/* a b', whose hidden elements the caller replaces. */
static weft_value *dot_rows(const attention_parts *parts, weft_value *a, weft_value *b) {
    weft_graph *graph = parts->graph;
    weft_value *plain = wf_matmul_as(graph, WF_A_B_TRANSPOSED, a, b);
    if (!parts->hides)
        return plain;
    weft_value *clean =
        wf_matmul_as(graph, WF_A_B_TRANSPOSED, finite_or_zero(parts, a), finite_or_zero(parts, b));
    return weft_where(graph, weft_isfinite(graph, plain), clean, weft_stop_gradient(graph, plain));
}

/* The product of `weights` and x in that form, in which a weight of 0 adds nothing. */
static weft_value *weigh(const attention_parts *parts, wf_matmul_form form, weft_value *weights,
                         weft_value *x) {
    weft_graph *graph = parts->graph;
    weft_value *plain = wf_matmul_as(graph, form, weights, x), *zero = number(parts, 0);
    if (!parts->hides)
        return plain;
    weft_value *is_used = weft_cast(graph, weft_not_equal(graph, weights, zero), WEFT_F32);
    weft_value *is_bad =
        weft_cast(graph, weft_logical_not(graph, weft_isfinite(graph, x)), WEFT_F32);
    weft_value *reached = weft_cast(graph, wf_matmul_as(graph, form, is_used, is_bad), WEFT_BOOL);
    return weft_where(graph, reached, weft_stop_gradient(graph, plain),
                      wf_matmul_as(graph, form, weights, finite_or_zero(parts, x)));
}

static weft_value *zero_where_hidden(const attention_parts *parts, weft_value *x) {
    weft_value *zero = number(parts, 0);
    return weft_where(parts->graph, weft_equal(parts->graph, parts->weights, zero), zero, x);
}

/* ---- The two passes ---- */

/* The softmax of each row, or zeros for a row whose keys are all hidden. */
static weft_value *softmax_or_zeros(const attention_parts *parts, weft_value *scores) {
    weft_graph *graph = parts->graph;
    weft_value *zero = number(parts, 0);
    weft_value *hidden = weft_equal(graph, scores, number(parts, -INFINITY));
    weft_value *all_hidden = weft_min(graph, hidden, WEFT_AXES_KEPT(-1));
    return weft_where(graph, hidden, zero,
                      weft_softmax(graph, weft_where(graph, all_hidden, zero, scores), -1));
}

static weft_value *find_weights(const attention_parts *parts, weft_value *causal) {
    weft_graph *graph = parts->graph;
    weft_value *seen = input_of(parts, WF_ATTENTION_MASK);
    weft_value *scores = weft_mul(graph, dot_rows(parts, parts->query, parts->key), parts->scale);
    if (seen && wf_dtype_of(seen) != WEFT_BOOL) {
        weft_value *added = weft_cast(graph, seen, parts->dtype);
        scores = weft_add(graph, scores, added);
        seen = weft_not_equal(graph, added, number(parts, -INFINITY));
    }
    scores = hide(parts, scores, seen);
    return softmax_or_zeros(parts, hide(parts, scores, causal ? causal : parts->filled));
}

static attention_parts parts_of(weft_rewrite_context *context) {
    weft_graph *graph = context->graph;
    const wf_attention_attributes *attributes = context->attributes;
    weft_value *query = context->inputs[WF_ATTENTION_QUERY];
    weft_value *key = context->inputs[WF_ATTENTION_KEY];
    weft_value *position = weft_rewrite_input(context, WF_ATTENTION_POSITION);
    attention_parts parts = {.context = context,
                             .graph = graph,
                             .dtype = wf_compute_dtype(wf_dtype_of(query)),
                             .key_heads = find_key_heads(graph, query, key)};
    parts.hides = attributes->causal || input_of(&parts, WF_ATTENTION_MASK) ||
                  input_of(&parts, WF_ATTENTION_RANDOM_STATE);
    weft_value *keys = wf_row_positions(graph, key, NULL);
    weft_value *queries = wf_row_positions(graph, query, position);
    if (position) {
        /* This changes no position, but fails the run for one outside the cache. */
        queries = weft_index_select(graph, keys, 0, queries);
        parts.filled = weft_less_equal(graph, keys, weft_max(graph, queries, NULL));
    }
    parts.query = heads_first(&parts, WF_ATTENTION_QUERY);
    parts.key = for_each_query_head(&parts, WF_ATTENTION_KEY);
    parts.value = for_each_query_head(&parts, WF_ATTENTION_VALUE);
    parts.scale = find_scale(&parts);
    parts.weights = find_weights(
        &parts, attributes->causal ? weft_less_equal(graph, keys, weft_unsqueeze(graph, queries, 1))
                                   : NULL);
    return parts;
}

static weft_value *drop(const attention_parts *parts, weft_value *x) {
    const wf_attention_attributes *attributes = parts->context->attributes;
    weft_value *state = input_of(parts, WF_ATTENTION_RANDOM_STATE);
    const wf_dropout_attributes dropout = {attributes->stream, attributes->dropout};
    return state ? wf_dropout_on_stream(parts->graph, state, x, &dropout) : x;
}

weft_status wf_decompose_attention(weft_rewrite_context *context) {
    weft_graph *graph = context->graph;
    const attention_parts parts = parts_of(context);
    weft_value *result = weigh(&parts, WF_A_B, drop(&parts, parts.weights), parts.value);
    return wf_replace_with(context, weft_cast(graph, swap_heads(&parts, result),
                                              wf_dtype_of(context->inputs[WF_ATTENTION_QUERY])));
}

weft_status wf_decompose_attention_backward(weft_rewrite_context *context) {
    weft_graph *graph = context->graph;
    const attention_parts parts = parts_of(context);
    weft_value *upstream = heads_first(&parts, WF_ATTENTION_UPSTREAM);
    weft_value *d_weights =
        zero_where_hidden(&parts, drop(&parts, dot_rows(&parts, upstream, parts.value)));
    weft_value *means =
        weft_sum(graph, weft_mul(graph, parts.weights, d_weights), WEFT_AXES_KEPT(-1));
    weft_value *d_scores = weft_mul(graph, parts.weights,
                                    zero_where_hidden(&parts, weft_sub(graph, d_weights, means)));
    weft_value *d_products = weft_mul(graph, d_scores, parts.scale);
    weft_value *d_query = weigh(&parts, WF_A_B, d_products, parts.key);
    weft_value *d_key = weigh(&parts, WF_A_TRANSPOSED_B, d_products, parts.query);
    weft_value *d_value = weigh(&parts, WF_A_TRANSPOSED_B, drop(&parts, parts.weights), upstream);

    context->outputs[WF_ATTENTION_QUERY] = swap_heads(&parts, d_query);
    context->outputs[WF_ATTENTION_KEY] = for_each_key_head(&parts, WF_ATTENTION_KEY, d_key);
    context->outputs[WF_ATTENTION_VALUE] = for_each_key_head(&parts, WF_ATTENTION_VALUE, d_value);
    if (context->node->outputs[WF_ATTENTION_MASK])
        context->outputs[WF_ATTENTION_MASK] = d_scores;
    return weft_graph_status(graph);
}

/* The ops "attention" and "attention_backward", and their builder. */
#include "ops/attention/attention.h"

#include <weft/elementwise.h>
#include <weft/layout.h>
#include <weft/reduce.h>

#include "base/options.h"
#include "graph/op.h"
#include "ops/attention/cpu.h"
#include "ops/batching.h"
#include "ops/layout/layout.h"
#include "ops/random/random.h"
#include "ops/registry.h"

static const weft_op attention_op, backward_op;

/* Axes, counted from the end. */
enum { WIDTH = 1, HEADS = 2, SEQUENCE = 3 };

static int64_t length_of(const weft_value *x, int64_t axis) {
    return wf_shape_of(x)->dims[wf_shape_of(x)->rank - axis];
}

/* [..., heads, queries, last] */
static weft_shape rows_of(const weft_value *query, int64_t last) {
    weft_shape shape = *wf_shape_of(query);
    shape.dims[shape.rank - 3] = length_of(query, HEADS);
    shape.dims[shape.rank - 2] = length_of(query, SEQUENCE);
    shape.dims[shape.rank - 1] = last;
    return shape;
}

static weft_status check_beside_queries(const weft_value *query, const weft_value *other,
                                        const char *name) {
    weft_shape expected = *wf_shape_of(query), found = *wf_shape_of(other);
    if (wf_dtype_of(other) != wf_dtype_of(query))
        return wf_fail(WEFT_ERROR_DTYPE, "the %s are %s, but the queries are %s", name,
                       weft_dtype_name(wf_dtype_of(other)), weft_dtype_name(wf_dtype_of(query)));
    if (expected.rank < 3 || found.rank < 3)
        return wf_fail(WEFT_ERROR_SHAPE,
                       "the queries and %s need axes for sequence, heads and width", name);
    expected.rank -= 3;
    found.rank -= 3;
    if (!wf_shapes_match(&expected, &found))
        return wf_fail(WEFT_ERROR_SHAPE, "the %s have the batch axes %s, but the queries %s", name,
                       WF_SHAPE_TEXT(&found), WF_SHAPE_TEXT(&expected));
    return WEFT_OK;
}

static weft_status check_lengths(const weft_value *key, const weft_value *other, int64_t axis,
                                 const char *name) {
    static const char *const axis_names[] = {"", "width", "head count", "sequence length"};
    if (wf_dims_match(length_of(key, axis), length_of(other, axis)))
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_SHAPE, "the keys have a %s of %lld, but the %s of %lld",
                   axis_names[axis], (long long)length_of(key, axis), name,
                   (long long)length_of(other, axis));
}

static weft_status check_mask(const weft_value *mask, const weft_value *query, int64_t keys) {
    const weft_dtype dtype = wf_dtype_of(mask);
    if (dtype != WEFT_BOOL && dtype != WEFT_F32 && dtype != wf_dtype_of(query))
        return wf_fail(WEFT_ERROR_DTYPE, "the mask is %s, not bool, f32 or the queries' %s",
                       weft_dtype_name(dtype), weft_dtype_name(wf_dtype_of(query)));
    const weft_shape scores = rows_of(query, keys), *shape = wf_shape_of(mask);
    if (wf_check_expands(shape, &scores))
        return wf_fail(WEFT_ERROR_SHAPE, "the mask %s does not broadcast to the scores %s",
                       WF_SHAPE_TEXT(shape), WF_SHAPE_TEXT(&scores));
    return WEFT_OK;
}

weft_status wf_check_position(const weft_value *position) {
    if (!position)
        return WEFT_OK;
    if (wf_dtype_of(position) != WEFT_I32 && wf_dtype_of(position) != WEFT_I64)
        return wf_fail(WEFT_ERROR_DTYPE, "the position must be i32 or i64, not %s",
                       weft_dtype_name(wf_dtype_of(position)));
    if (!wf_dims_match(wf_count(wf_shape_of(position)), 1))
        return wf_fail(WEFT_ERROR_SHAPE, "the position must have one element, not the shape %s",
                       WF_SHAPE_TEXT(wf_shape_of(position)));
    return WEFT_OK;
}

static weft_status check_operands(const weft_value *query, const weft_value *key,
                                  const weft_value *value) {
    if (!wf_is_float(wf_dtype_of(query)))
        return wf_fail(WEFT_ERROR_DTYPE, "takes floats, not %s",
                       weft_dtype_name(wf_dtype_of(query)));
    WF_TRY(check_beside_queries(query, key, "keys"));
    WF_TRY(check_beside_queries(query, value, "values"));
    WF_TRY(check_lengths(key, query, WIDTH, "queries"));
    WF_TRY(check_lengths(key, value, HEADS, "values"));
    WF_TRY(check_lengths(key, value, SEQUENCE, "values"));
    const int64_t heads = length_of(query, HEADS), key_heads = length_of(key, HEADS);
    if (!wf_dims_match(heads, key_heads) && (key_heads == 0 || heads % key_heads != 0))
        return wf_fail(WEFT_ERROR_SHAPE, "%lld query heads cannot share %lld key heads equally",
                       (long long)heads, (long long)key_heads);
    return WEFT_OK;
}

/* The builders get these right, but a saved graph may not. */
static weft_status check_private_input(const weft_infer_context *context, int index,
                                       const char *what, weft_dtype dtype, weft_shape shape) {
    const weft_value *x = weft_infer_input(context, index);
    if (x && wf_dtype_of(x) == dtype && wf_shapes_match(wf_shape_of(x), &shape))
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_ARGUMENT, "%s must be %s %s", what, weft_dtype_name(dtype),
                   WF_SHAPE_TEXT(&shape));
}

static weft_shape result_shape(const weft_infer_context *context) {
    weft_shape shape = *wf_shape_of(context->inputs[WF_ATTENTION_QUERY]);
    shape.dims[shape.rank - 1] = length_of(context->inputs[WF_ATTENTION_VALUE], WIDTH);
    return shape;
}

/* What the two ops have in common. */
static weft_status infer_inputs(weft_infer_context *context) {
    const wf_attention_attributes *attributes = context->attributes;
    const weft_value *query = context->inputs[WF_ATTENTION_QUERY];
    const weft_value *key = context->inputs[WF_ATTENTION_KEY];
    const weft_value *mask = weft_infer_input(context, WF_ATTENTION_MASK);
    if (!isfinite(attributes->scale))
        return wf_fail(WEFT_ERROR_ARGUMENT, "the scale must be finite, not %g", attributes->scale);
    if (!(attributes->dropout >= 0 && attributes->dropout <= 1))
        return wf_fail(WEFT_ERROR_ARGUMENT, "the dropout probability must be from 0 to 1, not %g",
                       attributes->dropout);
    WF_TRY(check_operands(query, key, context->inputs[WF_ATTENTION_VALUE]));
    if (mask)
        WF_TRY(check_mask(mask, query, length_of(key, SEQUENCE)));
    WF_TRY(wf_check_position(weft_infer_input(context, WF_ATTENTION_POSITION)));
    if (weft_infer_input(context, WF_ATTENTION_RANDOM_STATE))
        WF_TRY(check_private_input(context, WF_ATTENTION_RANDOM_STATE, "the random state", WEFT_I64,
                                   WEFT_SCALAR_SHAPE));
    for (int i = WF_ATTENTION_QUERY; i <= WF_ATTENTION_MASK; i++)
        weft_infer_use(context, i, WEFT_USE_STRIDED);
    return WEFT_OK;
}

/* The kernels take neither f64 nor the widest values. Deciding by type alone whether there are
 * statistics keeps the node's outputs the same once its shapes are bound. */
static bool has_statistics(const weft_value *query) {
    return wf_dtype_of(query) != WEFT_F64;
}

static bool has_kernel(weft_value *const *inputs) {
    return has_statistics(inputs[WF_ATTENTION_QUERY]) &&
           length_of(inputs[WF_ATTENTION_VALUE], WIDTH) <= WF_MAX_VALUE_WIDTH;
}

/* Each score takes part in that many products along the keys' width, and along the values'. */
static void declare_flops(weft_infer_context *context, double key_products, double value_products) {
    const weft_value *query = context->inputs[WF_ATTENTION_QUERY];
    const weft_value *value = context->inputs[WF_ATTENTION_VALUE];
    const weft_shape rows = rows_of(query, 1);
    weft_infer_flops(context, 2 * (double)wf_count(&rows) * (double)length_of(value, SEQUENCE) *
                                  (key_products * (double)length_of(query, WIDTH) +
                                   value_products * (double)length_of(value, WIDTH)));
}

static weft_status infer_attention(weft_infer_context *context) {
    WF_TRY(infer_inputs(context));
    const weft_value *query = context->inputs[WF_ATTENTION_QUERY];
    WF_TRY(weft_infer_output(context, 0, wf_dtype_of(query), result_shape(context)));
    declare_flops(context, 1, 1);
    if (has_statistics(query)) {
        WF_TRY(weft_infer_output(context, 1, WEFT_F32, rows_of(query, 2)));
        weft_infer_skippable(context, 1);
    }
    return WEFT_OK;
}

static weft_status infer_backward(weft_infer_context *context) {
    WF_TRY(infer_inputs(context));
    const weft_value *query = context->inputs[WF_ATTENTION_QUERY];
    const weft_value *mask = weft_infer_input(context, WF_ATTENTION_MASK);
    WF_TRY(check_private_input(context, WF_ATTENTION_UPSTREAM, "the result's gradient",
                               wf_dtype_of(query), result_shape(context)));
    WF_TRY(check_private_input(context, WF_ATTENTION_RESULT, "the result", wf_dtype_of(query),
                               result_shape(context)));
    if (has_statistics(query))
        WF_TRY(check_private_input(context, WF_ATTENTION_STATISTICS, "the statistics", WEFT_F32,
                                   rows_of(query, 2)));
    const weft_shape scores =
        rows_of(query, length_of(context->inputs[WF_ATTENTION_KEY], SEQUENCE));
    const int outputs = mask && wf_is_float(wf_dtype_of(mask)) ? 4 : 3;
    for (int i = 0; i < outputs; i++) {
        WF_TRY(
            weft_infer_output(context, i, wf_compute_dtype(wf_dtype_of(query)),
                              i == WF_ATTENTION_MASK ? scores : *wf_shape_of(context->inputs[i])));
        weft_infer_skippable(context, i);
    }
    declare_flops(context, 3, 2);
    weft_infer_use(context, WF_ATTENTION_UPSTREAM, WEFT_USE_STRIDED);
    weft_infer_use(context, WF_ATTENTION_RESULT, WEFT_USE_STRIDED | WEFT_USE_NO_GRADIENT);
    weft_infer_use(context, WF_ATTENTION_STATISTICS, WEFT_USE_NO_GRADIENT);
    return WEFT_OK;
}

static weft_status differentiate_attention(weft_gradient_context *context) {
    weft_graph *graph = context->graph;
    weft_value *inputs[WF_ATTENTION_INPUTS] = {0}, *gradients[4] = {0};
    for (int i = 0; i < context->input_count; i++)
        inputs[i] = context->inputs[i];
    inputs[WF_ATTENTION_UPSTREAM] = weft_gradient_upstream(context, 0);
    inputs[WF_ATTENTION_RESULT] = context->outputs[0];
    inputs[WF_ATTENTION_STATISTICS] = context->outputs[1];
    wf_apply(graph, &backward_op, (weft_values){inputs, WF_ATTENTION_INPUTS}, context->attributes,
             gradients);
    for (int i = WF_ATTENTION_QUERY; i <= WF_ATTENTION_MASK; i++) {
        if (!weft_gradient_wanted(context, i))
            continue;
        if (i == WF_ATTENTION_MASK)
            gradients[i] = weft_sum_like(graph, gradients[i], inputs[i]);
        context->gradients[i] = weft_cast(graph, gradients[i], wf_dtype_of(inputs[i]));
    }
    return weft_graph_status(graph);
}

/* Keeps the node for the kernel: with the random state in training, and otherwise without. */
static weft_status specialize_dropout(weft_rewrite_context *context, const weft_op *op) {
    weft_value *state = weft_rewrite_input(context, WF_ATTENTION_RANDOM_STATE);
    if (!state)
        return WEFT_OK;
    if (context->mode == WEFT_TRAIN)
        return wf_advance_random_state(context, state);
    weft_value *inputs[WF_ATTENTION_INPUTS] = {0};
    for (int i = 0; i < context->input_count; i++)
        inputs[i] = i == WF_ATTENTION_RANDOM_STATE ? NULL : context->inputs[i];
    wf_apply_as_is(context->graph, op, (weft_values){inputs, (size_t)context->input_count},
                   context->attributes, context->outputs);
    return weft_graph_status(context->graph);
}

static weft_status specialize_attention(weft_rewrite_context *context) {
    if (has_kernel(context->inputs))
        return specialize_dropout(context, &attention_op);
    /* Nothing reads the statistics, because the backward op is decomposed too. */
    if (context->node->outputs[1])
        context->outputs[1] = weft_expand(context->graph, weft_scalar(context->graph, WEFT_F32, 0),
                                          *wf_shape_of(context->node->outputs[1]));
    return wf_decompose_attention(context);
}

static weft_status specialize_backward(weft_rewrite_context *context) {
    return has_kernel(context->inputs) ? specialize_dropout(context, &backward_op)
                                       : wf_decompose_attention_backward(context);
}

/* Fills all but the result and the statistics. */
static weft_status describe(const weft_compute_context *context, wf_attention *attention) {
    const wf_attention_attributes *attributes = context->attributes;
    const weft_tensor *query = context->inputs[WF_ATTENTION_QUERY];
    const weft_tensor *key = context->inputs[WF_ATTENTION_KEY];
    const weft_tensor *position = weft_compute_input(context, WF_ATTENTION_POSITION);
    const weft_tensor *state = weft_compute_input(context, WF_ATTENTION_RANDOM_STATE);
    const int64_t rank = query->shape.rank, queries = query->shape.dims[rank - SEQUENCE];
    *attention = (wf_attention){
        .query = query,
        .key = key,
        .value = context->inputs[WF_ATTENTION_VALUE],
        .mask = weft_compute_input(context, WF_ATTENTION_MASK),
        .scale = (float)wf_attention_scale(attributes, query->shape.dims[rank - WIDTH]),
        .causal = attributes->causal != 0,
        .filled = key->shape.dims[rank - SEQUENCE]};
    if (position) {
        const int64_t limit = wf_max(attention->filled - queries + 1, 0);
        attention->position = wf_load_integer(position->data, position->dtype, 0);
        if (attention->position < 0 || attention->position >= limit)
            return wf_report_fault(context, WF_BAD_INDEX, 0, attention->position, limit);
        attention->filled = attention->position + queries;
    }
    if (state) {
        const uint64_t stream_key =
            wf_stream_key(*(const int64_t *)state->data, attributes->stream);
        attention->dropout = wf_make_dropout_mask(stream_key, attributes->dropout);
        attention->drops = true;
    }
    return WEFT_OK;
}

static weft_status compute_attention(weft_compute_context *context) {
    wf_attention attention;
    WF_TRY(describe(context, &attention));
    attention.result = context->outputs[0];
    attention.statistics = context->outputs[1] ? context->outputs[1]->data : NULL;
    wf_attend(context->cpu, &attention);
    return WEFT_OK;
}

static weft_status compute_backward(weft_compute_context *context) {
    wf_attention attention;
    WF_TRY(describe(context, &attention));
    attention.result = context->inputs[WF_ATTENTION_RESULT];
    attention.statistics = context->inputs[WF_ATTENTION_STATISTICS]->data;
    const wf_attention_gradients gradients = {
        context->inputs[WF_ATTENTION_UPSTREAM], context->outputs[WF_ATTENTION_QUERY],
        context->outputs[WF_ATTENTION_KEY], context->outputs[WF_ATTENTION_VALUE],
        context->outputs[WF_ATTENTION_MASK]};
    wf_attend_backward(context->cpu, &attention, &gradients);
    return WEFT_OK;
}

static wf_cpu_memory cpu_memory(const wf_node *node) {
    (void)node;
    return (wf_cpu_memory){.scratch_bytes = WF_SCRATCH_BYTES};
}

static const weft_attribute attribute_list[] = {
    WF_FIELDS(wf_attention_attributes, causal, scale, dropout, stream), {0}};

static const weft_op attention_op = {.name = "attention",
                                     .min_inputs = 3,
                                     .max_inputs = WF_ATTENTION_UPSTREAM,
                                     .output_count = 2,
                                     .flags = WF_OP_RUNS_IN_HALF,
                                     .attributes = attribute_list,
                                     .infer_shape = infer_attention,
                                     .batch = wf_vmap_attention,
                                     .gradient = differentiate_attention,
                                     .compute = compute_attention,
                                     .specialize = specialize_attention,
                                     .internals = WF_INTERNALS(.cpu_memory = cpu_memory)};

static const weft_op backward_op = {.name = "attention_backward",
                                    .min_inputs = 3,
                                    .max_inputs = WF_ATTENTION_INPUTS,
                                    .output_count = 4,
                                    .attributes = attribute_list,
                                    .infer_shape = infer_backward,
                                    .batch = wf_vmap_attention,
                                    .compute = compute_backward,
                                    .decompose = wf_decompose_attention_backward,
                                    .specialize = specialize_backward,
                                    .internals = WF_INTERNALS(.cpu_memory = cpu_memory)};

const weft_op *const wf_attention_ops[] = {&attention_op, &backward_op, &wf_rotate_pairs_op,
                                           &wf_kv_cache_op, NULL};

weft_value *wf_sequence_first(weft_graph *graph, weft_value *x, weft_head_layout layout) {
    if (layout != WEFT_HEADS_FIRST && layout != WEFT_SEQUENCE_FIRST)
        return wf_graph_fail(graph, WEFT_ERROR_ARGUMENT, "there is no head layout %d", (int)layout);
    if (!wf_graph_accepts(graph, x, "an operand of attention or rotary"))
        return NULL;
    if (wf_shape_of(x)->rank < (layout == WEFT_HEADS_FIRST ? 2 : 3))
        return wf_graph_fail(graph, WEFT_ERROR_SHAPE, "%s has too few axes for %s",
                             WF_SHAPE_TEXT(wf_shape_of(x)),
                             layout == WEFT_HEADS_FIRST ? "[..., sequence, width]"
                                                        : "[..., sequence, heads, width]");
    if (layout == WEFT_SEQUENCE_FIRST)
        return x;
    return wf_shape_of(x)->rank == 2 ? weft_unsqueeze(graph, x, 1)
                                     : weft_transpose(graph, x, -3, -2);
}

weft_value *wf_in_head_layout(weft_graph *graph, weft_value *result, weft_head_layout layout,
                              int64_t rank) {
    if (layout == WEFT_SEQUENCE_FIRST)
        return result;
    return rank == 2 ? weft_squeeze(graph, result, 1) : weft_transpose(graph, result, -3, -2);
}

weft_value *weft_attention(weft_graph *graph, weft_value *query, weft_value *key, weft_value *value,
                           weft_value *mask, const weft_attention_options *options) {
    weft_attention_options chosen = WEFT_ATTENTION_DEFAULTS;
    if (!wf_graph_accepts(graph, query, "the query of attention"))
        return NULL;
    if (WF_READ_OPTIONS(&chosen, options))
        return wf_graph_failed(graph);
    wf_attention_attributes attributes = {chosen.causal != 0, chosen.scale, chosen.dropout, 0};
    weft_value *inputs[WF_ATTENTION_UPSTREAM] = {query, key, value, mask, chosen.position};
    for (int i = WF_ATTENTION_QUERY; i <= WF_ATTENTION_VALUE; i++)
        inputs[i] = wf_sequence_first(graph, inputs[i], chosen.layout);
    if (chosen.dropout > 0) {
        inputs[WF_ATTENTION_RANDOM_STATE] = wf_random_state(graph);
        attributes.stream = wf_new_random_stream(graph);
    }
    weft_value *result =
        wf_apply(graph, &attention_op, (weft_values){inputs, WF_LENGTH(inputs)}, &attributes, NULL);
    return wf_in_head_layout(graph, result, chosen.layout, wf_shape_of(query)->rank);
}

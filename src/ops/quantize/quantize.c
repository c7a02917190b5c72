/* The ops of quantize.h and their builders. */
#include "ops/quantize/quantize.h"

#include <weft/indexing.h>
#include <weft/quantize.h>
#include <weft/reduce.h>

#include "graph/batching/rules.h"
#include "graph/leaf.h"
#include "graph/permute.h"
#include "ops/fusion.h"
#include "ops/integer_product/integer_product.h"
#include "ops/layout/layout.h"
#include "ops/widened.h"

static const weft_op as_float_op;

/* ---- Types and shapes ---- */

static weft_status check_scale(const weft_infer_context *context, weft_dtype integers) {
    const weft_shape *x = wf_shape_of(context->inputs[WF_QUANTIZE_X]);
    const weft_value *scale = context->inputs[WF_QUANTIZE_SCALE];
    const weft_value *zero_point = weft_infer_input(context, WF_QUANTIZE_ZERO_POINT);
    const int64_t axis = wf_axis_of(context->node);
    if (!wf_is_float(wf_dtype_of(scale)))
        return wf_fail(WEFT_ERROR_DTYPE, "the scale must be a float, not %s",
                       weft_dtype_name(wf_dtype_of(scale)));
    if (wf_rank_of(scale) > 0 || axis != 0) {
        WF_TRY(wf_check_axis(axis, x));
        WF_TRY(wf_check_operand("a scale that is no scalar", scale, wf_dtype_of(scale),
                                WEFT_SHAPE(x->dims[axis])));
    }
    return zero_point
               ? wf_check_operand("the zero point", zero_point, integers, *wf_shape_of(scale))
               : WEFT_OK;
}

static weft_status infer_quantize(weft_infer_context *context) {
    const weft_value *x = context->inputs[WF_QUANTIZE_X];
    const weft_dtype integers = wf_dtype_of(context->inputs[WF_QUANTIZE_ZERO_POINT]);
    if (integers != WEFT_I8 && integers != WEFT_U8)
        return wf_fail(WEFT_ERROR_DTYPE, "the zero point must be i8 or u8, not %s",
                       weft_dtype_name(integers));
    WF_TRY(check_scale(context, integers));
    WF_TRY(wf_check_same_dtype(x, context->inputs[WF_QUANTIZE_SCALE]));
    const weft_dtype result = context->node->op == &as_float_op ? wf_dtype_of(x) : integers;
    return weft_infer_output(context, 0, result, *wf_shape_of(x));
}

static weft_status infer_dequantize(weft_infer_context *context) {
    const weft_tensor *q = &context->inputs[WF_QUANTIZE_X]->tensor;
    const weft_value *as_float = weft_infer_input(context, WF_QUANTIZE_AS_FLOAT);
    if (q->dtype != WEFT_I8 && q->dtype != WEFT_U8 && q->dtype != WEFT_I32)
        return wf_fail(WEFT_ERROR_DTYPE, "takes i8, u8 or i32, not %s", weft_dtype_name(q->dtype));
    WF_TRY(check_scale(context, q->dtype));
    if (as_float)
        WF_TRY(wf_check_operand("its input as floats", as_float, wf_dtype_of(as_float), q->shape));
    return weft_infer_output(context, 0, wf_dtype_of(context->inputs[WF_QUANTIZE_SCALE]), q->shape);
}

/* ---- The formulas, written in other ops ---- */

/* The inputs of a node in the type that it computes in, and shaped so that they broadcast. */
typedef struct terms {
    weft_value *x, *scale, *zero_point;
} terms;

static weft_value *aligned(weft_graph *graph, weft_value *x, int64_t axes_after, weft_dtype dtype) {
    for (int64_t i = 0; i < axes_after && wf_rank_of(x) > 0; i++)
        x = weft_unsqueeze(graph, x, -1);
    return weft_cast(graph, x, dtype);
}

static terms terms_of(weft_graph *graph, const wf_node *node, weft_value *const *inputs) {
    weft_value *x = inputs[WF_QUANTIZE_X], *zero_point = inputs[WF_QUANTIZE_ZERO_POINT];
    const weft_dtype dtype = wf_compute_dtype(wf_dtype_of(inputs[WF_QUANTIZE_SCALE]));
    const int64_t axes_after = wf_rank_of(x) - 1 - wf_axis_of(node);
    terms t = {.scale = aligned(graph, inputs[WF_QUANTIZE_SCALE], axes_after, dtype)};
    /* f32 does not hold every i32, and two of those may be close. */
    const weft_dtype exact = wf_dtype_of(x) == WEFT_I32 && zero_point ? WEFT_F64 : dtype;
    t.x = weft_cast(graph, x, exact);
    t.zero_point = zero_point ? aligned(graph, zero_point, axes_after, exact) : NULL;
    return t;
}

static weft_value *before_saturating(weft_graph *graph, terms t) {
    return weft_add(graph, weft_round(graph, weft_div(graph, t.x, t.scale)), t.zero_point);
}

static weft_value *from_zero_point(weft_graph *graph, terms t) {
    return weft_cast(graph, t.zero_point ? weft_sub(graph, t.x, t.zero_point) : t.x,
                     weft_value_dtype(t.scale));
}

static weft_status give_result(weft_rewrite_context *context, weft_value *result) {
    const weft_dtype dtype = wf_dtype_of(context->node->outputs[0]);
    return wf_replace_with(context, weft_cast(context->graph, result, dtype));
}

static weft_status decompose_quantize(weft_rewrite_context *context) {
    const terms t = terms_of(context->graph, context->node, context->inputs);
    return give_result(context, before_saturating(context->graph, t));
}

static weft_status decompose_dequantize(weft_rewrite_context *context) {
    weft_graph *graph = context->graph;
    const terms t = terms_of(graph, context->node, context->inputs);
    return give_result(context, weft_mul(graph, from_zero_point(graph, t), t.scale));
}

static weft_status decompose_as_float(weft_rewrite_context *context) {
    const weft_values inputs = {context->inputs, (size_t)context->input_count};
    return give_result(
        context, wf_apply(context->graph, &wf_quantize_op, inputs, context->attributes, NULL));
}

/* With one scale, an image can stay in the layout that a convolution left. */
static weft_status keep_layout(weft_rewrite_context *context) {
    weft_graph *graph = context->graph;
    weft_value *const *in = context->inputs;
    weft_rewrite_context of_x = *context;
    of_x.input_count = 1; /* a zero point may be absent */
    const int64_t rank = wf_rank_of(in[WF_QUANTIZE_X]);
    weft_ints order;
    if (rank < 3 || wf_rank_of(in[WF_QUANTIZE_SCALE]) > 0 || !wf_choose_order(&of_x, rank, &order))
        return WEFT_OK;
    weft_value *x = wf_permute(graph, in[WF_QUANTIZE_X], &order);
    weft_value *y = wf_apply_as_is(
        graph, context->node->op, WEFT_VALUES(x, in[WF_QUANTIZE_SCALE], in[WF_QUANTIZE_ZERO_POINT]),
        context->attributes, NULL);
    return wf_replace_with(context, wf_unpermute(graph, y, &order));
}

/* Leaves the kernels only f32 and bytes, and drops the input that serves only the gradient. */
static weft_status specialize(weft_rewrite_context *context) {
    weft_graph *graph = context->graph;
    weft_value *const *in = context->inputs;
    const weft_dtype floats = wf_dtype_of(in[WF_QUANTIZE_SCALE]);
    if (floats == WEFT_F64 || wf_dtype_of(in[WF_QUANTIZE_X]) == WEFT_I32)
        return wf_rewrite_decompose(context);
    if (floats == WEFT_F32 && !weft_rewrite_input(context, WF_QUANTIZE_AS_FLOAT))
        return keep_layout(context);
    weft_value *x = wf_widened(graph, in[WF_QUANTIZE_X]);
    weft_value *scale = wf_widened(graph, in[WF_QUANTIZE_SCALE]);
    return give_result(context, wf_apply(graph, context->node->op,
                                         WEFT_VALUES(x, scale, in[WF_QUANTIZE_ZERO_POINT]),
                                         context->attributes, NULL));
}

/* ---- Gradients ---- */

static void set_gradient(weft_gradient_context *context, int input, weft_value *gradient) {
    context->gradients[input] =
        weft_cast(context->graph, gradient, wf_dtype_of(context->inputs[input]));
}

static void sum_for_scale(weft_gradient_context *context, terms t, weft_value *products) {
    weft_value *sums = weft_sum_like(context->graph, products, t.scale);
    set_gradient(context, WF_QUANTIZE_SCALE,
                 weft_reshape_like(context->graph, sums, context->inputs[WF_QUANTIZE_SCALE]));
}

/* That of x / scale where the result does not saturate, and zero elsewhere. */
static weft_status as_float_gradient(weft_gradient_context *context) {
    weft_graph *g = context->graph;
    const terms t = terms_of(g, context->node, context->inputs);
    const double least = wf_least_byte(wf_dtype_of(context->inputs[WF_QUANTIZE_ZERO_POINT]));
    weft_value *level = before_saturating(g, t);
    weft_value *fits = weft_equal(g, weft_clamp(g, level, least, least + UINT8_MAX), level);
    weft_value *zero = weft_scalar(g, weft_value_dtype(t.x), 0);
    weft_value *dy = wf_widened(g, context->upstream[0]);
    weft_value *dx = weft_where(g, fits, weft_div(g, dy, t.scale), zero);
    set_gradient(context, WF_QUANTIZE_X, dx);
    if (context->wanted[WF_QUANTIZE_SCALE]) {
        weft_value *quotient = weft_where(g, fits, weft_div(g, t.x, t.scale), zero);
        sum_for_scale(context, t, weft_neg(g, weft_mul(g, dx, quotient)));
    }
    return weft_graph_status(g);
}

static weft_status dequantize_gradient(weft_gradient_context *context) {
    weft_graph *g = context->graph;
    terms t = terms_of(g, context->node, context->inputs);
    weft_value *dy = wf_widened(g, context->upstream[0]);
    weft_value *as_float = weft_gradient_input(context, WF_QUANTIZE_AS_FLOAT);
    if (as_float) {
        set_gradient(context, WF_QUANTIZE_AS_FLOAT, weft_mul(g, dy, t.scale));
        t.x = weft_cast(g, as_float, weft_value_dtype(t.x));
    }
    if (context->wanted[WF_QUANTIZE_SCALE])
        sum_for_scale(context, t, weft_mul(g, dy, from_zero_point(g, t)));
    return weft_graph_status(g);
}

/* ---- The ops ---- */

/* Where each sample has a vector of scales, the batch's axis and theirs become one. */
static weft_status batch_along_merged_axis(weft_batch_context *context, int64_t axis) {
    weft_graph *g = context->graph;
    weft_value **in = context->inputs, *like = wf_move_axis(g, in[WF_QUANTIZE_X], axis, 1);
    for (int i = 0; i < context->input_count; i++) {
        const bool is_vector = i == WF_QUANTIZE_SCALE || i == WF_QUANTIZE_ZERO_POINT;
        if (in[i])
            in[i] = weft_flatten(g, is_vector ? in[i] : wf_move_axis(g, in[i], axis, 1), 0, 1);
    }
    WF_TRY(wf_vmap_apply(context, &(wf_axis_attributes){0}));
    context->outputs[0] = wf_move_axis(g, weft_reshape_like(g, context->outputs[0], like), 1, axis);
    return WEFT_OK;
}

static weft_status batch(weft_batch_context *context) {
    const bool has_axis = wf_sample_rank(context, WF_QUANTIZE_SCALE) > 0;
    const int64_t axis = wf_axis_of(context->node) + has_axis;
    if (!wf_batch_inputs_except(context, 1U << WF_QUANTIZE_SCALE | 1U << WF_QUANTIZE_ZERO_POINT)) {
        wf_batch_inputs_except(context, 0);
        if (has_axis)
            return batch_along_merged_axis(context, axis);
    }
    return wf_vmap_apply(context, &(wf_axis_attributes){axis});
}

static const weft_attribute fields[] = {WF_FIELDS(wf_axis_attributes, axis), {0}};

const weft_op wf_quantize_op = {
    .name = "quantize",
    WF_ONE_OUTPUT_FROM(3),
    .flags = WF_OP_STORED | WF_OP_NEEDS_F32,
    .attributes = fields,
    .infer_shape = infer_quantize,
    .batch = batch,
    .compute = wf_compute_quantization,
    .decompose = decompose_quantize,
    .specialize = specialize,
    .internals = WF_INTERNALS(.fuse = wf_quantize_in_product),
};

static const weft_op as_float_op = {
    .name = "quantize_as_float",
    WF_ONE_OUTPUT_FROM(3),
    .flags = WF_OP_STORED | WF_OP_NEEDS_F32,
    .attributes = fields,
    .infer_shape = infer_quantize,
    .batch = batch,
    .gradient = as_float_gradient,
    .decompose = decompose_as_float,
};

const weft_op wf_dequantize_op = {
    .name = "dequantize",
    .min_inputs = 2,
    .max_inputs = 4,
    .output_count = 1,
    .flags = WF_OP_STORED,
    .attributes = fields,
    .infer_shape = infer_dequantize,
    .batch = batch,
    .gradient = dequantize_gradient,
    .compute = wf_compute_quantization,
    .decompose = decompose_dequantize,
    .specialize = specialize,
};

const weft_op *const wf_quantize_ops[] = {&wf_quantize_op, &as_float_op, &wf_dequantize_op, NULL};

/* ---- Builders ---- */

static weft_value *apply(weft_graph *graph, const weft_op *op, weft_values inputs, int64_t axis) {
    if (wf_rank_of(inputs.items[WF_QUANTIZE_SCALE]) == 0)
        axis = 0;
    else if (!wf_accept_axis(graph, inputs.items[WF_QUANTIZE_X], op->name, 0, &axis))
        return NULL;
    return wf_apply(graph, op, inputs, &(wf_axis_attributes){axis}, NULL);
}

weft_value *weft_quantize(weft_graph *graph, weft_value *x, weft_value *scale,
                          weft_value *zero_point, int64_t axis) {
    return apply(graph, &wf_quantize_op, WEFT_VALUES(x, scale, zero_point), axis);
}

enum { MOST_MOVES = 8, MOST_MOVING_INPUTS = 8 };

bool wf_only_moves_elements(const weft_op *op) {
    return (op->flags & WF_OP_MOVES_ELEMENTS) || op == &wf_reshape_op || op == &wf_reshape_like_op;
}

/* q as floats that pass a gradient on, or NULL unless q comes from "quantize" through at most
 * `moves` ops that only move elements. Those are applied to the floats too. */
// NOLINTNEXTLINE(misc-no-recursion): `moves` bounds it
static weft_value *as_float_of(weft_graph *graph, const weft_value *q, int moves) {
    const wf_node *node = q->node;
    const size_t count = (size_t)node->input_count;
    if (node->op == &wf_quantize_op)
        return wf_apply(graph, &as_float_op, (weft_values){node->inputs, count}, node->attributes,
                        NULL);
    if (moves == 0 || !wf_only_moves_elements(node->op) ||
        node->op->max_inputs > MOST_MOVING_INPUTS)
        return NULL;
    weft_value *inputs[MOST_MOVING_INPUTS], *outputs[WF_MAX_OUTPUTS];
    inputs[0] = as_float_of(graph, node->inputs[0], moves - 1);
    if (!inputs[0])
        return NULL;
    for (size_t i = 1; i < count; i++)
        inputs[i] = node->inputs[i];
    wf_apply(graph, node->op, (weft_values){inputs, count}, node->attributes, outputs);
    int output = 0;
    while (node->outputs[output] != q)
        output++;
    return outputs[output];
}

weft_value *weft_dequantize(weft_graph *graph, weft_value *q, weft_value *scale,
                            weft_value *zero_point, int64_t axis) {
    if (!wf_graph_accepts(graph, q, "q of dequantize"))
        return NULL;
    weft_value *as_float = graph->binding ? NULL : as_float_of(graph, q, MOST_MOVES);
    return apply(graph, &wf_dequantize_op, WEFT_VALUES(q, scale, zero_point, as_float), axis);
}

static bool is_stored(const weft_value *value) {
    const wf_node *maker = wf_root_of(value)->node;
    return maker->leaf && maker->op != &wf_input_op;
}

bool wf_is_stored_weight(const weft_value *value) {
    const wf_node *maker = wf_root_of(value)->node;
    if (maker->op != &wf_dequantize_op)
        return is_stored(value);
    return is_stored(maker->inputs[WF_QUANTIZE_X]) && is_stored(maker->inputs[WF_QUANTIZE_SCALE]);
}

weft_value *wf_select_quantized(weft_graph *graph, weft_value *table, int64_t axis,
                                weft_value *indices) {
    const wf_node *node =
        wf_applies(table->node, WF_FN_CAST) ? table->node->inputs[0]->node : table->node;
    if (node->op != &wf_dequantize_op)
        return NULL;
    weft_value *list = weft_reshape(graph, indices, WEFT_SHAPE(wf_count(wf_shape_of(indices))));
    weft_value *q = weft_index_select(graph, node->inputs[WF_QUANTIZE_X], axis, list);
    weft_value *scale = node->inputs[WF_QUANTIZE_SCALE];
    weft_value *zero_point = node->inputs[WF_QUANTIZE_ZERO_POINT];
    if (wf_rank_of(scale) > 0 && wf_axis_of(node) == axis) {
        scale = weft_index_select(graph, scale, 0, list);
        zero_point = zero_point ? weft_index_select(graph, zero_point, 0, list) : NULL;
    }
    return weft_cast(graph, weft_dequantize(graph, q, scale, zero_point, wf_axis_of(node)),
                     wf_dtype_of(table));
}

/* The softmax ops and their builders. */
#include <math.h>

#include <weft/autodiff.h>
#include <weft/elementwise.h>
#include <weft/reduce.h>
#include <weft/softmax.h>

#include "graph/batching/rules.h"
#include "ops/layout/layout.h"
#include "ops/masking.h"
#include "ops/reduce/statistics.h"
#include "ops/registry.h"
#include "ops/softmax/cpu.h"

static const weft_op log_softmax_op, softmax_backward_op;

static weft_status infer(weft_infer_context *context) {
    const weft_value *x = context->inputs[0];
    if (!wf_is_float(wf_dtype_of(x)))
        return wf_fail(WEFT_ERROR_DTYPE, "takes floats, not %s", weft_dtype_name(wf_dtype_of(x)));
    int64_t axis;
    WF_TRY(wf_resolve_axis(wf_axis_of(context->node), wf_shape_of(x)->rank, &axis));
    WF_TRY(weft_infer_output(context, 0, wf_dtype_of(x), *wf_shape_of(x)));
    for (int input = 0; input < context->input_count; input++)
        weft_infer_in_place(context, 0, input);
    return WEFT_OK;
}

static weft_status infer_backward(weft_infer_context *context) {
    const weft_value *y = context->inputs[0], *dy = context->inputs[1];
    WF_TRY(wf_check_operand("the gradient", dy, wf_dtype_of(y), *wf_shape_of(y)));
    return infer(context);
}

static weft_status gradient(weft_gradient_context *context) {
    const weft_op *backward =
        context->node->op == &log_softmax_op ? &wf_log_softmax_backward_op : &softmax_backward_op;
    context->gradients[0] =
        wf_apply(context->graph, backward, WEFT_VALUES(context->outputs[0], context->upstream[0]),
                 context->attributes, NULL);
    return weft_graph_status(context->graph);
}

static weft_status compute(weft_compute_context *context) {
    const weft_op *op = context->node->op;
    const wf_softmax softmax =
        wf_softmax_of(context, op == &log_softmax_op || op == &wf_log_softmax_backward_op);
    wf_cpu_softmax(context->cpu, &softmax);
    return WEFT_OK;
}

static weft_status decompose(weft_rewrite_context *context) {
    weft_graph *g = context->graph;
    const weft_reduce_options *along = WEFT_AXES_KEPT(wf_axis_of(context->node));
    weft_value *x = context->inputs[0];
    weft_value *shifted = weft_sub(g, x, weft_max(g, x, along));
    if (context->node->op == &log_softmax_op) {
        context->outputs[0] = weft_sub(g, shifted, wf_log_sum_of_shifted(g, shifted, along));
    } else {
        weft_value *power = weft_exp(g, shifted);
        context->outputs[0] = weft_div(g, power, weft_sum(g, power, along));
    }
    return weft_graph_status(g);
}

/* A line that nothing depends on may hold NaN. Replacing that before the exponential keeps it out
 * of higher derivatives too. */
static weft_value *probabilities_of(weft_graph *g, weft_value *log_p, weft_value *total) {
    weft_value *unused = weft_logical_and(g, weft_logical_not(g, total), weft_isnan(g, log_p));
    return weft_exp(g, weft_where(g, unused, weft_scalar(g, wf_dtype_of(log_p), -INFINITY), log_p));
}

static weft_status decompose_backward(weft_rewrite_context *context) {
    weft_graph *g = context->graph;
    const weft_reduce_options *along = WEFT_AXES_KEPT(wf_axis_of(context->node));
    weft_value *y = context->inputs[0], *dy = context->inputs[1], *p, *dx;
    if (context->node->op == &wf_log_softmax_backward_op) {
        weft_value *total = weft_sum(g, dy, along);
        p = probabilities_of(g, y, total);
        dx = weft_sub(g, dy, weft_mul(g, p, total));
    } else {
        p = wf_masked_by(g, y, dy);
        dy = wf_masked_by(g, dy, p);
        dx = weft_mul(g, p, weft_sub(g, dy, weft_sum(g, weft_mul(g, dy, p), along)));
    }
    /* See WF_SOFTMAX_DOMINANT. */
    weft_value *error = weft_mul(g, p, weft_sum(g, dx, along));
    return wf_replace_with(context, weft_sub(g, dx, weft_stop_gradient(g, error)));
}

static const weft_attribute attributes[] = {WEFT_ATTRIBUTE(wf_axis_attributes, axis), {0}};

#define SOFTMAX_OP(op_name, inputs, ...)                                                           \
    {                                                                                              \
        .name = (op_name), WF_ONE_OUTPUT_FROM(inputs), .attributes = attributes,                   \
        .compute = compute, .batch = wf_vmap_along_axis, __VA_ARGS__                               \
    }
#define FORWARD_OP(op_name, traits)                                                                \
    SOFTMAX_OP(op_name, 1, .flags = (traits), .infer_shape = infer, .gradient = gradient,          \
               .decompose = decompose)
#define BACKWARD_OP(op_name)                                                                       \
    SOFTMAX_OP(op_name, 2, .infer_shape = infer_backward, .decompose = decompose_backward)

const weft_op wf_softmax_op = FORWARD_OP("softmax", 0);
static const weft_op log_softmax_op = FORWARD_OP("log_softmax", WF_OP_NEEDS_F32);
static const weft_op softmax_backward_op = BACKWARD_OP("softmax_backward");
const weft_op wf_log_softmax_backward_op = BACKWARD_OP("log_softmax_backward");

const weft_op *const wf_softmax_ops[] = {&wf_softmax_op, &log_softmax_op, &softmax_backward_op,
                                         &wf_log_softmax_backward_op, NULL};

weft_value *weft_softmax(weft_graph *graph, weft_value *x, int64_t axis) {
    return wf_apply(graph, &wf_softmax_op, WEFT_VALUES(x), &(wf_axis_attributes){axis}, NULL);
}

weft_value *weft_log_softmax(weft_graph *graph, weft_value *x, int64_t axis) {
    return wf_apply(graph, &log_softmax_op, WEFT_VALUES(x), &(wf_axis_attributes){axis}, NULL);
}

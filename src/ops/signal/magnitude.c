/* The magnitude of complex numbers. It has kernels of its own because a spectral loss would spend
 * half its time in a composition, whose ops are slow along an axis of 2. See signal.h. */
#include <math.h>

#include "graph/batching/rules.h"
#include "ops/signal/cpu.h"
#include "ops/signal/fft.h"
#include "ops/widened.h"

static const weft_op magnitude_op, backward_op;

static weft_status compute(weft_compute_context *context) {
    wf_magnitude magnitude = wf_magnitude_of(context);
    wf_signal_kernels_for(context)->magnitude(context->cpu, &magnitude);
    return WEFT_OK;
}

/* Checks z, and sets `shape` to that of its magnitudes. */
static weft_status shape_of_magnitudes(const weft_value *z, weft_shape *shape) {
    WF_TRY(wf_check_wide_signal(z, 0, true));
    *shape = *wf_shape_of(z);
    shape->dims[--shape->rank] = 0;
    return WEFT_OK;
}

static weft_status infer_magnitude(weft_infer_context *context) {
    weft_shape shape;
    WF_TRY(shape_of_magnitudes(context->inputs[0], &shape));
    return weft_infer_output(context, 0, wf_dtype_of(context->inputs[0]), shape);
}

static weft_status magnitude_gradient(weft_gradient_context *context) {
    weft_value *z = context->inputs[0], *y = context->outputs[0], *dy = context->upstream[0];
    return wf_pass_back(context,
                        wf_apply(context->graph, &backward_op, WEFT_VALUES(z, y, dy), NULL, NULL));
}

static const weft_op magnitude_op = {
    .name = "magnitude",
    WF_ONE_OUTPUT_FROM(1),
    .flags = WF_OP_STORED,
    .infer_shape = infer_magnitude,
    .batch = wf_vmap_leading_axes,
    .gradient = magnitude_gradient,
    .compute = compute,
};

static weft_status infer_backward(weft_infer_context *context) {
    const weft_tensor *z = &context->inputs[0]->tensor;
    weft_shape shape;
    WF_TRY(shape_of_magnitudes(context->inputs[0], &shape));
    WF_TRY(wf_check_operand("the magnitudes", context->inputs[1], z->dtype, shape));
    WF_TRY(wf_check_operand("their gradient", context->inputs[2], z->dtype, shape));
    WF_TRY(weft_infer_output(context, 0, z->dtype, z->shape));
    weft_infer_in_place(context, 0, 0);
    return WEFT_OK;
}

/* Higher derivatives come from this. Dividing by infinity makes them all 0 where y is. */
static weft_status decompose_backward(weft_rewrite_context *context) {
    weft_graph *graph = context->graph;
    weft_value *z = context->inputs[0], *y = context->inputs[1], *dy = context->inputs[2];
    weft_value *divisor = weft_where(graph, weft_equal(graph, y, wf_zero_for(graph, y)),
                                     weft_scalar(graph, wf_dtype_of(y), INFINITY), y);
    weft_value *direction = weft_div(graph, z, weft_unsqueeze(graph, divisor, -1));
    return wf_replace_with(context, weft_mul(graph, direction, weft_unsqueeze(graph, dy, -1)));
}

static const weft_op backward_op = {
    .name = "magnitude_backward",
    WF_ONE_OUTPUT_FROM(3),
    .flags = WF_OP_STORED,
    .infer_shape = infer_backward,
    .batch = wf_vmap_leading_axes,
    .decompose = decompose_backward,
    .compute = compute,
};

const weft_op *const wf_magnitude_ops[] = {&magnitude_op, &backward_op, NULL};

weft_value *weft_magnitude(weft_graph *graph, weft_value *z) {
    if (!wf_accept_signal(graph, z, "magnitude", 0, true))
        return NULL;
    weft_value *y = wf_apply(graph, &magnitude_op, WEFT_VALUES(wf_widened(graph, z)), NULL, NULL);
    return weft_cast(graph, y, wf_master_dtype(z));
}

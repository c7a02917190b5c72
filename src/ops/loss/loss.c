/* The fused losses against labels. builders.c has the public functions. */
#include <weft/elementwise.h>
#include <weft/reduce.h>
#include <weft/softmax.h>

#include "ops/batching.h"
#include "ops/layout/layout.h"
#include "ops/loss/cpu.h"
#include "ops/masking.h"
#include "ops/registry.h"
#include "ops/softmax/softmax.h"

static const weft_op cross_entropy_op, cross_entropy_backward_op, nll_op, nll_backward_op;

static bool takes_logits(const wf_node *node) {
    return node->op == &cross_entropy_op || node->op == &cross_entropy_backward_op;
}

static weft_status check_scores(const weft_infer_context *context) {
    const int64_t axis = ((const wf_class_loss_attributes *)context->attributes)->class_axis;
    const weft_value *scores = context->inputs[WF_LOSS_SCORES];
    const weft_dtype dtype = wf_dtype_of(scores);
    const int64_t rank = wf_shape_of(scores)->rank;
    const bool fits = takes_logits(context->node)
                          ? wf_is_float(dtype) && axis == rank - 1
                          : wf_is_float(dtype) && !wf_is_half(dtype) && axis < rank;
    if (axis < 0 || !fits)
        return wf_fail(WEFT_ERROR_ARGUMENT, "cannot take %s %s with the classes on axis %lld",
                       weft_dtype_name(dtype), WF_SHAPE_TEXT(wf_shape_of(scores)), (long long)axis);
    return WEFT_OK;
}

static weft_status check_labels(const weft_value *labels, const weft_shape *scores, int64_t axis) {
    const weft_dtype dtype = wf_dtype_of(labels);
    if (dtype != WEFT_I32 && dtype != WEFT_I64 && dtype != WEFT_U8 && dtype != WEFT_I8)
        return wf_fail(WEFT_ERROR_DTYPE, "labels are i32, i64, i8 or u8, not %s",
                       weft_dtype_name(dtype));
    weft_shape expected = {scores->rank - 1, {0}};
    for (int64_t i = 0; i < expected.rank; i++)
        expected.dims[i] = scores->dims[i < axis ? i : i + 1];
    if (!wf_shapes_match(&expected, wf_shape_of(labels)))
        return wf_fail(WEFT_ERROR_SHAPE,
                       "scores %s with class_axis %lld need labels of shape %s, not %s",
                       WF_SHAPE_TEXT(scores), (long long)axis, WF_SHAPE_TEXT(&expected),
                       WF_SHAPE_TEXT(wf_shape_of(labels)));
    return WEFT_OK;
}

/* The type of the loss, of the weights and of the loss's gradient. */
static weft_dtype loss_dtype(const weft_infer_context *context) {
    return wf_compute_dtype(wf_dtype_of(context->inputs[WF_LOSS_SCORES]));
}

static weft_status check_forward_inputs(const weft_infer_context *context) {
    const int64_t axis = ((const wf_class_loss_attributes *)context->attributes)->class_axis;
    const weft_shape *scores = wf_shape_of(context->inputs[WF_LOSS_SCORES]);
    WF_TRY(check_scores(context));
    WF_TRY(check_labels(context->inputs[WF_LOSS_LABELS], scores, axis));
    if (!context->inputs[WF_LOSS_WEIGHTS])
        return WEFT_OK;
    return wf_check_operand("the class weights", context->inputs[WF_LOSS_WEIGHTS],
                            loss_dtype(context), WEFT_SHAPE(scores->dims[axis]));
}

static weft_shape loss_shape(const weft_infer_context *context) {
    const wf_class_loss_attributes *attributes = context->attributes;
    return attributes->reduction == WEFT_LOSS_NONE ? *wf_shape_of(context->inputs[WF_LOSS_LABELS])
                                                   : WEFT_SCALAR_SHAPE;
}

static weft_shape statistics_shape(const weft_infer_context *context) {
    return WEFT_SHAPE(wf_count(wf_shape_of(context->inputs[WF_LOSS_LABELS])), 2);
}

static weft_status infer(weft_infer_context *context) {
    WF_TRY(check_forward_inputs(context));
    if (takes_logits(context->node))
        WF_TRY(weft_infer_output(context, 1, loss_dtype(context), statistics_shape(context)));
    return weft_infer_output(context, 0, loss_dtype(context), loss_shape(context));
}

static weft_status infer_backward(weft_infer_context *context) {
    const weft_value *scores = context->inputs[WF_LOSS_SCORES];
    WF_TRY(check_forward_inputs(context));
    WF_TRY(wf_check_operand("the loss's gradient", context->inputs[WF_LOSS_UPSTREAM],
                            loss_dtype(context), loss_shape(context)));
    WF_TRY(weft_infer_output(context, 0, wf_dtype_of(scores), *wf_shape_of(scores)));
    if (!takes_logits(context->node)) {
        weft_infer_use(context, WF_LOSS_SCORES, WEFT_USE_SHAPE_ONLY | WEFT_USE_NO_GRADIENT);
        return WEFT_OK;
    }
    weft_infer_use(context, WF_LOSS_STATISTICS, WEFT_USE_NO_GRADIENT);
    weft_infer_in_place(context, 0, WF_LOSS_SCORES);
    return wf_check_operand("the statistics", context->inputs[WF_LOSS_STATISTICS],
                            loss_dtype(context), statistics_shape(context));
}

/* Fills in the loss and checks its labels. `scale` gets what the reduction multiplies each loss
 * by. */
static weft_status describe_checked(const weft_compute_context *context, wf_class_loss *loss,
                                    double *scale) {
    const wf_class_loss_attributes *attributes = context->attributes;
    wf_describe_class_loss(context, loss);
    double total_weight = 0;
    const int64_t bad = wf_check_labels(loss, &total_weight);
    *scale = wf_reduction_scale(attributes->reduction, total_weight);
    return bad < 0
               ? WEFT_OK
               : wf_report_fault(context, WF_BAD_LABEL, bad, wf_label_of(loss, bad), loss->classes);
}

static wf_cpu_memory cpu_memory(const wf_node *node) {
    return (wf_cpu_memory){.workspace_bytes = wf_losses_bytes(node)};
}

static weft_status compute(weft_compute_context *context) {
    const wf_class_loss_attributes *attributes = context->attributes;
    const bool reduces = attributes->reduction != WEFT_LOSS_NONE;
    const weft_tensor *output = context->outputs[0];
    wf_class_loss loss = {.losses = reduces ? context->workspace : output->data};
    double scale;
    WF_TRY(describe_checked(context, &loss, &scale));
    loss.statistics = takes_logits(context->node) ? context->outputs[1]->data : NULL;
    wf_cpu_class_loss(context->cpu, &loss);
    if (reduces)
        wf_store_double(output->data, output->dtype, 0, wf_sum_of_losses(&loss, scale));
    return WEFT_OK;
}

static weft_status compute_backward(weft_compute_context *context) {
    const wf_class_loss_attributes *attributes = context->attributes;
    wf_class_loss loss = {.upstream = context->inputs[WF_LOSS_UPSTREAM]->data,
                          .upstream_stride = attributes->reduction == WEFT_LOSS_NONE,
                          .gradient = context->outputs[0]->data};
    WF_TRY(describe_checked(context, &loss, &loss.upstream_scale));
    if (takes_logits(context->node))
        loss.statistics = context->inputs[WF_LOSS_STATISTICS]->data;
    wf_cpu_class_loss_backward(context->cpu, &loss);
    return WEFT_OK;
}

static weft_status refuse_weight_gradient(const weft_gradient_context *context) {
    if (context->inputs[WF_LOSS_WEIGHTS] && context->wanted[WF_LOSS_WEIGHTS])
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "class weights have no gradient: pass them through weft_stop_gradient()");
    return WEFT_OK;
}

static weft_status gradient(weft_gradient_context *context) {
    WF_TRY(refuse_weight_gradient(context));
    const bool logits = takes_logits(context->node);
    weft_value *const *in = context->inputs;
    weft_value *inputs[] = {in[WF_LOSS_SCORES], in[WF_LOSS_LABELS], in[WF_LOSS_WEIGHTS],
                            weft_gradient_upstream(context, 0),
                            logits ? context->outputs[1] : NULL};
    context->gradients[WF_LOSS_SCORES] =
        wf_apply(context->graph, logits ? &cross_entropy_backward_op : &nll_backward_op,
                 (weft_values){inputs, logits ? 5 : 4}, context->attributes, NULL);
    return weft_graph_status(context->graph);
}

/* The NLL is linear in its scores, so its two ops are each other's gradient. */
static weft_status nll_backward_gradient(weft_gradient_context *context) {
    WF_TRY(refuse_weight_gradient(context));
    weft_value *const *in = context->inputs;
    context->gradients[WF_LOSS_UPSTREAM] =
        wf_apply(context->graph, &nll_op,
                 WEFT_VALUES(context->upstream[0], in[WF_LOSS_LABELS], in[WF_LOSS_WEIGHTS]),
                 context->attributes, NULL);
    return weft_graph_status(context->graph);
}

static weft_value *widened_logits(const weft_rewrite_context *context) {
    weft_value *logits = context->inputs[WF_LOSS_SCORES];
    return weft_cast(context->graph, logits, wf_compute_dtype(wf_dtype_of(logits)));
}

/* For a device that has no kernel for the type. It has none for the backward op either, so nothing
 * reads the statistics. */
static weft_status decompose_cross_entropy(weft_rewrite_context *context) {
    weft_graph *g = context->graph;
    weft_value *const *in = context->inputs;
    const weft_value *statistics = context->node->outputs[1];
    weft_value *log_p = weft_log_softmax(g, widened_logits(context), -1);
    context->outputs[0] =
        wf_apply(g, &nll_op, WEFT_VALUES(log_p, in[WF_LOSS_LABELS], in[WF_LOSS_WEIGHTS]),
                 context->attributes, NULL);
    /* In an export to ONNX the number of labels may be unknown. */
    weft_value *zeros =
        weft_expand_like(g, weft_scalar(g, wf_dtype_of(statistics), 0), in[WF_LOSS_LABELS]);
    context->outputs[1] =
        weft_expand(g, weft_reshape(g, zeros, WEFT_SHAPE(WEFT_ANY, 1)), WEFT_SHAPE(WEFT_KEEP, 2));
    return weft_graph_status(g);
}

/* The NLL's gradient, taken back through log-softmax. */
static weft_status decompose_cross_entropy_backward(weft_rewrite_context *context) {
    weft_graph *g = context->graph;
    weft_value *const *in = context->inputs;
    weft_value *logits = widened_logits(context);
    weft_value *dy =
        wf_apply(g, &nll_backward_op,
                 WEFT_VALUES(logits, in[WF_LOSS_LABELS], in[WF_LOSS_WEIGHTS], in[WF_LOSS_UPSTREAM]),
                 context->attributes, NULL);
    weft_value *dx =
        wf_apply(g, &wf_log_softmax_backward_op, WEFT_VALUES(weft_log_softmax(g, logits, -1), dy),
                 &(wf_axis_attributes){-1}, NULL);
    return wf_replace_with(context, weft_cast(g, dx, wf_dtype_of(in[WF_LOSS_SCORES])));
}

static const weft_attribute fields[] = {
    WF_FIELDS(wf_class_loss_attributes, class_axis, reduction, ignore_index, label_smoothing), {0}};

#define LOSS_OP(op_name, inputs, outputs, ...)                                                     \
    {                                                                                              \
        .name = (op_name), .min_inputs = 2, .max_inputs = (inputs), .output_count = (outputs),     \
        .attributes = fields, .batch = wf_vmap_class_loss, __VA_ARGS__                             \
    }

static const weft_op cross_entropy_op = LOSS_OP(
    "cross_entropy", 3, 2, .infer_shape = infer, .compute = compute, .gradient = gradient,
    .decompose = decompose_cross_entropy, .internals = WF_INTERNALS(.cpu_memory = cpu_memory));
static const weft_op cross_entropy_backward_op =
    LOSS_OP("cross_entropy_backward", 5, 1, .infer_shape = infer_backward,
            .compute = compute_backward, .decompose = decompose_cross_entropy_backward);
static const weft_op nll_op =
    LOSS_OP("nll_loss", 3, 1, .infer_shape = infer, .compute = compute, .gradient = gradient,
            .internals = WF_INTERNALS(.cpu_memory = cpu_memory));
static const weft_op nll_backward_op =
    LOSS_OP("nll_loss_backward", 4, 1, .infer_shape = infer_backward, .compute = compute_backward,
            .gradient = nll_backward_gradient);

const weft_op *const wf_loss_ops[] = {&cross_entropy_op, &cross_entropy_backward_op, &nll_op,
                                      &nll_backward_op, NULL};

weft_value *wf_loss_of_labels(weft_graph *graph, bool of_logits, weft_value *scores,
                              weft_value *labels, const weft_cross_entropy_options *options) {
    const wf_class_loss_attributes attributes = {options->class_axis, options->reduction,
                                                 options->ignore_index, options->label_smoothing};
    return wf_apply(graph, of_logits ? &cross_entropy_op : &nll_op,
                    WEFT_VALUES(scores, labels, options->class_weights), &attributes, NULL);
}

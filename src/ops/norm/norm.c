/* The forward and the backward node of all five norms. */
#include <string.h>

#include "ops/batching.h"
#include "ops/norm/parts.h"
#include "ops/registry.h"

const weft_attribute wf_norm_attribute_fields[] = {WF_NORM_ATTRIBUTES, {0}};

wf_norm wf_describe_norm(const wf_norm_attributes *attributes, const weft_tensor *x) {
    return (wf_norm){.layout = wf_norm_layout_of(attributes, &x->shape),
                     .dtype = x->dtype,
                     .epsilon = attributes->epsilon,
                     .centred = attributes->kind != WEFT_RMS_NORM,
                     .fixed = attributes->fixed == WF_FIXED_ALWAYS,
                     .rectified = attributes->rectified != 0};
}

/* ---- What both directions share ---- */

static weft_status check_like_x(const char *what, const weft_value *operand, const weft_value *x) {
    return wf_check_norm_operand(what, operand, x, *wf_shape_of(x), wf_dtype_of(x), wf_dtype_of(x));
}

static weft_status infer_shared(weft_infer_context *context) {
    const wf_norm_attributes *attributes = context->attributes;
    weft_value *const *inputs = context->inputs;
    const weft_value *x = inputs[WF_NORM_X];
    WF_TRY(wf_check_norm(attributes, x));
    const weft_dtype dtype = wf_dtype_of(x), wide = wf_compute_dtype(dtype);
    const weft_shape parameter = wf_norm_parameter_shape(attributes, wf_shape_of(x));
    WF_TRY(wf_check_norm_operand("the scale", inputs[WF_NORM_SCALE], x, parameter, dtype, wide));
    WF_TRY(wf_check_norm_operand("the bias", inputs[WF_NORM_BIAS], x, parameter, dtype, wide));
    WF_TRY(wf_check_norm_operand("the statistics", inputs[WF_NORM_STATISTICS], x,
                                 wf_norm_statistics_shape(attributes, wf_shape_of(x)), wide, wide));
    WF_TRY(check_like_x("the residual", inputs[WF_NORM_ADDEND], x));
    const bool has_channels = wf_norm_has_channels(attributes);
    if ((has_channels && inputs[WF_NORM_ADDEND]) || (!has_channels && attributes->rectified))
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "norms over trailing axes fuse only a residual, and the others only a ReLU");
    weft_infer_use(context, WF_NORM_STATISTICS, WEFT_USE_NO_GRADIENT);
    return weft_infer_output(context, 0, dtype, *wf_shape_of(x));
}

/* Each thread may keep its own copy of the workspace in its scratch. */
static wf_cpu_memory cpu_memory(const wf_node *node) {
    const wf_norm norm = wf_describe_norm(node->attributes, &node->inputs[WF_NORM_X]->tensor);
    const size_t bytes = wf_norm_workspace_bytes(&norm, node->op == &wf_norm_backward_op);
    return (wf_cpu_memory){bytes, bytes};
}

static void *data_of(const weft_tensor *tensor) {
    return tensor ? tensor->data : NULL;
}

static wf_norm describe_shared(const weft_compute_context *context) {
    const weft_tensor *const *inputs = context->inputs;
    wf_norm norm = wf_describe_norm(context->attributes, inputs[WF_NORM_X]);
    norm.x = inputs[WF_NORM_X]->data;
    norm.scale = wf_norm_array_of(inputs[WF_NORM_SCALE]);
    norm.bias = wf_norm_array_of(inputs[WF_NORM_BIAS]);
    norm.statistics = data_of(inputs[WF_NORM_STATISTICS]);
    norm.addend = data_of(inputs[WF_NORM_ADDEND]);
    norm.workspace = context->workspace;
    return norm;
}

/* Whether the node's statistics are the same kind in every mode. */
static bool is_resolved(const wf_norm_attributes *attributes) {
    return attributes->fixed == WF_FIXED_NEVER || attributes->fixed == WF_FIXED_ALWAYS;
}

/* The node's attributes, with `fixed` decided for the plan's mode. */
static wf_norm_attributes resolved(const weft_rewrite_context *context) {
    wf_norm_attributes attributes = *(const wf_norm_attributes *)context->attributes;
    /* A norm in a loop saves no statistics, since each trip has other rows. */
    if (context->node->body && attributes.fixed == WF_FIXED_WHEN_CACHED)
        attributes.fixed = WF_FIXED_NEVER;
    attributes.fixed = wf_norm_statistics_are_fixed(attributes.fixed, context->mode)
                           ? WF_FIXED_ALWAYS
                           : WF_FIXED_NEVER;
    return attributes;
}

/* ---- Forward ---- */

/* What the builders never get wrong, but a saved graph might. */
static weft_status check_wiring(const wf_norm_attributes *attributes, weft_value *const *inputs) {
    const weft_value *mean = inputs[WF_NORM_RUNNING_MEAN], *count = inputs[WF_NORM_BATCH_COUNT];
    const bool can_track =
        attributes->kind == WEFT_BATCH_NORM || attributes->kind == WEFT_INSTANCE_NORM;
    const bool given_statistics = inputs[WF_NORM_STATISTICS] != NULL;
    const bool always_fixed = attributes->fixed == WF_FIXED_ALWAYS;
    const bool has_both_or_neither = (mean != NULL) == (inputs[WF_NORM_RUNNING_VARIANCE] != NULL);
    if (given_statistics != always_fixed)
        return wf_fail(WEFT_ERROR_ARGUMENT, "takes statistics only if they are always fixed");
    if (!has_both_or_neither || (mean && !can_track) ||
        (count && (wf_dtype_of(count) != WEFT_I64 || wf_count(wf_shape_of(count)) != 1)))
        return wf_fail(WEFT_ERROR_ARGUMENT, "cannot keep these running statistics");
    return WEFT_OK;
}

static weft_status infer_running(weft_infer_context *context) {
    static const char *const names[] = {"the running mean", "the running variance"};
    const weft_value *x = context->inputs[WF_NORM_X];
    const weft_shape shape = wf_norm_parameter_shape(context->attributes, wf_shape_of(x));
    for (int i = 0; i < 2; i++) {
        WF_TRY(wf_check_norm_operand(names[i], context->inputs[WF_NORM_RUNNING_MEAN + i], x, shape,
                                     WEFT_NO_DTYPE, WEFT_NO_DTYPE));
        weft_infer_use(context, WF_NORM_RUNNING_MEAN + i, WEFT_USE_NO_GRADIENT);
    }
    return WEFT_OK;
}

/* Builds the node again for a plan that recomputes y. The copy is given the statistics that the
 * first node measured, so it needs no reduction. */
static void repeat_forward(const wf_node *node, weft_value **inputs, weft_value **outputs) {
    wf_norm_attributes attributes = *(const wf_norm_attributes *)node->attributes;
    attributes.fixed = WF_FIXED_ALWAYS;
    if (!inputs[WF_NORM_STATISTICS])
        inputs[WF_NORM_STATISTICS] = node->outputs[WF_NORM_MEASURED];
    wf_apply_as_is(node->graph, node->op, (weft_values){inputs, WF_NORM_INPUTS}, &attributes,
                   outputs);
    outputs[WF_NORM_MEASURED] = node->outputs[WF_NORM_MEASURED];
}

static weft_status infer_forward(weft_infer_context *context) {
    WF_TRY(infer_shared(context));
    WF_TRY(check_wiring(context->attributes, context->inputs));
    WF_TRY(infer_running(context));
    const weft_value *x = context->inputs[WF_NORM_X];
    if (!context->inputs[WF_NORM_STATISTICS])
        WF_TRY(weft_infer_output(context, WF_NORM_MEASURED, wf_compute_dtype(wf_dtype_of(x)),
                                 wf_norm_statistics_shape(context->attributes, wf_shape_of(x))));
    context->node->repeat = repeat_forward;
    weft_infer_in_place(context, WF_NORM_Y, WF_NORM_X);
    if (context->inputs[WF_NORM_ADDEND]) {
        WF_TRY(weft_infer_output(context, WF_NORM_SUM, wf_dtype_of(x), *wf_shape_of(x)));
        weft_infer_in_place(context, WF_NORM_SUM, WF_NORM_ADDEND);
        weft_infer_skippable(context, WF_NORM_SUM);
    }
    return WEFT_OK;
}

static weft_status compute_forward(weft_compute_context *context) {
    const weft_tensor *const *outputs = context->outputs;
    wf_norm norm = describe_shared(context);
    norm.y = outputs[WF_NORM_Y]->data;
    if (outputs[WF_NORM_MEASURED])
        norm.statistics = outputs[WF_NORM_MEASURED]->data;
    if (norm.addend)
        norm.sum = outputs[WF_NORM_SUM] ? outputs[WF_NORM_SUM]->data : norm.y;
    wf_cpu_norm(context->cpu, &norm, false);
    return WEFT_OK;
}

/* The statistics of a norm that does not measure them: made from its running statistics if it has
 * any, and otherwise those that an earlier run saved. */
static weft_value *fixed_statistics(weft_rewrite_context *context,
                                    const wf_norm_attributes *attributes) {
    weft_value *const *inputs = context->inputs;
    if (inputs[WF_NORM_RUNNING_MEAN])
        return wf_apply(context->graph, &wf_norm_statistics_op,
                        WEFT_VALUES(inputs[WF_NORM_X], inputs[WF_NORM_RUNNING_MEAN],
                                    inputs[WF_NORM_RUNNING_VARIANCE]),
                        attributes, NULL);
    const weft_value *measured = context->node->outputs[WF_NORM_MEASURED];
    return wf_saved_statistics(context, wf_dtype_of(measured), *wf_shape_of(measured));
}

/* Has the executor remember the statistics just measured: in the running ones, or as they are. */
static weft_status remember(weft_rewrite_context *context, const wf_norm_attributes *attributes) {
    weft_value *const *inputs = context->inputs;
    weft_value *x = inputs[WF_NORM_X], *measured = context->outputs[WF_NORM_MEASURED];
    weft_value *mean = inputs[WF_NORM_RUNNING_MEAN], *variance = inputs[WF_NORM_RUNNING_VARIANCE];
    const wf_norm_layout layout = wf_norm_layout_of(attributes, wf_shape_of(x));
    if ((mean || attributes->kind == WEFT_BATCH_NORM) && wf_norm_set_size(&layout) == 1)
        return wf_fail(WEFT_ERROR_SHAPE,
                       "%s has one value per channel, which has no variance to normalise by: give "
                       "it more, or use running statistics",
                       WF_SHAPE_TEXT(wf_shape_of(x)));
    if (!mean)
        return wf_save_statistics(context, measured);
    if (!weft_value_role(mean) || !weft_value_role(variance))
        return wf_fail(WEFT_ERROR_ARGUMENT, "training updates the running statistics, so they must "
                                            "be variables, or the norm must be frozen");
    /* A norm that is built again as part of a gradient must not count its batch a second time. */
    if (wf_count(wf_shape_of(x)) == 0 || context->node->is_gradient)
        return WEFT_OK;
    const weft_values tracked =
        WEFT_VALUES(x, mean, variance, measured, inputs[WF_NORM_BATCH_COUNT]);
    return wf_rewrite_keep(context,
                           wf_apply(context->graph, &wf_norm_track_op, tracked, attributes, NULL));
}

/* Once the mode is known, a norm either is given fixed statistics, or measures and remembers its
 * own. */
static weft_status specialize_forward(weft_rewrite_context *context) {
    if (wf_keep_channels_last(context) || is_resolved(context->attributes))
        return WEFT_OK;
    const wf_norm_attributes attributes = resolved(context);
    weft_value *inputs[WF_NORM_ADDEND + 1];
    memcpy(inputs, context->inputs, sizeof inputs);
    if (attributes.fixed == WF_FIXED_ALWAYS)
        inputs[WF_NORM_STATISTICS] = fixed_statistics(context, &attributes);
    wf_apply_as_is(context->graph, &wf_norm_op, (weft_values){inputs, WF_LENGTH(inputs)},
                   &attributes, context->outputs);
    WF_TRY(weft_graph_status(context->graph));
    if (attributes.fixed == WF_FIXED_NEVER)
        return remember(context, &attributes);
    context->outputs[WF_NORM_MEASURED] = inputs[WF_NORM_STATISTICS];
    return WEFT_OK;
}

static weft_status differentiate_forward(weft_gradient_context *context) {
    weft_value *const *inputs = context->inputs;
    weft_value *sum = context->outputs[WF_NORM_SUM], *measured = context->outputs[WF_NORM_MEASURED];
    weft_value *gradients[WF_NORM_GRADIENTS];
    wf_apply(context->graph, &wf_norm_backward_op,
             WEFT_VALUES(sum ? sum : inputs[WF_NORM_X], inputs[WF_NORM_SCALE], inputs[WF_NORM_BIAS],
                         measured ? measured : inputs[WF_NORM_STATISTICS],
                         context->upstream[WF_NORM_SUM],
                         weft_gradient_upstream(context, WF_NORM_Y)),
             context->attributes, gradients);
    context->gradients[WF_NORM_X] = context->gradients[WF_NORM_ADDEND] = gradients[WF_NORM_DX];
    context->gradients[WF_NORM_SCALE] = gradients[WF_NORM_DSCALE];
    context->gradients[WF_NORM_BIAS] = gradients[WF_NORM_DBIAS];
    return WEFT_OK;
}

const weft_op wf_norm_op = {
    .name = "norm",
    .min_inputs = 1,
    .max_inputs = WF_NORM_INPUTS,
    .output_count = WF_NORM_OUTPUTS,
    .flags = WF_OP_ONE_FLOAT_TYPE,
    .attributes = wf_norm_attribute_fields,
    .infer_shape = infer_forward,
    .batch = wf_vmap_norm,
    .gradient = differentiate_forward,
    .compute = compute_forward,
    .specialize = specialize_forward,
    .internals = WF_INTERNALS(.cpu_memory = cpu_memory, .fuse = wf_fuse_norm,
                              .one_type_inputs = 1 << WF_NORM_X | 1 << WF_NORM_ADDEND)};

/* ---- Backward ---- */

static weft_status infer_backward(weft_infer_context *context) {
    const wf_norm_attributes *attributes = context->attributes;
    weft_value *const *inputs = context->inputs;
    const weft_value *x = inputs[WF_NORM_X], *scale = inputs[WF_NORM_SCALE];
    const weft_value *bias = inputs[WF_NORM_BIAS];
    if (!inputs[WF_NORM_STATISTICS] || !inputs[WF_NORM_DY])
        return wf_fail(WEFT_ERROR_ARGUMENT, "dy and the statistics cannot be NULL");
    WF_TRY(infer_shared(context));
    WF_TRY(check_like_x("dy", inputs[WF_NORM_DY], x));
    const weft_shape shape = wf_norm_parameter_shape(attributes, wf_shape_of(x));
    const weft_dtype dtype = scale ? wf_dtype_of(scale) : wf_compute_dtype(wf_dtype_of(x));
    WF_TRY(weft_infer_output(context, WF_NORM_DSCALE, dtype, shape));
    WF_TRY(weft_infer_output(context, WF_NORM_DBIAS, bias ? wf_dtype_of(bias) : dtype, shape));
    weft_infer_use(context, WF_NORM_BIAS,
                   attributes->rectified ? WEFT_USE_NO_GRADIENT : WEFT_USE_SHAPE_ONLY);
    weft_infer_in_place(context, WF_NORM_DX, WF_NORM_DY);
    weft_infer_in_place(context, WF_NORM_DX, WF_NORM_X);
    for (int i = 0; i < WF_NORM_GRADIENTS; i++)
        weft_infer_skippable(context, i);
    return WEFT_OK;
}

static weft_status compute_backward(weft_compute_context *context) {
    wf_norm norm = describe_shared(context);
    if (!norm.rectified)
        norm.bias.data = NULL;
    norm.dy = context->inputs[WF_NORM_DY]->data;
    norm.dx = data_of(context->outputs[WF_NORM_DX]);
    norm.dscale = wf_norm_array_of(context->outputs[WF_NORM_DSCALE]);
    norm.dbias = wf_norm_array_of(context->outputs[WF_NORM_DBIAS]);
    wf_cpu_norm(context->cpu, &norm, true);
    return WEFT_OK;
}

static weft_status specialize_backward(weft_rewrite_context *context) {
    if (wf_keep_channels_last(context) || is_resolved(context->attributes))
        return WEFT_OK;
    const wf_norm_attributes attributes = resolved(context);
    wf_apply_as_is(context->graph, &wf_norm_backward_op,
                   (weft_values){context->inputs, WF_NORM_BACKWARD_INPUTS}, &attributes,
                   context->outputs);
    return WEFT_OK;
}

const weft_op wf_norm_backward_op = {
    .name = "norm_backward",
    .min_inputs = 1,
    .max_inputs = WF_NORM_BACKWARD_INPUTS,
    .output_count = WF_NORM_GRADIENTS,
    .attributes = wf_norm_attribute_fields,
    .infer_shape = infer_backward,
    .batch = wf_vmap_norm_backward,
    .compute = compute_backward,
    .decompose = wf_decompose_norm_backward,
    .specialize = specialize_backward,
    .internals = WF_INTERNALS(.cpu_memory = cpu_memory, .fuse = wf_fuse_norm_backward)};

const weft_op *const wf_norm_ops[] = {&wf_norm_op,
                                      &wf_norm_backward_op,
                                      &wf_norm_statistics_op,
                                      &wf_norm_track_op,
                                      &wf_norm_view_op,
                                      &wf_norm_gate_op,
                                      NULL};

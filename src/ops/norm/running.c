/* The nodes between a norm's private statistics and a plain mean and variance. */
#include <string.h>

#include <weft/layout.h>

#include "ops/batching.h"
#include "ops/loop/loop.h"
#include "ops/norm/parts.h"

static weft_status infer_statistics(weft_infer_context *context) {
    static const char *const names[] = {"the mean", "the variance"};
    const wf_norm_attributes *attributes = context->attributes;
    const weft_value *x = context->inputs[WF_MOMENTS_X];
    WF_TRY(wf_check_norm(attributes, x));
    const bool per_channel = attributes->kind == WEFT_INSTANCE_NORM &&
                             wf_shape_of(context->inputs[WF_MOMENTS_VARIANCE])->rank == 1;
    const weft_shape shape = per_channel ? wf_norm_parameter_shape(attributes, wf_shape_of(x))
                                         : wf_norm_mean_shape(attributes, wf_shape_of(x));
    for (int i = 1; i >= 0; i--) {
        WF_TRY(wf_check_norm_operand(names[i], context->inputs[WF_MOMENTS_MEAN + i], x, shape,
                                     WEFT_NO_DTYPE, WEFT_NO_DTYPE));
        weft_infer_use(context, WF_MOMENTS_MEAN + i, WEFT_USE_NO_GRADIENT);
    }
    weft_infer_use(context, WF_MOMENTS_X, WEFT_USE_SHAPE_ONLY);
    return weft_infer_output(context, 0, wf_compute_dtype(wf_dtype_of(x)),
                             wf_norm_statistics_shape(attributes, wf_shape_of(x)));
}

static weft_status compute_statistics(weft_compute_context *context) {
    const weft_tensor *variance = context->inputs[WF_MOMENTS_VARIANCE];
    wf_norm norm = wf_describe_norm(context->attributes, context->inputs[WF_MOMENTS_X]);
    norm.statistics = context->outputs[0]->data;
    wf_norm_adopt_statistics(&norm, wf_norm_array_of(context->inputs[WF_MOMENTS_MEAN]),
                             wf_norm_array_of(variance), wf_count(&variance->shape));
    return WEFT_OK;
}

const weft_op wf_norm_statistics_op = {.name = "norm_statistics",
                                       WF_ONE_OUTPUT_FROM(WF_MOMENTS_VARIANCE + 1),
                                       .attributes = wf_norm_attribute_fields,
                                       .infer_shape = infer_statistics,
                                       .batch = wf_vmap_norm_statistics,
                                       .compute = compute_statistics,
                                       .internals = WF_INTERNALS(.has_shape_free_result = true)};

/* Only a norm builds this, and it has checked the operands. */
static weft_status infer_track(weft_infer_context *context) {
    if (!context->bound)
        return wf_fail(WEFT_ERROR_ARGUMENT, "only a plan can hold this op");
    weft_infer_use(context, WF_MOMENTS_X, WEFT_USE_SHAPE_ONLY);
    weft_infer_use(context, WF_MOMENTS_MEAN, WEFT_USE_UPDATE);
    weft_infer_use(context, WF_MOMENTS_VARIANCE, WEFT_USE_UPDATE);
    weft_infer_use(context, WF_TRACK_COUNT, WEFT_USE_UPDATE);
    return wf_infer_update(context);
}

static void track_batch(const weft_compute_context *context, void *statistics) {
    const wf_norm_attributes *attributes = context->attributes;
    const weft_tensor *const *inputs = context->inputs;
    double weight = attributes->momentum;
    if (inputs[WF_TRACK_COUNT]) {
        int64_t *count = inputs[WF_TRACK_COUNT]->data;
        *count += *count < INT64_MAX;
        if (weight == WEFT_NORM_AVERAGE)
            weight = 1 / (double)wf_max(*count, 1);
    }
    wf_norm norm = wf_describe_norm(attributes, inputs[WF_MOMENTS_X]);
    norm.statistics = statistics;
    wf_norm_track_statistics(&norm, wf_norm_array_of(inputs[WF_MOMENTS_MEAN]),
                             wf_norm_array_of(inputs[WF_MOMENTS_VARIANCE]), weight);
}

static weft_status compute_track(weft_compute_context *context) {
    const weft_tensor *all = context->inputs[WF_TRACK_STATISTICS];
    const weft_tensor *made = context->inputs[WF_TRACK_TRIPS];
    const int64_t trips = made ? wf_count(&made->shape) : 1;
    for (int64_t trip = 0; trip < trips; trip++)
        if (!made || ((const uint8_t *)made->data)[trip])
            track_batch(context,
                        wf_element(all->data, all->dtype, trip * (wf_count(&all->shape) / trips)));
    return WEFT_OK;
}

static weft_value *of_all_trips(weft_graph *graph, const wf_body *body, weft_value *value) {
    weft_value *stacked = wf_loop_stacked(graph, body, value);
    return body->is_reversed ? weft_flip(graph, stacked, 0) : stacked;
}

/* Each trip counts as one batch, as it would if the loop were written out. */
static weft_value *track_after_loop(const wf_node *track) {
    weft_graph *graph = track->graph;
    weft_value *inputs[WF_TRACK_TRIPS + 1];
    memcpy(inputs, track->inputs, sizeof inputs);
    if (!inputs[WF_TRACK_TRIPS])
        inputs[WF_TRACK_TRIPS] = weft_scalar(graph, WEFT_BOOL, 1);
    inputs[WF_TRACK_STATISTICS] = of_all_trips(graph, track->body, inputs[WF_TRACK_STATISTICS]);
    inputs[WF_TRACK_TRIPS] = of_all_trips(graph, track->body, inputs[WF_TRACK_TRIPS]);
    return wf_apply(graph, track->op, (weft_values){inputs, WF_LENGTH(inputs)}, track->attributes,
                    NULL);
}

const weft_op wf_norm_track_op = {.name = "norm_track",
                                  .min_inputs = WF_TRACK_STATISTICS + 1,
                                  .max_inputs = WF_TRACK_TRIPS + 1,
                                  .output_count = 1,
                                  .attributes = wf_norm_attribute_fields,
                                  .infer_shape = infer_track,
                                  .compute = compute_track,
                                  .internals = WF_INTERNALS(.leave_loop = track_after_loop)};

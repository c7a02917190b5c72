/* The public builders of the norm family. */
#include <weft/autodiff.h>
#include <weft/layout.h>

#include "base/options.h"
#include "ops/norm/parts.h"

static int64_t trailing_axes(const weft_norm_options *options, weft_value *const *inputs) {
    const weft_value *parameter =
        inputs[WF_NORM_SCALE] ? inputs[WF_NORM_SCALE] : inputs[WF_NORM_BIAS];
    return options->axes ? options->axes : wf_max(weft_value_shape(parameter).rank, 1);
}

bool wf_read_norm(weft_graph *graph, weft_norm_kind kind, int64_t groups,
                  weft_value *const inputs[WF_NORM_INPUTS], const weft_norm_options *given,
                  weft_norm_options *options, wf_norm_attributes *attributes) {
    *options = (weft_norm_options)WEFT_NORM_DEFAULTS;
    if (!wf_graph_accepts(graph, inputs[WF_NORM_X], "x of a norm"))
        return false;
    if (WF_READ_OPTIONS(options, given))
        return wf_graph_failed(graph);
    if (options->reserved)
        return wf_graph_fail(graph, WEFT_ERROR_ARGUMENT, "a norm's reserved option must be zero");
    *attributes = (wf_norm_attributes){.kind = kind, .groups = groups, .epsilon = options->epsilon};
    if (wf_norm_has_channels(attributes))
        attributes->channels_last = options->channels_last != 0;
    else
        attributes->axes = trailing_axes(options, inputs);
    return true;
}

static weft_value *statistics_from(weft_graph *graph, weft_value *x, weft_value *mean,
                                   weft_value *variance, const wf_norm_attributes *attributes) {
    if (attributes->kind == WEFT_RMS_NORM)
        mean = variance; /* which the node then ignores */
    if (!wf_graph_accepts(graph, variance, "the variance of a norm") ||
        !wf_graph_accepts(graph, mean, "the mean of a norm"))
        return NULL;
    return wf_apply(graph, &wf_norm_statistics_op, WEFT_VALUES(x, mean, variance), attributes,
                    NULL);
}

static weft_status check_running(weft_value *const *inputs, const weft_norm_options *options) {
    const bool tracked = inputs[WF_NORM_RUNNING_MEAN] != NULL;
    if (tracked != (inputs[WF_NORM_RUNNING_VARIANCE] != NULL))
        return wf_fail(WEFT_ERROR_ARGUMENT, "a norm takes both running statistics or neither");
    if (options->frozen && !tracked)
        return wf_fail(WEFT_ERROR_ARGUMENT, "a norm needs running statistics to be frozen");
    const bool averages = options->momentum == WEFT_NORM_AVERAGE && inputs[WF_NORM_BATCH_COUNT];
    if (tracked && !averages && !(options->momentum >= 0 && options->momentum <= 1))
        return wf_fail(WEFT_ERROR_ARGUMENT,
                       "a norm's momentum is from 0 to 1, or for a layer WEFT_NORM_AVERAGE, not %g",
                       options->momentum);
    return WEFT_OK;
}

weft_value *wf_build_norm(weft_graph *graph, weft_norm_kind kind, int64_t groups,
                          weft_value *inputs[WF_NORM_INPUTS], weft_value **sum,
                          const weft_norm_options *given) {
    weft_norm_options options;
    wf_norm_attributes attributes;
    if (!wf_read_norm(graph, kind, groups, inputs, given, &options, &attributes))
        return NULL;
    if ((kind == WEFT_BATCH_NORM || kind == WEFT_INSTANCE_NORM) && check_running(inputs, &options))
        return wf_graph_failed(graph);
    attributes.fixed = WF_FIXED_WHEN_CACHED;
    if (inputs[WF_NORM_RUNNING_MEAN] && options.frozen) {
        attributes.fixed = WF_FIXED_ALWAYS;
        inputs[WF_NORM_STATISTICS] =
            statistics_from(graph, inputs[WF_NORM_X], inputs[WF_NORM_RUNNING_MEAN],
                            inputs[WF_NORM_RUNNING_VARIANCE], &attributes);
    } else if (inputs[WF_NORM_RUNNING_MEAN]) {
        attributes.fixed = WF_FIXED_IN_INFERENCE;
        attributes.momentum = options.momentum;
    }
    weft_value *outputs[WF_NORM_OUTPUTS];
    wf_apply(graph, &wf_norm_op, (weft_values){inputs, WF_NORM_INPUTS}, &attributes, outputs);
    if (sum)
        *sum = outputs[WF_NORM_SUM];
    return outputs[WF_NORM_Y];
}

#define INPUTS(...) ((weft_value *[WF_NORM_INPUTS]){__VA_ARGS__})

weft_value *weft_layer_norm(weft_graph *graph, weft_value *x, weft_value *scale, weft_value *bias,
                            const weft_norm_options *options) {
    return wf_build_norm(graph, WEFT_LAYER_NORM, 0, INPUTS(x, scale, bias), NULL, options);
}

weft_value *weft_rms_norm(weft_graph *graph, weft_value *x, weft_value *scale, weft_value *bias,
                          const weft_norm_options *options) {
    return wf_build_norm(graph, WEFT_RMS_NORM, 0, INPUTS(x, scale, bias), NULL, options);
}

weft_value *weft_group_norm(weft_graph *graph, weft_value *x, int64_t groups, weft_value *scale,
                            weft_value *bias, const weft_norm_options *options) {
    return wf_build_norm(graph, WEFT_GROUP_NORM, groups, INPUTS(x, scale, bias), NULL, options);
}

weft_value *weft_batch_norm(weft_graph *graph, weft_value *x, weft_value *scale, weft_value *bias,
                            weft_value *running_mean, weft_value *running_variance,
                            const weft_norm_options *options) {
    weft_value **inputs =
        INPUTS(x, scale, bias, [WF_NORM_RUNNING_MEAN] = running_mean, running_variance);
    return wf_build_norm(graph, WEFT_BATCH_NORM, 0, inputs, NULL, options);
}

weft_value *weft_instance_norm(weft_graph *graph, weft_value *x, weft_value *scale,
                               weft_value *bias, weft_value *running_mean,
                               weft_value *running_variance, const weft_norm_options *options) {
    weft_value **inputs =
        INPUTS(x, scale, bias, [WF_NORM_RUNNING_MEAN] = running_mean, running_variance);
    return wf_build_norm(graph, WEFT_INSTANCE_NORM, 0, inputs, NULL, options);
}

static weft_value *add_norm(weft_graph *graph, weft_norm_kind kind, weft_value **inputs,
                            weft_value **sum, const weft_norm_options *options) {
    if (sum)
        *sum = NULL;
    if (!wf_graph_accepts(graph, inputs[WF_NORM_ADDEND], "the residual of a norm"))
        return NULL;
    return wf_build_norm(graph, kind, 0, inputs, sum, options);
}

weft_value *weft_add_layer_norm(weft_graph *graph, weft_value *x, weft_value *residual,
                                weft_value *scale, weft_value *bias, weft_value **sum,
                                const weft_norm_options *options) {
    return add_norm(graph, WEFT_LAYER_NORM, INPUTS(x, scale, bias, [WF_NORM_ADDEND] = residual),
                    sum, options);
}

weft_value *weft_add_rms_norm(weft_graph *graph, weft_value *x, weft_value *residual,
                              weft_value *scale, weft_value *bias, weft_value **sum,
                              const weft_norm_options *options) {
    return add_norm(graph, WEFT_RMS_NORM, INPUTS(x, scale, bias, [WF_NORM_ADDEND] = residual), sum,
                    options);
}

static weft_value *read_statistic(weft_graph *graph, weft_value *y, int part) {
    if (!wf_graph_accepts(graph, y, "the result of a norm"))
        return NULL;
    const wf_node *node = y->node;
    if (node->op != &wf_norm_op)
        return wf_graph_fail(graph, WEFT_ERROR_ARGUMENT, "%s is no norm, so it has no statistics",
                             wf_node_label(node).text);
    weft_value *given = node->inputs[WF_NORM_STATISTICS];
    weft_value *statistics = given ? given : node->outputs[WF_NORM_MEASURED];
    return weft_select(graph, weft_stop_gradient(graph, statistics), 0, part);
}

weft_value *weft_norm_mean(weft_graph *graph, weft_value *y) {
    return read_statistic(graph, y, WF_NORM_MEAN);
}

weft_value *weft_norm_variance(weft_graph *graph, weft_value *y) {
    return read_statistic(graph, y, WF_NORM_VARIANCE);
}

/* Fills in the attributes and the statistics of a node that the caller gives them to. */
static void read_direct(weft_graph *graph, weft_norm_kind kind, weft_value **inputs,
                        weft_value *mean, weft_value *variance, const weft_norm_options *given,
                        wf_norm_attributes *attributes) {
    const weft_shape shape = weft_value_shape(variance);
    const int64_t groups = kind != WEFT_GROUP_NORM ? 0 : shape.rank == 2 ? shape.dims[1] : 1;
    weft_norm_options options;
    if (!wf_read_norm(graph, kind, groups, inputs, given, &options, attributes))
        return;
    if (groups == WEFT_ANY)
        (void)wf_graph_fail(graph, WEFT_ERROR_SHAPE,
                            "a GroupNorm's variance, %s, must say how many groups there are",
                            WF_SHAPE_TEXT(&shape));
    attributes->fixed = options.frozen ? WF_FIXED_ALWAYS : WF_FIXED_NEVER;
    inputs[WF_NORM_STATISTICS] =
        statistics_from(graph, inputs[WF_NORM_X], mean, variance, attributes);
}

weft_value *weft_norm_forward(weft_graph *graph, weft_norm_kind kind, weft_value *x,
                              weft_value *scale, weft_value *bias, weft_value *mean,
                              weft_value *variance, const weft_norm_options *options) {
    weft_value **inputs = INPUTS(x, scale, bias);
    wf_norm_attributes attributes = {0};
    read_direct(graph, kind, inputs, mean, variance, options, &attributes);
    attributes.fixed = WF_FIXED_ALWAYS;
    return wf_apply(graph, &wf_norm_op, (weft_values){inputs, WF_NORM_INPUTS}, &attributes, NULL);
}

weft_status weft_norm_backward(weft_graph *graph, weft_norm_kind kind, weft_value *dy,
                               weft_value *x, weft_value *scale, weft_value *mean,
                               weft_value *variance, weft_value *gradients[3],
                               const weft_norm_options *options) {
    if (!gradients)
        (void)wf_graph_fail(graph, WEFT_ERROR_ARGUMENT, "the array for the gradients is NULL");
    weft_value **inputs = INPUTS(x, scale, [WF_NORM_DY] = dy);
    wf_norm_attributes attributes = {0};
    read_direct(graph, kind, inputs, mean, variance, options, &attributes);
    wf_apply(graph, &wf_norm_backward_op, (weft_values){inputs, WF_NORM_BACKWARD_INPUTS},
             &attributes, gradients);
    return weft_graph_status(graph);
}

/* Norms that own their parameters and running statistics, under PyTorch's names. */
#include "nn/layer.h"
#include "ops/norm/parts.h"

/* An option is 0, 1, or WEFT_NORM_USUAL for what PyTorch does by default for this kind of norm. */
static bool is_chosen(int32_t choice, bool usual) {
    return choice == WEFT_NORM_USUAL ? usual : choice != 0;
}

static weft_value *filled(weft_graph *graph, const char *name, weft_role role, weft_dtype dtype,
                          weft_shape shape, double number) {
    if (!wf_shape_is_known(&shape))
        return wf_graph_fail(graph, WEFT_ERROR_SHAPE,
                             "%s (norm): its %s would be %s, but x must fix that shape",
                             wf_graph_scope(graph), name, WF_SHAPE_TEXT(&shape));
    return weft_variable(graph, name, role, dtype, shape,
                         (weft_initializer){.kind = WEFT_INIT_FILL, .a = number});
}

static void add_variables(weft_graph *graph, const wf_norm_attributes *attributes,
                          const weft_norm_options *options, weft_value *inputs[WF_NORM_INPUTS]) {
    const weft_shape shape = wf_norm_parameter_shape(attributes, wf_shape_of(inputs[WF_NORM_X]));
    const weft_dtype wide = wf_compute_dtype(wf_dtype_of(inputs[WF_NORM_X]));
    const weft_dtype dtype = options->parameter_dtype ? options->parameter_dtype : wide;
    const bool batch = attributes->kind == WEFT_BATCH_NORM;
    const bool instance = attributes->kind == WEFT_INSTANCE_NORM;
    if (is_chosen(options->scale, !instance))
        inputs[WF_NORM_SCALE] = filled(graph, "weight", WEFT_PARAMETER, dtype, shape, 1);
    if (is_chosen(options->bias, !instance && attributes->kind != WEFT_RMS_NORM))
        inputs[WF_NORM_BIAS] = filled(graph, "bias", WEFT_PARAMETER, dtype, shape, 0);
    if ((batch || instance) && is_chosen(options->running_statistics, batch)) {
        inputs[WF_NORM_RUNNING_MEAN] = filled(graph, "running_mean", WEFT_BUFFER, wide, shape, 0);
        inputs[WF_NORM_RUNNING_VARIANCE] =
            filled(graph, "running_var", WEFT_BUFFER, wide, shape, 1);
        inputs[WF_NORM_BATCH_COUNT] =
            filled(graph, "num_batches_tracked", WEFT_BUFFER, WEFT_I64, WEFT_SCALAR_SHAPE, 0);
    }
}

static weft_value *layer(weft_graph *graph, const char *name, weft_norm_kind kind, weft_value *x,
                         int64_t groups, const weft_norm_options *given) {
    weft_value *inputs[WF_NORM_INPUTS] = {x};
    weft_norm_options options;
    wf_norm_attributes attributes;
    if (!wf_read_norm(graph, kind, groups, inputs, given, &options, &attributes) ||
        weft_scope_begin(graph, name))
        return NULL;
    if (wf_check_norm(&attributes, x))
        return wf_layer_failed(graph, "norm");
    add_variables(graph, &attributes, &options, inputs);
    weft_value *y = wf_build_norm(graph, kind, groups, inputs, NULL, &options);
    return weft_scope_end(graph) ? NULL : y;
}

weft_value *weft_nn_layer_norm(weft_graph *graph, const char *name, weft_value *x,
                               const weft_norm_options *options) {
    return layer(graph, name, WEFT_LAYER_NORM, x, 0, options);
}

weft_value *weft_nn_rms_norm(weft_graph *graph, const char *name, weft_value *x,
                             const weft_norm_options *options) {
    return layer(graph, name, WEFT_RMS_NORM, x, 0, options);
}

weft_value *weft_nn_group_norm(weft_graph *graph, const char *name, weft_value *x, int64_t groups,
                               const weft_norm_options *options) {
    return layer(graph, name, WEFT_GROUP_NORM, x, groups, options);
}

weft_value *weft_nn_instance_norm(weft_graph *graph, const char *name, weft_value *x,
                                  const weft_norm_options *options) {
    return layer(graph, name, WEFT_INSTANCE_NORM, x, 0, options);
}

weft_value *weft_nn_batch_norm(weft_graph *graph, const char *name, weft_value *x,
                               const weft_norm_options *options) {
    return layer(graph, name, WEFT_BATCH_NORM, x, 0, options);
}

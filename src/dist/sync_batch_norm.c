/* BatchNorm over the batches of all ranks. Only the statistics and two sums cross between ranks;
 * the rest is the ordinary norm's kernels, given those. Both nodes take channels last, which is how
 * a convolution leaves them. */
#include "base/options.h"
#include "dist/moments.h"

enum { X, SCALE, BIAS, RUNNING_MEAN, RUNNING_VARIANCE, BATCHES, FORWARD_INPUTS };
enum { Y, MEASURED, FORWARD_OUTPUTS };
/* The backward node shares the first four, and has an output for each of the first three. */
enum { MOMENTS = RUNNING_MEAN + 1, DY, BACKWARD_INPUTS };
enum { GRADIENTS = 3 };

static weft_norm_options given_statistics(const wf_sync_norm_attributes *attributes) {
    weft_norm_options options = WEFT_NORM_DEFAULTS;
    options.epsilon = attributes->epsilon;
    options.channels_last = options.frozen = 1;
    return options;
}

static weft_value *input(const weft_rewrite_context *context, int index) {
    return weft_rewrite_input(context, index);
}

/* NULL for an absent input. */
static weft_value *input_as(const weft_rewrite_context *context, int index, weft_dtype dtype) {
    weft_value *value = input(context, index);
    return value ? weft_cast(weft_rewrite_graph(context), value, dtype) : NULL;
}

static bool is_training(const weft_rewrite_context *context) {
    return weft_rewrite_mode(context) == WEFT_TRAIN;
}

static bool uses_running_statistics(const weft_rewrite_context *context) {
    return !is_training(context) && input(context, RUNNING_MEAN);
}

static int64_t channels_of(const weft_value *x) {
    const weft_shape shape = weft_value_shape(x);
    return shape.dims[shape.rank - 1];
}

/* ---- Backward ---- */

static weft_status infer_backward(weft_infer_context *context) {
    const weft_value *x = weft_infer_input(context, X);
    for (int i = SCALE; i <= BIAS; i++) {
        const weft_value *parameter = weft_infer_input(context, i);
        WF_TRY(weft_infer_output(context, i, weft_value_dtype(parameter ? parameter : x),
                                 WEFT_SHAPE(channels_of(x))));
    }
    return wf_infer_like_input(context);
}

/* The part of x's gradient that flows through the mean and the variance, to be subtracted:
 *
 *     scale / deviation * (mean(dy) + xhat * mean(dy * xhat))
 *
 * The sums under those means are the gradients of the bias and the scale, over all ranks. */
static weft_value *through_statistics(weft_rewrite_context *context, weft_value *x,
                                      weft_value *const *gradients) {
    weft_graph *g = weft_rewrite_graph(context);
    const weft_norm_options options = given_statistics(weft_rewrite_attributes(context));
    weft_value *moments = input(context, MOMENTS), *scale = input_as(context, SCALE, WEFT_F64);
    weft_value *variance = weft_select(g, moments, 0, WF_ROW_VARIANCE);
    weft_value *count = weft_clamp(g, weft_select(g, moments, 0, WF_ROW_COUNT), 1, 0x1p63);
    weft_value *sums =
        weft_cast(g, weft_stack(g, (weft_values){gradients + SCALE, 2}, 0), WEFT_F64);
    if (is_training(context))
        sums = wf_apply_op(g, &wf_all_reduce_op, WEFT_VALUES(sums), NULL, NULL);
    weft_value *factor =
        weft_div(g, weft_rsqrt(g, weft_add_scalar(g, variance, options.epsilon)), count);
    factor = scale ? weft_mul(g, factor, scale) : factor;
    weft_value *terms = weft_cast(g, weft_mul(g, sums, factor), weft_value_dtype(x));
    return weft_norm_forward(g, WEFT_BATCH_NORM, x, weft_select(g, terms, 0, 0),
                             weft_select(g, terms, 0, 1), weft_select(g, moments, 0, WF_ROW_MEAN),
                             variance, &options);
}

static weft_status specialize_backward(weft_rewrite_context *context) {
    weft_graph *g = weft_rewrite_graph(context);
    const weft_norm_options options = given_statistics(weft_rewrite_attributes(context));
    const weft_dtype wide = wf_wide_dtype(input(context, X));
    weft_value *x = input_as(context, X, wide), *moments = input(context, MOMENTS);
    weft_value *gradients[GRADIENTS];
    WF_TRY(weft_norm_backward(g, WEFT_BATCH_NORM, input_as(context, DY, wide), x,
                              input_as(context, SCALE, wide),
                              weft_select(g, moments, 0, WF_ROW_MEAN),
                              weft_select(g, moments, 0, WF_ROW_VARIANCE), gradients, &options));
    if (!uses_running_statistics(context))
        gradients[X] = weft_sub(g, gradients[X], through_statistics(context, x, gradients));
    for (int i = 0; i < GRADIENTS; i++) {
        const weft_dtype dtype = weft_value_dtype(input(context, input(context, i) ? i : X));
        WF_TRY(weft_rewrite_set(context, i, weft_cast(g, gradients[i], dtype)));
    }
    return WEFT_OK;
}

static const weft_op backward_op = {
    WF_COLLECTIVE_OP("sync_batch_norm_backward", .is_local_in_inference = true),
    .min_inputs = 1,
    .max_inputs = BACKWARD_INPUTS,
    .output_count = GRADIENTS,
    .attributes = wf_sync_norm_fields,
    .infer_shape = infer_backward,
    .specialize = specialize_backward};

/* ---- Forward ---- */

static weft_status infer_forward(weft_infer_context *context) {
    const int64_t channels = channels_of(weft_infer_input(context, X));
    weft_infer_use(context, RUNNING_MEAN, WEFT_USE_NO_GRADIENT);
    weft_infer_use(context, RUNNING_VARIANCE, WEFT_USE_NO_GRADIENT);
    WF_TRY(weft_infer_output(context, MEASURED, WEFT_F64, WEFT_SHAPE(WF_MOMENT_ROWS, channels)));
    return wf_infer_like_input(context);
}

static weft_status keep_assignment(weft_rewrite_context *context, int index, weft_value *value) {
    weft_graph *g = weft_rewrite_graph(context);
    weft_value *variable = input(context, index);
    return weft_rewrite_keep(
        context, weft_assign(g, variable, weft_cast(g, value, weft_value_dtype(variable))));
}

static weft_status measure(weft_rewrite_context *context, weft_value **moments) {
    weft_graph *g = weft_rewrite_graph(context);
    weft_value *x = input_as(context, X, wf_wide_dtype(input(context, X)));
    weft_value *own =
        wf_apply_op(g, &wf_channel_moments_op, WEFT_VALUES(weft_flatten(g, x, 0, -2)), NULL, NULL);
    weft_value *operands[WF_MERGE_OPERANDS] = {0}, *merged[WF_MERGE_OPERANDS] = {0};
    operands[WF_MERGE_MOMENTS] =
        is_training(context) ? wf_apply_op(g, &wf_all_gather_op, WEFT_VALUES(own), NULL, NULL)
                             : weft_unsqueeze(g, own, 0);
    if (input(context, RUNNING_MEAN)) {
        operands[WF_MERGE_RUNNING] =
            weft_stack(g,
                       WEFT_VALUES(input_as(context, RUNNING_MEAN, WEFT_F64),
                                   input_as(context, RUNNING_VARIANCE, WEFT_F64)),
                       0);
        operands[WF_MERGE_BATCHES] = input(context, BATCHES);
    }
    *moments = wf_apply_op(g, &wf_merge_moments_op, (weft_values){operands, WF_MERGE_OPERANDS},
                           weft_rewrite_attributes(context), merged);
    if (!merged[WF_MERGE_RUNNING])
        return weft_graph_status(g);
    for (int i = 0; i < 2; i++)
        WF_TRY(keep_assignment(context, RUNNING_MEAN + i,
                               weft_select(g, merged[WF_MERGE_RUNNING], 0, i)));
    return keep_assignment(context, BATCHES, merged[WF_MERGE_BATCHES]);
}

static weft_status specialize_forward(weft_rewrite_context *context) {
    weft_graph *g = weft_rewrite_graph(context);
    const weft_norm_options options = given_statistics(weft_rewrite_attributes(context));
    weft_value *mean = input(context, RUNNING_MEAN), *variance = input(context, RUNNING_VARIANCE);
    weft_value *moments = NULL;
    if (uses_running_statistics(context)) {
        weft_value *rows = weft_stack(g, WEFT_VALUES(mean, variance, weft_zeros_like(g, mean)), 0);
        moments = weft_cast(g, rows, WEFT_F64);
    } else {
        WF_TRY(measure(context, &moments));
        mean = weft_select(g, moments, 0, WF_ROW_MEAN);
        variance = weft_select(g, moments, 0, WF_ROW_VARIANCE);
    }
    WF_TRY(weft_rewrite_set(context, MEASURED, moments));
    return weft_rewrite_set(context, Y,
                            weft_norm_forward(g, WEFT_BATCH_NORM, input(context, X),
                                              input(context, SCALE), input(context, BIAS), mean,
                                              variance, &options));
}

static weft_status differentiate_forward(weft_gradient_context *context) {
    weft_value *inputs[BACKWARD_INPUTS] = {[MOMENTS] = weft_gradient_output(context, MEASURED),
                                           [DY] = weft_gradient_upstream(context, Y)};
    weft_value *gradients[GRADIENTS] = {0};
    for (int i = X; i <= RUNNING_MEAN; i++)
        inputs[i] = weft_gradient_input(context, i);
    wf_apply_op(weft_gradient_graph(context), &backward_op, (weft_values){inputs, BACKWARD_INPUTS},
                weft_gradient_attributes(context), gradients);
    for (int i = 0; i < GRADIENTS; i++)
        if (weft_gradient_wanted(context, i))
            WF_TRY(weft_gradient_set(context, i, gradients[i]));
    return WEFT_OK;
}

static const weft_op forward_op = {
    WF_COLLECTIVE_OP("sync_batch_norm", .is_local_in_inference = true),
    .min_inputs = 1,
    .max_inputs = FORWARD_INPUTS,
    .output_count = FORWARD_OUTPUTS,
    .attributes = wf_sync_norm_fields,
    .infer_shape = infer_forward,
    .gradient = differentiate_forward,
    .specialize = specialize_forward};

/* ---- The layer ---- */

/* Asks again for the variables that the ordinary layer has just made. */
static void find_variables(weft_graph *g, const weft_norm_options *options, weft_value **inputs) {
    const weft_dtype wide = wf_wide_dtype(inputs[X]);
    const weft_dtype dtype = options->parameter_dtype ? options->parameter_dtype : wide;
    const weft_shape shape = WEFT_SHAPE(channels_of(inputs[X]));
    const weft_initializer unused = weft_init_fill(0);
    weft_sharing_begin(g);
    if (options->scale)
        inputs[SCALE] = weft_parameter(g, "weight", dtype, shape, unused);
    if (options->bias)
        inputs[BIAS] = weft_parameter(g, "bias", dtype, shape, unused);
    if (options->running_statistics) {
        inputs[RUNNING_MEAN] = weft_variable(g, "running_mean", WEFT_BUFFER, wide, shape, unused);
        inputs[RUNNING_VARIANCE] =
            weft_variable(g, "running_var", WEFT_BUFFER, wide, shape, unused);
        inputs[BATCHES] = weft_variable(g, "num_batches_tracked", WEFT_BUFFER, WEFT_I64,
                                        WEFT_SCALAR_SHAPE, unused);
    }
    weft_sharing_end(g);
}

/* The other axes keep their order. */
static weft_value *move_axis(weft_graph *g, weft_value *x, int64_t from, int64_t to) {
    weft_ints order = {weft_value_shape(x).rank, {0}};
    for (int64_t axis = 0, next = 0; axis < order.count; axis++) {
        next += next == from;
        order.items[axis] = axis == to ? from : next++;
    }
    return from == to ? x : weft_permute(g, x, order);
}

weft_value *weft_nn_sync_batch_norm(weft_graph *g, weft_communicator *c, const char *name,
                                    weft_value *x, const weft_norm_options *given) {
    static const weft_op *const ops[] = {&forward_op, &backward_op, &wf_channel_moments_op,
                                         &wf_merge_moments_op, NULL};
    weft_norm_options options = WEFT_NORM_DEFAULTS;
    if (!wf_register_ops(g, c, ops))
        return NULL;
    /* This checks everything and makes the variables. Its node runs only if it is the result. */
    weft_value *ordinary = weft_nn_batch_norm(g, name, x, given);
    if (!ordinary || WF_READ_OPTIONS(&options, given) || c->size == 1 || options.frozen)
        return ordinary;
    const int64_t last = weft_value_shape(x).rank - 1, axis = options.channels_last ? last : 1;
    weft_scope_begin(g, name);
    weft_value *inputs[FORWARD_INPUTS] = {move_axis(g, x, axis, last)};
    if (!inputs[X])
        return NULL;
    find_variables(g, &options, inputs);
    weft_value *y =
        wf_apply_op(g, &forward_op, (weft_values){inputs, FORWARD_INPUTS},
                    &(wf_sync_norm_attributes){options.epsilon, options.momentum}, NULL);
    y = move_axis(g, y, last, axis);
    return weft_scope_end(g) ? NULL : y;
}

/* Shape inference for the convolution ops. */
#include <inttypes.h>

#include "ops/conv/cpu.h"

/* A transposed convolution runs once for each position within a stride (cpu_sweep.h), and compiling
 * visits all of those phases. */
enum { MAX_PHASES = 1 << 16 };

static weft_status check_weight(const weft_shape *weight, int64_t groups) {
    WF_TRY(wf_check_window_number("groups", groups, 1));
    for (int64_t axis = 0; axis < weight->rank; axis++) {
        if (weight->dims[axis] == 0)
            return wf_fail(WEFT_ERROR_SHAPE, "the weight %s is empty", WF_SHAPE_TEXT(weight));
        if (weight->dims[axis] != WEFT_ANY)
            WF_TRY(wf_check_window_number("a dimension of the weight", weight->dims[axis], 1));
    }
    if (weight->dims[0] != WEFT_ANY && weight->dims[0] % groups != 0)
        return wf_fail(WEFT_ERROR_SHAPE,
                       "%" PRId64 " groups do not divide the first dimension of the weight %s",
                       groups, WF_SHAPE_TEXT(weight));
    return WEFT_OK;
}

static weft_status check_operands(const weft_infer_context *context) {
    const wf_conv_attributes *attributes = context->attributes;
    const weft_value *source = context->inputs[WF_CONV_SOURCE];
    const weft_shape *weight = wf_shape_of(context->inputs[WF_CONV_WEIGHT]);
    WF_TRY(wf_check_window(&attributes->window, source));
    const int last = context->inputs[WF_CONV_BIAS] ? WF_CONV_BIAS : WF_CONV_WEIGHT;
    for (int i = WF_CONV_WEIGHT; i <= last; i++)
        if (wf_dtype_of(context->inputs[i]) != wf_dtype_of(source))
            return wf_fail(WEFT_ERROR_DTYPE, "x is %s, but the %s is %s",
                           weft_dtype_name(wf_dtype_of(source)),
                           i == WF_CONV_WEIGHT ? "weight" : "bias",
                           weft_dtype_name(wf_dtype_of(context->inputs[i])));
    if (weight->rank != wf_shape_of(source)->rank)
        return wf_fail(WEFT_ERROR_SHAPE, "x is %s, but the weight %s has another rank",
                       WF_SHAPE_TEXT(wf_shape_of(source)), WF_SHAPE_TEXT(weight));
    return check_weight(weight, attributes->groups);
}

/* The channels that the weight expects of x, or of y. */
static int64_t channels_of(const weft_infer_context *context, bool of_x) {
    const wf_conv_attributes *attributes = context->attributes;
    const int64_t *dims = wf_shape_of(context->inputs[WF_CONV_WEIGHT])->dims;
    if (!of_x)
        return dims[0];
    return dims[1] == WEFT_ANY ? WEFT_ANY : dims[1] * attributes->groups;
}

/* Checks x or y against the weight, and against the source's rank and batch. */
static weft_status check_image(const weft_infer_context *context, const weft_value *image,
                               bool is_x) {
    const wf_conv_attributes *attributes = context->attributes;
    const weft_shape *shape = wf_shape_of(image);
    const weft_shape *source = wf_shape_of(context->inputs[WF_CONV_SOURCE]);
    WF_TRY(wf_check_window(&attributes->window, image));
    if (!wf_dims_match(shape->dims[0], source->dims[0]))
        return wf_fail(WEFT_ERROR_SHAPE, "the batches of %s and %s differ", WF_SHAPE_TEXT(source),
                       WF_SHAPE_TEXT(shape));
    if (!wf_dims_match(shape->dims[wf_channel_axis(&attributes->window)],
                       channels_of(context, is_x)))
        return wf_fail(WEFT_ERROR_SHAPE,
                       "the weight %s in %" PRId64 " group(s) takes %" PRId64
                       " channels, but got %s with channels %s",
                       WF_SHAPE_TEXT(wf_shape_of(context->inputs[WF_CONV_WEIGHT])),
                       attributes->groups, channels_of(context, is_x), WF_SHAPE_TEXT(shape),
                       attributes->window.channels_last ? "last" : "first");
    return WEFT_OK;
}

static weft_status transposed_length(const wf_conv_attributes *attributes, int64_t index,
                                     int64_t kernel, int64_t given, int64_t *length) {
    const int64_t extra = attributes->output_padding.items[index];
    if (attributes->window.padding_rule != WEFT_PADDING_EXPLICIT)
        return wf_fail(WEFT_ERROR_ARGUMENT, "takes explicit padding, and no padding rule");
    const wf_window_axis axis = wf_window_axis_of(&attributes->window, index, kernel, 0, given);
    /* The kernels set this limit, and they never see the depth of a volume. */
    if (index == 0 && attributes->window.stride.count == WEFT_MAX_SPATIAL_AXES)
        WF_TRY(wf_check_window_number("output_padding", extra, 0));
    else if (extra < 0 || extra >= wf_max(axis.stride, axis.dilation))
        return wf_fail(
            WEFT_ERROR_ARGUMENT,
            "output_padding must be from 0 to below the stride or dilation, not %" PRId64, extra);
    *length = WEFT_ANY;
    if (kernel == WEFT_ANY || given == WEFT_ANY)
        return WEFT_OK;
    *length = wf_window_position(&axis, given - 1, kernel - 1) + 1 - axis.after + extra;
    if (*length < 1)
        return wf_fail(WEFT_ERROR_SHAPE, "the padding leaves nothing of spatial axis %" PRId64,
                       index);
    return WEFT_OK;
}

static weft_status result_shape(const weft_infer_context *context, bool transposed,
                                weft_shape *result) {
    const wf_conv_attributes *attributes = context->attributes;
    const wf_window_attributes *window = &attributes->window;
    const weft_value *like = context->inputs[WF_CONV_LIKE];
    if (like) {
        *result = *wf_shape_of(like);
        return check_image(context, like, transposed);
    }
    const int64_t *kernel = wf_shape_of(context->inputs[WF_CONV_WEIGHT])->dims + 2;
    *result = *wf_shape_of(context->inputs[WF_CONV_SOURCE]);
    result->dims[wf_channel_axis(window)] = channels_of(context, transposed);
    for (int64_t i = 0; i < window->stride.count; i++) {
        int64_t *length = &result->dims[wf_first_spatial_axis(window) + i];
        WF_TRY(transposed ? transposed_length(attributes, i, kernel[i], *length, length)
                          : wf_count_windows(window, i, kernel[i], *length, false, length));
    }
    return WEFT_OK;
}

static weft_status check_bias(const weft_value *bias, int64_t channels) {
    if (bias && !wf_shapes_match(wf_shape_of(bias), &WEFT_SHAPE(channels)))
        return wf_fail(WEFT_ERROR_SHAPE, "the bias is %s, but the result's channels are %s",
                       WF_SHAPE_TEXT(wf_shape_of(bias)), WF_SHAPE_TEXT(&WEFT_SHAPE(channels)));
    return WEFT_OK;
}

static double padded_length(const wf_window_axis *axis) {
    return (double)axis->input + (double)axis->output * (double)axis->stride +
           (double)wf_window_extent(axis);
}

static weft_status check_bound_sizes(weft_infer_context *context, const wf_conv *conv,
                                     wf_conv_pass pass) {
    const wf_window *window = &conv->window;
    const double most_floats = (double)wf_max(1, window->batch) * padded_length(&window->rows) *
                               padded_length(&window->columns) *
                               (double)(window->channels + conv->y_channels);
    const int64_t phases = wf_min(window->rows.stride, window->rows.input) *
                           wf_min(window->columns.stride, window->columns.input);
    if (most_floats > 0x1p56)
        return wf_fail(WEFT_ERROR_SHAPE, "the stride, padding or dilation is too large");
    if (pass == WF_CONV_TRANSPOSE && phases > MAX_PHASES)
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "the product of the strides may be at most %d, not %" PRId64, MAX_PHASES,
                       phases);
    const weft_value *packed = pass == WF_CONV_WEIGHTS ? NULL : context->inputs[WF_CONV_PACKED];
    if (packed && (wf_dtype_of(packed) != WEFT_F32 || wf_conv_suits_patches(conv, pass) ||
                   wf_dtype_of(context->inputs[WF_CONV_SOURCE]) == WEFT_F64 ||
                   wf_count(wf_shape_of(packed)) != wf_conv_packed_count(conv, pass)))
        return wf_fail(WEFT_ERROR_SHAPE, "the packed weights are for another convolution");
    return WEFT_OK;
}

weft_status wf_infer_conv(weft_infer_context *context, wf_conv_pass pass) {
    weft_value *const *inputs = context->inputs;
    const weft_shape *source = wf_shape_of(inputs[WF_CONV_SOURCE]);
    const weft_shape *weight = wf_shape_of(inputs[WF_CONV_WEIGHT]);
    const bool transposed = pass == WF_CONV_TRANSPOSE;
    WF_TRY(check_operands(context));
    WF_TRY(check_image(context, inputs[WF_CONV_SOURCE], !transposed));
    weft_shape other;
    if (pass == WF_CONV_WEIGHTS) {
        other = *wf_shape_of(inputs[WF_CONV_Y]);
        WF_TRY(check_image(context, inputs[WF_CONV_Y], false));
    } else {
        WF_TRY(result_shape(context, transposed, &other));
        WF_TRY(check_bias(inputs[WF_CONV_BIAS], channels_of(context, transposed)));
        weft_infer_use(context, WF_CONV_LIKE, WEFT_USE_SHAPE_ONLY | WEFT_USE_NO_GRADIENT);
        weft_infer_use(context, WF_CONV_PACKED, WEFT_USE_NO_GRADIENT);
    }
    if (pass == WF_CONV_WEIGHTS)
        weft_infer_use(context, WF_CONV_WEIGHT, WEFT_USE_SHAPE_ONLY | WEFT_USE_NO_GRADIENT);
    else if (context->bound && inputs[WF_CONV_PACKED])
        weft_infer_use(context, WF_CONV_WEIGHT, WEFT_USE_SHAPE_ONLY);
    WF_TRY(weft_infer_output(context, 0, wf_dtype_of(inputs[WF_CONV_SOURCE]),
                             pass == WF_CONV_WEIGHTS ? *weight : other));
    if (!context->bound || source->rank == 2 + WEFT_MAX_SPATIAL_AXES) /* see volume.c */
        return WEFT_OK;
    const wf_conv conv = wf_cpu_conv_of_node(context->node, pass);
    const int64_t per_element = wf_count_between(weight, 1, weight->rank);
    weft_infer_flops(context,
                     2 * (double)wf_count(transposed ? source : &other) * (double)per_element);
    return check_bound_sizes(context, &conv, pass);
}

weft_status wf_infer_conv_pack(weft_infer_context *context) {
    const wf_conv_pack_attributes *attributes = context->attributes;
    const weft_shape *weight = wf_shape_of(context->inputs[0]);
    if (wf_dtype_of(context->inputs[0]) != WEFT_F32 || weight->rank < 3 || weight->rank > 4 ||
        !wf_shape_is_known(weight) ||
        (attributes->pass != WF_CONV_FORWARD && attributes->pass != WF_CONV_TRANSPOSE))
        return wf_fail(WEFT_ERROR_ARGUMENT, "needs f32 weights of a known shape, and their pass");
    WF_TRY(check_weight(weight, attributes->groups));
    const wf_conv conv = wf_conv_of_weight(weight, attributes);
    if (conv.winograd &&
        (conv.groups != 1 || conv.window.rows.kernel != 3 || conv.window.columns.kernel != 3))
        return wf_fail(WEFT_ERROR_ARGUMENT, "Winograd's form is for 3x3 kernels in one group");
    return weft_infer_output(
        context, 0, WEFT_F32,
        WEFT_SHAPE(wf_conv_packed_count(&conv, (wf_conv_pass)attributes->pass)));
}

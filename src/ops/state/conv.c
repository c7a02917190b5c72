/* The op "stream_conv", which conv.h defines, and its builder. */
#include "ops/state/conv.h"

#include <inttypes.h>

#include <weft/elementwise.h>

#include "ops/layout/layout.h"
#include "ops/registry.h"
#include "ops/window/window.h"

typedef struct stream_attributes {
    int64_t dilation, groups, channels_last;
} stream_attributes;

static int64_t time_axis(const stream_attributes *a) {
    return a->channels_last ? 1 : 2;
}

static weft_status check_shapes(const weft_value *x, const weft_value *weight,
                                const stream_attributes *a) {
    const int64_t *dims = wf_shape_of(weight)->dims;
    if (wf_rank_of(x) != 3 || wf_rank_of(weight) != 3 || dims[0] < 1 || dims[1] < 1 || dims[2] < 1)
        return wf_fail(WEFT_ERROR_SHAPE,
                       "a stream needs one spatial axis and a weight of a known shape, but x is %s "
                       "and the weight %s",
                       WF_SHAPE_TEXT(wf_shape_of(x)), WF_SHAPE_TEXT(wf_shape_of(weight)));
    WF_TRY(wf_check_window_number("dilation", a->dilation, 1));
    WF_TRY(wf_check_window_number("the number of taps", dims[2], 1));
    if (a->groups < 1 || dims[0] % a->groups ||
        !wf_dims_match(wf_length_of(x, 3 - time_axis(a)), dims[1] * a->groups))
        return wf_fail(WEFT_ERROR_SHAPE,
                       "the weight %s in %" PRId64 " group(s) does not suit %s with channels %s",
                       WF_SHAPE_TEXT(wf_shape_of(weight)), a->groups, WF_SHAPE_TEXT(wf_shape_of(x)),
                       a->channels_last ? "last" : "first");
    return WEFT_OK;
}

/* Mixed precision cannot cast this op's inputs, as the ring is one of them. So the op takes f32
 * parameters with any x that is computed in f32, and casts them itself. */
static weft_status check_types(const weft_value *x, const weft_value *weight,
                               const weft_value *bias) {
    const weft_dtype dtype = wf_dtype_of(weight);
    if (!wf_is_float(wf_dtype_of(x)))
        return wf_fail(WEFT_ERROR_DTYPE, "x must be floating-point, not %s",
                       weft_dtype_name(wf_dtype_of(x)));
    if (dtype != wf_compute_dtype(wf_dtype_of(x)))
        WF_TRY(wf_check_same_dtype(x, weight));
    return bias ? wf_check_operand("the bias", bias, dtype, WEFT_SHAPE(wf_length_of(weight, 0)))
                : WEFT_OK;
}

static weft_status infer(weft_infer_context *context) {
    const stream_attributes *a = context->attributes;
    const weft_value *x = context->inputs[WF_RING_BLOCK];
    const weft_value *weight = context->inputs[WF_STREAM_WEIGHT];
    WF_TRY(check_shapes(x, weight, a));
    WF_TRY(check_types(x, weight, context->inputs[WF_STREAM_BIAS]));
    WF_TRY(wf_infer_ring(context, time_axis(a)));
    if (wf_length_of(context->inputs[WF_RING], 0) != (wf_length_of(weight, 2) - 1) * a->dilation)
        return wf_fail(WEFT_ERROR_SHAPE, "the delay line does not span the kernel");
    weft_shape shape = *wf_shape_of(x);
    shape.dims[3 - time_axis(a)] = wf_length_of(weight, 0);
    return weft_infer_output(context, 0, wf_dtype_of(x), shape);
}

/* Swaps between the node's own layout and channels-last, in either direction. */
static weft_value *swap_layout(const weft_rewrite_context *context, weft_value *value) {
    const stream_attributes *a = context->attributes;
    return a->channels_last ? value : weft_transpose(context->graph, value, 1, 2);
}

/* A plain convolution of old rows followed by the block. A block of n rows, where n is less than
 * the dilation, reads only n old rows for each tap. Those runs are placed side by side, and so are
 * n apart. The work therefore does not grow with the dilation. */
static weft_status decompose(weft_rewrite_context *context) {
    const stream_attributes *a = context->attributes;
    weft_graph *graph = context->graph;
    weft_value *x = swap_layout(context, context->inputs[WF_RING_BLOCK]);
    weft_value *weight = context->inputs[WF_STREAM_WEIGHT], *bias = context->inputs[WF_STREAM_BIAS];
    const int64_t count = wf_length_of(x, 1), taps = wf_length_of(weight, 2);
    weft_conv_options options = WEFT_CONV_DEFAULTS;
    options.dilation[0] = count < 1 ? a->dilation : wf_min(count, a->dilation);
    options.groups = a->groups;
    options.channels_last = 1;
    const wf_ring_read_attributes old_rows = {taps - 1, options.dilation[0], a->dilation};
    weft_value *stream = weft_concat(graph, WEFT_VALUES(wf_read_ring(context, old_rows, 1), x), 1);
    const weft_dtype dtype = weft_value_dtype(x);
    weft_value *y = weft_conv(graph, stream, weft_cast(graph, weight, dtype),
                              bias ? weft_cast(graph, bias, dtype) : NULL, &options);
    return wf_replace_with(context, swap_layout(context, y));
}

static weft_status specialize(weft_rewrite_context *context) {
    const stream_attributes *a = context->attributes;
    const weft_tensor *y = &context->node->outputs[0]->tensor;
    weft_graph *graph = context->graph;
    if (wf_count(&y->shape) == 0) /* an empty block, which a plain convolution would refuse */
        return wf_replace_with(context,
                               weft_expand(graph, weft_scalar(graph, y->dtype, 0), y->shape));
    if (y->dtype != WEFT_F32 || a->groups != 1)
        return WEFT_OK;
    weft_value *x = swap_layout(context, context->inputs[WF_RING_BLOCK]);
    weft_value *direct = x ? wf_ring_conv(context, x, a->dilation) : NULL;
    return wf_replace_with(context, direct ? swap_layout(context, direct) : NULL);
}

static const weft_op stream_conv_op = {
    .name = "stream_conv",
    .min_inputs = WF_STREAM_BIAS,
    .max_inputs = WF_STREAM_INPUTS,
    .output_count = 1,
    .flags = WF_OP_STORED,
    .attributes = WF_ATTRIBUTES(stream_attributes, dilation, groups, channels_last),
    .infer_shape = infer,
    .decompose = decompose,
    .specialize = specialize};

const weft_op *const wf_stream_conv_ops[] = {&stream_conv_op, NULL};

static weft_status check_options(const weft_conv_options *options) {
    if (options->stride[0] != 1 || options->padding[0] || options->padding_end[0] > 0 ||
        options->output_padding[0])
        return wf_fail(WEFT_ERROR_ARGUMENT,
                       "WEFT_PADDING_STREAM takes a stride of 1, and no other padding");
    return WEFT_OK;
}

weft_value *wf_stream_conv(weft_graph *graph, const char *name, weft_value *x, weft_value *weight,
                           weft_value *bias, const weft_conv_options *options) {
    if (!wf_graph_accepts(graph, x, "x of conv") ||
        !wf_graph_accepts(graph, weight, "the weight of conv"))
        return NULL;
    const stream_attributes a = {options->dilation[0], options->groups,
                                 options->channels_last != 0};
    if (check_options(options) || check_shapes(x, weight, &a))
        return wf_builder_failed(graph, "conv");
    const int64_t span = (wf_length_of(weight, 2) - 1) * a.dilation;
    if (span == 0) { /* one tap needs no past */
        weft_conv_options plain = *options;
        plain.padding_rule = WEFT_PADDING_EXPLICIT;
        return weft_conv(graph, x, weight, bias, &plain);
    }
    if (graph->precision && wf_compute_dtype(wf_dtype_of(x)) == WEFT_F32)
        x = weft_cast(graph, x, graph->precision);
    const wf_ring ring = wf_add_delay_line(graph, name, x, time_axis(&a), span);
    return wf_apply(graph, &stream_conv_op,
                    WEFT_VALUES(ring.elements, ring.position, x, weight, bias), &a, NULL);
}

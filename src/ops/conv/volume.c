/* Convolution over three axes, as one over two. The depth of y joins the batch, and the kernel's
 * depth joins the channels:
 *
 *     x       [batch, in, depth, ...]         ->  [batch * windows, in * taps, ...]
 *     weight  [out, in / groups, taps, ...]   ->  [out, in / groups * taps, ...]
 *     y       [batch, out, windows, ...]      ->  [batch * windows, out, ...]
 *
 * where `windows` is the depth of y, and each window gets its own copy of the `taps` planes of x
 * that it covers. This happens when a node is bound, so every length is known. */
#include <weft/autodiff.h>
#include <weft/elementwise.h>
#include <weft/indexing.h>

#include "ops/conv/conv.h"
#include "ops/indexing/support.h"

enum { BATCH, CHANNELS, DEPTH, VOLUME_RANK = 5 };

static weft_ints without_first(weft_ints list) {
    return WEFT_INTS(list.items[1], list.items[2]);
}

static wf_conv_attributes for_planes(const wf_conv_attributes *volume) {
    const wf_window_attributes *w = &volume->window;
    return (wf_conv_attributes){{without_first(w->stride), without_first(w->padding),
                                 without_first(w->padding_end), without_first(w->dilation),
                                 w->padding_rule, .channels_last = false},
                                without_first(volume->output_padding),
                                volume->groups};
}

static double padded_position(const void *argument, int64_t i) {
    const wf_window_axis *depth = argument;
    return (double)(wf_window_position(depth, i / depth->kernel, i % depth->kernel) +
                    depth->before);
}

/* [windows, taps]: where each tap of each window lies in the padded depth of x. */
static weft_value *tap_positions(weft_graph *g, const wf_window_axis *depth) {
    return weft_reshape(
        g, wf_tabulate(g, WEFT_I64, depth->output * depth->kernel, padded_position, depth),
        WEFT_SHAPE(depth->output, depth->kernel));
}

static weft_value *pad_depth(weft_graph *g, weft_value *x, int64_t before, int64_t after) {
    return before || after ? weft_pad(g, x, WEFT_INTS(before, 0, 0), WEFT_INTS(after, 0, 0), NULL)
                           : x;
}

static weft_value *y_to_planes(weft_graph *g, weft_value *y) {
    return weft_flatten(g, weft_transpose(g, y, CHANNELS, DEPTH), 0, 1);
}

static weft_value *planes_to_y(weft_graph *g, weft_value *planes, int64_t batch, int64_t windows) {
    return weft_transpose(g, weft_unflatten(g, planes, 0, WEFT_SHAPE(batch, windows)), CHANNELS,
                          DEPTH);
}

static weft_value *x_to_planes(weft_graph *g, weft_value *x, const wf_window_axis *depth) {
    weft_value *padded = pad_depth(g, x, depth->before, depth->after);
    weft_value *copies = weft_index_select(g, padded, DEPTH, tap_positions(g, depth));
    return weft_flatten(g, y_to_planes(g, copies), 1, 2);
}

/* The transpose of x_to_planes(): it adds up the copies of each plane. `x` gives only a shape. */
static weft_value *planes_to_x(weft_graph *g, weft_value *planes, weft_value *x,
                               const wf_window_axis *depth) {
    planes = weft_unflatten(g, planes, 1, WEFT_SHAPE(wf_length_of(x, CHANNELS), depth->kernel));
    weft_value *copies = planes_to_y(g, planes, wf_length_of(x, BATCH), depth->output);
    weft_value *zeros = weft_zeros_like(g, pad_depth(g, x, depth->before, depth->after));
    weft_value *padded = weft_index_add(g, zeros, DEPTH, tap_positions(g, depth), copies);
    return weft_slice(g, padded, DEPTH, depth->before, depth->before + depth->input, 1);
}

/* All three operands are channels-first. The one that the pass computes gives only its shape. */
static weft_value *by_planes(const weft_rewrite_context *context, wf_conv_pass pass, weft_value *x,
                             weft_value *weight, weft_value *y) {
    weft_graph *g = context->graph;
    const weft_op *op = context->node->op;
    const wf_conv_attributes *attributes = context->attributes, planar = for_planes(attributes);
    const wf_window_axis depth =
        wf_window_axis_of(&attributes->window, 0, wf_length_of(weight, DEPTH),
                          wf_length_of(x, DEPTH), wf_length_of(y, DEPTH));
    weft_value *x_planes = x_to_planes(g, x, &depth), *y_planes = y_to_planes(g, y);
    weft_value *kernels = weft_flatten(g, weight, 1, 2), *bias = context->inputs[WF_CONV_BIAS];
    if (pass == WF_CONV_WEIGHTS) {
        kernels = wf_apply(g, op, WEFT_VALUES(x_planes, kernels, y_planes), &planar, NULL);
        return weft_reshape_like(g, kernels, weight);
    }
    if (pass == WF_CONV_FORWARD) {
        y_planes = wf_apply(g, op, WEFT_VALUES(x_planes, kernels, bias, y_planes), &planar, NULL);
        return planes_to_y(g, y_planes, wf_length_of(y, BATCH), depth.output);
    }
    x_planes = wf_apply(g, op, WEFT_VALUES(y_planes, kernels, NULL, x_planes), &planar, NULL);
    x = planes_to_x(g, x_planes, x, &depth);
    return bias ? weft_add(g, x, wf_lay_along(g, bias, CHANNELS, VOLUME_RANK)) : x;
}

weft_value *wf_conv_by_planes(const weft_rewrite_context *context, wf_conv_pass pass) {
    weft_graph *g = context->graph;
    const wf_conv_attributes *attributes = context->attributes;
    const weft_value *result = context->node->outputs[0];
    weft_value *source = context->inputs[WF_CONV_SOURCE], *weight = context->inputs[WF_CONV_WEIGHT];
    weft_value *other = pass == WF_CONV_WEIGHTS
                            ? context->inputs[WF_CONV_Y]
                            : weft_expand(g, wf_zero_for(g, result), *wf_shape_of(result));
    const bool channels_last = attributes->window.channels_last;
    source = channels_last ? wf_to_channels_first(g, source) : source;
    other = channels_last ? wf_to_channels_first(g, other) : other;
    if (weft_graph_status(g))
        return NULL;
    weft_value *computed = pass == WF_CONV_TRANSPOSE
                               ? by_planes(context, pass, other, weight, source)
                               : by_planes(context, pass, source, weight, other);
    return channels_last && pass != WF_CONV_WEIGHTS ? wf_to_channels_last(g, computed) : computed;
}

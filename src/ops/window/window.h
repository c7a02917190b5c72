/* The geometry and the attributes of a window that slides over images, which convolution and
 * pooling share. A tap is one position within the window. Along each axis, tap t of output i lies
 * on input position
 *
 *     i * stride - before + t * dilation
 *
 * and a position outside the input is padding. One spatial axis is an image of one row.
 *
 * In a bound graph every such node is channels-last. A channels-first one is rebuilt between two
 * permuted views, which cancel where one such node feeds another. shapes.c has the checks. */
#ifndef WF_OPS_WINDOW_WINDOW_H
#define WF_OPS_WINDOW_WINDOW_H

#include <weft/conv.h>

#include "base/arithmetic.h"
#include "graph/op.h"

typedef struct wf_window_axis {
    int64_t input, output; /* lengths */
    int64_t kernel, stride, dilation;
    int64_t before, after; /* padding */
} wf_window_axis;

typedef struct wf_window {
    int64_t batch, channels; /* of the input */
    wf_window_axis rows, columns;
} wf_window;

typedef struct wf_span {
    int64_t begin, end;
} wf_span;

/* A pixel's place in a batch of images. */
typedef struct wf_pixel {
    int64_t image, row, column;
} wf_pixel;

/* Pixels are numbered through the whole batch. x is the side that the window slides over, and y the
 * side with one pixel per window. */
WF_INLINE wf_pixel wf_x_pixel(const wf_window *window, int64_t number) {
    const int64_t rows = window->rows.input, columns = window->columns.input;
    const wf_pixel at = {number / columns / rows, number / columns % rows, number % columns};
    return at;
}

WF_INLINE wf_pixel wf_y_pixel(const wf_window *window, int64_t number) {
    const int64_t rows = window->rows.output, columns = window->columns.output;
    const wf_pixel at = {number / columns / rows, number / columns % rows, number % columns};
    return at;
}

/* The distance that a window covers, from its first tap to its last. */
WF_INLINE int64_t wf_window_extent(const wf_window_axis *axis) {
    return (axis->kernel - 1) * axis->dilation + 1;
}

/* The input position under a tap of an output's window. It may lie in the padding. */
WF_INLINE int64_t wf_window_position(const wf_window_axis *axis, int64_t output, int64_t tap) {
    return output * axis->stride - axis->before + tap * axis->dilation;
}

/* The taps of an output's window whose positions are in [low, high). */
WF_INLINE wf_span wf_taps_between(const wf_window_axis *axis, int64_t output, int64_t low,
                                  int64_t high) {
    const int64_t start = wf_window_position(axis, output, 0);
    wf_span taps = {0, axis->kernel};
    if (start < low)
        taps.begin = wf_min(axis->kernel, wf_divide_up(low - start, axis->dilation));
    if (start + wf_window_extent(axis) > high)
        taps.end = wf_max(taps.begin, wf_divide_up(high - start, axis->dilation));
    return taps;
}

WF_INLINE wf_span wf_taps_inside(const wf_window_axis *axis, int64_t output) {
    return wf_taps_between(axis, output, 0, axis->input);
}

/* The outputs whose windows span an input position. With dilation, some may step over it. */
WF_INLINE wf_span wf_outputs_over(const wf_window_axis *axis, int64_t position) {
    const int64_t padded = position + axis->before;
    const wf_span outputs = {
        wf_divide_up(wf_max(0, padded - wf_window_extent(axis) + 1), axis->stride),
        wf_min(axis->output, padded / axis->stride + 1)};
    return outputs;
}

/* For one of wf_outputs_over(): the tap that is on the position, or -1. */
WF_INLINE int64_t wf_tap_on(const wf_window_axis *axis, int64_t output, int64_t position) {
    const int64_t distance = position - wf_window_position(axis, output, 0);
    if (axis->dilation == 1)
        return distance;
    return distance % axis->dilation == 0 ? distance / axis->dilation : -1;
}

/* This axis's factor in the divisor of an average. */
WF_INLINE int64_t wf_averaged_taps(const wf_window_axis *axis, int64_t output, int count_padding) {
    const wf_span taps =
        count_padding ? wf_taps_between(axis, output, -axis->before, axis->input + axis->after)
                      : wf_taps_inside(axis, output);
    return wf_max(1, taps.end - taps.begin);
}

/* Each list has one item per spatial axis. */
typedef struct wf_window_attributes {
    weft_ints stride, padding, padding_end, dilation;
    int64_t padding_rule; /* a weft_padding_rule */
    int64_t channels_last;
} wf_window_attributes;

/* For an attribute struct whose first field is a wf_window_attributes. */
#define WF_WINDOW_ATTRIBUTES                                                                       \
    WF_FIELDS(wf_window_attributes, stride, padding, padding_end, dilation, padding_rule,          \
              channels_last)

WF_INLINE int64_t wf_channel_axis(const wf_window_attributes *window) {
    return window->channels_last ? window->stride.count + 1 : 1;
}

WF_INLINE int64_t wf_first_spatial_axis(const wf_window_attributes *window) {
    return window->channels_last ? 1 : 2;
}

/* Spatial axis `index`, with its padding settled. */
WF_INLINE wf_window_axis wf_window_axis_of(const wf_window_attributes *window, int64_t index,
                                           int64_t kernel, int64_t input, int64_t output) {
    wf_window_axis axis = {input,
                           output,
                           kernel,
                           window->stride.items[index],
                           window->dilation.items[index],
                           window->padding.items[index],
                           window->padding_end.items[index]};
    if (window->padding_rule != WEFT_PADDING_EXPLICIT) {
        const int64_t travel = (wf_divide_up(input, axis.stride) - 1) * axis.stride;
        const int64_t total = wf_max(0, travel + wf_window_extent(&axis) - input);
        axis.before = window->padding_rule == WEFT_PADDING_SAME ? total / 2 : total - total / 2;
        axis.after = total - axis.before;
    }
    return axis;
}

/* The window that slides over x to give y. `kernel` has one item per spatial axis. */
WF_INLINE wf_window wf_window_of(const wf_window_attributes *window, const int64_t *kernel,
                                 const weft_shape *x, const weft_shape *y) {
    const int64_t first = wf_first_spatial_axis(window), last = window->stride.count - 1;
    wf_window result = {x->dims[0],
                        x->dims[wf_channel_axis(window)],
                        {1, 1, 1, 1, 1, 0, 0},
                        wf_window_axis_of(window, last, kernel[last], x->dims[first + last],
                                          y->dims[first + last])};
    if (last > 0)
        result.rows = wf_window_axis_of(window, 0, kernel[0], x->dims[first], y->dims[first]);
    return result;
}

/* ---- For builders ---- */

/* The first `axes` entries of a per-axis option, as far as it has them. Where one is `unset`, the
 * entry of `fallback` stands in, unless that is NULL. */
weft_ints wf_per_axis(int64_t axes, const int64_t *option, int64_t unset, const int64_t *fallback);

/* ---- For infer_shape ---- */

/* Checks the attributes, and that x is a float image with as many spatial axes as they have. */
weft_status wf_check_window(const wf_window_attributes *window, const weft_value *x);

/* Refuses a number outside [least, a limit that keeps the geometry's arithmetic in range]. */
weft_status wf_check_window_number(const char *name, int64_t number, int64_t least);

/* How many windows fit along spatial axis `index`; WEFT_ANY if the kernel or the input is. */
weft_status wf_count_windows(const wf_window_attributes *window, int64_t index, int64_t kernel,
                             int64_t input, bool ceil_mode, int64_t *count);

/* ---- For specialize ---- */

/* Views of an image in the other layout. NULL stays NULL. */
weft_value *wf_to_channels_last(weft_graph *graph, weft_value *x);
weft_value *wf_to_channels_first(weft_graph *graph, weft_value *x);

#endif

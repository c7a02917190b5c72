/* The geometry of a window that slides over channels-last images. One spatial axis is an image of
 * one row. */
#ifndef WF_OPS_WINDOW_WINDOW_H
#define WF_OPS_WINDOW_WINDOW_H

#include "base/arithmetic.h"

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

#endif

/* Pooling over three axes. Maxima and means separate by axis, so a volume is pooled plane by plane
 * and then in depth:
 *
 *     [batch, channels * depth, height, width]     ->  [batch, channels * depth, rows, columns]
 *     [batch, channels, depth, rows * columns]     ->  [batch, channels, planes, rows * columns]
 *
 * In that order the gradient still goes to the first of equal maxima, or to the last NaN. */
#include "ops/dynamic/dynamic.h"
#include "ops/pooling/pooling.h"
#include "ops/widened.h"

/* Two items of a list for three axes: those of the planes, or that of the depth and `neutral`. */
static weft_ints pair_from(weft_ints list, bool in_depth, int64_t neutral) {
    if (list.count == 0)
        return list;
    return in_depth ? WEFT_INTS(list.items[0], neutral) : WEFT_INTS(list.items[1], list.items[2]);
}

static weft_value *pool_two_axes(weft_graph *graph, const weft_op *op, weft_value *x,
                                 const wf_pooling_attributes *volume, bool in_depth) {
    const wf_window_attributes *w = &volume->window;
    const wf_pooling_attributes planar = {
        {pair_from(w->stride, in_depth, 1), pair_from(w->padding, in_depth, 0),
         pair_from(w->padding_end, in_depth, 0), pair_from(w->dilation, in_depth, 1),
         w->padding_rule, .channels_last = false},
        pair_from(volume->kernel, in_depth, 1),
        volume->ceil_mode,
        volume->count_include_pad};
    const int64_t joined = in_depth ? 3 : 1;
    weft_value *flat = weft_flatten(graph, x, joined, joined + 1);
    return wf_unflatten_like(graph, wf_apply(graph, op, WEFT_VALUES(flat), &planar, NULL), joined,
                             x);
}

weft_value *wf_pool_volume(weft_graph *graph, const weft_op *op, weft_value *x,
                           const wf_pooling_attributes *attributes) {
    const bool channels_last = attributes->window.channels_last;
    weft_value *y = wf_widened(graph, channels_last ? wf_to_channels_first(graph, x) : x);
    y = pool_two_axes(graph, op, y, attributes, false);
    y = pool_two_axes(graph, op, y, attributes, true);
    y = weft_cast(graph, y, wf_dtype_of(x));
    return channels_last ? wf_to_channels_last(graph, y) : y;
}

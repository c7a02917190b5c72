/* Sliding windows along an axis, for every device.
 *
 * The op "unfold" views x [..., length, ...] as y [..., windows, size, ...], where
 * y[..., w, k, ...] = x[..., w * step + k, ...]. weft_unfold() then moves k to the last axis.
 * "unfold_backward" takes dy and x, and adds each window of dy back where it came from. */
#ifndef WF_OPS_LAYOUT_UNFOLD_H
#define WF_OPS_LAYOUT_UNFOLD_H

#include "graph/op.h"

typedef struct wf_unfold_attributes {
    int64_t axis, size, step;
} wf_unfold_attributes;

/* A builder of "unfold_backward". Only the shape of x matters. */
weft_value *wf_unfold_backward(weft_graph *graph, weft_value *dy, weft_value *x,
                               wf_unfold_attributes attributes);

/* unfold_backward on dense tensors, with the axes before the unfolded one merged into rows and
 * those after it merged into it. A window is then a contiguous run of `span` elements, and the next
 * one starts `hop` elements later:
 *
 *     dx[row, i] = the sum of dy[row, w, i - w * hop] over the windows w that cover i
 *
 * dy is [rows, windows, span] and dx is [rows, columns]. */
typedef struct wf_overlap {
    int64_t rows, columns;
    int64_t windows, span, hop;
} wf_overlap;

WF_INLINE wf_overlap wf_overlap_of(const weft_compute_context *context) {
    const wf_unfold_attributes *a = (const wf_unfold_attributes *)context->attributes;
    const weft_shape *dx = &context->outputs[0]->shape;
    const int64_t length = dx->dims[a->axis], inner = wf_count_between(dx, a->axis + 1, dx->rank);
    /* A step past the end of the axis is never taken, and its product could overflow. */
    const wf_overlap overlap = {wf_count_between(dx, 0, a->axis), length * inner,
                                context->inputs[0]->shape.dims[a->axis], a->size * inner,
                                wf_min(a->step, length) * inner};
    return overlap;
}

/* The first window that ends after column i, and the first that starts after it. */
WF_INLINE int64_t wf_first_window_over(wf_overlap overlap, int64_t i) {
    return i < overlap.span ? 0 : (i - overlap.span) / overlap.hop + 1;
}

WF_INLINE int64_t wf_first_window_after(wf_overlap overlap, int64_t i) {
    return wf_min(i / overlap.hop + 1, overlap.windows);
}

#endif

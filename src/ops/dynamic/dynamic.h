/* Ops whose shapes follow from the elements of small values, as imported models need. Binding reads
 * those elements and replaces each node by ordinary ones, so no device needs a kernel for them.
 * These are builders. Lists and scalars of lengths, axes and bounds are i64. */
#ifndef WF_OPS_DYNAMIC_DYNAMIC_H
#define WF_OPS_DYNAMIC_DYNAMIC_H

#include "ops/layout/layout.h"

/* The vector of x's dimensions. */
weft_value *wf_dimensions(weft_graph *graph, weft_value *x);

typedef enum wf_shape_rule {
    WF_SHAPE_EXACT,          /* the lengths themselves; there is no x */
    WF_SHAPE_BROADCAST,      /* the lengths, broadcast with the shape of x */
    WF_SHAPE_RESHAPE,        /* one length may be -1, for what the elements of x then need */
    WF_SHAPE_RESHAPE_OR_KEEP /* the same, and 0 stands for the length that x has there */
} wf_shape_rule;

#define WF_UNKNOWN_LENGTH INT64_MIN

/* A value that only has a shape, for weft_reshape_like() and weft_expand_like(). `expected` has
 * an item for each of `lengths`: what that is going to be, or WF_UNKNOWN_LENGTH. */
weft_value *wf_shape_from(weft_graph *graph, weft_value *lengths, weft_ints expected,
                          wf_shape_rule rule, weft_value *x);

/* Broadcasts the axes of x from `first` to before `end` with the same axes of `like`. */
weft_value *wf_broadcast_axes(weft_graph *graph, weft_value *x, weft_value *like, int64_t first,
                              int64_t end);

/* Parts an axis of x into two, as long as `like` is along that axis and the next. */
weft_value *wf_unflatten_like(weft_graph *graph, weft_value *x, int64_t axis, weft_value *like);

/* Replaces an axis of x by all the axes of `like`. */
weft_value *wf_unflatten_to(weft_graph *graph, weft_value *x, int64_t axis, weft_value *like);

/* weft_arange() of three scalars of one type. */
weft_value *wf_range(weft_graph *graph, weft_value *start, weft_value *stop, weft_value *step);

/* weft_slice() by three scalars. */
weft_value *wf_slice_by(weft_graph *graph, weft_value *x, int64_t axis, weft_value *start,
                        weft_value *stop, weft_value *step);

/* Permutes x so that the listed axes come last, in the list's order; or `back` from there. */
weft_value *wf_move_axes(weft_graph *graph, weft_value *x, weft_value *axes, bool back);

extern const weft_op wf_dimensions_op, wf_shape_from_op;

#endif

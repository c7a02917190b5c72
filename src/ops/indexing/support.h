/* What the files of the indexing family share. */
#ifndef WF_OPS_INDEXING_SUPPORT_H
#define WF_OPS_INDEXING_SUPPORT_H

#include <weft/indexing.h>

#include "ops/layout/layout.h"

extern const weft_op wf_index_select_op, wf_index_add_op, wf_positions_op, wf_resize_table_op;

/* Reshapes a vector so that it broadcasts along `axis` of a value of that rank. */
weft_value *wf_lay_along(weft_graph *graph, weft_value *vector, int64_t axis, int64_t rank);

/* 0, 1, ... as i64, laid along an axis of x so that they broadcast with it. */
weft_value *wf_positions_along(weft_graph *graph, weft_value *x, int64_t axis);

/* ---- resample.c ---- */

/* That of PyTorch, and ONNX's default. */
#define WF_CUBIC_COEFFICIENT (-0.75)

typedef struct wf_filter {
    weft_resize_mode mode; /* linear or cubic */
    double cubic_coefficient;
    bool excludes_outside; /* taps beyond the axis get no weight, instead of reading its end */
    weft_value *squeeze;   /* for antialiasing: an f64 scalar up to 1 that widens it; or NULL */
} wf_filter;

/* Interpolates an axis of x at the coordinates in the f64 vector `at`. */
weft_value *wf_resample(weft_graph *graph, weft_value *x, int64_t axis, weft_value *at,
                        const wf_filter *filter);

/* Brings f64 coordinates within that axis of x. */
weft_value *wf_clamp_to_axis(weft_graph *graph, weft_value *at, weft_value *x, int64_t axis);

#endif

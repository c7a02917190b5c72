/* What the files of the reduce family share. */
#ifndef WF_OPS_REDUCE_SUPPORT_H
#define WF_OPS_REDUCE_SUPPORT_H

#include <float.h>

#include <weft/reduce.h>

#include "ops/layout/layout.h"
#include "ops/reduce/reduce.h"

extern const weft_op wf_cumsum_op, wf_topk_indices_op;

/* For the builder `name`: checks x and reads the options. False, with the graph failed, if not. */
bool wf_accept_reduction(weft_graph *graph, const weft_value *x, const char *name,
                         const weft_reduce_options *given, wf_reduce_attributes *attributes);

weft_reduce_options wf_reduce_options_for(const weft_ints *axes, bool keep_dims);

/* Gives y an axis of length 1 at each of `axes`. */
weft_value *wf_restore_axes(weft_graph *graph, weft_value *y, const weft_ints *axes);

/* The range of f32 or f64. */
static inline double wf_least_normal(weft_dtype dtype) {
    return dtype == WEFT_F64 ? DBL_MIN : FLT_MIN;
}

static inline double wf_largest_finite(weft_dtype dtype) {
    return dtype == WEFT_F64 ? DBL_MAX : FLT_MAX;
}

/* Refuses bool, which has no arithmetic. */
weft_status wf_check_summable(weft_dtype dtype);

#endif

/* Per-channel moments in f64, and how the ranks' are merged. */
#ifndef WF_DIST_MOMENTS_H
#define WF_DIST_MOMENTS_H

#include "dist/collectives.h"

/* The rows of moments, which are [WF_MOMENT_ROWS, channels]. The variance is the biased one. */
enum { WF_ROW_MEAN, WF_ROW_VARIANCE, WF_ROW_COUNT, WF_MOMENT_ROWS };

/* The moments of an f32 or f64 [rows, channels]. With no rows they are zeros. */
extern const weft_op wf_channel_moments_op;

typedef struct wf_sync_norm_attributes {
    double epsilon, momentum;
} wf_sync_norm_attributes;

extern const weft_attribute wf_sync_norm_fields[];

/* Merges a stack of moments. Given the running mean and variance as an f64 [2, channels], and the
 * i64 count of batches, it also gives the next values of those, in the same places. */
enum { WF_MERGE_MOMENTS, WF_MERGE_RUNNING, WF_MERGE_BATCHES, WF_MERGE_OPERANDS };
extern const weft_op wf_merge_moments_op;

#endif

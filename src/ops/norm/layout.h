/* How every norm sees its input and keeps its statistics, on every device. */
#ifndef WF_OPS_NORM_LAYOUT_H
#define WF_OPS_NORM_LAYOUT_H

#include "base/arithmetic.h"

/* x is [samples, outer, channels, inner], with a scale and a bias per channel. A set is the
 * elements that share statistics: one sample's part of one of `groups` runs of channels.
 *
 *                               samples  outer  channels  inner  groups
 *   Layer, RMS                  rows     1      width     1      1
 *   Group, Instance [N, C, S]   N        1      C         S      G, C
 *   Group, Instance [N, S, C]   N        S      C         1      G, C
 *   Batch [N, C, S]             1        N      C         S      C
 *   Batch [N, S, C]             1        N * S  C         1      C                              */
typedef struct wf_norm_layout {
    int64_t samples, outer, channels, inner, groups;
} wf_norm_layout;

/* Statistics are [WF_NORM_PARTS, samples * groups], in the type of the arithmetic. Rounding the
 * mean to f32 can move it by much of the spread, so what was rounded off is kept beside it. The
 * kernels do not read the variance, but one far below epsilon could not be recovered without it. */
enum { WF_NORM_MEAN, WF_NORM_REMAINDER, WF_NORM_INVERSE, WF_NORM_VARIANCE, WF_NORM_PARTS };

WF_INLINE int64_t wf_norm_sets(const wf_norm_layout *layout) {
    return layout->samples * layout->groups;
}

WF_INLINE int64_t wf_norm_group_size(const wf_norm_layout *layout) {
    return layout->channels / layout->groups;
}

WF_INLINE int64_t wf_norm_set_size(const wf_norm_layout *layout) {
    return layout->outer * wf_norm_group_size(layout) * layout->inner;
}

/* The index in x of the first of the `inner` elements at this place. */
WF_INLINE int64_t wf_norm_index(const wf_norm_layout *layout, int64_t sample, int64_t outer,
                                int64_t channel) {
    return ((sample * layout->outer + outer) * layout->channels + channel) * layout->inner;
}

#endif

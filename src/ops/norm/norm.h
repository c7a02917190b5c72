/* LayerNorm, RMSNorm, GroupNorm, InstanceNorm and BatchNorm are one op. They differ in which
 * elements form a set, that is, share a mean and a variance. For each set:
 *
 *     xhat = (x - mean(x)) / sqrt(variance(x) + epsilon)       (RMSNorm takes the mean as 0)
 *     y    = xhat * scale + bias
 *
 * With g = dy * scale, the backward op computes
 *
 *     dx     = (g - mean(g) - xhat * mean(g * xhat)) / sqrt(variance(x) + epsilon)
 *     dscale = sum(dy * xhat), and dbias = sum(dy), over each channel
 *
 * Statistics are called fixed when they are given to the op, as running statistics are in
 * inference. They then do not depend on x, so dx lacks its two means.
 *
 *     builders.c, parts.h    the public builders, and what the room's files share
 *     norm.c, shapes.c       the forward and backward ops, and their checks
 *     running.c, saved.c     statistics that outlast a run: running ones, or the last measured
 *     decompose.c, fusion.c  higher derivatives; fusing a ReLU or a residual
 *     cpu*.c, simd*.c        the CPU's kernels: begin with cpu_job.h */
#ifndef WF_OPS_NORM_NORM_H
#define WF_OPS_NORM_NORM_H

#include <weft/norm.h>
#include <weft/op.h>

#include "base/shape.h"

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

/* Statistics are [WF_NORM_PARTS, samples * groups], in the type of the arithmetic:
 *
 *     MEAN       the mean, rounded to that type
 *     REMAINDER  what the rounding took off, which can be much of the spread
 *     INVERSE    1 / sqrt(variance + epsilon)
 *     VARIANCE   for running statistics: one far below epsilon cannot be recovered from INVERSE */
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

/* In which modes the statistics are fixed. Gradients are built before the mode is known, so all of
 * a norm's nodes carry this, and binding turns it into NEVER or ALWAYS. */
typedef enum wf_norm_fixing {
    WF_FIXED_NEVER,
    WF_FIXED_WHEN_CACHED,
    WF_FIXED_IN_INFERENCE,
    WF_FIXED_ALWAYS
} wf_norm_fixing;

/* What an operand of "norm_view" has one element for. Its other axes get length 1. */
typedef enum wf_norm_extent { WF_PER_ELEMENT, WF_PER_CHANNEL, WF_PER_SET } wf_norm_extent;

typedef struct wf_norm_attributes {
    int64_t kind;          /* a weft_norm_kind */
    int64_t axes;          /* of LayerNorm and RMSNorm */
    int64_t groups;        /* of GroupNorm */
    int64_t channels_last; /* of the norms with channels */
    int64_t rectified;     /* of the same: y goes through a ReLU */
    int64_t fixed;         /* a wf_norm_fixing */
    double epsilon, momentum;
} wf_norm_attributes;

/* The inputs and outputs of "norm". In a plan it has no running statistics. It has either the input
 * STATISTICS, if they are fixed, or the output MEASURED. Only LayerNorm and RMSNorm take an ADDEND:
 * they then normalise x + addend, and give that as SUM. */
enum {
    WF_NORM_X,
    WF_NORM_SCALE,
    WF_NORM_BIAS,
    WF_NORM_STATISTICS,
    WF_NORM_ADDEND,
    WF_NORM_RUNNING_MEAN,
    WF_NORM_RUNNING_VARIANCE,
    WF_NORM_BATCH_COUNT,
    WF_NORM_INPUTS
};
enum { WF_NORM_Y, WF_NORM_MEASURED, WF_NORM_SUM, WF_NORM_OUTPUTS };

/* norm_backward. Its inputs are the first five of those, where x is the sum if there was one and
 * the addend is the gradient that arrives at the sum, and then dy. It reads the bias only if it is
 * rectified. Any output may be skipped. */
enum { WF_NORM_DY = WF_NORM_ADDEND + 1, WF_NORM_BACKWARD_INPUTS };
enum { WF_NORM_DX, WF_NORM_DSCALE, WF_NORM_DBIAS, WF_NORM_GRADIENTS };

/* norm_statistics makes statistics for x from a mean and a variance, each per set or per channel.
 * norm_track updates running ones, and the optional i64 count, from the statistics. Neither reads
 * the elements of x. */
enum {
    WF_MOMENTS_X,
    WF_MOMENTS_MEAN,
    WF_MOMENTS_VARIANCE,
    WF_TRACK_STATISTICS,
    WF_TRACK_COUNT,
    /* For a norm in a loop: a bool for each trip, true if it was made. The statistics are then
     * those of all the trips, in their order. */
    WF_TRACK_TRIPS
};

WF_INLINE bool wf_norm_has_channels(const wf_norm_attributes *attributes) {
    return attributes->kind != WEFT_LAYER_NORM && attributes->kind != WEFT_RMS_NORM;
}

/* Before binding, any field may be WEFT_ANY. */
WF_INLINE wf_norm_layout wf_norm_layout_of(const wf_norm_attributes *attributes,
                                           const weft_shape *x) {
    const bool has_channels = wf_norm_has_channels(attributes);
    const int64_t last = x->rank - (has_channels ? 1 : attributes->axes);
    const int64_t begin = has_channels && !attributes->channels_last ? 1 : last;
    const int64_t end = has_channels ? begin + 1 : x->rank;
    const int64_t sample_axes = attributes->kind == WEFT_BATCH_NORM ? 0 : has_channels ? 1 : begin;
    wf_norm_layout layout;
    layout.samples = wf_count_between(x, 0, sample_axes);
    layout.outer = wf_count_between(x, sample_axes, begin);
    layout.channels = wf_count_between(x, begin, end);
    layout.inner = wf_count_between(x, end, x->rank);
    layout.groups = attributes->kind == WEFT_GROUP_NORM ? attributes->groups
                    : has_channels                      ? layout.channels
                                                        : 1;
    return layout;
}

#endif

/* The forward and backward pass of every norm, on dense tensors. */
#ifndef WF_OPS_NORM_CPU_H
#define WF_OPS_NORM_CPU_H

#include "base/dtype.h"
#include "cpu/cpu.h"
#include "ops/norm/norm.h"

/* Floats whose type need not be that of x. */
typedef struct wf_norm_array {
    void *data; /* NULL if absent */
    weft_dtype dtype;
} wf_norm_array;

/* An output of x's shape may be any input of that shape. Optional tensors are NULL. */
typedef struct wf_norm {
    wf_norm_layout layout;
    weft_dtype dtype;
    double epsilon;
    bool centred;   /* false takes the mean as zero */
    bool fixed;     /* the statistics are given, and do not depend on x */
    bool rectified; /* y goes through a ReLU */
    const void *x;
    wf_norm_array scale, bias;
    void *statistics;
    void *workspace;

    void *y;
    void *sum; /* x + addend, which is then what is normalised. May be `y` */

    const void *dy;
    void *dx;
    wf_norm_array dscale, dbias;

    /* Added to x going forward, and to dx going backward. For unrectified rows alone. */
    const void *addend;
} wf_norm;

/* Reads the layout, the type and `rectified`. */
size_t wf_norm_workspace_bytes(const wf_norm *norm, bool backward);

/* Computes the formulas of norm.h. The forward pass writes y, the sum if there is an addend, and
 * the statistics unless they are fixed. The backward pass writes whichever of dx, dscale and dbias
 * are not NULL.
 *
 * Requires a float type, groups that divide the channels, and a workspace of
 * wf_norm_workspace_bytes(). Only unrectified rows may have an addend. */
void wf_cpu_norm(const wf_cpu *cpu, const wf_norm *norm, bool backward);

/* Fills the statistics from `count` means and variances, which repeat if there are more sets. */
void wf_norm_adopt_statistics(const wf_norm *norm, wf_norm_array mean, wf_norm_array variance,
                              int64_t count);

/* Updates the running statistics, which have one element per group:
 *
 *     running = (1 - weight) * running + weight * (the average over the samples)
 *
 * The variances are made unbiased first, which requires sets of more than one element. */
void wf_norm_track_statistics(const wf_norm *norm, wf_norm_array mean, wf_norm_array variance,
                              double weight);

#endif

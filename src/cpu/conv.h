/* Convolution of dense channels-last tensors. x is the side that the window slides over and y the
 * side with one pixel per window, whichever of them is the result. */
#ifndef WF_CPU_CONV_H
#define WF_CPU_CONV_H

#include <stdbool.h>

#include "cpu/cpu.h"
#include "cpu/window.h"

/* Weights are [y_channels, window.channels / groups, rows.kernel, columns.kernel]. */
typedef struct wf_conv {
    wf_window window;
    int64_t y_channels, groups;
} wf_conv;

/* Named by what is computed from the other two: y, x (the transpose) or the weights. */
typedef enum wf_conv_pass { WF_CONV_FORWARD, WF_CONV_TRANSPOSE, WF_CONV_WEIGHTS } wf_conv_pass;

/* Weights in the order that one of the first two passes reads them. It depends only on the weights'
 * shape and the groups, and not on the instruction set. */
int64_t wf_conv_packed_count(const wf_conv *conv, wf_conv_pass pass);
void wf_cpu_conv_pack(const wf_cpu *cpu, const wf_conv *conv, wf_conv_pass pass, float *packed,
                      const float *weight);

size_t wf_conv_workspace_bytes(const wf_conv *conv, wf_conv_pass pass);

/* One of the first two passes. `bias` may be NULL. */
void wf_cpu_conv(const wf_cpu *cpu, const wf_conv *conv, wf_conv_pass pass, float *result,
                 const float *source, const float *packed, const float *bias, void *workspace);

void wf_cpu_conv_weights(const wf_cpu *cpu, const wf_conv *conv, float *weight, const float *x,
                         const float *y, void *workspace);

/* Any pass, by the definition. Of x, y and weight it writes the one that the pass names. */
void wf_cpu_conv_f64(const wf_cpu *cpu, const wf_conv *conv, wf_conv_pass pass, double *x,
                     double *y, double *weight, const double *bias);

#endif

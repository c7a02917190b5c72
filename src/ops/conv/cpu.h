/* Convolution of dense channels-last tensors. x is the side that the window slides over and y the
 * side with one pixel per window, whichever of them is the result. */
#ifndef WF_OPS_CONV_CPU_H
#define WF_OPS_CONV_CPU_H

#include <stdbool.h>

#include "cpu/cpu.h"
#include "ops/window/window.h"

/* Weights are [y_channels, window.channels / groups, rows.kernel, columns.kernel]. */
typedef struct wf_conv {
    wf_window window;
    int64_t y_channels, groups;
    bool winograd; /* for f32; only where wf_conv_suits_winograd() */
} wf_conv;

enum { WF_WINOGRAD_MAX_CHANNELS = 512 };

WF_INLINE bool wf_axis_suits_winograd(const wf_window_axis *axis) {
    return axis->kernel == 3 && axis->stride == 1 && axis->dilation == 1 && axis->output >= 2 &&
           axis->input >= 2;
}

/* Whether there are enough channels to repay transforming the images, and enough pixels to repay
 * transforming the weights. */
WF_INLINE bool wf_conv_suits_winograd(const wf_conv *conv) {
    const wf_window *window = &conv->window;
    return conv->groups == 1 && wf_axis_suits_winograd(&window->rows) &&
           wf_axis_suits_winograd(&window->columns) &&
           wf_min(window->channels, conv->y_channels) >= 16 &&
           wf_max(window->channels, conv->y_channels) <= WF_WINOGRAD_MAX_CHANNELS &&
           window->batch * (window->rows.output / 2) * (window->columns.output / 2) >= 32;
}

/* Named by what is computed from the other two: y, x (the transpose) or the weights. */
typedef enum wf_conv_pass { WF_CONV_FORWARD, WF_CONV_TRANSPOSE, WF_CONV_WEIGHTS } wf_conv_pass;

/* Weights in the order that one of the first two passes reads them. It depends only on the weights'
 * shape, `groups` and `winograd`, and not on the instruction set. */
int64_t wf_conv_packed_count(const wf_conv *conv, wf_conv_pass pass);
void wf_cpu_conv_pack(const wf_cpu *cpu, const wf_conv *conv, wf_conv_pass pass, float *packed,
                      const float *weight);

size_t wf_conv_workspace_bytes(const wf_conv *conv, wf_conv_pass pass);

/* What is done to each result while it is in cache: the addend is added, and the sum clamped. */
typedef struct wf_conv_finish {
    const float *addend; /* NULL, or of the result's shape */
    float low, high;
} wf_conv_finish;

typedef struct wf_conv_operands {
    float *result;
    const float *source, *packed;
    const float *bias;            /* or NULL */
    const wf_conv_finish *finish; /* or NULL */
} wf_conv_operands;

/* One of the first two passes. */
void wf_cpu_conv(const wf_cpu *cpu, const wf_conv *conv, wf_conv_pass pass,
                 const wf_conv_operands *operands, void *workspace);

void wf_cpu_conv_weights(const wf_cpu *cpu, const wf_conv *conv, float *weight, const float *x,
                         const float *y, void *workspace);

/* Any pass, by the definition. Of x, y and weight it writes the one that the pass names. */
void wf_cpu_conv_f64(const wf_cpu *cpu, const wf_conv *conv, wf_conv_pass pass, double *x,
                     double *y, double *weight, const double *bias);

#endif

/* Convolution of dense channels-last tensors. x is the side that the window slides over and y the
 * side with one pixel per window, whichever of them is the result. */
#ifndef WF_OPS_CONV_CPU_H
#define WF_OPS_CONV_CPU_H

#include <stdbool.h>

#include "cpu/cpu.h"
#include "ops/conv/conv.h"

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

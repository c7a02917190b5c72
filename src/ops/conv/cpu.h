/* The CPU's convolutions, of dense channels-last tensors:
 *
 *     x       [batch, rows.input, columns.input, window.channels]
 *     y       [batch, rows.output, columns.output, y_channels]
 *     weight  [y_channels, window.channels / groups, rows.kernel, columns.kernel]
 *
 * Each requires groups that divide both channel counts, a result that overlaps no operand, and a
 * workspace of wf_conv_workspace_bytes(). */
#ifndef WF_OPS_CONV_CPU_H
#define WF_OPS_CONV_CPU_H

#include <stdbool.h>

#include "cpu/cpu.h"
#include "ops/conv/conv.h"

/* Packing puts the weights in the order in which the forward or the transposed pass reads them.
 * That order depends only on the weights' shape, `groups` and `winograd`, and not on the
 * instruction set. */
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

/* With p = i * stride - before + t * dilation, the position under tap t of window i:
 *
 *     WF_CONV_FORWARD    y[n, i, o] = bias[o] + sum over t, c of x[n, p, c] * weight[o, c, t]
 *     WF_CONV_TRANSPOSE  x[n, p, c] = bias[c] + sum over t, o of y[n, i, o] * weight[o, c, t]
 *
 * The weights must have been packed for the same pass. */
void wf_cpu_conv(const wf_cpu *cpu, const wf_conv *conv, wf_conv_pass pass,
                 const wf_conv_operands *operands, void *workspace);

/* weight[o, c, t] = sum over n, i of y[n, i, o] * x[n, p, c], with p as above. */
void wf_cpu_conv_weights(const wf_cpu *cpu, const wf_conv *conv, float *weight, const float *x,
                         const float *y, void *workspace);

/* Any pass, by the definition. Of x, y and weight it writes the one that the pass names. */
void wf_cpu_conv_f64(const wf_cpu *cpu, const wf_conv *conv, wf_conv_pass pass, double *x,
                     double *y, double *weight, const double *bias);

/* `compute` for the ops whose result is an image. `finish` may be NULL. */
weft_status wf_compute_conv_image(const weft_compute_context *context,
                                  const wf_conv_finish *finish);
wf_cpu_memory wf_conv_cpu_memory(const wf_node *node);

#endif

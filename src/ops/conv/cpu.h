/* The CPU's convolutions, of dense channels-last tensors:
 *
 *     x       [batch, rows.input, columns.input, window.channels]
 *     y       [batch, rows.output, columns.output, y_channels]
 *     weight  [y_channels, window.channels / groups, rows.kernel, columns.kernel]
 *
 * Each requires groups that divide both channel counts, a result that overlaps no operand, and a
 * workspace of wf_conv_workspace_bytes() or wf_patches_workspace_bytes(). */
#ifndef WF_OPS_CONV_CPU_H
#define WF_OPS_CONV_CPU_H

#include <stdbool.h>

#include "cpu/cpu.h"
#include "ops/conv/conv.h"
#include "ops/elementwise/functions.h"

/* The fastest `winograd` for these sizes. `is_served` says that the pass is forward and its weights
 * are packed once for many runs. */
int64_t wf_choose_winograd(const wf_conv *conv, bool is_served);

/* As wf_conv_of_node(), with the `winograd` that its packed weights were made for. */
wf_conv wf_cpu_conv_of_node(const wf_node *node, wf_conv_pass pass);

/* Packing puts the weights in the order in which the forward or the transposed pass reads them.
 * That order depends only on the weights' shape, `groups` and `winograd`, and not on the
 * instruction set. */
int64_t wf_conv_packed_count(const wf_conv *conv, wf_conv_pass pass);
void wf_cpu_conv_pack(const wf_cpu *cpu, const wf_conv *conv, wf_conv_pass pass, float *packed,
                      const float *weight);

size_t wf_conv_workspace_bytes(const wf_conv *conv, wf_conv_pass pass);

/* What is done to each result while it is in cache: the addend is added, the sum clamped, and the
 * function applied. */
typedef struct wf_conv_finish {
    const float *addend; /* NULL, or of the result's shape */
    float low, high;
    const wf_formula *function; /* NULL, or of one operand; only forward, and not for Winograd */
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

/* The operands and the result of any pass, with the weights as they are. */
typedef struct wf_conv_tensors {
    weft_dtype dtype; /* f32 or f64 */
    void *x, *y, *weight;
    const void *bias; /* or NULL */
} wf_conv_tensors;

/* Any pass. Of x, y and weight it writes the one that the pass names. */
void wf_cpu_conv_by_patches(const wf_cpu *cpu, const wf_conv *conv, wf_conv_pass pass,
                            const wf_conv_tensors *tensors, void *workspace);
size_t wf_patches_workspace_bytes(const wf_conv *conv, wf_conv_pass pass, weft_dtype dtype);

/* Whether that is the faster way for f32. */
bool wf_conv_suits_patches(const wf_conv *conv, wf_conv_pass pass);

/* `compute` for the ops whose result is an image. `finish` may be NULL. */
weft_status wf_compute_conv_image(const weft_compute_context *context,
                                  const wf_conv_finish *finish);
wf_cpu_memory wf_conv_cpu_memory(const wf_node *node);

#endif

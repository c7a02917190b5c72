/* The forward pass of the common depthwise convolutions, which reads the image where it lies. */
#ifndef WF_OPS_CONV_SIMD_DEPTHWISE_H
#define WF_OPS_CONV_SIMD_DEPTHWISE_H

#include "ops/conv/simd.h"

/* The results along a row that are computed together. */
enum { WF_DEPTHWISE_TILE = 8 };

static inline bool wf_suits_depthwise_rows(const wf_conv *conv) {
    const wf_window_axis *columns = &conv->window.columns;
    return conv->groups == conv->y_channels && conv->groups == conv->window.channels &&
           conv->groups % 8 == 0 && (columns->kernel == 3 || columns->kernel == 5) &&
           columns->stride <= 2 && columns->dilation == 1;
}

/* Computes, adds to and clamps some columns of one row of y. Rows are numbered through the batch.
 */
typedef void (*wf_depthwise_kernel)(const wf_window *window, const wf_conv_operands *operands,
                                    int64_t row, wf_span columns);
WF_DECLARE_KERNELS(wf_depthwise_kernel, wf_depthwise_row);

#endif

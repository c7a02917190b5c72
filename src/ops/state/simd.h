/* The vector kernel of "ring_conv". conv.h has the formula. */
#ifndef WF_OPS_STATE_SIMD_H
#define WF_OPS_STATE_SIMD_H

#include "cpu/cpu.h"

/* Packed weights are [panels, taps, channels, WF_RING_PANEL]. A panel has that many of y's
 * channels, and zeros past the last of them. */
enum { WF_RING_PANEL = 16 };

typedef struct wf_ring_conv_job {
    float *y;          /* [batch, rows, y_channels] */
    const float *x;    /* [batch, rows, channels] */
    const float *ring; /* [length, batch, channels] */
    const float *packed, *bias;
    int64_t position, length;
    int64_t batch, rows, channels, y_channels, taps, dilation;
} wf_ring_conv_job;

typedef struct wf_ring_kernels {
    void (*convolve)(const wf_ring_conv_job *job);
} wf_ring_kernels;

WF_DECLARE_KERNELS(wf_ring_kernels, wf_ring_simd);

#endif

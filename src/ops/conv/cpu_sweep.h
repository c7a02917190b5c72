/* A sweep is one walk of a window over the source images. It turns a convolution into the two
 * tables of a wf_gather_product: where each window starts, and how far each tap is from that start.
 *
 * 1. Windows are read from a frame: the source images with their zero padding written out, one
 *    below the other. So every window has the same tap offsets, and no kernel tests for an edge.
 * 2. A source that needs no padding is its own frame. Otherwise a thread makes, in its scratch,
 *    only the stretch of the frame that lies under one block of windows.
 * 3. A transposed convolution with a stride is one sweep for each phase. A phase is the results
 *    whose positions are equal modulo the stride. They all use the same subset of the taps, so each
 *    phase is an ordinary convolution at stride 1. */
#ifndef WF_OPS_CONV_CPU_SWEEP_H
#define WF_OPS_CONV_CPU_SWEEP_H

#include "ops/conv/cpu.h"
#include "ops/conv/simd.h"

/* The most windows in a block. It is a multiple of the heights of simd.c's register tiles. */
enum { WF_SWEEP_BLOCK_PIXELS = 288 };

/* The longest stretch of a frame in scratch. Where one window reaches over more than half of it,
 * the whole frame is made in the workspace instead. With the rest, a block takes this much. */
enum { WF_SWEEP_STRETCH_FLOATS = 160 << 10, WF_SWEEP_SCRATCH_BYTES = 720 << 10 };

/* Packed weights are [groups, panels, depth, taps, WF_CONV_PANEL]. A depthwise convolution counts
 * as one group of depth 1. */
typedef struct wf_conv_matrix {
    int64_t groups;
    int64_t depth, width; /* channels that a group reads, and writes */
    int64_t panels, taps;
    int64_t panel_floats, group_floats;
    bool depthwise;
} wf_conv_matrix;

wf_conv_matrix wf_conv_matrix_of(const wf_conv *conv, wf_conv_pass pass);

/* Window i has its tap t on the source at origin + i * step + t * dilation. */
typedef struct wf_sweep_axis {
    int64_t size; /* of the source */
    int64_t count, origin, step;
    int64_t taps, dilation;
    int64_t first_tap, tap_step;       /* which of the kernel's taps those are */
    int64_t first_result, result_step; /* where the windows' results are */
    int64_t result_size;
    int64_t frame; /* its length along this axis */
} wf_sweep_axis;

typedef struct wf_sweep {
    wf_conv_matrix matrix;
    wf_sweep_axis rows, columns;
    int64_t batch, channels, kernel_columns;
    int64_t pitch;  /* floats per pixel of the frame */
    int64_t reach;  /* pixels of the frame from a window's first to its last */
    int64_t pixels; /* windows in all */
    int64_t tap_count;
    bool padded; /* the frame is not the source */
    /* Taps are listed in the order of the frame, and not of the packed weights. That is faster for
     * the weights' gradient, where a register tile reads neighbouring taps of each pixel. */
    bool in_frame_order;

    /* Set by wf_sweep_begin(). */
    const float *source;
    const float *frame; /* NULL: each block makes its own stretch */
    const wf_offsets *taps;
} wf_sweep;

/* The pass WF_CONV_WEIGHTS sweeps as the forward one does. */
int64_t wf_sweep_phases(const wf_conv *conv, wf_conv_pass pass);
wf_sweep wf_sweep_of(const wf_conv *conv, wf_conv_pass pass, int64_t phase);

/* For Winograd's form: a window is the patch under a square tile of results. Its taps are not
 * listed. */
wf_sweep wf_sweep_of_tiles(const wf_conv *conv, wf_conv_pass pass);

size_t wf_sweep_workspace_bytes(const wf_sweep *sweep);
void wf_sweep_begin(const wf_cpu *cpu, wf_sweep *sweep, const float *source, void *workspace);

typedef struct wf_sweep_block {
    const float *image;
    wf_offsets *pixels; /* in `image`, and in the tensor with one pixel per window */
    int64_t count;
    float *spare; /* scratch for WF_SWEEP_BLOCK_PIXELS rows of WF_CONV_BLOCK */
} wf_sweep_block;

/* The windows from `first` on: at least one, and none from `end`. Uses the worker's scratch. */
wf_sweep_block wf_sweep_block_at(const wf_cpu *worker, const wf_sweep *sweep, int64_t first,
                                 int64_t end);

#endif

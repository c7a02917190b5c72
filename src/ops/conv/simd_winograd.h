/* The transforms of Winograd's F(2x2, 3x3), which computes a 2x2 tile of results from a 4x4 patch d
 * and a 3x3 kernel g with 16 multiplications in place of 36:
 *
 *     y = A' [(G g G') * (B' d B)] A
 *
 * The 16 positions of the elementwise product are called points. F(4x4, 3x3) is the same with a 6x6
 * patch, and takes 36 multiplications in place of 144. All is vectorised over channels. */
#ifndef WF_OPS_CONV_SIMD_WINOGRAD_H
#define WF_OPS_CONV_SIMD_WINOGRAD_H

#include "ops/conv/simd.h"

/* The results that a tile has, which are fewer at the image's right and bottom edges. */
typedef struct wf_tile_size {
    uint8_t rows, columns;
} wf_tile_size;

/* Some tiles of an image, and their points: [count, points, channels in whole panels]. */
typedef struct wf_tiles {
    const wf_offsets *at;      /* patches are at `image`, and results at `matrix` */
    const wf_tile_size *sizes; /* for results */
    int64_t count, channels;
    int64_t row_step, column_step; /* in the image */
    float *points;
    int64_t tile_step, point_step;
} wf_tiles;

/* Kernels are [depth, 9, WF_CONV_PANEL], and their points [points, depth, WF_CONV_PANEL]. */
typedef struct wf_winograd_kernels {
    void (*from_patches)(const wf_tiles *tiles, const float *image);
    /* For the channels from `first` on. `bias` and `finish` may be NULL. */
    void (*to_results)(const wf_tiles *tiles, float *image, int64_t first, const float *bias,
                       const wf_conv_finish *finish);
    /* `flip` turns each kernel by 180 degrees. */
    void (*from_kernels)(float *points, int64_t point_step, const float *kernels, int64_t depth,
                         bool flip);

    /* The transposes of those two, for the weights' gradient. The second sums `parts` copies. */
    void (*from_results)(const wf_tiles *tiles, const float *image);
    void (*to_kernels)(float *kernels, int64_t depth, const float *points, int64_t point_step,
                       int64_t parts, int64_t part_step);
} wf_winograd_kernels;

WF_DECLARE_KERNELS(wf_winograd_kernels, wf_winograd_simd);

/* F(4x4, 3x3) is only for the forward pass: it does not flip, and lacks the last two kernels. */
WF_DECLARE_KERNELS(wf_winograd_kernels, wf_large_winograd_simd);

#endif

/* The vector kernels behind ops/conv/cpu.h. */
#ifndef WF_OPS_CONV_SIMD_H
#define WF_OPS_CONV_SIMD_H

#include <stdbool.h>

#include "ops/conv/cpu.h"

/* Channels are cut into panels of this many. The widest register tile spans a block of them. */
enum { WF_CONV_PANEL = 16, WF_CONV_BLOCK = 64 };

/* A pixel or a tap: where it is in the image `a`, and where its row is in `b` or `c`. */
typedef struct wf_offsets {
    int64_t image, matrix;
} wf_offsets;

/* A matrix product whose left operand is read in place from an image. For each row, and each column
 * j:
 *
 *     c[row.matrix + j] = bias[j] + sum of a[row.image + step.image] * b[step.matrix + j]
 *
 * over the steps. Pixels as rows and taps as steps make it a convolution; the other way round, the
 * gradient of its weights. The panels of `b` must be whole, even where `columns` ends within
 * one. */
typedef struct wf_gather_product {
    const float *a, *b;
    const float *bias; /* or NULL */
    float *c;
    const wf_offsets *rows, *steps;
    int64_t row_count, step_count, columns;
    int64_t b_panel, c_panel; /* from column j to column j + WF_CONV_PANEL */
    int64_t b_next;           /* from b to what the next product will read, for prefetching */
    bool depthwise;           /* column j reads a[... + j] */
    bool accumulate;          /* add to c, in place of the bias */
    bool consecutive;         /* step i is {i, i * WF_CONV_PANEL} */
    /* NULL, or its addend and clamp are applied. c then has dense columns, and starts at element
     * `c_start` of the result. */
    const wf_conv_finish *finish;
    int64_t c_start;
} wf_gather_product;

typedef struct wf_conv_kernels {
    void (*product)(const wf_gather_product *product);
    /* Copies `rows` rows of `width` floats, each followed by zeros up to `to_width`. */
    void (*copy_rows)(float *to, int64_t to_stride, int64_t to_width, const float *from,
                      int64_t from_stride, int64_t width, int64_t rows);
    /* Turns `width` rows of `length` floats, `stride` apart, into a panel of `length` rows. */
    void (*to_panel)(float *panel, const float *from, int64_t stride, int64_t width,
                     int64_t length);
    /* The reverse, for the sum of `parts` panels that are `part_stride` apart. */
    void (*from_panels)(float *to, int64_t stride, int64_t width, int64_t length,
                        const float *panel, int64_t parts, int64_t part_stride);
} wf_conv_kernels;

WF_DECLARE_KERNELS(wf_conv_kernels, wf_conv_simd);

#endif

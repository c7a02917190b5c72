/* The vector kernels behind ops/pooling/cpu.h, for f32, f16 and bf16. */
#ifndef WF_OPS_POOLING_SIMD_H
#define WF_OPS_POOLING_SIMD_H

#include "ops/pooling/cpu.h"

/* Each takes a wf_pooling, and fills a range of its result's pixels, numbered through the whole
 * batch. */
typedef struct wf_pooling_kernels {
    wf_task *pool, *unpool; /* the maximum or the average, and their transposes */
    /* The same for windows that tile x exactly. Here the range is of y's pixels. */
    wf_task *unpool_tiles;
} wf_pooling_kernels;

WF_DECLARE_KERNELS(wf_pooling_kernels, wf_pooling_simd);

/* What the average of that window divides by. */
static inline int64_t wf_pooling_divisor(const wf_pooling *job, int64_t row, int64_t column) {
    return wf_averaged_taps(&job->window.rows, row, job->count_padding) *
           wf_averaged_taps(&job->window.columns, column, job->count_padding);
}

/* A pixel's place, for counting through a range without dividing. */
typedef struct wf_pixel {
    int64_t image, row, column;
} wf_pixel;

static inline wf_pixel wf_pixel_at(int64_t index, int64_t rows, int64_t columns) {
    return (wf_pixel){index / columns / rows, index / columns % rows, index % columns};
}

/* Moves to the start of the next row. */
static inline void wf_next_row(wf_pixel *pixel, int64_t rows) {
    pixel->column = 0;
    if (++pixel->row == rows) {
        pixel->row = 0;
        pixel->image++;
    }
}

#endif

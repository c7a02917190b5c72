/* The vector kernels behind ops/pooling/cpu.h. */
#ifndef WF_OPS_POOLING_SIMD_H
#define WF_OPS_POOLING_SIMD_H

#include "cpu/scalar.h"
#include "ops/pooling/cpu.h"

/* Each takes a wf_pooling, and fills a range of its result's pixels, numbered through the whole
 * batch. */
typedef struct wf_pooling_kernels {
    wf_task *pool, *unpool; /* the maximum or the average, and their transposes */
    /* The same for windows that tile x exactly. Here the range is of y's pixels. */
    wf_task *unpool_tiles;
} wf_pooling_kernels;

WF_DECLARE_TYPED_KERNELS(wf_pooling_kernels, wf_pooling_simd);

/* Moves to the start of the next row. */
static inline void wf_next_row(wf_pixel *pixel, int64_t rows) {
    pixel->column = 0;
    if (++pixel->row == rows) {
        pixel->row = 0;
        pixel->image++;
    }
}

#endif

/* Pooling of floats over one to three spatial axes. These are builders: see weft/graph.h.
 *
 * x is laid out as for weft/conv.h, and `kernel` has one dimension per spatial axis:
 * WEFT_SHAPE(2, 2). Gradients exist to any order. A builder fails if the kernel is larger than the
 * padded input, or the padding on one side could hold a whole window. */
#ifndef WEFT_POOLING_H
#define WEFT_POOLING_H

#include <weft/conv.h>

typedef struct weft_pool_options {
    size_t size;
    int64_t stride[WEFT_MAX_SPATIAL_AXES];      /* 0: the kernel's size */
    int64_t padding[WEFT_MAX_SPATIAL_AXES];     /* before the first element */
    int64_t padding_end[WEFT_MAX_SPATIAL_AXES]; /* after the last; -1: the same as `padding` */
    int64_t dilation[WEFT_MAX_SPATIAL_AXES];
    weft_padding_rule padding_rule;
    int32_t channels_last; /* non-zero: x and the result are [batch, ..., channels] */
    /* Non-zero adds a last window that runs over the end, unless it would start in the padding. */
    int32_t ceil_mode;
    int32_t count_include_pad; /* for averages: 0 leaves the padding out of the divisor */
} weft_pool_options;

/* clang-format off */
#define WEFT_POOL_DEFAULTS                                                                         \
    {sizeof(weft_pool_options), {0, 0, 0}, {0, 0, 0}, {-1, -1, -1}, {1, 1, 1},                     \
     WEFT_PADDING_EXPLICIT, 0, 0, 1}
/* clang-format on */

/* Each window's largest element, or NaN if it holds one. Padding is never chosen. As in PyTorch,
 * the gradient goes to the first of equal maxima, or to the last NaN. */
WEFT_API weft_value *weft_max_pool(weft_graph *graph, weft_value *x, weft_shape kernel,
                                   const weft_pool_options *options);

/* Each window's mean. f16 and bf16 are summed in f32. */
WEFT_API weft_value *weft_avg_pool(weft_graph *graph, weft_value *x, weft_shape kernel,
                                   const weft_pool_options *options);

/* One window over all of the spatial axes, which stay, with length 1. Of the options only
 * `channels_last` counts. */
WEFT_API weft_value *weft_global_max_pool(weft_graph *graph, weft_value *x,
                                          const weft_pool_options *options);
WEFT_API weft_value *weft_global_avg_pool(weft_graph *graph, weft_value *x,
                                          const weft_pool_options *options);

#endif

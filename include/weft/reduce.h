/* Reductions along axes. These are builders: see weft/graph.h.
 *
 * A result has the type of x; f16 and bf16 accumulate in f32, and integers wrap. A negative axis
 * counts from the end. An axis that is out of range or repeated is a shape error. NaN propagates.
 */
#ifndef WEFT_REDUCE_H
#define WEFT_REDUCE_H

#include <weft/graph.h>

typedef struct weft_reduce_options {
    size_t size;
    int64_t keep_dims;  /* non-zero: a reduced axis stays, with length 1 */
    int64_t axis_count; /* 0: every axis */
    int64_t axes[WEFT_MAX_RANK];
} weft_reduce_options;

/* clang-format off */
#define WEFT_REDUCE_DEFAULTS {sizeof(weft_reduce_options), 0, 0, {0}}

/* weft_sum(g, x, WEFT_AXES(0, 2)) drops those axes; WEFT_AXES_KEPT leaves them with length 1. */
#define WEFT_AXES(...) WEFT_AXES_WITH(0, __VA_ARGS__)
#define WEFT_AXES_KEPT(...) WEFT_AXES_WITH(1, __VA_ARGS__)
#define WEFT_AXES_WITH(keep_dims, ...)                                                             \
    (&(const weft_reduce_options){sizeof(weft_reduce_options), (keep_dims),                        \
                                  (int64_t)WEFT_COUNT_OF(int64_t, __VA_ARGS__), {__VA_ARGS__}})
/* clang-format on */

/* The sum and the product, of any type but bool. Over no elements they give 0 and 1. */
WEFT_API weft_value *weft_sum(weft_graph *graph, weft_value *x, const weft_reduce_options *options);
WEFT_API weft_value *weft_prod(weft_graph *graph, weft_value *x,
                               const weft_reduce_options *options);

/* The mean of floats. Over no elements it gives NaN. */
WEFT_API weft_value *weft_mean(weft_graph *graph, weft_value *x,
                               const weft_reduce_options *options);

/* The largest and the smallest element, of any type; on bool they mean "any" and "all". Ties share
 * the gradient equally. Over no elements they give the type's lowest and highest value, which for
 * floats are infinite. */
WEFT_API weft_value *weft_max(weft_graph *graph, weft_value *x, const weft_reduce_options *options);
WEFT_API weft_value *weft_min(weft_graph *graph, weft_value *x, const weft_reduce_options *options);

/* The variance of floats, sum((x - mean)^2) / max(count - correction, 0), and its square root.
 * A correction of 1 is PyTorch's default, and 0 is NumPy's. */
WEFT_API weft_value *weft_var(weft_graph *graph, weft_value *x, double correction,
                              const weft_reduce_options *options);
WEFT_API weft_value *weft_std(weft_graph *graph, weft_value *x, double correction,
                              const weft_reduce_options *options);

/* log(sum(exp(x))) of floats, without overflow. An infinite result has a gradient of 0. */
WEFT_API weft_value *weft_logsumexp(weft_graph *graph, weft_value *x,
                                    const weft_reduce_options *options);

/* Undoes broadcasting: sums x down to the shape of `like`, which must broadcast to that of x.
 * The elements of `like` are never read, and with equal shapes this costs nothing. */
WEFT_API weft_value *weft_sum_like(weft_graph *graph, weft_value *x, weft_value *like);

/* A scalar of type `dtype`: how many elements of x each result of such a reduction stands for.
 * NULL options count all of x, and WEFT_AXES(0) gives the batch size. The elements of x are never
 * read. f16 and bf16 hold few integers exactly, so count in f32 for those. */
WEFT_API weft_value *weft_count(weft_graph *graph, weft_value *x, weft_dtype dtype,
                                const weft_reduce_options *options);

/* Running sums along an axis, each including its own element. Of any type but bool. */
WEFT_API weft_value *weft_cumsum(weft_graph *graph, weft_value *x, int64_t axis);

/* The i64 position of the first largest or smallest element, or of the first NaN. Over several
 * axes it counts through those in row-major order. Over no elements it is a shape error. */
WEFT_API weft_value *weft_argmax(weft_graph *graph, weft_value *x,
                                 const weft_reduce_options *options);
WEFT_API weft_value *weft_argmin(weft_graph *graph, weft_value *x,
                                 const weft_reduce_options *options);

typedef struct weft_topk_options {
    size_t size;
    int64_t axis;
    int64_t smallest; /* non-zero: the smallest elements, in rising order */
} weft_topk_options;

#define WEFT_TOPK_DEFAULTS                                                                         \
    { sizeof(weft_topk_options), -1, 0 }

/* The k largest elements along an axis, in falling order; k is from 0 to the axis's length, or
 * WEFT_ANY for all of them. Equal ones keep their order, and NaN ranks above every number. If
 * `indices` is not NULL it receives their i64 positions. */
WEFT_API weft_value *weft_topk(weft_graph *graph, weft_value *x, int64_t k, weft_value **indices,
                               const weft_topk_options *options);

#endif

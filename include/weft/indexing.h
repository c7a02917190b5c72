/* Ops that pick or place elements by position. These are builders: see weft/graph.h.
 *
 * Indices are i32 or i64, and lie in [0, length of the axis). Any other, a negative one too, fails
 * the run with WEFT_ERROR_DATA and a message that gives its position and value. Elements may have
 * any type unless stated. A negative axis counts from the end. */
#ifndef WEFT_INDEXING_H
#define WEFT_INDEXING_H

#include <weft/layout.h>

/* Rows of a [vocabulary, width] table: the result has the shape of `indices`, then `width`. */
WEFT_API weft_value *weft_embedding(weft_graph *graph, weft_value *table, weft_value *indices);

/* Whole slices of x. In the result the axes of `indices`, of any rank, take the place of `axis`. */
WEFT_API weft_value *weft_index_select(weft_graph *graph, weft_value *x, int64_t axis,
                                       weft_value *indices);

/* x with the slices of `source` added at `indices`; repeats add up, in order. `source` has the
 * shape that weft_index_select() would give. Of any type but bool. */
WEFT_API weft_value *weft_index_add(weft_graph *graph, weft_value *x, int64_t axis,
                                    weft_value *indices, weft_value *source);

/* Single elements: along axis 1, y[i][j] = x[i][indices[i][j]]. The result has the shape of
 * `indices`, which has the rank of x and is no longer than x along the other axes. */
WEFT_API weft_value *weft_gather(weft_graph *graph, weft_value *x, int64_t axis,
                                 weft_value *indices);

/* The reverse: along axis 1, x with y[i][indices[i][j]] set to source[i][j], or increased by it.
 * `source` has the shape of `indices`. Of repeated indices the last wins, or all add up in order.
 */
WEFT_API weft_value *weft_scatter(weft_graph *graph, weft_value *x, int64_t axis,
                                  weft_value *indices, weft_value *source);
WEFT_API weft_value *weft_scatter_add(weft_graph *graph, weft_value *x, int64_t axis,
                                      weft_value *indices, weft_value *source);

/* A new last axis of length `classes`, with 1 at each index and 0 elsewhere. */
WEFT_API weft_value *weft_one_hot(weft_graph *graph, weft_value *indices, int64_t classes,
                                  weft_dtype dtype);

/* The vector start, start + step, ... that ends before `stop`. Integer types need whole numbers. */
WEFT_API weft_value *weft_arange(weft_graph *graph, weft_dtype dtype, double start, double stop,
                                 double step);

/* The vector 0, 1, ... with the length of an axis of `like`, whose elements are never read. */
WEFT_API weft_value *weft_positions(weft_graph *graph, weft_value *like, int64_t axis,
                                    weft_dtype dtype);

/* Zeros above, or below, a diagonal of the last two axes: 0 is the main one, 1 the next above. */
WEFT_API weft_value *weft_tril(weft_graph *graph, weft_value *x, int64_t diagonal);
WEFT_API weft_value *weft_triu(weft_graph *graph, weft_value *x, int64_t diagonal);

typedef enum weft_resize_mode {
    WEFT_RESIZE_NEAREST = 0,
    WEFT_RESIZE_LINEAR = 1, /* floats only; bilinear over two axes, trilinear over three */
    WEFT_RESIZE_CUBIC = 2   /* floats only; PyTorch's "bicubic", over any number of axes */
} weft_resize_mode;

/* Where element i of a result of length m lies in an axis of length n. */
typedef enum weft_resize_coordinates {
    WEFT_COORDINATES_DEFAULT = 0,      /* PyTorch's: asymmetric for nearest, else half pixel */
    WEFT_COORDINATES_ASYMMETRIC = 1,   /* i / scale */
    WEFT_COORDINATES_HALF_PIXEL = 2,   /* (i + 0.5) / scale - 0.5 */
    WEFT_COORDINATES_ALIGN_CORNERS = 3 /* i (n - 1) / (m - 1), or 0 if m is 1 */
} weft_resize_coordinates;

/* How WEFT_RESIZE_NEAREST turns a coordinate into an index. */
typedef enum weft_resize_rounding {
    WEFT_ROUND_DOWN = 0,
    WEFT_ROUND_UP = 1,
    WEFT_ROUND_HALF_DOWN = 2,
    WEFT_ROUND_HALF_UP = 3 /* with half-pixel coordinates, PyTorch's "nearest-exact" */
} weft_resize_rounding;

typedef struct weft_resize_options {
    size_t size;
    weft_resize_mode mode;
    weft_resize_coordinates coordinates;
    weft_resize_rounding rounding;
    int32_t channels_last; /* non-zero: the last axis is left alone, and those before it resized */
} weft_resize_options;

/* clang-format off */
#define WEFT_RESIZE_DEFAULTS                                                                       \
    {sizeof(weft_resize_options), WEFT_RESIZE_NEAREST, WEFT_COORDINATES_DEFAULT, WEFT_ROUND_DOWN, 0}
/* clang-format on */

/* Resamples the last axes of x, as torch.nn.functional.interpolate does: to the given lengths,
 * or `count` axes to floor(length * scales[i]). Beyond its ends, an axis repeats its end elements.
 */
WEFT_API weft_value *weft_resize(weft_graph *graph, weft_value *x, weft_ints lengths,
                                 const weft_resize_options *options);
WEFT_API weft_value *weft_resize_by(weft_graph *graph, weft_value *x, const double *scales,
                                    size_t count, const weft_resize_options *options);

#endif

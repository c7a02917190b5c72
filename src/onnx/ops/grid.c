/* Sampling an image on a grid of points, whose coordinates go from -1 to 1 and list the image's
 * last axis first. */
#include <weft/conv.h>

#include "onnx/ops/taps.h"
#include "ops/indexing/support.h"

weft_value *wf_onnx_join_taps(weft_graph *g, weft_value *so_far, weft_value *next,
                              weft_value *(*join)(weft_graph *, weft_value *, weft_value *)) {
    if (!so_far)
        return next;
    weft_value *pairs = join(g, weft_unsqueeze(g, so_far, 1), weft_unsqueeze(g, next, 0));
    return weft_flatten(g, pairs, 0, 1);
}

/* A channel of all the samples is one row of a table, so the channels share their indices. */
weft_value *wf_onnx_read_taps(weft_graph *g, weft_value *x, weft_value *places) {
    weft_value *planes = weft_flatten(g, x, 2, -1);
    weft_value *starts =
        weft_mul(g, wf_positions_along(g, x, 0), weft_count(g, planes, WEFT_I64, WEFT_AXES(2)));
    weft_value *table = weft_flatten(g, weft_transpose(g, planes, 0, 1), 1, 2);
    places = weft_squeeze(g, weft_add(g, places, starts), 2);
    weft_value *read = weft_index_select(g, table, 1, places); /* [channels, taps, batch, ...] */
    return weft_transpose(g, weft_transpose(g, read, 0, 1), 1, 2);
}

/* ---- GridSample ---- */

enum { LINEAR, NEAREST, CUBIC };
enum { ZEROS, BORDER, REFLECTION };

typedef struct sampling {
    int mode, padding;
    bool aligns_corners; /* -1 and 1 are the centres of the outer pixels, and not their edges */
} sampling;

/* From a coordinate to a position, at which pixel i has its centre at i. */
static weft_value *position_of(weft_graph *g, sampling s, weft_value *coordinate,
                               weft_value *length) {
    weft_value *share = weft_mul_scalar(g, weft_add_scalar(g, coordinate, 1), 0.5);
    return s.aligns_corners ? weft_mul(g, share, weft_add_scalar(g, length, -1))
                            : weft_add_scalar(g, weft_mul(g, share, length), -0.5);
}

/* Folds a position back and forth between the places that -1 and 1 stand for. */
static weft_value *reflected(weft_graph *g, sampling s, weft_value *position, weft_value *length) {
    const double low = s.aligns_corners ? 0 : -0.5;
    weft_value *span = weft_maximum(g, weft_add_scalar(g, length, s.aligns_corners ? -1 : 0),
                                    scalar_like(g, length, 1));
    weft_value *within_period =
        weft_remainder(g, weft_add_scalar(g, position, -low), weft_mul_scalar(g, span, 2));
    return weft_sub(g, weft_add_scalar(g, span, low),
                    weft_abs(g, weft_sub(g, within_period, span)));
}

/* Keys' kernel, with a = -0.75: (a + 2) d^3 - (a + 3) d^2 + 1 for the two nearest pixels, and
 * a (d - 1) (d - 2)^2 for the other two. */
static weft_value *cubic_weights(weft_graph *g, weft_value *d) {
    const uint8_t is_near[] = {0, 1, 1, 0};
    weft_value *slope = weft_add_scalar(g, weft_mul_scalar(g, d, 1.25), -2.25);
    weft_value *near = weft_add_scalar(g, weft_mul(g, slope, weft_square(g, d)), 1);
    weft_value *far = weft_mul(g, weft_mul_scalar(g, weft_add_scalar(g, d, -1), -0.75),
                               weft_square(g, weft_add_scalar(g, d, -2)));
    weft_value *choices = weft_constant(g, weft_tensor_view(is_near, WEFT_BOOL, WEFT_SHAPE(4), 0));
    return weft_where(g, wf_lay_along(g, choices, 0, wf_rank_of(d)), near, far);
}

/* The pixels round each position, [1, ...], and their weights. A distance is not taken with abs(),
 * whose gradient would vanish at a pixel's centre. */
static weft_value *pixels_near(weft_graph *g, sampling s, weft_value *position,
                               weft_value **weights) {
    if (s.mode == NEAREST) {
        *weights = weft_expand_like(g, scalar_like(g, position, 1), position);
        return weft_round(g, position);
    }
    const double reach = s.mode == CUBIC ? 2 : 1;
    weft_value *offsets = weft_arange(g, weft_value_dtype(position), 1 - reach, 1 + reach, 1);
    offsets = wf_lay_along(g, offsets, 0, wf_rank_of(position));
    weft_value *below = weft_floor(g, position), *fraction = weft_sub(g, position, below);
    weft_value *sides = weft_sign(g, weft_add_scalar(g, offsets, -0.5));
    weft_value *distances = weft_mul(g, weft_sub(g, offsets, fraction), sides);
    *weights = s.mode == CUBIC ? cubic_weights(g, distances)
                               : weft_add_scalar(g, weft_neg(g, distances), 1);
    return weft_add(g, below, offsets);
}

typedef struct taps {
    weft_value *places, *weights, *are_inside;
} taps;

static void add_axis(const wf_onnx_node *node, sampling s, int64_t axis, weft_value *coordinate,
                     taps *all) {
    weft_graph *g = node->graph;
    weft_value *count = wf_onnx_length(node, node->in[0], axis), *weights;
    weft_value *length = weft_cast(g, count, weft_value_dtype(coordinate));
    weft_value *position = position_of(g, s, coordinate, length);
    if (s.padding != REFLECTION) /* beyond these all taps are outside, and infinity would be NaN */
        position = weft_minimum(g, weft_maximum(g, position, scalar_like(g, length, -3)),
                                weft_add_scalar(g, length, 2));
    if (s.padding == REFLECTION && s.mode == NEAREST) /* a tie is rounded after the fold */
        position = reflected(g, s, position, length);
    weft_value *pixels = pixels_near(g, s, position, &weights);
    if (s.padding == REFLECTION && s.mode != NEAREST)
        pixels = reflected(g, s, pixels, length);
    if (s.padding == ZEROS) {
        weft_value *zero = scalar_like(g, pixels, 0);
        weft_value *is_outside =
            weft_logical_or(g, weft_less(g, pixels, zero), weft_greater_equal(g, pixels, length));
        weights = weft_where(g, is_outside, zero, weights);
        all->are_inside = wf_onnx_join_taps(g, all->are_inside, weft_logical_not(g, is_outside),
                                            weft_logical_and);
    }
    weft_value *places = weft_minimum(g, weft_relu(g, weft_cast(g, pixels, WEFT_I64)),
                                      weft_add_scalar(g, count, -1));
    all->places = wf_onnx_join_taps(g, all->places ? weft_mul(g, all->places, count) : NULL, places,
                                    weft_add);
    all->weights = wf_onnx_join_taps(g, all->weights, weights, weft_mul);
}

static weft_value *grid_sample(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *x = node->in[0], *grid = node->in[1];
    const int64_t axes = wf_rank_of(x) - 2;
    if (axes < 1 || wf_rank_of(grid) != axes + 2 || !wf_is_float(wf_dtype_of(grid)) ||
        !wf_dims_match(wf_length_of(grid, -1), axes) ||
        !wf_dims_match(wf_length_of(grid, 0), wf_length_of(x, 0)))
        return wf_onnx_invalid(node, "its grid, %s, does not fit its image",
                               WF_SHAPE_TEXT(wf_shape_of(grid)));
    if (axes > WEFT_MAX_SPATIAL_AXES || !wf_is_float(wf_dtype_of(x)))
        return wf_onnx_refuse(node, "GridSample of integers, or over more than three axes");
    /* Opset 20 renamed two of the modes. */
    const int mode = wf_onnx_choice(node, "mode", "linear nearest cubic bilinear - bicubic") % 3;
    const sampling s = {mode, wf_onnx_choice(node, "padding_mode", "zeros border reflection"),
                        wf_onnx_int(node, "align_corners", 0)};
    grid = weft_unsqueeze(g, weft_unsqueeze(g, wf_widened(g, grid), 1), 0);
    taps all = {0};
    for (int64_t i = 0; i < axes; i++)
        add_axis(node, s, 2 + i, weft_select(g, grid, -1, axes - 1 - i), &all);
    weft_value *read = wf_widened(g, wf_onnx_read_taps(g, x, all.places));
    if (all.are_inside)
        read = weft_where(g, all.are_inside, read, scalar_like(g, read, 0));
    weft_value *terms = weft_mul(g, read, weft_cast(g, all.weights, weft_value_dtype(read)));
    return weft_cast(g, weft_sum(g, terms, WEFT_AXES(0)), wf_dtype_of(x));
}

/* ---- AffineGrid ---- */

/* The coordinates of the centres of `count` pixels. */
static weft_value *pixel_centres(const wf_onnx_node *node, weft_value *count, weft_dtype dtype) {
    weft_graph *g = node->graph;
    weft_value *length = weft_cast(g, count, dtype), *last = weft_add_scalar(g, length, -1);
    weft_value *doubled = weft_mul_scalar(g, weft_cast(g, wf_onnx_count_to(node, count), dtype), 2);
    weft_value *span = wf_onnx_int(node, "align_corners", 0)
                           ? weft_maximum(g, last, scalar_like(g, last, 1))
                           : length;
    return weft_div(g, weft_sub(g, doubled, last), span);
}

/* grid[n, ..., :] = theta[n] times the pixel's coordinates and a 1. */
static weft_value *affine_grid(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *theta = wf_widened(g, node->in[0]), *size = wf_onnx_list(node, 1, NULL);
    const int64_t axes = wf_onnx_list_length(node, size, 2 + WEFT_MAX_SPATIAL_AXES) - 2;
    if (axes < 2 || wf_rank_of(theta) != 3 || !wf_dims_match(wf_length_of(theta, 1), axes) ||
        !wf_dims_match(wf_length_of(theta, 2), axes + 1))
        return wf_onnx_invalid(node, "its theta does not fit its size");
    for (int64_t i = 0; i < axes; i++)
        theta = weft_unsqueeze(g, theta, 1);
    weft_value *grid = weft_select(g, theta, -1, axes);
    for (int64_t i = 0; i < axes; i++) {
        weft_value *centres =
            pixel_centres(node, weft_select(g, size, 0, 2 + i), weft_value_dtype(theta));
        grid = weft_add(g, grid,
                        weft_mul(g, weft_select(g, theta, -1, axes - 1 - i),
                                 wf_lay_along(g, centres, 1 + i, axes + 2)));
    }
    return weft_cast(g, grid, wf_dtype_of(node->in[0]));
}

const wf_onnx_op wf_onnx_grid_ops[] = {
    {"GridSample", "XX", grid_sample, "align_corners mode padding_mode"},
    {"AffineGrid", "XS", affine_grid, "align_corners"},
    {0},
};

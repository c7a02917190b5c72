/* Resize, one axis at a time. The usual nearest and linear forms are weft_resize(). For the others
 * this file computes the coordinates, in f64 from the lengths, so that a plan folds them to
 * constants, and wf_resample() interpolates there. */
#include <math.h>

#include "onnx/ops.h"
#include "ops/indexing/support.h"

/* The values of coordinate_transformation_mode, and then of keep_aspect_ratio_policy. */
enum {
    HALF_PIXEL,
    ASYMMETRIC,
    ALIGN_CORNERS,
    PYTORCH_HALF_PIXEL,
    SYMMETRIC,
    HALF_PIXEL_FOR_NEAREST
};
enum { STRETCH, NOT_LARGER, NOT_SMALLER };

typedef struct resizing {
    const wf_onnx_node *node;
    weft_resize_mode mode; /* "nearest linear cubic" is the order of its values too */
    int coordinates;
    weft_resize_rounding rounding;
    bool antialias;
} resizing;

/* One axis, as f64 scalars. `target` is the input's length times the scale, which may be a
 * fraction, and `result` is that rounded to a length. */
typedef struct extent {
    weft_value *length, *scale, *target, *result;
    bool is_rough; /* the scale is an f32 that may have been rounded, as 0.7 is */
} extent;

static weft_value *real(weft_graph *g, double number) {
    return weft_scalar(g, WEFT_F64, number);
}

/* 100 * 0.7f is 69.9999988, and 11 / 1.1f is 9.9999998. Rounding them to f32, as other runtimes do,
 * gives the whole numbers that were meant. */
static weft_value *to_f32_precision(weft_graph *g, weft_value *x) {
    return weft_cast(g, weft_cast(g, x, WEFT_F32), WEFT_F64);
}

/* Where each element of the result lies in the input. */
static weft_value *coordinates_of(const resizing *r, const extent *e) {
    weft_graph *g = r->node->graph;
    weft_value *i =
        weft_cast(g, wf_onnx_count_to(r->node, weft_cast(g, e->result, WEFT_I64)), WEFT_F64);
    weft_value *centre = weft_div(g, weft_add_scalar(g, i, 0.5), e->scale);
    weft_value *several = weft_greater(g, e->result, real(g, 1));
    switch (r->coordinates) {
    case ASYMMETRIC:
        return weft_div(g, i, e->scale);
    case ALIGN_CORNERS:
        i = weft_mul(g, i, weft_add_scalar(g, e->length, -1));
        return weft_where(g, several, weft_div(g, i, weft_add_scalar(g, e->result, -1)),
                          real(g, 0));
    case PYTORCH_HALF_PIXEL:
        return weft_where(g, several, weft_add_scalar(g, centre, -0.5), real(g, 0));
    case SYMMETRIC: {
        weft_value *lost = weft_sub(g, real(g, 1), weft_div(g, e->result, e->target));
        weft_value *offset = weft_mul(g, weft_mul_scalar(g, e->length, 0.5), lost);
        return weft_add(g, offset, weft_add_scalar(g, centre, -0.5));
    }
    case HALF_PIXEL_FOR_NEAREST:
        return centre;
    default:
        return weft_add_scalar(g, centre, -0.5);
    }
}

static weft_value *rounded(weft_graph *g, weft_value *at, weft_resize_rounding rounding) {
    if (rounding == WEFT_ROUND_DOWN || rounding == WEFT_ROUND_UP)
        return rounding == WEFT_ROUND_DOWN ? weft_floor(g, at) : weft_ceil(g, at);
    return rounding == WEFT_ROUND_HALF_DOWN ? weft_ceil(g, weft_add_scalar(g, at, -0.5))
                                            : weft_floor(g, weft_add_scalar(g, at, 0.5));
}

static weft_value *resample(const resizing *r, weft_value *x, int64_t axis, const extent *e) {
    weft_graph *g = r->node->graph;
    weft_value *at = coordinates_of(r, e);
    if (r->mode == WEFT_RESIZE_NEAREST) {
        at = rounded(g, e->is_rough ? to_f32_precision(g, at) : at, r->rounding);
        return weft_index_select(g, x, axis,
                                 weft_cast(g, wf_clamp_to_axis(g, at, x, axis), WEFT_I64));
    }
    /* Antialiasing widens the filter as the axis shrinks. */
    const wf_filter filter = {r->mode, wf_onnx_real(r->node, "cubic_coeff_a", WF_CUBIC_COEFFICIENT),
                              wf_onnx_int(r->node, "exclude_outside", 0) != 0,
                              r->antialias ? weft_minimum(g, e->scale, real(g, 1)) : NULL};
    return wf_resample(g, x, axis, at, &filter);
}

/* Weft's op with a known `scale` or `length`, the other being 0; NULL if it has no such form. */
static weft_value *resize_natively(const resizing *r, weft_value *x, int64_t axis, double scale,
                                   int64_t length) {
    weft_graph *g = r->node->graph;
    weft_resize_options options = WEFT_RESIZE_DEFAULTS;
    options.mode = r->mode;
    options.rounding = r->rounding;
    if (r->coordinates == ASYMMETRIC)
        options.coordinates = WEFT_COORDINATES_ASYMMETRIC;
    else if (r->coordinates == ALIGN_CORNERS)
        options.coordinates = WEFT_COORDINATES_ALIGN_CORNERS;
    else if (r->coordinates == HALF_PIXEL ||
             (r->coordinates == PYTORCH_HALF_PIXEL && (scale >= 2 || length > 1)))
        options.coordinates = WEFT_COORDINATES_HALF_PIXEL;
    options.channels_last = axis == wf_rank_of(x) - 2; /* the op takes the last axis, or this one */
    if (!options.coordinates || r->mode == WEFT_RESIZE_CUBIC || r->antialias ||
        axis < wf_rank_of(x) - 2)
        return NULL;
    return length ? weft_resize(g, x, WEFT_INTS(length), &options)
                  : weft_resize_by(g, x, &scale, 1, &options);
}

static weft_value *real_length(const wf_onnx_node *node, weft_value *x, int64_t axis) {
    return weft_cast(node->graph, wf_onnx_length(node, x, axis), WEFT_F64);
}

/* Whether it has so few bits that it is sure to be what its author wrote, as 2 and 0.75 are. */
static bool is_exact(double scale) {
    return scale * 1024 == floor(scale * 1024);
}

/* PyTorch's linear mode copies an axis whose length stays the same, whatever the scale. From a
 * scale of 1.5 on that is only an axis of one element, which resampling copies too. */
static bool may_copy(const resizing *r, double scale) {
    return r->node->importer->is_from_pytorch && r->mode == WEFT_RESIZE_LINEAR && !r->antialias &&
           scale > 1 && scale < 1.5;
}

static weft_value *resize_by_scale(const resizing *r, weft_value *x, int64_t axis,
                                   weft_value *scale, double rounding_offset) {
    weft_graph *g = r->node->graph;
    double known = 0;
    if (wf_onnx_known_real(r->node->importer, scale, &known) && !(known > 0))
        return wf_onnx_invalid(r->node, "a scale must be positive, not %g", known);
    if (known == 1)
        return x;
    const bool exact = known && is_exact(known);
    weft_value *y = exact && !rounding_offset && !may_copy(r, known)
                        ? resize_natively(r, x, axis, known, 0)
                        : NULL;
    if (y)
        return y;
    weft_value *written = wf_onnx_before_export(r->node, scale);
    extent e = {.length = real_length(r->node, x, axis),
                .scale = written ? written : weft_cast(g, scale, WEFT_F64),
                .is_rough = !exact && weft_value_dtype(scale) == WEFT_F32};
    e.target = weft_mul(g, e.length, e.scale);
    if (e.is_rough && !written)
        e.target = to_f32_precision(g, e.target);
    e.result = weft_floor(g, weft_add_scalar(g, e.target, rounding_offset));
    if (may_copy(r, known))
        e.scale = weft_where(g, weft_equal(g, e.result, e.length), real(g, 1), e.scale);
    return resample(r, x, axis, &e);
}

static weft_value *resize_to_length(const resizing *r, weft_value *x, int64_t axis,
                                    weft_value *length) {
    weft_graph *g = r->node->graph;
    const wf_known *known = wf_onnx_known(r->node->importer, length);
    const wf_known_element wanted = known ? known->elements[0] : (wf_known_element){0};
    if ((wanted.is_known && wanted.integer == wf_length_of(x, axis) && wanted.integer >= 0) ||
        (wanted.measured == r->node->in[0] && wanted.axis == axis))
        return x;
    weft_value *y = wanted.is_known && wanted.integer > 0
                        ? resize_natively(r, x, axis, 0, wanted.integer)
                        : NULL;
    if (y)
        return y;
    extent e = {.length = real_length(r->node, x, axis), .target = weft_cast(g, length, WEFT_F64)};
    e.scale = weft_div(g, e.target, e.length);
    e.result = e.target;
    return resample(r, x, axis, &e);
}

/* The one scale that brings every axis to at most, or at least, its size. */
static weft_value *common_scale(const wf_onnx_node *node, weft_value *sizes,
                                const weft_ints *places, int policy) {
    weft_graph *g = node->graph;
    weft_value *lengths =
        weft_index_select(g, wf_dimensions(g, node->in[0]), 0,
                          weft_constant(g, WEFT_TENSOR(places->items, places->count)));
    weft_value *scales =
        weft_div(g, weft_cast(g, sizes, WEFT_F64), weft_cast(g, lengths, WEFT_F64));
    return policy == NOT_LARGER ? weft_min(g, scales, NULL) : weft_max(g, scales, NULL);
}

/* One of `scales` and `sizes` is NULL. */
static weft_value *resize_axes(const resizing *r, weft_value *scales, weft_value *sizes) {
    const wf_onnx_node *node = r->node;
    weft_graph *g = node->graph;
    weft_value *x = node->in[0], *axes = wf_onnx_list(node, WF_MOST_LISTED_INPUTS - 1, "axes");
    const int policy =
        wf_onnx_choice(node, "keep_aspect_ratio_policy", "stretch not_larger not_smaller");
    const int64_t count = axes ? wf_length_of(axes, 0) : wf_rank_of(x);
    if (!scales == !sizes || wf_rank_of(scales) > 1 ||
        wf_length_of(scales ? scales : sizes, 0) != count)
        return wf_onnx_invalid(node, "it needs either a scale or a size for each axis");
    if (r->mode != WEFT_RESIZE_NEAREST && !wf_is_float(wf_dtype_of(x)))
        return wf_onnx_refuse(node, "interpolating integers");
    weft_ints places;
    x = wf_onnx_locate_axes(node, r->mode == WEFT_RESIZE_NEAREST ? x : wf_widened(g, x), axes,
                            count, &places);
    weft_value *common = sizes && policy ? common_scale(node, sizes, &places, policy) : NULL;
    for (int64_t i = places.count - 1; x && i >= 0; i--) {
        if (common)
            x = resize_by_scale(r, x, places.items[i], common, 0.5);
        else if (scales)
            x = resize_by_scale(r, x, places.items[i], weft_select(g, scales, 0, i), 0);
        else
            x = resize_to_length(r, x, places.items[i], weft_select(g, sizes, 0, i));
    }
    return weft_cast(g, x, wf_dtype_of(node->in[0]));
}

static weft_value *upsample(wf_onnx_node *node) {
    const WfOnnx__Attribute *listed = wf_onnx_attribute(node, "scales", WF_ONNX_REALS);
    const resizing r = {node, wf_onnx_choice(node, "mode", "nearest linear"), ASYMMETRIC,
                        WEFT_ROUND_DOWN, false};
    weft_value *scales =
        listed ? weft_constant(node->graph, WEFT_TENSOR(listed->reals, (int64_t)listed->n_reals))
               : node->in[1];
    return resize_axes(&r, scales, NULL);
}

static weft_value *resize(wf_onnx_node *node) {
    static const weft_resize_rounding roundings[] = {WEFT_ROUND_HALF_DOWN, WEFT_ROUND_HALF_UP,
                                                     WEFT_ROUND_DOWN, WEFT_ROUND_UP};
    resizing r = {node, wf_onnx_choice(node, "mode", "nearest linear cubic"), 0, 0, false};
    r.coordinates = wf_onnx_choice(node, "coordinate_transformation_mode",
                                   "half_pixel asymmetric align_corners pytorch_half_pixel "
                                   "half_pixel_symmetric tf_half_pixel_for_nn");
    r.rounding = roundings[wf_onnx_choice(node, "nearest_mode",
                                          "round_prefer_floor round_prefer_ceil floor ceil")];
    r.antialias = r.mode != WEFT_RESIZE_NEAREST && wf_onnx_int(node, "antialias", 0);
    weft_value *scales = wf_length_of(node->in[2], 0) == 0 ? NULL : node->in[2];
    weft_value *sizes = wf_length_of(node->in[3], 0) == 0 ? NULL : wf_onnx_list(node, 3, NULL);
    return resize_axes(&r, scales, sizes);
}

#define COORDINATES " coordinate_transformation_mode="

const wf_onnx_op wf_onnx_resize_ops[] = {
    {"Resize", "Xsss", resize,
     "antialias axes cubic_coeff_a exclude_outside extrapolation_value keep_aspect_ratio_policy "
     "mode nearest_mode" COORDINATES "half_pixel" COORDINATES "asymmetric" COORDINATES
     "align_corners" COORDINATES "pytorch_half_pixel" COORDINATES "half_pixel_symmetric" COORDINATES
     "tf_half_pixel_for_nn",
     .since = 11},
    {"Upsample", "Xs", upsample, "mode scales", .since = 7},
    {0},
};

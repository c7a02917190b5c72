/* Resizing, one axis at a time, by selecting through tables that are made when shapes are bound. */
#include <inttypes.h>
#include <math.h>

#include <weft/elementwise.h>
#include <weft/indexing.h>

#include "base/options.h"
#include "ops/indexing/support.h"

typedef struct resize_attributes {
    int64_t axis, mode, coordinates, rounding;
    int64_t length; /* used if the scale is 0 */
    double scale;
} resize_attributes;

/* The outputs of resize_table: vectors with an element for each of the result's. Nearest has only
 * the first; linear mixes the elements at LOW and HIGH by their weights. Cubic has only the first
 * too, which holds the coordinates themselves, in f64 and not clamped. */
enum { LOW, HIGH, LOW_WEIGHT, HIGH_WEIGHT, TABLE_COUNT };

static weft_status check_choices(const resize_attributes *a, weft_dtype dtype) {
    if ((uint64_t)a->mode > WEFT_RESIZE_CUBIC ||
        (uint64_t)a->coordinates > WEFT_COORDINATES_ALIGN_CORNERS ||
        (uint64_t)a->rounding > WEFT_ROUND_HALF_UP)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the mode, coordinates or rounding are unknown");
    if (a->mode != WEFT_RESIZE_NEAREST && !wf_is_float(dtype))
        return wf_fail(WEFT_ERROR_DTYPE, "%s resizing needs floats, not %s",
                       a->mode == WEFT_RESIZE_LINEAR ? "linear" : "cubic", weft_dtype_name(dtype));
    if (!(a->scale >= 0) || a->length < 0)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the scale or length is negative");
    return WEFT_OK;
}

static weft_status infer_resize_table(weft_infer_context *context) {
    const resize_attributes *a = context->attributes;
    const weft_tensor *x = &context->inputs[0]->tensor;
    WF_TRY(wf_check_axis(a->axis, &x->shape));
    WF_TRY(check_choices(a, x->dtype));
    const int64_t from = x->shape.dims[a->axis];
    int64_t to = a->length;
    if (a->scale > 0)
        to = from == WEFT_ANY ? WEFT_ANY : (int64_t)fmin((double)from * a->scale, WF_MAX_LENGTH);
    if (from == 0 && to > 0)
        return wf_fail(WEFT_ERROR_SHAPE, "axis %" PRId64 " of %s has no elements to resize",
                       a->axis, WF_SHAPE_TEXT(&x->shape));
    wf_infer_like(context, 0);
    if (a->mode == WEFT_RESIZE_CUBIC)
        return weft_infer_output(context, LOW, WEFT_F64, WEFT_SHAPE(to));
    for (int table = 0; table < (a->mode == WEFT_RESIZE_LINEAR ? TABLE_COUNT : 1); table++)
        WF_TRY(
            weft_infer_output(context, table, table <= HIGH ? WEFT_I64 : x->dtype, WEFT_SHAPE(to)));
    return WEFT_OK;
}

typedef struct resized_axis {
    const resize_attributes *attributes;
    double from, to;
    int table;
} resized_axis;

/* PyTorch ignores a scale that leaves the length as it was, except for cubic, and one that doubles
 * it for nearest. */
static bool uses_scale(const resized_axis *axis) {
    const resize_attributes *a = axis->attributes;
    const bool simple = (a->mode != WEFT_RESIZE_CUBIC && axis->to == axis->from) ||
                        (a->mode == WEFT_RESIZE_NEAREST && axis->to == 2 * axis->from);
    return a->scale > 0 && !(simple && a->coordinates == WEFT_COORDINATES_DEFAULT);
}

/* Multiplies before it divides, so that a coordinate that is a whole number comes out as one. */
static double unscale(const resized_axis *axis, double position) {
    return uses_scale(axis) ? position / axis->attributes->scale : position * axis->from / axis->to;
}

static double coordinate_of(const resized_axis *axis, double i) {
    int64_t coordinates = axis->attributes->coordinates;
    if (coordinates == WEFT_COORDINATES_DEFAULT)
        coordinates = axis->attributes->mode == WEFT_RESIZE_NEAREST ? WEFT_COORDINATES_ASYMMETRIC
                                                                    : WEFT_COORDINATES_HALF_PIXEL;
    switch (coordinates) {
    case WEFT_COORDINATES_ASYMMETRIC:
        return unscale(axis, i);
    case WEFT_COORDINATES_HALF_PIXEL:
        return unscale(axis, i + 0.5) - 0.5;
    default:
        return axis->to > 1 ? i * (axis->from - 1) / (axis->to - 1) : 0;
    }
}

static double round_by(int64_t rounding, double coordinate) {
    switch (rounding) {
    case WEFT_ROUND_DOWN:
        return floor(coordinate);
    case WEFT_ROUND_UP:
        return ceil(coordinate);
    case WEFT_ROUND_HALF_DOWN:
        return ceil(coordinate - 0.5);
    default:
        return floor(coordinate + 0.5);
    }
}

static double table_entry(const void *argument, int64_t i) {
    const resized_axis *axis = argument;
    if (axis->attributes->mode == WEFT_RESIZE_CUBIC)
        return coordinate_of(axis, (double)i);
    const double coordinate = fmin(fmax(coordinate_of(axis, (double)i), 0), axis->from - 1);
    if (axis->attributes->mode == WEFT_RESIZE_NEAREST)
        return round_by(axis->attributes->rounding, coordinate);
    const double low = floor(coordinate);
    /* On an element, both taps are that element. They take half each, because a weight of 0 would
     * turn an infinity into NaN. */
    const double weight = coordinate == low ? 0.5 : coordinate - low;
    const double entries[TABLE_COUNT] = {low, ceil(coordinate), 1 - weight, weight};
    return entries[axis->table];
}

static weft_status specialize_resize_table(weft_rewrite_context *context) {
    const resize_attributes *a = context->attributes;
    weft_value *const *tables = context->node->outputs;
    const int64_t to = wf_count(wf_shape_of(tables[LOW]));
    resized_axis axis = {a, (double)wf_shape_of(context->inputs[0])->dims[a->axis], (double)to, 0};
    for (; axis.table < TABLE_COUNT && tables[axis.table]; axis.table++)
        context->outputs[axis.table] =
            wf_tabulate(context->graph, wf_dtype_of(tables[axis.table]), to, table_entry, &axis);
    return weft_graph_status(context->graph);
}

const weft_op wf_resize_table_op = {
    .name = "resize_table",
    .min_inputs = 1,
    .max_inputs = 1,
    .output_count = TABLE_COUNT,
    .attributes =
        WF_ATTRIBUTES(resize_attributes, axis, mode, coordinates, rounding, length, scale),
    .infer_shape = infer_resize_table,
    .specialize = specialize_resize_table,
};

static weft_value *weighted(weft_graph *graph, weft_value *x, int64_t axis, weft_value *indices,
                            weft_value *weights) {
    weft_value *selected = weft_index_select(graph, x, axis, indices);
    return weft_mul(graph, selected, wf_lay_along(graph, weights, axis, wf_shape_of(x)->rank));
}

static weft_value *resize_axis(weft_graph *graph, weft_value *x, const resize_attributes *a) {
    weft_value *tables[TABLE_COUNT];
    if (!wf_apply(graph, &wf_resize_table_op, WEFT_VALUES(x), a, tables))
        return NULL;
    if (a->mode == WEFT_RESIZE_NEAREST)
        return weft_index_select(graph, x, a->axis, tables[LOW]);
    if (a->mode == WEFT_RESIZE_CUBIC)
        return wf_resample(
            graph, x, a->axis, tables[LOW],
            &(wf_filter){WEFT_RESIZE_CUBIC, .cubic_coefficient = WF_CUBIC_COEFFICIENT});
    weft_value *low = weighted(graph, x, a->axis, tables[LOW], tables[LOW_WEIGHT]);
    return weft_add(graph, low, weighted(graph, x, a->axis, tables[HIGH], tables[HIGH_WEIGHT]));
}

/* One of `lengths` and `scales` is NULL. */
static weft_value *resize(weft_graph *graph, weft_value *x, size_t count, const int64_t *lengths,
                          const double *scales, const weft_resize_options *given) {
    weft_resize_options options = WEFT_RESIZE_DEFAULTS;
    if (!wf_graph_accepts(graph, x, "resize"))
        return NULL;
    if (WF_READ_OPTIONS(&options, given))
        return wf_builder_failed(graph, "resize");
    const int64_t end = wf_shape_of(x)->rank - (options.channels_last != 0);
    if (count == 0 || count > (size_t)wf_max(end, 0))
        return wf_graph_fail(graph, WEFT_ERROR_SHAPE, "resize: cannot resize %zu axes of %s", count,
                             WF_SHAPE_TEXT(wf_shape_of(x)));
    const weft_dtype dtype = wf_dtype_of(x);
    if (options.mode != WEFT_RESIZE_NEAREST)
        x = weft_cast(graph, x, wf_compute_dtype(dtype));
    resize_attributes axes[WEFT_MAX_RANK];
    bool shrinks[WEFT_MAX_RANK];
    for (size_t i = 0; i < count; i++) {
        if (scales && !(scales[i] > 0 && isfinite(scales[i])))
            return wf_graph_fail(graph, WEFT_ERROR_ARGUMENT,
                                 "resize: a scale must be finite and positive, not %g", scales[i]);
        const int64_t axis = end - (int64_t)(count - i);
        axes[i] = (resize_attributes){axis,
                                      options.mode,
                                      options.coordinates,
                                      options.rounding,
                                      lengths ? lengths[i] : 0,
                                      scales ? scales[i] : 0};
        shrinks[i] = scales ? scales[i] < 1 : lengths[i] < weft_value_shape(x).dims[axis];
    }
    /* The last axis moves the smallest pieces, so it is resized while the tensor is smallest: after
     * the axes that shrink, and before those that grow. */
    for (size_t i = 0; i < count; i++)
        x = shrinks[i] ? resize_axis(graph, x, &axes[i]) : x;
    for (size_t i = count; i-- > 0;)
        x = shrinks[i] ? x : resize_axis(graph, x, &axes[i]);
    return weft_cast(graph, x, dtype);
}

weft_value *weft_resize(weft_graph *graph, weft_value *x, weft_ints lengths,
                        const weft_resize_options *options) {
    return resize(graph, x, (size_t)lengths.count, lengths.items, NULL, options);
}

weft_value *weft_resize_by(weft_graph *graph, weft_value *x, const double *scales, size_t count,
                           const weft_resize_options *options) {
    if (!scales)
        return wf_graph_fail(graph, WEFT_ERROR_ARGUMENT, "resize: the scales are NULL");
    return resize(graph, x, count, NULL, scales, options);
}

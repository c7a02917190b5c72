/* Builders that take lengths, bounds and axes as values, and choose the static or dynamic op. */
#include <inttypes.h>
#include <math.h>

#include "onnx/ops.h"
#include "ops/indexing/support.h"

weft_value *wf_onnx_integer(weft_graph *graph, int64_t number) {
    return weft_constant(graph, WEFT_SCALAR(&number));
}

weft_value *wf_onnx_length(const wf_onnx_node *node, weft_value *x, int64_t axis) {
    if (wf_length_of(x, axis) != WEFT_ANY)
        return wf_onnx_integer(node->graph, wf_length_of(x, axis));
    return weft_select(node->graph, wf_dimensions(node->graph, x), 0, axis);
}

static weft_ints expected_lengths(const wf_onnx_node *node, const weft_value *lengths) {
    const wf_known *known = wf_onnx_known(node->importer, lengths);
    weft_ints expected = {wf_onnx_list_length(node, lengths, WEFT_MAX_RANK), {0}};
    for (int64_t i = 0; i < expected.count; i++)
        expected.items[i] =
            known && known->elements[i].is_known ? known->elements[i].integer : WF_UNKNOWN_LENGTH;
    return expected;
}

static bool is_own_length(const wf_known *known, int64_t i, const weft_value *x, int64_t axis) {
    return known && known->elements[i].measured == wf_onnx_outer_form(x) &&
           known->elements[i].axis == axis;
}

weft_value *wf_onnx_reshape(const wf_onnx_node *node, weft_value *x, weft_value *lengths,
                            wf_shape_rule rule) {
    weft_graph *graph = node->graph;
    const wf_known *known = wf_onnx_known(node->importer, lengths);
    const weft_ints expected = expected_lengths(node, lengths);
    weft_shape shape = {expected.count, {0}};
    for (int64_t axis = 0; axis < shape.rank; axis++) {
        const int64_t length = expected.items[axis];
        if (is_own_length(known, axis, x, axis) ||
            (length == 0 && rule == WF_SHAPE_RESHAPE_OR_KEEP))
            shape.dims[axis] = WEFT_KEEP;
        else if (length >= WEFT_ANY)
            shape.dims[axis] = length;
        else
            return weft_reshape_like(graph, x, wf_shape_from(graph, lengths, expected, rule, x));
    }
    return weft_reshape(graph, x, shape);
}

weft_value *wf_onnx_expand(const wf_onnx_node *node, weft_value *x, weft_value *lengths) {
    weft_graph *graph = node->graph;
    const weft_ints expected = expected_lengths(node, lengths);
    weft_shape shape = {wf_max(expected.count, wf_rank_of(x)), {0}};
    for (int64_t back = 1; back <= shape.rank; back++) {
        const int64_t length = back <= expected.count ? expected.items[expected.count - back] : 1;
        if (length < 0)
            return weft_expand_like(graph, x,
                                    wf_shape_from(graph, lengths, expected, WF_SHAPE_BROADCAST, x));
        shape.dims[shape.rank - back] = length == 1 && back <= wf_rank_of(x) ? WEFT_KEEP : length;
    }
    return weft_expand(graph, x, shape);
}

weft_value *wf_onnx_range(const wf_onnx_node *node, weft_value *start, weft_value *stop,
                          weft_value *step) {
    weft_value *bounds[] = {start, stop, step};
    for (size_t i = 0; i < WF_LENGTH(bounds); i++)
        bounds[i] = wf_onnx_fold(node->importer, as_scalar(node->graph, bounds[i]));
    return wf_range(node->graph, bounds[0], bounds[1], bounds[2]);
}

weft_value *wf_onnx_before_export(const wf_onnx_node *node, const weft_value *number) {
    enum { MOST_DENOMINATOR = 1000 }; /* past that, several fractions round to one f32 */
    double stored;
    if (!node->importer->is_from_pytorch || weft_value_dtype(number) != WEFT_F32 ||
        !wf_onnx_known_real(node->importer, number, &stored))
        return NULL;
    for (int denominator = 1; denominator <= MOST_DENOMINATOR; denominator++) {
        const double fraction = round(stored * denominator) / denominator;
        if ((float)fraction == stored)
            return weft_scalar(node->graph, WEFT_F64, fraction);
    }
    return NULL;
}

weft_value *wf_onnx_count_to(const wf_onnx_node *node, weft_value *count) {
    weft_graph *g = node->graph;
    weft_value *lengths = weft_reshape(g, count, WEFT_SHAPE(1));
    return weft_positions(g, wf_onnx_expand(node, weft_scalar(g, WEFT_BOOL, 0), lengths), 0,
                          WEFT_I64);
}

weft_value *wf_onnx_within_shape(const wf_onnx_node *node, weft_value *x, weft_value *like) {
    bool fits = wf_rank_of(x) <= wf_rank_of(like);
    for (int64_t back = 1; fits && back <= wf_rank_of(x); back++)
        fits = wf_length_of(like, -back) != 1 || wf_length_of(x, -back) <= 1;
    if (fits || !like)
        return x;
    return wf_onnx_invalid(node, "its operand of shape %s does not broadcast to %s",
                           WF_SHAPE_TEXT(wf_shape_of(x)), WF_SHAPE_TEXT(wf_shape_of(like)));
}

/* Going backwards from before an axis, ONNX takes its first element, where Weft would take none. */
static weft_value *start_within(const wf_onnx_node *node, weft_value *x, int64_t axis,
                                weft_value *start, weft_value *step) {
    weft_graph *graph = node->graph;
    int64_t number;
    if (!start || !step || (wf_onnx_known_integer(node->importer, step, &number) && number > 0) ||
        (wf_onnx_known_integer(node->importer, start, &number) && number >= -1))
        return start;
    return weft_maximum(graph, start, weft_neg(graph, wf_onnx_length(node, x, axis)));
}

weft_value *wf_onnx_slice(const wf_onnx_node *node, weft_value *x, int64_t axis, weft_value *start,
                          weft_value *stop, weft_value *step) {
    wf_onnx_importer *importer = node->importer;
    weft_graph *graph = node->graph;
    int64_t first = 0, end, stride = 1;
    start = start_within(node, x, axis, start, step);
    if ((!start || wf_onnx_known_integer(importer, start, &first)) &&
        wf_onnx_known_integer(importer, stop, &end) &&
        (!step || wf_onnx_known_integer(importer, step, &stride)))
        return weft_slice(graph, x, axis, first, end, stride);
    /* In a body, only a run may know the i of x[i : i + n], but the shape is known all the same.
     * Elsewhere binding reads i, since only then can the slice be shortened at the axis's end. */
    int64_t width;
    if (graph->open_loop && start && stop && wf_onnx_basis_of(importer, start) == WF_FROM_DATA &&
        (!step || (wf_onnx_known_integer(importer, step, &stride) && stride == 1)) &&
        wf_onnx_is_offset(importer, stop, start, &width) && width >= 0) {
        weft_value *places = wf_onnx_count_to(node, wf_onnx_integer(graph, width));
        return weft_index_select(graph, x, axis, weft_add(graph, places, start));
    }
    return wf_slice_by(graph, x, axis, start ? start : wf_onnx_integer(graph, 0), stop,
                       step ? step : wf_onnx_integer(graph, 1));
}

/* ---- Padding ---- */

bool wf_onnx_known_fill(const wf_onnx_node *node, const weft_value *fill, double *number) {
    double known = *number;
    if (fill && (!wf_onnx_known_real(node->importer, fill, &known) ||
                 (wf_dtype_of(fill) == WEFT_I64 && fabs(known) >= 0x1p53)))
        return false;
    *number = known;
    return true;
}

static weft_value *pad_axis(weft_graph *graph, weft_value *x, int64_t axis, int64_t before,
                            int64_t after, const weft_pad_options *options) {
    const int64_t count = wf_rank_of(x) - axis;
    return weft_pad(graph, x, (weft_ints){count, {before}}, (weft_ints){count, {after}}, options);
}

/* Brings positions outside [0, length) inside. */
static weft_value *fold_in(weft_graph *g, weft_value *positions, weft_value *length,
                           weft_pad_mode mode) {
    weft_value *last = weft_add_scalar(g, length, -1);
    if (mode == WEFT_PAD_EDGE)
        return weft_minimum(g, weft_relu(g, positions), last);
    if (mode == WEFT_PAD_WRAP)
        return weft_remainder(g, positions, length);
    weft_value *period = weft_maximum(g, weft_mul_scalar(g, last, 2), wf_onnx_integer(g, 1));
    weft_value *phase = weft_remainder(g, positions, period);
    return weft_minimum(g, phase, weft_sub(g, period, phase));
}

weft_value *wf_onnx_pad(const wf_onnx_node *node, weft_value *x, int64_t axis, weft_value *before,
                        weft_value *after, weft_pad_mode mode, weft_value *fill) {
    weft_graph *g = node->graph;
    weft_pad_options options = WEFT_PAD_DEFAULTS;
    options.mode = mode;
    int64_t low, high;
    if (wf_onnx_known_integer(node->importer, before, &low) &&
        wf_onnx_known_integer(node->importer, after, &high)) {
        if (low == 0 && high == 0)
            return x;
        if (wf_onnx_known_fill(node, fill, &options.value))
            return pad_axis(g, x, axis, low, high, &options);
    }
    weft_value *length = wf_onnx_length(node, x, axis);
    weft_value *places = wf_onnx_count_to(node, weft_add(g, length, weft_add(g, before, after)));
    if (mode != WEFT_PAD_CONSTANT) {
        /* Negative amounts crop first, so the margins repeat only what is left. */
        weft_value *first = weft_relu(g, weft_neg(g, before));
        weft_value *left =
            weft_sub(g, weft_sub(g, length, first), weft_relu(g, weft_neg(g, after)));
        weft_value *kept = weft_add(g, wf_onnx_count_to(node, left), first);
        weft_value *folded = fold_in(g, weft_sub(g, places, weft_relu(g, before)), left, mode);
        return weft_index_select(g, x, axis, weft_index_select(g, kept, 0, folded));
    }
    weft_value *positions = weft_sub(g, places, before);
    /* The margins read one more element, which an empty x has too. */
    weft_value *inside = weft_logical_and(g, weft_less(g, positions, length),
                                          weft_greater_equal(g, positions, wf_onnx_integer(g, 0)));
    weft_value *padded = weft_index_select(g, pad_axis(g, x, axis, 0, 1, NULL), axis,
                                           weft_where(g, inside, positions, length));
    return fill ? weft_where(g, wf_lay_along(g, inside, axis, wf_rank_of(x)), padded, fill)
                : padded;
}

/* ---- Axes and indices ---- */

weft_value *wf_onnx_locate_axes(const wf_onnx_node *node, weft_value *x, weft_value *axes,
                                int64_t count, weft_ints *places) {
    const int64_t rank = wf_rank_of(x);
    weft_ints listed;
    *places = (weft_ints){0};
    if (count > rank || (axes && wf_length_of(axes, 0) != count))
        return wf_onnx_invalid(node, "its lists do not fit each other, or a rank of %" PRId64,
                               rank);
    const bool known = wf_onnx_known_ints(node->importer, axes, &listed);
    unsigned taken = 0;
    for (int64_t i = 0; i < count; i++) {
        int64_t axis = known ? listed.items[i] : axes ? rank - count + i : i;
        if (wf_resolve_axis(axis, rank, &axis))
            return wf_graph_failed(node->graph);
        if (taken >> axis & 1)
            return wf_onnx_invalid(node, "axis %" PRId64 " is repeated", axis);
        taken |= 1U << axis;
        places->items[places->count++] = axis;
    }
    return known || !axes ? x : wf_move_axes(node->graph, x, axes, false);
}

weft_value *wf_onnx_restore_axes(const wf_onnx_node *node, weft_value *y, weft_value *axes) {
    weft_ints listed;
    return !axes || wf_onnx_known_ints(node->importer, axes, &listed)
               ? y
               : wf_move_axes(node->graph, y, axes, true);
}

weft_value *wf_onnx_wrap(const wf_onnx_node *node, weft_value *indices, weft_value *x,
                         int64_t axis) {
    weft_graph *g = node->graph;
    if (wf_onnx_is_within(node->importer, indices, 0, INFINITY))
        return indices;
    weft_value *length = weft_cast(g, wf_onnx_length(node, x, axis), weft_value_dtype(indices));
    return weft_where(g, weft_less(g, indices, scalar_like(g, indices, 0)),
                      weft_add(g, indices, length), indices);
}

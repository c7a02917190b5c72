/* Sequences of positions, and the masks made by comparing them. */
#include <inttypes.h>
#include <math.h>

#include <weft/elementwise.h>
#include <weft/indexing.h>

#include "ops/indexing/support.h"

typedef struct sequence {
    double start, step;
} sequence;

static double term(const void *argument, int64_t i) {
    const sequence *s = argument;
    return s->start + (double)i * s->step;
}

static weft_status check_number_type(weft_dtype dtype) {
    if (!weft_dtype_size(dtype) || dtype == WEFT_BOOL)
        return wf_fail(WEFT_ERROR_DTYPE, "needs a number type, not %s", weft_dtype_name(dtype));
    return WEFT_OK;
}

/* An integer type must hold every term exactly, and so must the doubles that they come from. */
static weft_status check_terms(weft_dtype dtype, const sequence *s, int64_t length) {
    if (wf_is_float(dtype) || length <= 0)
        return WEFT_OK;
    const double terms[] = {s->start, term(s, length > 1), term(s, length - 1)};
    for (size_t i = 0; i < WF_LENGTH(terms); i++) {
        int64_t stored;
        wf_store_double(&stored, dtype, 0, terms[i]);
        if (wf_load_double(&stored, dtype, 0) != terms[i] || fabs(terms[i]) >= 0x1p53)
            return wf_fail(WEFT_ERROR_DTYPE, "%.17g cannot be given exactly in %s", terms[i],
                           weft_dtype_name(dtype));
    }
    return WEFT_OK;
}

weft_value *weft_arange(weft_graph *graph, weft_dtype dtype, double start, double stop,
                        double step) {
    if (weft_graph_status(graph))
        return NULL;
    const double steps = ceil((stop - start) / step);
    if (!isfinite(steps) || !isfinite(step) || steps > 0x1p45)
        return wf_graph_fail(graph, WEFT_ERROR_ARGUMENT,
                             "arange: cannot go from %g to %g in steps of %g", start, stop, step);
    const int64_t length = steps > 0 ? (int64_t)steps : 0;
    const sequence s = {start, step};
    if (check_number_type(dtype) || check_terms(dtype, &s, length))
        return wf_builder_failed(graph, "arange");
    return wf_tabulate(graph, dtype, length, term, &s);
}

typedef struct positions_attributes {
    int64_t axis, dtype;
} positions_attributes;

static const sequence counting = {0, 1};

static weft_status infer_positions(weft_infer_context *context) {
    const positions_attributes *a = context->attributes;
    const weft_shape *like = wf_shape_of(context->inputs[0]);
    const weft_dtype dtype = (weft_dtype)a->dtype;
    int64_t axis;
    WF_TRY(wf_resolve_axis(a->axis, like->rank, &axis));
    WF_TRY(check_number_type(dtype));
    WF_TRY(check_terms(dtype, &counting, like->dims[axis]));
    wf_infer_like(context, 0);
    return weft_infer_output(context, 0, dtype, WEFT_SHAPE(like->dims[axis]));
}

static weft_status specialize_positions(weft_rewrite_context *context) {
    const weft_tensor *y = &context->node->outputs[0]->tensor;
    return wf_replace_with(
        context, wf_tabulate(context->graph, y->dtype, y->shape.dims[0], term, &counting));
}

const weft_op wf_positions_op = {
    .name = "positions",
    WF_ONE_OUTPUT_FROM(1),
    .attributes = WF_ATTRIBUTES(positions_attributes, axis, dtype),
    .infer_shape = infer_positions,
    .specialize = specialize_positions,
};

weft_value *weft_positions(weft_graph *graph, weft_value *like, int64_t axis, weft_dtype dtype) {
    const positions_attributes attributes = {axis, dtype};
    return wf_apply(graph, &wf_positions_op, WEFT_VALUES(like), &attributes, NULL);
}

weft_value *wf_lay_along(weft_graph *graph, weft_value *vector, int64_t axis, int64_t rank) {
    weft_shape shape = {rank - axis, {WEFT_KEEP, 1, 1, 1, 1, 1, 1, 1}};
    return weft_reshape(graph, vector, shape);
}

weft_value *weft_one_hot(weft_graph *graph, weft_value *indices, int64_t classes,
                         weft_dtype dtype) {
    if (classes < 1)
        return wf_graph_fail(graph, WEFT_ERROR_ARGUMENT,
                             "one_hot: needs one class or more, not %" PRId64, classes);
    weft_value *every_class = weft_arange(graph, WEFT_I32, 0, (double)classes, 1);
    /* Looking each index up in the list of classes is what refuses those out of range. */
    weft_value *checked = weft_index_select(graph, every_class, 0, indices);
    return weft_cast(graph, weft_equal(graph, weft_unsqueeze(graph, checked, -1), every_class),
                     dtype);
}

static weft_value *triangle(weft_graph *graph, weft_value *x, const char *name, int64_t diagonal,
                            weft_value *(*keeps)(weft_graph *, weft_value *, weft_value *)) {
    int64_t row_axis = -2;
    if (!wf_accept_axis(graph, x, name, 0, &row_axis))
        return NULL;
    diagonal = wf_min(wf_max(diagonal, -WF_MAX_LENGTH), WF_MAX_LENGTH);
    weft_value *rows = weft_unsqueeze(graph, weft_positions(graph, x, row_axis, WEFT_I64), 1);
    weft_value *edge = weft_add_scalar(graph, rows, (double)diagonal);
    weft_value *mask = keeps(graph, weft_positions(graph, x, -1, WEFT_I64), edge);
    return weft_where(graph, mask, x, wf_zero_for(graph, x));
}

weft_value *weft_tril(weft_graph *graph, weft_value *x, int64_t diagonal) {
    return triangle(graph, x, "tril", diagonal, weft_less_equal);
}

weft_value *weft_triu(weft_graph *graph, weft_value *x, int64_t diagonal) {
    return triangle(graph, x, "triu", diagonal, weft_greater_equal);
}

weft_value *wf_positions_along(weft_graph *graph, weft_value *x, int64_t axis) {
    return wf_lay_along(graph, weft_positions(graph, x, axis, WEFT_I64), axis, wf_rank_of(x));
}

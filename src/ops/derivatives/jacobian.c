/* Jacobians, Hessians and the Laplacian. Each builds a derivative along one direction, and batches
 * that over all the unit vectors. For y with m elements and x with n:
 *
 *     reverse mode   u -> J' u, over m unit vectors, gives the rows of J
 *     forward mode   v -> J v, over n unit vectors, gives its columns */
#include <weft/elementwise.h>
#include <weft/indexing.h>
#include <weft/reduce.h>
#include <weft/vmap.h>

#include "graph/autodiff.h"
#include "graph/autodiff/sweep.h"
#include "ops/dynamic/dynamic.h"
#include "ops/indexing/support.h"

/* ---- Directions ---- */

/* The direction to build a derivative along, and the unit vectors that then replace it. */
typedef struct basis {
    weft_value *direction; /* of some shape S */
    weft_value *units;     /* [the count of S, S...] */
} basis;

/* Only the type and shape of `like` are read. */
static basis basis_for(weft_graph *g, weft_value *like) {
    weft_value *direction = weft_zeros_like(g, like);
    weft_value *places =
        weft_positions(g, weft_reshape(g, direction, WEFT_SHAPE(WEFT_ANY)), 0, WEFT_I64);
    weft_value *is_own_place = weft_equal(g, wf_lay_along(g, places, 0, 1 + wf_rank_of(like)),
                                          weft_reshape_like(g, places, like));
    return (basis){direction, weft_cast(g, is_own_place, weft_value_dtype(like))};
}

/* Puts the results for all the unit vectors along `axis`. */
static weft_value *for_all_units(weft_graph *g, weft_value *derivative, basis b, int64_t axis) {
    weft_vmap_options options = WEFT_VMAP_DEFAULTS;
    options.result_axes = &axis;
    weft_value *all = NULL;
    weft_vmap(g, WEFT_VALUES(derivative), WEFT_VALUES(b.direction), WEFT_VALUES(b.units), &all,
              &options);
    return all;
}

/* ---- Jacobians ---- */

typedef struct jacobian {
    weft_graph *graph;
    weft_value *y, *x;
    bool is_per_sample;
    weft_value *result;
} jacobian;

/* A value with the shape that one direction has. The sum is never computed. */
static weft_value *sample_of(const jacobian *j, weft_value *value) {
    return j->is_per_sample ? weft_sum(j->graph, value, WEFT_AXES(0)) : value;
}

/* Samples do not affect each other, so they can all move in one direction at once. */
static weft_value *for_each_sample(const jacobian *j, weft_value *direction, weft_value *like) {
    return j->is_per_sample ? weft_expand_like(j->graph, direction, like) : direction;
}

static weft_status by_rows(void *argument) {
    jacobian *j = argument;
    weft_graph *g = j->graph;
    const basis b = basis_for(g, sample_of(j, j->y));
    const int64_t axis = j->is_per_sample;
    weft_value *row;
    weft_gradients_from(g, WEFT_VALUES(j->y), WEFT_VALUES(for_each_sample(j, b.direction, j->y)),
                        WEFT_VALUES(j->x), &row);
    j->result = wf_unflatten_to(g, for_all_units(g, row, b, axis), axis, b.direction);
    return weft_graph_status(g);
}

typedef weft_status jvp_builder(weft_graph *graph, weft_values outputs, weft_values sources,
                                weft_values directions, weft_value **tangents);

static weft_status by_columns_from(jacobian *j, jvp_builder *jvp) {
    weft_graph *g = j->graph;
    const basis b = basis_for(g, sample_of(j, j->x));
    const int64_t axis = wf_rank_of(j->y);
    weft_value *column;
    jvp(g, WEFT_VALUES(j->y), WEFT_VALUES(j->x), WEFT_VALUES(for_each_sample(j, b.direction, j->x)),
        &column);
    column = weft_cast(g, column, wf_dtype_of(j->x));
    j->result = wf_unflatten_to(g, for_all_units(g, column, b, axis), axis, b.direction);
    return weft_graph_status(g);
}

static weft_status by_quick_columns(void *argument) {
    return by_columns_from(argument, wf_quick_jvp);
}

/* The number of directions. An unknown length is usually that of a batch, so it counts as large. */
static double estimate_directions(const jacobian *j, const weft_value *value) {
    enum { UNKNOWN_LENGTH = 256 };
    double count = 1;
    for (int64_t axis = j->is_per_sample; axis < wf_rank_of(value); axis++)
        count *= wf_length_of(value, axis) == WEFT_ANY ? UNKNOWN_LENGTH
                                                       : (double)wf_length_of(value, axis);
    return count;
}

/* The cheaper direction may be closed: a user's op can lack a gradient or a quick tangent, and a
 * loop can have too many trips to go back through. Forward mode wins a tie, since it keeps less. */
static weft_value *build_jacobian(jacobian j) {
    if (estimate_directions(&j, j.y) < estimate_directions(&j, j.x)) {
        if (wf_build_or_undo(j.graph, by_rows, &j))
            by_columns_from(&j, weft_jvp);
    } else if (wf_build_or_undo(j.graph, by_quick_columns, &j)) {
        by_rows(&j);
    }
    return weft_graph_status(j.graph) ? NULL : j.result;
}

/* `x_axes` is how many axes the result has beyond those of y. */
static bool accepts(weft_graph *graph, const char *name, weft_value *y, weft_value *x,
                    int64_t x_axes) {
    if (wf_check_differentiable(graph, WEFT_VALUES(y), "the value to differentiate") ||
        wf_check_differentiable(graph, WEFT_VALUES(x), "the value to differentiate by"))
        wf_graph_failed(graph);
    else if (wf_rank_of(y) + x_axes > WEFT_MAX_RANK)
        (void)wf_graph_fail(
            graph, WEFT_ERROR_SHAPE, "the %s of %s by %s would have more than %d axes", name,
            WF_SHAPE_TEXT(wf_shape_of(y)), WF_SHAPE_TEXT(wf_shape_of(x)), WEFT_MAX_RANK);
    return weft_graph_status(graph) == WEFT_OK;
}

weft_value *weft_jacobian(weft_graph *graph, weft_value *y, weft_value *x) {
    return accepts(graph, "Jacobian", y, x, wf_rank_of(x))
               ? build_jacobian((jacobian){graph, y, x, .is_per_sample = false})
               : NULL;
}

weft_value *weft_batch_jacobian(weft_graph *graph, weft_value *y, weft_value *x) {
    if (!accepts(graph, "Jacobian", y, x, wf_rank_of(x) - 1))
        return NULL;
    if (wf_rank_of(y) == 0 || wf_rank_of(x) == 0 ||
        !wf_dims_match(wf_length_of(y, 0), wf_length_of(x, 0)))
        return wf_graph_fail(graph, WEFT_ERROR_SHAPE,
                             "batch_jacobian: %s and %s must list the same samples along axis 0",
                             WF_SHAPE_TEXT(wf_shape_of(y)), WF_SHAPE_TEXT(wf_shape_of(x)));
    return build_jacobian((jacobian){graph, y, x, .is_per_sample = true});
}

/* ---- Second derivatives ---- */

/* The first Jacobian has at least as many elements as x, so the second is in forward mode. */
weft_value *weft_hessian(weft_graph *graph, weft_value *y, weft_value *x) {
    return accepts(graph, "Hessian", y, x, 2 * wf_rank_of(x))
               ? weft_jacobian(graph, weft_jacobian(graph, y, x), x)
               : NULL;
}

/* The sum, over the unit vectors v, of the second derivative along v. */
weft_value *weft_laplacian(weft_graph *graph, weft_value *y, weft_value *x) {
    if (!accepts(graph, "Laplacian", y, x, 1))
        return NULL;
    if (wf_rank_of(x) == 0)
        return weft_hessian(graph, y, x);
    const basis b = basis_for(graph, weft_positions(graph, x, -1, wf_dtype_of(x)));
    weft_value *direction = weft_expand_like(graph, b.direction, x), *slope, *curvature;
    weft_jvp(graph, WEFT_VALUES(y), WEFT_VALUES(x), WEFT_VALUES(direction), &slope);
    weft_jvp(graph, WEFT_VALUES(slope), WEFT_VALUES(x), WEFT_VALUES(direction), &curvature);
    return weft_sum(graph, for_all_units(graph, curvature, b, 0), WEFT_AXES(0));
}

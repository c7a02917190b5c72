/* The steps of fuzz_builders.c that build forward mode, batching, Jacobians, the linear algebra,
 * L-BFGS, moving averages and categorical sampling. */
#ifndef FUZZ_SOLVER_STEPS_H
#define FUZZ_SOLVER_STEPS_H

#include "training_steps.h"

/* ---- Transforms. Each multiplies the nodes, so a large graph gets no more of them. ---- */

static bool is_large(const builder *b) {
    return b->g->nodes.count > MOST_NODES_TO_DIFFERENTIATE;
}

/* Mostly a leaf, and an old one, which much depends on. */
static weft_value *a_source(builder *b) {
    for (int i = 0; i < b->count; i++)
        if (wf_is_float(weft_value_dtype(b->values[i])) &&
            one_in(b->c, b->values[i]->node->leaf ? 2 : 8))
            return rarely(b->c) ? unsuitable(b) : b->values[i];
    return floats(b, 0, WEFT_MAX_RANK);
}

static weft_value *forward_mode(builder *b) {
    weft_value *y = floats(b, 0, WEFT_MAX_RANK), *x = a_source(b), *v = like(b, x), *result = NULL;
    if (is_large(b))
        return NULL;
    if (one_in(b->c, 3))
        weft_hvp(b->g, weft_sum(b->g, weft_square(b->g, y), NULL), WEFT_VALUES(x), WEFT_VALUES(v),
                 &result);
    else
        weft_jvp(b->g, WEFT_VALUES(y), WEFT_VALUES(x), WEFT_VALUES(v), &result);
    return result;
}

static weft_value *jacobian(builder *b) {
    static weft_value *(*const builders[])(weft_graph *, weft_value *, weft_value *) = {
        weft_jacobian, weft_jacobian, weft_hessian, weft_batch_jacobian, weft_laplacian};
    weft_value *y = floats(b, 0, WEFT_MAX_RANK), *x = a_source(b);
    return is_large(b) ? NULL : ONE_OF(b->c, builders)(b->g, y, x);
}

static weft_value *custom_gradient(builder *b) {
    weft_value *surrogate = floats(b, 0, WEFT_MAX_RANK);
    return weft_with_gradient_of(b->g, like(b, surrogate), surrogate);
}

static weft_value *batching(builder *b) {
    weft_value *y = anything(b, 0), *x = one_in(b->c, 4) ? unsuitable(b) : a_source(b), *ys = NULL;
    weft_shape shape = weft_value_shape(x);
    if (shape.rank == WEFT_MAX_RANK || is_large(b))
        return NULL;
    const int64_t batch_axis = below(b->c, shape.rank + 1), result_axis = an_axis(b, y);
    for (int64_t axis = shape.rank++; axis > batch_axis; axis--)
        shape.dims[axis] = shape.dims[axis - 1];
    shape.dims[batch_axis] = a_length(b);
    weft_value *xs = shaped(b, weft_value_dtype(x), shape);
    weft_vmap_options options = {sizeof options, &batch_axis, &result_axis};
    weft_vmap(b->g, WEFT_VALUES(y), WEFT_VALUES(x), WEFT_VALUES(xs), &ys, given(b, &options));
    return ys;
}

/* ---- Linear algebra ---- */

/* Mostly x x' + 1, which every factorisation accepts. */
static weft_value *matrices(builder *b) {
    weft_graph *g = b->g;
    weft_value *x = floats(b, 2, 4);
    if (one_in(b->c, 4))
        return shaped(b, weft_value_dtype(x), with_length(x, -1, length_of(x, -2)));
    weft_value *rows = weft_positions(g, x, -2, WEFT_I64);
    weft_value *gram = weft_matmul(g, x, weft_transpose(g, x, -2, -1));
    weft_value *is_diagonal = weft_equal(g, weft_unsqueeze(g, rows, 1), rows);
    return weft_add(g, gram, weft_cast(g, is_diagonal, weft_value_dtype(gram)));
}

static weft_value *factorisation(builder *b) {
    static weft_value *(*const builders[])(weft_graph *, weft_value *) = {
        weft_cholesky, weft_inverse, weft_determinant};
    weft_value *a = matrices(b), *sign = NULL;
    if (!one_in(b->c, 4))
        return ONE_OF(b->c, builders)(b->g, a);
    weft_value *logarithm = weft_log_determinant(b->g, a, &sign);
    keep(b, sign);
    return logarithm;
}

static weft_value *solution(builder *b) {
    weft_value *a = matrices(b);
    const weft_shape shape =
        one_in(b->c, 3) ? WEFT_SHAPE(length_of(a, -1)) : with_length(a, -1, a_length(b));
    weft_value *right_side = shaped(b, weft_value_dtype(a), shape);
    return one_in(b->c, 2)
               ? weft_solve(b->g, a, right_side)
               : weft_solve_triangular(b->g, a, right_side, (weft_triangle)option(b->c, 0, 1));
}

/* ---- Updates and sampling ---- */

static weft_value *lbfgs(builder *b) {
    weft_value *loss = weft_mean(b->g, weft_square(b->g, floats(b, 0, WEFT_MAX_RANK)), NULL);
    weft_lbfgs_options options = WEFT_LBFGS_DEFAULTS;
    options.name = one_in(b->c, 8) ? layer_name(b) : NULL;
    options.iterations = integer(b->c, 1, 2);
    options.history = integer(b->c, 1, 3);
    options.gradient_tolerance = usually_real(b->c, 1e-7);
    options.change_tolerance = usually_real(b->c, 1e-9);
    return is_large(b) ? NULL : weft_lbfgs(b->g, loss, given(b, &options));
}

static weft_value *moving_average(builder *b) {
    weft_value *update = rarely(b->c) ? unsuitable(b) : NULL;
    for (int i = 0; i < b->count; i++)
        update = b->values[i]->is_update ? b->values[i] : update;
    const char *from = one_in(b->c, 4) ? "layer" : "", *to = layer_name(b);
    return weft_moving_average(b->g, update, from, to, real(b->c, 0, 1));
}

static weft_value *categorical(builder *b) {
    return weft_random_categorical(b->g, floats(b, 1, WEFT_MAX_RANK));
}

#endif

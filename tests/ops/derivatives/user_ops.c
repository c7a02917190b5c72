#include "ops/derivatives/user_ops.h"

static weft_status infer(weft_infer_context *context) {
    return weft_infer_output(context, 0, WEFT_F64, weft_value_shape(weft_infer_input(context, 0)));
}

/* x^3, or with a second input dy, 3 x^2 dy. */
static weft_status compute(weft_compute_context *context) {
    const weft_tensor *result = weft_compute_output(context, 0),
                      *dy = weft_compute_input(context, 1);
    const double *x = weft_compute_input(context, 0)->data;
    for (int64_t i = 0; i < weft_shape_count(result->shape); i++)
        ((double *)result->data)[i] = x[i] * x[i] * (dy ? 3 * ((double *)dy->data)[i] : x[i]);
    return WEFT_OK;
}

static weft_value *apply(weft_graph *g, weft_op op, weft_values inputs) {
    op.size = sizeof op;
    op.min_inputs = op.max_inputs = (int32_t)inputs.count;
    op.output_count = 1;
    op.infer_shape = infer;
    op.compute = compute;
    const weft_op *known = weft_find_op(g, op.name);
    return weft_apply(g, known ? known : weft_register_op(g, &op), inputs, NULL, NULL);
}

static weft_value *times_slope(weft_graph *g, weft_value *x, weft_value *factor) {
    return weft_mul(g, weft_mul_scalar(g, weft_square(g, x), 3), factor);
}

static weft_status gradient(weft_gradient_context *context) {
    return weft_gradient_set(context, 0,
                             times_slope(weft_gradient_graph(context),
                                         weft_gradient_input(context, 0),
                                         weft_gradient_upstream(context, 0)));
}

static weft_status opaque_gradient(weft_gradient_context *context) {
    const weft_values inputs =
        WEFT_VALUES(weft_gradient_input(context, 0), weft_gradient_upstream(context, 0));
    return weft_gradient_set(
        context, 0,
        apply(weft_gradient_graph(context), (weft_op){.name = "cube_backward"}, inputs));
}

static weft_status decompose(weft_rewrite_context *context) {
    return weft_rewrite_set(
        context, 0,
        weft_pow_scalar(weft_rewrite_graph(context), weft_rewrite_input(context, 0), 3));
}

static weft_status rule(weft_tangent_context *context) {
    return weft_tangent_set(context, 0,
                            times_slope(weft_tangent_graph(context), weft_tangent_input(context, 0),
                                        weft_tangent_incoming(context, 0)));
}

static weft_status wrong_rule(weft_tangent_context *context) {
    return weft_tangent_set(context, 0,
                            times_slope(weft_tangent_graph(context),
                                        weft_tangent_output(context, 0),
                                        weft_tangent_incoming(context, 0)));
}

weft_value *user_cube(weft_graph *g, weft_value *x, cube_form form) {
    static const weft_op forms[] = {
        [CUBE_WITH_GRADIENT] = {.gradient = gradient},
        [CUBE_WITH_OPAQUE_GRADIENT] = {.gradient = opaque_gradient},
        [CUBE_WITH_DECOMPOSITION] = {.decompose = decompose},
        [CUBE_WITH_RULE] = {.gradient = opaque_gradient, .tangent = rule},
        [CUBE_WITH_RULE_ALONE] = {.tangent = rule},
        [CUBE_WITH_WRONG_RULE] = {.gradient = gradient, .tangent = wrong_rule},
        [CUBE_WITH_NOTHING] = {0}};
    weft_op op = forms[form];
    op.name = "cube";
    return apply(g, op, WEFT_VALUES(x));
}

#include "graph/graph.h"
#include "support/fixtures.h"

#define PAIR(...) TENSOR_OF(WEFT_F32, WEFT_SHAPE(2), __VA_ARGS__)

static weft_value *vector(weft_graph *g, const char *name) {
    return weft_input(g, name, WEFT_F32, WEFT_SHAPE(WEFT_ANY));
}

static weft_value *gradient_of_sum(weft_graph *g, weft_value *y, weft_value *x) {
    weft_value *gradient;
    weft_gradients(g, weft_sum(g, y, NULL), WEFT_VALUES(x), &gradient);
    return gradient;
}

TEST(fan_out_adds_up_and_stop_gradient_stops) {
    weft_graph *g = weft_graph_new();
    weft_value *x = vector(g, "x");
    weft_value *y = weft_add(g, weft_mul(g, x, x), weft_mul(g, x, weft_stop_gradient(g, x)));
    ASSERT_ELEMENTS(test_evaluate(g, gradient_of_sum(g, y, x), FEEDS({x, PAIR(1, 2)})), 0, 3, 6);
    weft_graph_free(g);
}

TEST(an_unknown_dimension_may_turn_out_to_broadcast) {
    weft_graph *g = weft_graph_new();
    weft_value *a = vector(g, "a"), *b = vector(g, "b");
    weft_value *da = gradient_of_sum(g, weft_mul(g, a, b), a);
    const weft_tensor single = TENSOR_OF(WEFT_F32, WEFT_SHAPE(1), 5);
    ASSERT_CLOSE(test_evaluate(g, da, FEEDS({a, single}, {b, PAIR(1, 2)})),
                 TENSOR_OF(WEFT_F32, WEFT_SHAPE(1), 3), 0);
    ASSERT_CLOSE(test_evaluate(g, da, FEEDS({a, PAIR(1, 2)}, {b, single})), PAIR(5, 5), 0);
    weft_graph_free(g);
}

TEST(intermediate_and_unrelated_sources) {
    weft_graph *g = weft_graph_new();
    weft_value *x = vector(g, "x"), *other = vector(g, "other"), *grads[3];
    weft_value *h = weft_mul_scalar(g, x, 3);
    weft_gradients(g, weft_sum(g, weft_mul(g, h, h), NULL), WEFT_VALUES(other, h, x), grads);
    const weft_tensor *results = test_evaluate_all(g, WEFT_TRAIN, (weft_values){grads, 3},
                                                   FEEDS({x, PAIR(1, 2)}, {other, PAIR(7, 7)}));
    ASSERT_CLOSE(results[0], PAIR(0, 0), 0);
    ASSERT_CLOSE(results[1], PAIR(6, 12), 0);
    ASSERT_CLOSE(results[2], PAIR(18, 36), 0);
    weft_graph_free(g);
}

TEST(a_given_upstream_gradient_must_have_the_outputs_shape) {
    weft_graph *g = weft_graph_new();
    weft_value *x = vector(g, "x"), *dy = vector(g, "dy"), *dx;
    weft_gradients_from(g, WEFT_VALUES(weft_mul(g, x, x)), WEFT_VALUES(dy), WEFT_VALUES(x), &dx);
    ASSERT_ELEMENTS(test_evaluate(g, dx, FEEDS({x, PAIR(1, 2)}, {dy, PAIR(10, -1)})), 0, 20, -4);
    ASSERT_FAILS(test_try(g, dx, FEEDS({x, PAIR(1, 2)}, {dy, test_zeros(WEFT_F32, WEFT_SHAPE(1))})),
                 WEFT_ERROR_SHAPE,
                 "upstream gradient (identity): expected f32 [2], but got f32 [1]");
    weft_graph_free(g);
}

TEST(only_the_gradients_asked_for_are_built) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 4));
    weft_value *y = weft_nn_linear(g, "second", weft_nn_linear(g, "first", x, 4, NULL), 4, NULL);
    ASSERT_BUILT(gradient_of_sum(g, y, weft_find(g, "second.weight")));
    int products = 0;
    for (size_t i = 0; i < g->nodes.count; i++)
        products += strcmp(g->nodes.items[i]->op->name, "matmul") == 0;
    ck_assert_int_eq(products, 3);
    weft_graph_free(g);
}

TEST(the_loss_is_a_scalar_and_sources_are_floats) {
    weft_graph *g = weft_graph_new();
    weft_value *x = vector(g, "x"), *dx = x;
    ASSERT_FAILS(weft_gradients(g, x, WEFT_VALUES(x), &dx), WEFT_ERROR_SHAPE,
                 "the loss, x, is [?]");
    ck_assert_ptr_null(dx);
    weft_graph_free(g);
    g = weft_graph_new();
    weft_value *ids = weft_input(g, "ids", WEFT_I32, WEFT_SHAPE(2));
    ck_assert_ptr_null(gradient_of_sum(g, weft_cast(g, ids, WEFT_F32), ids));
    ASSERT_MESSAGE("ids, is i32");
    weft_graph_free(g);
}

/* ---- User ops ---- */

static weft_status infer_alike(weft_infer_context *context) {
    const weft_value *x = weft_infer_input(context, 0);
    return weft_infer_output(context, 0, weft_value_dtype(x), weft_value_shape(x));
}

static weft_status compute_copy(weft_compute_context *context) {
    return weft_tensor_copy(*weft_compute_output(context, 0), *weft_compute_input(context, 0));
}

static weft_status set_nothing(weft_gradient_context *context) {
    (void)context;
    return WEFT_OK;
}

static weft_status set_a_scalar(weft_gradient_context *context) {
    return weft_gradient_set(context, 0, weft_scalar(weft_gradient_graph(context), WEFT_F32, 1));
}

static weft_status decompose_to_product(weft_rewrite_context *context) {
    return weft_rewrite_set(context, 0,
                            weft_mul(weft_rewrite_graph(context), weft_rewrite_input(context, 0),
                                     weft_rewrite_input(context, 1)));
}

static weft_status decompose_to_itself(weft_rewrite_context *context) {
    weft_graph *g = weft_rewrite_graph(context);
    weft_value *x = weft_rewrite_input(context, 0);
    return weft_rewrite_set(context, 0,
                            weft_apply(g, weft_find_op(g, "mine"), WEFT_VALUES(x, x), NULL, NULL));
}

static weft_value *apply_mine(weft_graph *g, weft_op op, weft_value *x) {
    op.size = sizeof op;
    op.name = "mine";
    op.min_inputs = op.max_inputs = 2;
    op.output_count = 1;
    op.infer_shape = infer_alike;
    return weft_apply(g, weft_register_op(g, &op), WEFT_VALUES(x, x), NULL, NULL);
}

REPEATED_TEST(a_missing_or_wrong_gradient_is_an_error_that_names_the_op, 4) {
    const weft_op ops[] = {{.compute = compute_copy},
                           {.compute = compute_copy, .gradient = set_nothing},
                           {.compute = compute_copy, .gradient = set_a_scalar},
                           {.decompose = decompose_to_itself}};
    const char *messages[] = {"mine_0 (mine): the op has no gradient", "no gradient for input 0",
                              "the gradient of input 0 is f32 [], not f32 [?]", "never end"};
    weft_graph *g = weft_graph_new();
    weft_value *x = vector(g, "x");
    ck_assert_ptr_null(gradient_of_sum(g, apply_mine(g, ops[_i], x), x));
    ASSERT_MESSAGE(messages[_i]);
    weft_graph_free(g);
}

TEST(a_decomposition_gives_the_kernel_and_every_derivative) {
    weft_graph *g = weft_graph_new();
    weft_value *x = vector(g, "x");
    weft_value *y = apply_mine(g, (weft_op){.decompose = decompose_to_product}, x);
    weft_value *first = gradient_of_sum(g, y, x), *second = gradient_of_sum(g, first, x);
    const weft_tensor *results =
        test_evaluate_all(g, WEFT_INFER, WEFT_VALUES(y, first, second), FEEDS({x, PAIR(3, 4)}));
    ASSERT_ELEMENTS(results[0], 0, 9, 16);
    ASSERT_ELEMENTS(results[1], 0, 6, 8);
    ASSERT_ELEMENTS(results[2], 0, 2, 2);
    weft_graph_free(g);
}

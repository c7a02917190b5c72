/* What the op table and the random graphs leave out: users' ops, loops' memory, and bad input. */
#include "ops/derivatives/user_ops.h"
#include "support/fixtures.h"

#define VECTOR(...) TENSOR_OF(WEFT_F64, WEFT_SHAPE(WEFT_COUNT_OF(double, __VA_ARGS__)), __VA_ARGS__)

static weft_value *vector(weft_graph *g, const char *name) {
    return weft_input(g, name, WEFT_F64, WEFT_SHAPE(WEFT_ANY));
}

static weft_value *tangent_of(weft_graph *g, weft_value *y, weft_value *x, weft_value *v) {
    weft_value *tangent;
    weft_jvp(g, WEFT_VALUES(y), WEFT_VALUES(x), WEFT_VALUES(v), &tangent);
    return tangent;
}

static weft_loop *begin_trips(weft_graph *g, int64_t most_trips) {
    weft_loop_options options = WEFT_LOOP_DEFAULTS;
    options.most_trips = most_trips;
    return weft_loop_begin(g, &options);
}

TEST(sources_may_follow_each_other_or_be_unrelated) {
    weft_graph *g = weft_graph_new();
    weft_value *x = vector(g, "x"), *v = vector(g, "v"), *h = weft_mul_scalar(g, x, 3),
               *tangents[3];
    weft_jvp(g, WEFT_VALUES(weft_square(g, h), x, weft_exp(g, v)), WEFT_VALUES(x, h),
             WEFT_VALUES(v, v), tangents);
    const weft_tensor *results = test_evaluate_all(g, WEFT_INFER, (weft_values){tangents, 3},
                                                   FEEDS({x, VECTOR(1, 2)}, {v, VECTOR(1, -1)}));
    ASSERT_CLOSE(results[0], VECTOR(24, -48), 0);
    ASSERT_CLOSE(results[1], VECTOR(1, -1), 0);
    ASSERT_CLOSE(results[2], VECTOR(0, 0), 0);
    weft_graph_free(g);
}

TEST(a_hessian_vector_product_couples_its_sources) {
    weft_graph *g = weft_graph_new();
    weft_value *a = vector(g, "a"), *b = vector(g, "b"), *v = vector(g, "v"), *products[2];
    weft_value *loss = weft_sum(g, weft_mul(g, weft_square(g, a), b), NULL);
    weft_hvp(g, loss, WEFT_VALUES(a, b), WEFT_VALUES(v, weft_neg(g, v)), products);
    const weft_tensor *results =
        test_evaluate_all(g, WEFT_INFER, (weft_values){products, 2},
                          FEEDS({a, VECTOR(1, 2)}, {b, VECTOR(3, 7)}, {v, VECTOR(1, 10)}));
    ASSERT_CLOSE(results[0], VECTOR(4, 100), 0); /* 2 b v - 2 a v */
    ASSERT_CLOSE(results[1], VECTOR(2, 40), 0);  /* 2 a v */
    weft_graph_free(g);
}

TEST(mistakes_are_named) {
    weft_graph *g = weft_graph_new();
    weft_value *x = vector(g, "x"), *v = vector(g, "v"), *y = weft_exp(g, x), *tangent = y;
    ASSERT_FAILS(test_try(g, tangent_of(g, y, x, v), FEEDS({x, VECTOR(1, 2)}, {v, VECTOR(1)})),
                 WEFT_ERROR_SHAPE, "direction (identity): expected f64 [2], but got f64 [1]");
    weft_attempt_begin(g);
    weft_jvp(g, WEFT_VALUES(y), WEFT_VALUES(x), WEFT_VALUES(v, v), &tangent);
    ASSERT_FAILS(weft_attempt_end(g), WEFT_ERROR_ARGUMENT, "need as many directions, not 2");
    ck_assert_ptr_null(tangent);
    weft_attempt_begin(g);
    tangent_of(g, weft_cast(g, y, WEFT_I32), x, v);
    ASSERT_FAILS(weft_attempt_end(g), WEFT_ERROR_DTYPE, "floating point");
    weft_attempt_begin(g);
    tangent_of(g, user_cube(g, x, CUBE_WITH_NOTHING), x, v);
    ASSERT_FAILS(weft_attempt_end(g), WEFT_ERROR_UNSUPPORTED, "(cube): the op has no gradient");
    ASSERT_FAILS(weft_jvp(g, WEFT_VALUES(y), WEFT_VALUES(x), WEFT_VALUES(v), NULL),
                 WEFT_ERROR_ARGUMENT, "the array for the tangents");
    ck_assert_int_ne(weft_hvp(NULL, y, WEFT_VALUES(x), WEFT_VALUES(v), &tangent), WEFT_OK);
    weft_graph_free(g);
}

/* ---- Users' ops ---- */

REPEATED_TEST(a_users_op_has_a_tangent_in_any_form, CUBE_FORMS + 1) {
    weft_graph *g = weft_graph_new();
    weft_value *x = vector(g, "x"), *v = vector(g, "v");
    weft_loop *loop = begin_trips(g, 2);
    weft_value *carry = weft_loop_carry(loop, x);
    weft_loop_next(loop, carry, user_cube(g, carry, (cube_form)_i));
    weft_loop_end(loop);
    weft_value *tangents[2];
    weft_jvp(g, WEFT_VALUES(user_cube(g, x, (cube_form)_i), weft_loop_final(loop, carry)),
             WEFT_VALUES(x), WEFT_VALUES(v), tangents);
    const weft_tensor *results =
        test_evaluate_all(g, WEFT_INFER, (weft_values){tangents, 2},
                          FEEDS({x, VECTOR(1, 2, -1)}, {v, VECTOR(1, 2, 3)}));
    ASSERT_CLOSE(results[0], VECTOR(3, 24, 9), 1e-14);
    ASSERT_CLOSE(results[1], VECTOR(9, 9 * 256 * 2, 27), 1e-14);
    weft_graph_free(g);
}

static weft_value *checked_cube(weft_graph *g, weft_values inputs, void *form) {
    return user_cube(g, inputs.items[0], *(cube_form *)form);
}

TEST(the_gradient_checker_finds_a_wrong_rule) {
    const weft_tensor x = VECTOR(0.5, 2, -1.5);
    for (cube_form form = 0; form < CUBE_FORMS; form++)
        ASSERT_OK(weft_check_gradients(checked_cube, &form, &x, 1, NULL));
    ASSERT_FAILS(
        weft_check_gradients(checked_cube, &(cube_form){CUBE_WITH_WRONG_RULE}, &x, 1, NULL),
        WEFT_ERROR_DATA, "forward mode gives the slope");
}

/* ---- Loops ---- */

/* Newton's method for the square root of x, with no limit that a stack could hold. */
TEST(a_loops_tangent_keeps_nothing_for_each_trip) {
    weft_graph *g = weft_graph_new();
    weft_value *x = vector(g, "x"), *v = vector(g, "v");
    weft_loop *loop = begin_trips(g, INT64_MAX);
    weft_value *root = weft_loop_carry(loop, x);
    weft_value *error = weft_max(g, weft_abs(g, weft_sub(g, weft_square(g, root), x)), NULL);
    weft_loop_while(loop, weft_greater(g, error, weft_scalar(g, WEFT_F64, 1e-13)));
    weft_loop_next(loop, root, weft_mul_scalar(g, weft_add(g, root, weft_div(g, x, root)), 0.5));
    weft_loop_end(loop);
    weft_value *tangent = tangent_of(g, weft_loop_final(loop, root), x, v);
    ASSERT_CLOSE(test_evaluate(g, tangent, FEEDS({x, VECTOR(4, 25)}, {v, VECTOR(1, 2)})),
                 VECTOR(0.25, 0.2), 1e-10);
    weft_graph_free(g);
}

static weft_status infer_counter(weft_infer_context *context) {
    weft_infer_use(context, 0, WEFT_USE_NO_GRADIENT);
    return weft_infer_output(context, 0, WEFT_F64, WEFT_SCALAR_SHAPE);
}

static weft_status count_calls(weft_compute_context *context) {
    *(double *)weft_compute_output(context, 0)->data = ++*(double *)weft_compute_user_data(context);
    return WEFT_OK;
}

TEST(an_op_with_side_effects_runs_once_in_each_trip) {
    double calls = 0;
    const weft_op counter = {sizeof(weft_op),
                             "counter",
                             1,
                             1,
                             1,
                             WEFT_OP_SIDE_EFFECTS,
                             .user_data = &calls,
                             .infer_shape = infer_counter,
                             .compute = count_calls};
    weft_graph *g = weft_graph_new();
    const weft_op *op = weft_register_op(g, &counter);
    weft_value *x = vector(g, "x"), *v = vector(g, "v");
    weft_loop *loop = begin_trips(g, 9);
    weft_value *carry = weft_loop_carry(loop, x);
    weft_loop_while(loop, weft_less(g, carry, weft_scalar(g, WEFT_F64, 20)));
    weft_loop_next(loop, carry,
                   weft_mul(g, carry, weft_apply(g, op, WEFT_VALUES(carry), NULL, NULL)));
    weft_loop_end(loop);
    weft_value *y = weft_loop_final(loop, carry);
    const weft_tensor *results =
        test_evaluate_all(g, WEFT_INFER, WEFT_VALUES(y, tangent_of(g, y, x, v)),
                          FEEDS({x, VECTOR(1)}, {v, VECTOR(2)}));
    ASSERT_CLOSE(results[0], VECTOR(24), 0);
    ASSERT_CLOSE(results[1], VECTOR(48), 0);
    ck_assert_double_eq(calls, 4);
    weft_graph_free(g);
}

TEST(a_side_that_is_not_taken_puts_no_nan_in_a_tangent) {
    weft_graph *g = weft_graph_new();
    weft_value *x = vector(g, "x"), *v = vector(g, "v");
    weft_if *branch = weft_if_begin(g, weft_greater(g, x, weft_scalar(g, WEFT_F64, 0)));
    weft_value *root = weft_sqrt(g, x);
    weft_if_end(branch);
    weft_value *tangent = tangent_of(g, weft_if_result(branch, root, x), x, v);
    ASSERT_ELEMENTS(test_evaluate(g, tangent, FEEDS({x, VECTOR(-4)}, {v, VECTOR(8)})), 0, 8);
    ASSERT_ELEMENTS(test_evaluate(g, tangent, FEEDS({x, VECTOR(4)}, {v, VECTOR(8)})), 0, 2);
    weft_graph_free(g);
}

/* x' = x + the slope of x^2 along x, which is x + 2 x^2. */
TEST(a_tangent_can_be_taken_inside_a_body) {
    weft_graph *g = weft_graph_new();
    weft_value *x = vector(g, "x");
    weft_loop *loop = begin_trips(g, 2);
    weft_value *carry = weft_loop_carry(loop, x);
    weft_loop_next(loop, carry,
                   weft_add(g, carry, tangent_of(g, weft_square(g, carry), carry, carry)));
    weft_loop_end(loop);
    ASSERT_ELEMENTS(test_evaluate(g, weft_loop_final(loop, carry), FEEDS({x, VECTOR(1)})), 0, 21);
    weft_graph_free(g);
}

TEST(a_batch_norm_in_a_loop_counts_each_batch_once) {
    weft_tensor means[2];
    for (int with_tangent = 0; with_tangent < 2; with_tangent++) {
        weft_graph *g = weft_graph_new();
        weft_value *x = weft_constant(g, test_random(WEFT_F64, WEFT_SHAPE(2, 5, 3), 0, 1, 1));
        weft_loop *loop = weft_loop_begin(g, NULL);
        weft_value *normal = weft_nn_batch_norm(g, "norm", weft_loop_slice(loop, x, 0), NULL);
        weft_loop_end(loop);
        weft_value *y = weft_loop_stacked(loop, normal, 0);
        weft_value *outputs[] = {y, tangent_of(g, y, x, y)};
        weft_executor *executor = test_executor(g, NULL);
        const weft_values wanted = {outputs, 1 + (size_t)with_tangent};
        ASSERT_OK(test_run(weft_compile(executor, WEFT_TRAIN, wanted, NULL), NULL));
        means[with_tangent] = test_variable(executor, weft_find(g, "norm.running_mean"));
        weft_executor_free(executor);
        weft_graph_free(g);
    }
    ck_assert_double_gt(test_at(means[0], 0), 0);
    ASSERT_CLOSE(means[1], means[0], 1e-14);
}

/* ---- Custom gradients ---- */

TEST(a_surrogate_gives_every_derivative_and_no_value) {
    weft_graph *g = weft_graph_new();
    weft_value *x = vector(g, "x"), *v = vector(g, "v"), *gradient;
    weft_value *y = weft_with_gradient_of(g, weft_floor(g, x), weft_pow_scalar(g, x, 3));
    weft_gradients(g, weft_sum(g, y, NULL), WEFT_VALUES(x), &gradient);
    weft_value *tangent = tangent_of(g, y, x, v);
    const weft_tensor *results = test_evaluate_all(
        g, WEFT_INFER, WEFT_VALUES(y, gradient, tangent, tangent_of(g, tangent, x, v)),
        FEEDS({x, VECTOR(1.5, 1e200)}, {v, VECTOR(2, 1)}));
    ASSERT_CLOSE(results[0], VECTOR(1, 1e200), 0);
    ASSERT_CLOSE(results[1], VECTOR(6.75, INFINITY), 0);
    ASSERT_CLOSE(results[2], VECTOR(13.5, INFINITY), 0);
    ASSERT_CLOSE(results[3], VECTOR(36, 6e200), 1e-15);
    ASSERT_FAILS(
        test_try(g, weft_with_gradient_of(g, x, v), FEEDS({x, VECTOR(1, 2)}, {v, VECTOR(1)})),
        WEFT_ERROR_SHAPE, "the value is f64 [2], but the surrogate is f64 [1]");
    weft_graph_free(g);
}

static weft_status build_tangents(const weft_allocator *allocator, void *unused) {
    (void)unused;
    weft_graph_options options = WEFT_GRAPH_DEFAULTS;
    options.allocator = allocator;
    weft_graph *g = weft_graph_new_with(&options);
    if (!g)
        return weft_last_status();
    weft_value *x = vector(g, "x"), *product;
    weft_loop *loop = begin_trips(g, 2);
    weft_value *carry = weft_loop_carry(loop, x);
    weft_loop_next(loop, carry, weft_layer_norm(g, weft_softmax(g, carry, 0), NULL, NULL, NULL));
    weft_loop_end(loop);
    weft_value *y = weft_loop_final(loop, carry);
    weft_hvp(g, weft_sum(g, y, NULL), WEFT_VALUES(x), WEFT_VALUES(x), &product);
    tangent_of(g, user_cube(g, y, CUBE_WITH_OPAQUE_GRADIENT), x, x);
    const weft_status status = weft_graph_status(g);
    weft_graph_free(g);
    return status;
}

TEST(any_allocation_may_fail) {
    test_each_allocation_failing(build_tangents, NULL);
}

/* Loops and branches together with other features: check_finite, user ops, norms and deep nests. */
#include "support/fixtures.h"

#define F64(...) TENSOR_OF(WEFT_F64, WEFT_SHAPE(WEFT_COUNT_OF(double, __VA_ARGS__)), __VA_ARGS__)
#define BOOL(truth) TENSOR_OF(WEFT_BOOL, WEFT_SCALAR_SHAPE, truth)

static weft_loop *begin_trips(weft_graph *g, int64_t most_trips) {
    return weft_loop_begin(g, &(weft_loop_options){sizeof(weft_loop_options), most_trips, 0});
}

static weft_value *gradient_of(weft_graph *g, weft_value *y, weft_value *x) {
    weft_value *gradient = NULL;
    ASSERT_OK(weft_gradients(g, weft_sum(g, y, NULL), WEFT_VALUES(x), &gradient));
    return gradient;
}

/* Frees the graph. */
static weft_status run_checked(weft_graph *g, weft_value *y, const test_feed *feeds) {
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.check_finite = 1;
    weft_executor *executor = test_executor(g, NULL);
    const weft_status status =
        test_run(weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(y), &options), feeds);
    weft_executor_free(executor);
    weft_graph_free(g);
    return status;
}

REPEATED_TEST(check_finite_accepts_a_mask_that_is_stacked_or_carried, 2) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F64, WEFT_SHAPE(2));
    weft_value *mask = weft_constant(g, F64(0, -INFINITY));
    weft_loop *loop = begin_trips(g, 2);
    weft_value *h = weft_loop_carry(loop, x), *next = weft_add(g, weft_neg(g, h), mask);
    weft_loop_next(loop, h, _i ? h : weft_add(g, weft_add(g, h, x), mask));
    weft_loop_end(loop);
    weft_value *y = _i ? weft_loop_stacked(loop, next, 0) : weft_loop_final(loop, h);
    ASSERT_OK(run_checked(g, weft_add(g, y, x), FEEDS({x, F64(1, 2)})));
}

REPEATED_TEST(check_finite_looks_only_at_the_side_that_is_taken, 2) {
    weft_graph *g = weft_graph_new();
    weft_value *w = weft_parameter(g, "w", WEFT_F64, WEFT_SHAPE(2), weft_init_fill(-1));
    weft_value *taken = weft_input(g, "taken", WEFT_BOOL, WEFT_SCALAR_SHAPE);
    weft_if *branch = weft_if_begin(g, taken);
    weft_value *logarithm = weft_log(g, w);
    weft_if_end(branch);
    ck_assert_int_eq(run_checked(g, weft_if_result(branch, logarithm, w), FEEDS({taken, BOOL(_i)})),
                     _i ? WEFT_ERROR_DATA : WEFT_OK);
}

TEST(check_finite_leaves_the_overflow_of_a_scaled_gradient_to_the_optimizer) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(2));
    weft_value *w = weft_parameter(g, "w", WEFT_F32, WEFT_SHAPE(2), weft_init_fill(1));
    weft_loop *loop = begin_trips(g, 2);
    weft_value *product = weft_mul(g, x, w);
    weft_loop_end(loop);
    const weft_loss_scaling scaling = {sizeof scaling, 65536, 2, 0.5, 100};
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.loss_scaling = &scaling;
    weft_sgd_options options = WEFT_SGD_DEFAULTS;
    options.training = &training;
    weft_value *step =
        weft_sgd(g, weft_sum(g, weft_loop_stacked(loop, product, 0), NULL), &options);
    ASSERT_OK(run_checked(g, step, FEEDS({x, TENSOR_OF(WEFT_F32, WEFT_SHAPE(2), 1e35)})));
}

/* The norm's input is the same in both trips. Its gradient must not run it a second time. */
TEST(a_gradient_does_not_move_running_statistics_again) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F64, WEFT_SHAPE(2, 1));
    weft_loop *loop = begin_trips(g, 2);
    weft_value *y = weft_sin(g, weft_nn_batch_norm(g, "norm", x, NULL));
    weft_loop_end(loop);
    weft_value *dx = gradient_of(g, weft_loop_stacked(loop, y, 0), x);
    weft_executor *executor = test_executor(g, NULL);
    ASSERT_OK(test_run(weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(dx), NULL),
                       FEEDS({x, TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 1), 9, 11)})));
    ASSERT_ELEMENTS(test_variable(executor, weft_find(g, "norm.running_mean")), 1e-12, 1.9);
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* if (x < 1) y = x x, else if (x < 2) y = 2 x x, and so on. x has as many axes as a tensor can. */
TEST(a_long_chain_of_branches_has_derivatives) {
    enum { DEPTH = 32 };
    const weft_shape shape = WEFT_SHAPE(1, 1, 1, 1, 1, 1, 1, 1);
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F64, shape), *sides[DEPTH], *y = x;
    weft_if *branches[DEPTH];
    for (int i = 0; i < DEPTH; i++) {
        branches[i] = weft_if_begin(g, weft_less(g, x, weft_scalar(g, WEFT_F64, i + 1)));
        sides[i] = weft_mul(g, x, weft_mul_scalar(g, x, i + 1));
        weft_if_else(branches[i]);
    }
    for (int i = DEPTH; i-- > 0;) {
        weft_if_end(branches[i]);
        y = weft_if_result(branches[i], sides[i], y);
    }
    weft_value *dx = gradient_of(g, y, x);
    const weft_tensor *got =
        test_evaluate_all(g, WEFT_TRAIN, WEFT_VALUES(y, dx, gradient_of(g, dx, x)),
                          FEEDS({x, TENSOR_OF(WEFT_F64, shape, 30)}));
    ASSERT_ELEMENTS(got[0], 0, 31 * 30 * 30);
    ASSERT_ELEMENTS(got[1], 0, 31 * 2 * 30);
    ASSERT_ELEMENTS(got[2], 0, 31 * 2);
    weft_graph_free(g);
}

/* ---- User ops ---- */

static weft_status infer_like_first(weft_infer_context *context) {
    const weft_value *x = weft_infer_input(context, 0);
    return weft_infer_output(context, 0, weft_value_dtype(x), weft_value_shape(x));
}

/* x + table[index] */
static weft_status decompose_lookup(weft_rewrite_context *context) {
    weft_graph *g = weft_rewrite_graph(context);
    weft_value *row =
        weft_index_select(g, weft_rewrite_input(context, 1), 0, weft_rewrite_input(context, 2));
    return weft_rewrite_set(context, 0, weft_add(g, weft_rewrite_input(context, 0), row));
}

TEST(no_part_of_a_decomposition_runs_in_a_side_that_is_not_taken) {
    weft_graph *g = weft_graph_new();
    const weft_op *lookup = weft_register_op(g, &(weft_op){sizeof(weft_op), "lookup", 3, 3, 1,
                                                           .infer_shape = infer_like_first,
                                                           .decompose = decompose_lookup});
    weft_value *x = weft_input(g, "x", WEFT_F64, WEFT_SHAPE(1));
    weft_value *index = weft_input(g, "index", WEFT_I64, WEFT_SHAPE(1));
    weft_if *branch = weft_if_begin(g, weft_less(g, index, weft_scalar(g, WEFT_I64, 1)));
    weft_value *sum = weft_apply(g, lookup, WEFT_VALUES(weft_sin(g, x), x, index), NULL, NULL);
    weft_if_end(branch);
    weft_value *y = weft_if_result(branch, sum, x), *dx = gradient_of(g, y, x);
    for (int i = 0; i < 2; i++) {
        const weft_tensor *got =
            test_evaluate_all(g, WEFT_TRAIN, WEFT_VALUES(y, dx),
                              FEEDS({x, F64(2)}, {index, TENSOR_OF(WEFT_I64, WEFT_SHAPE(1), i)}));
        ASSERT_ELEMENTS(got[0], 1e-14, i ? 2 : sin(2) + 2);
        ASSERT_ELEMENTS(got[1], 1e-14, i ? 1 : cos(2) + 1);
    }
    weft_graph_free(g);
}

/* x x x, by a loop. */
static weft_value *cube_by_loop(weft_graph *g, weft_value *x) {
    weft_loop *loop = begin_trips(g, 2);
    weft_value *power = weft_loop_carry(loop, x);
    weft_loop_next(loop, power, weft_mul(g, power, x));
    weft_loop_end(loop);
    return weft_loop_final(loop, power);
}

/* x^4 / 4 */
static weft_status decompose_quartic(weft_rewrite_context *context) {
    weft_graph *g = weft_rewrite_graph(context);
    weft_value *x = weft_rewrite_input(context, 0);
    return weft_rewrite_set(context, 0,
                            weft_mul(g, cube_by_loop(g, x), weft_mul_scalar(g, x, 0.25)));
}

static weft_status quartic_gradient(weft_gradient_context *context) {
    weft_graph *g = weft_gradient_graph(context);
    weft_value *slope = cube_by_loop(g, weft_gradient_input(context, 0));
    return weft_gradient_set(context, 0, weft_mul(g, slope, weft_gradient_upstream(context, 0)));
}

REPEATED_TEST(an_op_in_a_body_may_build_loops_of_its_own, 4) {
    weft_graph *g = weft_graph_new();
    const weft_op *quartic = weft_register_op(
        g,
        &(weft_op){sizeof(weft_op), "quartic", 1, 1, 1, .infer_shape = infer_like_first,
                   .gradient = _i % 2 ? quartic_gradient : NULL, .decompose = decompose_quartic});
    const bool is_sliced = _i < 2;
    weft_value *x = weft_input(g, "x", WEFT_F64, WEFT_SHAPE(2));
    weft_loop *loop = begin_trips(g, 2);
    weft_value *each = weft_apply(
        g, quartic, WEFT_VALUES(is_sliced ? weft_loop_slice(loop, x, 0) : x), NULL, NULL);
    weft_loop_end(loop);
    weft_value *y = weft_loop_stacked(loop, each, 0);
    const double derivatives[][2] = {{4, 64}, {8, 64}, {12, 48}, {12, 24}};
    y = is_sliced ? y : weft_mean(g, y, WEFT_AXES(0));
    for (int order = 0; order < 4; order++, y = order < 4 ? gradient_of(g, y, x) : NULL)
        ASSERT_ELEMENTS(test_evaluate(g, y, FEEDS({x, F64(2, 4)})), 0, derivatives[order][0],
                        derivatives[order][1]);
    weft_graph_free(g);
}

static weft_status count_calls(weft_compute_context *context) {
    static double calls;
    *(double *)weft_compute_output(context, 0)->data = ++calls;
    return WEFT_OK;
}

/* Nine trips are enough for the option `recompute` to replay a loop. */
REPEATED_TEST(an_impure_op_runs_once_in_each_trip, 2) {
    weft_graph *g = weft_graph_new();
    const weft_op *counter =
        weft_register_op(g, &(weft_op){sizeof(weft_op), "counter", 1, 1, 1,
                                       _i ? WEFT_OP_RANDOM : WEFT_OP_SIDE_EFFECTS,
                                       .infer_shape = infer_like_first, .compute = count_calls});
    weft_value *x = weft_input(g, "x", WEFT_F64, WEFT_SCALAR_SHAPE);
    weft_loop *loop = begin_trips(g, 9);
    weft_value *count =
        weft_apply(g, counter, WEFT_VALUES(weft_scalar(g, WEFT_F64, 0)), NULL, NULL);
    weft_value *product = weft_mul(g, x, count);
    weft_loop_end(loop);
    weft_value *y = weft_loop_stacked(loop, product, 0), *dx = gradient_of(g, y, x);
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.recompute = 1;
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(y, dx), &options);
    ASSERT_OK(test_run(plan, FEEDS({x, TENSOR_OF(WEFT_F64, WEFT_SCALAR_SHAPE, 1)})));
    const double first = test_at(test_fetch(plan, y), 0);
    ck_assert(test_at(test_fetch(plan, y), 8) == first + 8);
    ASSERT_ELEMENTS(test_fetch(plan, dx), 0, 9 * first + 36);
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* ---- The option `recompute` ---- */

/* The while-loop adds up four of nine rows. Its gradient is a stack that the scan's gradient
 * reads, so that one's trips must not be taken for those of a replay. */
TEST(a_loop_is_not_replayed_for_one_that_makes_other_trips) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F64, WEFT_SHAPE(9)),
               *zero = weft_scalar(g, WEFT_F64, 0);
    weft_loop *scan =
        weft_loop_begin(g, &(weft_loop_options){sizeof(weft_loop_options), WEFT_ANY, 1});
    weft_value *negated = weft_neg(g, weft_loop_slice(scan, x, 0));
    weft_loop_end(scan);
    weft_value *rows = weft_loop_stacked(scan, negated, 0);
    weft_loop *loop = weft_loop_begin(g, NULL);
    weft_value *sum = weft_loop_carry(loop, zero);
    weft_loop_while(loop, weft_greater(g, sum, weft_scalar(g, WEFT_F64, -4)));
    weft_loop_next(loop, sum, weft_add(g, sum, weft_loop_slice(loop, rows, 0)));
    weft_loop_end(loop);
    weft_value *dx = gradient_of(g, weft_loop_final(loop, sum), x);
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.recompute = 1;
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(dx), &options);
    ASSERT_OK(test_run(plan, FEEDS({x, TENSOR_OF(WEFT_F64, WEFT_SHAPE(9), 1)})));
    ASSERT_ELEMENTS(test_fetch(plan, dx), 0, -1, -1, -1, -1, 0, 0, 0, 0, 0);
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* ---- State and bound outputs ---- */

static weft_status cancel_if_negative(weft_compute_context *context) {
    const double x = *(const double *)weft_compute_input(context, 0)->data;
    *(double *)weft_compute_output(context, 0)->data = x;
    if (x < 0)
        weft_cancel(*(weft_plan **)weft_compute_user_data(context));
    return WEFT_OK;
}

TEST(a_run_that_is_cancelled_in_a_trip_advances_no_state) {
    weft_graph *g = weft_graph_new();
    weft_plan *plan = NULL;
    const weft_op *cancel = weft_register_op(
        g, &(weft_op){sizeof(weft_op), "cancel", 1, 1, 1, .user_data = (void *)&plan,
                      .infer_shape = infer_like_first, .compute = cancel_if_negative});
    weft_value *x = weft_input(g, "x", WEFT_F64, WEFT_SHAPE(2));
    weft_value *total = weft_state(g, "total", WEFT_F64, WEFT_SCALAR_SHAPE, NULL);
    weft_loop *loop = weft_loop_begin(g, NULL);
    weft_value *sum = weft_loop_carry(loop, total), *item = weft_loop_slice(loop, x, 0);
    weft_loop_next(loop, sum,
                   weft_add(g, sum, weft_apply(g, cancel, WEFT_VALUES(item), NULL, NULL)));
    weft_loop_end(loop);
    weft_value *last = weft_loop_final(loop, sum), *sums = weft_loop_stacked(loop, sum, 0);
    weft_value *late = weft_delay(g, NULL, x, 0, 1);
    weft_state_next(g, total, last);
    weft_executor *executor = weft_executor_new(g, NULL);
    plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(last, sums, late), NULL);
    const weft_tensor bound_last = test_zeros(WEFT_F64, WEFT_SCALAR_SHAPE), bound_sums = F64(0, 0);
    ASSERT_OK(weft_bind(plan, last, bound_last) || weft_bind(plan, sums, bound_sums));
    ASSERT_OK(test_run(plan, FEEDS({x, F64(1, 2)})));
    ASSERT_FAILS(test_run(plan, FEEDS({x, F64(50, -9)})), WEFT_ERROR_CANCELLED, "cancelled");
    ASSERT_OK(test_run(plan, FEEDS({x, F64(4, 8)})));
    ASSERT_ELEMENTS(bound_last, 0, 15);
    ASSERT_ELEMENTS(bound_sums, 0, 3, 7);
    ASSERT_ELEMENTS(test_fetch(plan, late), 0, 2, 4);
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* One step on two rows, or a step that is accumulated from each in turn. */
static weft_tensor train_lstm(int32_t parts) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F64, WEFT_SHAPE(WEFT_ANY, 3, 1));
    weft_recurrent_options recurrent = WEFT_RECURRENT_DEFAULTS;
    recurrent.batch_first = 1;
    weft_value *y = weft_nn_lstm(g, "lstm", x, 2, NULL, NULL, &recurrent);
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.accumulation_steps = parts;
    weft_sgd_options options = WEFT_SGD_DEFAULTS;
    options.training = &training;
    weft_value *step = weft_sgd(g, weft_mean(g, y, NULL), &options);
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(step), NULL);
    const double rows[] = {1, 2, 3, -1, 0, 2};
    for (size_t part = 0; part < (size_t)parts; part++)
        ASSERT_OK(test_run(plan, FEEDS({x, test_tensor(WEFT_F64, WEFT_SHAPE(2 / parts, 3, 1),
                                                       rows + 3 * part, 6 / (size_t)parts)})));
    const weft_tensor weight = test_variable(executor, weft_find(g, "lstm.weight_hh_l0"));
    weft_executor_free(executor);
    weft_graph_free(g);
    return weight;
}

TEST(gradients_through_a_loop_can_be_accumulated) {
    ASSERT_CLOSE(train_lstm(2), train_lstm(1), 1e-13);
}

/* Loops and branches, case by case. test_random_loops.c compares many more with unrolled graphs. */
#include "exec/program.h"
#include "graph/node.h"
#include "ops/loop/loop.h"
#include "support/fixtures.h"

static weft_loop *begin_trips(weft_graph *g, int64_t most_trips) {
    weft_loop_options options = WEFT_LOOP_DEFAULTS;
    options.most_trips = most_trips;
    return weft_loop_begin(g, &options);
}

static weft_value *gradient_of(weft_graph *g, weft_value *y, weft_value *x) {
    weft_value *gradient = NULL;
    ASSERT_OK(weft_gradients(g, weft_sum(g, y, NULL), WEFT_VALUES(x), &gradient));
    return gradient;
}

static weft_value *f64_input(weft_graph *g, const char *name, weft_shape shape) {
    return weft_input(g, name, WEFT_F64, shape);
}

#define F64(...) TENSOR_OF(WEFT_F64, WEFT_SHAPE(WEFT_COUNT_OF(double, __VA_ARGS__)), __VA_ARGS__)
#define F64_SCALAR(number) TENSOR_OF(WEFT_F64, WEFT_SCALAR_SHAPE, number)

/* h = a h + x[t], from 1. */
REPEATED_TEST(a_captured_weight_sums_its_gradient_over_the_trips_in_order, 2) {
    weft_graph *g = weft_graph_new();
    weft_value *a = f64_input(g, "a", WEFT_SCALAR_SHAPE),
               *x = f64_input(g, "x", WEFT_SHAPE(WEFT_ANY));
    weft_loop_options options = WEFT_LOOP_DEFAULTS;
    options.reverse = _i;
    weft_loop *loop = weft_loop_begin(g, &options);
    weft_value *h = weft_loop_carry(loop, weft_scalar(g, WEFT_F64, 1));
    weft_value *next = weft_add(g, weft_mul(g, a, h), weft_loop_slice(loop, x, 0));
    weft_loop_next(loop, h, next);
    ASSERT_OK(weft_loop_end(loop));
    weft_value *last = weft_loop_final(loop, h), *da = gradient_of(g, last, a);
    const weft_tensor *got =
        test_evaluate_all(g, WEFT_TRAIN,
                          WEFT_VALUES(weft_loop_stacked(loop, next, 0), da, gradient_of(g, last, x),
                                      gradient_of(g, da, a)),
                          FEEDS({a, F64_SCALAR(2)}, {x, _i ? F64(7, 5, 3, 1) : F64(1, 3, 5, 7)}));
    ASSERT_CLOSE(got[0], _i ? F64(53, 23, 9, 3) : F64(3, 9, 23, 53),
                 0); /* a^4 + a^3 + 3a^2 + 5a + 7 */
    ASSERT_ELEMENTS(got[1], 0, 4 * 8 + 3 * 4 + 6 * 2 + 5);
    ASSERT_CLOSE(got[2], _i ? F64(1, 2, 4, 8) : F64(8, 4, 2, 1), 0);
    ASSERT_ELEMENTS(got[3], 0, 12 * 4 + 6 * 2 + 6);
    weft_graph_free(g);
}

TEST(no_trips_leave_the_carry_and_stack_nothing) {
    weft_graph *g = weft_graph_new();
    weft_value *first = f64_input(g, "first", WEFT_SHAPE(3)), *w = f64_input(g, "w", WEFT_SHAPE(3));
    weft_loop *loop = begin_trips(g, 0);
    weft_value *h = weft_loop_carry(loop, first), *next = weft_mul(g, h, weft_log(g, w));
    weft_loop_next(loop, h, next);
    weft_loop_end(loop);
    weft_value *last = weft_loop_final(loop, h);
    const weft_tensor *got =
        test_evaluate_all(g, WEFT_TRAIN,
                          WEFT_VALUES(weft_loop_stacked(loop, next, 0), last,
                                      gradient_of(g, last, first), gradient_of(g, last, w)),
                          FEEDS({first, F64(1, 2, 3)}, {w, F64(0, -1, 1)}));
    ASSERT_CLOSE(got[0], test_zeros(WEFT_F64, WEFT_SHAPE(0, 3)), 0);
    ASSERT_ELEMENTS(got[1], 0, 1, 2, 3);
    ASSERT_ELEMENTS(got[2], 0, 1);
    ASSERT_ELEMENTS(got[3], 0, 0);
    weft_graph_free(g);
}

TEST(the_branch_not_taken_puts_no_nan_in_a_gradient) {
    weft_graph *g = weft_graph_new();
    weft_value *x = f64_input(g, "x", WEFT_SHAPE(2));
    weft_value *condition = weft_input(g, "condition", WEFT_BOOL, WEFT_SHAPE(1));
    weft_if *branch = weft_if_begin(g, condition);
    weft_value *a = weft_log(g, x);
    weft_if_else(branch);
    weft_value *b = weft_neg(g, x);
    ASSERT_OK(weft_if_end(branch));
    weft_value *y = weft_if_result(branch, a, b), *dx = gradient_of(g, y, x);
    weft_value *ddx = gradient_of(g, dx, x);
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(y, dx, ddx), NULL);
    for (int run = 0; run < 3; run++) { /* by the third, a GPU would replay a recording */
        ASSERT_OK(test_run(
            plan, FEEDS({x, F64(0, -2)}, {condition, TENSOR_OF(WEFT_BOOL, WEFT_SHAPE(1), 0)})));
        ASSERT_ELEMENTS(test_fetch(plan, y), 0, 0, 2);
        ASSERT_ELEMENTS(test_fetch(plan, dx), 0, -1, -1);
        ASSERT_ELEMENTS(test_fetch(plan, ddx), 0, 0, 0);
    }
    ASSERT_OK(
        test_run(plan, FEEDS({x, F64(1, 2)}, {condition, TENSOR_OF(WEFT_BOOL, WEFT_SHAPE(1), 1)})));
    ASSERT_ELEMENTS(test_fetch(plan, y), 1e-15, 0, log(2));
    ASSERT_ELEMENTS(test_fetch(plan, dx), 1e-15, 1, 0.5);
    ASSERT_ELEMENTS(test_fetch(plan, ddx), 1e-15, -1, -0.25);
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* The lookup is in a scan of two trips within the branch, and reads only outer values. */
REPEATED_TEST(the_branch_not_taken_cannot_fail, 2) {
    weft_graph *g = weft_graph_new();
    weft_value *table = weft_parameter(g, "table", WEFT_F64, WEFT_SHAPE(2), weft_init_fill(3));
    weft_value *index = _i ? weft_constant(g, TENSOR_OF(WEFT_I64, WEFT_SHAPE(1), 5))
                           : weft_input(g, "index", WEFT_I64, WEFT_SHAPE(1));
    weft_value *taken = weft_input(g, "taken", WEFT_BOOL, WEFT_SCALAR_SHAPE);
    weft_if *branch = weft_if_begin(g, taken);
    weft_loop *loop = begin_trips(g, 2);
    weft_value *row = weft_index_select(g, table, 0, index);
    weft_loop_end(loop);
    weft_value *rows = weft_squeeze(g, weft_loop_stacked(loop, row, 0), 1);
    weft_if_end(branch);
    weft_value *y = weft_if_result(branch, rows, table);
    test_feed feeds[] = {{taken, TENSOR_OF(WEFT_BOOL, WEFT_SCALAR_SHAPE, 0)},
                         {_i ? NULL : index, TENSOR_OF(WEFT_I64, WEFT_SHAPE(1), 5)},
                         {0}};
    ASSERT_ELEMENTS(test_evaluate(g, y, feeds), 0, 3);
    feeds[0].tensor = TENSOR_OF(WEFT_BOOL, WEFT_SCALAR_SHAPE, 1);
    ASSERT_FAILS(test_try(g, y, feeds), WEFT_ERROR_DATA, "index 5");
    weft_graph_free(g);
}

/* Newton's iteration for a square root. The change reaches exactly 0, where the root that measures
 * it has no derivative. */
TEST(a_while_loop_stops_and_is_differentiated_through_the_trips_it_made) {
    weft_graph *g = weft_graph_new();
    weft_value *a = f64_input(g, "a", WEFT_SCALAR_SHAPE);
    weft_loop *loop = begin_trips(g, 40);
    weft_value *x = weft_loop_carry(loop, a);
    weft_value *change = weft_loop_carry(loop, weft_scalar(g, WEFT_F64, 1));
    weft_value *next = weft_mul_scalar(g, weft_add(g, x, weft_div(g, a, x)), 0.5);
    weft_loop_next(loop, x, next);
    weft_loop_next(loop, change, weft_sqrt(g, weft_square(g, weft_sub(g, next, x))));
    weft_loop_while(loop, weft_greater(g, change, weft_scalar(g, WEFT_F64, 0)));
    weft_loop_end(loop);
    weft_value *root = weft_loop_final(loop, x), *da = gradient_of(g, root, a);
    const weft_tensor *got =
        test_evaluate_all(g, WEFT_TRAIN,
                          WEFT_VALUES(root, da, gradient_of(g, da, a), weft_loop_trips(loop),
                                      weft_loop_stacked(loop, x, 0)),
                          FEEDS({a, F64_SCALAR(4)}));
    ASSERT_ELEMENTS(got[0], 0, 2);
    ASSERT_ELEMENTS(got[1], 1e-14, 0.25);
    ASSERT_ELEMENTS(got[2], 1e-14, -1.0 / 32);
    ASSERT_ELEMENTS(got[3], 0, 7);
    ck_assert(test_at(got[4], 1) == 2.5 && test_at(got[4], 6) == 2 && test_at(got[4], 7) == 0);
    weft_graph_free(g);
}

TEST(the_trip_that_a_condition_stops_is_not_run) {
    weft_graph *g = weft_graph_new();
    weft_value *table = f64_input(g, "table", WEFT_SHAPE(3));
    weft_value *zero = weft_constant(g, test_zeros(WEFT_F64, WEFT_SHAPE(1)));
    weft_loop *loop = begin_trips(g, INT64_MAX);
    weft_value *i = weft_loop_carry(loop, weft_constant(g, test_zeros(WEFT_I64, WEFT_SHAPE(1))));
    weft_value *sum = weft_loop_carry(loop, zero);
    weft_loop_next(loop, sum, weft_add(g, sum, weft_index_select(g, table, 0, i)));
    weft_loop_next(loop, i, weft_add_scalar(g, i, 1));
    weft_loop_while(loop, weft_less(g, i, weft_scalar(g, WEFT_I64, 3)));
    weft_loop_end(loop);
    ASSERT_ELEMENTS(test_evaluate(g, weft_loop_final(loop, sum), FEEDS({table, F64(1, 2, 4)})), 0,
                    7);
    weft_graph_free(g);
}

TEST(a_first_value_and_a_sequence_can_be_built_as_arguments) {
    weft_graph *g = weft_graph_new();
    weft_value *x = f64_input(g, "x", WEFT_SHAPE(WEFT_ANY));
    weft_loop *loop = weft_loop_begin(g, NULL);
    weft_value *total = weft_loop_carry(loop, weft_zeros_like(g, weft_sum(g, x, NULL)));
    weft_loop_next(loop, total, weft_add(g, total, weft_loop_slice(loop, weft_square(g, x), 0)));
    ASSERT_OK(weft_loop_end(loop));
    weft_value *last = weft_loop_final(loop, total);
    const weft_tensor *got = test_evaluate_all(
        g, WEFT_TRAIN, WEFT_VALUES(last, gradient_of(g, last, x)), FEEDS({x, F64(1, 2, 3)}));
    ASSERT_ELEMENTS(got[0], 0, 14);
    ASSERT_ELEMENTS(got[1], 0, 2, 4, 6);
    weft_graph_free(g);
}

TEST(carries_can_trade_places) {
    weft_graph *g = weft_graph_new();
    weft_value *first = f64_input(g, "first", WEFT_SHAPE(2)), *second = weft_neg(g, first);
    weft_loop *loop = begin_trips(g, 3);
    weft_value *a = weft_loop_carry(loop, first), *b = weft_loop_carry(loop, second);
    weft_loop_next(loop, a, b);
    weft_loop_next(loop, b, weft_flip(g, a, 0));
    weft_loop_end(loop);
    ASSERT_ELEMENTS(test_evaluate(g, weft_loop_stacked(loop, b, 1), FEEDS({first, F64(1, 2)})), 0,
                    -1, 2, -2, -2, 1, -1);
    weft_graph_free(g);
}

/* Gradient descent on (p - target)^2 / 2, differentiated by its target. */
TEST(a_gradient_can_be_taken_inside_a_body) {
    weft_graph *g = weft_graph_new();
    weft_value *target = f64_input(g, "target", WEFT_SCALAR_SHAPE);
    weft_loop *loop = begin_trips(g, 3);
    weft_value *p = weft_loop_carry(loop, weft_scalar(g, WEFT_F64, 0));
    weft_value *dp =
        gradient_of(g, weft_mul_scalar(g, weft_square(g, weft_sub(g, p, target)), 0.5), p);
    weft_loop_next(loop, p, weft_sub(g, p, weft_mul_scalar(g, dp, 0.5)));
    weft_loop_end(loop);
    weft_value *last = weft_loop_final(loop, p);
    const weft_tensor *got =
        test_evaluate_all(g, WEFT_TRAIN, WEFT_VALUES(last, gradient_of(g, last, target)),
                          FEEDS({target, F64_SCALAR(8)}));
    ASSERT_ELEMENTS(got[0], 0, 7);
    ASSERT_ELEMENTS(got[1], 0, 7.0 / 8);
    weft_graph_free(g);
}

TEST(dropout_draws_anew_in_each_trip_and_run_and_its_gradient_has_the_same_mask) {
    enum { TRIPS = 3, WIDTH = 64, ROWS = 2 * TRIPS * TRIPS };
    weft_graph *g = weft_graph_new();
    weft_value *x = f64_input(g, "x", WEFT_SHAPE(WIDTH));
    weft_loop *outer = begin_trips(g, TRIPS), *inner = begin_trips(g, TRIPS);
    weft_value *dropped = weft_dropout(g, x, 0.5);
    weft_loop_end(inner);
    weft_value *rows = weft_loop_stacked(inner, dropped, 0);
    weft_loop_end(outer);
    weft_value *y = weft_loop_stacked(outer, rows, 0), *dx = gradient_of(g, y, x);
    weft_value *sums = weft_sum(g, y, WEFT_AXES(0, 1));
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(y, dx, sums), NULL);
    uint64_t masks[ROWS] = {0};
    for (int run = 0; run < 2; run++) {
        ASSERT_OK(test_run(plan, FEEDS({x, TENSOR_OF(WEFT_F64, WEFT_SHAPE(WIDTH), 1)})));
        ASSERT_CLOSE(test_fetch(plan, dx), test_fetch(plan, sums), 0);
        const weft_tensor kept = test_fetch(plan, y);
        for (int i = 0; i < ROWS / 2 * WIDTH; i++)
            masks[run * ROWS / 2 + i / WIDTH] |= (uint64_t)(test_at(kept, i) != 0) << i % WIDTH;
    }
    for (int i = 0; i < ROWS; i++)
        for (int j = 0; j < i; j++)
            ck_assert_uint_ne(masks[i], masks[j]);
    weft_executor_free(executor);
    weft_graph_free(g);
}

static weft_value *two_norms(weft_graph *g, weft_value *x) {
    return weft_nn_layer_norm(g, "rows", weft_nn_batch_norm(g, "columns", x, NULL), NULL);
}

/* Gives the output, the gradient of x and the running variance after two steps. */
static void train_norms(bool loops, bool reverse, weft_tensor *results) {
    enum { STEPS = 3 };
    weft_graph *g = weft_graph_new();
    weft_value *x = f64_input(g, "x", WEFT_SHAPE(STEPS, 4, 5)), *y, *rows[STEPS];
    if (loops) {
        weft_loop *loop =
            weft_loop_begin(g, &(weft_loop_options){sizeof(weft_loop_options), WEFT_ANY, reverse});
        weft_value *row = two_norms(g, weft_loop_slice(loop, x, 0));
        weft_loop_end(loop);
        y = weft_loop_stacked(loop, row, 0);
    } else {
        weft_sharing_begin(g);
        for (int i = 0, t = reverse * (STEPS - 1); i < STEPS; i++, t += reverse ? -1 : 1)
            rows[t] = two_norms(g, weft_select(g, x, 0, t));
        y = weft_stack(g, (weft_values){rows, STEPS}, 0);
    }
    weft_value *dx = gradient_of(g, weft_sin(g, y), x);
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *train = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(dx), NULL);
    weft_plan *cached = weft_compile(executor, WEFT_INFER_CACHED, WEFT_VALUES(y), NULL);
    weft_plan *infer = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y), NULL);
    const test_feed *feeds = FEEDS({x, test_random(WEFT_F64, WEFT_SHAPE(STEPS, 4, 5), -1, 3, 1)});
    ASSERT_OK(test_run(train, feeds) || test_run(train, feeds) ||
              test_run(loops ? cached : infer, feeds));
    results[0] = test_fetch(loops ? cached : infer, y);
    results[1] = test_fetch(train, dx);
    results[2] = test_variable(executor, weft_find(g, "columns.running_var"));
    weft_executor_free(executor);
    weft_graph_free(g);
}

REPEATED_TEST(norms_in_a_body_act_as_if_written_out, 2) {
    weft_tensor looped[3], unrolled[3];
    train_norms(true, _i, looped);
    train_norms(false, _i, unrolled);
    for (int i = 0; i < 3; i++)
        ASSERT_CLOSE(looped[i], unrolled[i], 1e-11);
}

REPEATED_TEST(a_batch_norm_tracks_only_when_its_branch_is_taken, 2) {
    weft_graph *g = weft_graph_new();
    weft_value *x = f64_input(g, "x", WEFT_SHAPE(2, 1));
    weft_if *branch =
        weft_if_begin(g, weft_greater(g, weft_sum(g, x, NULL), weft_scalar(g, WEFT_F64, 0)));
    weft_value *normed = weft_nn_batch_norm(g, "norm", x, NULL);
    weft_if_end(branch);
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan =
        weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(weft_if_result(branch, normed, x)), NULL);
    ASSERT_OK(test_run(plan, FEEDS({x, TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 1), _i ? 9 : -9, 1)})));
    ASSERT_ELEMENTS(test_variable(executor, weft_find(g, "norm.running_mean")), 1e-12, _i * 0.5);
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(a_loop_can_read_a_variable_after_its_update) {
    weft_graph *g = weft_graph_new();
    weft_value *v = weft_parameter(g, "v", WEFT_F64, WEFT_SHAPE(1), weft_init_fill(2));
    weft_value *updated = weft_after(g, weft_assign(g, v, weft_add_scalar(g, v, 1)), v);
    weft_loop *loop = begin_trips(g, 2);
    weft_value *h = weft_loop_carry(loop, v);
    weft_loop_next(loop, h, weft_add(g, weft_mul(g, h, updated), weft_neg(g, v)));
    weft_loop_end(loop);
    ASSERT_ELEMENTS(test_evaluate(g, weft_loop_final(loop, h), NULL), 0, (2 * 3 - 2) * 3 - 2);
    weft_graph_free(g);
}

TEST(a_longer_sequence_takes_no_more_steps_to_describe) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 2, 3));
    weft_value *dx = gradient_of(g, weft_nn_lstm(g, "lstm", x, 8, NULL, NULL, NULL), x);
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(dx), NULL);
    weft_report brief = WEFT_REPORT_DEFAULTS, lengthy = WEFT_REPORT_DEFAULTS;
    ASSERT_OK(weft_feed_shape(plan, x, WEFT_SHAPE(1000, 2, 3)) || weft_plan_report(plan, &brief));
    ASSERT_OK(weft_feed_shape(plan, x, WEFT_SHAPE(1000000, 2, 3)) ||
              weft_plan_report(plan, &lengthy));
    ck_assert_uint_lt(brief.steps, 100);
    ck_assert_uint_le(lengthy.steps, brief.steps);
    ck_assert_uint_le(lengthy.arena_bytes, 1000 * brief.arena_bytes);
    weft_executor_free(executor);
    weft_graph_free(g);
}

static weft_report report_on_lstm(int64_t steps, bool recomputes, char *profile, size_t capacity) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(steps, 4, 1)), *last;
    weft_nn_lstm(g, "lstm", x, 16, &last, NULL, NULL);
    weft_value *step = weft_sgd(g, weft_sum(g, last, NULL), NULL);
    weft_executor *executor = test_executor(g, NULL);
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.recompute = recomputes;
    options.profile = profile != NULL;
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(step), &options);
    weft_report report = WEFT_REPORT_DEFAULTS;
    ASSERT_OK(weft_plan_report(plan, &report));
    if (profile) {
        ASSERT_OK(test_run(plan, FEEDS({x, test_zeros(WEFT_F32, WEFT_SHAPE(steps, 4, 1))})));
        ck_assert_int_gt(weft_profile_table(plan, profile, capacity), 0);
    }
    weft_executor_free(executor);
    weft_graph_free(g);
    return report;
}

TEST(recompute_keeps_memory_near_the_square_root_of_the_length) {
    const uint64_t plain = report_on_lstm(40000, false, NULL, 0).arena_bytes;
    const uint64_t brief = report_on_lstm(400, true, NULL, 0).arena_bytes;
    const uint64_t lengthy = report_on_lstm(40000, true, NULL, 0).arena_bytes;
    ck_assert_uint_le(lengthy, 10 * brief);
    ck_assert_uint_le(lengthy, plain / 100);
}

TEST(a_profile_covers_a_loop) {
    static char profile[1 << 15];
    report_on_lstm(12, false, profile, sizeof profile);
    ck_assert_ptr_nonnull(strstr(profile, "loop_routine"));
}

TEST(a_drawing_has_a_box_round_each_body) {
    weft_graph *g = weft_graph_new();
    weft_loop *outer = begin_trips(g, 2), *inner = begin_trips(g, 2);
    ASSERT_OK(weft_loop_end(inner) || weft_loop_end(outer));
    char text[1024];
    ck_assert_int_gt(weft_graph_to_dot(g, text, sizeof text), 0);
    ck_assert_ptr_nonnull(strstr(
        text, "subgraph cluster_0 { style=rounded; subgraph cluster_1 { style=rounded; n2 ["));
    weft_graph_free(g);
}

static int products_in_loops(const weft_plan *plan) {
    int count = 0;
    for (int32_t i = 0; i < plan->current->step_count; i++) {
        const wf_step *step = &plan->current->steps[i];
        count += step->within && step->context.node && step->context.node->flops > 0;
    }
    return count;
}

/* h = tanh(h W + table[id] U) and y = sigmoid(h V), with the gradients of all their weights. */
TEST(only_the_products_that_need_a_carry_stay_in_a_loop) {
    weft_graph *g = weft_graph_new();
    weft_value *ids = weft_input(g, "ids", WEFT_I32, WEFT_SHAPE(6, 2));
    weft_value *first = weft_constant(g, test_zeros(WEFT_F64, WEFT_SHAPE(2, 4)));
    weft_value *table =
        weft_parameter(g, "table", WEFT_F64, WEFT_SHAPE(9, 3), weft_init_normal(0, 1));
    weft_loop *loop = weft_loop_begin(g, NULL);
    weft_value *h = weft_loop_carry(loop, first);
    weft_value *x = weft_embedding(g, table, weft_loop_slice(loop, ids, 0));
    weft_value *next = weft_tanh(
        g, weft_add(g, weft_nn_linear(g, "u", x, 4, NULL), weft_nn_linear(g, "w", h, 4, NULL)));
    weft_value *y = weft_sigmoid(g, weft_nn_linear(g, "v", next, 2, NULL));
    weft_loop_next(loop, h, next);
    weft_loop_end(loop);
    const weft_values weights = weft_graph_variables(g);
    weft_value *gradients[7];
    ck_assert_uint_eq(weights.count, 7);
    ASSERT_OK(
        weft_gradients(g, weft_sum(g, weft_loop_stacked(loop, y, 0), NULL), weights, gradients));
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plans[2];
    for (int rewrites = 0; rewrites < 2; rewrites++) {
        weft_plan_options options = WEFT_PLAN_DEFAULTS;
        options.disabled_rewrites = rewrites ? 0 : WEFT_REWRITE_LOOPS;
        plans[rewrites] = weft_compile(executor, WEFT_TRAIN, (weft_values){gradients, 7}, &options);
        ASSERT_OK(test_run(plans[rewrites],
                           FEEDS({ids, test_random(WEFT_I32, WEFT_SHAPE(6, 2), 0, 9, 1)})));
    }
    for (int i = 0; i < 7; i++)
        ASSERT_CLOSE(test_fetch(plans[1], gradients[i]), test_fetch(plans[0], gradients[i]), 1e-12);
    ck_assert_int_eq(products_in_loops(plans[0]), 9);
    ck_assert_int_eq(products_in_loops(plans[1]), 2);
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* ---- Mistakes ---- */

typedef struct mistake {
    weft_status status;
    const char *message;
} mistake;

static mistake mistake_in_body(weft_graph *g, weft_loop *loop, weft_value *h, weft_value *x,
                               int which) {
    weft_value *v = weft_parameter(g, "v", WEFT_F64, WEFT_SHAPE(3), weft_init_fill(0)), *dx;
    switch (which) {
    case 0:
        weft_loop_end(loop);
        return (mistake){WEFT_ERROR_ARGUMENT, "carry 0 has no next value"};
    case 1:
        weft_loop_next(loop, h, weft_concat(g, WEFT_VALUES(h, h), 0));
        weft_loop_end(loop);
        return (mistake){WEFT_ERROR_SHAPE, "carry 0: it is f64 [3], but its next value is f64 [6]"};
    case 2:
        weft_loop_next(loop, x, h);
        return (mistake){WEFT_ERROR_ARGUMENT, "needs a carry of this loop"};
    case 3:
        weft_loop_slice(loop, weft_constant(g, F64(1, 2)), 0);
        return (mistake){WEFT_ERROR_SHAPE, "has length 2, but the loop makes 3 trips"};
    case 4:
        weft_loop_carry(loop, weft_neg(g, h));
        return (mistake){WEFT_ERROR_ARGUMENT, "must not follow from this loop's carries"};
    case 5:
        weft_assign(g, v, h);
        return (mistake){WEFT_ERROR_UNSUPPORTED, "assign the result after the end"};
    case 6:
        weft_assign(g, v, x);
        return (mistake){WEFT_ERROR_UNSUPPORTED, "assign the result after the end"};
    case 7:
        weft_loop_final(loop, h);
        return (mistake){WEFT_ERROR_STATE, "weft_loop_final must come after the end"};
    case 8:
        begin_trips(g, 1);
        weft_loop_end(loop);
        return (mistake){WEFT_ERROR_STATE, "while an inner loop or branch is open"};
    case 9:
        weft_loop_end(weft_loop_begin(g, NULL));
        return (mistake){WEFT_ERROR_ARGUMENT, "needs most_trips"};
    case 10:
        for (int depth = 0; depth < 32; depth++)
            begin_trips(g, 1);
        return (mistake){WEFT_ERROR_UNSUPPORTED, "nest at most 32 deep"};
    case 11:
        weft_if_begin(g, x);
        return (mistake){WEFT_ERROR_DTYPE, "must be a bool, not f64"};
    case 12:
        weft_if_begin(g, weft_less(g, x, h));
        return (mistake){WEFT_ERROR_SHAPE, "must have one element, not shape [3]"};
    case 13:
        weft_gradients(g, weft_sum(g, h, NULL), WEFT_VALUES(x), &dx);
        return (mistake){WEFT_ERROR_UNSUPPORTED, "a gradient taken inside a body"};
    case 14:
        for (int carry = 0; carry < 1024; carry++)
            weft_loop_carry(loop, x);
        return (mistake){WEFT_ERROR_UNSUPPORTED, "at most 1024 carries"};
    default:
        weft_loop_next(loop, h, h);
        weft_loop_end(loop);
        if (which == 15)
            weft_neg(g, h);
        else
            weft_gradients(g, weft_sum(g, weft_loop_final(loop, h), NULL), WEFT_VALUES(h), &dx);
        return (mistake){WEFT_ERROR_ARGUMENT, "can leave only through weft_loop_final"};
    }
}

REPEATED_TEST(a_mistake_is_named_and_an_attempt_undoes_it, 17) {
    weft_graph *g = weft_graph_new();
    weft_value *x = f64_input(g, "x", WEFT_SHAPE(3));
    weft_loop *loop = weft_loop_begin(g, NULL);
    weft_value *h = weft_loop_carry(loop, x), *item = weft_loop_slice(loop, x, 0);
    ASSERT_OK(weft_attempt_begin(g));
    const mistake expected = mistake_in_body(g, loop, h, x, _i);
    ASSERT_FAILS(weft_attempt_end(g), expected.status, expected.message);
    ASSERT_OK(weft_loop_next(loop, h, weft_add(g, h, item)) || weft_loop_end(loop));
    ASSERT_ELEMENTS(test_evaluate(g, weft_loop_final(loop, h), FEEDS({x, F64(1, 2, 3)})), 0, 7, 8,
                    9);
    ASSERT_FAILS(test_try(g, h, NULL), WEFT_ERROR_ARGUMENT, "an output, loop_carry_0, belongs to");
    weft_graph_free(g);
}

REPEATED_TEST(sequences_of_unequal_length_are_refused_when_they_are_fed, 2) {
    weft_graph *g = weft_graph_new();
    weft_value *a = f64_input(g, "a", WEFT_SHAPE(WEFT_ANY)),
               *b = f64_input(g, "b", WEFT_SHAPE(WEFT_ANY));
    weft_loop *loop = weft_loop_begin(g, NULL);
    weft_value *first = weft_loop_slice(loop, a, 0);
    weft_value *sum = weft_add(g, first, weft_loop_slice(loop, b, 0));
    weft_loop_end(loop);
    ASSERT_FAILS(test_try(g, weft_loop_stacked(loop, sum, 0),
                          FEEDS({a, _i ? F64(1) : F64(1, 2, 3)}, {b, F64(1, 2)})),
                 WEFT_ERROR_SHAPE, "the sequence has length 2, but the loop makes");
    weft_graph_free(g);
}

REPEATED_TEST(the_sides_of_a_result_must_be_alike_and_in_order, 2) {
    weft_graph *g = weft_graph_new();
    weft_value *x = f64_input(g, "x", WEFT_SHAPE(3));
    weft_if *branch = weft_if_begin(g, weft_input(g, "condition", WEFT_BOOL, WEFT_SCALAR_SHAPE));
    weft_value *vector = weft_neg(g, x);
    weft_if_else(branch);
    weft_value *scalar = weft_sum(g, x, NULL);
    ASSERT_OK(weft_if_end(branch));
    ck_assert_ptr_null(_i ? weft_if_result(branch, scalar, vector)
                          : weft_if_result(branch, vector, scalar));
    ASSERT_MESSAGE(_i ? "the true side's value first" : "gives f64 [3], but the false side f64 []");
    weft_graph_free(g);
}

/* No builder makes such a node, but a saved graph can ask for it. */
REPEATED_TEST(an_end_with_too_few_inputs_is_refused, 2) {
    weft_graph *g = weft_graph_new();
    const wf_loop_attributes attributes = {.most_trips = 2};
    weft_value *inputs[2] = {wf_apply(g, &wf_loop_begin_op, (weft_values){0}, &attributes, NULL)};
    ck_assert_ptr_nonnull(inputs[0]);
    ck_assert_ptr_null(
        wf_apply(g, &wf_loop_end_op, (weft_values){inputs, (size_t)_i + 1}, NULL, NULL));
    ck_assert_int_eq(weft_graph_status(g), WEFT_ERROR_ARGUMENT);
    ck_assert_ptr_nonnull(strstr(weft_last_error(), "needs at least 3 inputs"));
    weft_graph_free(g);
}

/* weft_vmap(): what it costs, what it refuses, and what it means for users' ops, random numbers and
 * loops. tests/ops/test_batched_rows.c checks the built-in ops' rules. */
#include "exec/plan.h"
#include "exec/program.h"
#include "ops/dynamic/dynamic.h"
#include "support/fixtures.h"

static weft_value *input(weft_graph *g, const char *name, weft_shape shape) {
    return weft_input(g, name, WEFT_F64, shape);
}

static weft_value *batched(weft_graph *g, weft_value *y, weft_value *x, weft_value *xs) {
    weft_value *ys;
    weft_vmap(g, WEFT_VALUES(y), WEFT_VALUES(x), WEFT_VALUES(xs), &ys, NULL);
    return ys;
}

static int count_steps(weft_plan *plan, const char *op) {
    weft_report report = WEFT_REPORT_DEFAULTS;
    ASSERT_OK(weft_plan_report(plan, &report));
    int count = 0;
    for (int32_t i = 0; i < plan->current->step_count; i++) {
        const wf_node *node = plan->current->steps[i].context.node;
        count += node && strstr(node->op->name, op);
    }
    return count;
}

/* ---- Meaning ---- */

TEST(each_sample_gets_its_own_gradient) {
    weft_graph *g = weft_graph_new();
    weft_value *xs = input(g, "xs", WEFT_SHAPE(WEFT_ANY, 2)), *x = weft_select(g, xs, 0, 0);
    weft_value *w = weft_parameter(g, "w", WEFT_F64, WEFT_SHAPE(1, 2), weft_init_fill(1)), *dw;
    ASSERT_OK(weft_gradients(g, weft_sum(g, weft_square(g, weft_linear(g, x, w, NULL)), NULL),
                             WEFT_VALUES(w), &dw));
    weft_value *each = batched(g, dw, x, xs);
    const weft_tensor two = TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 2), 1, 2, 3, 4);
    ASSERT_CLOSE(test_evaluate(g, each, FEEDS({xs, two})),
                 TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 1, 2), 6, 12, 42, 56), 0);
    weft_graph_free(g);
}

/* Neither the batch's length nor that of the axis which it is merged into is known in advance. */
REPEATED_TEST(a_batch_may_have_any_length, 3) {
    weft_graph *g = weft_graph_new();
    weft_value *xs = input(g, "xs", WEFT_SHAPE(WEFT_ANY, WEFT_ANY, 2, 4));
    weft_value *x = weft_select(g, xs, 0, 0), *dx;
    weft_value *y =
        weft_avg_pool(g, weft_group_norm(g, x, 1, NULL, NULL, NULL), WEFT_SHAPE(4), NULL);
    weft_if *branch = weft_if_begin(g, weft_cast(g, weft_max(g, y, NULL), WEFT_BOOL));
    weft_value *squares = weft_square(g, y);
    weft_if_end(branch);
    ASSERT_OK(weft_gradients(g, weft_sum(g, weft_if_result(branch, squares, y), NULL),
                             WEFT_VALUES(x), &dx));
    const weft_tensor fed = test_random(WEFT_F64, WEFT_SHAPE(_i, 3, 2, 4), -1, 1, 1);
    const weft_tensor all = test_evaluate(g, batched(g, dx, x, xs), FEEDS({xs, fed}));
    ck_assert(wf_shapes_equal(&all.shape, &fed.shape));
    if (_i > 0)
        ASSERT_CLOSE(weft_tensor_view(all.data, WEFT_F64, WEFT_SHAPE(3, 2, 4), 0),
                     test_evaluate(g, dx, FEEDS({xs, fed})), 1e-12);
    weft_graph_free(g);
}

TEST(it_nests) {
    weft_graph *g = weft_graph_new();
    weft_value *as = input(g, "as", WEFT_SHAPE(WEFT_ANY, 2)), *a = input(g, "a", WEFT_SHAPE(2));
    weft_value *bs = input(g, "bs", WEFT_SHAPE(WEFT_ANY, 2)), *b = input(g, "b", WEFT_SHAPE(2));
    weft_loop *loop = weft_loop_begin(g, &(weft_loop_options){sizeof(weft_loop_options), 99, 0});
    weft_value *dot = weft_loop_carry(loop, weft_scalar(g, WEFT_F64, 0));
    weft_loop_while(loop, weft_less(g, dot, weft_scalar(g, WEFT_F64, 10)));
    weft_loop_next(loop, dot, weft_add(g, dot, weft_matmul(g, a, b)));
    weft_loop_end(loop);
    weft_value *table = batched(g, batched(g, weft_loop_final(loop, dot), b, bs), a, as);
    const weft_tensor fed_a = TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 2), 1, 0, 1, 1);
    const weft_tensor fed_b = TENSOR_OF(WEFT_F64, WEFT_SHAPE(3, 2), 3, 4, 4, 1, 11, 2);
    ASSERT_CLOSE(test_evaluate(g, table, FEEDS({as, fed_a}, {bs, fed_b})),
                 TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 3), 12, 12, 11, 14, 10, 13), 0);
    weft_graph_free(g);
}

/* A sample that has stopped holds an index one past the end. */
TEST(a_sample_that_has_stopped_cannot_fail) {
    weft_graph *g = weft_graph_new();
    weft_value *starts = weft_input(g, "starts", WEFT_I64, WEFT_SHAPE(WEFT_ANY));
    weft_value *start = weft_select(g, starts, 0, 0);
    weft_value *table = weft_constant(g, TENSOR_OF(WEFT_F64, WEFT_SHAPE(3), 1, 10, 100));
    weft_loop *loop = weft_loop_begin(g, &(weft_loop_options){sizeof(weft_loop_options), 4, 0});
    weft_value *at = weft_loop_carry(loop, start);
    weft_loop_while(loop, weft_less(g, at, weft_scalar(g, WEFT_I64, 3)));
    weft_value *item = weft_index_select(g, table, 0, at), *results[2];
    weft_loop_next(loop, at, weft_add_scalar(g, at, 1));
    weft_loop_end(loop);
    ASSERT_OK(weft_vmap(g, WEFT_VALUES(weft_loop_stacked(loop, item, 0), weft_loop_trips(loop)),
                        WEFT_VALUES(start), WEFT_VALUES(starts), results, NULL));
    const weft_tensor *got =
        test_evaluate_all(g, WEFT_INFER, (weft_values){results, 2},
                          FEEDS({starts, TENSOR_OF(WEFT_I64, WEFT_SHAPE(3), 2, 0, 7)}));
    ASSERT_ELEMENTS(got[0], 0, 100, 0, 0, 0, 1, 10, 100, 0, 0, 0, 0, 0);
    ASSERT_ELEMENTS(got[1], 0, 1, 3, 0);
    weft_graph_free(g);
}

TEST(an_index_cannot_reach_another_samples_table) {
    weft_graph *g = weft_graph_new();
    weft_value *tables = input(g, "tables", WEFT_SHAPE(2, 3)),
               *table = weft_select(g, tables, 0, 0);
    weft_value *places = weft_input(g, "places", WEFT_I32, WEFT_SHAPE(2));
    weft_value *place = weft_select(g, places, 0, 0), *items;
    ASSERT_OK(weft_vmap(g, WEFT_VALUES(weft_index_select(g, table, 0, place)),
                        WEFT_VALUES(table, place), WEFT_VALUES(tables, places), &items, NULL));
    ASSERT_FAILS(test_try(g, items,
                          FEEDS({tables, test_zeros(WEFT_F64, WEFT_SHAPE(2, 3))},
                                {places, TENSOR_OF(WEFT_I32, WEFT_SHAPE(2), 3, 0)})),
                 WEFT_ERROR_DATA, "[0, 3)");
    weft_graph_free(g);
}

TEST(it_works_inside_an_open_body) {
    weft_graph *g = weft_graph_new();
    weft_value *steps = input(g, "steps", WEFT_SHAPE(2, WEFT_ANY, 2)), *dx;
    weft_loop *loop = weft_loop_begin(g, NULL);
    weft_value *xs = weft_loop_slice(loop, steps, 0), *x = weft_select(g, xs, 0, 0);
    weft_gradients(g, weft_prod(g, x, NULL), WEFT_VALUES(x), &dx);
    weft_value *each = batched(g, dx, x, xs);
    weft_loop_end(loop);
    const weft_tensor fed = TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 2, 2), 1, 2, 3, 4, 5, 6, 7, 8);
    ASSERT_ELEMENTS(test_evaluate(g, weft_loop_stacked(loop, each, 0), FEEDS({steps, fed})), 1e-12,
                    2, 1, 4, 3, 6, 5, 8, 7);
    weft_graph_free(g);
}

TEST(all_samples_get_the_random_numbers_of_one) {
    weft_graph *g = weft_graph_new();
    weft_value *xs = input(g, "xs", WEFT_SHAPE(3, 64)), *x = input(g, "x", WEFT_SHAPE(64));
    weft_value *y = weft_add(g, weft_dropout(g, x, 0.5), weft_random_normal_like(g, x, 0, 1));
    const weft_tensor one = test_evaluate(g, y, FEEDS({x, TENSOR_OF(WEFT_F64, WEFT_SHAPE(64), 1)}));
    ASSERT_CLOSE(test_evaluate(g, batched(g, y, x, xs),
                               FEEDS({xs, TENSOR_OF(WEFT_F64, WEFT_SHAPE(3, 64), 1)})),
                 test_tensor(WEFT_F64, WEFT_SHAPE(3, 64), one.data, 64), 0);
    weft_graph_free(g);
}

TEST(mixed_precision_adds_no_casts_of_its_own) {
    weft_graph *g = weft_graph_new();
    weft_value *xs = weft_input(g, "xs", WEFT_F32, WEFT_SHAPE(2, 4)), *x = weft_select(g, xs, 0, 1);
    weft_value *y = weft_tanh(g, weft_nn_linear(g, "exact", x, 4, NULL));
    ASSERT_OK(weft_mixed_precision(g, WEFT_BF16));
    y = weft_nn_linear(g, "rounded", y, 3, NULL);
    const weft_tensor *got =
        test_evaluate_all(g, WEFT_INFER, WEFT_VALUES(y, weft_select(g, batched(g, y, x, xs), 0, 1)),
                          FEEDS({xs, test_random(WEFT_F32, WEFT_SHAPE(2, 4), -1, 1, 1)}));
    ASSERT_SAME_BITS(got[1], got[0]);
    weft_graph_free(g);
}

/* Each sample's gradient through a recurrent layer, and through a branch that only some take. */
static weft_value *recurrent_gradient(weft_graph *g, weft_value *x) {
    weft_value *h = weft_nn_gru(g, "gru", x, 3, NULL, NULL), *dx;
    weft_value *first = weft_sum(g, weft_slice(g, x, 0, 0, 1, 1), NULL);
    weft_if *branch = weft_if_begin(g, weft_greater(g, first, weft_scalar(g, WEFT_F64, 0)));
    weft_value *scaled = weft_mul(g, h, weft_log(g, first));
    weft_if_end(branch);
    weft_gradients(g, weft_sum(g, weft_if_result(branch, scaled, h), NULL), WEFT_VALUES(x), &dx);
    return dx;
}

TEST(recomputation_gives_the_same_for_a_batch) {
    weft_graph *g = weft_graph_new();
    weft_value *xs = input(g, "xs", WEFT_SHAPE(WEFT_ANY, WEFT_ANY, 1, 2));
    weft_value *x = weft_select(g, xs, 0, 2), *dx = recurrent_gradient(g, x);
    weft_value *third = weft_select(g, batched(g, dx, x, xs), 0, 2);
    weft_executor *executor = test_executor(g, NULL);
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.recompute = 1;
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(third), &options);
    const test_feed *feeds = FEEDS({xs, test_random(WEFT_F64, WEFT_SHAPE(4, 10, 1, 2), -1, 1, 1)});
    ASSERT_OK(test_run(plan, feeds));
    ASSERT_CLOSE(test_fetch(plan, third), test_evaluate(g, dx, feeds), 1e-12);
    ck_assert_int_gt(count_steps(plan, "loop_keep"), 0);
    weft_executor_free(executor);
    weft_graph_free(g);
}

static weft_status infer_like_images(weft_infer_context *context) {
    return weft_infer_output(context, 0, WEFT_F32, weft_value_shape(weft_infer_input(context, 0)));
}

static weft_value *convolve(weft_graph *g, weft_value *images) {
    weft_value *w = weft_constant(g, test_random(WEFT_F32, WEFT_SHAPE(16, 16, 1), -1, 1, 2));
    return weft_tanh(g, weft_conv(g, images, w, NULL, NULL));
}

static weft_status decompose_by_batching(weft_rewrite_context *context) {
    weft_graph *g = weft_rewrite_graph(context);
    weft_value *xs = weft_rewrite_input(context, 0), *x = weft_select(g, xs, 0, 0);
    weft_value *y = weft_squeeze(g, convolve(g, weft_unsqueeze(g, x, 0)), 0);
    return weft_rewrite_set(context, 0, batched(g, y, x, xs));
}

TEST(it_works_inside_a_decomposition) {
    const weft_op op = {sizeof op,
                        "each",
                        1,
                        1,
                        1,
                        .infer_shape = infer_like_images,
                        .decompose = decompose_by_batching};
    weft_graph *g = weft_graph_new();
    weft_value *xs = weft_input(g, "xs", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 16, 5));
    weft_value *ys = weft_apply(g, weft_register_op(g, &op), WEFT_VALUES(xs), NULL, NULL);
    const test_feed *feeds = FEEDS({xs, test_random(WEFT_F32, WEFT_SHAPE(3, 16, 5), -1, 1, 1)});
    ASSERT_CLOSE(test_evaluate(g, ys, feeds), test_evaluate(g, convolve(g, xs), feeds), 1e-5);
    weft_graph_free(g);
}

/* ---- Costs ---- */

REPEATED_TEST(vectors_times_a_shared_matrix_are_one_product, 2) {
    enum { N = 64, SAMPLES = 32 };
    weft_graph *g = weft_graph_new();
    weft_value *xs = input(g, "xs", WEFT_SHAPE(WEFT_ANY, N)), *x = input(g, "x", WEFT_SHAPE(N));
    weft_value *w = input(g, "w", WEFT_SHAPE(N, N)), *dx;
    weft_value *y = _i ? weft_matmul(g, w, x) : weft_matmul(g, x, w);
    ASSERT_OK(weft_gradients_from(g, WEFT_VALUES(y), WEFT_VALUES(y), WEFT_VALUES(x), &dx));
    weft_value *each = batched(g, dx, x, xs);
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(each), NULL);
    ASSERT_OK(weft_feed_shape(plan, xs, WEFT_SHAPE(SAMPLES, N)));
    ASSERT_OK(weft_feed_shape(plan, w, WEFT_SHAPE(N, N)));
    ck_assert_int_eq(count_steps(plan, ""), 2);
    for (int32_t i = 0; i < plan->current->step_count; i++) {
        const wf_node *product = plan->current->steps[i].context.node;
        ck_assert(!product || wf_rank_of(product->inputs[1]) == 2); /* so it has no batch axes */
    }
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(shared_values_are_computed_once_and_not_copied) {
    enum { N = 4096, SAMPLES = 64 };
    weft_graph *g = weft_graph_new();
    weft_value *table = input(g, "table", WEFT_SHAPE(N));
    weft_value *places = weft_input(g, "places", WEFT_I64, WEFT_SHAPE(WEFT_ANY, 2));
    weft_value *place = weft_select(g, places, 0, 0), *powers = weft_exp(g, table);
    weft_value *y =
        weft_add(g, weft_gather(g, powers, 0, place), weft_index_select(g, powers, 0, place));
    weft_value *each = batched(g, y, place, places);
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(each), NULL);
    weft_report report = WEFT_REPORT_DEFAULTS;
    ASSERT_OK(weft_feed_shape(plan, table, WEFT_SHAPE(N)));
    ASSERT_OK(weft_feed_shape(plan, places, WEFT_SHAPE(SAMPLES, 2)));
    ASSERT_OK(weft_plan_report(plan, &report));
    ck_assert_uint_lt(report.unshared_bytes, 2 * sizeof(double) * N);
    ck_assert_int_eq(count_steps(plan, "exp"), 1);
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* ---- Users' ops: y = a + 2 b, for vectors or, with a rule, for any shape ---- */

typedef enum user_kind { ONLY_COMPUTES, HAS_RULE, DECLINES, DECOMPOSES, ERRS } user_kind;

typedef struct user_state {
    user_kind kind;
    int calls;
} user_state;

static weft_status infer_user(weft_infer_context *context) {
    return weft_infer_output(context, 0, WEFT_F64, weft_value_shape(weft_infer_input(context, 0)));
}

static weft_status compute_user(weft_compute_context *context) {
    const weft_tensor *y = weft_compute_output(context, 0);
    const double *a = weft_compute_input(context, 0)->data,
                 *b = weft_compute_input(context, 1)->data;
    for (int64_t i = 0; i < weft_shape_count(y->shape); i++)
        ((double *)y->data)[i] = a[i] + 2 * b[i];
    ((user_state *)weft_compute_user_data(context))->calls++;
    return WEFT_OK;
}

static weft_status decompose_user(weft_rewrite_context *context) {
    weft_graph *g = weft_rewrite_graph(context);
    weft_value *twice = weft_mul_scalar(g, weft_rewrite_input(context, 1), 2);
    return weft_rewrite_set(context, 0, weft_add(g, weft_rewrite_input(context, 0), twice));
}

static weft_status batch_user(weft_batch_context *context) {
    const user_kind kind = ((user_state *)weft_batch_user_data(context))->kind;
    weft_graph *g = weft_batch_graph(context);
    ck_assert_int_eq(weft_batch_input_count(context), 2);
    ck_assert(!weft_batch_shared_input(context, 0) && !weft_batch_input(context, 2));
    if (kind == DECLINES)
        return WEFT_OK;
    if (kind == ERRS)
        return weft_batch_set(context, 0, weft_batch_shared_input(context, 1));
    const weft_values inputs =
        WEFT_VALUES(weft_batch_input(context, 0), weft_batch_input(context, 1));
    return weft_batch_set(
        context, 0,
        weft_apply(g, weft_find_op(g, "user"), inputs, weft_batch_attributes(context), NULL));
}

static weft_value *user(weft_graph *g, weft_value *a, weft_value *b, user_state *state,
                        uint32_t flags) {
    const bool has_rule = state->kind != ONLY_COMPUTES && state->kind != DECOMPOSES;
    const weft_op op = {sizeof op,
                        "user",
                        2,
                        2,
                        1,
                        flags,
                        .user_data = state,
                        .infer_shape = infer_user,
                        .compute = state->kind == DECOMPOSES ? NULL : compute_user,
                        .decompose = state->kind == DECOMPOSES ? decompose_user : NULL,
                        .batch = has_rule ? batch_user : NULL};
    return weft_apply(g, weft_register_op(g, &op), WEFT_VALUES(a, b), NULL, NULL);
}

REPEATED_TEST(a_users_op_works_with_or_without_a_rule, ERRS) {
    static const int calls[] = {
        [ONLY_COMPUTES] = 3, [HAS_RULE] = 1, [DECLINES] = 3, [DECOMPOSES] = 0};
    user_state state = {(user_kind)_i, 0};
    weft_graph *g = weft_graph_new();
    weft_value *xs = input(g, "xs", WEFT_SHAPE(WEFT_ANY, 2)), *x = input(g, "x", WEFT_SHAPE(2));
    weft_value *b = weft_constant(g, TENSOR_OF(WEFT_F64, WEFT_SHAPE(2), 10, 20));
    weft_value *ys = batched(g, user(g, x, b, &state, 0), x, xs);
    const weft_tensor fed = TENSOR_OF(WEFT_F64, WEFT_SHAPE(3, 2), 1, 2, 3, 4, 5, 6);
    ASSERT_ELEMENTS(test_evaluate(g, ys, FEEDS({xs, fed})), 0, 21, 42, 23, 44, 25, 46);
    ck_assert_int_eq(state.calls, calls[_i]);
    weft_graph_free(g);
}

TEST(the_graph_does_not_grow_with_the_batch) {
    size_t sizes[2];
    for (int i = 0; i < 2; i++) {
        weft_graph *g = weft_graph_new();
        weft_value *xs = input(g, "xs", WEFT_SHAPE(i ? 1000000 : 2, 2));
        weft_value *x = input(g, "x", WEFT_SHAPE(2));
        ASSERT_BUILT(batched(g, weft_tanh(g, user(g, x, x, &(user_state){0}, 0)), x, xs));
        sizes[i] = g->nodes.count;
        weft_graph_free(g);
    }
    ck_assert_uint_eq(sizes[0], sizes[1]);
}

/* ---- Refusals ---- */

/* Builds within an attempt, so that the graph can go on. */
#define ASSERT_REFUSED(building, status, part)                                                     \
    do {                                                                                           \
        weft_attempt_begin(g);                                                                     \
        (void)(building);                                                                          \
        ASSERT_FAILS(weft_attempt_end(g), (status), (part));                                       \
    } while (0)

TEST(bad_arguments_are_refused) {
    weft_graph *g = weft_graph_new();
    weft_value *xs = input(g, "xs", WEFT_SHAPE(3, 2)), *x = input(g, "x", WEFT_SHAPE(2));
    weft_value *zs = input(g, "zs", WEFT_SHAPE(4, 2)), *z = input(g, "z", WEFT_SHAPE(2));
    weft_value *y = weft_add(g, x, z), *result = y;
    const weft_values none = {0}, ys = WEFT_VALUES(y);
    ASSERT_REFUSED(weft_vmap(g, ys, none, none, &result, NULL), WEFT_ERROR_ARGUMENT, "one sample");
    ck_assert_ptr_null(result);
    ASSERT_REFUSED(batched(g, NULL, x, xs), WEFT_ERROR_ARGUMENT, "an output of vmap");
    ASSERT_REFUSED(weft_vmap(g, ys, WEFT_VALUES(x), WEFT_VALUES(xs), NULL, NULL),
                   WEFT_ERROR_ARGUMENT, "results is NULL");
    ASSERT_REFUSED(batched(g, y, x, z), WEFT_ERROR_SHAPE, "its sample is f64 [2]");
    ASSERT_REFUSED(batched(g, y, x, weft_cast(g, xs, WEFT_F32)), WEFT_ERROR_DTYPE, "of f32");
    ASSERT_REFUSED(weft_vmap(g, ys, WEFT_VALUES(x, z), WEFT_VALUES(xs, zs), &result, NULL),
                   WEFT_ERROR_SHAPE, "4 samples, but another has 3");
    ASSERT_REFUSED(weft_vmap(g, ys, WEFT_VALUES(x, x), WEFT_VALUES(xs, xs), &result, NULL),
                   WEFT_ERROR_ARGUMENT, "twice");
    const weft_vmap_options options = {sizeof options, NULL, (const int64_t[]){2}};
    ASSERT_REFUSED(weft_vmap(g, ys, WEFT_VALUES(x), WEFT_VALUES(xs), &result, &options),
                   WEFT_ERROR_SHAPE, "result 0");
    ASSERT_REFUSED(batched(g, user(g, x, z, &(user_state){ERRS}, 0), x, xs), WEFT_ERROR_SHAPE,
                   "(user): the batching rule gave f64 [2] for output 0, not f64 [3, 2]");
    weft_graph_free(g);
}

TEST(a_plan_refuses_batches_of_different_lengths) {
    weft_graph *g = weft_graph_new();
    weft_value *xs = input(g, "xs", WEFT_SHAPE(WEFT_ANY)), *x = input(g, "x", WEFT_SCALAR_SHAPE);
    weft_value *zs = input(g, "zs", WEFT_SHAPE(WEFT_ANY)), *z = input(g, "z", WEFT_SCALAR_SHAPE);
    weft_value *ys;
    ASSERT_OK(weft_vmap(g, WEFT_VALUES(weft_add(g, x, z)), WEFT_VALUES(x, z), WEFT_VALUES(xs, zs),
                        &ys, NULL));
    ASSERT_FAILS(test_try(g, ys,
                          FEEDS({xs, test_zeros(WEFT_F64, WEFT_SHAPE(3))},
                                {zs, test_zeros(WEFT_F64, WEFT_SHAPE(1))})),
                 WEFT_ERROR_SHAPE, "batch of vmap");
    weft_graph_free(g);
}

static weft_value *old_state_advanced_by(weft_graph *g, weft_value *state, weft_value *x) {
    weft_state_next(g, state, x);
    return weft_add(g, state, x);
}

static weft_value *side_effect_in_branch(weft_graph *g, weft_value *x, user_state *state) {
    weft_if *branch = weft_if_begin(g, weft_cast(g, weft_sum(g, x, NULL), WEFT_BOOL));
    weft_value *y = user(g, x, x, state, WEFT_OP_SIDE_EFFECTS);
    weft_if_end(branch);
    return weft_if_result(branch, y, x);
}

static weft_value *through_open_slice(weft_graph *g, weft_value *x, weft_value *xs) {
    return batched(g, weft_loop_slice(weft_loop_begin(g, NULL), x, 0), x, xs);
}

TEST(what_has_no_meaning_for_a_batch_is_refused) {
    weft_graph *g = weft_graph_new();
    weft_value *state = weft_state(g, "h", WEFT_F64, WEFT_SHAPE(2), NULL);
    weft_value *w = weft_parameter(g, "w", WEFT_F64, WEFT_SHAPE(2), weft_init_fill(1));
    weft_value *xs = input(g, "xs", WEFT_SHAPE(3, 2)), *x = input(g, "x", WEFT_SHAPE(2));
    const weft_status unsupported = WEFT_ERROR_UNSUPPORTED;
    ASSERT_REFUSED(batched(g, weft_assign(g, w, x), x, xs), unsupported, "is an update");
    ASSERT_REFUSED(batched(g, weft_after(g, weft_assign(g, w, x), w), x, xs), unsupported,
                   "(assign): weft_vmap cannot update a variable");
    ASSERT_REFUSED(batched(g, old_state_advanced_by(g, state, x), x, xs), unsupported,
                   "carried between runs");
    ASSERT_REFUSED(batched(g, weft_delay(g, NULL, x, 0, 1), x, xs), unsupported,
                   "carried between runs");
    ASSERT_REFUSED(batched(g, weft_kv_cache(g, x, 0, 8, weft_scalar(g, WEFT_I64, 0)), x, xs),
                   unsupported, "(kv_cache): weft_vmap");
    ASSERT_REFUSED(batched(g, side_effect_in_branch(g, x, &(user_state){0}), x, xs), unsupported,
                   "(user): weft_vmap cannot have side effects");
    weft_value *stop = weft_sum(g, x, NULL), *one = weft_scalar(g, WEFT_F64, 1);
    ASSERT_REFUSED(batched(g, wf_range(g, one, stop, one), x, xs), unsupported,
                   "(range): its shape follows from a sample");
    ASSERT_REFUSED(through_open_slice(g, x, xs), unsupported, "still open");
    ASSERT_REFUSED(batched(g, weft_reshape(g, x, WEFT_SHAPE(1, 1, 1, 1, 1, 1, 1, 2)), x, xs),
                   WEFT_ERROR_SHAPE, "(reshape): weft_vmap cannot add an axis");

    /* A state that is itself the sample is only read. */
    ASSERT_BUILT(batched(g, old_state_advanced_by(g, state, weft_tanh(g, state)), state, xs));
    weft_graph_free(g);
}

TEST(a_batch_norm_cannot_train_its_running_statistics_for_each_sample) {
    weft_graph *g = weft_graph_new();
    weft_value *xs = input(g, "xs", WEFT_SHAPE(3, 4, 2)), *x = weft_select(g, xs, 0, 0);
    weft_value *ys = batched(g, weft_nn_batch_norm(g, "bn", x, NULL), x, xs);
    const test_feed *feeds = FEEDS({xs, TENSOR_OF(WEFT_F64, WEFT_SHAPE(3, 4, 2), 1, 2, 3)});
    ASSERT_FAILS(test_try(g, ys, feeds), WEFT_ERROR_ARGUMENT, "the norm must be frozen");
    ASSERT_ELEMENTS(test_evaluate_all(g, WEFT_INFER, WEFT_VALUES(ys), feeds)[0], 1e-4, 1, 2, 3);
    weft_graph_free(g);
}

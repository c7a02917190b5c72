/* Prepared plans, against ordinary ones, and the weights that plans share or have published. The
 * counts that make up the real-time contract are in tests/threads/test_real_time.c. */
#include "exec/plan.h"
#include "exec/program.h"
#include "support/byte_counter.h"
#include "support/fixtures.h"

typedef struct rig {
    weft_graph *g;
    weft_value *x, *y;
    byte_counter *counter;
    weft_executor *executor;
} rig;

static rig new_rig(weft_shape shape) {
    rig r = {weft_graph_new(), .counter = byte_counter_new()};
    r.x = weft_input(r.g, "x", WEFT_F32, shape);
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.allocator = &r.counter->allocator;
    options.threads = 2;
    r.executor = weft_executor_new(r.g, &options);
    return r;
}

static void free_rig(const rig *r) {
    weft_executor_free(r->executor);
    ck_assert_uint_eq(r->counter->live, 0);
    weft_graph_free(r->g);
}

static weft_plan *plan_of(const rig *r) {
    weft_plan *plan = weft_compile(r->executor, WEFT_INFER, WEFT_VALUES(r->y), NULL);
    ASSERT_BUILT(plan);
    return plan;
}

static weft_plan *prepared_plan(const rig *r, int64_t most) {
    weft_plan *plan = plan_of(r);
    ASSERT_OK(weft_prepare(plan, NULL, most));
    return plan;
}

static weft_tensor block_of(const rig *r, int64_t size) {
    weft_shape shape = weft_value_shape(r->x);
    for (int64_t axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = shape.dims[axis] == WEFT_ANY ? size : shape.dims[axis];
    return test_random(WEFT_F32, shape, -1, 1, (uint64_t)size);
}

static weft_tensor result_of(const rig *r, weft_plan *plan, int64_t size) {
    ASSERT_OK(test_run(plan, FEEDS({r->x, block_of(r, size)})));
    return test_fetch(plan, r->y);
}

static weft_report report_of(weft_plan *plan) {
    weft_report report = WEFT_REPORT_DEFAULTS;
    ASSERT_OK(weft_plan_report(plan, &report));
    return report;
}

static void write_random(const rig *r, const char *name, uint64_t seed) {
    const weft_value *variable = weft_find(r->g, name);
    ASSERT_OK(weft_write_variable(r->executor, variable,
                                  test_random(WEFT_F32, weft_value_shape(variable), 0.5, 1, seed)));
}

/* x is [rows, 16]. */
static void add_dense_layers(rig *r) {
    weft_value *h = weft_gelu(r->g, weft_nn_linear(r->g, "fc", r->x, 48, NULL));
    r->y = weft_nn_linear(r->g, "head", weft_nn_layer_norm(r->g, "norm", h, NULL), 24, NULL);
}

/* x is [1, channels, time]. */
static void add_convolutions(rig *r, int64_t channels) {
    weft_conv_options same = WEFT_CONV_DEFAULTS;
    same.padding_rule = WEFT_PADDING_SAME;
    weft_value *h = weft_nn_conv(r->g, "conv", r->x, channels, WEFT_SHAPE(3), &same);
    h = weft_relu(r->g, weft_nn_batch_norm(r->g, "norm", h, NULL));
    r->y = weft_nn_conv(r->g, "out", h, channels, WEFT_SHAPE(3), &same);
}

/* x is [rows, 16]. The result mixes all rows, with a fixed value that depends on their number. */
static void add_whole_block_ops(rig *r) {
    weft_graph *g = r->g;
    weft_value *bias = weft_parameter(g, "bias", WEFT_F32, WEFT_SHAPE(16), weft_init_fill(0.5));
    weft_value *ramp = weft_cumsum(g, weft_add(g, weft_zeros_like(g, r->x), bias), 0);
    weft_value *scores = weft_matmul(g, weft_mul(g, r->x, ramp), weft_transpose(g, r->x, 0, 1));
    r->y = weft_matmul(g, weft_softmax(g, scores, -1), weft_delay(g, NULL, r->x, 0, 5));
}

/* x is [steps, 16]. */
static void add_recurrence(rig *r) {
    weft_recurrent_options carried = WEFT_RECURRENT_DEFAULTS;
    carried.initial_hidden = weft_state(r->g, NULL, WEFT_F32, WEFT_SHAPE(1, 1, 8), NULL);
    weft_value *hidden;
    r->y = weft_nn_gru(r->g, "gru", weft_unsqueeze(r->g, r->x, 1), 8, &hidden, &carried);
    ASSERT_OK(weft_state_next(r->g, carried.initial_hidden, hidden));
}

REPEATED_TEST(every_size_in_any_order_has_the_bits_of_an_ordinary_plan, 4) {
    enum { MOST = 70 };
    rig r = new_rig(_i == 1 ? WEFT_SHAPE(1, 4, WEFT_ANY) : WEFT_SHAPE(WEFT_ANY, 16));
    if (_i == 1)
        add_convolutions(&r, 8);
    else if (_i == 2)
        add_recurrence(&r);
    else
        (_i ? add_whole_block_ops : add_dense_layers)(&r);
    weft_plan *plan = prepared_plan(&r, MOST), *ordinary = plan_of(&r);
    for (int64_t i = 0; i < 3 * (int64_t)MOST; i++) {
        const int64_t size = 1 + (i < MOST ? i : i * i % 11 + i * 29) % MOST;
        const size_t allocated = r.counter->total;
        const weft_tensor y = result_of(&r, plan, size);
        ck_assert_uint_eq(r.counter->total, allocated);
        ASSERT_SAME_BITS(y, result_of(&r, ordinary, size));
        if (_i < 3) /* so a change of size repeats no work on weights */
            ck_assert_int_eq(plan->current->folded_steps, 0);
    }
    free_rig(&r);
}

TEST(each_further_size_takes_a_few_hundred_bytes_and_the_report_knows) {
    rig r = new_rig(WEFT_SHAPE(WEFT_ANY, 16));
    add_dense_layers(&r);
    size_t beside_blocks[2];
    for (int i = 0; i < 2; i++) {
        weft_plan *plan = prepared_plan(&r, 256 << i);
        const weft_report report = report_of(plan);
        const size_t own = r.counter->live - WF_SCRATCH_BYTES; /* less the idle worker's */
        ck_assert_uint_le(report.host_bytes, own);
        ck_assert_uint_lt(own - report.host_bytes, 16 << 10);
        beside_blocks[i] = own - report.arena_bytes - sizeof(float[16]) * (256u << i);
        weft_plan_free(plan);
    }
    ck_assert_uint_lt(beside_blocks[1] - beside_blocks[0], 256 * (size_t)1024);
    free_rig(&r);
}

TEST(what_was_not_prepared_is_refused_and_the_plan_goes_on) {
    rig r = new_rig(WEFT_SHAPE(WEFT_ANY));
    weft_value *gain = weft_input(r.g, "gain", WEFT_F32, WEFT_SHAPE(WEFT_ANY));
    r.y = weft_reshape(r.g, weft_mul(r.g, r.x, gain), WEFT_SHAPE(-1, 2));
    weft_plan *plan = plan_of(&r);
    ASSERT_FAILS(weft_prepare(NULL, NULL, 8), WEFT_ERROR_ARGUMENT, "");
    ASSERT_FAILS(weft_prepare(plan, NULL, 0), WEFT_ERROR_ARGUMENT, "below 1");
    ASSERT_FAILS(weft_prepare(plan, NULL, 65537), WEFT_ERROR_UNSUPPORTED, "65536");
    ASSERT_FAILS(weft_prepare(plan, NULL, 7), WEFT_ERROR_SHAPE, "reshape");
    ASSERT_OK(weft_prepare(plan, NULL, 8));
    ASSERT_FAILS(weft_run(plan), WEFT_ERROR_STATE, "has not been fed");

    const size_t allocated = r.counter->total;
    const weft_tensor four = block_of(&r, 4), five = block_of(&r, 5), ten = block_of(&r, 10);
    ASSERT_FAILS(weft_feed(plan, r.x, ten), WEFT_ERROR_SHAPE, "blocks of up to 8");
    ASSERT_FAILS(test_run(plan, FEEDS({r.x, four}, {gain, five})), WEFT_ERROR_SHAPE, "block of 5");
    ASSERT_FAILS(test_run(plan, FEEDS({r.x, five})), WEFT_ERROR_SHAPE, "does not take");
    ASSERT_OK(weft_bind(plan, r.x, ten));
    ASSERT_FAILS(weft_run(plan), WEFT_ERROR_SHAPE, "blocks of up to 8");
    ASSERT_OK(test_run(plan, FEEDS({r.x, four}, {gain, four})));
    const weft_tensor y = test_zeros(WEFT_F32, WEFT_SHAPE(2, 2));
    ASSERT_OK(weft_bind(plan, r.y, y));
    ASSERT_FAILS(weft_run(plan), WEFT_ERROR_STATE, "weft_prepare again");
    ck_assert_uint_eq(r.counter->total, allocated);

    ASSERT_OK(weft_prepare(plan, NULL, 10)); /* which keeps the feeds */
    ASSERT_OK(weft_run(plan));
    ck_assert_double_eq_tol(test_at(y, 3), test_at(four, 3) * test_at(four, 3), 1e-7);
    free_rig(&r);
}

TEST(a_plan_that_must_look_at_each_step_cannot_be_prepared) {
    rig r = new_rig(WEFT_SHAPE(WEFT_ANY));
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.check_finite = 1;
    weft_plan *plan =
        weft_compile(r.executor, WEFT_INFER, WEFT_VALUES(weft_neg(r.g, r.x)), &options);
    ASSERT_FAILS(weft_prepare(plan, NULL, 8), WEFT_ERROR_UNSUPPORTED, "check_finite");
    free_rig(&r);
}

TEST(a_name_picks_the_dimension_and_state_outlasts_preparing_again) {
    rig r = new_rig(WEFT_SHAPE(WEFT_ANY, WEFT_ANY));
    weft_name_dimension(r.g, r.x, 1, "time");
    r.y = weft_delay(r.g, NULL, r.x, 1, 2);
    weft_plan *plan = plan_of(&r);
    ASSERT_FAILS(weft_prepare(plan, "time", 4), WEFT_ERROR_STATE, "axis 0 of input x");
    ASSERT_OK(weft_feed_shape(plan, r.x, WEFT_SHAPE(2, 1)));
    ASSERT_FAILS(weft_prepare(plan, "tim", 4), WEFT_ERROR_ARGUMENT, "named tim");
    ASSERT_OK(weft_prepare(plan, "time", 2));
    ASSERT_OK(test_run(plan, FEEDS({r.x, TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 1), 1, 2)})));
    ASSERT_OK(weft_prepare(plan, "time", 4));
    ASSERT_FAILS(test_run(plan, FEEDS({r.x, test_zeros(WEFT_F32, WEFT_SHAPE(1, 3))})),
                 WEFT_ERROR_STATE, "other shapes");
    ASSERT_OK(test_run(plan, FEEDS({r.x, TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 3), 3, 4, 5)})));
    ASSERT_ELEMENTS(test_fetch(plan, r.y), 0, 0, 1, 3, 0, 2, 3);
    free_rig(&r);
}

TEST(a_prepared_plan_sees_weights_once_they_are_published) {
    rig r = new_rig(WEFT_SHAPE(1, 4, WEFT_ANY));
    add_convolutions(&r, 8);
    ASSERT_OK(weft_publish(r.executor));
    weft_plan *plan = prepared_plan(&r, 8), *ordinary = plan_of(&r);
    size_t settled = 0;
    for (uint64_t round = 0; round < 6; round++) {
        const weft_tensor before = result_of(&r, ordinary, 5);
        write_random(&r, round % 2 ? "norm.running_var" : "conv.weight", round);
        weft_plan *later = prepared_plan(&r, 6);
        ASSERT_SAME_BITS(result_of(&r, plan, 5), before);
        ASSERT_SAME_BITS(result_of(&r, later, 5), before);
        weft_plan_free(later);
        ASSERT_OK(weft_publish(r.executor));
        const weft_tensor after = result_of(&r, plan, 5);
        ASSERT_SAME_BITS(after, result_of(&r, ordinary, 5));
        ck_assert_mem_ne(after.data, before.data, sizeof(float[8][5]));
        settled = round == 3 ? r.counter->live : settled;
    }
    ck_assert_uint_eq(r.counter->live, settled);
    free_rig(&r);
}

TEST(a_prepared_plan_may_train_the_executors_own_variables) {
    rig r = new_rig(WEFT_SHAPE(WEFT_ANY, 16));
    add_dense_layers(&r);
    weft_value *step = weft_adam(r.g, weft_mean(r.g, weft_square(r.g, r.y), NULL), NULL);
    weft_executor *other = weft_executor_new(r.g, NULL);
    weft_plan *plan = weft_compile(r.executor, WEFT_TRAIN, WEFT_VALUES(r.y, step), NULL);
    weft_plan *ordinary = weft_compile(other, WEFT_TRAIN, WEFT_VALUES(r.y, step), NULL);
    ASSERT_OK(weft_prepare(plan, NULL, 20));
    const size_t allocated = r.counter->total;
    for (int64_t i = 0; i < 20; i++)
        ASSERT_SAME_BITS(result_of(&r, plan, 1 + i * 7 % 20),
                         result_of(&r, ordinary, 1 + i * 7 % 20));
    ck_assert_uint_eq(r.counter->total, allocated);
    weft_executor_free(other);
    free_rig(&r);
}

TEST(a_prepared_plan_refuses_to_go_on_from_state_that_a_fork_left_half_written) {
    rig r = new_rig(WEFT_SHAPE(WEFT_ANY));
    r.y = weft_delay(r.g, NULL, r.x, 0, 3);
    weft_plan *plan = prepared_plan(&r, 2);
    result_of(&r, plan, 2);
    r.executor->is_half_updated = true; /* as weft_wait() sets it in such a child */
    ASSERT_FAILS(weft_run(plan), WEFT_ERROR_STATE, "was forked");
    free_rig(&r);
}

/* A new executor, loaded with the same variables, has no packed weights that could be stale. */
static void assert_current(const rig *r, weft_plan *ordinary, weft_plan *prepared) {
    enum { CAPACITY = 1 << 17 };
    char *file = test_allocate(CAPACITY, 1);
    size_t size;
    ASSERT_OK(weft_save_to_memory(r->executor, file, CAPACITY, &size, NULL));
    rig fresh = *r;
    fresh.executor = weft_executor_new(r->g, NULL);
    ASSERT_OK(weft_load_from_memory(fresh.executor, file, size, NULL));
    const weft_tensor expected = result_of(&fresh, plan_of(&fresh), 5);
    weft_executor_free(fresh.executor);
    ASSERT_SAME_BITS(result_of(r, ordinary, 5), expected);
    ASSERT_OK(weft_publish(r->executor));
    ASSERT_SAME_BITS(result_of(r, prepared, 5), expected);
}

TEST(shared_weights_follow_training_loading_and_an_undone_attempt) {
    rig r = new_rig(WEFT_SHAPE(1, 4, WEFT_ANY));
    add_convolutions(&r, 8);
    weft_value *step = weft_sgd(r.g, weft_sum(r.g, weft_sin(r.g, r.y), NULL), NULL);
    weft_plan *trainer = weft_compile(r.executor, WEFT_TRAIN, WEFT_VALUES(r.y, step), NULL);
    weft_plan *ordinary = plan_of(&r), *prepared = prepared_plan(&r, 5);
    assert_current(&r, ordinary, prepared);
    ASSERT_OK(weft_save(r.executor, test_path("first"), NULL));
    result_of(&r, trainer, 7);
    assert_current(&r, ordinary, prepared);
    ASSERT_OK(weft_load(r.executor, test_path("first"), NULL));
    assert_current(&r, ordinary, prepared);

    ASSERT_OK(weft_attempt_begin(r.g));
    weft_nn_linear(r.g, "undone", weft_sum(r.g, r.y, WEFT_AXES(2)), 3, NULL);
    write_random(&r, "undone.weight", 1);
    write_random(&r, "conv.weight", 2);
    weft_add(r.g, r.y, NULL); /* which fails the attempt */
    ck_assert_int_ne(weft_attempt_end(r.g), WEFT_OK);
    ck_assert_ptr_null(weft_find(r.g, "undone.weight"));
    assert_current(&r, ordinary, prepared);
    free_rig(&r);
}

/* The product that merges the two matrices has an output that its kernel must be told to skip. */
TEST(a_product_of_weights_is_shared) {
    rig r = new_rig(WEFT_SHAPE(WEFT_ANY, 48));
    weft_value *a = weft_parameter(r.g, "a", WEFT_F32, WEFT_SHAPE(48, 48), weft_init_fill(0.5));
    weft_value *b = weft_parameter(r.g, "b", WEFT_F32, WEFT_SHAPE(48, 48), weft_init_fill(0.25));
    r.y = weft_matmul(r.g, r.x, weft_matmul(r.g, a, b));
    weft_plan *plan = plan_of(&r);
    ASSERT_OK(test_run(plan, FEEDS({r.x, TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 48), 1)})));
    ck_assert_int_eq(plan->current->folded_steps, 0);
    ASSERT_ELEMENTS(test_fetch(plan, r.y), 0, 48 * 6);
    free_rig(&r);
}

/* Packed weights, of a convolution alone and with a norm folded in. */
TEST(ordinary_plans_share_what_is_made_from_weights) {
    enum { CHANNELS = 256, WEIGHT_BYTES = 2 * sizeof(float[CHANNELS][CHANNELS][3]) };
    rig r = new_rig(WEFT_SHAPE(1, CHANNELS, WEFT_ANY));
    add_convolutions(&r, CHANNELS);
    weft_plan *first = plan_of(&r), *second = plan_of(&r);
    result_of(&r, first, 3);
    const size_t before = r.counter->live;
    result_of(&r, second, 4);
    const weft_report report = report_of(second);
    ck_assert_uint_lt(report.arena_bytes, WEIGHT_BYTES / 16);
    ck_assert_uint_ge(report.variable_bytes, 2 * (size_t)WEIGHT_BYTES);
    ck_assert_uint_le(r.counter->live - before, report.host_bytes - report.shared_bytes);
    const size_t total = report_of(first).host_bytes + report.host_bytes - report.shared_bytes;
    ck_assert_uint_le(total, r.counter->live);
    ck_assert_uint_lt(r.counter->live - total, 16 << 10);

    write_random(&r, "norm.weight", 1);
    weft_plan_options plain = WEFT_PLAN_DEFAULTS;
    plain.disabled_rewrites = WEFT_REWRITE_CONSTANT_FOLDING;
    weft_plan *unshared = weft_compile(r.executor, WEFT_INFER, WEFT_VALUES(r.y), &plain);
    ASSERT_SAME_BITS(result_of(&r, first, 3), result_of(&r, unshared, 3));
    weft_plan_free(first);
    ASSERT_SAME_BITS(result_of(&r, second, 4), result_of(&r, unshared, 4));
    free_rig(&r);
}

TEST(two_block_axes_of_one_input_are_explained) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, WEFT_ANY));
    weft_executor *executor = weft_executor_new(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(weft_neg(g, x)), NULL);
    ASSERT_OK(weft_prepare(plan, NULL, 4));
    ASSERT_OK(weft_feed(plan, x, test_zeros(WEFT_F32, WEFT_SHAPE(1, 4))));
    ASSERT_FAILS(weft_run(plan), WEFT_ERROR_SHAPE, "name one with weft_name_dimension");
    weft_executor_free(executor);
    weft_graph_free(g);
}

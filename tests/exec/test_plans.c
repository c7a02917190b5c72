#include <fenv.h>

#include "support/fixtures.h"

#define ROW(...) TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, 2), __VA_ARGS__)

typedef struct model {
    weft_graph *g;
    weft_value *x, *labels, *logits, *loss, *update;
    weft_executor *executor;
} model;

static model model_new(const weft_allocator *allocator) {
    model m = {weft_graph_new_with(&(weft_graph_options){sizeof(weft_graph_options), allocator})};
    m.x = weft_input(m.g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 2));
    m.labels = weft_input(m.g, "labels", WEFT_I32, WEFT_SHAPE(WEFT_ANY));
    weft_value *h = weft_nn_layer_norm(m.g, "norm", weft_nn_linear(m.g, "fc", m.x, 16, NULL), NULL);
    m.logits = weft_nn_linear(m.g, "head", weft_gelu(m.g, h), 10, NULL);
    m.loss = weft_cross_entropy(m.g, m.logits, m.labels, NULL);
    m.update = weft_adamw(m.g, m.loss, NULL);
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.device = test_device();
    m.executor = weft_executor_new(m.g, &options);
    return m;
}

static void model_free(const model *m) {
    weft_executor_free(m->executor);
    weft_graph_free(m->g);
}

static weft_plan *training_plan(const model *m) {
    return weft_compile(m->executor, WEFT_TRAIN, WEFT_VALUES(m->loss, m->update), NULL);
}

static weft_status run_batch(const model *m, weft_plan *plan, int64_t rows) {
    return test_run(plan, FEEDS({m->x, test_random(WEFT_F32, WEFT_SHAPE(rows, 2), -1, 1, 1)},
                                {m->labels, test_random(WEFT_I32, WEFT_SHAPE(rows), 0, 10, 2)}));
}

TEST(shapes_seen_before_allocate_nothing_and_the_cache_is_bounded) {
    test_allocator *counter = test_allocator_new();
    const model m = model_new(&counter->allocator);
    weft_plan *plan = training_plan(&m);
    long calls = 0, live = 0;
    for (int round = 0; round < 6; round++) {
        calls = round == 3 ? counter->calls : calls;
        ASSERT_OK(run_batch(&m, plan, 5));
        ASSERT_OK(run_batch(&m, plan, 12));
        ASSERT_OK(run_batch(&m, plan, 0));
    }
    ck_assert_int_eq(counter->calls, calls);
    for (int rows = 60; rows > 13; rows--) {
        ASSERT_OK(run_batch(&m, plan, rows));
        live = rows == 40 ? counter->live : live;
    }
    ck_assert_int_le(counter->live, live);
    model_free(&m);
    ck_assert_int_eq(counter->live, 0);
}

TEST(the_report_comes_before_the_arena) {
    test_allocator *counter = test_allocator_new();
    const model m = model_new(&counter->allocator);
    weft_plan *plan = training_plan(&m);
    weft_report report = WEFT_REPORT_DEFAULTS;
    ASSERT_FAILS(weft_plan_report(plan, &report), WEFT_ERROR_STATE, "input x has not been fed");
    ASSERT_OK(weft_feed_shape(plan, m.x, WEFT_SHAPE(10000000, 2)));
    ASSERT_OK(weft_feed_shape(plan, m.labels, WEFT_SHAPE(10000000)));
    ASSERT_OK(weft_plan_report(plan, &report));
    ck_assert_uint_ge(report.arena_bytes, report.peak_live_bytes);
    ck_assert_uint_gt(report.peak_live_bytes, 640000000);
    ck_assert_uint_lt(report.arena_bytes, report.unshared_bytes);
    ck_assert_uint_eq(report.feed_bytes, 120000000);
    ck_assert_uint_lt(counter->largest, 10000000);
    ASSERT_FAILS(weft_run(plan), WEFT_ERROR_STATE, "not been fed");
    model_free(&m);
}

TEST(bad_feeds_and_fetches_name_the_cause_and_lose_nothing) {
    const model m = model_new(NULL);
    weft_plan *plan = weft_compile(m.executor, WEFT_INFER, WEFT_VALUES(m.logits), NULL);
    const weft_tensor scores = test_zeros(WEFT_F32, WEFT_SHAPE(1, 10));
    ASSERT_FAILS(weft_run(plan), WEFT_ERROR_STATE, "input x has not been fed");
    ASSERT_FAILS(weft_fetch(plan, m.logits, scores), WEFT_ERROR_STATE, "no result");
    ASSERT_OK(test_run(plan, FEEDS({m.x, ROW(1, 2)})));
    const weft_tensor expected = test_fetch(plan, m.logits);

    ASSERT_FAILS(weft_feed(plan, m.x, test_zeros(WEFT_F32, WEFT_SHAPE(4, 3))), WEFT_ERROR_SHAPE,
                 "x (input): it has shape [?, 2], but the tensor has [4, 3]");
    ASSERT_FAILS(weft_feed(plan, m.x, test_zeros(WEFT_F64, WEFT_SHAPE(4, 2))), WEFT_ERROR_DTYPE,
                 "it is f32, but the tensor is f64");
    ASSERT_FAILS(weft_feed(plan, m.x, WEFT_TENSOR((float *)NULL, 1, 2)), WEFT_ERROR_ARGUMENT,
                 "NULL");
    ASSERT_FAILS(weft_feed(plan, m.logits, scores), WEFT_ERROR_ARGUMENT, "not an input");
    ASSERT_FAILS(weft_fetch(plan, m.loss, scores), WEFT_ERROR_ARGUMENT, "not among");
    ASSERT_FAILS(weft_fetch(plan, m.logits, ROW(0)), WEFT_ERROR_SHAPE, "[1, 10]");
    ASSERT_FAILS(weft_fetch(plan, m.logits, WEFT_TENSOR((const float *)scores.data, 1, 10)),
                 WEFT_ERROR_ARGUMENT, "read-only");
    ASSERT_OK(weft_run(plan));
    ASSERT_SAME_BITS(test_fetch(plan, m.logits), expected);
    model_free(&m);
}

TEST(a_run_that_fails_changes_no_variable) {
    const model m = model_new(NULL);
    weft_plan *plan = training_plan(&m);
    ASSERT_OK(run_batch(&m, plan, 4));
    const weft_values variables = weft_graph_variables(m.g);
    weft_tensor *before = test_allocate(variables.count, sizeof *before);
    for (size_t i = 0; i < variables.count; i++)
        before[i] = test_variable(m.executor, variables.items[i]);
    ASSERT_FAILS(test_run(plan, FEEDS({m.labels, TENSOR_OF(WEFT_I32, WEFT_SHAPE(4), 0, 1, 12, 3)})),
                 WEFT_ERROR_DATA, "label 12 at position 2 is outside [0, 10)");
    ASSERT_FAILS(test_run(plan, FEEDS({m.labels, test_zeros(WEFT_I32, WEFT_SHAPE(5))})),
                 WEFT_ERROR_SHAPE, "[5]");
    for (size_t i = 0; i < variables.count; i++)
        ASSERT_SAME_BITS(test_variable(m.executor, variables.items[i]), before[i]);
    ASSERT_OK(run_batch(&m, plan, 4));
    model_free(&m);
}

TEST(inference_follows_the_weights_as_they_train) {
    const model m = model_new(NULL);
    weft_value *weight = weft_find(m.g, "head.weight");
    weft_value *folded = weft_mul(m.g, m.x, weft_sum(m.g, weft_exp(m.g, weight), NULL));
    weft_plan *train = training_plan(&m);
    weft_plan *infer = weft_compile(m.executor, WEFT_INFER, WEFT_VALUES(folded), NULL);
    for (int step = 0; step < 4; step++) {
        ASSERT_OK(step == 2 ? weft_write_variable(m.executor, weight,
                                                  test_zeros(WEFT_F32, WEFT_SHAPE(10, 16)))
                            : run_batch(&m, train, 4));
        const weft_tensor now = test_variable(m.executor, weight);
        double sum = 0;
        for (int i = 0; i < 160; i++)
            sum += exp(test_at(now, i));
        for (int again = 0; again < 3; again++) {
            ASSERT_OK(test_run(infer, FEEDS({m.x, ROW(1, again)})));
            ASSERT_ELEMENTS(test_fetch(infer, folded), 1e-6, sum, again * sum);
        }
    }
    model_free(&m);
}

TEST(every_read_sees_the_variables_before_the_run) {
    weft_graph *g = weft_graph_new();
    weft_value *a = weft_parameter(g, "a", WEFT_F32, WEFT_SHAPE(2), weft_init_fill(1));
    weft_value *b = weft_parameter(g, "b", WEFT_F32, WEFT_SHAPE(2), weft_init_fill(2));
    weft_value *swap = weft_group(g, WEFT_VALUES(weft_assign(g, a, b), weft_assign(g, b, a)));
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(swap, a), NULL);
    for (int run = 0; run < 3; run++) {
        ASSERT_OK(test_run(plan, NULL));
        ASSERT_ELEMENTS(test_fetch(plan, a), 0, 1 + run % 2);
        ASSERT_ELEMENTS(test_variable(executor, a), 0, 2 - run % 2);
        ASSERT_ELEMENTS(test_variable(executor, b), 0, 1 + run % 2);
    }
    weft_executor_free(executor);
    weft_graph_free(g);
}

static weft_tensor first_value(const char *other, uint64_t seed) {
    weft_graph *g = weft_graph_new();
    weft_parameter(g, other, WEFT_F32, WEFT_SHAPE((int64_t)strlen(other)), weft_init_normal(0, 1));
    weft_value *w = weft_parameter(g, "w", WEFT_F32, WEFT_SHAPE(9), weft_init_normal(0, 1));
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.seed = seed;
    weft_executor *executor = test_executor(g, &options);
    const weft_tensor value = test_variable(executor, w);
    weft_executor_free(executor);
    weft_graph_free(g);
    return value;
}

TEST(a_first_value_depends_on_the_seed_and_the_name_alone) {
    ASSERT_SAME_BITS(first_value("a", 1), first_value("another", 1));
    ck_assert(test_at(first_value("a", 1), 0) != test_at(first_value("a", 2), 0));
}

TEST(bound_memory_is_used_as_it_is_and_never_as_scratch) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY));
    weft_value *y = weft_neg(g, weft_relu(g, x)), *z = weft_add_scalar(g, y, 1);
    weft_executor *executor = weft_executor_new(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y, z), NULL);
    float in[] = {-1, 9, 2, 9}, out[2];
    weft_tensor every_other = WEFT_TENSOR(in, 2), view;
    every_other.strides[0] = 2;
    ASSERT_OK(weft_bind(plan, x, every_other));
    ASSERT_OK(weft_bind(plan, y, WEFT_TENSOR(out, 2)));
    in[2] = 3;
    ASSERT_OK(weft_run(plan));
    ASSERT_ELEMENTS(WEFT_TENSOR(in, 4), 0, -1, 9, 3, 9);
    ASSERT_ELEMENTS(WEFT_TENSOR(out, 2), 0, 0, -3);
    ASSERT_OK(weft_result(plan, y, &view));
    ck_assert_ptr_eq(view.data, out);

    ASSERT_OK(weft_result(plan, z, &view));
    ASSERT_FAILS(weft_bind(plan, x, view), WEFT_ERROR_ARGUMENT, "feed it instead");
    ASSERT_OK(weft_bind(plan, y, WEFT_TENSOR(in + 1, 2)));
    ASSERT_FAILS(weft_fetch(plan, y, WEFT_TENSOR(out, 2)), WEFT_ERROR_STATE, "no longer bound");
    ASSERT_FAILS(weft_run(plan), WEFT_ERROR_ARGUMENT, "overlaps");
    ASSERT_OK(weft_bind(plan, y, WEFT_TENSOR(out, 1)));
    ASSERT_FAILS(weft_run(plan), WEFT_ERROR_SHAPE, "has shape [2], but the tensor has [1]");
    ASSERT_OK(weft_unbind(plan, y));
    ASSERT_OK(weft_run(plan));
    ASSERT_ELEMENTS(test_fetch(plan, z), 0, 1, -2);
    ASSERT_OK(weft_unbind(plan, x));
    ASSERT_FAILS(weft_run(plan), WEFT_ERROR_STATE, "not been fed");
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(subnormals_are_zero_on_every_thread_and_the_callers_state_survives) {
    weft_graph *g = weft_graph_new();
    weft_value *w = weft_parameter(g, "w", WEFT_F32, WEFT_SHAPE(1 << 18), weft_init_fill(1e-40));
    weft_value *y = weft_mul_scalar(g, w, 1e30);
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.threads = 3;
    weft_executor *executor = weft_executor_new(g, &options);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y), NULL);
    ck_assert(test_at(test_variable(executor, w), 0) > 0);
    ck_assert_int_eq(fesetround(FE_UPWARD) | feclearexcept(FE_ALL_EXCEPT), 0);
    for (int run = 0; run < 20; run++)
        ck_assert_int_eq(weft_run(plan), WEFT_OK);
    ck_assert_int_eq(fetestexcept(FE_ALL_EXCEPT), 0);
    volatile float small = 1e-40F, one = 1;
    ck_assert(small * one > 0 && one + small > 1);
    ck_assert_int_eq(fesetround(FE_TONEAREST), 0);
    ASSERT_ELEMENTS(test_fetch(plan, y), 0, 0);
    weft_executor_free(executor);
    weft_graph_free(g);
}

static uint64_t signature_of(bool has_more, double factor, weft_mode mode, int64_t rows) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY));
    if (has_more)
        weft_exp(g, x);
    weft_executor *executor = weft_executor_new(g, NULL);
    weft_plan *plan =
        weft_compile(executor, mode, WEFT_VALUES(weft_mul_scalar(g, x, factor)), NULL);
    uint64_t signature;
    ASSERT_OK(weft_feed_shape(plan, x, WEFT_SHAPE(rows)));
    ASSERT_OK(weft_plan_signature(plan, &signature));
    weft_executor_free(executor);
    weft_graph_free(g);
    return signature;
}

TEST(the_signature_covers_structure_mode_and_shapes) {
    const uint64_t usual = signature_of(false, 2, WEFT_INFER, 4);
    ck_assert_uint_eq(signature_of(true, 2, WEFT_INFER, 4), usual);
    ck_assert_uint_ne(signature_of(false, 3, WEFT_INFER, 4), usual);
    ck_assert_uint_ne(signature_of(false, 2, WEFT_TRAIN, 4), usual);
    ck_assert_uint_ne(signature_of(false, 2, WEFT_INFER, 5), usual);
}

TEST(a_name_that_was_not_found_is_not_blamed_on_an_older_failure) {
    const model m = model_new(NULL);
    weft_plan *plan = training_plan(&m);
    weft_value *misspelt = weft_find(m.g, "head.wieght");
    ASSERT_FAILS(weft_run(plan), WEFT_ERROR_STATE, "not been fed");
    ASSERT_FAILS(weft_feed(plan, misspelt, ROW(1, 2)), WEFT_ERROR_ARGUMENT, "the value is NULL");
    ASSERT_FAILS(weft_read_variable(m.executor, misspelt, ROW(0)), WEFT_ERROR_ARGUMENT,
                 "the variable is NULL");
    weft_value *failed = weft_add(m.g, m.x, m.logits);
    ASSERT_FAILS(weft_run(plan), WEFT_ERROR_STATE, "not been fed");
    ASSERT_FAILS(weft_fetch(plan, failed, ROW(0)), WEFT_ERROR_SHAPE, "cannot broadcast");
    model_free(&m);
}

TEST(thousands_of_bound_outputs_are_checked_apart) {
    enum { COUNT = 20000 };
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(2));
    weft_value *wide = weft_input(g, "wide", WEFT_F32, WEFT_SHAPE(4));
    weft_value **outputs = test_allocate(COUNT, sizeof(weft_value *));
    outputs[0] = weft_sum(g, wide, NULL);
    for (int i = 1; i < COUNT; i++)
        outputs[i] = weft_neg(g, i == 1 ? weft_sum(g, x, NULL) : outputs[i - 1]);
    weft_executor *executor = weft_executor_new(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, (weft_values){outputs, COUNT}, NULL);
    float in[] = {1, 2, 3, 4}, *out = test_allocate(COUNT, sizeof *out);
    ASSERT_OK(weft_bind(plan, wide, WEFT_TENSOR(in, 4)));
    ASSERT_OK(weft_bind(plan, x, WEFT_TENSOR(in + 1, 2))); /* inputs may overlap each other */
    weft_status status = WEFT_OK;
    for (int i = 0; i < COUNT && !status; i++)
        status = weft_bind(plan, outputs[i],
                           weft_tensor_view(out + i * 7 % COUNT, WEFT_F32, WEFT_SCALAR_SHAPE, 0));
    ASSERT_OK(status);
    ASSERT_OK(weft_run(plan));
    ck_assert(out[0] == 10 && out[7] == -5 && out[COUNT - 7] == -5);
    float *taken[] = {in, in + 3, out, out + COUNT / 2};
    for (int i = 0; i < 4; i++) {
        const weft_tensor overlapping = weft_tensor_view(taken[i], WEFT_F32, WEFT_SCALAR_SHAPE, 0);
        ASSERT_OK(weft_bind(plan, outputs[9], overlapping));
        ASSERT_FAILS(weft_run(plan), WEFT_ERROR_ARGUMENT, "overlaps");
    }
    weft_executor_free(executor);
    weft_graph_free(g);
}

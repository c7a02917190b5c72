/* The norm layers: their variables, and what each mode does with statistics. */
#include <stdio.h>

#include "support/fixtures.h"

#define Z -1.341635, -0.447212, 0.447212, 1.341635

static void assert_variables(weft_graph *g, const char *expected) {
    char names[256] = "";
    size_t length = 0;
    ASSERT_OK(weft_graph_status(g));
    const weft_values variables = weft_graph_variables(g);
    for (size_t i = 0; i < variables.count; i++)
        length += (size_t)snprintf(names + length, sizeof names - length, "%s%s", i ? " " : "",
                                   weft_value_name(variables.items[i]));
    ck_assert_str_eq(names, expected);
}

TEST(variables_are_those_of_pytorch) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_BF16, WEFT_SHAPE(WEFT_ANY, 6, 4));
    weft_nn_layer_norm(g, "l", x, NULL);
    weft_nn_rms_norm(g, "r", x, NULL);
    weft_nn_group_norm(g, "g", x, 2, NULL);
    weft_nn_instance_norm(g, "i", x, NULL);
    weft_nn_batch_norm(g, "b", x, NULL);
    assert_variables(g, "l.weight l.bias r.weight g.weight g.bias b.weight b.bias b.running_mean "
                        "b.running_var b.num_batches_tracked");
    weft_executor *executor = test_executor(g, NULL);
    ASSERT_CLOSE(test_variable(executor, weft_find(g, "l.weight")),
                 TENSOR_OF(WEFT_F32, WEFT_SHAPE(4), 1), 0);
    ASSERT_CLOSE(test_variable(executor, weft_find(g, "g.bias")),
                 TENSOR_OF(WEFT_F32, WEFT_SHAPE(6), 0), 0);
    ck_assert_int_eq(weft_value_dtype(weft_find(g, "l.weight")), WEFT_F32);
    ck_assert_int_eq(weft_value_role(weft_find(g, "b.running_var")), WEFT_BUFFER);
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(options_choose_the_variables) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F16, WEFT_SHAPE(WEFT_ANY, 6, 4));
    weft_norm_options options = WEFT_NORM_DEFAULTS;
    options.axes = 2;
    options.scale = options.running_statistics = options.channels_last = 1;
    options.bias = 0;
    options.parameter_dtype = WEFT_F16;
    weft_nn_layer_norm(g, "l", x, &options);
    weft_nn_instance_norm(g, "i", x, &options);
    assert_variables(g, "l.weight i.weight i.running_mean i.running_var i.num_batches_tracked");
    ck_assert_int_eq(weft_shape_count(weft_value_shape(weft_find(g, "l.weight"))), 24);
    ck_assert_int_eq(weft_shape_count(weft_value_shape(weft_find(g, "i.weight"))), 4);
    ck_assert_int_eq(weft_value_dtype(weft_find(g, "i.weight")), WEFT_F16);
    ck_assert_int_eq(weft_value_dtype(weft_find(g, "i.running_var")), WEFT_F32);
    weft_graph_free(g);
}

TEST(errors_name_the_layer) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(2, WEFT_ANY));
    ck_assert_ptr_null(weft_nn_layer_norm(g, "norm1", x, NULL));
    ASSERT_FAILS(weft_graph_status(g), WEFT_ERROR_SHAPE, "norm1 (norm): its weight would be [?]");
    weft_graph_free(g);

    g = weft_graph_new();
    x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(2, 6));
    ck_assert_ptr_null(weft_nn_group_norm(g, "norm2", x, 4, NULL));
    ASSERT_FAILS(weft_graph_status(g), WEFT_ERROR_SHAPE, "norm2 (norm): 4 groups");
    weft_graph_free(g);
}

/* One layer, "norm", with a plan for each mode. */
typedef struct model {
    weft_graph *graph;
    weft_value *x, *y;
    weft_executor *executor;
    weft_plan *plans[WEFT_INFER_CACHED + 1];
} model;

typedef weft_value *layer_builder(weft_graph *, const char *, weft_value *,
                                  const weft_norm_options *);

static model model_of(layer_builder *layer, weft_shape shape, const weft_norm_options *options) {
    model m = {.graph = weft_graph_new()};
    m.x = weft_input(m.graph, "x", WEFT_F32, shape);
    m.y = layer(m.graph, "norm", m.x, options);
    m.executor = test_executor(m.graph, NULL);
    for (weft_mode mode = WEFT_TRAIN; mode <= WEFT_INFER_CACHED; mode++)
        m.plans[mode] = weft_compile(m.executor, mode, WEFT_VALUES(m.y), NULL);
    return m;
}

static void free_model(const model *m) {
    weft_executor_free(m->executor);
    weft_graph_free(m->graph);
}

static weft_status try_on(const model *m, weft_mode mode, weft_tensor x) {
    return test_run(m->plans[mode], FEEDS({m->x, x}));
}

static weft_tensor run_on(const model *m, weft_mode mode, weft_tensor x) {
    ASSERT_OK(try_on(m, mode, x));
    return test_fetch(m->plans[mode], m->y);
}

static void assert_running(const model *m, double mean, double variance, double batches) {
    ASSERT_ELEMENTS(test_variable(m->executor, weft_find(m->graph, "norm.running_mean")), 1e-6,
                    mean);
    ASSERT_ELEMENTS(test_variable(m->executor, weft_find(m->graph, "norm.running_var")), 1e-6,
                    variance);
    ASSERT_ELEMENTS(test_variable(m->executor, weft_find(m->graph, "norm.num_batches_tracked")), 0,
                    batches);
}

#define COLUMN(...)                                                                                \
    TENSOR_OF(WEFT_F32, WEFT_SHAPE(WEFT_COUNT_OF(double, __VA_ARGS__), 1), __VA_ARGS__)
#define ROWS(count, ...) TENSOR_OF(WEFT_F32, WEFT_SHAPE(count, 4), __VA_ARGS__)

TEST(only_training_updates_running_statistics) {
    const model m = model_of(weft_nn_batch_norm, WEFT_SHAPE(WEFT_ANY, 1), NULL);
    ASSERT_ELEMENTS(run_on(&m, WEFT_TRAIN, COLUMN(1, 2, 3, 4)), 1e-6, Z);
    assert_running(&m, 0.25, 1.066667, 1);
    for (weft_mode mode = WEFT_INFER; mode <= WEFT_INFER_CACHED; mode++)
        ASSERT_ELEMENTS(run_on(&m, mode, COLUMN(5)), 1e-6, 4.75 / sqrt(1.066667 + 1e-5));
    assert_running(&m, 0.25, 1.066667, 1);
    free_model(&m);
}

TEST(running_statistics_can_be_a_plain_average) {
    weft_norm_options options = WEFT_NORM_DEFAULTS;
    options.momentum = WEFT_NORM_AVERAGE;
    const model m = model_of(weft_nn_batch_norm, WEFT_SHAPE(WEFT_ANY, 1), &options);
    run_on(&m, WEFT_TRAIN, COLUMN(1, 3));
    run_on(&m, WEFT_TRAIN, COLUMN(4, 8));
    assert_running(&m, 4, 5, 2);
    free_model(&m);
}

TEST(a_frozen_norm_keeps_its_statistics) {
    weft_norm_options options = WEFT_NORM_DEFAULTS;
    options.frozen = 1;
    const model m = model_of(weft_nn_batch_norm, WEFT_SHAPE(WEFT_ANY, 1), &options);
    ASSERT_ELEMENTS(run_on(&m, WEFT_TRAIN, COLUMN(2)), 1e-6, 2 / sqrt(1 + 1e-5));
    assert_running(&m, 0, 1, 0);
    free_model(&m);
}

TEST(an_empty_batch_changes_nothing) {
    const model m = model_of(weft_nn_batch_norm, WEFT_SHAPE(WEFT_ANY, 2, 3), NULL);
    const weft_tensor y = run_on(&m, WEFT_TRAIN, test_zeros(WEFT_F32, WEFT_SHAPE(0, 2, 3)));
    ck_assert_int_eq(weft_shape_count(y.shape), 0);
    assert_running(&m, 0, 1, 0);
    free_model(&m);
}

TEST(one_value_per_channel_cannot_train) {
    const model m = model_of(weft_nn_batch_norm, WEFT_SHAPE(WEFT_ANY, 2), NULL);
    ASSERT_FAILS(try_on(&m, WEFT_TRAIN, TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, 2), 5, 7)),
                 WEFT_ERROR_SHAPE, "[1, 2] has one value per channel");
    assert_running(&m, 0, 1, 0);
    free_model(&m);
}

TEST(cached_inference_reuses_the_last_training_statistics) {
    const model m = model_of(weft_nn_layer_norm, WEFT_SHAPE(WEFT_ANY, 4), NULL);
    const weft_tensor batch = test_random(WEFT_F32, WEFT_SHAPE(3, 4), 9999, 10001, 1);
    ASSERT_FAILS(try_on(&m, WEFT_INFER_CACHED, batch), WEFT_ERROR_STATE, "norm");
    run_on(&m, WEFT_INFER, batch);
    ASSERT_FAILS(try_on(&m, WEFT_INFER_CACHED, batch), WEFT_ERROR_STATE, "norm");

    const weft_tensor trained = run_on(&m, WEFT_TRAIN, batch);
    ASSERT_SAME_BITS(run_on(&m, WEFT_INFER_CACHED, batch), trained);
    ck_assert_int_ne(try_on(&m, WEFT_INFER_CACHED, ROWS(5, 0)), WEFT_OK);
    ASSERT_MESSAGE("norm");

    run_on(&m, WEFT_TRAIN, ROWS(5, 1, 2, 3, 4));
    ASSERT_ELEMENTS(run_on(&m, WEFT_INFER_CACHED, ROWS(5, 4)), 1e-6, 1.341635);
    free_model(&m);
}

TEST(an_inference_plan_can_save_statistics_for_reading) {
    model m = model_of(weft_nn_layer_norm, WEFT_SHAPE(WEFT_ANY, 4), NULL);
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.save_statistics = 1;
    m.plans[WEFT_INFER] = weft_compile(m.executor, WEFT_INFER, WEFT_VALUES(m.y), &options);
    run_on(&m, WEFT_INFER, ROWS(2, 1, 2, 3, 4, 7, 7, 7, 7));

    weft_value *mean = weft_norm_mean(m.graph, m.y), *variance = weft_norm_variance(m.graph, m.y);
    weft_plan *reader =
        weft_compile(m.executor, WEFT_INFER_CACHED, WEFT_VALUES(mean, variance), NULL);
    ASSERT_OK(test_run(reader, FEEDS({m.x, ROWS(2, 0)})));
    ASSERT_ELEMENTS(test_fetch(reader, mean), 1e-6, 2.5, 7);
    ASSERT_ELEMENTS(test_fetch(reader, variance), 1e-6, 1.25, 0);
    free_model(&m);
}

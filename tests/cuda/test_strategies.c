/* The paths that kernels take only at sizes which the op table lacks, against the CPU. */
#include <stdio.h>

#include "graph/graph.h"
#include "support/fixtures.h"

/* Each value's tensor after the last run. */
static const weft_tensor *run_on(const char *device, const weft_graph *graph, weft_values values,
                                 const test_feed *feeds, int runs) {
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.device = device;
    weft_plan_options guarded = WEFT_PLAN_DEFAULTS;
    guarded.guard_buffers = 1;
    guarded.check_finite = 1;
    weft_executor *executor = weft_executor_new(graph, &options);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, values, &guarded);
    for (int run = 0; run < runs; run++)
        ASSERT_OK(test_run(plan, feeds));
    const weft_tensor *results = test_fetch_all(plan, values);
    weft_executor_free(executor);
    return results;
}

/* A tolerance of 0 asks for the same bits. Frees the graph. */
static void compare_runs(weft_graph *graph, weft_values values, const test_feed *feeds, int runs,
                         double tolerance) {
    const weft_tensor *gpu = run_on("cuda:0", graph, values, feeds, runs);
    const weft_tensor *cpu = run_on("cpu", graph, values, feeds, runs);
    for (size_t i = 0; i < values.count; i++) {
        if (cpu[i].data && tolerance == 0)
            ASSERT_SAME_BITS(gpu[i], cpu[i]);
        else if (cpu[i].data)
            ASSERT_CLOSE(gpu[i], cpu[i], tolerance);
    }
    weft_graph_free(graph);
}

static void compare(weft_graph *graph, weft_values values, const test_feed *feeds,
                    double tolerance) {
    compare_runs(graph, values, feeds, 1, tolerance);
}

static test_feed random_input(weft_graph *graph, const char *name, weft_dtype dtype,
                              weft_shape shape, double low, double high) {
    return (test_feed){weft_input(graph, name, dtype, shape),
                       test_random(dtype, shape, low, high, weft_graph_inputs(graph).count)};
}

/* Whole numbers, so that sums are exact in any order, and rankings have ties. */
static test_feed whole_input(weft_graph *graph, const char *name, weft_dtype dtype,
                             weft_shape shape) {
    const test_feed feed = {weft_input(graph, name, dtype, shape), test_zeros(dtype, shape)};
    ASSERT_OK(weft_tensor_copy(feed.tensor, test_random(WEFT_I32, shape, -3, 4, (uint64_t)*name)));
    return feed;
}

static weft_value *value_of(test_feed feed) {
    return (weft_value *)feed.input;
}

static const weft_dtype narrow_floats[] = {WEFT_F32, WEFT_F16, WEFT_BF16};

REPEATED_TEST(packed_functions_take_every_broadcast, 3) {
    const weft_dtype dtype = narrow_floats[_i];
    weft_graph *g = weft_graph_new();
    const test_feed x = random_input(g, "x", dtype, WEFT_SHAPE(3, 5, 16), -4, 4);
    const test_feed row = random_input(g, "row", dtype, WEFT_SHAPE(16), 1, 2);
    const test_feed column = random_input(g, "column", dtype, WEFT_SHAPE(5, 1), -2, 2);
    weft_value *a = value_of(x), *b = value_of(row), *c = value_of(column), *gradients[6];
    weft_value *activations[] = {weft_relu(g, a), weft_sigmoid(g, a), weft_tanh(g, a),
                                 weft_gelu(g, a), weft_silu(g, a),    weft_gelu_tanh(g, a)};
    for (int i = 0; i < 6; i++)
        ASSERT_OK(weft_gradients_from(g, WEFT_VALUES(activations[i]),
                                      WEFT_VALUES(weft_mul_scalar(g, a, 0.25)), WEFT_VALUES(a),
                                      &gradients[i]));
    compare(g,
            WEFT_VALUES(weft_add(g, a, b), weft_sub(g, c, a), weft_mul(g, b, c), weft_div(g, a, b),
                        weft_add_scalar(g, a, 3), weft_neg(g, a), weft_square(g, a), weft_exp(g, a),
                        weft_cast(g, a, dtype == WEFT_F32 ? WEFT_BF16 : WEFT_F32), activations[0],
                        activations[1], activations[2], activations[3], activations[4],
                        activations[5], gradients[0], gradients[1], gradients[2], gradients[3],
                        gradients[4], gradients[5]),
            FEEDS(x, row, column), test_tolerance(dtype));
}

static const weft_shape long_lines[] = {{3, {2, 20011, 1}}, {3, {2, 9001, 3}}, {3, {1, 700, 70}}};

REPEATED_TEST(long_lines_are_reduced_and_scanned_in_parts, 6) {
    weft_graph *g = weft_graph_new();
    const test_feed x = whole_input(g, "x", _i % 2 ? WEFT_I32 : WEFT_F32, long_lines[_i / 2]);
    weft_value *sums = weft_cumsum(g, value_of(x), 1);
    compare(g,
            WEFT_VALUES(sums, weft_sum(g, value_of(x), WEFT_AXES(1)),
                        weft_max(g, sums, WEFT_AXES(1)), weft_min(g, sums, WEFT_AXES(1))),
            FEEDS(x), 0);
}

REPEATED_TEST(ranking_is_stable_whether_it_picks_or_merges, 8) {
    static const int64_t counts[] = {8, 9, 100, 601};
    weft_graph *g = weft_graph_new();
    const test_feed x = whole_input(g, "x", WEFT_F32, WEFT_SHAPE(2, 601, _i % 2 ? 3 : 1));
    weft_topk_options options = WEFT_TOPK_DEFAULTS;
    options.axis = 1;
    options.smallest = _i % 2;
    weft_value *positions = NULL;
    weft_topk(g, value_of(x), counts[_i / 2], &positions, &options);
    compare(g, WEFT_VALUES(positions), FEEDS(x), 0);
}

TEST(scattering_keeps_the_order_of_the_items) {
    weft_graph *g = weft_graph_new();
    const test_feed x = random_input(g, "x", WEFT_F32, WEFT_SHAPE(2, 7, 8), -1, 1);
    const test_feed items = random_input(g, "items", WEFT_F32, WEFT_SHAPE(2, 150, 8), -1, 1);
    const test_feed rows = random_input(g, "rows", WEFT_I32, WEFT_SHAPE(150), 0, 7);
    const test_feed places = random_input(g, "places", WEFT_I64, WEFT_SHAPE(2, 150, 8), 0, 7);
    compare(g,
            WEFT_VALUES(weft_index_select(g, value_of(x), 1, value_of(rows)),
                        weft_index_add(g, value_of(x), 1, value_of(rows), value_of(items)),
                        weft_scatter_add(g, value_of(x), 1, value_of(places), value_of(items)),
                        weft_scatter(g, value_of(x), 1, value_of(places), value_of(items))),
            FEEDS(x, items, rows, places), 0);
}

REPEATED_TEST(random_values_are_those_of_the_cpu, 8) {
    const weft_dtype dtype = _i / 2 < 3 ? narrow_floats[_i / 2] : WEFT_F64;
    weft_graph *g = weft_graph_new();
    const test_feed x = random_input(g, "x", dtype, WEFT_SHAPE(512), -1, 1);
    if (_i % 2)
        compare_runs(g, WEFT_VALUES(weft_random_normal_like(g, value_of(x), 1, 2)), FEEDS(x), 3,
                     test_tolerance(dtype));
    else
        compare_runs(g,
                     WEFT_VALUES(weft_dropout(g, value_of(x), 0.3),
                                 weft_random_uniform_like(g, value_of(x), -0.7, 2.2)),
                     FEEDS(x), 3, 0);
}

/* They fill several launches of the step and of the norm, and one of them several chunks. */
REPEATED_TEST(an_optimizer_takes_many_parameters, 2) {
    enum { PARAMETERS = 130 };
    weft_graph *g = weft_graph_new();
    weft_value *values[PARAMETERS + 1], *loss = weft_scalar(g, WEFT_F64, 0);
    for (int i = 0; i < PARAMETERS; i++) {
        char name[16];
        (void)snprintf(name, sizeof name, "w%d", i);
        values[i] = weft_parameter(g, name, i % 9 ? WEFT_F32 : WEFT_F64,
                                   WEFT_SHAPE(i == 60 ? 9000 : 1 + i % 5),
                                   (weft_initializer){WEFT_INIT_UNIFORM, .a = 0.5, .b = 1});
        weft_value *squares = weft_sum(g, weft_square(g, values[i]), NULL);
        loss = weft_add(g, loss, weft_cast(g, squares, WEFT_F64));
    }
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.max_gradient_norm = 1;
    weft_sgd_options sgd = WEFT_SGD_DEFAULTS;
    weft_lamb_options lamb = WEFT_LAMB_DEFAULTS;
    sgd.training = lamb.training = &training;
    sgd.learning_rate = 10;
    lamb.learning_rate = 0.1;
    values[PARAMETERS] = _i ? weft_lamb(g, loss, &lamb) : weft_sgd(g, loss, &sgd);
    compare_runs(g, (weft_values){values, PARAMETERS + 1}, NULL, 2, 1e-5);
}

/* The patches take 17.3 MiB, and the cut between two turns falls within a row of an image. */
TEST(a_large_convolution_takes_turns_in_its_workspace) {
    weft_graph *g = weft_graph_new();
    const test_feed x = whole_input(g, "x", WEFT_F64, WEFT_SHAPE(2, 4, 45, 45));
    const test_feed w = whole_input(g, "w", WEFT_F64, WEFT_SHAPE(1, 4, 13, 13));
    const test_feed dy = whole_input(g, "dy", WEFT_F64, WEFT_SHAPE(2, 1, 41, 41));
    weft_conv_options options = WEFT_CONV_DEFAULTS;
    options.padding[0] = options.padding[1] = 4;
    weft_value *y = weft_conv(g, value_of(x), value_of(w), NULL, &options), *gradients[2];
    ASSERT_OK(weft_gradients_from(g, WEFT_VALUES(y), WEFT_VALUES(value_of(dy)),
                                  WEFT_VALUES(value_of(x), value_of(w)), gradients));
    compare(g, WEFT_VALUES(y, gradients[0], gradients[1]), FEEDS(x, w, dy), 1e-11);
}

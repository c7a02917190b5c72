#include "support/fixtures.h"

/* An update that takes 1 off the parameter in each run. */
static weft_value *count_down(weft_graph *g, weft_value *parameter) {
    weft_sgd_options options = WEFT_SGD_DEFAULTS;
    options.learning_rate = 1;
    return weft_sgd(g, weft_sum(g, parameter, NULL), &options);
}

static weft_executor *run_times(weft_graph *g, weft_value *update, int runs) {
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(update), NULL);
    for (int run = 0; run < runs; run++)
        ASSERT_OK(test_run(plan, NULL));
    return executor;
}

TEST(it_sees_the_step_just_taken) {
    weft_graph *g = weft_graph_new();
    weft_value *w = weft_parameter(g, "net.w", WEFT_F32, WEFT_SHAPE(2), weft_init_fill(9));
    weft_value *target = weft_parameter(g, "target.w", WEFT_F32, WEFT_SHAPE(2), weft_init_fill(5));
    weft_parameter(g, "network.w", WEFT_F32, WEFT_SHAPE(3), weft_init_fill(0));
    weft_value *update = weft_moving_average(g, count_down(g, w), "net", "target", 0.5);
    weft_executor *executor = run_times(g, update, 3);
    ASSERT_ELEMENTS(test_variable(executor, w), 0, 6);
    ASSERT_ELEMENTS(test_variable(executor, target), 0, ((8.0 + 7) / 2 + 6) / 2);
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(buffers_are_averaged_and_counts_copied) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 1), 9, 11));
    weft_value *step = count_down(g, weft_nn_batch_norm(g, "norm", x, NULL));
    weft_variable(g, "mask", WEFT_BUFFER, WEFT_F32, WEFT_SHAPE(1), weft_init_fill(-INFINITY));
    weft_executor *executor = run_times(g, weft_moving_average(g, step, "", "mean", 0.75), 2);
    ASSERT_ELEMENTS(test_variable(executor, weft_find(g, "norm.running_mean")), 1e-6, 1.9);
    ASSERT_ELEMENTS(test_variable(executor, weft_find(g, "mean.norm.running_mean")), 1e-6, 1.225);
    ASSERT_ELEMENTS(test_variable(executor, weft_find(g, "mean.norm.num_batches_tracked")), 0, 2);
    ASSERT_ELEMENTS(test_variable(executor, weft_find(g, "mean.mask")), 0, -INFINITY);
    ck_assert_ptr_null(weft_find(g, "mean.optimizer.step"));
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* Each change to the average is far below the spacing of bf16's numbers. */
TEST(a_half_type_does_not_stall) {
    weft_graph *g = weft_graph_new();
    weft_value *w = weft_parameter(g, "w", WEFT_BF16, WEFT_SHAPE(1), weft_init_fill(201));
    weft_executor *executor =
        run_times(g, weft_moving_average(g, count_down(g, w), "", "mean", 0.99), 30);
    double expected = 200;
    for (int run = 1; run < 30; run++)
        expected = 0.99 * expected + 0.01 * (200 - run);
    ASSERT_ELEMENTS(test_variable(executor, weft_find(g, "mean.w")), 0, round(expected));
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* The weight moves in the second and the fourth run, from 9 to 8 and to 7. */
TEST(runs_that_only_accumulate_move_no_average) {
    weft_graph *g = weft_graph_new();
    weft_value *w = weft_parameter(g, "w", WEFT_F32, WEFT_SHAPE(1), weft_init_fill(9));
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.accumulation_steps = 2;
    weft_value *step = weft_sgd(g, weft_sum(g, w, NULL),
                                &(weft_sgd_options){sizeof(weft_sgd_options), &training, 1});
    weft_executor *executor = run_times(g, weft_moving_average(g, step, "", "mean", 0.5), 5);
    ASSERT_ELEMENTS(test_variable(executor, weft_find(g, "mean.w")), 0, 7.5);
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(skipped_steps_move_no_average) {
    static const struct {
        double slope, weight, average;
    } runs[] = {{1, 1, 8}, {1, 1, 7.5}, {INFINITY, 1, 7.5}, {1, 0, 7.5}, {1, 1, 6.75}};
    weft_graph *g = weft_graph_new();
    weft_value *w = weft_parameter(g, "w", WEFT_F32, WEFT_SCALAR_SHAPE, weft_init_fill(9));
    weft_value *slope = weft_input(g, "slope", WEFT_F32, WEFT_SCALAR_SHAPE);
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.loss_scaling = &(weft_loss_scaling)WEFT_LOSS_SCALING_DEFAULTS;
    training.batch_weight = weft_input(g, "weight", WEFT_F32, WEFT_SCALAR_SHAPE);
    weft_value *step = weft_sgd(g, weft_mul(g, w, slope),
                                &(weft_sgd_options){sizeof(weft_sgd_options), &training, 1});
    weft_value *update = weft_moving_average(g, weft_group(g, WEFT_VALUES(step)), "", "mean", 0.5);
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(update), NULL);
    for (size_t i = 0; i < sizeof runs / sizeof *runs; i++) {
        const weft_tensor weight = TENSOR_OF(WEFT_F32, WEFT_SCALAR_SHAPE, runs[i].weight);
        ASSERT_OK(test_run(plan, FEEDS({slope, TENSOR_OF(WEFT_F32, weight.shape, runs[i].slope)},
                                       {training.batch_weight, weight})));
        ASSERT_ELEMENTS(test_variable(executor, weft_find(g, "mean.w")), 0, runs[i].average);
    }
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(a_weight_that_both_scopes_have_is_left_alone) {
    weft_graph *g = weft_graph_new();
    weft_value *w = weft_parameter(g, "net.encoder", WEFT_F32, WEFT_SHAPE(1), weft_init_fill(9));
    weft_name(g, w, "target.encoder");
    weft_name(g, weft_parameter(g, "elsewhere", WEFT_F32, WEFT_SHAPE(1), weft_init_fill(2)),
              "net.decay");
    weft_executor *executor =
        run_times(g, weft_moving_average(g, count_down(g, w), "net", "target", 0.5), 3);
    ASSERT_ELEMENTS(test_variable(executor, w), 0, 6);
    ASSERT_ELEMENTS(test_variable(executor, weft_find(g, "target.decay")), 0, 2);
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(a_half_type_goes_on_from_what_was_written_to_it) {
    weft_graph *g = weft_graph_new();
    weft_parameter(g, "w", WEFT_BF16, WEFT_SHAPE(1), weft_init_fill(8));
    weft_value *update = weft_moving_average(g, NULL, "", "mean", 0.5);
    weft_value *mean = weft_find(g, "mean.w");
    weft_executor *executor = run_times(g, update, 1);
    ASSERT_OK(weft_write_variable(executor, mean, TENSOR_OF(WEFT_BF16, WEFT_SHAPE(1), 2)));
    ASSERT_OK(test_run(weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(update), NULL), NULL));
    ASSERT_ELEMENTS(test_variable(executor, mean), 0, 5);
    weft_executor_free(executor);
    weft_graph_free(g);
}

static const struct {
    const char *from, *to;
    double decay;
    weft_status status;
    const char *message;
} refusals[] = {
    {"net", "target", 1.5, WEFT_ERROR_ARGUMENT, "the decay must be from 0 to 1"},
    {"net", "", 0.5, WEFT_ERROR_ARGUMENT, "two scopes"},
    {"ne", "target", 0.5, WEFT_ERROR_ARGUMENT, "the scope \"ne\" has no parameter"},
    {"net", "net", 0.5, WEFT_ERROR_ARGUMENT, "outside \"net\""},
    {"net", "wide", 0.5, WEFT_ERROR_SHAPE, "wide.w"},
};

REPEATED_TEST(mistakes_are_named, sizeof refusals / sizeof *refusals) {
    weft_graph *g = weft_graph_new();
    weft_parameter(g, "net.w", WEFT_F32, WEFT_SHAPE(2), weft_init_fill(0));
    weft_parameter(g, "wide.w", WEFT_F32, WEFT_SHAPE(3), weft_init_fill(0));
    ck_assert_ptr_null(
        weft_moving_average(g, NULL, refusals[_i].from, refusals[_i].to, refusals[_i].decay));
    ASSERT_FAILS(weft_graph_status(g), refusals[_i].status, refusals[_i].message);
    weft_graph_free(g);
}

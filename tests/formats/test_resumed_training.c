#include "support/fixtures.h"

enum { RUNS = 12 };

/* Has every kind of training state: moments, master weights, accumulators, a loss scale that
 * overflows at first, a plateau and dropout. */
static weft_value *build_training(weft_graph *g) {
    weft_value *w = weft_parameter(g, "w", WEFT_F16, WEFT_SHAPE(40),
                                   (weft_initializer){WEFT_INIT_UNIFORM, .a = -1, .b = 1});
    weft_value *loss =
        weft_cross_entropy(g, weft_dropout(g, w, 0.2), weft_scalar(g, WEFT_I32, 3), NULL);
    weft_schedule schedule = WEFT_SCHEDULE_DEFAULTS;
    schedule.kind = WEFT_SCHEDULE_PLATEAU;
    schedule.warmup_steps = 3;
    schedule.patience = 3;
    schedule.gamma = 0.5;
    weft_loss_scaling scaling = WEFT_LOSS_SCALING_DEFAULTS;
    scaling.growth_interval = 2;
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.schedule = &schedule;
    training.loss_scaling = &scaling;
    training.accumulation_steps = 2;
    weft_adamw_options adamw = WEFT_ADAMW_DEFAULTS;
    adamw.training = &training;
    return weft_adamw(g, loss, &adamw);
}

static void train(weft_executor *executor, weft_plan *plan, const weft_value *update, int runs) {
    for (int run = 0; run < runs; run++) {
        ASSERT_OK(weft_run(plan));
        ASSERT_OK(weft_report_metric(executor, update, 1));
    }
}

static void assert_same_variables(weft_graph *g, weft_executor *a, weft_executor *b) {
    const weft_values variables = weft_graph_variables(g);
    for (size_t i = 0; i < variables.count; i++)
        ASSERT_SAME_BITS(test_variable(a, variables.items[i]),
                         test_variable(b, variables.items[i]));
}

REPEATED_TEST(a_checkpoint_moves_to_the_cpu_and_back, 2) {
    weft_graph *g = weft_graph_new();
    weft_value *update = build_training(g);
    weft_executor *executors[] = {test_executor(g, NULL), weft_executor_new(g, NULL)};
    weft_executor *from = executors[_i], *to = executors[!_i];
    train(from, weft_compile(from, WEFT_TRAIN, WEFT_VALUES(update), NULL), update, RUNS - 1);
    ASSERT_OK(weft_save(from, test_path("state.safetensors"), NULL));
    ASSERT_BUILT(weft_compile(to, WEFT_TRAIN, WEFT_VALUES(update), NULL));
    ASSERT_OK(weft_load(to, test_path("state.safetensors"), NULL));
    assert_same_variables(g, to, from);
    weft_executor_free(to);
    weft_executor_free(from);
    weft_graph_free(g);
}

REPEATED_TEST(a_checkpoint_after_any_run_resumes_bit_for_bit, RUNS) {
    weft_graph *g = weft_graph_new();
    weft_value *update = build_training(g);
    weft_executor_options other_seed = WEFT_EXECUTOR_DEFAULTS;
    other_seed.seed = 1;
    weft_executor *whole = test_executor(g, NULL), *resumed = test_executor(g, &other_seed);
    weft_plan *whole_plan = weft_compile(whole, WEFT_TRAIN, WEFT_VALUES(update), NULL);
    weft_plan *resumed_plan = weft_compile(resumed, WEFT_TRAIN, WEFT_VALUES(update), NULL);
    ASSERT_OK(weft_set_learning_rate(whole, update, 0.02));
    train(whole, whole_plan, update, _i);
    ASSERT_OK(weft_save(whole, test_path("state.safetensors"), NULL));
    ASSERT_OK(weft_load(resumed, test_path("state.safetensors"), NULL));
    train(whole, whole_plan, update, RUNS - _i);
    train(resumed, resumed_plan, update, RUNS - _i);

    assert_same_variables(g, resumed, whole);
    const double steps = test_at(test_variable(whole, weft_find(g, "optimizer.step")), 0);
    ck_assert(steps > 1 && 2 * steps < RUNS);
    weft_executor_free(resumed);
    weft_executor_free(whole);
    weft_graph_free(g);
}

/* What every optimizer can do, mostly shown on plain SGD. */
#include "support/fixtures.h"

/* One weight w, which starts at 1, and the loss w * slope. */
typedef struct line {
    weft_graph *graph;
    weft_value *w, *slope, *loss, *update;
    weft_executor *executor;
    weft_plan *plan;
} line;

static weft_value *parameter(weft_graph *g, const char *name, weft_dtype dtype, double first) {
    return weft_parameter(g, name, dtype, WEFT_SCALAR_SHAPE, (weft_initializer){.a = first});
}

static line new_line(weft_dtype dtype) {
    line l = {.graph = weft_graph_new()};
    l.w = parameter(l.graph, "w", dtype, 1);
    l.slope = weft_input(l.graph, "slope", WEFT_F32, WEFT_SCALAR_SHAPE);
    l.loss = weft_mul(l.graph, weft_cast(l.graph, l.w, WEFT_F32), l.slope);
    return l;
}

static weft_value *sgd(weft_graph *g, weft_value *loss, double rate,
                       const weft_training_options *training) {
    weft_sgd_options options = WEFT_SGD_DEFAULTS;
    options.learning_rate = rate;
    options.training = training;
    return weft_sgd(g, loss, &options);
}

static void start(line *l, weft_value *update) {
    l->update = update;
    l->executor = test_executor(l->graph, NULL);
    l->plan = weft_compile(l->executor, WEFT_TRAIN, WEFT_VALUES(update), NULL);
    ASSERT_BUILT(l->plan);
}

static double value_of(const line *l, const char *name) {
    return test_at(test_variable(l->executor, weft_find(l->graph, name)), 0);
}

/* Returns w after the step. */
static double step(const line *l, double slope) {
    ASSERT_OK(test_run(l->plan, FEEDS({l->slope, TENSOR_OF(WEFT_F32, WEFT_SCALAR_SHAPE, slope)})));
    return value_of(l, "w");
}

static weft_optimizer_state state_of(const line *l) {
    weft_optimizer_state state = WEFT_OPTIMIZER_STATE_DEFAULTS;
    ASSERT_OK(weft_read_optimizer(l->executor, l->update, &state));
    return state;
}

/* Goes on in a new executor that has nothing but the old one's variables. */
static void resume(line *l) {
    weft_executor *old = l->executor;
    start(l, l->update);
    const weft_values variables = weft_graph_variables(l->graph);
    for (size_t i = 0; i < variables.count; i++)
        ASSERT_OK(weft_write_variable(l->executor, variables.items[i],
                                      test_variable(old, variables.items[i])));
    weft_executor_free(old);
}

static void finish(const line *l) {
    weft_executor_free(l->executor);
    weft_graph_free(l->graph);
}

#define ASSERT_NEAR(actual, expected) ck_assert_double_eq_tol((actual), (expected), 1e-6)

TEST(adam_resumes_from_its_variables) {
    line l = new_line(WEFT_F32);
    weft_adam_options options = WEFT_ADAM_DEFAULTS;
    options.learning_rate = 0.1;
    start(&l, weft_adam(l.graph, l.loss, &options));
    ASSERT_NEAR(step(&l, 1), 0.9);
    ASSERT_NEAR(step(&l, -2), 0.936610);
    resume(&l);
    ASSERT_NEAR(step(&l, 3), 0.902286);
    ck_assert_int_eq(state_of(&l).steps, 3);
    ck_assert_int_eq(weft_value_role(weft_find(l.graph, "optimizer.w.exp_avg_sq")),
                     WEFT_TRAINING_STATE);
    finish(&l);
}

TEST(master_weights_keep_steps_that_bf16_would_lose) {
    line l = new_line(WEFT_BF16);
    start(&l, sgd(l.graph, l.loss, 0.001, NULL));
    ck_assert_double_eq(step(&l, 1), 1);
    resume(&l);
    step(&l, 1);
    step(&l, 1);
    ck_assert_double_eq(step(&l, 1), 0.99609375);
    ASSERT_NEAR(value_of(&l, "optimizer.w.master"), 0.996);

    ASSERT_OK(weft_write_variable(l.executor, l.w, TENSOR_OF(WEFT_BF16, WEFT_SCALAR_SHAPE, 3)));
    ck_assert_double_eq(step(&l, 1), 3);
    ASSERT_NEAR(value_of(&l, "optimizer.w.master"), 2.999);
    finish(&l);
}

TEST(the_rate_changes_between_runs) {
    line l = new_line(WEFT_F32);
    start(&l, sgd(l.graph, l.loss, 0.5, NULL));
    ASSERT_NEAR(step(&l, 1), 0.5);
    ASSERT_OK(weft_set_learning_rate(l.executor, l.update, 0.125));
    ASSERT_FAILS(weft_set_learning_rate(l.executor, l.update, NAN), WEFT_ERROR_ARGUMENT, "finite");
    ASSERT_FAILS(weft_set_learning_rate(l.executor, l.loss, 1), WEFT_ERROR_ARGUMENT,
                 "not the update of an optimizer");
    ASSERT_FAILS(weft_report_metric(l.executor, l.update, 1), WEFT_ERROR_ARGUMENT, "PLATEAU");
    ASSERT_NEAR(step(&l, 1), 0.375);
    finish(&l);
}

TEST(groups_frozen_and_unreached_parameters) {
    line l = new_line(WEFT_F32);
    weft_graph *g = l.graph;
    weft_value *fast = parameter(g, "fast", WEFT_F32, 1), *bias = parameter(g, "bias", WEFT_F32, 1);
    weft_value *frozen = parameter(g, "frozen", WEFT_F32, 1);
    parameter(g, "unreached", WEFT_F32, 1);
    weft_parameter_group groups[] = {WEFT_PARAMETER_GROUP_DEFAULTS, WEFT_PARAMETER_GROUP_DEFAULTS};
    groups[0].parameters = WEFT_VALUES(fast);
    groups[0].learning_rate_factor = 3;
    groups[1].parameters = WEFT_VALUES(bias, frozen);
    groups[1].weight_decay = 0;
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.groups = groups;
    training.group_count = 2;
    training.frozen = WEFT_VALUES(frozen);
    weft_adamw_options options = WEFT_ADAMW_DEFAULTS;
    options.training = &training;
    options.learning_rate = 0.1;
    options.weight_decay = 0.5;
    weft_value *loss = weft_add(g, weft_add(g, l.loss, fast), weft_add(g, bias, frozen));
    start(&l, weft_adamw(g, loss, &options));
    ASSERT_NEAR(step(&l, 1), 0.85);
    ASSERT_NEAR(value_of(&l, "fast"), 0.55);
    ASSERT_NEAR(value_of(&l, "bias"), 0.9);
    ck_assert_double_eq(value_of(&l, "frozen"), 1);
    ck_assert_double_eq(value_of(&l, "unreached"), 1);
    ck_assert_ptr_null(weft_find(g, "optimizer.unreached.exp_avg"));
    finish(&l);
}

TEST(two_optimizers_both_see_the_weights_from_before_the_run) {
    line l = new_line(WEFT_F32);
    weft_graph *g = l.graph;
    weft_value *v = parameter(g, "v", WEFT_F32, 2), *loss = weft_mul(g, l.loss, v);
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.parameters = WEFT_VALUES(l.w);
    weft_value *first = sgd(g, loss, 0.25, &training);
    training.parameters = WEFT_VALUES(v);
    start(&l, weft_group(g, WEFT_VALUES(first, sgd(g, loss, 0.5, &training))));
    ASSERT_NEAR(step(&l, 1), 0.5);
    ASSERT_NEAR(value_of(&l, "v"), 1.5);
    ASSERT_NEAR(value_of(&l, "optimizer_2.learning_rate"), 0.5);
    finish(&l);
}

TEST(a_gradient_may_be_another_parameter) {
    line l = new_line(WEFT_F32);
    weft_value *v = parameter(l.graph, "v", WEFT_F32, 2);
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.parameters = WEFT_VALUES(l.w, v);
    training.gradients = WEFT_VALUES(v, l.w);
    start(&l, sgd(l.graph, NULL, 0.25, &training));
    ASSERT_NEAR(step(&l, 0), 0.5);
    ASSERT_NEAR(value_of(&l, "v"), 1.75);
    finish(&l);
}

TEST(clipping_scales_all_gradients_together) {
    line l = new_line(WEFT_F32);
    weft_graph *g = l.graph;
    weft_value *other = weft_mul_scalar(g, parameter(g, "v", WEFT_F32, 1), 0.3);
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.max_gradient_norm = 0.4;
    start(&l, sgd(g, weft_add(g, l.loss, other), 0.5, &training));
    ASSERT_NEAR(step(&l, 0.1), 0.95); /* a norm of 0.32 is left alone */
    ASSERT_NEAR(step(&l, 0.4), 0.95 - 0.5 * 0.32);
    ASSERT_NEAR(value_of(&l, "v"), 1 - 0.5 * (0.3 + 0.24));
    ASSERT_NEAR(step(&l, 1e30), 0.79 - 0.5 * 0.4);
    finish(&l);
}

TEST(accumulation_clips_the_mean_and_resumes_halfway) {
    line l = new_line(WEFT_F32);
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.accumulation_steps = 3;
    training.max_gradient_norm = 2;
    start(&l, sgd(l.graph, l.loss, 0.1, &training));
    ck_assert_double_eq(step(&l, 9), 1);
    ck_assert_double_eq(step(&l, -7), 1);
    resume(&l);
    ASSERT_NEAR(step(&l, 1), 0.9);
    step(&l, 4);
    step(&l, 4);
    ASSERT_NEAR(step(&l, 4), 0.7);
    ck_assert_int_eq(state_of(&l).steps, 2);
    finish(&l);
}

/* With the loss w * cross_entropy and a rate of 1, w falls by the accumulated cross-entropy. */
REPEATED_TEST(unequal_batches_can_be_weighted_by_count, 2) {
    line l = new_line(WEFT_F32);
    weft_graph *g = l.graph;
    weft_value *logits = weft_input(g, "logits", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 2));
    weft_value *labels = weft_input(g, "labels", WEFT_I32, WEFT_SHAPE(WEFT_ANY));
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.accumulation_steps = 2;
    training.batch_weight = _i ? weft_count(g, labels, WEFT_I64, NULL) : NULL;
    start(&l, sgd(g, weft_mul(g, l.w, weft_cross_entropy(g, logits, labels, NULL)), 1, &training));
    ASSERT_OK(test_run(l.plan, FEEDS({logits, TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, 2), 0)},
                                     {labels, TENSOR_OF(WEFT_I32, WEFT_SHAPE(1), 0)})));
    /* A failed run is no part of the step. */
    ASSERT_FAILS(test_run(l.plan, FEEDS({labels, TENSOR_OF(WEFT_I32, WEFT_SHAPE(1), 12)})),
                 WEFT_ERROR_DATA, "12");
    ck_assert_double_eq(value_of(&l, "w"), 1);
    ASSERT_OK(test_run(l.plan, FEEDS({logits, TENSOR_OF(WEFT_F32, WEFT_SHAPE(3, 2), 0, 2)},
                                     {labels, TENSOR_OF(WEFT_I32, WEFT_SHAPE(3), 1)})));
    ASSERT_NEAR(1 - value_of(&l, "w"), _i ? 0.268483 : 0.410038);
    finish(&l);
}

TEST(a_step_with_no_weight_is_skipped) {
    line l = new_line(WEFT_F32);
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.accumulation_steps = 2;
    training.batch_weight = l.slope;
    start(&l, sgd(l.graph, l.loss, 0.1, &training));
    step(&l, 0);
    ck_assert_double_eq(step(&l, 0), 1);
    ck_assert_int_eq(state_of(&l).steps, 0);
    step(&l, 0);
    ASSERT_NEAR(step(&l, 2), 0.8);
    finish(&l);
}

TEST(loss_scaling_skips_overflows_and_saves_small_gradients) {
    line l = new_line(WEFT_F16);
    weft_loss_scaling scaling = WEFT_LOSS_SCALING_DEFAULTS;
    scaling.growth_interval = 2;
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.loss_scaling = &scaling;
    start(&l, sgd(l.graph, l.loss, 0x1p26, &training));
    ck_assert_double_eq(step(&l, 1), 1); /* 65536 is infinite in f16 */
    ck_assert_double_eq(step(&l, NAN), 1);
    ck_assert_double_eq(state_of(&l).loss_scale, 16384);
    ck_assert_int_eq(state_of(&l).steps, 0);
    ck_assert_double_eq(step(&l, 0x1p-28), 0.75); /* which is 0 in f16 */
    resume(&l);
    ck_assert_double_eq(step(&l, 0x1p-28), 0.5);
    ck_assert_double_eq(state_of(&l).loss_scale, 32768);
    ck_assert_double_eq(step(&l, 0x1p-28), 0.25);
    finish(&l);
}

TEST(an_overflow_discards_the_whole_accumulated_step) {
    line l = new_line(WEFT_F16);
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.loss_scaling = &(weft_loss_scaling)WEFT_LOSS_SCALING_DEFAULTS;
    training.accumulation_steps = 2;
    training.max_gradient_norm = 0.25;
    start(&l, sgd(l.graph, l.loss, 1, &training));
    step(&l, 4);
    ck_assert_double_eq(step(&l, 0.125), 1);
    ck_assert_double_eq(state_of(&l).loss_scale, 32768);
    step(&l, 0.125);
    ck_assert_double_eq(step(&l, 0.125), 0.875);
    step(&l, 0.5);
    ck_assert_double_eq(step(&l, 0.5), 0.625);
    finish(&l);
}

static weft_status multiply_gradients(weft_gradient_transform *transform) {
    const double *factor = transform->user_data;
    if (!factor)
        return weft_op_fail(WEFT_ERROR_STATE, "no factor");
    for (size_t i = 0; i < transform->parameters.count; i++)
        transform->gradients[i] =
            weft_mul_scalar(transform->graph, transform->gradients[i], *factor);
    return WEFT_OK;
}

TEST(gradients_are_transformed_before_they_are_clipped) {
    line l = new_line(WEFT_F32);
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.transform_gradients = multiply_gradients;
    training.user_data = &(double){10};
    training.max_gradient_norm = 2;
    start(&l, sgd(l.graph, l.loss, 0.1, &training));
    ASSERT_NEAR(step(&l, 0.1), 0.9);
    ASSERT_NEAR(step(&l, 1), 0.7);
    finish(&l);
}

/* ---- Schedules ---- */

static const struct {
    weft_schedule schedule;
    double factors[8];
} schedules[] = {
    {{.warmup_steps = 4, .period = 1}, {0.25, 0.5, 0.75, 1, 1, 1, 1, 1}},
    {{.kind = WEFT_SCHEDULE_STEP, .period = 3, .gamma = 0.5}, {1, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25}},
    {{.kind = WEFT_SCHEDULE_EXPONENTIAL, .period = 2, .gamma = 0.25, .min_factor = 0.05},
     {1, 0.5, 0.25, 0.125, 0.0625, 0.05, 0.05, 0.05}},
    {{.kind = WEFT_SCHEDULE_COSINE,
      .warmup_steps = 2,
      .total_steps = 5,
      .period = 1,
      .min_factor = 0.2},
     {0.5, 1, 1, 0.8, 0.4, 0.2, 0.2, 0.2}},
};

static line scheduled_line(weft_schedule schedule) {
    line l = new_line(WEFT_F64);
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    schedule.size = sizeof schedule;
    training.schedule = &schedule;
    start(&l, sgd(l.graph, l.loss, 0.5, &training));
    return l;
}

static void assert_next_factor(line *l, double factor) {
    resume(l);
    ASSERT_NEAR(state_of(l).learning_rate, 0.5 * factor);
    const double before = value_of(l, "w");
    ASSERT_NEAR(before - step(l, 1), 0.5 * factor);
}

REPEATED_TEST(a_schedule_scales_each_step, sizeof schedules / sizeof *schedules) {
    line l = scheduled_line(schedules[_i].schedule);
    for (int i = 0; i < 8; i++)
        assert_next_factor(&l, schedules[_i].factors[i]);
    finish(&l);
}

REPEATED_TEST(a_plateau_cuts_the_rate, 2) {
    static const double metrics[] = {10, 8, 7.5, NAN, 9, 9, 9, 5, 5, 5, 5};
    static const double factors[] = {1, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25, 0.25, 0.2, 0.2};
    line l = scheduled_line((weft_schedule){.kind = WEFT_SCHEDULE_PLATEAU,
                                            .maximize = _i,
                                            .period = 1,
                                            .gamma = 0.5,
                                            .min_factor = 0.2,
                                            .patience = 1,
                                            .cooldown = 1,
                                            .threshold = 0.1});
    for (size_t i = 0; i < sizeof metrics / sizeof *metrics; i++) {
        ASSERT_OK(weft_report_metric(l.executor, l.update, _i ? -metrics[i] : metrics[i]));
        assert_next_factor(&l, factors[i]);
    }
    finish(&l);
}

/* ---- Mistakes ---- */

typedef struct mistake {
    weft_training_options training;
    weft_schedule schedule;
    weft_parameter_group group;
    weft_value *values[2];
    double rate;
} mistake;

/* Prepares mistake number `which`, and returns a part of its message. */
static const char *prepare_mistake(line *l, mistake *m, int which) {
    weft_training_options *training = &m->training;
    const weft_values once = {m->values, 1}, twice = {m->values, 2}, second = {m->values + 1, 1};
    switch (which) {
    case 0:
        m->rate = -1;
        return "sgd: learning_rate must be finite and not negative, not -1";
    case 1:
        training->parameters = twice;
        return "\"w\" is listed twice";
    case 2:
        training->parameters = (weft_values){&l->slope, 1};
        return "item 0 of the parameters is not a variable";
    case 3:
        training->frozen = once;
        return "no parameter to train";
    case 4:
        l->loss = l->slope;
        return "the loss depends on no parameter";
    case 5:
        training->parameters = training->gradients = once;
        return "a loss or gradients, not both";
    case 6:
        m->values[1] = weft_input(l->graph, "dw", WEFT_F32, WEFT_SHAPE(2));
        training->parameters = once;
        training->gradients = second;
        l->loss = NULL;
        return "\"w\" has the shape [], but its gradient has [2]";
    case 7:
        m->group.parameters = twice;
        return "\"w\" is in the groups twice";
    case 8:
        m->schedule.kind = WEFT_SCHEDULE_COSINE;
        return "total_steps, 0, must exceed its warmup_steps";
    case 9:
        training->accumulation_steps = 0;
        return "accumulation_steps must be finite and at least 1";
    case 10:
        training->transform_gradients = multiply_gradients;
        return "sgd: no factor";
    default:
        l->loss = NULL;
        return "the loss of an optimizer is NULL";
    }
}

REPEATED_TEST(a_mistake_is_named, 12) {
    line l = new_line(WEFT_F32);
    mistake m = {WEFT_TRAINING_DEFAULTS,
                 WEFT_SCHEDULE_DEFAULTS,
                 WEFT_PARAMETER_GROUP_DEFAULTS,
                 {l.w, l.w},
                 0.1};
    m.training.schedule = &m.schedule;
    m.training.groups = &m.group;
    m.training.group_count = 1;
    const char *message = prepare_mistake(&l, &m, _i);
    ck_assert_ptr_null(sgd(l.graph, l.loss, m.rate, &m.training));
    ck_assert_int_ne(weft_graph_status(l.graph), WEFT_OK);
    ASSERT_MESSAGE(message);
    finish(&l);
}

static weft_status build_with_everything(const weft_allocator *allocator, void *argument) {
    (void)argument;
    weft_graph *g =
        weft_graph_new_with(&(weft_graph_options){sizeof(weft_graph_options), allocator});
    weft_value *loss = weft_scalar(g, WEFT_F16, 0);
    for (char name[] = "a"; *name <= 'z'; ++*name)
        loss = weft_add(g, loss, weft_dropout(g, parameter(g, name, WEFT_F16, 1), 0.5));
    weft_schedule schedule = WEFT_SCHEDULE_DEFAULTS;
    schedule.kind = WEFT_SCHEDULE_PLATEAU;
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.schedule = &schedule;
    training.accumulation_steps = 2;
    training.loss_scaling = &(weft_loss_scaling)WEFT_LOSS_SCALING_DEFAULTS;
    const bool built = sgd(g, loss, 1, &training) && sgd(g, loss, 1, NULL);
    const weft_status status = built ? WEFT_OK : weft_last_status();
    weft_graph_free(g);
    return status;
}

TEST(building_survives_any_allocation_failing) {
    test_each_allocation_failing(build_with_everything, NULL);
}

/* The networks and optimizers of the golden checkpoints. Between them they have every kind of
 * state that an optimizer keeps. The rates are high, so that lost state shows in the weights. */
#include "golden/golden.h"

static weft_value *sgd(weft_graph *g, weft_value *loss) {
    weft_sgd_options options = WEFT_SGD_DEFAULTS;
    options.learning_rate = 0.1;
    return weft_sgd(g, loss, &options);
}

static weft_value *momentum_with(weft_graph *g, weft_value *loss,
                                 const weft_training_options *training) {
    weft_sgd_options options = WEFT_SGD_DEFAULTS;
    options.training = training;
    options.learning_rate = 0.1;
    options.momentum = 0.9;
    options.weight_decay = 0.01;
    return weft_sgd(g, loss, &options);
}

static weft_value *momentum(weft_graph *g, weft_value *loss) {
    return momentum_with(g, loss, NULL);
}

/* The checkpoint falls between the two runs of one step, and inside the warm-up. */
static weft_value *accumulated(weft_graph *g, weft_value *loss) {
    weft_schedule schedule = WEFT_SCHEDULE_DEFAULTS;
    schedule.kind = WEFT_SCHEDULE_COSINE;
    schedule.warmup_steps = 2;
    schedule.total_steps = 6;
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.schedule = &schedule;
    training.accumulation_steps = 2;
    training.max_gradient_norm = 0.25;
    return momentum_with(g, loss, &training);
}

static weft_value *plateau(weft_graph *g, weft_value *loss) {
    weft_schedule schedule = WEFT_SCHEDULE_DEFAULTS;
    schedule.kind = WEFT_SCHEDULE_PLATEAU;
    schedule.patience = 2;
    schedule.cooldown = 1;
    schedule.gamma = 0.5;
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.schedule = &schedule;
    return momentum_with(g, loss, &training);
}

/* The scale grows once before the checkpoint and again after it. */
static weft_value *scaled(weft_graph *g, weft_value *loss) {
    weft_loss_scaling scaling = WEFT_LOSS_SCALING_DEFAULTS;
    scaling.initial_scale = 64;
    scaling.growth_interval = 2;
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.loss_scaling = &scaling;
    return momentum_with(g, loss, &training);
}

static weft_value *adam(weft_graph *g, weft_value *loss) {
    weft_adam_options options = WEFT_ADAM_DEFAULTS;
    options.learning_rate = 0.05;
    return weft_adam(g, loss, &options);
}

static weft_value *amsgrad(weft_graph *g, weft_value *loss) {
    weft_adam_options options = WEFT_ADAM_DEFAULTS;
    options.learning_rate = 0.05;
    options.beta2 = 0.5;
    options.amsgrad = 1;
    return weft_adam(g, loss, &options);
}

static weft_value *adamw(weft_graph *g, weft_value *loss) {
    weft_adamw_options options = WEFT_ADAMW_DEFAULTS;
    options.learning_rate = 0.05;
    return weft_adamw(g, loss, &options);
}

static weft_value *adagrad(weft_graph *g, weft_value *loss) {
    weft_adagrad_options options = WEFT_ADAGRAD_DEFAULTS;
    options.learning_rate = 0.1;
    options.learning_rate_decay = 0.1;
    return weft_adagrad(g, loss, &options);
}

static weft_value *rmsprop(weft_graph *g, weft_value *loss) {
    weft_rmsprop_options options = WEFT_RMSPROP_DEFAULTS;
    options.momentum = 0.5;
    options.centered = 1;
    return weft_rmsprop(g, loss, &options);
}

static weft_value *lamb(weft_graph *g, weft_value *loss) {
    weft_lamb_options options = WEFT_LAMB_DEFAULTS;
    options.learning_rate = 0.05;
    return weft_lamb(g, loss, &options);
}

const golden_trainer golden_trainers[GOLDEN_TRAINER_COUNT] = {
    {"sgd", sgd},
    {"momentum", momentum},
    {"accumulated", accumulated},
    {"plateau", plateau},
    {"adam", adam},
    {"amsgrad", amsgrad},
    {"adamw", adamw},
    {"adagrad", adagrad},
    {"rmsprop", rmsprop},
    {"lamb", lamb},
    {"f64_parameters", adamw, .parameters = WEFT_F64},
    {"f16_parameters", momentum, .parameters = WEFT_F16},
    {"mixed_f16", scaled, .products = WEFT_F16},
    {"mixed_bf16", momentum, .products = WEFT_BF16},
};

golden_training golden_begin_training(const golden_trainer *trainer) {
    weft_graph *g = weft_graph_new();
    if (trainer->products)
        ASSERT_OK(weft_mixed_precision(g, trainer->products));
    const weft_dtype dtype = trainer->parameters ? trainer->parameters : WEFT_F32;
    weft_value *x = weft_input(g, "x", dtype, WEFT_SHAPE(4, 3));
    weft_value *labels = weft_input(g, "labels", WEFT_I32, WEFT_SHAPE(4));
    weft_value *h = weft_dropout(g, weft_tanh(g, weft_nn_batch_norm(g, "norm", x, NULL)), 0.25);
    weft_value *loss = weft_cross_entropy(g, weft_nn_linear(g, "head", h, 2, NULL), labels, NULL);

    golden_training training = {.graph = g, .update = trainer->optimize(g, loss)};
    training.reports_metric = trainer->optimize == plateau;
    training.executor = test_executor(g, NULL);
    training.plan = weft_compile(training.executor, WEFT_TRAIN, WEFT_VALUES(training.update), NULL);
    ASSERT_OK(weft_feed(training.plan, x,
                        TENSOR_OF(dtype, WEFT_SHAPE(4, 3), 1, -2, 0.5, 3, -1, 0.25, 2)));
    ASSERT_OK(weft_feed(training.plan, labels, TENSOR_OF(WEFT_I32, WEFT_SHAPE(4), 0, 1, 1, 0)));
    return training;
}

void golden_train(const golden_training *training, int steps) {
    for (int step = 0; step < steps; step++) {
        ASSERT_OK(weft_run(training->plan));
        if (training->reports_metric) /* The metric never improves, so the rate is cut. */
            ASSERT_OK(weft_report_metric(training->executor, training->update, 1));
    }
}

void golden_save_checkpoint(const golden_training *training, const char *path) {
    weft_save_options options = WEFT_SAVE_DEFAULTS;
    options.statistics = 1;
    ASSERT_OK(weft_save(training->executor, path, &options));
}

void golden_end_training(const golden_training *training) {
    weft_executor_free(training->executor);
    weft_graph_free(training->graph);
}

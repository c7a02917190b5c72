#include "dist/model.h"

static weft_value *norm(weft_graph *g, weft_communicator *c, recipe how, const char *name,
                        weft_value *x) {
    if (how.gives_gradients)
        return x;
    return c ? weft_nn_sync_batch_norm(g, c, name, x, NULL) : weft_nn_batch_norm(g, name, x, NULL);
}

static weft_value *optimizer(const model *m, weft_communicator *c, recipe how) {
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    weft_loss_scaling scaling = WEFT_LOSS_SCALING_DEFAULTS;
    scaling.initial_scale = how.loss_scale;
    scaling.growth_interval = 7;
    training.loss_scaling = how.loss_scale ? &scaling : NULL;
    training.max_gradient_norm = how.max_gradient_norm;
    training.accumulation_steps = how.accumulation_steps ? how.accumulation_steps : 1;
    if (how.gives_gradients) {
        const weft_values all = weft_graph_variables(m->g);
        weft_value **lists = test_allocate(2 * all.count, sizeof(weft_value *));
        memcpy(lists, all.items, all.count * sizeof(weft_value *));
        training.parameters = (weft_values){lists, all.count};
        training.gradients = (weft_values){lists + all.count, all.count};
        ASSERT_OK(weft_gradients(m->g, m->loss, training.parameters, lists + all.count));
    }
    if (c)
        ASSERT_OK(weft_data_parallel(m->g, c, m->x, &training));
    weft_sgd_options sgd = WEFT_SGD_DEFAULTS;
    sgd.training = &training;
    sgd.learning_rate = 0.05;
    sgd.momentum = 0.5;
    return weft_sgd(m->g, how.gives_gradients ? NULL : m->loss, &sgd);
}

model new_model(weft_communicator *c, recipe how) {
    weft_graph *g = weft_graph_new();
    model m = {g, weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 2, 4, 4)),
               weft_input(g, "labels", WEFT_I64, WEFT_SHAPE(WEFT_ANY))};
    weft_value *y = weft_nn_conv(g, "conv", m.x, 3, WEFT_SHAPE(3, 3), NULL);
    y = weft_flatten(g, weft_gelu(g, norm(g, c, how, "norm1", y)), 1, -1);
    y = weft_tanh(g, norm(g, c, how, "norm2", weft_nn_linear(g, "fc", y, 8, NULL)));
    m.hidden = weft_dropout(g, y, how.dropout);
    m.loss =
        weft_cross_entropy(g, weft_nn_linear(g, "head", m.hidden, CLASSES, NULL), m.labels, NULL);
    m.update = optimizer(&m, c, how);
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.threads = 1;
    options.seed = c ? (uint64_t)weft_communicator_rank(c) : 0;
    m.executor = c ? weft_distributed_executor_new(g, c, &options) : weft_executor_new(g, &options);
    m.plan =
        weft_compile(m.executor, WEFT_TRAIN, WEFT_VALUES(m.loss, m.hidden, m.update), how.plan);
    ASSERT_BUILT(m.plan);
    return m;
}

void free_model(const model *m) {
    weft_executor_free(m->executor);
    weft_graph_free(m->g);
}

weft_tensor images_of(int step) {
    return test_random(WEFT_F32, WEFT_SHAPE(BATCH, 2, 4, 4), -1, 2, 2 * (uint64_t)step);
}

weft_tensor labels_of(int step) {
    return test_random(WEFT_I64, WEFT_SHAPE(BATCH), 0, CLASSES, 2 * (uint64_t)step + 1);
}

void train_alone(const model *m, int begin, int end) {
    for (int step = begin; step < end; step++)
        ASSERT_OK(test_run(m->plan, FEEDS({m->x, images_of(step)}, {m->labels, labels_of(step)})));
}

void assert_same_variables(const model *m, const model *expected, double tolerance) {
    const weft_values variables = weft_graph_variables(expected->g);
    ck_assert_uint_eq(weft_graph_variables(m->g).count, variables.count);
    for (size_t i = 0; i < variables.count; i++) {
        const weft_value *own = weft_find(m->g, weft_value_name(variables.items[i]));
        ASSERT_CLOSE(test_variable(m->executor, own),
                     test_variable(expected->executor, variables.items[i]), tolerance);
    }
}

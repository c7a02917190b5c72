/* Usage: firmware_model FOLDER. This part runs on your computer. It trains a gesture classifier on
 * people who wear the band straight, and writes gestures.c and gestures.h for firmware.c. */
#include <stdio.h>

#include <weft/weft.h>

#include "sensor.h"

enum { BATCH = 20, STEPS = 200 };

typedef struct classifier {
    weft_value *windows, *labels, *scores, *loss;
} classifier;

/* GroupNorm, unlike BatchNorm, does the same for one window as for a batch of them. */
static weft_value *layer(weft_graph *g, const char *name, weft_value *x, int64_t channels) {
    weft_scope_begin(g, name);
    x = weft_nn_conv(g, "conv", x, channels, WEFT_SHAPE(5), NULL);
    x = weft_relu(g, weft_nn_group_norm(g, "norm", x, 1, NULL));
    weft_scope_end(g);
    return x;
}

static classifier build_classifier(weft_graph *g) {
    classifier c = {.windows =
                        weft_input(g, "window", WEFT_F32, WEFT_SHAPE(WEFT_ANY, AXES, SAMPLES)),
                    .labels = weft_input(g, "label", WEFT_I32, WEFT_SHAPE(WEFT_ANY))};
    weft_value *x = weft_max_pool(g, layer(g, "first", c.windows, 12), WEFT_SHAPE(2), NULL);
    x = weft_flatten(g, weft_global_avg_pool(g, layer(g, "second", x, 16), NULL), 1, -1);
    c.scores = weft_nn_linear(g, "head", x, GESTURES, NULL);
    c.loss = weft_cross_entropy(g, c.scores, c.labels, NULL);
    return c;
}

static bool pretrain(weft_graph *g, weft_executor *executor, const classifier *c) {
    weft_adamw_options adamw = WEFT_ADAMW_DEFAULTS;
    adamw.learning_rate = 0.01;
    weft_value *update = weft_adamw(g, c->loss, &adamw);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(c->loss, update), NULL);
    float windows[BATCH][AXES][SAMPLES];
    int32_t labels[BATCH];
    for (int step = 0; plan && step < STEPS; step++) {
        for (int i = 0; i < BATCH; i++) {
            labels[i] = i % GESTURES;
            record_gesture((wearer){.tilt = 0, .speed = 1}, labels[i], windows[i]);
        }
        if (weft_feed(plan, c->windows, WEFT_TENSOR(windows[0][0], BATCH, AXES, SAMPLES)) ||
            weft_feed(plan, c->labels, WEFT_TENSOR(labels, BATCH)) || weft_run(plan))
            return false;
    }
    return plan;
}

/* The device takes one window at a time, and trains with plain SGD, which needs no RAM for state.
 */
static bool generate(weft_graph *g, weft_executor *executor, const classifier *c,
                     const char *folder) {
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.max_gradient_norm = 1;
    weft_sgd_options sgd = WEFT_SGD_DEFAULTS;
    sgd.training = &training;
    sgd.learning_rate = 0.05;
    weft_value *update = weft_sgd(g, c->loss, &sgd);
    weft_plan *run = weft_compile(executor, WEFT_INFER, WEFT_VALUES(c->scores), NULL);
    weft_plan *train = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(c->loss, update), NULL);
    if (!run || !train || weft_feed_shape(run, c->windows, WEFT_SHAPE(1, AXES, SAMPLES)) ||
        weft_feed_shape(train, c->windows, WEFT_SHAPE(1, AXES, SAMPLES)) ||
        weft_feed_shape(train, c->labels, WEFT_SHAPE(1)))
        return false;

    weft_code_function functions[] = {WEFT_CODE_FUNCTION_DEFAULTS, WEFT_CODE_FUNCTION_DEFAULTS};
    functions[0].plan = run;   /* gestures_run() */
    functions[1].plan = train; /* gestures_train() */
    weft_code *code = weft_generate("gestures", functions, 2);
    const bool is_saved = code && weft_save_code(code, folder) == WEFT_OK;
    weft_code_free(code);
    return is_saved;
}

int main(int argc, char **argv) {
    if (argc != 2) {
        (void)fputs("Usage: firmware_model FOLDER\n", stderr);
        return 2;
    }
    weft_graph *g = weft_graph_new();
    const classifier c = build_classifier(g);
    weft_executor *executor = weft_executor_new(g, NULL);
    const bool succeeded =
        executor && pretrain(g, executor, &c) && generate(g, executor, &c, argv[1]);
    if (!succeeded)
        (void)fprintf(stderr, "%s\n", weft_last_error());
    weft_executor_free(executor);
    weft_graph_free(g);
    return !succeeded;
}

/* Seeded networks of norms, run in a random order of modes, batch sizes and strides. Whatever a
 * plan keeps between runs must not show beside a plan that has no rewrites and shares no memory. */
#include <stdio.h>

#include "base/random.h"
#include "support/fixtures.h"

enum { SIDE = 4, LAYERS = 12, MOST_ROWS = 3, RUNS = 9, RESULTS = 3 };

typedef struct dice {
    uint64_t seed, throws;
} dice;

static int roll(dice *d, int sides) {
    return (int)(wf_random_bits(d->seed, d->throws++) % (uint64_t)sides);
}

static weft_value *random_layer(weft_graph *g, dice *d, const char *name, weft_value *a,
                                weft_value *b) {
    weft_norm_options norm = WEFT_NORM_DEFAULTS;
    norm.epsilon = 0.1;
    norm.channels_last = roll(d, 3) == 0;
    norm.running_statistics = roll(d, 2);
    norm.frozen = norm.running_statistics && roll(d, 4) == 0;
    switch (roll(d, 9)) {
    case 0:
        return weft_nn_layer_norm(g, name, weft_add(g, a, b), &norm);
    case 1:
        return weft_nn_group_norm(g, name, a, 2, &norm);
    case 2:
        return weft_nn_instance_norm(g, name, a, &norm);
    case 3:
        return weft_nn_batch_norm(g, name, a, &norm);
    case 4:
        return weft_relu(g, a);
    case 5:
        return weft_nn_linear(g, name, a, SIDE, NULL);
    case 6:
        return weft_dropout(g, weft_transpose(g, a, 1, 3), 0.25);
    default:
        b = weft_parameter(g, name, WEFT_F32, WEFT_SHAPE(SIDE, SIDE, 1, 1),
                           weft_init_normal(0, 0.5));
        return weft_conv(g, a, b, NULL, NULL);
    }
}

/* Returns x. The last output is the update. */
static weft_value *build(weft_graph *g, dice *d, weft_value *outputs[RESULTS + 1]) {
    weft_value *values[LAYERS + 1] = {
        weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, SIDE, SIDE, SIDE))};
    for (int i = 1; i <= LAYERS; i++) {
        char name[32];
        (void)snprintf(name, sizeof name, "layer%d", i);
        values[i] = random_layer(g, d, name, values[i - 1], values[roll(d, i)]);
    }
    outputs[0] = values[LAYERS];
    outputs[1] = values[roll(d, LAYERS)];
    weft_value *loss = weft_mean(g, weft_sin(g, outputs[0]), NULL);
    ASSERT_OK(weft_gradients(g, loss, WEFT_VALUES(values[0]), &outputs[2]));
    weft_sgd_options sgd = WEFT_SGD_DEFAULTS;
    sgd.learning_rate = 0.1;
    outputs[RESULTS] = weft_sgd(g, loss, &sgd);
    return values[0];
}

static weft_tensor random_batch(dice *d, int64_t rows) {
    weft_tensor batch = test_random(WEFT_F32, WEFT_SHAPE(rows, SIDE, SIDE, SIDE), -1, 1, d->throws);
    const int layout = rows ? roll(d, 4) : 0;
    if (layout == 1) { /* mirrored */
        batch.data = (float *)batch.data + SIDE - 1;
        batch.strides[3] = -1;
    } else if (layout == 2) { /* channels last */
        batch.strides[3] = batch.strides[2];
        batch.strides[2] = batch.strides[1];
        batch.strides[1] = 1;
    } else if (layout == 3) { /* one sample, repeated */
        batch.strides[0] = 0;
    }
    return batch;
}

REPEATED_TEST(nothing_that_a_plan_keeps_goes_stale, 20) {
    dice d = {(uint64_t)_i, 0};
    weft_graph *g = weft_graph_new();
    weft_value *outputs[RESULTS + 1], *x = build(g, &d, outputs);
    weft_plan_options options[2] = {WEFT_PLAN_DEFAULTS, WEFT_PLAN_DEFAULTS};
    options[0].reuse_buffers = 0;
    options[0].disabled_rewrites = WEFT_ALL_REWRITES;
    options[1].cached_shapes = 2;
    weft_executor *executors[2];
    weft_plan *plans[WEFT_INFER_CACHED + 1][2];
    for (int i = 0; i < 2; i++) {
        executors[i] = weft_executor_new(g, NULL);
        for (int mode = WEFT_TRAIN; mode <= WEFT_INFER_CACHED; mode++)
            plans[mode][i] =
                weft_compile(executors[i], (weft_mode)mode,
                             (weft_values){outputs, RESULTS + (mode == WEFT_TRAIN)}, &options[i]);
    }
    int64_t rows = 0;
    for (int run = 0; run < RUNS; run++) {
        const int mode = WEFT_TRAIN + (run ? roll(&d, 3) : 0);
        rows = mode == WEFT_TRAIN ? roll(&d, MOST_ROWS + 1) : rows;
        const weft_tensor batch = random_batch(&d, rows);
        weft_plan *plain = plans[mode][0], *tuned = plans[mode][1];
        ASSERT_OK(test_run(plain, FEEDS({x, batch})));
        ASSERT_OK(weft_bind(tuned, x, batch));
        ASSERT_OK(test_run(tuned, NULL));
        for (int i = 0; i < RESULTS; i++)
            ASSERT_CLOSE(test_fetch(tuned, outputs[i]), test_fetch(plain, outputs[i]), 1e-4);
    }
    weft_executor_free(executors[0]);
    weft_executor_free(executors[1]);
    weft_graph_free(g);
}

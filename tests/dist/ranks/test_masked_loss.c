/* Rank 0's samples are all masked. They add nothing to the loss, but count in the statistics of a
 * synchronised norm, so that rank still has gradients to add. */
#include "dist/model.h"
#include "dist/ranks/ranks.h"

enum { ROWS = 12, WIDTH = 4 };

typedef enum averaging { DIVIDED, CLAMPED, ROOT_WITH_PENALTY, AVERAGINGS } averaging;

static weft_value *normalized(weft_graph *g, weft_communicator *c, const char *name,
                              weft_value *x) {
    weft_scope_begin(g, name);
    x = weft_nn_linear(g, "fc", x, WIDTH, NULL);
    x = c ? weft_nn_sync_batch_norm(g, c, "norm", x, NULL) : weft_nn_batch_norm(g, "norm", x, NULL);
    weft_scope_end(g);
    return weft_tanh(g, x);
}

static weft_value *average(weft_graph *g, averaging how, weft_value *sum, weft_value *count) {
    weft_value *mean = weft_div(g, sum, how == CLAMPED ? weft_clamp(g, count, 1, ROWS) : count);
    if (how != ROOT_WITH_PENALTY)
        return mean;
    weft_value *w = weft_parameter(g, "w", WEFT_F32, WEFT_SCALAR_SHAPE, weft_init_fill(2));
    return weft_add(g, weft_mul(g, w, weft_sqrt(g, mean)), weft_square(g, w));
}

/* The model's labels are the mask. The second norm has a path around it. */
static model masked_model(weft_communicator *c, averaging how) {
    weft_graph *g = weft_graph_new();
    model m = {g, weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, WIDTH)),
               weft_input(g, "mask", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 1))};
    weft_value *h = normalized(g, c, "first", m.x);
    h = weft_add(g, h, normalized(g, c, "second", h));
    weft_value *errors = weft_square(g, weft_nn_linear(g, "head", h, 1, NULL));
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.batch_weight = weft_sum(g, m.labels, NULL);
    m.loss =
        average(g, how, weft_sum(g, weft_mul(g, errors, m.labels), NULL), training.batch_weight);
    if (c)
        ASSERT_OK(weft_data_parallel(g, c, NULL, &training));
    weft_sgd_options sgd = WEFT_SGD_DEFAULTS;
    sgd.training = &training;
    sgd.learning_rate = 0.05;
    m.update = weft_sgd(g, m.loss, &sgd);
    m.executor = c ? weft_distributed_executor_new(g, c, NULL) : weft_executor_new(g, NULL);
    ASSERT_BUILT(m.plan = weft_compile(m.executor, WEFT_TRAIN, WEFT_VALUES(m.update), NULL));
    return m;
}

REPEATED_TEST(a_masked_rank_with_synchronised_norms_follows_one_process, AVERAGINGS) {
    const model alone = masked_model(NULL, _i), m = masked_model(all_ranks(), _i);
    /* Only the last rank's samples count, so that a root of its mean is that of the batch's. */
    const weft_tensor mask = test_zeros(WEFT_F32, WEFT_SHAPE(ROWS, 1));
    for (int64_t row = first_row(rank_count() - 1, ROWS, false) + 1; row < ROWS; row++)
        ((float *)mask.data)[row] = 1;
    for (int step = 0; step < 3; step++) {
        const weft_tensor x = test_random(WEFT_F32, WEFT_SHAPE(ROWS, WIDTH), -1, 2, (uint64_t)step);
        ASSERT_OK(test_run(alone.plan, FEEDS({alone.x, x}, {alone.labels, mask})));
        ASSERT_OK(
            test_run(m.plan, FEEDS({m.x, own_rows(x, false)}, {m.labels, own_rows(mask, false)})));
    }
    assert_same_variables(&m, &alone, 1e-5);
    free_model(&m);
    free_model(&alone);
}

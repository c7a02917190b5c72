#include <math.h>
#include <string.h>

#include "support/fixtures.h"

typedef enum averaging { SUM_FIRST, DIVISION_FIRST, EACH_ROW, AVERAGINGS } averaging;

static weft_value *masked_mean(weft_graph *g, averaging how, weft_value *x, weft_value *mask) {
    weft_value *kept = weft_mul(g, x, mask);
    if (how == SUM_FIRST)
        return weft_div(g, weft_sum(g, kept, NULL), weft_sum(g, mask, NULL));
    if (how == DIVISION_FIRST)
        return weft_sum(g, weft_div(g, kept, weft_sum(g, mask, NULL)), NULL);
    return weft_mean(
        g, weft_div(g, weft_sum(g, kept, WEFT_AXES(1)), weft_sum(g, mask, WEFT_AXES(1))), NULL);
}

/* One step over two batches of two rows, in which the first sample's mask is as given and the
 * second's is 0. `weights` receives the two that are trained. */
static void train(averaging how, double first, double second, float weights[2]) {
    weft_graph *g = weft_graph_new();
    weft_value *mask = weft_input(g, "mask", WEFT_F32, WEFT_SHAPE(2, 2));
    weft_value *w = weft_parameter(g, "w", WEFT_F32, WEFT_SHAPE(2), weft_init_fill(1));
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.accumulation_steps = 2;
    training.batch_weight = weft_sum(g, mask, NULL);
    weft_sgd_options sgd = WEFT_SGD_DEFAULTS;
    sgd.training = &training;
    sgd.learning_rate = 0.25;
    weft_value *update = weft_sgd(g, masked_mean(g, how, w, mask), &sgd);
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(update), NULL);
    for (int run = 0; run < 2; run++) {
        const double on = run ? second : first;
        ASSERT_OK(
            test_run(plan, FEEDS({mask, TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 2), on, 0, on, 0)})));
    }
    memcpy(weights, test_variable(executor, w).data, 2 * sizeof *weights);
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* That batch's mean is 0 / 0. */
REPEATED_TEST(a_batch_whose_samples_are_all_masked_accumulates_nothing, 2 * AVERAGINGS) {
    float w[2];
    train((averaging)(_i / 2), _i % 2, 1 - _i % 2, w);
    ASSERT_ELEMENTS(WEFT_TENSOR(w, 2), 1e-6, 0.75, 1);
}

REPEATED_TEST(a_nan_in_a_batch_that_is_not_weightless_shows, AVERAGINGS) {
    float w[2];
    train((averaging)_i, NAN, 1, w);
    ck_assert(isnan(w[0]));
}

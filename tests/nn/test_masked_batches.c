#include "support/fixtures.h"

/* The first batch's mean is 0 / 0. */
TEST(a_batch_whose_samples_are_all_masked_accumulates_nothing) {
    weft_graph *g = weft_graph_new();
    weft_value *mask = weft_input(g, "mask", WEFT_F32, WEFT_SHAPE(2));
    weft_value *w = weft_parameter(g, "w", WEFT_F32, WEFT_SHAPE(2), weft_init_fill(1));
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.accumulation_steps = 2;
    weft_value *count = training.batch_weight = weft_sum(g, mask, NULL);
    weft_sgd_options sgd = WEFT_SGD_DEFAULTS;
    sgd.training = &training;
    sgd.learning_rate = 0.25;
    weft_value *update =
        weft_sgd(g, weft_div(g, weft_sum(g, weft_mul(g, w, mask), NULL), count), &sgd);
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(update), NULL);
    for (int run = 0; run < 2; run++)
        ASSERT_OK(test_run(plan, FEEDS({mask, TENSOR_OF(WEFT_F32, WEFT_SHAPE(2), run, 0)})));
    ASSERT_ELEMENTS(test_variable(executor, w), 1e-6, 0.75, 1);
    weft_executor_free(executor);
    weft_graph_free(g);
}

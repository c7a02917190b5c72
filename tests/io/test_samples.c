/* samples/ has a file of each stored format, which every later version must go on loading. Never
 * write them again: a new version of a format gets a new file. */
#include "support/fixtures.h"

/* Adam at rate 0.1 on a weight of 1, saved after the gradients 1 and -2. */
TEST(checkpoint_version_1_resumes) {
    weft_graph *g = weft_graph_new();
    weft_value *w = weft_parameter(g, "w", WEFT_F32, WEFT_SCALAR_SHAPE, (weft_initializer){0});
    weft_value *update = weft_adam(g, weft_mul_scalar(g, w, 3), NULL);
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(update), NULL);
    ASSERT_OK(weft_load(executor, SAMPLE_FOLDER "/checkpoint-1.safetensors", NULL));
    ASSERT_ELEMENTS(test_variable(executor, w), 1e-6, 0.936610);
    ASSERT_OK(test_run(plan, NULL));
    ASSERT_ELEMENTS(test_variable(executor, w), 1e-6, 0.902286);
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* A convolution, BatchNorm, pooling, a transformer block, dropout and a head. The numbers are what
 * the graph gave before it was saved. */
TEST(graph_version_1_predicts_and_trains) {
    weft_graph *g = weft_graph_new();
    weft_executor *executor = test_executor(g, NULL);
    const weft_model *model =
        weft_load_model(g, executor, SAMPLE_FOLDER "/graph-1.safetensors", NULL);
    ASSERT_BUILT(model);
    const test_feed *feeds =
        FEEDS({weft_find(g, "x"), TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 1, 6, 6), 1, -2, 0.5, 3, -1)},
              {weft_find(g, "labels"), TENSOR_OF(WEFT_I64, WEFT_SHAPE(2), 2, 0)});
    weft_value *loss = weft_find(g, "loss");
    weft_plan *predict = weft_compile(executor, WEFT_INFER, model->outputs, NULL);
    ASSERT_OK(test_run(predict, feeds));
    ASSERT_ELEMENTS(test_fetch(predict, weft_find(g, "probabilities")), 1e-5, 0.384445, 0.158256,
                    0.457299, 0.383228, 0.164408, 0.452364);
    ASSERT_ELEMENTS(test_fetch(predict, loss), 1e-5, 0.870772);

    const double before = test_at(test_fetch(predict, loss), 0);
    weft_plan *train =
        weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(weft_adam(g, loss, NULL)), NULL);
    for (int step = 0; step < 100; step++)
        ASSERT_OK(test_run(train, feeds));
    ASSERT_OK(test_run(predict, feeds));
    ck_assert_double_lt(test_at(test_fetch(predict, loss), 0), 0.8 * before);
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* Derivatives are saved with the graph, and a loaded graph can be differentiated. */
#include "support/fixtures.h"

/* y = round(x)^2, through a straight-through estimator, for a batch of any length. */
TEST(a_custom_gradient_survives_batching_and_saving) {
    weft_graph *g = weft_graph_new(), *other = weft_graph_new();
    weft_value *xs = weft_input(g, "xs", WEFT_F64, WEFT_SHAPE(WEFT_ANY, 2));
    weft_value *x = weft_select(g, xs, 0, 0), *ys;
    weft_value *y = weft_square(g, weft_with_gradient_of(g, weft_round(g, x), x));
    weft_vmap(g, WEFT_VALUES(y), WEFT_VALUES(x), WEFT_VALUES(xs), &ys, NULL);
    weft_model saved = WEFT_MODEL_DEFAULTS;
    saved.outputs = WEFT_VALUES(ys, weft_batch_jacobian(g, ys, xs));
    weft_executor *executor = test_executor(g, NULL);
    ASSERT_OK(weft_save_model(executor, &saved, test_path("model"), NULL));
    const weft_model *loaded = weft_load_model(other, NULL, test_path("model"), NULL);
    ASSERT_BUILT(loaded);
    weft_value *input = loaded->inputs.items[0];
    const weft_tensor *results = test_evaluate_all(
        other, WEFT_INFER,
        WEFT_VALUES(loaded->outputs.items[1],
                    weft_batch_jacobian(other, loaded->outputs.items[0], input)),
        FEEDS({input, TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 2), 1.2, 2.9, -0.8, 4.1)}));
    for (int i = 0; i < 2; i++)
        ASSERT_CLOSE(results[i], TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 2, 2), 2, 0, 0, 6, -2, 0, 0, 8),
                     0);
    weft_executor_free(executor);
    weft_graph_free(g);
    weft_graph_free(other);
}

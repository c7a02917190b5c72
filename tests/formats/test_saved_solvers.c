/* L-BFGS and moving averages go on in a saved graph where they left off. */
#include "support/fixtures.h"

/* A norm with running statistics, dropout, a loop and a factorisation. */
static weft_value *build_loss(weft_graph *g) {
    weft_value *x = weft_constant(g, test_random(WEFT_F64, WEFT_SHAPE(3, 2, 2), -1, 1, 1));
    x = weft_dropout(g, weft_nn_batch_norm(g, "norm", x, NULL), 0.25);
    weft_value *y = weft_select(g, weft_nn_gru(g, "gru", x, 2, NULL, NULL), 0, -1);
    weft_value *shift = weft_constant(g, TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 2), 3, 0, 0, 3));
    return weft_log_determinant(g, weft_add(g, y, shift), NULL);
}

static weft_tensor train(weft_executor *executor, weft_values outputs, int runs) {
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, outputs, NULL);
    for (int run = 0; run < runs; run++)
        ASSERT_OK(test_run(plan, NULL));
    return test_fetch(plan, outputs.items[0]);
}

TEST(a_saved_search_takes_the_same_steps) {
    weft_graph *g = weft_graph_new(), *twin = weft_graph_new();
    weft_value *loss = build_loss(g);
    weft_lbfgs_options search = WEFT_LBFGS_DEFAULTS;
    search.iterations = 1;
    search.history = 2;
    weft_value *update = weft_moving_average(g, weft_lbfgs(g, loss, &search), "", "mean", 0.5);
    weft_executor *executor = test_executor(g, NULL), *loader = test_executor(twin, NULL);
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.outputs = WEFT_VALUES(loss, update);
    const weft_tensor first = train(executor, model.outputs, 1);

    const char *path = test_path("search.weft");
    ASSERT_OK(weft_save_model(executor, &model, path, NULL));
    const weft_model *loaded = weft_load_model(twin, loader, path, NULL);
    ASSERT_BUILT(loaded);
    const weft_tensor last = train(executor, model.outputs, 2);
    ck_assert_double_lt(test_at(last, 0), test_at(first, 0));
    ASSERT_SAME_BITS(train(loader, loaded->outputs, 2), last);
    const weft_values variables = weft_graph_variables(g);
    for (size_t i = 0; i < variables.count; i++) {
        const weft_value *same = weft_find(twin, weft_value_name(variables.items[i]));
        ASSERT_SAME_BITS(test_variable(loader, same), test_variable(executor, variables.items[i]));
    }
    weft_executor_free(executor);
    weft_executor_free(loader);
    weft_graph_free(g);
    weft_graph_free(twin);
}

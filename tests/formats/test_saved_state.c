/* A saved graph holds the declarations of state, and not its elements. */
#include "support/fixtures.h"

/* The only output is `total`, whose next value needs the input and a delay line. */
REPEATED_TEST(a_loaded_model_advances_its_state_from_zeros, 2) {
    weft_graph *g = weft_graph_new(), *twin = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY));
    weft_value *total = weft_state(g, "total", WEFT_F32, WEFT_SCALAR_SHAPE, NULL);
    weft_state_next(g, total,
                    weft_add(g, total, weft_sum(g, weft_delay(g, "line", x, 0, 1), NULL)));
    const weft_tensor block = TENSOR_OF(WEFT_F32, WEFT_SHAPE(2), 1, 10);
    weft_executor *executor = test_executor(g, NULL), *loader = test_executor(twin, NULL);
    ASSERT_OK(
        test_run(weft_compile(executor, WEFT_INFER, WEFT_VALUES(total), NULL), FEEDS({x, block})));
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.outputs = WEFT_VALUES(total);
    ASSERT_OK(weft_save_model(executor, &model, test_path("model"), NULL));

    weft_load_model_options options = WEFT_LOAD_MODEL_DEFAULTS;
    options.outputs = _i ? (const char *[]){"total"} : NULL;
    options.output_count = (size_t)_i;
    const weft_model *loaded = weft_load_model(twin, loader, test_path("model"), &options);
    ASSERT_BUILT(loaded);
    ck_assert_uint_eq(weft_graph_variables(twin).count, 0);
    weft_plan *plan = weft_compile(loader, WEFT_INFER, loaded->outputs, NULL);
    ck_assert_ptr_eq(weft_plan_states(plan).items[1], weft_find(twin, "line"));
    const double totals[] = {0, 1, 12};
    for (int run = 0; run < 3; run++) {
        ASSERT_OK(test_run(plan, FEEDS({loaded->inputs.items[0], block})));
        ASSERT_ELEMENTS(test_fetch(plan, loaded->outputs.items[0]), 0, totals[run]);
    }
    weft_executor_free(executor);
    weft_executor_free(loader);
    weft_graph_free(g);
    weft_graph_free(twin);
}

/* The model is y = dropout(x + x + x), with the sum taken by a loop. */
TEST(a_model_with_a_loop_and_dropout_can_be_loaded_into_a_body) {
    enum { WIDTH = 64 };
    const weft_loop_options twice = {sizeof twice, 2, 0};
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WIDTH));
    weft_loop *loop = weft_loop_begin(g, &twice);
    weft_value *sum = weft_loop_carry(loop, x);
    weft_loop_next(loop, sum, weft_add(g, sum, x));
    weft_loop_end(loop);
    weft_value *y = weft_name(g, weft_dropout(g, weft_loop_final(loop, sum), 0.5), "y");
    weft_executor *executor = test_executor(g, NULL);
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.outputs = (weft_values){&y, 1};
    ASSERT_OK(weft_save_model(executor, &model, test_path("model"), NULL));
    weft_executor_free(executor);
    weft_graph_free(g);

    g = weft_graph_new();
    weft_value *rows = weft_input(g, "rows", WEFT_F32, WEFT_SHAPE(2, WIDTH));
    loop = weft_loop_begin(g, NULL);
    weft_name(g, weft_loop_slice(loop, rows, 0), "x");
    weft_load_model(g, NULL, test_path("model"), NULL);
    ASSERT_OK(weft_loop_end(loop));
    const weft_tensor got =
        test_evaluate(g, weft_loop_stacked(loop, weft_find(g, "y"), 0),
                      FEEDS({rows, TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, WIDTH), 1)}));
    int differences = 0;
    for (int i = 0; i < WIDTH; i++) {
        ck_assert(test_at(got, i) == 0 || test_at(got, i) == 6);
        differences += test_at(got, i) != test_at(got, WIDTH + i);
    }
    ck_assert_int_gt(differences, 8);
    weft_graph_free(g);
}

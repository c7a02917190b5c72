/* What weft_vmap() builds can be saved, and the value that stood for a sample is no part of it. */
#include "support/fixtures.h"

/* A sample's gradient through a norm and a loop whose trips differ between samples. */
static weft_value *build_gradient(weft_graph *g, weft_value *x) {
    weft_value *first = weft_nn_layer_norm(g, "norm", weft_nn_linear(g, "fc", x, 4, NULL), NULL);
    weft_loop *loop = weft_loop_begin(g, &(weft_loop_options){sizeof(weft_loop_options), 9, 0});
    weft_value *h = weft_loop_carry(loop, first), *gradient;
    weft_loop_while(loop, weft_less(g, weft_select(g, h, 0, 0), weft_scalar(g, WEFT_F32, 1)));
    weft_loop_next(loop, h, weft_add(g, h, weft_sigmoid(g, h)));
    weft_loop_end(loop);
    weft_gradients(g, weft_sum(g, weft_loop_final(loop, h), NULL),
                   WEFT_VALUES(weft_find(g, "fc.weight")), &gradient);
    return gradient;
}

static weft_tensor run(weft_executor *executor, weft_value *xs, weft_value *ys) {
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(ys), NULL);
    ASSERT_OK(test_run(plan, FEEDS({xs, test_random(WEFT_F32, WEFT_SHAPE(5, 3), -2, 2, 1)})));
    return test_fetch(plan, ys);
}

TEST(a_batched_graph_survives_a_save_and_a_load) {
    weft_graph *g = weft_graph_new(), *twin = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(3)), *ys;
    weft_value *xs = weft_input(g, "xs", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 3));
    ASSERT_OK(weft_vmap(g, WEFT_VALUES(build_gradient(g, x)), WEFT_VALUES(x), WEFT_VALUES(xs), &ys,
                        NULL));
    weft_executor *executor = test_executor(g, NULL), *loader = test_executor(twin, NULL);
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.outputs = WEFT_VALUES(ys);
    const char *path = test_path("batched.weft");
    ASSERT_OK(weft_save_model(executor, &model, path, NULL));
    const weft_model *loaded = weft_load_model(twin, loader, path, NULL);
    ASSERT_BUILT(loaded);
    ck_assert_uint_eq(loaded->inputs.count, 1);
    ASSERT_SAME_BITS(run(loader, loaded->inputs.items[0], loaded->outputs.items[0]),
                     run(executor, xs, ys));
    weft_executor_free(executor);
    weft_executor_free(loader);
    weft_graph_free(g);
    weft_graph_free(twin);
}

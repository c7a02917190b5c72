/* Running out of memory while weights are quantised, and while C is generated from them. */
#include "support/sweep.h"

static weft_status attempt(weft_graph *g, weft_executor *executor, const weft_model **model) {
    weft_attempt_begin(g);
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(1, 16));
    weft_value *w = weft_parameter(g, "w", WEFT_F32, WEFT_SHAPE(16, 16), weft_init_normal(0, 1));
    weft_model original = WEFT_MODEL_DEFAULTS;
    original.outputs = WEFT_VALUES(weft_matmul(g, x, w));
    *model = weft_quantize_weights(g, executor, &original, (weft_values){0});
    return weft_attempt_end(g);
}

static weft_status quantize_and_generate(const weft_allocator *allocator, void *argument) {
    (void)argument;
    weft_graph *g;
    weft_executor *executor;
    const weft_model *model;
    weft_code *code;
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.threads = 1;
    options.allocator = allocator;
    weft_code_function function = WEFT_CODE_FUNCTION_DEFAULTS;
    RETRIED(made(
        g = weft_graph_new_with(&(weft_graph_options){sizeof(weft_graph_options), allocator})));
    RETRIED(made(executor = weft_executor_new(g, &options)));
    RETRIED(attempt(g, executor, &model));
    RETRIED(made(function.plan = weft_compile(executor, WEFT_INFER, model->outputs, NULL)));
    RETRIED(made(code = weft_generate("net", &function, 1)));
    test_observe(&code->flash_bytes, sizeof code->flash_bytes);
    weft_code_free(code);
    weft_executor_free(executor);
    weft_graph_free(g);
    return WEFT_OK;
}

TEST(quantising_may_run_out_of_memory) {
    ck_assert_int_gt(test_sweep(TEST_ALLOCATOR, quantize_and_generate, NULL), 20);
}

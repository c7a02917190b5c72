/* Running out of memory within an attempt, where the list of changes takes memory too. */
#include "support/sweep.h"

static weft_status attempt_first_half(weft_graph *g, weft_value **h) {
    weft_attempt_begin(g);
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 3));
    weft_scope_begin(g, "net");
    *h = weft_nn_linear(g, "fc", x, 3, NULL);
    return weft_attempt_end(g);
}

/* It changes the values and the scope that the first half left. */
static weft_status attempt_second_half(weft_graph *g, weft_value *h, weft_model *model,
                                       weft_value **update) {
    weft_attempt_begin(g);
    weft_name(g, h, "hidden");
    weft_name(g, weft_find(g, "net.fc.weight"), "tie");
    weft_name_dimension(g, weft_find(g, "x"), 0, "batch");
    weft_value *y = weft_nn_linear(g, "head", weft_dropout(g, h, 0.5), 2, NULL);
    weft_scope_end(g);
    *update = weft_adam(g, weft_mean(g, y, NULL), NULL);
    model->outputs = (weft_values){update, 1};
    return weft_attempt_end(g);
}

static weft_status attempt_to_load(weft_graph *g, weft_executor *executor, const char *bytes,
                                   size_t size) {
    weft_attempt_begin(g);
    weft_scope_begin(g, "copy");
    weft_load_model_from_memory(g, executor, bytes, size, NULL);
    return weft_attempt_end(g);
}

static weft_status build_with_retries(const weft_allocator *allocator, void *argument) {
    (void)argument;
    static char bytes[1 << 16];
    size_t size;
    const weft_graph_options options = {sizeof options, allocator};
    weft_graph *g;
    weft_executor *executor;
    weft_value *h, *update;
    weft_model model = WEFT_MODEL_DEFAULTS;
    RETRIED(made(g = weft_graph_new_with(&options)));
    weft_executor_options one_thread = WEFT_EXECUTOR_DEFAULTS;
    one_thread.threads = 1;
    RETRIED(made(executor = weft_executor_new(g, &one_thread)));
    RETRIED(attempt_first_half(g, &h));
    RETRIED(attempt_second_half(g, h, &model, &update));
    RETRIED(weft_save_model_to_memory(executor, &model, bytes, sizeof bytes, &size, NULL));
    test_observe(bytes, size);
    RETRIED(attempt_to_load(g, executor, bytes, size));
    weft_save_options some = WEFT_SAVE_DEFAULTS;
    some.variables = WEFT_VALUES(weft_find(g, "copy.net.tie"), weft_find(g, "net.head.bias"));
    RETRIED(weft_save_to_memory(executor, bytes, sizeof bytes, &size, &some));
    test_observe(bytes, size);
    weft_executor_free(executor);
    weft_graph_free(g);
    return WEFT_OK;
}

TEST(a_retried_attempt_gives_the_same_files_whatever_failed) {
    ck_assert_int_gt(test_sweep(TEST_ALLOCATOR, build_with_retries, NULL), 10);
    ck_assert_int_gt(test_sweep(TEST_PIECE, build_with_retries, NULL), 100);
}

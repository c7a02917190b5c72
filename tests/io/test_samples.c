/* samples/ has a file of each stored format, which every later version must go on loading. Never
 * write them again: a new version of a format gets a new file. */
#include "support/fixtures.h"

static weft_tensor read_tensor(const weft_tensor_file *file, const char *name) {
    weft_tensor layout;
    ASSERT_OK(weft_tensor_file_describe(file, name, &layout));
    const weft_tensor tensor = test_zeros(layout.dtype, layout.shape);
    ASSERT_OK(weft_tensor_file_read(file, name, tensor));
    return tensor;
}

/* Saving again shows that a load took every tensor of the sample. */
static void assert_loaded_whole(weft_executor *executor, const char *path, size_t tensor_count) {
    weft_save_options options = WEFT_SAVE_DEFAULTS;
    options.statistics = 1;
    ASSERT_OK(weft_save(executor, test_path("again.safetensors"), &options));
    weft_tensor_file *sample = weft_tensor_file_open(path, NULL);
    weft_tensor_file *again = weft_tensor_file_open(test_path("again.safetensors"), NULL);
    size_t count = 0;
    for (const char *name; (name = weft_tensor_file_name(sample, count)); count++)
        if (!strstr(name, "weft.constant.")) /* which is part of a graph, and no variable */
            ASSERT_SAME_BITS(read_tensor(again, name), read_tensor(sample, name));
    ck_assert_uint_eq(count, tensor_count);
    weft_tensor_file_free(again);
    weft_tensor_file_free(sample);
}

/* Adam at rate 0.1 on a weight of 1, saved after the gradients 1 and -2. */
TEST(checkpoint_version_1_resumes) {
    weft_graph *g = weft_graph_new();
    weft_value *w = weft_parameter(g, "w", WEFT_F32, WEFT_SCALAR_SHAPE, (weft_initializer){0});
    weft_value *update = weft_adam(g, weft_mul_scalar(g, w, 3), NULL);
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(update), NULL);
    ASSERT_OK(weft_load(executor, SAMPLE_FOLDER "/checkpoint-1.safetensors", NULL));
    assert_loaded_whole(executor, SAMPLE_FOLDER "/checkpoint-1.safetensors", 5);
    ASSERT_ELEMENTS(test_variable(executor, w), 1e-6, 0.936610);
    ASSERT_OK(test_run(plan, NULL));
    ASSERT_ELEMENTS(test_variable(executor, w), 1e-6, 0.902286);
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* Saved after three steps, with running and saved statistics, random state and a note. The numbers
 * are what the cached plan gave then. */
TEST(checkpoint_version_1_with_statistics_replays_its_batch) {
    const char *path = SAMPLE_FOLDER "/checkpoint-1-statistics.safetensors";
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 2));
    weft_value *h = weft_nn_batch_norm(g, "bn", weft_nn_linear(g, "fc", x, 3, NULL), NULL);
    weft_value *y = weft_nn_layer_norm(g, "ln", h, NULL);
    weft_value *loss = weft_sum(g, weft_exp(g, weft_dropout(g, y, 0.25)), NULL);
    weft_value *update = weft_adamw(g, loss, NULL);
    weft_executor *executor = test_executor(g, NULL);
    weft_load_options options = WEFT_LOAD_DEFAULTS;
    options.state = WEFT_LOAD_TRAINING_STATE;
    options.refuse_extra = 1;
    ASSERT_OK(weft_load(executor, path, &options));
    assert_loaded_whole(executor, path, 25);

    const test_feed *feeds =
        FEEDS({x, TENSOR_OF(WEFT_F32, WEFT_SHAPE(3, 2), 1, -2, 0.5, 3, -1, 0)});
    weft_plan *cached = weft_compile(executor, WEFT_INFER_CACHED, WEFT_VALUES(y), NULL);
    ASSERT_OK(test_run(cached, feeds));
    ASSERT_ELEMENTS(test_fetch(cached, y), 1e-5, 1.022714, -0.941380, 0.554259, -0.334584, 0.827233,
                    0.219371, 0.861410, 1.496188, 0.358739);
    ASSERT_OK(test_run(weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(update), NULL), feeds));
    weft_optimizer_state state = WEFT_OPTIMIZER_STATE_DEFAULTS;
    ASSERT_OK(weft_read_optimizer(executor, update, &state));
    ck_assert_int_eq(state.steps, 4);

    weft_tensor_file *file = weft_tensor_file_open(path, NULL);
    ck_assert_pstr_eq(weft_tensor_file_metadata(file, "epoch"), "3");
    weft_tensor_file_free(file);
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* As weft_write_npy() wrote it. */
TEST(npy_version_1_loads) {
    weft_array *array = weft_read_npy(SAMPLE_FOLDER "/array-1.npy", NULL);
    ASSERT_SAME_BITS(weft_array_tensor(array),
                     TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 3), 1, -2, 0.5, 3, -0.25, 1024));
    weft_array_free(array);
}

/* A convolution, BatchNorm, pooling, a transformer block, dropout and a head. The numbers are what
 * the graph gave before it was saved. */
TEST(graph_version_1_predicts_and_trains) {
    weft_graph *g = weft_graph_new();
    weft_executor *executor = test_executor(g, NULL);
    const weft_model *model =
        weft_load_model(g, executor, SAMPLE_FOLDER "/graph-1.safetensors", NULL);
    ASSERT_BUILT(model);
    assert_loaded_whole(executor, SAMPLE_FOLDER "/graph-1.safetensors", 23);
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

/* A norm's saved statistics, through a checkpoint. */
#include "support/fixtures.h"

TEST(a_checkpoint_holds_saved_statistics_on_request) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 4, 5));
    weft_value *y = weft_nn_group_norm(g, "norm", x, 2, NULL);
    const test_feed *feeds = FEEDS({x, test_random(WEFT_F32, WEFT_SHAPE(3, 4, 5), 9999, 10001, 1)});
    weft_executor *trainer = test_executor(g, NULL), *server = test_executor(g, NULL);
    weft_plan *train = weft_compile(trainer, WEFT_TRAIN, WEFT_VALUES(y), NULL);
    weft_plan *replay = weft_compile(server, WEFT_INFER_CACHED, WEFT_VALUES(y), NULL);
    const char *path = test_path("norm.safetensors");
    ASSERT_OK(test_run(train, feeds));

    ASSERT_OK(weft_save(trainer, path, NULL));
    ASSERT_OK(weft_load(server, path, NULL));
    ASSERT_FAILS(test_run(replay, feeds), WEFT_ERROR_STATE, "norm");

    weft_save_options options = WEFT_SAVE_DEFAULTS;
    options.statistics = 1;
    ASSERT_OK(weft_save(trainer, path, &options));
    ASSERT_OK(weft_load(server, path, NULL));
    ASSERT_OK(test_run(replay, feeds));
    ASSERT_SAME_BITS(test_fetch(replay, y), test_fetch(train, y));
    weft_executor_free(server);
    weft_executor_free(trainer);
    weft_graph_free(g);
}

TEST(a_prefix_applies_to_saved_statistics_too) {
    weft_graph *whole = weft_graph_new(), *part = weft_graph_new();
    weft_value *x = weft_input(whole, "x", WEFT_F32, WEFT_SHAPE(3, 4));
    weft_value *y = weft_nn_layer_norm(whole, "encoder.norm", x, NULL);
    weft_value *part_x = weft_input(part, "x", WEFT_F32, WEFT_SHAPE(3, 4));
    weft_value *part_y = weft_nn_layer_norm(part, "norm", part_x, NULL);
    const weft_tensor rows = test_random(WEFT_F32, WEFT_SHAPE(3, 4), 5, 9, 1);
    weft_executor *trainer = test_executor(whole, NULL), *server = test_executor(part, NULL);
    weft_plan *train = weft_compile(trainer, WEFT_TRAIN, WEFT_VALUES(y), NULL);
    weft_plan *replay = weft_compile(server, WEFT_INFER_CACHED, WEFT_VALUES(part_y), NULL);
    weft_save_options saving = WEFT_SAVE_DEFAULTS;
    weft_load_options loading = WEFT_LOAD_DEFAULTS;
    saving.statistics = 1;
    loading.prefix = "encoder.";
    ASSERT_OK(test_run(train, FEEDS({x, rows})));
    ASSERT_OK(weft_save(trainer, test_path("whole.safetensors"), &saving));
    ASSERT_OK(weft_load(server, test_path("whole.safetensors"), &loading));
    ASSERT_OK(test_run(replay, FEEDS({part_x, rows})));
    ASSERT_SAME_BITS(test_fetch(replay, part_y), test_fetch(train, y));
    weft_executor_free(server);
    weft_executor_free(trainer);
    weft_graph_free(part);
    weft_graph_free(whole);
}

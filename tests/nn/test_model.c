/* Sharing, freezing, embeddings and the summary. */
#include "support/fixtures.h"

static weft_value *image_layers(weft_graph *g, weft_value *x) {
    x = weft_nn_conv(g, "conv", x, 2, WEFT_SHAPE(1, 1), NULL);
    return weft_nn_linear(g, "fc", weft_nn_batch_norm(g, "norm", x, NULL), 3, NULL);
}

TEST(layers_applied_again_share_their_variables) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, test_random(WEFT_F32, WEFT_SHAPE(2, 2, 3, 3), -1, 1, 1));
    weft_value *first = image_layers(g, x);
    const size_t count = weft_graph_variables(g).count;
    ASSERT_OK(weft_sharing_begin(g));
    weft_value *second = image_layers(g, x);
    ASSERT_OK(weft_sharing_end(g));
    ck_assert_uint_eq(weft_graph_variables(g).count, count);

    weft_value *gradient = NULL;
    weft_gradients(g, weft_sum(g, weft_add(g, first, second), NULL),
                   WEFT_VALUES(weft_find(g, "fc.bias")), &gradient);
    const weft_tensor *results =
        test_evaluate_all(g, WEFT_TRAIN, WEFT_VALUES(first, second, gradient), NULL);
    ASSERT_SAME_BITS(results[1], results[0]);
    ASSERT_ELEMENTS(results[2], 0, 2 * 12); /* both uses, of twelve rows each */

    ck_assert_ptr_null(image_layers(g, x));
    ASSERT_MESSAGE("\"conv.weight\" is taken; to use that variable again, call weft_sharing_begin");
    weft_graph_free(g);
}

REPEATED_TEST(only_a_matching_variable_is_shared, 4) {
    static const char *const messages[] = {
        "fc.weight (variable): needs f32 [3], but the variable to share is f32 [2]",
        "needs f64 [2], but", "another role", "no weft_sharing_begin to match"};
    weft_graph *g = weft_graph_new();
    weft_parameter(g, "fc.weight", WEFT_F32, WEFT_SHAPE(2), weft_init_fill(0));
    weft_sharing_begin(g);
    weft_scope_begin(g, "fc");
    weft_variable(g, "weight", _i == 2 ? WEFT_BUFFER : WEFT_PARAMETER,
                  _i == 1 ? WEFT_F64 : WEFT_F32, WEFT_SHAPE(_i == 0 ? 3 : 2), weft_init_fill(0));
    weft_sharing_end(g);
    ck_assert_int_ne(weft_sharing_end(g), WEFT_OK);
    ASSERT_MESSAGE(messages[_i]);
    weft_graph_free(g);
}

TEST(a_scope_can_be_frozen) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, 2), 1, 2));
    x = weft_nn_linear(g, "fc10", weft_nn_linear(g, "fc1", x, 2, NULL), 1, NULL);
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.frozen = weft_parameters_in(g, "fc1");
    ck_assert_uint_eq(training.frozen.count, 2);
    weft_sgd_options sgd = WEFT_SGD_DEFAULTS;
    sgd.training = &training;
    weft_value *update = weft_sgd(g, weft_sum(g, x, NULL), &sgd);
    ck_assert_uint_eq(weft_parameters_in(g, NULL).count, 4);

    weft_executor *executor = test_executor(g, NULL);
    const weft_value *frozen = weft_find(g, "fc1.weight"), *trained = weft_find(g, "fc10.bias");
    const weft_tensor before[] = {test_variable(executor, frozen),
                                  test_variable(executor, trained)};
    ASSERT_OK(weft_run(weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(update), NULL)));
    ASSERT_SAME_BITS(test_variable(executor, frozen), before[0]);
    ASSERT_ELEMENTS(test_variable(executor, trained), 1e-6, test_at(before[1], 0) - 1e-3);
    weft_executor_free(executor);

    ck_assert_uint_eq(weft_parameters_in(g, "fc").count, 0);
    ASSERT_FAILS(weft_graph_status(g), WEFT_ERROR_ARGUMENT, "there is no parameter in \"fc\"");
    weft_graph_free(g);
}

TEST(an_embedding_looks_up_its_weight) {
    weft_graph *g = weft_graph_new();
    const weft_tensor table = TENSOR_OF(WEFT_F32, WEFT_SHAPE(3, 2), 0, 1, 2, 3, 4, 5);
    const weft_initializer copy = weft_init_copy(&table);
    weft_embedding_options options = WEFT_EMBEDDING_DEFAULTS;
    options.weight_initializer = &copy;
    weft_value *indices = weft_constant(g, TENSOR_OF(WEFT_I64, WEFT_SHAPE(2), 2, 0));
    weft_value *rows = weft_nn_embedding(g, "words", indices, 3, 2, &options);
    ASSERT_ELEMENTS(test_evaluate(g, rows, NULL), 0, 4, 5, 0, 1);
    weft_nn_embedding(g, "usual", indices, 100, 100, NULL);
    weft_value *deviation = weft_std(g, weft_find(g, "usual.weight"), 0, NULL);
    ASSERT_ELEMENTS(test_evaluate(g, deviation, NULL), 0.03, 1);
    ck_assert_ptr_null(weft_nn_embedding(g, "empty", indices, 0, 2, NULL));
    ASSERT_MESSAGE("empty (embedding): the vocabulary and width must be positive");
    weft_graph_free(g);
}

TEST(the_summary_lists_the_model_alone) {
    static const char expected[] = "name       type  shape     elements\n"
                                   "é%s.bias   f32   [3]              3  also tied\n"
                                   "fc.weight  f64   [2, 3]           6\n"
                                   "count      i64   []               1  buffer\n"
                                   "9 parameters, 1 buffer elements, 68 bytes\n";
    weft_graph *g = weft_graph_new();
    const weft_initializer zeros = weft_init_fill(0);
    weft_name(g, weft_parameter(g, "é%s.bias", WEFT_F32, WEFT_SHAPE(3), zeros), "tied");
    weft_parameter(g, "fc.weight", WEFT_F64, WEFT_SHAPE(2, 3), zeros);
    weft_variable(g, "count", WEFT_BUFFER, WEFT_I64, WEFT_SCALAR_SHAPE, zeros);
    weft_variable(g, "optimizer.step", WEFT_TRAINING_STATE, WEFT_I64, WEFT_SCALAR_SHAPE, zeros);
    char whole[sizeof expected], cut[8];
    ck_assert_int_eq(weft_graph_summary(g, NULL, 0), strlen(expected));
    weft_graph_summary(g, whole, sizeof whole);
    ck_assert_str_eq(whole, expected);
    ck_assert_int_eq(weft_graph_summary(g, cut, sizeof cut), strlen(expected));
    ck_assert_str_eq(cut, "name   ");
    ck_assert_uint_eq(weft_parameters_in(g, "tied").count, 1);
    weft_graph_free(g);
}

static weft_status build_every_layer(const weft_allocator *allocator, void *unused) {
    (void)unused;
    weft_graph_options options = WEFT_GRAPH_DEFAULTS;
    options.allocator = allocator;
    weft_recurrent_options deep = WEFT_RECURRENT_DEFAULTS;
    deep.layers = deep.bidirectional = 2;
    weft_graph *g = weft_graph_new_with(&options);
    weft_value *x = weft_input(g, "x", WEFT_I64, WEFT_SHAPE(3, WEFT_ANY));
    weft_sharing_begin(g);
    x = weft_nn_embedding(g, "words", x, 5, 4, NULL);
    for (int i = 0; i < 8; i++) /* enough to fill many of the graph's blocks of memory */
        x = weft_nn_transformer_block(g, "block", x, 2, 8, NULL);
    weft_nn_gru(g, "gru", weft_nn_lstm(g, "lstm", x, 2, NULL, NULL, &deep), 2, NULL, &deep);
    weft_parameters_in(g, "gru");
    const weft_status status = g ? weft_graph_status(g) : weft_last_status();
    weft_graph_free(g);
    return status;
}

TEST(any_allocation_may_fail) {
    test_each_allocation_failing(build_every_layer, NULL);
}

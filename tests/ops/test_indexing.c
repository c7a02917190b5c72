#include "support/fixtures.h"

REPEATED_TEST(a_bad_index_fails_the_run_and_changes_nothing, 3) {
    const double bad = (double[]){4, -1, 0x1p32}[_i];
    const char *text = (const char *[]){"4", "-1", "4294967296"}[_i];
    weft_graph *g = weft_graph_new();
    weft_value *table = weft_parameter(g, "table", WEFT_F32, WEFT_SHAPE(4, 2),
                                       (weft_initializer){WEFT_INIT_FILL, .a = 3});
    weft_value *ids = weft_input(g, "ids", WEFT_I64, WEFT_SHAPE(WEFT_ANY));
    weft_value *doubled = weft_index_add(g, table, 0, ids, weft_embedding(g, table, ids));
    weft_value *update = weft_assign(g, table, doubled);
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(update), NULL);

    ASSERT_FAILS(test_run(plan, FEEDS({ids, TENSOR_OF(WEFT_I64, WEFT_SHAPE(3), 0, 1, bad)})),
                 WEFT_ERROR_DATA, text);
    ASSERT_ELEMENTS(test_variable(executor, table), 0, 3);
    ASSERT_OK(test_run(plan, FEEDS({ids, TENSOR_OF(WEFT_I64, WEFT_SHAPE(3), 0, 3, 3)})));
    ASSERT_ELEMENTS(test_variable(executor, table), 0, 6, 6, 3, 3, 3, 3, 9, 9);
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(one_hot_refuses_a_class_out_of_range) {
    weft_graph *g = weft_graph_new();
    weft_value *labels = weft_input(g, "labels", WEFT_I32, WEFT_SHAPE(2));
    ASSERT_FAILS(test_try(g, weft_one_hot(g, labels, 10, WEFT_F32),
                          FEEDS({labels, TENSOR_OF(WEFT_I32, WEFT_SHAPE(2), 3, 12)})),
                 WEFT_ERROR_DATA, "12");
    weft_graph_free(g);
}

TEST(repeats_in_bf16_add_up_past_256) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, test_zeros(WEFT_BF16, WEFT_SHAPE(2)));
    weft_value *ids = weft_constant(g, test_zeros(WEFT_I32, WEFT_SHAPE(1000)));
    weft_value *ones = weft_constant(g, TENSOR_OF(WEFT_BF16, WEFT_SHAPE(1000), 1));
    ASSERT_ELEMENTS(test_evaluate(g, weft_scatter_add(g, x, 0, ids, ones), NULL), 0, 1000, 0);
    weft_graph_free(g);
}

TEST(a_scatter_may_read_the_value_that_it_overwrites) {
    weft_graph *g = weft_graph_new();
    weft_value *input = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(3));
    weft_value *x = weft_neg(g, input);
    weft_value *ids = weft_constant(g, TENSOR_OF(WEFT_I32, WEFT_SHAPE(3), 1, 2, 0));
    weft_value *same_memory = weft_squeeze(g, weft_unsqueeze(g, x, 0), 0);
    ASSERT_ELEMENTS(test_evaluate(g, weft_neg(g, weft_scatter(g, x, 0, ids, same_memory)),
                                  FEEDS({input, TENSOR_OF(WEFT_F32, WEFT_SHAPE(3), 1, 2, 3)})),
                    0, 3, 1, 2);
    weft_graph_free(g);
}

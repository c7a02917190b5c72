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

/* The simulator would take minutes to sort more. An f32 sum of these is off by 2e-5 already. */
#define TERMS (test_device_is_cpu() ? 500000 : 5000)

/* Each sends TERMS copies of `term` to element 0 of a vector of 2. */
static weft_value *long_sum(weft_graph *g, int kind, weft_value *term) {
    weft_value *x = weft_constant(g, test_zeros(weft_value_dtype(term), WEFT_SHAPE(2))),
               *sum = NULL;
    weft_value *ids = weft_constant(g, test_zeros(WEFT_I32, WEFT_SHAPE(TERMS)));
    weft_value *terms = weft_expand(g, term, WEFT_SHAPE(TERMS));
    if (kind < 2)
        return (kind ? weft_index_add : weft_scatter_add)(g, x, 0, ids, terms);
    weft_pad_options edge = WEFT_PAD_DEFAULTS;
    edge.mode = WEFT_PAD_EDGE;
    weft_value *first = weft_slice(g, x, 0, 0, 1, 1);
    weft_value *read = kind == 2   ? weft_gather(g, x, 0, ids)
                       : kind == 3 ? weft_index_select(g, x, 0, ids)
                       : kind == 4 ? weft_pad(g, first, WEFT_INTS(TERMS - 1), WEFT_INTS(0), &edge)
                                   : weft_resize(g, first, WEFT_INTS(TERMS), NULL);
    weft_gradients_from(g, WEFT_VALUES(read), WEFT_VALUES(terms), WEFT_VALUES(x), &sum);
    return sum;
}

REPEATED_TEST(a_long_sum_into_one_place_does_not_drift, 6) {
    weft_graph *g = weft_graph_new();
    ASSERT_ELEMENTS(test_evaluate(g, long_sum(g, _i, weft_scalar(g, WEFT_F32, 0.1)), NULL), 1e-7,
                    0.1 * TERMS, 0);
    weft_graph_free(g);
}

REPEATED_TEST(nor_does_one_of_another_type, 6) {
    const weft_dtype dtype = (const weft_dtype[]){WEFT_F16, WEFT_BF16, WEFT_F64}[_i / 2];
    const double term = test_at(TENSOR_OF(dtype, WEFT_SCALAR_SHAPE, 0.1), 0);
    weft_graph *g = weft_graph_new();
    ASSERT_CLOSE(test_evaluate(g, long_sum(g, _i % 2, weft_scalar(g, dtype, term)), NULL),
                 TENSOR_OF(dtype, WEFT_SHAPE(2), TERMS * term, 0), dtype == WEFT_F64 ? 1e-11 : 0);
    weft_graph_free(g);
}

TEST(rows_add_up_to_the_rounded_f64_sum_at_any_thread_count) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, test_random(WEFT_F32, WEFT_SHAPE(2, 7, 37), -1, 1, 1));
    weft_value *ids = weft_constant(g, test_random(WEFT_I64, WEFT_SHAPE(1500), 1, 6, 2));
    weft_value *rows = weft_constant(g, test_random(WEFT_F32, WEFT_SHAPE(2, 1500, 37), 0, 1, 3));
    weft_value *wide =
        weft_index_add(g, weft_cast(g, x, WEFT_F64), 1, ids, weft_cast(g, rows, WEFT_F64));
    const weft_tensor expected = test_evaluate(g, weft_cast(g, wide, WEFT_F32), NULL);
    weft_value *sum = weft_index_add(g, x, 1, ids, rows);
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    for (options.threads = 1; options.threads <= 3; options.threads += 2) {
        weft_executor *executor = test_executor(g, &options);
        weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(sum), NULL);
        ASSERT_OK(test_run(plan, NULL));
        ASSERT_SAME_BITS(test_fetch(plan, sum), expected);
        weft_executor_free(executor);
    }
    weft_graph_free(g);
}

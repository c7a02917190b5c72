#include <float.h>

#include "graph/op.h"
#include "ops/attention/attention.h"
#include "support/fixtures.h"

static weft_value *random_constant(weft_graph *graph, weft_shape shape, uint64_t seed) {
    return weft_constant(graph, test_random(WEFT_F32, shape, -1, 1, seed));
}

static weft_value *column(weft_graph *graph, weft_dtype dtype, double first, double second) {
    return weft_constant(graph, TENSOR_OF(dtype, WEFT_SHAPE(2, 1), first, second));
}

static const weft_dtype both_paths[] = {WEFT_F32, WEFT_F64};

REPEATED_TEST(a_fully_masked_row_gives_zeros, 4) {
    const weft_dtype dtype = both_paths[_i % 2];
    weft_graph *graph = weft_graph_new();
    weft_value *key = column(graph, dtype, 0, 1), *gradient = NULL;
    weft_value *mask = _i / 2 ? column(graph, WEFT_BOOL, 1, 0) : column(graph, dtype, 0, -INFINITY);
    weft_value *y = weft_attention(graph, column(graph, dtype, 1, 1), key,
                                   column(graph, dtype, 10, 20), mask, NULL);
    ASSERT_OK(weft_gradients(graph, weft_sum(graph, y, NULL), WEFT_VALUES(key), &gradient));
    const weft_tensor *results =
        test_evaluate_all(graph, WEFT_TRAIN, WEFT_VALUES(y, gradient), NULL);
    ASSERT_ELEMENTS(results[0], 1e-6, 17.310586, 0);
    ASSERT_ELEMENTS(results[1], 2e-6, -1.966119, 1.966119);
    weft_graph_free(graph);
}

/* Exporters mask with the lowest float, which swallows the scores and leaves equal weights. */
TEST(the_lowest_mask_keeps_gradients_right) {
    weft_graph *graph = weft_graph_new();
    weft_value *x = column(graph, WEFT_F32, 0, 1), *value = column(graph, WEFT_F32, 10, 20);
    weft_value *y =
        weft_attention(graph, x, x, value, weft_scalar(graph, WEFT_F32, -FLT_MAX), NULL);
    weft_value *gradient = NULL;
    ASSERT_OK(weft_gradients(graph, weft_sum(graph, y, NULL), WEFT_VALUES(value), &gradient));
    const weft_tensor *results =
        test_evaluate_all(graph, WEFT_TRAIN, WEFT_VALUES(y, gradient), NULL);
    ASSERT_ELEMENTS(results[0], 1e-6, 15);
    ASSERT_ELEMENTS(results[1], 1e-6, 1);
    weft_graph_free(graph);
}

REPEATED_TEST(a_cache_is_read_only_as_far_as_it_is_filled, 2) {
    const weft_dtype dtype = both_paths[_i];
    weft_graph *graph = weft_graph_new();
    weft_attention_options options = WEFT_ATTENTION_DEFAULTS;
    options.position = weft_input(graph, "position", WEFT_I32, WEFT_SHAPE(1));
    weft_value *cache = weft_constant(graph, TENSOR_OF(dtype, WEFT_SHAPE(4, 1), 1, 2, 6, NAN));
    weft_value *y = weft_attention(graph, column(graph, dtype, 0, 0), cache, cache, NULL, &options);
    const weft_tensor position = test_zeros(WEFT_I32, WEFT_SHAPE(1));
    const test_feed *feeds = FEEDS({options.position, position});
    *(int32_t *)position.data = 1;
    ASSERT_ELEMENTS(test_evaluate(graph, y, feeds), 1e-6, 3);
    *(int32_t *)position.data = 3;
    ASSERT_FAILS(test_try(graph, y, feeds), WEFT_ERROR_DATA, "attention");
    *(int32_t *)position.data = -1;
    ASSERT_FAILS(test_try(graph, y, feeds), WEFT_ERROR_DATA, "-1");
    weft_graph_free(graph);
}

/* The result and three gradients of causal, grouped attention with dropout, over several blocks. */
static const weft_tensor *attend_with_dropout(weft_dtype dtype) {
    weft_graph *graph = weft_graph_new();
    weft_attention_options options = WEFT_ATTENTION_DEFAULTS;
    options.causal = 1;
    options.dropout = 0.3;
    weft_value *in[4], *out[4];
    for (int i = 0; i < 4; i++) {
        const weft_shape shape = WEFT_SHAPE(i == 1 || i == 2 ? 1 : 2, 270, 3);
        in[i] = weft_constant(graph, test_random(dtype, shape, -1, 1, (uint64_t)i));
    }
    out[3] = weft_attention(graph, in[0], in[1], in[2], NULL, &options);
    ASSERT_OK(weft_gradients_from(graph, WEFT_VALUES(out[3]), WEFT_VALUES(in[3]),
                                  (weft_values){in, 3}, out));
    const weft_tensor *results = test_evaluate_all(graph, WEFT_TRAIN, (weft_values){out, 4}, NULL);
    weft_graph_free(graph);
    return results;
}

TEST(fused_dropout_matches_the_decomposition) {
    const weft_tensor *fused = attend_with_dropout(WEFT_F32),
                      *plain = attend_with_dropout(WEFT_F64);
    for (int i = 0; i < 4; i++)
        ASSERT_CLOSE(fused[i], plain[i], 1e-5);
}

TEST(dropout_draws_again_on_each_run) {
    weft_graph *graph = weft_graph_new();
    weft_attention_options options = WEFT_ATTENTION_DEFAULTS;
    options.dropout = 0.25;
    weft_value *ones = weft_constant(graph, TENSOR_OF(WEFT_F32, WEFT_SHAPE(100, 1), 1));
    weft_value *y = weft_attention(graph, ones, ones, ones, NULL, &options);
    weft_executor *executor = test_executor(graph, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(y), NULL);
    ASSERT_OK(test_run(plan, NULL));
    const weft_tensor first = test_fetch(plan, y);
    ASSERT_OK(test_run(plan, NULL));
    const weft_tensor second = test_fetch(plan, y);
    double mean = 0, changed = 0;
    for (int i = 0; i < 100; i++) {
        mean += test_at(first, i) / 100;
        changed += test_at(first, i) != test_at(second, i);
    }
    ck_assert_double_eq_tol(mean, 1, 0.03); /* five standard deviations */
    ck_assert_double_gt(changed, 70);
    weft_executor_free(executor);
    weft_graph_free(graph);
}

/* Self-attention and its gradient, with heads split off and joined as PyTorch models do it. */
static weft_report report_for(int64_t length, weft_head_layout layout) {
    weft_graph *graph = weft_graph_new();
    weft_attention_options options = WEFT_ATTENTION_DEFAULTS;
    options.layout = layout;
    weft_value *x = weft_input(graph, "x", WEFT_F32, WEFT_SHAPE(2, length, 96)), *gradient = NULL;
    weft_value *parts[3];
    ASSERT_OK(weft_split(graph, x, -1, 3, NULL, parts));
    for (int i = 0; i < 3; i++) {
        parts[i] = weft_unflatten(graph, parts[i], -1, WEFT_SHAPE(4, 8));
        if (layout == WEFT_HEADS_FIRST)
            parts[i] = weft_transpose(graph, parts[i], 1, 2);
    }
    weft_value *y = weft_attention(graph, parts[0], parts[1], parts[2], NULL, &options);
    if (layout == WEFT_HEADS_FIRST)
        y = weft_transpose(graph, y, 1, 2);
    y = weft_flatten(graph, y, -2, -1);
    weft_value *squares = weft_mul(graph, y, y);
    ASSERT_OK(weft_gradients(graph, weft_sum(graph, squares, NULL), WEFT_VALUES(x), &gradient));
    weft_executor *executor = test_executor(graph, NULL);
    weft_report report = WEFT_REPORT_DEFAULTS;
    ASSERT_OK(
        weft_plan_report(weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(gradient), NULL), &report));
    weft_executor_free(executor);
    weft_graph_free(graph);
    return report;
}

TEST(memory_is_linear_in_the_sequence) {
    ck_assert_uint_le(report_for(10000, WEFT_SEQUENCE_FIRST).arena_bytes,
                      11 * report_for(1000, WEFT_SEQUENCE_FIRST).arena_bytes);
}

TEST(transposing_the_heads_costs_no_copy) {
    ck_assert_uint_eq(report_for(16, WEFT_HEADS_FIRST).steps,
                      report_for(16, WEFT_SEQUENCE_FIRST).steps);
}

/* A model file can give any op any inputs. */
REPEATED_TEST(inputs_that_no_builder_would_give_are_refused, 7) {
    const struct {
        const char *op;
        int input;
    } cases[] = {{"attention", WF_ATTENTION_RANDOM_STATE},
                 {"attention_backward", WF_ATTENTION_UPSTREAM},
                 {"attention_backward", WF_ATTENTION_RESULT},
                 {"attention_backward", WF_ATTENTION_STATISTICS},
                 {"rotate_pairs", WF_ROTATE_X},
                 {"rotate_pairs", WF_ROTATE_COSINES},
                 {"rotate_pairs", WF_ROTATE_SINES}};
    weft_graph *graph = weft_graph_new();
    weft_value *x = weft_input(graph, "x", WEFT_F32, WEFT_SHAPE(2, 3, 4)), *gradient;
    weft_value *y = weft_attention(graph, weft_rotary(graph, x, NULL), x, x, NULL, NULL);
    ASSERT_OK(weft_gradients(graph, weft_sum(graph, y, NULL), WEFT_VALUES(x), &gradient));
    size_t id = 0;
    while (strcmp(graph->nodes.items[id]->op->name, cases[_i].op) != 0)
        id++;
    const wf_node *node = graph->nodes.items[id];
    weft_value *inputs[WF_ATTENTION_INPUTS] = {0};
    memcpy(inputs, node->inputs, (size_t)node->input_count * sizeof(weft_value *));
    inputs[cases[_i].input] = random_constant(graph, WEFT_SHAPE(1, 1, 4), 1);
    wf_apply(graph, node->op, (weft_values){inputs, (size_t)node->op->max_inputs}, node->attributes,
             NULL);
    ASSERT_FAILS(weft_graph_status(graph), WEFT_ERROR_ARGUMENT, cases[_i].op);
    weft_graph_free(graph);
}

TEST(bad_shapes_are_named) {
    const struct {
        weft_shape query, key, value, mask;
        const char *message;
    } cases[] = {
        {{1, {4}}, {2, {5, 4}}, {2, {5, 4}}, {0}, "[4] has too few axes"},
        {{2, {3, 4}}, {2, {5, 6}}, {2, {5, 4}}, {0}, "width of 6, but the queries of 4"},
        {{2, {3, 4}}, {2, {5, 4}}, {2, {6, 4}}, {0}, "length of 5, but the values of 6"},
        {{3, {4, 3, 2}}, {3, {3, 3, 2}}, {3, {3, 3, 2}}, {0}, "4 query heads cannot share 3"},
        {{4, {2, 1, 3, 2}}, {4, {3, 1, 3, 2}}, {4, {2, 1, 3, 2}}, {0}, "[3], but the queries [2]"},
        {{2, {3, 4}}, {2, {5, 4}}, {2, {5, 4}}, {2, {5, 3}}, "mask [5, 3] does not broadcast"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        weft_graph *graph = weft_graph_new();
        weft_value *query = random_constant(graph, cases[i].query, 1);
        weft_value *key = random_constant(graph, cases[i].key, 2);
        weft_value *value = random_constant(graph, cases[i].value, 3);
        weft_attention(graph, query, key, value, random_constant(graph, cases[i].mask, 4), NULL);
        ASSERT_FAILS(weft_graph_status(graph), WEFT_ERROR_SHAPE, cases[i].message);
        weft_graph_free(graph);
    }
}

REPEATED_TEST(bad_options_are_named, 7) {
    static const char *const messages[] = {"dropout", "scale",   "layout 7", "i32 or i64, not f32",
                                           "odd",     "2 pairs", "base"};
    weft_graph *graph = weft_graph_new();
    weft_value *x = random_constant(graph, WEFT_SHAPE(2, 3), 1);
    weft_attention_options attention = WEFT_ATTENTION_DEFAULTS;
    attention.dropout = _i == 0 ? 1.5 : 0;
    attention.scale = _i == 1 ? NAN : 1;
    attention.layout = _i == 2 ? (weft_head_layout)7 : WEFT_HEADS_FIRST;
    attention.position = _i == 3 ? weft_scalar(graph, WEFT_F32, 0) : NULL;
    weft_rotary_options rotary = WEFT_ROTARY_DEFAULTS;
    rotary.pairs = _i == 6 ? 1 : 2 * (_i == 5);
    rotary.base = _i == 6 ? 0 : 100;
    ck_assert_ptr_null(
        weft_rotary(graph, weft_attention(graph, x, x, x, NULL, &attention), &rotary));
    ck_assert_int_ne(weft_graph_status(graph), WEFT_OK);
    ASSERT_MESSAGE(messages[_i]);
    weft_graph_free(graph);
}

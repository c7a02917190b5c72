#include "support/fixtures.h"

static weft_value *floats(weft_graph *graph, const char *name, weft_shape shape) {
    return weft_input(graph, name, WEFT_F32, shape);
}

TEST(bad_operands_are_named) {
    const struct {
        bool is_linear;
        weft_shape a, b, bias;
        const char *message;
    } cases[] = {
        {false,
         WEFT_SHAPE(WEFT_ANY, 64),
         WEFT_SHAPE(32, 10),
         {0},
         "fc2 (matmul): cannot multiply [?, 64] by [32, 10]"},
        {false, WEFT_SHAPE(2, 3, 4), WEFT_SHAPE(3, 4, 5), {0}, "[2, 3, 4] by [3, 4, 5]"},
        {false, WEFT_SCALAR_SHAPE, WEFT_SHAPE(1, 1), {0}, "cannot multiply []"},
        {false, WEFT_SHAPE(3), WEFT_SCALAR_SHAPE, {0}, "by []"},
        {true, WEFT_SHAPE(8, 64), WEFT_SHAPE(10, 32), {0}, "by the transpose of [10, 32]"},
        {true, WEFT_SHAPE(8, 4), WEFT_SHAPE(2, 4, 4), {0}, "[out, in], not [2, 4, 4]"},
        {true, WEFT_SHAPE(8, 4), WEFT_SHAPE(256, 4), WEFT_SHAPE(128), "shape [256], not [128]"},
        {true, WEFT_SHAPE(8, 4), WEFT_SHAPE(256, 4), WEFT_SHAPE(1), "shape [256], not [1]"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        weft_graph *graph = weft_graph_new();
        weft_scope_begin(graph, "fc2");
        weft_value *a = floats(graph, "a", cases[i].a), *b = floats(graph, "b", cases[i].b);
        weft_value *bias = cases[i].bias.rank ? floats(graph, "bias", cases[i].bias) : NULL;
        ck_assert_ptr_null(cases[i].is_linear ? weft_linear(graph, a, b, bias)
                                              : weft_matmul(graph, a, b));
        ASSERT_FAILS(weft_graph_status(graph), WEFT_ERROR_SHAPE, cases[i].message);
        weft_graph_free(graph);
    }
}

TEST(types_are_not_promoted) {
    weft_graph *graph = weft_graph_new();
    weft_value *x = weft_input(graph, "x", WEFT_F16, WEFT_SHAPE(2, 2));
    weft_linear(graph, x, x, floats(graph, "bias", WEFT_SHAPE(2)));
    ASSERT_FAILS(weft_graph_status(graph), WEFT_ERROR_DTYPE, "f32, but the first operand is f16");
    weft_graph_free(graph);
}

TEST(unknown_dimensions_are_checked_when_bound) {
    weft_graph *graph = weft_graph_new();
    weft_value *x = floats(graph, "x", WEFT_SHAPE(WEFT_ANY, WEFT_ANY));
    const weft_tensor wide = test_zeros(WEFT_F32, WEFT_SHAPE(2, 3));
    ASSERT_FAILS(test_try(graph, weft_matmul(graph, x, x), FEEDS({x, wide})), WEFT_ERROR_SHAPE,
                 "cannot multiply [2, 3] by [2, 3]");
    weft_graph_free(graph);
}

TEST(half_sums_are_rounded_once) {
    weft_graph *graph = weft_graph_new();
    weft_value *x = weft_constant(graph, TENSOR_OF(WEFT_BF16, WEFT_SHAPE(5, 4096), 1));
    ASSERT_ELEMENTS(test_evaluate(graph, weft_linear(graph, x, x, NULL), NULL), 0, 4096);
    weft_graph_free(graph);
}

TEST(large_batches_match_single_products) {
    weft_graph *graph = weft_graph_new();
    weft_value *a = weft_constant(graph, test_random(WEFT_F32, WEFT_SHAPE(3, 96, 96), -1, 1, 1));
    weft_value *last = weft_select(graph, a, 0, 2);
    const weft_tensor *results =
        test_evaluate_all(graph, WEFT_INFER,
                          WEFT_VALUES(weft_select(graph, weft_matmul(graph, a, a), 0, 2),
                                      weft_matmul(graph, last, last)),
                          NULL);
    ASSERT_CLOSE(results[0], results[1], 1e-5);
    weft_graph_free(graph);
}

TEST(einsum_says_what_is_wrong_with_an_equation) {
    static const char *const cases[][2] = {
        {"ij", "too few terms for 2 operands"},
        {"ij,jk,kl", "must end after operand 1"},
        {"ij,jk->i,k", "must end after operand 1"},
        {"ij,jkl", "3 labels for operand 1, which is [3, 4]"},
        {"i2,jk", "a label that is no letter"},
        {"ii,jk", "repeats i for axes of operand 0, [2, 3], that differ"},
        {"ij,jk->ii", "the label i twice"},
        {"ij,jk->z", "the label z twice, or on no operand"},
        {NULL, "needs an equation"}};
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        weft_graph *g = weft_graph_new();
        weft_value *a = weft_input(g, "a", WEFT_F32, WEFT_SHAPE(2, 3));
        weft_value *b = weft_input(g, "b", WEFT_F32, WEFT_SHAPE(3, 4));
        ck_assert_ptr_null(weft_einsum(g, cases[i][0], WEFT_VALUES(a, b)));
        ASSERT_FAILS(weft_graph_status(g), WEFT_ERROR_ARGUMENT, cases[i][1]);
        weft_graph_free(g);
    }
}

TEST(einsum_names_a_label_whose_lengths_differ) {
    static const char *const cases[][2] = {
        {"ij,jk", "einsum \"ij,jk\": j has length 4 in operand 0, but 5 in operand 1"},
        {"ij,ik->ijk", "i has length 3 in operand 0, but 5 in operand 1"},
        {"...j,...k", "an axis of the ellipsis has length 3 in operand 0, but 5 in operand 1"}};
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        weft_graph *g = weft_graph_new();
        weft_value *a = weft_input(g, "a", WEFT_F32, WEFT_SHAPE(3, 4));
        weft_value *b = weft_input(g, "b", WEFT_F32, WEFT_SHAPE(5, 2));
        ck_assert_ptr_null(weft_einsum(g, cases[i][0], WEFT_VALUES(a, b)));
        ASSERT_FAILS(weft_graph_status(g), WEFT_ERROR_SHAPE, cases[i][1]);
        weft_graph_free(g);
    }
}

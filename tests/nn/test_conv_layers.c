#include "support/fixtures.h"

static void assert_shape(const weft_value *value, weft_shape expected) {
    ASSERT_BUILT(value);
    const weft_shape actual = weft_value_shape(value);
    ck_assert_int_eq(actual.rank, expected.rank);
    ck_assert_mem_eq(actual.dims, expected.dims, sizeof(int64_t) * (size_t)expected.rank);
}

/* The variable fills most of [-bound, bound], and stays within it. */
static void assert_bound(const weft_graph *graph, const char *name, double bound) {
    weft_executor *executor = test_executor(graph, NULL);
    const weft_tensor tensor = test_variable(executor, weft_find(graph, name));
    double low = 0, high = 0;
    for (int64_t i = 0; i < weft_shape_count(tensor.shape); i++) {
        low = fmin(low, test_at(tensor, i));
        high = fmax(high, test_at(tensor, i));
    }
    ck_assert(low >= -bound * 1.000001 && low < -0.8 * bound);
    ck_assert(high <= bound * 1.000001 && high > 0.8 * bound);
    weft_executor_free(executor);
}

TEST(parameters_are_named_shaped_and_initialised_as_in_pytorch) {
    weft_graph *g = weft_graph_new();
    weft_conv_options options = WEFT_CONV_DEFAULTS;
    options.groups = options.stride[0] = options.stride[1] = 2;
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 8, 9, 10));
    weft_value *h = weft_nn_conv(g, "down", x, 128, WEFT_SHAPE(3, 2), &options);
    assert_shape(h, WEFT_SHAPE(WEFT_ANY, 128, 4, 5));
    assert_shape(weft_find(g, "down.weight"), WEFT_SHAPE(128, 4, 3, 2));
    assert_shape(weft_find(g, "down.bias"), WEFT_SHAPE(128));
    options.bias = 0;
    assert_shape(weft_nn_conv_transpose(g, "up", h, 6, WEFT_SHAPE(3, 2), &options),
                 WEFT_SHAPE(WEFT_ANY, 6, 9, 10));
    assert_shape(weft_find(g, "up.weight"), WEFT_SHAPE(128, 3, 3, 2));
    ck_assert_ptr_null(weft_find(g, "up.bias"));
    assert_bound(g, "down.weight", 1 / sqrt(24));
    assert_bound(g, "down.bias", 1 / sqrt(24));
    assert_bound(g, "up.weight", 1 / sqrt(18));
    weft_graph_free(g);
}

TEST(a_run_sees_the_latest_weights) {
    weft_graph *g = weft_graph_new();
    weft_conv_options options = WEFT_CONV_DEFAULTS;
    options.channels_last = 1;
    options.bias = 0;
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(1, 3, 1));
    weft_value *y = weft_nn_conv(g, "conv", x, 1, WEFT_SHAPE(2), &options);
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y), NULL);
    for (int scale = 1; scale <= 2; scale++) {
        ASSERT_OK(weft_write_variable(executor, weft_find(g, "conv.weight"),
                                      TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, 1, 2), scale, 10)));
        ASSERT_OK(test_run(plan, FEEDS({x, TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, 3, 1), 1, 2, 3)})));
        ASSERT_ELEMENTS(test_fetch(plan, y), 0, 20 + scale, 30 + 2 * scale);
    }
    weft_plan_free(plan);
    weft_executor_free(executor);
    weft_graph_free(g);
}

static const struct {
    int64_t in, out, groups;
    weft_shape kernel;
    const char *message;
} refusals[] = {
    {WEFT_ANY, 4, 1, {1, {3}}, "conv1 (conv): the channels of [1, ?, 8] must be known"},
    {4, 0, 1, {1, {3}}, "out_channels must be positive"},
    {4, 6, 4, {1, {3}}, "4 groups do not divide 4 and 6 channels"},
    {4, 4, 1, {2, {3, 3}}, "a positive size for each spatial axis"},
    {4, 4, 1, {1, {9}}, "conv1 (conv): the kernel spans 9"},
};

REPEATED_TEST(bad_layers_are_refused, sizeof refusals / sizeof *refusals) {
    weft_graph *g = weft_graph_new();
    weft_conv_options options = WEFT_CONV_DEFAULTS;
    options.groups = refusals[_i].groups;
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(1, refusals[_i].in, 8));
    ck_assert_ptr_null(
        weft_nn_conv(g, "conv1", x, refusals[_i].out, refusals[_i].kernel, &options));
    ck_assert_int_ne(weft_graph_status(g), WEFT_OK);
    ASSERT_MESSAGE(refusals[_i].message);
    weft_graph_free(g);
}

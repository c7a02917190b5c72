#include "support/fixtures.h"

static const weft_dtype floats[] = {WEFT_F32, WEFT_F64, WEFT_F16, WEFT_BF16};

/* Pools x, and gives the result and the gradient of its sum. */
static const weft_tensor *max_and_gradient(weft_tensor given, weft_shape kernel,
                                           const weft_pool_options *options) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", given.dtype, given.shape), *dx;
    weft_value *y = weft_max_pool(g, x, kernel, options);
    ASSERT_OK(weft_gradients(g, weft_sum(g, y, NULL), WEFT_VALUES(x), &dx));
    const weft_tensor *results =
        test_evaluate_all(g, WEFT_TRAIN, WEFT_VALUES(y, dx), FEEDS({x, given}));
    weft_graph_free(g);
    return results;
}

REPEATED_TEST(the_first_maximum_or_the_last_nan_is_chosen, 4) {
    const weft_tensor x = TENSOR_OF(floats[_i], WEFT_SHAPE(4, 1, 2, 2), 1, 2, 2, 2, NAN, 5, NAN, 9,
                                    -INFINITY, -INFINITY, -INFINITY, -INFINITY, -0.0, 0, 0, -1);
    const weft_tensor *results = max_and_gradient(x, WEFT_SHAPE(2, 2), NULL);
    ASSERT_ELEMENTS(results[0], 0, 2, NAN, -INFINITY, 0);
    ck_assert(signbit(test_at(results[0], 3)));
    ASSERT_ELEMENTS(results[1], 0, 0, 1, 0, 0, 0, 0, 1, 0, 1, 0, 0, 0, 1, 0, 0, 0);
}

REPEATED_TEST(padding_is_never_the_maximum, 4) {
    weft_pool_options options = WEFT_POOL_DEFAULTS;
    options.stride[0] = options.padding[0] = 1;
    const weft_tensor x = TENSOR_OF(floats[_i], WEFT_SHAPE(1, 1, 3), -INFINITY, -3, -5);
    const weft_tensor *results = max_and_gradient(x, WEFT_SHAPE(2), &options);
    ASSERT_ELEMENTS(results[0], 0, -INFINITY, -3, -3, -5);
    ASSERT_ELEMENTS(results[1], 0, 1, 2, 1);
}

REPEATED_TEST(a_dilated_window_may_miss_the_image, 4) {
    weft_pool_options options = WEFT_POOL_DEFAULTS;
    options.padding[0] = 1;
    options.dilation[0] = 2;
    const weft_tensor *results =
        max_and_gradient(TENSOR_OF(floats[_i], WEFT_SHAPE(1, 1, 1), 7), WEFT_SHAPE(2), &options);
    ASSERT_ELEMENTS(results[0], 0, -INFINITY);
    ASSERT_ELEMENTS(results[1], 0, 0);
}

/* Large enough for threads to start in the middle of a row. */
REPEATED_TEST(vector_kernels_agree_with_the_plain_ones, 2) {
    weft_pool_options options = WEFT_POOL_DEFAULTS;
    options.channels_last = 1;
    options.stride[0] = options.stride[1] = 2;
    options.padding[0] = options.padding[1] = _i;
    const weft_tensor integers = test_random(WEFT_I32, WEFT_SHAPE(3, 46, 42, 37), -9, 9, 1);
    const weft_tensor *results[2];
    for (int i = 0; i < 2; i++) {
        const weft_tensor x = test_zeros(floats[i], integers.shape);
        ASSERT_OK(weft_tensor_copy(x, integers));
        results[i] = max_and_gradient(x, WEFT_SHAPE(2 + _i, 2 + _i), &options);
    }
    ASSERT_CLOSE(results[0][0], results[1][0], 0);
    ASSERT_CLOSE(results[0][1], results[1][1], 0);
}

TEST(global_pooling_takes_any_image_size) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(1, 2, WEFT_ANY, WEFT_ANY));
    weft_value *largest = weft_global_max_pool(g, x, NULL);
    weft_value *mean = weft_global_avg_pool(g, x, NULL);
    ck_assert_int_eq(weft_shape_count(weft_value_shape(largest)), 2);
    const weft_tensor given = TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, 2, 1, 3), 1, 5, 3, -4, -1, -1);
    ASSERT_ELEMENTS(test_evaluate(g, largest, FEEDS({x, given})), 0, 5, -1);
    ASSERT_ELEMENTS(test_evaluate(g, mean, FEEDS({x, given})), 1e-6, 3, -2);
    weft_graph_free(g);
}

static const struct {
    weft_shape kernel;
    int64_t padding;
    weft_dtype dtype;
    weft_status status;
    const char *message;
} refusals[] = {
    {{2, {2, 2}}, 0, WEFT_I32, WEFT_ERROR_DTYPE, "needs floats, not i32"},
    {{0, {0}}, 0, WEFT_F32, WEFT_ERROR_SHAPE, "a size for each spatial axis"},
    {{1, {2}}, 0, WEFT_F32, WEFT_ERROR_SHAPE, "the kernel has 1 axes"},
    {{2, {2, 0}}, 0, WEFT_F32, WEFT_ERROR_ARGUMENT, "the kernel's size must be"},
    {{2, {2, 5}}, 0, WEFT_F32, WEFT_ERROR_SHAPE, "the kernel spans 5"},
    {{2, {2, 2}}, 2, WEFT_F32, WEFT_ERROR_ARGUMENT, "would hold a whole window"},
};

REPEATED_TEST(bad_windows_are_refused, sizeof refusals / sizeof *refusals) {
    weft_graph *g = weft_graph_new();
    weft_pool_options options = WEFT_POOL_DEFAULTS;
    options.padding[0] = refusals[_i].padding;
    weft_value *x = weft_input(g, "x", refusals[_i].dtype, WEFT_SHAPE(1, 1, 4, 4));
    ck_assert_ptr_null(weft_avg_pool(g, x, refusals[_i].kernel, &options));
    ASSERT_FAILS(weft_graph_status(g), refusals[_i].status, refusals[_i].message);
    weft_graph_free(g);
}

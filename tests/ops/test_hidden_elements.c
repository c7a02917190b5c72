/* A NaN or an infinity reaches only the results and gradients that depend on its element. */
#include "base/dtype.h"
#include "base/shape.h"
#include "support/fixtures.h"

/* ---- Attention ---- */

/* More keys than one block holds. The mask hides every third key, and all keys from one query. */
enum { QUERIES = 5, KEYS = 261, WIDTH = 3, VALUE_WIDTH = 35, BLIND_QUERY = 2 };
enum { QUERY, KEY, VALUE, UPSTREAM, OPERANDS };

static bool is_hidden(int operand, int64_t row) {
    return operand == KEY || operand == VALUE ? row % 3 == 0 : row == BLIND_QUERY;
}

static weft_tensor operand_with(weft_dtype dtype, int operand, double hidden) {
    const int64_t rows = operand == KEY || operand == VALUE ? KEYS : QUERIES;
    const int64_t width = operand <= KEY ? WIDTH : VALUE_WIDTH;
    const weft_tensor x = test_random(dtype, WEFT_SHAPE(rows, width), -1, 1, (uint64_t)operand);
    for (int64_t i = 0; i < rows * width; i++)
        if (is_hidden(operand, i / width) && i % width == width - 1)
            wf_store_double(x.data, dtype, i, hidden);
    return x;
}

static weft_tensor mask_of(weft_dtype dtype) {
    const weft_tensor mask = test_zeros(dtype, WEFT_SHAPE(QUERIES, KEYS));
    for (int i = 0; i < QUERIES * KEYS; i++) {
        const bool sees = !is_hidden(QUERY, i / KEYS) && !is_hidden(KEY, i % KEYS);
        wf_store_double(mask.data, dtype, i, dtype == WEFT_BOOL ? sees : log(sees));
    }
    return mask;
}

static const weft_dtype attention_types[] = {WEFT_F32, WEFT_F64, WEFT_F16};

REPEATED_TEST(attention_ignores_what_its_mask_hides, 6) {
    const weft_dtype dtype = attention_types[_i / 2];
    weft_graph *g = weft_graph_new();
    weft_value *x[OPERANDS], *results[7];
    for (int i = 0; i < OPERANDS; i++)
        x[i] = weft_input(g, (const char *[]){"q", "k", "v", "dy"}[i], dtype,
                          operand_with(dtype, i, 0).shape);
    weft_attention_options options = WEFT_ATTENTION_DEFAULTS;
    options.dropout = _i % 2 ? 0.25 : 0;
    weft_value *mask = weft_constant(g, mask_of(_i % 2 ? dtype : WEFT_BOOL));
    results[0] = weft_attention(g, x[QUERY], x[KEY], x[VALUE], mask, &options);
    const weft_values sources = {x, UPSTREAM};
    weft_gradients_from(g, WEFT_VALUES(results[0]), WEFT_VALUES(x[UPSTREAM]), sources, results + 1);
    weft_value *penalty = weft_add(g, weft_sum(g, weft_square(g, results[1]), NULL),
                                   weft_sum(g, weft_square(g, results[2]), NULL));
    ASSERT_OK(weft_gradients(g, penalty, sources, results + 4));

    /* First zeros, and then a bad number in one operand at a time. */
    const weft_tensor *expected = NULL;
    for (int bad = -1; bad < OPERANDS; bad++) {
        test_feed feeds[OPERANDS + 1] = {0};
        for (int i = 0; i < OPERANDS; i++)
            feeds[i] = (test_feed){x[i], operand_with(dtype, i,
                                                      i != bad       ? 0
                                                      : (_i + i) % 2 ? NAN
                                                                     : INFINITY)};
        const weft_tensor *found =
            test_evaluate_all(g, WEFT_TRAIN, (weft_values){results, 7}, feeds);
        expected = expected ? expected : found;
        for (int i = 0; i < 7; i++) {
            ck_assert(isfinite(test_at(found[i], 0)));
            ASSERT_CLOSE(found[i], expected[i], test_tolerance(dtype));
        }
    }
    weft_graph_free(g);
}

REPEATED_TEST(causal_attention_shows_a_bad_number_only_to_later_queries, 2) {
    const weft_dtype dtype = attention_types[_i];
    const weft_shape shape = WEFT_SHAPE(4, 1);
    weft_graph *g = weft_graph_new();
    weft_attention_options options = WEFT_ATTENTION_DEFAULTS;
    options.causal = 1;
    weft_value *query = weft_constant(g, test_zeros(dtype, shape)), *gradient = NULL;
    weft_value *y = weft_attention(
        g, query, weft_constant(g, TENSOR_OF(dtype, shape, 0, 1, 0, NAN)),
        weft_constant(g, TENSOR_OF(dtype, shape, 2, 4, INFINITY, 0)), NULL, &options);
    ASSERT_OK(weft_gradients(g, weft_sum(g, y, NULL), WEFT_VALUES(query), &gradient));
    const weft_tensor *results = test_evaluate_all(g, WEFT_TRAIN, WEFT_VALUES(y, gradient), NULL);
    ASSERT_ELEMENTS(results[0], 1e-6, 2, 3, INFINITY, NAN);
    ASSERT_ELEMENTS(results[1], 1e-6, 0, 0.5, NAN, NAN);
    weft_graph_free(g);
}

/* ---- Selections ---- */

TEST(linear_resizing_keeps_an_infinity_that_it_lands_on) {
    weft_graph *g = weft_graph_new();
    weft_resize_options options = WEFT_RESIZE_DEFAULTS;
    options.mode = WEFT_RESIZE_LINEAR;
    options.coordinates = WEFT_COORDINATES_ALIGN_CORNERS;
    weft_value *x = weft_constant(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(3), 1, -INFINITY, 3));
    ASSERT_ELEMENTS(test_evaluate(g, weft_resize(g, x, WEFT_INTS(5), &options), NULL), 0, 1,
                    -INFINITY, -INFINITY, -INFINITY, 3);
    weft_graph_free(g);
}

/* Each of these drops element 1 of a [1, 1, 2, 2] input. */
static weft_value *without_second_element(weft_graph *g, weft_value *x, int kind) {
    switch (kind) {
    case 0:
        return weft_tril(g, x, 0);
    case 1:
        return weft_gather(g, x, 3, weft_constant(g, test_zeros(WEFT_I32, weft_value_shape(x))));
    case 2:
        return weft_pad(g, x, WEFT_INTS(1), WEFT_INTS(-1), NULL);
    case 3:
        return weft_max_pool(g, x, WEFT_SHAPE(2, 2), NULL);
    case 4:
        return weft_topk(g, x, 1, NULL, NULL);
    default:
        return weft_dropout(g, x, 1);
    }
}

REPEATED_TEST(what_is_not_selected_gets_no_gradient_even_from_an_infinite_one, 6) {
    weft_graph *g = weft_graph_new();
    weft_value *x =
        weft_constant(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, 1, 2, 2), 1, -INFINITY, 3, 2));
    weft_value *y = without_second_element(g, x, _i), *gradient = NULL;
    weft_value *sum = weft_sum(g, y, NULL);
    ASSERT_OK(weft_gradients(g, weft_mul_scalar(g, sum, INFINITY), WEFT_VALUES(x), &gradient));
    const weft_tensor *results = test_evaluate_all(g, WEFT_TRAIN, WEFT_VALUES(sum, gradient), NULL);
    ck_assert(isfinite(test_at(results[0], 0)));
    ck_assert_double_eq(test_at(results[1], 1), 0);
    weft_graph_free(g);
}

/* ---- Windows: the fast f32 kernels against the plain f64 ones ---- */

static const struct window_case {
    enum { CONV, TRANSPOSE, AVERAGE } kind;
    int64_t channels, groups, size, kernel, stride, padding, dilation;
} windows[] = {{CONV, 3, 1, 8, 3, 2, 0, 1},      {CONV, 3, 1, 8, 2, 3, 1, 2},
               {CONV, 16, 1, 11, 3, 1, 1, 1},    {CONV, 16, 1, 13, 3, 1, 0, 1},
               {CONV, 5, 5, 8, 3, 2, 1, 1},      {CONV, 4, 2, 6, 1, 2, 0, 1},
               {TRANSPOSE, 3, 1, 4, 3, 2, 1, 1}, {TRANSPOSE, 4, 4, 4, 2, 3, 0, 2},
               {AVERAGE, 3, 1, 8, 3, 2, 1, 1},   {AVERAGE, 3, 1, 7, 2, 2, 0, 1}};

static weft_value *slide(weft_graph *g, const struct window_case *c, weft_value *x) {
    if (c->kind == AVERAGE) {
        weft_pool_options options = WEFT_POOL_DEFAULTS;
        options.stride[0] = options.stride[1] = c->stride;
        options.padding[0] = options.padding[1] = c->padding;
        return weft_avg_pool(g, x, WEFT_SHAPE(c->kernel, c->kernel), &options);
    }
    weft_conv_options options = WEFT_CONV_DEFAULTS;
    options.stride[0] = options.stride[1] = c->stride;
    options.padding[0] = options.padding[1] = c->padding;
    options.dilation[0] = options.dilation[1] = c->dilation;
    options.groups = c->groups;
    const weft_shape shape = WEFT_SHAPE(c->channels, c->channels / c->groups, c->kernel, c->kernel);
    weft_value *weight = weft_constant(g, test_random(WEFT_F32, shape, -1, 1, 1));
    weight = weft_name(g, weft_cast(g, weight, weft_value_dtype(x)), "weight");
    return (c->kind == CONV ? weft_conv : weft_conv_transpose)(g, x, weight, NULL, &options);
}

/* The first channel has NaN in its first and last elements. */
static weft_value *with_bad_corners(weft_graph *g, weft_dtype dtype, weft_shape shape) {
    const weft_tensor x = test_random(WEFT_F32, shape, -1, 1, 2);
    ((float *)x.data)[0] = ((float *)x.data)[shape.dims[2] * shape.dims[3] - 1] = NAN;
    return weft_cast(g, weft_constant(g, x), dtype);
}

/* The result, x's gradient, and the weight's gradient from a sound upstream one. */
static const weft_tensor *slide_as(const struct window_case *c, weft_dtype dtype) {
    weft_graph *g = weft_graph_new();
    weft_value *x = with_bad_corners(g, dtype, WEFT_SHAPE(1, c->channels, c->size, c->size));
    weft_value *y = slide(g, c, x), *dx = NULL, *dw = y;
    weft_gradients_from(g, WEFT_VALUES(y),
                        WEFT_VALUES(with_bad_corners(g, dtype, weft_value_shape(y))),
                        WEFT_VALUES(x), &dx);
    if (c->kind == CONV) /* a transpose multiplies x by the zeros that pad its upstream gradient */
        weft_gradients(g, weft_sum(g, y, NULL), WEFT_VALUES(weft_find(g, "weight")), &dw);
    const weft_tensor *results = test_evaluate_all(g, WEFT_TRAIN, WEFT_VALUES(y, dx, dw), NULL);
    weft_graph_free(g);
    return results;
}

REPEATED_TEST(a_nan_stays_within_the_windows_that_hold_it, WF_LENGTH(windows)) {
    const weft_tensor *fast = slide_as(&windows[_i], WEFT_F32),
                      *plain = slide_as(&windows[_i], WEFT_F64);
    for (int i = 0; i < 3; i++)
        ASSERT_CLOSE(fast[i], plain[i], 1e-4);
}

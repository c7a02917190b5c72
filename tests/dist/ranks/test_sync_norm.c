#include "dist/ranks/ranks.h"

enum { CHANNELS = 3 };

typedef struct norm_case {
    weft_dtype dtype;
    weft_shape shape;
    double low, high;
    bool channels_last, one_empty;
} norm_case;

static const norm_case cases[] = {
    {WEFT_F32, {2, {11, CHANNELS}}, -2, 3},
    {WEFT_F32, {4, {9, CHANNELS, 2, 3}}, -2, 3, .one_empty = true},
    {WEFT_F32, {3, {9, 5, CHANNELS}}, -2, 3, .channels_last = true},
    {WEFT_F32, {2, {4, CHANNELS}}, -2, 3},           /* a rank has a single value per channel */
    {WEFT_F32, {2, {16, CHANNELS}}, 10000, 10000.5}, /* the mean is far above the spread */
    {WEFT_F32, {2, {9, CHANNELS}}, -1e30, 2e30},     /* squares overflow */
    {WEFT_F64, {3, {9, CHANNELS, 2}}, -2, 3},
    {WEFT_BF16, {3, {9, CHANNELS, 2}}, -2, 3},
};

/* The definition, in double, on the whole batch. The parameters' gradients cover only elements
 * `begin` up to `end`. */
typedef struct reference {
    weft_tensor y, dx;
    double dscale[CHANNELS], dbias[CHANNELS], mean[CHANNELS], variance[CHANNELS];
} reference;

static const double scales[CHANNELS] = {0.5, -1.25, 2}, biases[CHANNELS] = {1, 0, -3};

static reference work_out(const norm_case *n, weft_tensor x, weft_tensor dy, int64_t begin,
                          int64_t end) {
    reference r = {test_zeros(WEFT_F64, x.shape), test_zeros(WEFT_F64, x.shape)};
    const int64_t count = weft_shape_count(x.shape), inner = n->channels_last ? 1 : x.strides[1];
    const double each = (double)count / CHANNELS;
    double dy_mean[CHANNELS] = {0}, dy_xhat_mean[CHANNELS] = {0};
    for (int pass = 0; pass < 4; pass++) {
        for (int64_t i = 0; i < count; i++) {
            const int64_t c = i / inner % CHANNELS;
            const double d = test_at(x, i) - r.mean[c], deviation = sqrt(r.variance[c] + 1e-5);
            const double xhat = d / deviation, up = test_at(dy, i);
            r.mean[c] += pass == 0 ? test_at(x, i) / each : 0;
            r.variance[c] += pass == 1 ? d * d / each : 0;
            dy_mean[c] += pass == 2 ? up / each : 0;
            dy_xhat_mean[c] += pass == 2 ? up * xhat / each : 0;
            r.dscale[c] += pass == 2 && i >= begin && i < end ? up * xhat : 0;
            r.dbias[c] += pass == 2 && i >= begin && i < end ? up : 0;
            ((double *)r.y.data)[i] = xhat * scales[c] + biases[c];
            ((double *)r.dx.data)[i] =
                scales[c] / deviation * (up - dy_mean[c] - xhat * dy_xhat_mean[c]);
        }
    }
    return r;
}

typedef struct layer {
    weft_graph *g;
    weft_value *x, *dy, *results[4]; /* y, and the gradients of x, the scale and the bias */
    weft_executor *executor;
} layer;

static layer build(const norm_case *n, weft_norm_options options) {
    layer l = {weft_graph_new()};
    weft_shape shape = n->shape;
    shape.dims[0] = WEFT_ANY;
    options.channels_last = n->channels_last;
    l.x = weft_input(l.g, "x", n->dtype, shape);
    l.dy = weft_input(l.g, "dy", n->dtype, shape);
    l.results[0] = weft_nn_sync_batch_norm(l.g, all_ranks(), "n", l.x, &options);
    weft_value *scale = weft_find(l.g, "n.weight"), *bias = weft_find(l.g, "n.bias");
    ASSERT_OK(weft_gradients_from(l.g, WEFT_VALUES(l.results[0]), WEFT_VALUES(l.dy),
                                  WEFT_VALUES(l.x, scale, bias), l.results + 1));
    l.executor = weft_distributed_executor_new(l.g, all_ranks(), NULL);
    const weft_dtype wide = weft_value_dtype(scale);
    const weft_shape channels = WEFT_SHAPE(CHANNELS);
    ASSERT_OK(
        weft_write_variable(l.executor, scale, test_tensor(wide, channels, scales, CHANNELS)));
    ASSERT_OK(weft_write_variable(l.executor, bias, test_tensor(wide, channels, biases, CHANNELS)));
    return l;
}

static weft_plan *compile(const layer *l, weft_mode mode) {
    return weft_compile(l->executor, mode, (weft_values){l->results, 4}, NULL);
}

static weft_tensor variable(const layer *l, const char *name) {
    return test_variable(l->executor, weft_find(l->g, name));
}

static void free_layer(const layer *l) {
    weft_executor_free(l->executor);
    weft_graph_free(l->g);
}

REPEATED_TEST(matches_the_whole_batch_in_float64, sizeof cases / sizeof cases[0]) {
    const norm_case *n = &cases[_i];
    const weft_tensor x = test_random(n->dtype, n->shape, n->low, n->high, 1);
    const weft_tensor dy = test_random(n->dtype, n->shape, -1, 1, 2);
    const int64_t rows = n->shape.dims[0], count = weft_shape_count(n->shape) / CHANNELS;
    const reference r = work_out(n, x, dy, first_row(own_rank(), rows, n->one_empty) * x.strides[0],
                                 first_row(own_rank() + 1, rows, n->one_empty) * x.strides[0]);
    const layer l = build(n, (weft_norm_options)WEFT_NORM_DEFAULTS);
    weft_plan *plan = compile(&l, WEFT_TRAIN);
    ASSERT_OK(test_run(
        plan, FEEDS({l.x, own_rows(x, n->one_empty)}, {l.dy, own_rows(dy, n->one_empty)})));
    const double tolerance = test_tolerance(n->dtype);
    ASSERT_CLOSE(test_fetch(plan, l.results[0]), own_rows(r.y, n->one_empty), tolerance);
    ASSERT_CLOSE(test_fetch(plan, l.results[1]), own_rows(r.dx, n->one_empty), tolerance);
    ASSERT_CLOSE(test_fetch(plan, l.results[2]), WEFT_TENSOR(r.dscale, CHANNELS), tolerance);
    ASSERT_CLOSE(test_fetch(plan, l.results[3]), WEFT_TENSOR(r.dbias, CHANNELS), tolerance);

    double mean[CHANNELS], variance[CHANNELS];
    for (int c = 0; c < CHANNELS; c++) {
        mean[c] = 0.1 * r.mean[c];
        variance[c] = 0.9 + 0.1 * r.variance[c] * (double)count / (double)(count - 1);
        variance[c] = variance[c] > 1e39 ? INFINITY : variance[c];
    }
    ASSERT_CLOSE(variable(&l, "n.running_mean"), WEFT_TENSOR(mean, CHANNELS), 1e-6);
    ASSERT_CLOSE(variable(&l, "n.running_var"), WEFT_TENSOR(variance, CHANNELS), 1e-6);
    ASSERT_ELEMENTS(variable(&l, "n.num_batches_tracked"), 0, 1);
    ck_assert(is_same_on_all_ranks(variable(&l, "n.running_var")));
    free_layer(&l);
}

TEST(one_rank_can_infer_alone_with_the_average_statistics) {
    weft_norm_options options = WEFT_NORM_DEFAULTS;
    options.momentum = WEFT_NORM_AVERAGE;
    const layer l = build(&cases[0], options);
    weft_plan *plan = compile(&l, WEFT_TRAIN);
    for (int batch = 0; batch < 2; batch++) { /* means of 2 and 6, and variances of 4 */
        const double m = 2 + 4 * batch;
        const weft_tensor x = TENSOR_OF(WEFT_F32, WEFT_SHAPE(3, CHANNELS), m - 2, m - 2, m - 2, m,
                                        m, m, m + 2, m + 2, m + 2);
        ASSERT_OK(test_run(plan, FEEDS({l.x, own_rows(x, false)}, {l.dy, own_rows(x, false)})));
    }
    if (own_rank() == 1) {
        const weft_tensor x = TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, CHANNELS), 6);
        plan = compile(&l, WEFT_INFER);
        ASSERT_OK(test_run(plan, FEEDS({l.x, x}, {l.dy, x})));
        ASSERT_ELEMENTS(test_fetch(plan, l.results[0]), 1e-5, 1.5, -1.25, -1);
        ASSERT_ELEMENTS(test_fetch(plan, l.results[1]), 1e-5, 1.5, -3.75, 6);
    }
    free_layer(&l);
}

TEST(without_running_statistics_inference_measures_the_own_batch) {
    weft_norm_options options = WEFT_NORM_DEFAULTS;
    options.running_statistics = 0;
    const layer l = build(&cases[0], options);
    if (own_rank() == 1) {
        const weft_tensor x = TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, CHANNELS), 2, 2, 2, 6, 6, 6);
        weft_plan *plan = compile(&l, WEFT_INFER);
        ASSERT_OK(test_run(plan, FEEDS({l.x, x}, {l.dy, x})));
        ASSERT_ELEMENTS(test_fetch(plan, l.results[0]), 1e-5, 0.5, 1.25, -5, 1.5, -1.25, -1);
    }
    free_layer(&l);
}

TEST(no_value_changes_nothing_and_one_is_an_error) {
    const layer l = build(&cases[0], (weft_norm_options)WEFT_NORM_DEFAULTS);
    weft_plan *plan = compile(&l, WEFT_TRAIN);
    const weft_tensor one = TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, CHANNELS), 5);
    const weft_tensor none = rows_of(one, 0, 0), own = own_rows(one, false);
    ASSERT_OK(test_run(plan, FEEDS({l.x, none}, {l.dy, none})));
    ASSERT_ELEMENTS(test_fetch(plan, l.results[2]), 0, 0);
    ASSERT_FAILS(test_run(plan, FEEDS({l.x, own}, {l.dy, own})), WEFT_ERROR_SHAPE,
                 "one value per channel");
    ASSERT_ELEMENTS(variable(&l, "n.running_var"), 0, 1);
    ASSERT_ELEMENTS(variable(&l, "n.num_batches_tracked"), 0, 0);
    free_layer(&l);
}

TEST(a_second_derivative_is_refused) {
    const layer l = build(&cases[0], (weft_norm_options)WEFT_NORM_DEFAULTS);
    weft_value *second = NULL;
    ASSERT_FAILS(weft_gradients(l.g, weft_sum(l.g, l.results[1], NULL), WEFT_VALUES(l.x), &second),
                 WEFT_ERROR_UNSUPPORTED, "no gradient");
    free_layer(&l);
}

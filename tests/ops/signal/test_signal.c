#include "base/arithmetic.h"
#include "support/fixtures.h"

/* Bin k of one row of complex numbers, by the defining sum. */
static void sum_bin(weft_tensor x, int64_t row, int64_t n, int64_t k, double bin[2]) {
    bin[0] = bin[1] = 0;
    for (int64_t j = 0; j < n; j++) {
        const double angle = -2 * M_PI * (double)(j * k % n) / (double)n;
        const double re = test_at(x, 2 * (row * n + j)), im = test_at(x, 2 * (row * n + j) + 1);
        bin[0] += re * cos(angle) - im * sin(angle);
        bin[1] += re * sin(angle) + im * cos(angle);
    }
}

/* Rows and lengths that reach each radix, whole and partial vectors of rows and of columns, the
 * four-step algorithm, and Bluestein's with and without it. */
static const int64_t sizes[][2] = {{2, 1},    {9, 2},   {9, 30},   {17, 64},    {3, 77},
                                   {9, 62},   {5, 41},  {1, 256},  {2, 1000},   {1, 961},
                                   {4, 2048}, {1, 521}, {1, 4410}, {1, 2 * 263}};

REPEATED_TEST(each_algorithm_is_accurate, 2 * WF_LENGTH(sizes)) {
    const weft_dtype dtype = _i % 2 ? WEFT_F64 : WEFT_F32;
    const double tolerance = dtype == WEFT_F64 ? 1e-14 : 2e-6;
    const int64_t rows = sizes[_i / 2][0], n = sizes[_i / 2][1];
    const weft_tensor given = test_random(dtype, WEFT_SHAPE(rows, n, 2), -1, 1, (uint64_t)_i);
    weft_graph *g = weft_graph_new();
    weft_value *z = weft_input(g, "z", dtype, WEFT_SHAPE(WEFT_ANY, WEFT_ANY, 2));
    weft_value *y = weft_fft(g, z, 1), *x = weft_select(g, z, 2, 0), *bins = weft_rfft(g, x, 1);
    weft_value *whole = weft_fft(g, weft_stack(g, WEFT_VALUES(x, weft_zeros_like(g, x)), 2), 1);
    weft_value *gap = weft_sub(g, bins, weft_slice(g, whole, 1, 0, n / 2 + 1, 1));
    const weft_tensor *results = test_evaluate_all(
        g, WEFT_INFER, WEFT_VALUES(y, weft_ifft(g, y, 1), gap, weft_irfft(g, bins, 1, n), x),
        FEEDS({z, given}));
    for (int64_t i = 0; i < 8; i++) {
        const int64_t row = (rows - 1) * i / 7, k = (i * 7919 + i / 7 * n / 2) % n;
        double bin[2];
        sum_bin(given, row, n, k, bin);
        for (int part = 0; part < 2; part++)
            ck_assert_double_eq_tol(test_at(results[0], 2 * (row * n + k) + part), bin[part],
                                    tolerance * sqrt((double)n));
    }
    ASSERT_CLOSE(results[1], given, tolerance);
    ASSERT_ELEMENTS(results[2], tolerance * sqrt((double)n), 0);
    ASSERT_CLOSE(results[3], results[4], tolerance);
    weft_graph_free(g);
}

TEST(a_row_spoils_no_other) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 3), 1, NAN, 3, 0, 0, 0));
    ASSERT_ELEMENTS(test_evaluate(g, weft_select(g, weft_rfft(g, x, 1), 0, 1), NULL), 0, 0);
    weft_graph_free(g);
}

/* Three threads cut the rows of these products at places that are no multiple of a vector. */
REPEATED_TEST(threads_do_not_change_the_bits, 2) {
    const weft_dtype dtype = _i ? WEFT_F64 : WEFT_F32;
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, test_random(dtype, WEFT_SHAPE(449, 2 * 37), -1, 1, 1));
    weft_value *y = weft_irfft(g, weft_rfft(g, x, 1), 1, 0);
    weft_tensor results[2];
    for (int i = 0; i < 2; i++) {
        weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
        options.threads = 1 + 2 * i;
        weft_executor *executor = weft_executor_new(g, &options);
        weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y), NULL);
        ASSERT_OK(weft_run(plan));
        results[i] = test_fetch(plan, y);
        weft_executor_free(executor);
    }
    ASSERT_SAME_BITS(results[0], results[1]);
    weft_graph_free(g);
}

TEST(a_transform_may_follow_an_update) {
    weft_graph *g = weft_graph_new();
    weft_value *v = weft_parameter(g, "v", WEFT_F32, WEFT_SHAPE(2), (weft_initializer){.a = 1});
    weft_value *doubled = weft_after(g, weft_assign(g, v, weft_add(g, v, v)), v);
    ASSERT_ELEMENTS(test_evaluate(g, weft_rfft(g, doubled, 0), NULL), 0, 4, 0, 0, 0);
    weft_graph_free(g);
}

TEST(a_transform_of_no_rows_builds_no_tables) {
    test_allocator *counter = test_allocator_new();
    weft_graph *g =
        weft_graph_new_with(&(weft_graph_options){sizeof(weft_graph_options), &counter->allocator});
    const weft_tensor nothing = test_zeros(WEFT_F32, WEFT_SHAPE(0, 10000019));
    const weft_tensor bins = test_evaluate(g, weft_rfft(g, weft_constant(g, nothing), 1), NULL);
    ck_assert_int_eq(bins.shape.dims[1], 5000010);
    ck_assert_uint_lt(counter->largest, 10000019);
    weft_graph_free(g);
}

/* The lengths are unknown until the run, and the hop does not divide the signal's. */
TEST(the_inverse_stft_restores_a_signal_of_any_length) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, WEFT_ANY));
    weft_value *window = weft_window(g, WEFT_WINDOW_HANN, WEFT_F32, 16, true);
    weft_value *z = weft_stft(g, x, window, 4, NULL);
    const weft_tensor given = test_random(WEFT_F32, WEFT_SHAPE(2, 43), -1, 1, 1);
    const weft_tensor *results = test_evaluate_all(
        g, WEFT_INFER,
        WEFT_VALUES(weft_istft(g, z, window, 4, x, NULL), weft_istft(g, z, window, 4, NULL, NULL),
                    weft_slice(g, x, 1, 0, 40, 1)),
        FEEDS({x, given}));
    ASSERT_CLOSE(results[0], given, 1e-6);
    ASSERT_CLOSE(results[1], results[2], 1e-6);
    weft_graph_free(g);
}

TEST(silence_gives_a_spectral_loss_no_gradient) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(32)), *dx;
    weft_value *z = weft_stft(g, x, weft_window(g, WEFT_WINDOW_HANN, WEFT_F32, 8, true), 2, NULL);
    weft_value *levels = weft_log(g, weft_add_scalar(g, weft_magnitude(g, z), 1e-5));
    ASSERT_OK(weft_gradients(g, weft_sum(g, levels, NULL), WEFT_VALUES(x), &dx));
    ASSERT_ELEMENTS(test_evaluate(g, dx, FEEDS({x, test_zeros(WEFT_F32, WEFT_SHAPE(32))})), 0, 0);
    weft_graph_free(g);
}

#define ASSERT_REFUSED(builder, status, part)                                                      \
    do {                                                                                           \
        weft_attempt_begin(g);                                                                     \
        ck_assert_ptr_null(builder);                                                               \
        ASSERT_FAILS(weft_attempt_end(g), status, part);                                           \
    } while (0)

TEST(bad_arguments_are_named) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(12));
    weft_value *z = weft_input(g, "z", WEFT_F32, WEFT_SHAPE(3, 5, 2));
    weft_value *any = weft_input(g, "any", WEFT_F32, WEFT_SHAPE(WEFT_ANY));
    weft_value *vast = weft_input(g, "vast", WEFT_F32, WEFT_SHAPE((1 << 28) + 1));
    weft_value *window = weft_window(g, WEFT_WINDOW_HANN, WEFT_F32, 8, true);
    const weft_stft_options too_short = {sizeof too_short, .fft_length = 4};
    const weft_mel_options too_high = {sizeof too_high, .high = 9000};
    ASSERT_REFUSED(weft_fft(g, x, 0), WEFT_ERROR_SHAPE, "a last axis of 2");
    ASSERT_REFUSED(weft_fft(g, z, 2), WEFT_ERROR_SHAPE, "axis 2");
    ASSERT_REFUSED(weft_rfft(g, weft_cast(g, x, WEFT_I32), 0), WEFT_ERROR_DTYPE, "takes floats");
    ASSERT_REFUSED(weft_rfft(g, weft_slice(g, x, 0, 0, 0, 1), 0), WEFT_ERROR_SHAPE, "length 0");
    ASSERT_REFUSED(weft_rfft(g, vast, 0), WEFT_ERROR_UNSUPPORTED, "limit of 268435456");
    ASSERT_REFUSED(weft_irfft(g, z, 1, 12), WEFT_ERROR_SHAPE, "12 samples have 7 bins, not 5");
    ASSERT_REFUSED(weft_stft(g, x, any, 2, NULL), WEFT_ERROR_SHAPE, "known length");
    ASSERT_REFUSED(weft_stft(g, x, window, 0, NULL), WEFT_ERROR_ARGUMENT, "the hop");
    ASSERT_REFUSED(weft_stft(g, x, window, 2, &too_short), WEFT_ERROR_ARGUMENT, "does not fit");
    ASSERT_REFUSED(weft_istft(g, z, window, 2, x, NULL), WEFT_ERROR_SHAPE, "gives 7 frames, not 3");
    ASSERT_REFUSED(weft_istft(g, z, window, 2, weft_sum(g, x, NULL), NULL), WEFT_ERROR_SHAPE,
                   "like is a scalar");
    ASSERT_REFUSED(weft_istft(g, weft_slice(g, z, 0, 0, 0, 1), window, 2, NULL, NULL),
                   WEFT_ERROR_SHAPE, "has no frames");
    ASSERT_REFUSED(weft_window(g, WEFT_WINDOW_HANN, WEFT_F32, 0, true), WEFT_ERROR_ARGUMENT,
                   "length");
    ASSERT_REFUSED(weft_mel_filters(g, WEFT_F32, 64, 8, 16000, &too_high), WEFT_ERROR_ARGUMENT,
                   "within 0 to 8000 Hz");
    weft_graph_free(g);
}

/* A prime length builds every kind of table. */
static weft_status bind_a_prime_length(const weft_allocator *allocator, void *argument) {
    (void)argument;
    weft_graph *g =
        weft_graph_new_with(&(weft_graph_options){sizeof(weft_graph_options), allocator});
    if (!g)
        return WEFT_ERROR_MEMORY;
    weft_value *bins = weft_rfft(g, weft_arange(g, WEFT_F32, 0, 2 * 131, 1), 0);
    weft_executor *executor = weft_executor_new(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(bins), NULL);
    const weft_status status = plan ? weft_run(plan) : weft_last_status();
    weft_executor_free(executor);
    weft_graph_free(g);
    return status;
}

TEST(each_allocation_may_fail) {
    test_each_allocation_failing(bind_a_prime_length, NULL);
}

TEST(a_last_axis_of_channels_is_not_taken_for_time) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(4, 1024, 1));
    ck_assert_ptr_null(
        weft_stft(g, x, weft_input(g, "window", WEFT_F32, WEFT_SHAPE(64)), 16, NULL));
    ASSERT_MESSAGE("the last axis is time");
    weft_graph_free(g);
}

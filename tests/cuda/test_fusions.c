/* Each fusion on the GPU: its results against those of the CPU with no rewrites, and how many
 * launches it takes. */
#include "cuda/where.h"

enum { MOST_FEEDS = 8 };

typedef struct problem {
    weft_graph *g;
    weft_dtype dtype;
    test_feed feeds[MOST_FEEDS + 1];
    int feed_count;
} problem;

static problem start(weft_dtype dtype) {
    return (problem){weft_graph_new(), dtype};
}

static weft_value *fed(problem *p, weft_tensor tensor) {
    const char name[] = {(char)('a' + p->feed_count), 0};
    weft_value *input = weft_input(p->g, name, tensor.dtype, tensor.shape);
    p->feeds[p->feed_count++] = (test_feed){input, tensor};
    return input;
}

static weft_value *random_input(problem *p, weft_shape shape) {
    return fed(p, test_random(p->dtype, shape, -0.25, 0.25, (uint64_t)p->feed_count));
}

typedef struct finished {
    const weft_tensor *tensors;
    int64_t launches, kernel_calls;
} finished;

static finished run_on(const problem *p, const char *device, uint64_t disabled,
                       weft_values values) {
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.device = device;
    options.threads = 1;
    weft_plan_options guarded = WEFT_PLAN_DEFAULTS;
    guarded.guard_buffers = 1;
    guarded.disabled_rewrites = disabled;
    weft_executor *executor = weft_executor_new(p->g, &options);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, values, &guarded);
    wf_sim_census census = {0};
    wf_sim_count_into(&census);
    ASSERT_OK(test_run(plan, p->feeds));
    wf_sim_count_into(NULL);
    weft_report report = WEFT_REPORT_DEFAULTS;
    ASSERT_OK(weft_plan_report(plan, &report));
    const finished result = {test_fetch_all(plan, values), census.launches, (int64_t)report.steps};
    weft_executor_free(executor);
    return result;
}

/* Returns the GPU's launches, and frees the graph. */
static int64_t compare(const problem *p, weft_values values) {
    const finished gpu = run_on(p, "cuda", 0, values);
    const finished plain = run_on(p, "cpu", WEFT_ALL_REWRITES, values);
    for (size_t i = 0; i < values.count; i++)
        if (plain.tensors[i].data)
            ASSERT_CLOSE(gpu.tensors[i], plain.tensors[i], test_tolerance(p->dtype));
    ck_assert_int_le(gpu.kernel_calls, run_on(p, "cpu", 0, values).kernel_calls);
    weft_graph_free(p->g);
    return gpu.launches;
}

/* ---- Chains ---- */

/* In packs, by the element, and in f64. Its operands broadcast, and a value is read twice. */
REPEATED_TEST(a_chain_is_one_launch_with_the_same_bits, 3) {
    problem p = start(_i == 2 ? WEFT_F64 : WEFT_F32);
    const int64_t width = _i == 1 ? 7 : 12;
    weft_value *x = random_input(&p, WEFT_SHAPE(3, 50, width));
    weft_value *row = random_input(&p, WEFT_SHAPE(width)),
               *column = random_input(&p, WEFT_SHAPE(50, 1));
    weft_value *y = weft_mul(p.g, weft_sin(p.g, weft_add(p.g, x, row)), column);
    y = weft_clamp(p.g, weft_sub(p.g, weft_gelu(p.g, weft_mul(p.g, y, y)), x), -0.2, 0.1);
    const finished fused = run_on(&p, "cuda", 0, WEFT_VALUES(y));
    const finished apart = run_on(&p, "cuda", WEFT_REWRITE_ELEMENTWISE_CHAINS, WEFT_VALUES(y));
    ASSERT_SAME_BITS(fused.tensors[0], apart.tensors[0]);
    ASSERT_COUNT(apart.launches, ==, 7);
    ASSERT_COUNT(compare(&p, WEFT_VALUES(y)), ==, 1);
}

TEST(a_residual_and_an_activation_follow_a_convolution_in_one_launch) {
    int64_t launches[2];
    for (int fuses = 0; fuses < 2; fuses++) {
        problem p = start(WEFT_F32);
        weft_conv_options options = WEFT_CONV_DEFAULTS;
        options.channels_last = 1;
        weft_value *x = random_input(&p, WEFT_SHAPE(2, 5, 5, 4));
        weft_value *y = weft_nn_conv(p.g, "conv", x, 4, WEFT_SHAPE(1, 1), &options);
        launches[fuses] = compare(&p, WEFT_VALUES(fuses ? weft_relu(p.g, weft_add(p.g, y, x)) : y));
    }
    ASSERT_COUNT(launches[1], ==, launches[0] + 1);
}

/* ---- Products ---- */

/* The ways that a product with extras can go. */
enum { SMALL, BLAS, EPILOGUE, NO_ALGORITHM, WAYS };
enum { ROWS = 19, COLUMNS = 24 };

/* Returns the length of the product's inner axis. */
static int64_t take_way(int way) {
    setenv("WEFT_CUDA_UNPROVEN", way >= EPILOGUE ? "epilogues" : "", 1);
    wf_sim_offer_epilogues(way != NO_ALGORITHM);
    return way == SMALL ? 70 : 260;
}

static void assert_launches(int way, int64_t launches, bool cublaslt_has_it) {
    const bool took_epilogue = way == EPILOGUE && cublaslt_has_it;
    ASSERT_COUNT(launches, ==, way == SMALL || took_epilogue ? 1 : 2);
    ASSERT_COUNT(wf_sim_call_count("cublasLtMatmul"), ==, took_epilogue);
}

static weft_value *linear(problem *p, int64_t depth, bool has_bias) {
    weft_value *x = random_input(p, WEFT_SHAPE(ROWS, depth));
    weft_value *weight = random_input(p, WEFT_SHAPE(COLUMNS, depth));
    return weft_linear(p->g, x, weight, has_bias ? random_input(p, WEFT_SHAPE(COLUMNS)) : NULL);
}

static const weft_dtype narrow_floats[] = {WEFT_F32, WEFT_F16, WEFT_BF16};

REPEATED_TEST(a_product_adds_its_bias, 3 * WAYS) {
    problem p = start(narrow_floats[_i / WAYS]);
    assert_launches(_i % WAYS, compare(&p, WEFT_VALUES(linear(&p, take_way(_i % WAYS), true))),
                    true);
}

static const struct {
    weft_value *(*apply)(weft_graph *g, weft_value *x);
    bool has_bias, keeps_product, cublaslt_has_it;
} activations[] = {{weft_relu, true, false, true},
                   {weft_relu, false, true, false},
                   {weft_gelu_tanh, true, true, true},
                   {weft_gelu_tanh, false, false, true},
                   {weft_gelu, true, true, false}};

REPEATED_TEST(a_product_applies_an_activation, 5 * WAYS) {
    const int way = _i % WAYS, row = _i / WAYS;
    problem p = start(WEFT_F32);
    weft_value *product = linear(&p, take_way(way), activations[row].has_bias);
    weft_value *values[] = {activations[row].apply(p.g, product), product};
    assert_launches(way, compare(&p, (weft_values){values, 1 + activations[row].keeps_product}),
                    activations[row].cublaslt_has_it);
}

REPEATED_TEST(a_product_adds_a_residual, WAYS) {
    problem p = start(WEFT_F32);
    weft_value *residual = random_input(&p, WEFT_SHAPE(ROWS, COLUMNS));
    weft_value *y = weft_add(p.g, residual, linear(&p, take_way(_i), true));
    assert_launches(_i, compare(&p, WEFT_VALUES(y)), true);
}

REPEATED_TEST(a_product_applies_the_gradient_of_gelu, WAYS) {
    problem p = start(WEFT_F32);
    weft_value *x = random_input(&p, WEFT_SHAPE(ROWS, COLUMNS)), *dx;
    ASSERT_OK(weft_gradients_from(p.g, WEFT_VALUES(weft_gelu_tanh(p.g, x)),
                                  WEFT_VALUES(linear(&p, take_way(_i), false)), WEFT_VALUES(x),
                                  &dx));
    assert_launches(_i, compare(&p, WEFT_VALUES(dx)), true);
}

/* cuBLASLt's manual does not say what its ReLU does with a NaN. */
REPEATED_TEST(a_relu_keeps_a_nan, WAYS) {
    problem p = start(WEFT_F32);
    weft_value *y = weft_relu(p.g, linear(&p, take_way(_i), true));
    ((float *)p.feeds[0].tensor.data)[3] = NAN;
    assert_launches(_i, compare(&p, WEFT_VALUES(y)), true);
}

/* The weights are [out, in] or [in, out], so dy is the first operand or the second. */
REPEATED_TEST(the_gradient_of_a_bias_comes_with_that_of_the_weights, 3 * WAYS) {
    const int way = _i % WAYS;
    const bool is_linear = _i / WAYS != 1;
    problem p = start(_i / WAYS == 2 ? WEFT_BF16 : WEFT_F32);
    const int64_t half = take_way(way) / 2;
    weft_value *x = random_input(&p, WEFT_SHAPE(2, half, ROWS));
    weft_value *w =
        random_input(&p, is_linear ? WEFT_SHAPE(COLUMNS, ROWS) : WEFT_SHAPE(ROWS, COLUMNS));
    weft_value *b = random_input(&p, WEFT_SHAPE(COLUMNS)), *gradients[2];
    weft_value *y =
        is_linear ? weft_linear(p.g, x, w, b) : weft_add(p.g, weft_matmul(p.g, x, w), b);
    ASSERT_OK(weft_gradients_from(p.g, WEFT_VALUES(y),
                                  WEFT_VALUES(random_input(&p, WEFT_SHAPE(2, half, COLUMNS))),
                                  WEFT_VALUES(w, b), gradients));
    const int64_t launches = compare(&p, (weft_values){gradients, 2});
    if (way == BLAS) /* the sum is then a reduction's, which may take more than one launch */
        ASSERT_COUNT(launches, >=, 2);
    else
        assert_launches(way, launches, true);
}

TEST(cublaslt_is_told_of_an_operand_that_is_not_aligned) {
    problem p = start(WEFT_F32);
    const int64_t depth = take_way(EPILOGUE);
    weft_value *x =
        weft_slice(p.g, random_input(&p, WEFT_SHAPE(ROWS, depth + 1)), 1, 1, depth + 1, 1);
    weft_value *y = weft_linear(p.g, x, random_input(&p, WEFT_SHAPE(COLUMNS, depth)),
                                random_input(&p, WEFT_SHAPE(COLUMNS)));
    assert_launches(EPILOGUE, compare(&p, WEFT_VALUES(y)), true);
}

TEST(cublaslt_is_not_given_a_bias_that_is_not_aligned) {
    problem p = start(WEFT_F32);
    const int64_t depth = take_way(EPILOGUE);
    weft_value *x = random_input(&p, WEFT_SHAPE(ROWS, depth));
    weft_value *weight = random_input(&p, WEFT_SHAPE(COLUMNS, depth));
    weft_value *biases = random_input(&p, WEFT_SHAPE(COLUMNS + 1));
    weft_value *y = weft_linear(p.g, x, weight, weft_slice(p.g, biases, 0, 1, COLUMNS + 1, 1));
    assert_launches(EPILOGUE, compare(&p, WEFT_VALUES(y)), false);
}

TEST(a_failure_of_cublaslt_is_reported) {
    REQUIRE_SIMULATOR();
    enum { LAUNCH_FAILURE = 719 };
    problem p = start(WEFT_F32);
    weft_value *y = linear(&p, take_way(EPILOGUE), true);
    wf_sim_fail_call("cublasLtMatmul", 0, LAUNCH_FAILURE);
    ASSERT_FAILS(test_try(p.g, y, p.feeds), WEFT_ERROR_DEVICE, "cublasLtMatmul");
    weft_graph_free(p.g);
}

/* ---- Copies and updates ---- */

/* More parts than one launch takes. Some are in whole words, and some are transposed. */
TEST(a_concatenation_takes_a_launch_for_dozens_of_parts) {
    enum { PARTS = 50 };
    problem p = start(WEFT_F16);
    weft_value *x = random_input(&p, WEFT_SHAPE(8, 8)), *parts[PARTS];
    for (int i = 0; i < PARTS; i++)
        parts[i] = i % 3 ? weft_slice(p.g, x, 0, i % 5, 8, 1) : weft_transpose(p.g, x, 0, 1);
    ASSERT_COUNT(compare(&p, WEFT_VALUES(weft_concat(p.g, (weft_values){parts, PARTS}, 0))), ==, 2);
}

/* A BatchNorm updates its running statistics, and a LayerNorm saves what it measured. */
REPEATED_TEST(norms_commit_their_statistics_together, 2) {
    enum { NORMS = 5 };
    problem p = start(WEFT_F32);
    weft_value *y = random_input(&p, WEFT_SHAPE(4, 8));
    for (int i = 0; i < NORMS; i++) {
        const char name[] = {'n', (char)('0' + i), 0};
        y = _i ? weft_nn_batch_norm(p.g, name, y, NULL) : weft_nn_layer_norm(p.g, name, y, NULL);
    }
    ASSERT_COUNT(compare(&p, WEFT_VALUES(y)), ==, NORMS + 1);
}

TEST(assignments_to_one_variable_keep_their_order) {
    problem p = start(WEFT_F32);
    weft_value *v = weft_parameter(p.g, "v", WEFT_F32, WEFT_SHAPE(300), weft_init_normal(0, 1));
    weft_value *x = random_input(&p, WEFT_SHAPE(300));
    weft_value *first = weft_assign(p.g, v, x), *second = weft_assign(p.g, v, x);
    /* The simulator would report two blocks of one launch that write the same bytes. */
    ASSERT_COUNT(compare(&p, WEFT_VALUES(first, weft_after(p.g, second, v))), <=, 3);
}

/* With 2,000 indices it sorts them instead. */
REPEATED_TEST(adding_to_a_small_table_has_the_bits_of_the_cpu, 2) {
    problem p = start(WEFT_F32);
    const int64_t count = _i ? 2000 : 100;
    weft_value *table = random_input(&p, WEFT_SHAPE(7, _i ? 2 : 35));
    weft_value *items = random_input(&p, WEFT_SHAPE(count, _i ? 2 : 35));
    weft_value *rows = fed(&p, test_random(WEFT_I32, WEFT_SHAPE(count), 0, 6, 1));
    weft_value *y = weft_index_add(p.g, table, 0, rows, items);
    const finished gpu = run_on(&p, "cuda", 0, WEFT_VALUES(y));
    ASSERT_SAME_BITS(gpu.tensors[0], run_on(&p, "cpu", 0, WEFT_VALUES(y)).tensors[0]);
    ASSERT_COUNT(gpu.launches == 1, ==, !_i);
    ((int32_t *)p.feeds[2].tensor.data)[70] = 7;
    ASSERT_FAILS(test_try(p.g, y, p.feeds), WEFT_ERROR_DATA, "7");
    weft_graph_free(p.g);
}

/* A larger batch takes a launch for the totals, forward and then backward too. */
REPEATED_TEST(cross_entropy_of_a_small_batch_is_one_launch_each_way, 3) {
    static const int64_t samples[] = {300, 600, 1100};
    problem p = start(WEFT_F32);
    weft_value *logits = random_input(&p, WEFT_SHAPE(samples[_i], 8)), *gradient;
    weft_value *labels = fed(&p, test_random(WEFT_I64, WEFT_SHAPE(samples[_i]), 0, 8, 1));
    weft_value *loss = weft_cross_entropy(p.g, logits, labels, NULL);
    ASSERT_OK(weft_gradients(p.g, loss, WEFT_VALUES(logits), &gradient));
    ASSERT_COUNT(compare(&p, WEFT_VALUES(loss, gradient)), ==, 2 + _i);
}

/* Two norms that follow each other use one counter, which the first must leave at 0. */
TEST(the_last_block_saves_the_second_launch_of_a_norm_and_of_a_loss) {
    int64_t launches[2];
    for (int is_on = 0; is_on < 2; is_on++) {
        setenv("WEFT_CUDA_UNPROVEN", is_on ? "last_block" : "", 1);
        problem p = start(WEFT_F32);
        weft_value *x = random_input(&p, WEFT_SHAPE(600, 8)), *gradients[3];
        x = weft_nn_rms_norm(p.g, "b", weft_nn_layer_norm(p.g, "a", x, NULL), NULL);
        weft_value *labels = fed(&p, test_random(WEFT_I64, WEFT_SHAPE(600), 0, 8, 1));
        weft_value *loss = weft_cross_entropy(p.g, x, labels, NULL);
        ASSERT_OK(weft_gradients(p.g, loss,
                                 WEFT_VALUES(weft_find(p.g, "a.weight"), weft_find(p.g, "a.bias"),
                                             weft_find(p.g, "b.weight")),
                                 gradients));
        launches[is_on] = compare(&p, WEFT_VALUES(loss, gradients[0], gradients[1], gradients[2]));
    }
    ASSERT_COUNT(launches[1], ==, launches[0] - 3);
}

TEST(the_last_block_also_serves_rows_that_are_held_in_registers) {
    int64_t launches[2];
    for (int is_on = 0; is_on < 2; is_on++) {
        setenv("WEFT_CUDA_UNPROVEN", is_on ? "last_block" : "", 1);
        problem p = start(WEFT_BF16);
        const weft_shape shape = WEFT_SHAPE(100, 96);
        weft_value *scale = random_input(&p, WEFT_SHAPE(96)), *gradient;
        weft_value *y = weft_layer_norm(p.g, random_input(&p, shape), scale, NULL, NULL);
        ASSERT_OK(weft_gradients_from(p.g, WEFT_VALUES(y), WEFT_VALUES(random_input(&p, shape)),
                                      WEFT_VALUES(scale), &gradient));
        launches[is_on] = compare(&p, WEFT_VALUES(gradient));
    }
    ASSERT_COUNT(launches[1], ==, launches[0] - 1);
}

/* The table's other gradient is what the embedding's is added onto, so the table is neither filled
 * with zeros nor summed. */
TEST(a_tied_embedding_needs_no_sum_of_its_gradients) {
    problem p = start(WEFT_F32);
    weft_value *table = random_input(&p, WEFT_SHAPE(9, 6)), *gradient;
    weft_value *rows =
        weft_index_select(p.g, table, 0, fed(&p, test_random(WEFT_I64, WEFT_SHAPE(20), 0, 9, 1)));
    ASSERT_OK(weft_gradients_from(p.g, WEFT_VALUES(weft_linear(p.g, rows, table, NULL)),
                                  WEFT_VALUES(random_input(&p, WEFT_SHAPE(20, 9))),
                                  WEFT_VALUES(table), &gradient));
    const finished apart = run_on(&p, "cuda", WEFT_REWRITE_EPILOGUES, WEFT_VALUES(gradient));
    ASSERT_COUNT(compare(&p, WEFT_VALUES(gradient)), ==, apart.launches - 2);
}

/* ---- Linear algebra ---- */

/* Three panels, and between them two launches for the rest of the matrix. */
REPEATED_TEST(a_large_matrix_is_taken_in_panels, 4) {
    enum { N = 66 };
    problem p = start(WEFT_F32);
    const weft_tensor given = test_random(WEFT_F32, WEFT_SHAPE(N, N), -0.25, 0.25, 1);
    for (int i = 0; i < N; i++)
        ((float *)given.data)[i * N + (_i == 3 ? (i + 40) % N : i)] = 8;
    weft_value *a = fed(&p, given), *y = NULL;
    if (_i < 2)
        y = weft_solve_triangular(p.g, a, random_input(&p, WEFT_SHAPE(N, 2)), (weft_triangle)_i);
    else
        y = _i == 2 ? weft_cholesky(p.g, a) : weft_solve(p.g, a, random_input(&p, WEFT_SHAPE(N)));
    ASSERT_COUNT(compare(&p, WEFT_VALUES(y)), >=, _i == 3 ? 15 : 5);
}

/* ---- Recurrent layers ---- */

/* The weights of the widest do not fit in the simulator's shared memory. */
REPEATED_TEST(a_recurrent_layer_trains_in_as_many_launches_at_any_length, 3) {
    int64_t launches[2];
    for (int i = 0; i < 2; i++) {
        problem p = start(WEFT_F32);
        weft_value *x = random_input(&p, WEFT_SHAPE(3 + i, _i == 2 ? 1 : 3, 2)), *gradients[2];
        weft_value *y = _i == 1 ? weft_nn_gru(p.g, "rnn", x, 9, NULL, NULL)
                                : weft_nn_lstm(p.g, "rnn", x, _i ? 66 : 12, NULL, NULL, NULL);
        ASSERT_OK(weft_gradients_from(p.g, WEFT_VALUES(y), WEFT_VALUES(y),
                                      WEFT_VALUES(x, weft_find(p.g, "rnn.weight_hh_l0")),
                                      gradients));
        launches[i] = compare(&p, WEFT_VALUES(y, gradients[0], gradients[1]));
    }
    ASSERT_COUNT(launches[0], ==, launches[1]);
}

/* The carry must pass from one launch to the next, in either direction. */
REPEATED_TEST(a_long_loop_takes_a_launch_for_thousands_of_trips, 2) {
    int64_t launches[2];
    for (int i = 0; i < 2; i++) {
        problem p = start(WEFT_F32);
        weft_value *x = random_input(&p, WEFT_SHAPE(i ? 4099 : 3, 1));
        weft_loop_options options = WEFT_LOOP_DEFAULTS;
        options.reverse = _i;
        weft_loop *loop = weft_loop_begin(p.g, &options);
        weft_value *sum = weft_loop_carry(loop, random_input(&p, WEFT_SHAPE(1)));
        weft_loop_next(loop, sum, weft_add(p.g, sum, weft_loop_slice(loop, x, 0)));
        weft_loop_end(loop);
        launches[i] = compare(&p, WEFT_VALUES(weft_loop_final(loop, sum)));
    }
    ASSERT_COUNT(launches[1], ==, launches[0] + 1);
}

static int64_t bytes_requested_by_lstm(int64_t steps, int64_t width) {
    problem p = start(WEFT_F32);
    weft_value *x = random_input(&p, WEFT_SHAPE(steps, 1, 1));
    weft_value *y = weft_nn_lstm(p.g, "rnn", x, width, NULL, NULL, NULL);
    wf_sim_census census = {0};
    weft_executor *executor = test_executor(p.g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y), NULL);
    wf_sim_count_into(&census);
    ASSERT_OK(test_run(plan, p.feeds));
    wf_sim_count_into(NULL);
    weft_executor_free(executor);
    weft_graph_free(p.g);
    return census.requested_bytes;
}

TEST(a_recurrent_layer_reads_its_weights_once) {
    enum { WIDTH = 24, WEIGHT_BYTES = sizeof(float[4 * WIDTH][WIDTH]) };
    ASSERT_COUNT(bytes_requested_by_lstm(6, WIDTH) - bytes_requested_by_lstm(5, WIDTH), <,
                 WEIGHT_BYTES / 4);
}

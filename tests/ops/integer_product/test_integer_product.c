#include "cpu/isa.h"
#include "exec/program.h"
#include "ops/integer_product/cpu.h"
#include "ops/integer_product/integer_product.h"
#include "ops/quantize/quantize.h"
#include "support/fixtures.h"

/* Checks a b, with a zero point of 3 for a, on each instruction set and on one and three threads.
 */
static void assert_exact(weft_tensor a, weft_tensor b) {
    const int64_t m = a.shape.dims[0], k = a.shape.dims[1], n = b.shape.dims[1];
    const weft_tensor expected = test_zeros(WEFT_I32, WEFT_SHAPE(m, n));
    for (int64_t i = 0; i < m * n; i++)
        for (int64_t p = 0; p < k; p++)
            ((int32_t *)expected.data)[i] +=
                (((uint8_t *)a.data)[i / n * k + p] - 3) * ((int8_t *)b.data)[p * n + i % n];
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_U8, a.shape);
    weft_value *y =
        weft_integer_matmul(g, x, weft_constant(g, b), weft_scalar(g, WEFT_U8, 3), NULL);
    for (int variant = 0; variant < 2 * (int)(wf_best_isa(wf_processor_features()) + 1);
         variant++) {
        weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
        options.isa = wf_isa_name((wf_isa)(variant / 2));
        options.threads = variant % 2 ? 3 : 1;
        weft_executor *executor = test_executor(g, &options);
        weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y), NULL);
        ASSERT_OK(test_run(plan, FEEDS({x, a})));
        ASSERT_SAME_BITS(test_fetch(plan, y), expected);
        weft_executor_free(executor);
    }
    weft_graph_free(g);
}

/* The length of AVX2's list of outliers, or -1 if it packs the weights whole. */
static int count_outliers(weft_tensor b) {
    const int64_t k = b.shape.dims[0], n = b.shape.dims[1];
    void *memory = test_allocate((size_t)wf_packed_integer_bytes(k, n), 1);
    wf_pack_integers(&(wf_cpu){.threads = 1}, memory, (wf_matrix){b.data, b.dtype, n, 1},
                     (wf_matrix){0}, k, n);
    const wf_packed_integers packed = wf_packed_integers_at(memory, k, n);
    return wf_make_groups_small(&packed) ? packed.first_outliers[packed.panel_count] : -1;
}

/* AVX2's multiplication of pairs of bytes would give -131072. */
TEST(sums_do_not_saturate) {
    weft_graph *g = weft_graph_new();
    weft_value *a = weft_constant(g, TENSOR_OF(WEFT_U8, WEFT_SHAPE(8), 250));
    weft_value *b = weft_constant(g, TENSOR_OF(WEFT_I8, WEFT_SHAPE(8), -128));
    const weft_tensor y = test_evaluate(g, weft_integer_matmul(g, a, b, NULL, NULL), NULL);
    ck_assert_int_eq(y.shape.rank, 0);
    ASSERT_ELEMENTS(y, 0, -256000);
    weft_graph_free(g);
}

TEST(no_kernel_saturates) {
    assert_exact(TENSOR_OF(WEFT_U8, WEFT_SHAPE(9, 64), 255),
                 TENSOR_OF(WEFT_I8, WEFT_SHAPE(64, 64), -128, 127));
}

TEST(groups_at_their_bound_are_exact) {
    const weft_tensor a = TENSOR_OF(WEFT_U8, WEFT_SHAPE(5, 64), 255);
    const weft_tensor b = TENSOR_OF(WEFT_I8, WEFT_SHAPE(64, 32), 32, -32);
    ck_assert_int_eq(count_outliers(b), 0);
    assert_exact(a, b);
    int8_t *weights = b.data;
    weights[0] = 33;
    weights[63 * 32 + 31] = -33;
    for (int64_t row = 8; row < 16; row++)
        weights[row * 32 + 17] = -128;
    ck_assert_int_eq(count_outliers(b), 2 + 2 * 3);
    assert_exact(a, b);
}

REPEATED_TEST(few_and_many_outliers_are_exact, 4) {
    const bool has_many = _i % 2;
    const weft_tensor b = test_random(WEFT_I8, WEFT_SHAPE(131, 290), -45 - 10 * has_many, 46, 1);
    ck_assert(has_many ? count_outliers(b) < 0 : count_outliers(b) > 0);
    assert_exact(test_random(WEFT_U8, WEFT_SHAPE(_i < 2 ? 9 : 101, 131), 200, 256, 2), b);
}

/* Between them, these end in every size of tile, and in parts of a panel and of a block of rows. */
REPEATED_TEST(every_edge_of_a_tile_is_exact, 6) {
    const int64_t m = (int64_t[]){1, 4, 5, 8, 12, 70}[_i],
                  n = (int64_t[]){65, 48, 1, 33, 64, 400}[_i];
    assert_exact(test_random(WEFT_U8, WEFT_SHAPE(m, 7 + _i), 0, 256, 1),
                 test_random(WEFT_I8, WEFT_SHAPE(7 + _i, n), -128, 128, 2));
}

REPEATED_TEST(the_deepest_exact_sum_fits_and_the_next_wraps, 2) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, TENSOR_OF(WEFT_U8, WEFT_SHAPE(33025 + _i), 255));
    ASSERT_ELEMENTS(test_evaluate(g, weft_integer_matmul(g, x, x, NULL, NULL), NULL), 0,
                    255.0 * 255 * (33025 + _i) - 0x1p32 * _i);
    weft_graph_free(g);
}

static int count_steps(const weft_plan *plan, const weft_op *op) {
    const wf_program *program = plan->current;
    int count = 0;
    for (size_t i = 0; i < program->graph->nodes.count; i++)
        count += program->live[i] && program->graph->nodes.items[i]->op == op;
    return count;
}

TEST(weights_permuted_by_negative_axes_are_multiplied_as_bytes) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_U8, WEFT_SHAPE(1, 2));
    weft_value *w =
        weft_dequantize(g, weft_constant(g, TENSOR_OF(WEFT_I8, WEFT_SHAPE(2, 2), 1)),
                        weft_constant(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(2), 1, 10)), NULL, 0);
    weft_value *y = weft_matmul(g, weft_dequantize(g, x, weft_scalar(g, WEFT_F32, 1), NULL, 0),
                                weft_permute(g, w, WEFT_INTS(-1, -2)));
    weft_executor *executor = weft_executor_new(g, NULL); /* only the CPU multiplies bytes */
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y), NULL);
    ASSERT_OK(test_run(plan, FEEDS({x, TENSOR_OF(WEFT_U8, WEFT_SHAPE(1, 2), 1)})));
    ASSERT_ELEMENTS(test_fetch(plan, y), 0, 2, 20);
    ck_assert_int_eq(count_steps(plan, &wf_packed_integer_matmul_op), 1);
    weft_executor_free(executor);
    weft_graph_free(g);
}

static weft_value *random_constant(weft_graph *g, weft_dtype dtype, weft_shape shape, double low,
                                   double high) {
    return weft_constant(g, test_random(dtype, shape, low, high, 1));
}

/* 405 channels take two blocks. A plan that also gives the floats cannot fuse the last step. */
REPEATED_TEST(a_convolution_from_bytes_to_bytes_is_one_step, 4) {
    const weft_dtype dtype = _i % 2 ? WEFT_I8 : WEFT_U8;
    const int64_t channels = _i < 2 ? 405 : 19;
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", dtype, WEFT_SHAPE(2, 3, 7, 6));
    weft_value *scale = weft_scalar(g, WEFT_F32, 0.01), *zero = weft_scalar(g, dtype, 100);
    weft_value *w = random_constant(g, WEFT_I8, WEFT_SHAPE(channels, 3, 2, 2), -128, 128);
    weft_value *scales = random_constant(g, WEFT_F32, WEFT_SHAPE(channels), 0.001, 0.01);
    weft_conv_options padded = WEFT_CONV_DEFAULTS;
    padded.padding[0] = padded.padding[1] = 1;
    weft_value *floats = weft_conv(g, weft_dequantize(g, x, scale, zero, 0),
                                   weft_dequantize(g, w, scales, NULL, 0), NULL, &padded);
    floats = _i % 3 ? weft_relu(g, floats) : floats;
    weft_value *y = weft_quantize(g, floats, scale, zero, 0);
    const test_feed *feeds = FEEDS({x, test_random(dtype, weft_value_shape(x), 0, 128, 2)});
    for (int isa = 0; isa <= (int)wf_best_isa(wf_processor_features()); isa++) {
        weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
        options.isa = wf_isa_name((wf_isa)isa);
        options.threads = 1 + 2 * isa;
        weft_executor *executor = weft_executor_new(g, &options);
        weft_plan *fused = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y), NULL);
        weft_plan *apart = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y, floats), NULL);
        ASSERT_OK(test_run(apart, feeds));
        const weft_tensor expected = test_fetch(apart, y);
        ASSERT_OK(test_run(fused, feeds));
        ASSERT_SAME_BITS(test_fetch(fused, y), expected);
        ck_assert_int_eq(count_steps(apart, &wf_quantize_op), 1);
        ck_assert_int_eq(count_steps(fused, &wf_quantize_op), 0);
        ck_assert_int_eq(count_steps(fused, &wf_integer_patches_op), 0);
        weft_executor_free(executor);
    }
    weft_graph_free(g);
}

/* A plan runs this op only if its rewrites stop before the product has taken it over. */
TEST(patches_are_padded_with_the_fill) {
    weft_graph *g = weft_graph_new();
    const wf_patches_attributes pairs = {{.stride = WEFT_INTS(1),
                                          .padding = WEFT_INTS(1),
                                          .padding_end = WEFT_INTS(0),
                                          .dilation = WEFT_INTS(1),
                                          .channels_last = 1},
                                         WEFT_INTS(2)};
    weft_value *x = weft_constant(g, TENSOR_OF(WEFT_U8, WEFT_SHAPE(1, 3, 1), 1, 2, 3));
    weft_value *y = wf_apply(g, &wf_integer_patches_op, WEFT_VALUES(x, weft_scalar(g, WEFT_U8, 9)),
                             &pairs, NULL);
    weft_executor *executor = weft_executor_new(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y), NULL);
    ASSERT_OK(test_run(plan, NULL));
    ASSERT_ELEMENTS(test_fetch(plan, y), 0, 9, 1, 1, 2, 2, 3);
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(bad_operands_are_named) {
    const struct {
        weft_dtype a, zero_point;
        weft_shape b, of_zero_point;
        weft_status status;
        const char *message;
    } cases[] = {
        {WEFT_F32, WEFT_F32, WEFT_SHAPE(4, 2), {0}, WEFT_ERROR_DTYPE, "i8 or u8, not f32"},
        {WEFT_U8, WEFT_I8, WEFT_SHAPE(4, 2), {0}, WEFT_ERROR_DTYPE, "its zero point is i8"},
        {WEFT_U8, WEFT_U8, WEFT_SHAPE(5, 2), {0}, WEFT_ERROR_SHAPE, "[3, 4] by [5, 2]"},
        {WEFT_U8, WEFT_U8, WEFT_SCALAR_SHAPE, {0}, WEFT_ERROR_SHAPE, "[3, 4] by []"},
        {WEFT_U8, WEFT_U8, WEFT_SHAPE(4, 2), WEFT_SHAPE(4), WEFT_ERROR_SHAPE, "[3, 1], but is [4]"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        weft_graph *g = weft_graph_new();
        weft_value *a = weft_input(g, "a", cases[i].a, WEFT_SHAPE(3, 4));
        weft_value *b = weft_input(g, "b", WEFT_I8, cases[i].b);
        weft_value *zero_point = weft_input(g, "z", cases[i].zero_point, cases[i].of_zero_point);
        ck_assert_ptr_null(weft_integer_matmul(g, a, b, zero_point, NULL));
        ASSERT_FAILS(weft_graph_status(g), cases[i].status, cases[i].message);
        weft_graph_free(g);
    }
}

#include <math.h>

#include "ops/conv/reference.h"
#include "support/fixtures.h"

/* ---- All three passes against the definition, on small integers, whose sums are exact ---- */

static weft_tensor converted(weft_tensor from, weft_dtype dtype) {
    const weft_tensor to = test_zeros(dtype, from.shape);
    ASSERT_OK(weft_tensor_copy(to, from));
    return to;
}

/* The result for a source, and the gradients of the source and the weight for an upstream one. */
static void run_passes(const conv_setup *setup, const weft_tensor given[3],
                       const weft_executor_options *options, weft_tensor results[3]) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", given[0].dtype, given[0].shape);
    weft_value *w = weft_input(g, "w", given[0].dtype, given[1].shape);
    weft_value *dy = weft_input(g, "dy", given[0].dtype, given[2].shape);
    weft_value *outputs[3] = {NULL, NULL, conv_build(g, setup, x, w, NULL)};
    ASSERT_OK(weft_gradients_from(g, WEFT_VALUES(outputs[2]), WEFT_VALUES(dy), WEFT_VALUES(x, w),
                                  outputs));
    weft_executor *executor = test_executor(g, options);
    weft_plan_options guarded = WEFT_PLAN_DEFAULTS;
    guarded.guard_buffers = 1;
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, (weft_values){outputs, 3}, &guarded);
    ASSERT_OK(test_run(plan, FEEDS({x, given[0]}, {w, given[1]}, {dy, given[2]})));
    for (int i = 0; i < 3; i++)
        results[i] = test_fetch(plan, outputs[i]);
    weft_plan_free(plan);
    weft_executor_free(executor);
    weft_graph_free(g);
}

static void check_passes(const conv_setup *setup, weft_shape source, weft_shape weight,
                         uint64_t seed) {
    const conv_problem problem = conv_problem_of(setup, source, weight);
    const weft_shape shapes[] = {source, weight,
                                 image_shape(setup->transposed ? &problem.wide : &problem.narrow)};
    const conv_operand roles[] = {setup->transposed ? CONV_NARROW : CONV_WIDE, CONV_WEIGHT,
                                  setup->transposed ? CONV_WIDE : CONV_NARROW};
    weft_tensor given[3], doubles[3], results[3], f64_results[3];
    double *operands[3];
    for (int i = 0; i < 3; i++) {
        given[i] = converted(test_random(WEFT_I32, shapes[i], -4, 5, seed + (uint64_t)i), WEFT_F32);
        doubles[i] = converted(given[i], WEFT_F64);
        operands[roles[i]] = doubles[i].data;
    }
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.threads = (int64_t)(seed % 3) + 1;
    options.isa = seed % 4 == 3 ? "baseline" : NULL;
    run_passes(setup, given, &options, results);
    if (test_device_is_cpu()) /* where f64 has kernels of its own */
        run_passes(setup, doubles, &options, f64_results);
    for (int i = 0; i < 3; i++) {
        const weft_tensor expected = test_zeros(WEFT_F64, shapes[i]);
        double *with_result[] = {operands[0], operands[1], operands[2]};
        with_result[roles[i]] = expected.data;
        conv_accumulate(&problem, with_result, roles[i]);
        ASSERT_CLOSE(results[i], expected, 0);
        if (test_device_is_cpu())
            ASSERT_CLOSE(f64_results[i], expected, 0);
    }
}

static int64_t pick(uint64_t *state, int64_t low, int64_t high) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return low + (int64_t)((*state >> 33) % (uint64_t)(high - low + 1));
}

static void check_random_problem(uint64_t seed) {
    uint64_t state = seed;
    conv_setup s = {0};
    s.groups = pick(&state, 0, 2) ? 1 : pick(&state, 2, 20);
    s.transposed = pick(&state, 0, 1);
    s.channels_last = pick(&state, 0, 1);
    const int64_t axes = pick(&state, 1, 2),
                  most = s.groups > 3 ? pick(&state, 1, 2) : 70 / s.groups;
    test_image weight = {0, 0, {1, 1}, axes, false}, source = {0, 0, {1, 1}, axes, s.channels_last};
    weight.batch = s.groups * pick(&state, 1, most);
    weight.channels = pick(&state, 1, weight.batch > 20 ? (most + 7) / 8 : most);
    source.batch = pick(&state, 1, 3);
    source.channels = s.transposed ? weight.batch : weight.channels * s.groups;
    for (int i = 0; i < axes; i++) {
        weight.size[i] = pick(&state, 1, 4);
        s.stride[i] = pick(&state, 1, 4);
        s.dilation[i] = pick(&state, 1, 3);
        s.before[i] = pick(&state, 0, 4);
        s.after[i] = pick(&state, 0, 4);
        s.output_padding[i] = s.transposed ? pick(&state, 0, s.stride[i] - 1) : 0;
        const int64_t spare = s.dilation[i] * (weight.size[i] - 1) + 1 - s.before[i] - s.after[i];
        const int64_t least = s.transposed ? 2 - spare : spare;
        source.size[i] = (least > 1 ? least : 1) + pick(&state, 0, 5);
    }
    check_passes(&s, image_shape(&source), image_shape(&weight), seed);
}

TEST(random_problems_match_the_definition) {
    for (uint64_t seed = 0; seed < 150; seed++)
        check_random_problem(seed);
}

/* These have a kernel of their own, which skips the padding at either end of a tile. */
TEST(random_depthwise_problems_match_the_definition) {
    for (uint64_t seed = 0; seed < 24; seed++) {
        uint64_t state = seed;
        conv_setup s = {.groups = 8 * pick(&state, 1, 3), .channels_last = true};
        int64_t kernel[2], size[2];
        for (int i = 0; i < 2; i++) {
            kernel[i] = i ? 3 + 2 * pick(&state, 0, 1) : pick(&state, 1, 3);
            s.stride[i] = pick(&state, 1, 2);
            s.dilation[i] = i ? 1 : pick(&state, 1, 2);
            s.before[i] = pick(&state, 0, 6);
            s.after[i] = pick(&state, 0, 3);
            size[i] = pick(&state, 5, i ? 20 : 6);
        }
        check_passes(&s, WEFT_SHAPE(2, size[0], size[1], s.groups),
                     WEFT_SHAPE(s.groups, 1, kernel[0], kernel[1]), seed);
    }
}

#define PADDED .before = {1, 1}, .after = {1, 1}, .channels_last = true

/* clang-format off */
static const struct {
    conv_setup setup;
    weft_shape source, weight;
} large[] = {
    /* Several blocks of pixels, and several slices of the weights' gradient. */
    {{PADDED}, {4, {6, 28, 28, 1}}, {4, {16, 1, 3, 3}}},
    {{PADDED, .stride = {2, 2}}, {4, {4, 50, 50, 3}}, {4, {24, 3, 3, 3}}},
    /* Several chunks of taps and blocks of channels, with a padded pitch. */
    {{PADDED}, {4, {1, 3, 4, 128}}, {4, {144, 128, 3, 3}}},
    {{.channels_last = true}, {4, {2, 4, 3, 128}}, {4, {48, 128, 2, 2}}},
    {{PADDED, .groups = 150}, {4, {2, 15, 14, 150}}, {4, {150, 1, 3, 3}}},
    {{PADDED, .groups = 80, .stride = {2, 2}}, {4, {1, 9, 9, 80}}, {4, {80, 1, 3, 3}}},
    /* Winograd's form: odd sizes, ragged channels, any padding, and the most channels. */
    {{PADDED}, {4, {3, 25, 29, 16}}, {4, {17, 16, 3, 3}}},
    {{.before = {3, 0}, .after = {0, 1}}, {4, {2, 21, 7, 10}}, {4, {83, 21, 3, 3}}},
    {{.channels_last = true}, {4, {2, 10, 10, 32}}, {4, {128, 32, 3, 3}}},
    {{PADDED}, {4, {33, 2, 2, 512}}, {4, {16, 512, 3, 3}}},
    /* Enough tiles for four slices of the weights' gradient. */
    {{PADDED}, {4, {1, 64, 64, 16}}, {4, {16, 16, 3, 3}}},
    /* A block of pixels that ends early, because its stretch of the frame is full. */
    {{PADDED, .stride = {9, 9}}, {4, {2, 90, 90, 24}}, {4, {2, 24, 2, 2}}},
    /* The same within a row. */
    {{.before = {1}, .stride = {1000}}, {3, {1, 24, 8000}}, {3, {2, 24, 2}}},
    /* One window reaches further than scratch memory. */
    {{.before = {700}, .after = {700}, .dilation = {700}}, {3, {2, 100, 900}}, {3, {2, 100, 3}}},
    {{PADDED}, {4, {1, 2, 1750, 16}}, {4, {16, 16, 3, 3}}},
    /* Through patches: long runs in several chunks, groups of few channels, and a long stride. */
    {{.before = {40}, .after = {7}, .stride = {48}}, {3, {2, 1, 9000}}, {3, {5, 1, 200}}},
    {{.before = {39}}, {3, {2, 1, 1000}}, {3, {1, 1, 40}}},
    {{PADDED, .groups = 2, .dilation = {1, 2}}, {4, {2, 30, 20, 4}}, {4, {32, 2, 3, 3}}},
    {{.stride = {4, 4}, .channels_last = true}, {4, {1, 22, 23, 6}}, {4, {64, 6, 3, 5}}},
    /* Into one channel, where x and y change places. Some padding is wider than the kernel. */
    {{.before = {4, 1}, .after = {0, 3}, .dilation = {1, 2}}, {4, {2, 16, 50, 90}}, {4, {1, 16, 3, 3}}},
    /* Every tap is in the padding. */
    {{.before = {2}, .after = {2}, .dilation = {4}}, {3, {2, 3, 1}}, {3, {2, 3, 2}}},
};
/* clang-format on */

REPEATED_TEST(large_problems_match_the_definition, sizeof large / sizeof *large) {
    check_passes(&large[_i].setup, large[_i].source, large[_i].weight, 1);
}

REPEATED_TEST(threads_do_not_change_the_bits, sizeof large / sizeof *large) {
    const conv_problem problem =
        conv_problem_of(&large[_i].setup, large[_i].source, large[_i].weight);
    const weft_tensor given[] = {test_random(WEFT_F32, large[_i].source, -1, 1, 1),
                                 test_random(WEFT_F32, large[_i].weight, -1, 1, 2),
                                 test_random(WEFT_F32, image_shape(&problem.narrow), -1, 1, 3)};
    weft_tensor results[2][3];
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    for (int i = 0; i < 2; i++) {
        options.threads = 1 + 2 * i;
        run_passes(&large[_i].setup, given, &options, results[i]);
    }
    for (int i = 0; i < 3; i++)
        ASSERT_SAME_BITS(results[0][i], results[1][i]);
}

/* ---- Weights that are packed once, which take Winograd's form in more cases ---- */

/* clang-format off */
static const struct {
    conv_setup setup;
    weft_shape source, weight;
} served[] = {
    /* Tiles of 4x4: ragged in every way, in several batches, and in two blocks of columns. */
    {{PADDED}, {4, {2, 21, 23, 19}}, {4, {21, 19, 3, 3}}},
    {{.before = {3, 0}, .after = {0, 1}}, {4, {1, 32, 19, 21}}, {4, {128, 32, 3, 3}}},
    /* Tiles of 2x2 on a small image. */
    {{PADDED}, {4, {1, 7, 7, 128}}, {4, {128, 128, 3, 3}}},
};
/* clang-format on */

static weft_tensor serve(const conv_setup *setup, weft_tensor source, weft_tensor weight,
                         int threads, const char *isa) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, source.shape);
    weft_value *y = conv_build(g, setup, x, weft_constant(g, weight), NULL);
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.threads = threads;
    options.isa = isa;
    weft_executor *executor = test_executor(g, &options);
    weft_plan_options guarded = WEFT_PLAN_DEFAULTS;
    guarded.guard_buffers = 1;
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y), &guarded);
    ASSERT_OK(test_run(plan, FEEDS({x, source})));
    const weft_tensor result = test_fetch(plan, y);
    weft_plan_free(plan);
    weft_executor_free(executor);
    weft_graph_free(g);
    return result;
}

/* The results are at most about 4. */
REPEATED_TEST(served_weights_match_the_definition_at_any_thread_count,
              sizeof served / sizeof *served) {
    const conv_setup *setup = &served[_i].setup;
    const conv_problem problem = conv_problem_of(setup, served[_i].source, served[_i].weight);
    const double most = 1 / sqrt((double)served[_i].weight.dims[1]);
    const weft_tensor x = test_random(WEFT_F32, served[_i].source, -1, 1, 1);
    const weft_tensor w = test_random(WEFT_F32, served[_i].weight, -most, most, 2);
    const weft_tensor expected = test_zeros(WEFT_F64, image_shape(&problem.narrow));
    conv_accumulate(
        &problem,
        (double *[]){converted(x, WEFT_F64).data, expected.data, converted(w, WEFT_F64).data},
        CONV_NARROW);
    const weft_tensor alone = serve(setup, x, w, 1, NULL);
    ASSERT_CLOSE(alone, expected, 2e-5);
    ASSERT_CLOSE(serve(setup, x, w, 2, "baseline"), expected, 2e-5);
    ASSERT_SAME_BITS(serve(setup, x, w, 2, NULL), alone);
    ASSERT_SAME_BITS(serve(setup, x, w, 3, NULL), alone);
}

/* ---- Shapes and errors ---- */

TEST(spatial_dimensions_may_be_left_open) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 1, WEFT_ANY));
    weft_value *w = weft_constant(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, 1, 2), 1, 10));
    weft_value *y = conv_build(g, &(conv_setup){.stride = {2}}, x, w, NULL), *dx;
    ASSERT_OK(weft_gradients(g, weft_sum(g, y, NULL), WEFT_VALUES(x), &dx));
    ck_assert_int_eq(weft_value_shape(y).dims[2], WEFT_ANY);
    const weft_tensor five = TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, 1, 5), 1, 2, 3, 4, 5);
    ASSERT_ELEMENTS(test_evaluate(g, y, FEEDS({x, five})), 0, 21, 43);
    ASSERT_ELEMENTS(test_evaluate(g, dx, FEEDS({x, five})), 0, 1, 10, 1, 10, 0);
    ASSERT_FAILS(test_try(g, y, FEEDS({x, test_zeros(WEFT_F32, WEFT_SHAPE(1, 1, 1))})),
                 WEFT_ERROR_SHAPE, "the kernel spans 2");
    weft_graph_free(g);
}

/* clang-format off */
#define X {4, {2, 4, 5, 5}}
#define W {4, {6, 4, 3, 3}}
static const struct {
    conv_setup setup;
    weft_shape source, weight;
    int64_t bias;
    weft_status status;
    const char *message;
} refusals[] = {
    {{.channels_last = true}, X, W, 6, WEFT_ERROR_SHAPE, "takes 4 channels, but got [2, 4, 5, 5]"},
    {{.groups = 4}, X, W, 6, WEFT_ERROR_SHAPE, "4 groups do not divide"},
    {{.groups = -1}, X, W, 6, WEFT_ERROR_ARGUMENT, "groups must be"},
    {{.groups = 1}, X, W, 4, WEFT_ERROR_SHAPE, "the bias is [4]"},
    {{.groups = 1}, X, {3, {6, 4, 3}}, 6, WEFT_ERROR_SHAPE, "another rank"},
    {{.groups = 1}, X, {4, {6, 4, 0, 3}}, 6, WEFT_ERROR_SHAPE, "is empty"},
    {{.groups = 1}, {2, {2, 4}}, W, 6, WEFT_ERROR_SHAPE, "1 to 3 spatial axes"},
    {{.groups = 1}, {4, {2, 4, 0, 5}}, W, 6, WEFT_ERROR_SHAPE, "is empty"},
    {{.dilation = {1, 3}}, X, W, 6, WEFT_ERROR_SHAPE, "spans 7 on spatial axis 1"},
    {{.stride = {-1}}, X, W, 6, WEFT_ERROR_ARGUMENT, "stride must be"},
    {{.before = {INT64_MAX}}, X, W, 6, WEFT_ERROR_ARGUMENT, "padding must be"},
    {{.before = {1}, .rule = WEFT_PADDING_SAME}, X, W, 6, WEFT_ERROR_ARGUMENT, "not both"},
    {{.output_padding = {1}}, X, W, 6, WEFT_ERROR_ARGUMENT, "is for conv_transpose"},
    {{.transposed = true, .output_padding = {1}}, X, {4, {4, 6, 3, 3}}, 6, WEFT_ERROR_ARGUMENT,
     "output_padding must be"},
    {{.transposed = true, .before = {7}}, X, {4, {4, 6, 3, 3}}, 6, WEFT_ERROR_SHAPE,
     "leaves nothing"},
    {{.transposed = true, .rule = WEFT_PADDING_SAME}, X, {4, {4, 6, 3, 3}}, 6, WEFT_ERROR_ARGUMENT,
     "explicit padding"},
};
/* clang-format on */

REPEATED_TEST(bad_operands_are_refused, sizeof refusals / sizeof *refusals) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, refusals[_i].source);
    weft_value *w = weft_input(g, "w", WEFT_F32, refusals[_i].weight);
    weft_value *b = weft_input(g, "b", WEFT_F32, WEFT_SHAPE(refusals[_i].bias));
    ck_assert_ptr_null(conv_build(g, &refusals[_i].setup, x, w, b));
    ASSERT_FAILS(weft_graph_status(g), refusals[_i].status, refusals[_i].message);
    weft_graph_free(g);
}

TEST(mixed_types_are_refused) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F16, WEFT_SHAPE(1, 1, 4));
    weft_conv(g, x, weft_input(g, "w", WEFT_F32, WEFT_SHAPE(1, 1, 2)), NULL, NULL);
    ASSERT_FAILS(weft_graph_status(g), WEFT_ERROR_DTYPE, "x is f16, but the weight is f32");
    weft_graph_free(g);
}

/* Trying each tap in each phase would take 2^40 steps. With one channel there are no phases. */
TEST(a_huge_kernel_and_stride_compile_at_once_and_a_longer_stride_is_refused) {
    for (int64_t stride = 1 << 16; test_device_is_cpu() && stride <= (1 << 16) + 1; stride++) {
        weft_graph *g = weft_graph_new();
        weft_conv_options options = WEFT_CONV_DEFAULTS;
        options.stride[0] = stride;
        weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(1, 1, 2));
        weft_value *w = weft_input(g, "w", WEFT_F32, WEFT_SHAPE(1, 2, 1 << 24));
        weft_value *y = weft_conv_transpose(g, x, w, NULL, &options);
        weft_executor *executor = test_executor(g, NULL);
        const weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y), NULL);
        if (stride == 1 << 16)
            ASSERT_BUILT(plan);
        else
            ASSERT_FAILS(plan ? WEFT_OK : weft_last_status(), WEFT_ERROR_UNSUPPORTED,
                         "at most 65536");
        weft_executor_free(executor);
        weft_graph_free(g);
    }
}

TEST(layers_take_volumes_of_any_size) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 2, WEFT_ANY, WEFT_ANY, 7));
    weft_value *y = weft_nn_conv(g, "conv", x, 3, WEFT_SHAPE(2, 3, 2), NULL);
    y = weft_max_pool(g, y, WEFT_SHAPE(2, 2, 2), NULL);
    const weft_shape built = weft_value_shape(y);
    ck_assert(built.rank == 5 && built.dims[1] == 3 && built.dims[4] == 3);
    const weft_tensor result =
        test_evaluate(g, y, FEEDS({x, test_zeros(WEFT_F32, WEFT_SHAPE(1, 2, 5, 4, 7))}));
    ck_assert(result.shape.dims[2] == 2 && result.shape.dims[3] == 1);
    weft_graph_free(g);
}

REPEATED_TEST(a_kernel_too_wide_for_a_volume_is_refused_by_its_own_axis, 2) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(1, 2, 4, 4, 3));
    const weft_shape kernel = WEFT_SHAPE(2, 2, 4);
    ck_assert_ptr_null(_i ? weft_avg_pool(g, x, kernel, NULL)
                          : weft_nn_conv(g, "conv", x, 3, kernel, NULL));
    ASSERT_FAILS(weft_graph_status(g), WEFT_ERROR_SHAPE, "spans 4 on spatial axis 2");
    weft_graph_free(g);
}

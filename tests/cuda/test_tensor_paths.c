/* Attention and convolution by each of their kernels, against the CPU. Each test also shows from
 * the simulator's counts that the kernel which it names is the one that ran. */
#include <math.h>
#include <stdlib.h>

#include "base/arithmetic.h"
#include "base/dtype.h"
#include "cuda/where.h"

enum { MOST_OPERANDS = 4 };

typedef struct problem {
    weft_graph *graph;
    weft_value *operands[MOST_OPERANDS], *results[1 + MOST_OPERANDS];
    test_feed feeds[MOST_OPERANDS + 3];
    size_t operand_count, result_count, feed_count;
    int allow_tf32;
} problem;

typedef struct work {
    int64_t launches, blas_calls, fragment_products;
} work;

static weft_value *fed(problem *p, weft_tensor tensor) {
    const char name[] = {(char)('a' + p->feed_count), 0};
    weft_value *input = weft_input(p->graph, name, tensor.dtype, tensor.shape);
    p->feeds[p->feed_count++] = (test_feed){input, tensor};
    return input;
}

/* An input whose gradient is compared. */
static weft_value *operand(problem *p, weft_tensor tensor) {
    return p->operands[p->operand_count++] = fed(p, tensor);
}

static void differentiate(problem *p, weft_value *y, weft_tensor upstream) {
    p->results[0] = y;
    p->result_count = 1 + p->operand_count;
    ASSERT_OK(weft_gradients_from(p->graph, WEFT_VALUES(y), WEFT_VALUES(fed(p, upstream)),
                                  (weft_values){p->operands, p->operand_count}, p->results + 1));
}

static const weft_tensor *run_on(const char *device, const problem *p) {
    const weft_values results = {p->results, p->result_count};
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.device = device;
    options.allow_tf32 = p->allow_tf32;
    weft_plan_options guarded = WEFT_PLAN_DEFAULTS;
    guarded.guard_buffers = 1;
    weft_executor *executor = weft_executor_new(p->graph, &options);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, results, &guarded);
    ASSERT_OK(test_run(plan, p->feeds));
    const weft_tensor *tensors = test_fetch_all(plan, results);
    weft_executor_free(executor);
    return tensors;
}

static work work_so_far(void) {
    return (work){wf_sim_call_count("cudaLaunchKernelEx"),
                  wf_sim_call_count("cublasGemmEx") +
                      wf_sim_call_count("cublasGemmStridedBatchedEx"),
                  wf_sim_fragment_products()};
}

/* Returns the GPU's work. A tolerance of 0 asks for equal numbers. */
static work compare(const problem *p, const char *paths, double tolerance) {
    setenv("WEFT_CUDA_UNPROVEN", paths, 1);
    const work before = work_so_far();
    const weft_tensor *gpu = run_on("cuda:0", p), *cpu = run_on("cpu", p);
    const work after = work_so_far();
    for (size_t i = 0; i < p->result_count; i++)
        ASSERT_CLOSE(gpu[i], cpu[i], tolerance);
    return (work){after.launches - before.launches, after.blas_calls - before.blas_calls,
                  after.fragment_products - before.fragment_products};
}

/* ---- Convolution ---- */

typedef struct convolution {
    weft_dtype dtype;
    weft_shape x, weight; /* x is channels-last */
    int64_t groups, stride, dilation, padding;
} convolution;

/* Small whole numbers, so that every sum is exact in any order, also in TF32. */
static weft_tensor whole_numbers(weft_dtype dtype, weft_shape shape, uint64_t seed) {
    const weft_tensor numbers = test_zeros(dtype, shape);
    ASSERT_OK(weft_tensor_copy(numbers, test_random(WEFT_I32, shape, -2, 3, seed)));
    return numbers;
}

static problem convolution_problem(const convolution *c) {
    problem p = {.graph = weft_graph_new()};
    weft_conv_options options = WEFT_CONV_DEFAULTS;
    options.channels_last = 1;
    options.groups = c->groups;
    options.stride[0] = options.stride[1] = c->stride;
    options.dilation[1] = c->dilation;
    options.padding[0] = options.padding[1] = c->padding;
    weft_value *x = operand(&p, whole_numbers(c->dtype, c->x, 1));
    weft_value *weight = operand(&p, whole_numbers(c->dtype, c->weight, 2));
    weft_value *bias = fed(&p, whole_numbers(c->dtype, WEFT_SHAPE(c->weight.dims[0]), 3));
    weft_value *y = weft_conv(p.graph, x, weight, bias, &options);
    differentiate(&p, y, whole_numbers(c->dtype, weft_value_shape(y), 4));
    return p;
}

static const convolution dense_convolutions[] = {
    /* In packs: several tiles along each axis, and then several parts of the weights' gradient. */
    {WEFT_F16, {4, {1, 9, 8, 72}}, {4, {72, 72, 1, 2}}, 1, 1, 1, 0},
    {WEFT_BF16, {4, {2, 24, 23, 16}}, {4, {16, 8, 3, 2}}, 2, 2, 2, 1},
    {WEFT_F32, {4, {2, 7, 6, 20}}, {4, {12, 20, 2, 3}}, 1, 1, 2, 2},
    /* An element at a time. */
    {WEFT_F32, {4, {1, 9, 11, 6}}, {4, {10, 3, 3, 3}}, 2, 3, 1, 1},
    {WEFT_F16, {4, {3, 4, 5, 19}}, {4, {33, 19, 1, 1}}, 1, 1, 1, 0},
};

REPEATED_TEST(convolution_runs_on_tensor_cores, WF_LENGTH(dense_convolutions)) {
    problem p = convolution_problem(&dense_convolutions[_i]);
    p.allow_tf32 = dense_convolutions[_i].dtype == WEFT_F32;
    const work done = compare(&p, "convolution", 0);
    ASSERT_COUNT(done.fragment_products, >, 0);
    ASSERT_COUNT(done.blas_calls, ==, 0);
    weft_graph_free(p.graph);
}

static const convolution depthwise_convolutions[] = {
    {WEFT_F32, {4, {2, 9, 10, 35}}, {4, {35, 1, 3, 3}}, 35, 1, 1, 1},
    {WEFT_F16, {4, {2, 11, 19, 3}}, {4, {9, 1, 2, 5}}, 3, 2, 2, 2},
    {WEFT_BF16, {3, {1, 70, 4}}, {3, {4, 1, 9}}, 4, 1, 1, 4},
    {WEFT_F64, {4, {1, 7, 7, 2}}, {4, {4, 1, 1, 2}}, 2, 3, 1, 0},
};

/* One launch for each image and two for the weights, so nothing is unfolded or cast. In f32, each
 * image may take one more to pack its weights. */
REPEATED_TEST(depthwise_convolution_is_direct, WF_LENGTH(depthwise_convolutions)) {
    problem p = convolution_problem(&depthwise_convolutions[_i]);
    const work done = compare(&p, _i % 2 ? "convolution" : "", 0);
    ASSERT_COUNT(done.launches, <=, depthwise_convolutions[_i].dtype == WEFT_F32 ? 6 : 4);
    ASSERT_COUNT(done.blas_calls + done.fragment_products, ==, 0);
    weft_graph_free(p.graph);
}

/* ---- Attention ---- */

typedef struct attention {
    weft_dtype dtype;
    int64_t queries, keys, width, value_width;
    int64_t position; /* 0 for none */
    bool causal, masked;
    double dropout;
} attention;

static weft_tensor heads_of(const attention *a, int64_t heads, int64_t rows, int64_t width) {
    return test_random(a->dtype, WEFT_SHAPE(heads, rows, width), -1, 1, (uint64_t)(heads + width));
}

/* Two heads of queries share one of keys. */
static weft_value *attend(problem *p, const attention *a) {
    weft_attention_options options = WEFT_ATTENTION_DEFAULTS;
    options.causal = a->causal;
    options.dropout = a->dropout;
    if (a->position)
        options.position = fed(p, TENSOR_OF(WEFT_I64, WEFT_SCALAR_SHAPE, (double)a->position));
    weft_value *query = operand(p, heads_of(a, 2, a->queries, a->width));
    weft_value *key = operand(p, heads_of(a, 1, a->keys, a->width));
    weft_value *value = operand(p, heads_of(a, 1, a->keys, a->value_width));
    weft_value *mask = a->masked ? operand(p, heads_of(a, 2, 1, a->keys)) : NULL;
    return weft_attention(p->graph, query, key, value, mask, &options);
}

static problem attention_problem(const attention *a) {
    problem p = {.graph = weft_graph_new()};
    weft_value *y = attend(&p, a);
    differentiate(&p, y, test_random(a->dtype, weft_value_shape(y), -1, 1, 9));
    return p;
}

static const attention half_attentions[] = {
    /* Several tiles of queries and keys; of the width, and bands of the result; and no packs. */
    {WEFT_F16, 66, 90, 16, 8, .position = 5, .causal = true, .dropout = 0.25},
    {WEFT_BF16, 18, 20, 72, 136, .masked = true},
    {WEFT_F16, 5, 35, 19, 3, .causal = true, .masked = true},
};

REPEATED_TEST(attention_runs_on_tensor_cores, WF_LENGTH(half_attentions)) {
    problem p = attention_problem(&half_attentions[_i]);
    const double tolerance = test_tolerance(half_attentions[_i].dtype);
    const int64_t both_ways = compare(&p, "attention", tolerance).fragment_products;
    p.result_count = 1;
    const int64_t forward = compare(&p, "attention", tolerance).fragment_products;
    ASSERT_COUNT(forward, >, 0);
    ASSERT_COUNT(both_ways, >, 2 * forward);
    weft_graph_free(p.graph);
}

/* With two equal scores, the scores' gradients are upstream * (value[0] - value[1]) / 4 and its
 * negative. Those are 2^23 and 2^-29 here, and f16 holds neither. */
REPEATED_TEST(a_gradient_of_scores_may_lie_outside_f16, 2) {
    const double size = _i ? 0x1p12 : 0x1p-14, key = _i ? 0x1p-12 : 0x1p15;
    const weft_shape shape = WEFT_SHAPE(2, 1);
    problem p = {.graph = weft_graph_new()};
    weft_value *query = operand(&p, test_zeros(WEFT_F16, shape));
    weft_value *keys = fed(&p, TENSOR_OF(WEFT_F16, shape, key, 0));
    weft_value *values = fed(&p, TENSOR_OF(WEFT_F16, shape, size, -size));
    differentiate(&p, weft_attention(p.graph, query, keys, values, NULL, NULL),
                  TENSOR_OF(WEFT_F16, shape, size, size));
    ASSERT_COUNT(compare(&p, "attention", 0).fragment_products, >, 0);
    ck_assert(test_at(run_on("cuda:0", &p)[1], 0) == size * size / 2 * key);
    weft_graph_free(p.graph);
}

REPEATED_TEST(a_hidden_infinity_stays_out_of_the_tensor_cores, 2) {
    const attention a = {_i ? WEFT_BF16 : WEFT_F16, 3, 9, 8, 8, .causal = true};
    problem p = attention_problem(&a);
    for (int i = 1; i <= 2; i++)
        wf_store_double(p.feeds[i].tensor.data, a.dtype, 7 * 8 + i, i == 1 ? NAN : -INFINITY);
    ASSERT_COUNT(compare(&p, "attention", test_tolerance(a.dtype)).fragment_products, >, 0);
    ck_assert(isfinite(test_at(run_on("cuda:0", &p)[0], 2)));
    weft_graph_free(p.graph);
}

static const attention single_queries[] = {
    {WEFT_F32, 1, 400, 40, 132, .position = 270, .masked = true},
    {WEFT_F16, 1, 257, 7, 5, .dropout = 0.25},
    {WEFT_BF16, 1, 300, 8, 8, .causal = true},
    {WEFT_F32, 1, 128, 4, 33, .masked = true},
};

/* The backward pass checks the statistics. More than 128 keys take a launch to merge the parts. */
REPEATED_TEST(one_query_is_split_over_the_keys, WF_LENGTH(single_queries)) {
    const attention *a = &single_queries[_i];
    problem p = attention_problem(a);
    compare(&p, "", test_tolerance(a->dtype));
    p.result_count = 1;
    const work done = compare(&p, "attention", test_tolerance(a->dtype));
    ASSERT_COUNT(done.fragment_products, ==, 0);
    if (a->dropout == 0)
        ASSERT_COUNT(done.launches, ==, a->keys > 128 ? 2 : 1);
    weft_graph_free(p.graph);
}

/* ---- A whole model ---- */

/* The losses of a few steps in mixed precision. On a GPU, the later steps replay a CUDA graph. */
static weft_tensor train(const char *device, weft_dtype dtype, int steps) {
    enum { SIDE = 3, WIDTH = 8 };
    const weft_shape shape = WEFT_SHAPE(1, SIDE, SIDE, WIDTH);
    weft_graph *g = weft_graph_new();
    ASSERT_OK(weft_mixed_precision(g, dtype));
    weft_conv_options conv = WEFT_CONV_DEFAULTS;
    conv.channels_last = 1;
    conv.padding[0] = conv.padding[1] = 1;
    weft_value *x = weft_input(g, "x", WEFT_F32, shape), *y = x;
    for (int i = 0; i < 3; i++) {
        conv.groups = i == 1 ? WIDTH : 1;
        y = weft_nn_conv(g, (const char *[]){"a", "b", "c"}[i], y, WIDTH, WEFT_SHAPE(3, 3), &conv);
    }
    y = weft_flatten(g, y, 1, 2);
    y = weft_cast(g, weft_attention(g, y, y, y, NULL, NULL), WEFT_F32);
    weft_value *loss = weft_mean(g, weft_square(g, weft_add_scalar(g, y, 1)), NULL);
    weft_sgd_options sgd = WEFT_SGD_DEFAULTS;
    sgd.learning_rate = 0.2;
    weft_value *update = weft_sgd(g, loss, &sgd);
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.device = device;
    weft_executor *executor = weft_executor_new(g, &options);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(loss, update), NULL);
    const weft_tensor losses = test_zeros(WEFT_F64, WEFT_SHAPE(steps));
    for (int i = 0; i < steps; i++) {
        ASSERT_OK(test_run(plan, FEEDS({x, test_random(WEFT_F32, shape, -1, 1, 0)})));
        ((double *)losses.data)[i] = test_at(test_fetch(plan, loss), 0);
    }
    weft_executor_free(executor);
    weft_graph_free(g);
    return losses;
}

REPEATED_TEST(training_in_mixed_precision_follows_the_cpu, 3) {
    enum { STEPS = 5 };
    const weft_dtype dtype = _i == 2 ? WEFT_BF16 : WEFT_F16;
    setenv("WEFT_CUDA_UNPROVEN", _i ? "all" : "", 1);
    const int64_t before = wf_sim_fragment_products();
    const weft_tensor losses = train("cuda:0", dtype, STEPS);
    ASSERT_COUNT(wf_sim_fragment_products() > before, ==, _i > 0);
    ASSERT_CLOSE(losses, train("cpu", dtype, STEPS), test_tolerance(dtype));
    ck_assert_double_lt(test_at(losses, STEPS - 1), 0.9 * test_at(losses, 0));
}

/* ---- Choosing ---- */

static const struct choice {
    const char *paths;
    int capability;
    weft_dtype dtype;
    int allow_tf32;
    bool attention, convolution; /* whether each runs on tensor cores */
} choices[] = {
    {"", 80, WEFT_F16, 1, false, false},
    {"attention", 80, WEFT_F16, 0, true, false},
    {"convolution", 80, WEFT_BF16, 0, false, true},
    {"all", 80, WEFT_F32, 0, false, false},
    {"all", 80, WEFT_F32, 1, false, true},
    {"all", 75, WEFT_F16, 0, true, true},
    {"all", 75, WEFT_BF16, 0, false, false},
    {"all", 75, WEFT_F32, 1, false, false},
};

REPEATED_TEST(tensor_cores_need_the_option_the_type_and_the_gpu, WF_LENGTH(choices)) {
    REQUIRE_SIMULATOR();
    const struct choice *c = &choices[_i];
    wf_sim_set_capability(c->capability);
    problem p = attention_problem(&(attention){c->dtype, 2, 3, 4, 4, .causal = true});
    problem q = convolution_problem(
        &(convolution){c->dtype, {4, {1, 3, 3, 2}}, {4, {2, 2, 2, 2}}, 1, 1, 1, 0});
    p.allow_tf32 = q.allow_tf32 = c->allow_tf32;
    p.result_count = 1;
    ASSERT_COUNT(compare(&p, c->paths, test_tolerance(c->dtype)).fragment_products > 0, ==,
                 c->attention);
    ASSERT_COUNT(compare(&q, c->paths, 0).fragment_products > 0, ==, c->convolution);
    wf_sim_set_capability(80);
    weft_graph_free(p.graph);
    weft_graph_free(q.graph);
}

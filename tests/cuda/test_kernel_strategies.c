/* Each strategy of the norm, softmax, loss and attention kernels, against the CPU. The shapes suit
 * the simulated GPU's 64 KB of shared memory. */
#include "base/arithmetic.h"
#include "cuda/where.h"

typedef enum family {
    LAYER,
    RESIDUAL,
    BATCH,
    BATCH_LAST,
    BATCH_RELU,
    GROUP,
    GROUP_LAST,
    SOFTMAX,
    LOG_SOFTMAX,
    CROSS_ENTROPY,
    ATTENTION
} family;

typedef struct trial {
    family kind;
    weft_dtype dtype;
    weft_shape shape;
    int launches; /* forward and backward, where that tells the strategies apart */
} trial;

static const trial trials[] = {
    /* Rows: shared warps, a warp, several warps, then too wide for the sums, dy and x in turn. */
    {LAYER, WEFT_F32, {2, {300, 8}}, 0},
    {LAYER, WEFT_F16, {2, {37, 768}}, 0},
    {RESIDUAL, WEFT_BF16, {2, {19, 2048}}, 0},
    {LAYER, WEFT_F32, {2, {5, 6000}}, 0},
    {LAYER, WEFT_F16, {2, {3, 20000}}, 0},
    {RESIDUAL, WEFT_F32, {2, {3, 17000}}, 0},
    {RESIDUAL, WEFT_F32, {2, {2, 16385}}, 0},
    /* Half types in registers: a lone block, several turns with spare teams, the widest rows, and
     * rows just too wide. */
    {LAYER, WEFT_BF16, {2, {70, 24}}, 2},
    {RESIDUAL, WEFT_F16, {2, {301, 136}}, 3},
    {LAYER, WEFT_F16, {2, {3, 8192}}, 0},
    {RESIDUAL, WEFT_BF16, {2, {2, 8200}}, 0},
    /* Whole sets in one launch: planes and columns, packed or not. */
    {BATCH, WEFT_F32, {3, {9, 5, 64}}, 2},
    {BATCH, WEFT_F16, {3, {9, 5, 49}}, 2},
    {BATCH_LAST, WEFT_BF16, {2, {200, 40}}, 2},
    {GROUP, WEFT_F16, {3, {3, 10, 72}}, 3},
    {GROUP_LAST, WEFT_F32, {3, {3, 50, 20}}, 3},
    {GROUP_LAST, WEFT_F16, {3, {2, 50, 24}}, 3},
    /* Whole sets whose backward pass takes two turns, and a lone block of columns. */
    {GROUP, WEFT_F32, {3, {2, 4, 4500}}, 3},
    {GROUP, WEFT_BF16, {3, {1, 2, 17000}}, 2},
    {BATCH_RELU, WEFT_F32, {3, {7, 2, 1301}}, 2},
    {GROUP_LAST, WEFT_F32, {3, {1, 250, 64}}, 2},
    {BATCH_LAST, WEFT_F32, {2, {600, 8}}, 2},
    /* Split sets; the last has too many channels for a block. */
    {BATCH, WEFT_F32, {3, {5, 2, 3700}}, 7},
    {BATCH, WEFT_BF16, {3, {5, 2, 7000}}, 7},
    {BATCH, WEFT_F64, {3, {3, 2, 3001}}, 7},
    {BATCH_LAST, WEFT_F16, {2, {2100, 24}}, 7},
    {BATCH_RELU, WEFT_F32, {3, {5, 2, 3700}}, 7},
    {GROUP_LAST, WEFT_F32, {3, {2, 2100, 12}}, 7},
    {GROUP, WEFT_F32, {3, {2, 1100, 3}}, 7},
    /* Rows on chip and off it, and columns. */
    {SOFTMAX, WEFT_BF16, {2, {9, 1024}}, 0},
    {LOG_SOFTMAX, WEFT_F32, {2, {2, 17000}}, 0},
    {SOFTMAX, WEFT_F32, {3, {3, 70, 45}}, 0},
    /* Rows that start anywhere within a pack. */
    {CROSS_ENTROPY, WEFT_F16, {2, {9, 1001}}, 0},
    {CROSS_ENTROPY, WEFT_F32, {2, {700, 7}}, 0},
    /* Several tiles of queries and keys, slices of the width, and bands of the result. */
    {ATTENTION, WEFT_F32, {3, {2, 70, 136}}, 0},
    {ATTENTION, WEFT_F16, {3, {1, 131, 8}}, 0},
};

enum { X, SECOND, THIRD, FOURTH, OPERANDS };

typedef struct problem {
    weft_graph *graph;
    weft_value *inputs[OPERANDS];
    test_feed feeds[OPERANDS + 3];
    int input_count, feed_count;
} problem;

static weft_value *fed(problem *p, const char *name, weft_tensor tensor) {
    weft_value *input = weft_input(p->graph, name, tensor.dtype, tensor.shape);
    p->feeds[p->feed_count++] = (test_feed){input, tensor};
    return input;
}

/* An input whose gradient is compared. */
static weft_value *operand(problem *p, weft_dtype dtype, weft_shape shape) {
    static const char *const names[] = {"x", "second", "third", "fourth"};
    const int number = p->input_count++;
    return p->inputs[number] =
               fed(p, names[number], test_random(dtype, shape, -1, 2, (uint64_t)number));
}

static weft_value *build_norm(problem *p, const trial *t, weft_value *x) {
    weft_norm_options options = WEFT_NORM_DEFAULTS;
    options.channels_last = t->kind == BATCH_LAST || t->kind == GROUP_LAST;
    const int64_t channels = t->shape.dims[options.channels_last ? t->shape.rank - 1 : 1];
    weft_value *scale = operand(p, t->dtype, WEFT_SHAPE(channels));
    weft_value *bias = operand(p, t->dtype, WEFT_SHAPE(channels));
    if (t->kind == LAYER)
        return weft_layer_norm(p->graph, x, scale, bias, NULL);
    if (t->kind == RESIDUAL)
        return weft_add_layer_norm(p->graph, x, operand(p, t->dtype, t->shape), scale, bias, NULL,
                                   NULL);
    if (t->kind == GROUP || t->kind == GROUP_LAST)
        return weft_group_norm(p->graph, x, 2, scale, bias, &options);
    weft_value *y = weft_batch_norm(p->graph, x, scale, bias, NULL, NULL, &options);
    return t->kind == BATCH_RELU ? weft_relu(p->graph, y) : y;
}

static weft_value *build(problem *p, const trial *t) {
    weft_value *x = operand(p, t->dtype, t->shape);
    if (t->kind == SOFTMAX)
        return weft_softmax(p->graph, x, 1);
    if (t->kind == LOG_SOFTMAX)
        return weft_log_softmax(p->graph, x, 1);
    if (t->kind == CROSS_ENTROPY) {
        weft_cross_entropy_options options = WEFT_CROSS_ENTROPY_DEFAULTS;
        options.reduction = WEFT_LOSS_SUM;
        const weft_tensor labels =
            test_random(WEFT_I64, WEFT_SHAPE(t->shape.dims[0]), 0, (double)t->shape.dims[1], 7);
        return weft_cross_entropy(p->graph, x, fed(p, "labels", labels), &options);
    }
    if (t->kind != ATTENTION)
        return build_norm(p, t, x);
    weft_attention_options options = WEFT_ATTENTION_DEFAULTS;
    options.causal = 1;
    options.dropout = 0.25;
    const weft_shape one_head = WEFT_SHAPE(1, t->shape.dims[1], t->shape.dims[2]);
    weft_value *key = operand(p, t->dtype, one_head), *value = operand(p, t->dtype, one_head);
    return weft_attention(p->graph, x, key, value, NULL, &options);
}

static void run_on(const char *device, const problem *p, weft_values values, weft_tensor *results) {
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.device = device;
    weft_executor *executor = weft_executor_new(p->graph, &options);
    weft_plan_options plan_options = WEFT_PLAN_DEFAULTS;
    plan_options.guard_buffers = 1;
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, values, &plan_options);
    ASSERT_OK(test_run(plan, p->feeds));
    for (size_t i = 0; i < values.count; i++)
        results[i] = test_fetch(plan, values.items[i]);
    weft_report report = WEFT_REPORT_DEFAULTS;
    ASSERT_OK(weft_plan_report(plan, &report));
    ck_assert_uint_eq(report.host_steps, 0);
    weft_executor_free(executor);
}

REPEATED_TEST(matches_the_cpu, WF_LENGTH(trials)) {
    const trial *t = &trials[_i];
    problem p = {.graph = weft_graph_new()};
    weft_value *y = build(&p, t), *values[1 + OPERANDS] = {y};
    ASSERT_OK(weft_graph_status(p.graph));
    weft_value *dy = fed(&p, "dy", test_random(weft_value_dtype(y), weft_value_shape(y), -1, 1, 9));
    weft_gradients_from(p.graph, WEFT_VALUES(y), WEFT_VALUES(dy),
                        (weft_values){p.inputs, (size_t)p.input_count}, values + 1);
    const weft_values all = {values, 1 + (size_t)p.input_count};
    weft_tensor expected[1 + OPERANDS], actual[1 + OPERANDS];
    run_on("cpu", &p, all, expected);
    const int64_t before = wf_sim_call_count("cudaLaunchKernelEx");
    run_on("cuda:0", &p, all, actual);
    if (t->launches) /* one more saves the statistics */
        ASSERT_COUNT(wf_sim_call_count("cudaLaunchKernelEx") - before, ==, t->launches + 1);
    for (size_t i = 0; i < all.count; i++) {
        /* A sum of many terms has the rounding errors of them all. */
        const int64_t terms = weft_shape_count(t->shape) / weft_shape_count(expected[i].shape);
        const double summed = test_tolerance(t->dtype == WEFT_F64 ? WEFT_F64 : WEFT_F32);
        ASSERT_CLOSE(actual[i], expected[i],
                     fmax(test_tolerance(expected[i].dtype), summed * sqrt((double)terms)));
    }
    weft_graph_free(p.graph);
}

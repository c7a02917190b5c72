/* The table of docs/ops/README.md gives the types and devices that each builder really takes. That
 * it has every builder is for tests/docs to check. */
#include <stdio.h>

#include "support/fixtures.h"

#define SHAPE WEFT_SHAPE(4, 4, 4)
#define INDICES weft_constant(g, test_zeros(WEFT_I64, SHAPE))
#define FIRST(value) weft_select(g, (value), 0, 0)

static weft_value *loss_of(weft_graph *g, const weft_value *like) {
    weft_value *w = weft_parameter(g, "w", weft_value_dtype(like), SHAPE, weft_init_fill(1));
    return weft_sum(g, w, NULL);
}

#define CALL(builder, ...)                                                                         \
    if (strcmp(name, #builder) == 0)                                                               \
        return weft_##builder(g, __VA_ARGS__);
#define UNARY(builder) CALL(builder, x)
#define BINARY(builder) CALL(builder, x, x)
#define WITH_ONE(builder) CALL(builder, x, 1)
#define REDUCTION(builder) CALL(builder, x, NULL)
#define OPTIMIZER(builder) CALL(builder, loss_of(g, x), NULL)

/* Applies the builder with that name to x, which has SHAPE. */
static weft_value *build(weft_graph *g, const char *name, weft_value *x) {
    /* clang-format off */
    UNARY(neg) UNARY(abs) UNARY(square) UNARY(sign) UNARY(floor) UNARY(ceil) UNARY(round)
    UNARY(trunc) UNARY(reciprocal) UNARY(sqrt) UNARY(rsqrt) UNARY(exp) UNARY(expm1) UNARY(log)
    UNARY(log1p) UNARY(erf) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
    UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(relu)
    UNARY(sigmoid) UNARY(log_sigmoid) UNARY(gelu) UNARY(gelu_tanh) UNARY(silu) UNARY(selu)
    UNARY(softplus) UNARY(softsign) UNARY(mish) UNARY(hardsigmoid) UNARY(hardswish) UNARY(isnan)
    UNARY(isinf) UNARY(isfinite) UNARY(logical_not) UNARY(bitwise_not)

    BINARY(add) BINARY(sub) BINARY(mul) BINARY(div) BINARY(fmod) BINARY(floor_divide)
    BINARY(remainder) BINARY(pow) BINARY(maximum) BINARY(minimum) BINARY(atan2) BINARY(prelu)
    BINARY(swiglu) BINARY(equal) BINARY(not_equal) BINARY(less) BINARY(less_equal)
    BINARY(greater) BINARY(greater_equal) BINARY(logical_and) BINARY(logical_or)
    BINARY(logical_xor) BINARY(bitwise_and) BINARY(bitwise_or) BINARY(bitwise_xor)
    BINARY(bitwise_left_shift) BINARY(bitwise_right_shift) BINARY(sum_like) BINARY(reshape_like)
    BINARY(expand_like) BINARY(matmul)

    WITH_ONE(add_scalar) WITH_ONE(mul_scalar) WITH_ONE(pow_scalar) WITH_ONE(leaky_relu)
    WITH_ONE(elu) WITH_ONE(celu) WITH_ONE(cumsum) WITH_ONE(unsqueeze) WITH_ONE(flip)
    WITH_ONE(tril) WITH_ONE(triu) WITH_ONE(softmax) WITH_ONE(log_softmax)

    REDUCTION(sum) REDUCTION(prod) REDUCTION(mean) REDUCTION(logsumexp) REDUCTION(max)
    REDUCTION(min) REDUCTION(argmax) REDUCTION(argmin)

    OPTIMIZER(sgd) OPTIMIZER(adam) OPTIMIZER(adamw) OPTIMIZER(adagrad) OPTIMIZER(rmsprop)
    OPTIMIZER(lamb)

    CALL(clamp, x, 0, 1) CALL(where, weft_equal(g, x, x), x, x) CALL(cast, x, WEFT_F64)
    CALL(var, x, 1, NULL) CALL(std, x, 1, NULL) CALL(topk, x, 2, NULL, NULL)
    CALL(count, x, weft_value_dtype(x), NULL) CALL(reshape, x, WEFT_SHAPE(WEFT_ANY))
    CALL(flatten, x, 0, 1) CALL(unflatten, x, 0, WEFT_SHAPE(2, 2))
    CALL(squeeze, weft_unsqueeze(g, x, 0), 0) CALL(transpose, x, 0, 1)
    CALL(permute, x, WEFT_INTS(2, 0, 1)) CALL(expand, x, WEFT_SHAPE(2, 4, 4, 4))
    CALL(slice, x, 1, 0, 4, 2) CALL(select, x, 1, 1) CALL(concat, WEFT_VALUES(x, x), 1)
    CALL(stack, WEFT_VALUES(x, x), 1) CALL(tile, x, WEFT_INTS(2)) CALL(roll, x, 1, 1)
    CALL(pad, x, WEFT_INTS(1), WEFT_INTS(1), NULL) CALL(embedding, FIRST(x), INDICES)
    CALL(index_select, x, 0, INDICES) CALL(gather, x, 0, INDICES)
    CALL(scatter, x, 0, INDICES, x) CALL(scatter_add, x, 0, INDICES, x)
    CALL(index_add, x, 0, FIRST(FIRST(INDICES)), x)
    CALL(one_hot, INDICES, 2, weft_value_dtype(x)) CALL(arange, weft_value_dtype(x), 0, 2, 1)
    CALL(positions, x, 0, weft_value_dtype(x)) CALL(resize, x, WEFT_INTS(8), NULL)
    CALL(resize_by, x, (const double[]){2}, 1, NULL) CALL(linear, x, FIRST(x), NULL)
    CALL(conv, x, x, NULL, NULL) CALL(conv_transpose, x, x, NULL, NULL)
    CALL(max_pool, x, WEFT_SHAPE(2), NULL) CALL(avg_pool, x, WEFT_SHAPE(2), NULL)
    CALL(global_max_pool, x, NULL) CALL(global_avg_pool, x, NULL)
    CALL(layer_norm, x, NULL, NULL, NULL) CALL(rms_norm, x, NULL, NULL, NULL)
    CALL(group_norm, x, 2, NULL, NULL, NULL)
    CALL(instance_norm, x, NULL, NULL, NULL, NULL, NULL)
    CALL(batch_norm, x, NULL, NULL, NULL, NULL, NULL)
    CALL(add_layer_norm, x, x, NULL, NULL, NULL, NULL)
    CALL(add_rms_norm, x, x, NULL, NULL, NULL, NULL)
    CALL(norm_mean, weft_layer_norm(g, x, NULL, NULL, NULL))
    CALL(norm_variance, weft_layer_norm(g, x, NULL, NULL, NULL))
    CALL(norm_forward, WEFT_LAYER_NORM, x, NULL, NULL, FIRST(x), FIRST(x), NULL)
    CALL(attention, x, x, x, NULL, NULL) CALL(rotary, x, NULL)
    CALL(kv_cache, x, 0, 8, weft_scalar(g, WEFT_I64, 0))
    CALL(cross_entropy, x, FIRST(INDICES), NULL) CALL(nll_loss, x, FIRST(INDICES), NULL)
    CALL(mse_loss, x, x, NULL) CALL(l1_loss, x, x, NULL) CALL(huber_loss, x, x, NULL)
    CALL(bce_with_logits, x, x, NULL) CALL(dropout, x, 0.5)
    CALL(random_uniform, weft_value_dtype(x), SHAPE, 0, 1)
    CALL(random_normal, weft_value_dtype(x), SHAPE, 0, 1) CALL(random_uniform_like, x, 0, 1)
    CALL(random_normal_like, x, 0, 1) CALL(global_norm, WEFT_VALUES(x))
        /* clang-format on */

        weft_value *results[3] = {0};
    if (strcmp(name, "split") == 0)
        weft_split(g, x, 1, 2, NULL, results);
    else if (strcmp(name, "norm_backward") == 0)
        weft_norm_backward(g, WEFT_LAYER_NORM, x, x, NULL, FIRST(x), FIRST(x), results, NULL);
    else
        ck_abort_msg("the table has %s, which this test cannot build", name);
    return results[0];
}

static bool lists_type(const char *types, weft_dtype dtype) {
    const char *group = dtype <= WEFT_BF16 ? "floats" : dtype == WEFT_BOOL ? "bool" : "integers";
    return strncmp(types, "all", 3) == 0 || strstr(types, group) ||
           strstr(types, weft_dtype_name(dtype));
}

static bool runs_on_the_device(const weft_graph *g, weft_value *x, weft_value *y) {
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.threads = 1;
    weft_executor *executor = test_executor(g, &options);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(y), NULL);
    weft_report report = WEFT_REPORT_DEFAULTS;
    ASSERT_OK(test_run(plan, FEEDS({x, TENSOR_OF(weft_value_dtype(x), SHAPE, 1)})));
    ASSERT_OK(weft_plan_report(plan, &report));
    weft_executor_free(executor);
    return report.host_steps == 0;
}

static void check_builder(const char *name, const char *types, const char *devices) {
    const bool lists_device = strstr(devices, test_device_is_cpu() ? "CPU" : "CUDA") != NULL;
    for (weft_dtype dtype = WEFT_F32; dtype <= WEFT_BOOL; dtype++) {
        weft_graph *g = weft_graph_new();
        weft_value *x = weft_input(g, "x", dtype, SHAPE), *y = build(g, name, x);
        ck_assert_msg(!y != lists_type(types, dtype), "the table is wrong on %s in %s: %s", name,
                      weft_dtype_name(dtype), y ? "it is accepted" : weft_last_error());
        ck_assert_msg(!y || runs_on_the_device(g, x, y) == lists_device,
                      "the table is wrong on %s in %s on %s", name, weft_dtype_name(dtype),
                      test_device());
        weft_graph_free(g);
    }
}

TEST(the_table_of_ops_is_true) {
    int builders = 0;
    char *rest = test_read_file(OP_TABLE_PATH, NULL);
    for (const char *line; (line = strsep(&rest, "\n"));) {
        char names[1024], types[64], devices[64], *place;
        if (sscanf(line, "|%*[^|]| `%1023[^|]| %63[^|]| %63[^|]", names, types, devices) != 3)
            continue;
        for (char *name = strtok_r(names, "` ", &place); name;
             name = strtok_r(NULL, "` ", &place)) {
            check_builder(name, types, devices);
            builders++;
        }
    }
    ck_assert_int_gt(builders, 0);
}

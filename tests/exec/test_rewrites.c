/* Each rewrite fires, obeys its switch, and keeps the values of the plan that has none. */
#include "exec/program.h"
#include "support/fixtures.h"
#include "support/written_out.h"

enum { MAX_OUTPUTS = 4 };

typedef struct model {
    weft_graph *g;
    weft_value *x;
    weft_mode mode;
    weft_value *outputs[MAX_OUTPUTS];
    size_t count;
} model;

static model model_new(weft_mode mode, weft_shape shape) {
    weft_graph *g = weft_graph_new();
    return (model){g, weft_input(g, "x", WEFT_F32, shape), mode};
}

static weft_value *parameter(const model *m, const char *name, weft_shape shape) {
    return weft_parameter(m->g, name, WEFT_F32, shape, weft_init_uniform(0.5, 1.5));
}

/* In training, also the gradients of x and of the parameters "a.weight" and "b.weight". */
static void finish(model *m, weft_value *y) {
    m->outputs[0] = y;
    m->count = m->mode == WEFT_TRAIN ? MAX_OUTPUTS : 1;
    if (m->mode == WEFT_TRAIN)
        ASSERT_OK(weft_gradients(
            m->g, weft_sum(m->g, weft_sin(m->g, y), NULL),
            WEFT_VALUES(m->x, weft_find(m->g, "a.weight"), weft_find(m->g, "b.weight")),
            m->outputs + 1));
}

static weft_tensor feed_of(const model *m) {
    return test_random(WEFT_F32, weft_value_shape(m->x), -2, 2, 1);
}

/* How many steps of each run have that op. */
static int run(const model *m, uint64_t disabled, const char *op, weft_tensor *results) {
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.disabled_rewrites = disabled;
    weft_executor *executor = weft_executor_new(m->g, NULL);
    weft_plan *plan =
        weft_compile(executor, m->mode, (weft_values){m->outputs, m->count}, &options);
    ASSERT_OK(test_run(plan, FEEDS({m->x, feed_of(m)})));
    for (size_t i = 0; i < m->count; i++)
        results[i] = test_fetch(plan, m->outputs[i]);
    int steps = 0;
    for (int32_t i = plan->finished->folded_steps; i < plan->finished->step_count; i++)
        steps += strcmp(plan->finished->steps[i].context.node->op->name, op) == 0;
    weft_executor_free(executor);
    return steps;
}

/* The op runs `with` times a run, and `without` times if that rewrite is off. A step that is
 * counted can only be seen if chains and epilogues do not hide it, so `also_off` may list them. */
static void expect(const model *m, uint64_t rewrite, uint64_t also_off, const char *op, int with,
                   int without) {
    weft_tensor plain[MAX_OUTPUTS], results[MAX_OUTPUTS];
    run(m, WEFT_ALL_REWRITES, op, plain);
    const uint64_t disabled[] = {also_off, also_off | rewrite, 0};
    for (size_t i = 0; i < WF_LENGTH(disabled); i++) {
        const int steps = run(m, disabled[i], op, results), expected = i ? without : with;
        ck_assert_msg(i == 2 || steps == expected, "%s runs %d times, not %d", op, steps, expected);
        for (size_t k = 0; k < m->count; k++)
            ASSERT_CLOSE(results[k], plain[k], 1e-4);
    }
}

#define HIDING (WEFT_REWRITE_EPILOGUES | WEFT_REWRITE_ELEMENTWISE_CHAINS)

static weft_value *conv(const model *m, const char *name, weft_value *x, int64_t channels) {
    weft_conv_options options = WEFT_CONV_DEFAULTS;
    options.padding[0] = options.padding[1] = 1;
    return weft_nn_conv(m->g, name, x, channels, WEFT_SHAPE(3, 3), &options);
}

/* Two convolutions with a residual between them, and a squeeze-and-excite gate. */
static weft_value *image_network(const model *m, int64_t channels) {
    weft_graph *g = m->g;
    weft_value *skip =
        weft_relu(g, weft_nn_batch_norm(g, "norm", conv(m, "a", m->x, channels), NULL));
    weft_value *y = weft_relu(g, weft_add(g, conv(m, "b", skip, channels), skip));
    y = weft_mul(g, y, weft_sigmoid(g, weft_mean(g, y, WEFT_AXES_KEPT(2, 3))));
    return weft_mean(g, weft_concat(g, WEFT_VALUES(y, skip), 1), WEFT_AXES(2, 3));
}

TEST(images_are_copied_only_on_the_way_in) {
    model m = model_new(WEFT_INFER, WEFT_SHAPE(2, 3, 5, 4));
    finish(&m, image_network(&m, 4));
    expect(&m, WEFT_REWRITE_CHANNELS_LAST, 0, "copy", 1, 3);
    weft_graph_free(m.g);
}

TEST(gradients_of_images_stay_channels_last) {
    model m = model_new(WEFT_TRAIN, WEFT_SHAPE(2, 3, 5, 4));
    weft_value *skip = weft_relu(m.g, weft_nn_batch_norm(m.g, "norm", conv(&m, "a", m.x, 4), NULL));
    finish(&m, weft_add(m.g, conv(&m, "b", skip, 4), skip));
    /* Of x and y, and of the gradient of x. */
    weft_tensor results[MAX_OUTPUTS];
    ck_assert_int_eq(run(&m, 0, "copy", results), 3);
    ck_assert_int_gt(run(&m, WEFT_REWRITE_CHANNELS_LAST, "copy", results), 3);
    expect(&m, WEFT_REWRITE_NORM_ACTIVATION, HIDING, "relu", 0, 1);
    expect(&m, WEFT_REWRITE_NORM_ACTIVATION, HIDING, "relu_backward", 0, 1);
    weft_graph_free(m.g);
}

TEST(cropping_and_selecting_pixels_keep_channels_last) {
    model m = model_new(WEFT_TRAIN, WEFT_SHAPE(2, 3, 5, 4));
    weft_graph *g = m.g;
    weft_value *rows = weft_constant(g, TENSOR_OF(WEFT_I64, WEFT_SHAPE(6), 0, 0, 1, 2, 4, 4));
    weft_value *y = weft_tanh(g, weft_slice(g, conv(&m, "a", m.x, 4), 1, 1, 4, 1));
    finish(&m, conv(&m, "b", weft_index_select(g, y, 2, rows), 2));
    weft_tensor results[MAX_OUTPUTS];
    expect(&m, WEFT_REWRITE_CHANNELS_LAST, 0, "copy", 3,
           run(&m, WEFT_REWRITE_CHANNELS_LAST, "copy", results));
    weft_graph_free(g);
}

/* With 70 channels the convolution is Winograd's, in two blocks of columns. */
REPEATED_TEST(a_convolution_takes_in_its_norm_residual_and_relu, 2) {
    model m = model_new(WEFT_INFER, WEFT_SHAPE(2, 3, 9, 8));
    finish(&m, image_network(&m, _i ? 70 : 5));
    expect(&m, WEFT_REWRITE_NORM_INTO_CONV, 0, "norm", 0, 1);
    expect(&m, WEFT_REWRITE_EPILOGUES, 0, "fused_conv", 2, 0);
    expect(&m, WEFT_REWRITE_EPILOGUES, WEFT_REWRITE_ELEMENTWISE_CHAINS, "add", 0, 1);
    weft_graph_free(m.g);
}

/* Depthwise with and without its own kernel, and then one pixel whose channels threads share. */
REPEATED_TEST(a_convolution_takes_in_its_residual_and_any_activation, 3) {
    const int64_t channels = (int64_t[]){24, 7, 200}[_i], size = _i < 2 ? 11 : 1;
    model m = model_new(WEFT_INFER, WEFT_SHAPE(1, size, size, channels));
    weft_conv_options options = WEFT_CONV_DEFAULTS;
    options.channels_last = options.padding[0] = options.padding[1] = 1;
    options.groups = _i < 2 ? channels : 1;
    weft_value *y = weft_nn_conv(m.g, "a", m.x, channels, WEFT_SHAPE(3, 3), &options);
    finish(&m, weft_hardswish(m.g, weft_add(m.g, y, m.x)));
    expect(&m, WEFT_REWRITE_EPILOGUES, WEFT_REWRITE_ELEMENTWISE_CHAINS, "hardswish", 0, 1);
    expect(&m, WEFT_REWRITE_EPILOGUES, WEFT_REWRITE_ELEMENTWISE_CHAINS, "add", 0, 1);
    weft_graph_free(m.g);
}

TEST(a_norm_takes_in_the_residual_and_its_gradient) {
    model m = model_new(WEFT_TRAIN, WEFT_SHAPE(5, 19));
    weft_value *stream = weft_add(m.g, m.x, parameter(&m, "a.weight", WEFT_SHAPE(5, 19)));
    finish(&m, weft_mul(m.g, weft_nn_layer_norm(m.g, "b", stream, NULL), stream));
    expect(&m, WEFT_REWRITE_ADD_INTO_NORM, HIDING, "add", 0, 1);
    expect(&m, WEFT_REWRITE_ADD_INTO_NORM, HIDING, "accumulate", 0, 1);
    weft_graph_free(m.g);
}

TEST(products_take_in_bias_activation_and_gradients) {
    model m = model_new(WEFT_TRAIN, WEFT_SHAPE(3, 20, 9));
    weft_graph *g = m.g;
    weft_value *y =
        weft_matmul(g, m.x, weft_mul_scalar(g, parameter(&m, "a.weight", WEFT_SHAPE(9, 70)), 0.1));
    y = weft_gelu(g, weft_add(g, y, parameter(&m, "bias", WEFT_SHAPE(1, 70))));
    finish(&m, weft_sub(g, weft_nn_linear(g, "b", y, 9, NULL), m.x));
    static const char *const taken[] = {"add", "gelu", "gelu_backward", "sub", "accumulate"};
    for (size_t i = 0; i < WF_LENGTH(taken); i++)
        expect(&m, WEFT_REWRITE_EPILOGUES, WEFT_REWRITE_ELEMENTWISE_CHAINS, taken[i], 0, 1);
    weft_graph_free(g);
}

TEST(a_chain_runs_in_one_pass_with_the_same_bits) {
    model m = model_new(WEFT_INFER, WEFT_SHAPE(37, 501));
    weft_graph *g = m.g;
    weft_value *y = weft_add(g, weft_mul(g, m.x, parameter(&m, "row", WEFT_SHAPE(501))),
                             parameter(&m, "column", WEFT_SHAPE(37, 1)));
    finish(&m, weft_clamp(g, weft_sub(g, weft_mul(g, y, weft_sigmoid(g, y)), m.x), -1, 1.5));
    weft_tensor plain, chained;
    ck_assert_int_eq(run(&m, WEFT_REWRITE_ELEMENTWISE_CHAINS, "elementwise_chain", &plain), 0);
    ck_assert_int_eq(run(&m, 0, "elementwise_chain", &chained), 1);
    ck_assert_int_eq(run(&m, 0, "mul", &chained), 0);
    ASSERT_SAME_BITS(chained, plain);
    weft_graph_free(g);
}

TEST(f64_has_epilogues_and_chains_too) {
    model m = model_new(WEFT_INFER, WEFT_SHAPE(37, 5));
    weft_graph *g = m.g;
    weft_value *y = weft_nn_linear(g, "a", weft_cast(g, m.x, WEFT_F64), 601, NULL);
    y = weft_tanh(g, y);
    weft_value *row = weft_cast(g, parameter(&m, "row", WEFT_SHAPE(601)), WEFT_F64);
    finish(&m, weft_mul(g, weft_sigmoid(g, weft_mul(g, y, row)), y));
    weft_tensor plain, fused;
    ck_assert_int_eq(run(&m, HIDING, "tanh", &plain), 1);
    ck_assert_int_eq(run(&m, 0, "tanh", &fused), 0);
    ck_assert_int_eq(run(&m, 0, "elementwise_chain", &fused), 1);
    ASSERT_CLOSE(fused, plain, 1e-14);
    weft_graph_free(g);
}

TEST(gradients_of_neighbouring_slices_are_joined) {
    model m = model_new(WEFT_TRAIN, WEFT_SHAPE(3, 4, 5));
    weft_graph *g = m.g;
    weft_value *y =
        weft_mul(g, weft_select(g, m.x, 0, 0), parameter(&m, "a.weight", WEFT_SHAPE(5)));
    y = weft_mul(g, weft_add(g, y, weft_select(g, m.x, 0, 1)), weft_select(g, m.x, 0, 2));
    finish(&m, weft_mul(g, y, parameter(&m, "b.weight", WEFT_SHAPE(5))));
    expect(&m, WEFT_REWRITE_ELEMENTWISE_CHAINS, 0, "slice_backward", 0, 3);
    weft_graph_free(g);
}

REPEATED_TEST(gelu_is_recognised, 2) {
    model m = model_new(WEFT_INFER, WEFT_SHAPE(7, 9));
    finish(&m, written_gelu(m.g, m.x, _i));
    expect(&m, WEFT_REWRITE_RECOGNITION, 0, _i ? "gelu_tanh" : "gelu", 1, 0);
    weft_graph_free(m.g);
}

REPEATED_TEST(norms_are_recognised_with_their_scale_and_bias, 2) {
    model m = model_new(WEFT_INFER, WEFT_SHAPE(2, 7, 9));
    weft_value *y =
        weft_mul(m.g, parameter(&m, "scale", WEFT_SHAPE(9)), written_norm(m.g, m.x, _i, 0.01));
    finish(&m, weft_add(m.g, y, parameter(&m, "bias", WEFT_SHAPE(9))));
    expect(&m, WEFT_REWRITE_RECOGNITION, 0, "norm", 1, 0);
    expect(&m, WEFT_REWRITE_RECOGNITION, HIDING, "mean", 0, 1 + _i);
    expect(&m, WEFT_REWRITE_RECOGNITION, HIDING, "add", 0, 2);
    weft_graph_free(m.g);
}

REPEATED_TEST(attention_is_recognised, 2) {
    model m = model_new(WEFT_INFER, WEFT_SHAPE(2, 7, 3, 8));
    weft_value *heads = weft_transpose(m.g, m.x, 1, 2);
    weft_value *mask = _i ? parameter(&m, "mask", WEFT_SHAPE(2, 1, 1, 7)) : NULL;
    finish(&m, written_attention(m.g, weft_mul_scalar(m.g, heads, 0.3), weft_sin(m.g, heads), heads,
                                 mask));
    expect(&m, WEFT_REWRITE_RECOGNITION, 0, "attention", 1, 0);
    expect(&m, WEFT_REWRITE_RECOGNITION, HIDING, "mul_scalar", 0, 1);
    weft_graph_free(m.g);
}

TEST(near_misses_are_not_recognised) {
    model m = model_new(WEFT_INFER, WEFT_SHAPE(6, 6));
    weft_graph *g = m.g;
    weft_value *curve = weft_add_scalar(g, weft_erf(g, weft_mul_scalar(g, m.x, 0.707)), 1);
    weft_value *y = weft_mul_scalar(g, weft_mul(g, m.x, curve), 0.5);
    /* Both are over the first axis. */
    weft_value *square = weft_mean(g, weft_square(g, y), WEFT_AXES_KEPT(0));
    y = weft_mul(g, y, weft_rsqrt(g, weft_add_scalar(g, square, 0.01)));
    finish(&m, weft_matmul(g, weft_softmax(g, weft_matmul(g, y, m.x), 0), m.x));
    static const char *const absent[] = {"gelu", "norm", "attention"};
    for (size_t i = 0; i < WF_LENGTH(absent); i++)
        expect(&m, WEFT_REWRITE_RECOGNITION, HIDING, absent[i], 0, 0);
    weft_graph_free(g);
}

static int packed_weights(const weft_plan *plan) {
    int count = 0;
    for (size_t i = 0; i < plan->finished->externals.count; i++) {
        const wf_external *external = &plan->finished->externals.items[i];
        count += external->kind == WF_DERIVED &&
                 strcmp(external->value->node->op->name, "matmul_pack") == 0;
    }
    return count;
}

TEST(packed_weights_serve_every_shape_and_follow_training) {
    model m = model_new(WEFT_INFER, WEFT_SHAPE(WEFT_ANY, 40));
    weft_graph *g = m.g;
    weft_value *weight = parameter(&m, "weight", WEFT_SHAPE(40, 40));
    weft_value *y = weft_matmul(g, weft_linear(g, m.x, weight, NULL), weight);
    weft_value *update = weft_assign(g, weight, weft_mul_scalar(g, weight, 2));
    weft_executor *executor = weft_executor_new(g, NULL);
    weft_plan_options plain = WEFT_PLAN_DEFAULTS;
    plain.disabled_rewrites = WEFT_ALL_REWRITES;
    weft_plan *reference = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y), &plain);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y), NULL);
    weft_plan *training = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(update), NULL);
    for (int round = 0; round < 7; round++) {
        const weft_tensor x = test_random(WEFT_F32, WEFT_SHAPE(8 + round % 2, 40), 0, 1, 1);
        ASSERT_OK(test_run(plan, FEEDS({m.x, x})));
        ASSERT_OK(test_run(reference, FEEDS({m.x, x})));
        ASSERT_CLOSE(test_fetch(plan, y), test_fetch(reference, y), 1e-5);
        ck_assert_uint_eq(executor->derived.count, 2); /* the weights, and their transpose */
        if (round % 3 == 2)
            ASSERT_OK(weft_run(training));
    }
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(small_weights_are_packed_for_any_batch_and_again_when_they_change) {
    model m = model_new(WEFT_INFER, WEFT_SHAPE(WEFT_ANY, 3));
    weft_value *weight = parameter(&m, "weight", WEFT_SHAPE(40, 3)),
               *y = weft_linear(m.g, m.x, weight, NULL);
    weft_executor *executor = weft_executor_new(m.g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y), NULL);
    for (int round = 1; round <= 4; round++) {
        const int64_t rows = round == 3 ? 1 : 9;
        ASSERT_OK(
            weft_write_variable(executor, weight, TENSOR_OF(WEFT_F32, WEFT_SHAPE(40, 3), round)));
        ASSERT_OK(test_run(plan, FEEDS({m.x, TENSOR_OF(WEFT_F32, WEFT_SHAPE(rows, 3), 1, 2, 3)})));
        ASSERT_ELEMENTS(test_fetch(plan, y), 0, 6 * round);
        ck_assert_int_eq(packed_weights(plan), 1);
    }
    weft_executor_free(executor);
    weft_graph_free(m.g);
}

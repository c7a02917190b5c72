#include "support/fixtures.h"

enum { CLASSES = 4, ROWS = 8, LENGTH = 4, STEPS = 40 };

static const weft_dtype halves[] = {WEFT_BF16, WEFT_F16};

/* Each maps [ROWS, LENGTH, 16] to logits for each of the ROWS * LENGTH places. */
typedef weft_value *model(weft_graph *g, weft_value *x);

static weft_value *head(weft_graph *g, weft_value *x) {
    return weft_flatten(g, weft_nn_linear(g, "head", x, CLASSES, NULL), 0, 1);
}

static weft_value *mlp(weft_graph *g, weft_value *x) {
    x = weft_gelu(g, weft_nn_layer_norm(g, "norm", weft_nn_linear(g, "fc1", x, 24, NULL), NULL));
    return head(g, weft_relu(g, weft_nn_linear(g, "fc2", x, 24, NULL)));
}

static weft_value *transformer(weft_graph *g, weft_value *x) {
    weft_transformer_options block = WEFT_TRANSFORMER_DEFAULTS;
    block.causal = block.norm_first = 1;
    block.dropout = 0;
    weft_value *places =
        weft_nn_embedding(g, "places", weft_positions(g, x, 1, WEFT_I64), LENGTH, 16, NULL);
    x = weft_add(g, weft_nn_linear(g, "in", x, 16, NULL), places);
    return head(g, weft_nn_transformer_block(g, "block", x, 2, 24, &block));
}

static weft_value *convolutional(weft_graph *g, weft_value *x) {
    x = weft_nn_conv(g, "conv1", x, 8, WEFT_SHAPE(3), NULL);
    x = weft_relu(g, weft_nn_batch_norm(g, "norm", x, NULL));
    return head(g, weft_nn_conv_transpose(g, "conv2", x, LENGTH, WEFT_SHAPE(3), NULL));
}

static weft_value *recurrent(weft_graph *g, weft_value *x) {
    weft_recurrent_options options = WEFT_RECURRENT_DEFAULTS;
    options.batch_first = 1;
    x = weft_nn_lstm(g, "lstm", x, 16, NULL, NULL, &options);
    return head(g, weft_add(g, x, weft_nn_gru(g, "gru", x, 16, NULL, &options)));
}

typedef struct learning {
    double first_loss, last_loss;
    weft_optimizer_state state;
} learning;

/* Learns random labels by heart. */
static learning train(model *build, weft_dtype precision, int steps) {
    weft_graph *g = weft_graph_new();
    if (precision != WEFT_F32)
        ASSERT_OK(weft_mixed_precision(g, precision));
    weft_value *x = weft_constant(g, test_random(WEFT_F32, WEFT_SHAPE(ROWS, LENGTH, 16), -1, 1, 1));
    weft_value *labels =
        weft_constant(g, test_random(WEFT_I64, WEFT_SHAPE((int64_t)ROWS * LENGTH), 0, CLASSES, 2));
    weft_value *logits = build(g, x), *loss = weft_cross_entropy(g, logits, labels, NULL);
    weft_adamw_options adamw = WEFT_ADAMW_DEFAULTS;
    adamw.learning_rate = 0.01;
    weft_value *update = weft_adamw(g, loss, &adamw);
    ASSERT_BUILT(update);
    ck_assert(weft_value_dtype(logits) == precision && weft_value_dtype(loss) == WEFT_F32);
    const weft_values parameters = weft_parameters_in(g, NULL);
    for (size_t i = 0; i < parameters.count; i++)
        ck_assert_int_eq(weft_value_dtype(parameters.items[i]), WEFT_F32);

    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(loss, update), NULL);
    learning result = {.state = WEFT_OPTIMIZER_STATE_DEFAULTS};
    for (int step = 0; step < steps; step++) {
        ASSERT_OK(weft_run(plan));
        *(step ? &result.last_loss : &result.first_loss) = test_at(test_fetch(plan, loss), 0);
    }
    ASSERT_OK(weft_read_optimizer(executor, update, &result.state));
    weft_executor_free(executor);
    weft_graph_free(g);
    return result;
}

REPEATED_TEST(models_learn_as_in_f32, 4) {
    model *const models[] = {mlp, transformer, convolutional, recurrent};
    /* The simulated GPU is slow, so there the last two take only their first steps. */
    const int steps = test_device_is_cpu() || _i < 2 ? STEPS : 4;
    const learning wide = train(models[_i], WEFT_F32, steps);
    ck_assert_double_lt(wide.last_loss, wide.first_loss / (steps == STEPS ? 5 : 1));
    for (int i = 0; i < 2; i++) {
        const learning mixed = train(models[_i], halves[i], steps);
        ck_assert_double_eq_tol(mixed.first_loss, wide.first_loss, test_tolerance(halves[i]));
        ck_assert_double_eq_tol(mixed.last_loss, wide.last_loss, 0.02 * wide.first_loss);
        ck_assert(halves[i] == WEFT_F16 ? mixed.state.loss_scale > 1 : mixed.state.loss_scale == 1);
    }
}

/* Each element of the output's gradient is 2^-28, which f16 rounds to zero. */
TEST(f16_keeps_small_gradients) {
    weft_graph *g = weft_graph_new();
    weft_mixed_precision(g, WEFT_F16);
    weft_value *w = weft_parameter(g, "w", WEFT_F32, WEFT_SHAPE(1, 2), weft_init_fill(0));
    weft_value *y =
        weft_linear(g, weft_constant(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, 2), 1, 2)), w, NULL);
    weft_sgd_options sgd = WEFT_SGD_DEFAULTS;
    sgd.learning_rate = 0x1p28;
    weft_value *update = weft_sgd(g, weft_mul_scalar(g, weft_sum(g, y, NULL), 0x1p-28), &sgd);
    weft_executor *executor = test_executor(g, NULL);
    ASSERT_OK(weft_run(weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(update), NULL)));
    ASSERT_ELEMENTS(test_variable(executor, w), 0, -1, -2);
    weft_executor_free(executor);
    weft_graph_free(g);
}

static weft_status infer_same(weft_infer_context *context) {
    const weft_value *x = weft_infer_input(context, 0);
    return weft_infer_output(context, 0, weft_value_dtype(x), weft_value_shape(x));
}

static weft_status copy_input(weft_compute_context *context) {
    return weft_tensor_copy(*weft_compute_output(context, 0), *weft_compute_input(context, 0));
}

REPEATED_TEST(types_follow_the_rules, 2) {
    weft_graph *g = weft_graph_new();
    weft_mixed_precision(g, halves[_i]);
    weft_value *x = weft_constant(g, test_random(WEFT_F32, WEFT_SHAPE(4, 4), 0.5, 1, 1));
    weft_value *h = weft_matmul(g, x, x), *positive = weft_greater(g, h, x);
    const weft_op *own =
        weft_register_op(g, &(weft_op){sizeof(weft_op), "own", 1, 1, 1, .infer_shape = infer_same,
                                       .compute = copy_input});
    weft_value *const narrow[] = {h,
                                  weft_add(g, h, h),
                                  weft_gelu(g, h),
                                  weft_softmax(g, h, -1),
                                  weft_dropout(g, h, 0.5),
                                  weft_nn_rms_norm(g, "norm", h, NULL)};
    weft_value *const wide[] = {weft_add(g, h, x),
                                weft_where(g, positive, h, x),
                                weft_concat(g, WEFT_VALUES(h, x), 0),
                                weft_sum(g, h, NULL),
                                weft_exp(g, h),
                                weft_mse_loss(g, h, x, NULL),
                                weft_huber_loss(g, h, x, NULL),
                                weft_cross_entropy(g, h, x, NULL),
                                weft_bce_with_logits(g, h, x, NULL),
                                weft_add_layer_norm(g, h, x, NULL, NULL, NULL, NULL),
                                weft_apply(g, own, WEFT_VALUES(h), NULL, NULL)};
    ASSERT_OK(weft_graph_status(g));
    for (size_t i = 0; i < sizeof narrow / sizeof(weft_value *); i++)
        ck_assert_int_eq(test_evaluate(g, narrow[i], NULL).dtype, halves[_i]);
    for (size_t i = 0; i < sizeof wide / sizeof(weft_value *); i++)
        ck_assert_int_eq(test_evaluate(g, wide[i], NULL).dtype, WEFT_F32);

    weft_value *precise = weft_cast(g, x, WEFT_F64);
    ck_assert_int_eq(weft_value_dtype(weft_matmul(g, precise, precise)), WEFT_F64);
    ASSERT_OK(weft_mixed_precision(g, WEFT_F32));
    ck_assert_int_eq(weft_value_dtype(weft_nn_linear(g, "head", h, 2, NULL)), WEFT_F32);
    weft_graph_free(g);
}

TEST(other_types_are_refused) {
    weft_graph *g = weft_graph_new();
    ASSERT_FAILS(weft_mixed_precision(g, WEFT_F64), WEFT_ERROR_DTYPE, "not f64");
    ck_assert_int_eq(weft_graph_status(g), WEFT_ERROR_DTYPE);
    ck_assert_int_eq(weft_mixed_precision(NULL, WEFT_BF16), WEFT_ERROR_ARGUMENT);
    weft_graph_free(g);
}

TEST(each_op_gets_the_casts_that_its_traits_ask_for) {
    weft_graph *g = weft_graph_new();
    ASSERT_OK(weft_mixed_precision(g, WEFT_BF16));
    weft_value *half = weft_input(g, "half", WEFT_BF16, WEFT_SHAPE(2, 2, 2));
    weft_value *wide = weft_input(g, "wide", WEFT_F32, WEFT_SHAPE(2, 2, 2));
    weft_value *indices = weft_input(g, "indices", WEFT_I64, WEFT_SHAPE(2));
    weft_value *const in_half[] = {weft_matmul(g, wide, wide),
                                   weft_conv(g, wide, wide, NULL, NULL),
                                   weft_conv_transpose(g, wide, wide, NULL, NULL),
                                   weft_softmax(g, half, 0),
                                   weft_max(g, half, NULL),
                                   weft_add(g, half, half),
                                   weft_concat(g, WEFT_VALUES(half, half), 0)};
    weft_value *const in_f32[] = {weft_sum(g, half, NULL),
                                  weft_mean(g, half, NULL),
                                  weft_prod(g, half, NULL),
                                  weft_cumsum(g, half, 0),
                                  weft_exp(g, half),
                                  weft_expm1(g, half),
                                  weft_log(g, half),
                                  weft_log1p(g, half),
                                  weft_pow(g, half, half),
                                  weft_pow_scalar(g, half, 3),
                                  weft_square(g, half),
                                  weft_reciprocal(g, half),
                                  weft_rsqrt(g, half),
                                  weft_log_softmax(g, half, 0),
                                  weft_add(g, half, wide),
                                  weft_concat(g, WEFT_VALUES(half, wide), 0),
                                  weft_index_add(g, half, 0, indices, wide)};
    ASSERT_OK(weft_graph_status(g));
    for (size_t i = 0; i < sizeof in_half / sizeof(weft_value *); i++)
        ck_assert_msg(weft_value_dtype(in_half[i]) == WEFT_BF16, "result %zu is not bf16", i);
    for (size_t i = 0; i < sizeof in_f32 / sizeof(weft_value *); i++)
        ck_assert_msg(weft_value_dtype(in_f32[i]) == WEFT_F32, "result %zu is not f32", i);
    weft_graph_free(g);
}

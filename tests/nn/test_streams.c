/* Layers on a stream: in blocks of any size they give what one pass gives, and they train on
 * windows as a model does that is handed its past. */
#include "base/arithmetic.h"
#include "base/random.h"
#include "support/fixtures.h"

static int64_t draw(uint64_t *seed, int64_t low, int64_t high) {
    *seed = wf_random_bits(*seed, 1);
    return low + (int64_t)(*seed % (uint64_t)(high - low + 1));
}

static weft_tensor part_of(weft_tensor whole, int64_t axis, int64_t start, int64_t count) {
    whole.data = (char *)whole.data + start * whole.strides[axis] * weft_dtype_size(whole.dtype);
    whole.shape.dims[axis] = count;
    return whole;
}

/* Streams `signal` through y in blocks of random lengths along the axis, empty ones too. */
static void assert_blocks_give(weft_plan *plan, const weft_value *x, const weft_value *y,
                               weft_tensor signal, int64_t axis, weft_tensor expected,
                               uint64_t seed, double tolerance) {
    const weft_tensor result = test_zeros(weft_value_dtype(y), expected.shape);
    const int64_t sizes[] = {0, 1, 1, draw(&seed, 2, 5), draw(&seed, 6, 19)};
    for (int64_t at = 0, count; at < signal.shape.dims[axis]; at += count) {
        count = wf_min(sizes[draw(&seed, 0, 4)], signal.shape.dims[axis] - at);
        ASSERT_OK(test_run(plan, FEEDS({x, part_of(signal, axis, at, count)})));
        ASSERT_OK(weft_fetch(plan, y, part_of(result, axis, at, count)));
    }
    ASSERT_CLOSE(result, expected, tolerance);
}

/* ---- Convolutions and delays ---- */

/* Two random convolutions with a delay between them. Without `streams` it is written with padding
 * and in float64. The seed decides the weights too. */
static weft_value *random_network(weft_graph *g, weft_value *x, int64_t axis, uint64_t seed,
                                  bool streams) {
    x = streams ? x : weft_cast(g, x, WEFT_F64);
    for (int layer = 0; layer < 2; layer++) {
        weft_conv_options options = WEFT_CONV_DEFAULTS;
        const int64_t channels = weft_value_shape(x).dims[3 - axis], taps = draw(&seed, 2, 4);
        options.channels_last = axis == 1;
        options.dilation[0] = draw(&seed, 1, 7);
        options.groups = channels % 2 == 0 && draw(&seed, 0, 2) == 0 ? 2 : 1;
        options.padding_rule = streams ? WEFT_PADDING_STREAM : WEFT_PADDING_EXPLICIT;
        options.padding[0] = streams ? 0 : (taps - 1) * options.dilation[0];
        options.padding_end[0] = 0;
        const int64_t outputs = options.groups * draw(&seed, 1, 20);
        const weft_shape shapes[] = {WEFT_SHAPE(outputs, channels / options.groups, taps),
                                     WEFT_SHAPE(outputs)};
        weft_value *parameters[2];
        for (int i = 0; i < 2; i++)
            parameters[i] =
                weft_cast(g, weft_constant(g, test_random(WEFT_F32, shapes[i], -0.3, 0.3, seed)),
                          weft_value_dtype(x));
        x = weft_conv(g, x, parameters[0], draw(&seed, 0, 3) ? parameters[1] : NULL, &options);
        weft_value *y = draw(&seed, 0, 1) ? weft_tanh(g, x) : weft_leaky_relu(g, x, 0.25);
        x = draw(&seed, 0, 3) ? y : weft_add(g, x, y);
        if (layer > 0)
            continue;
        const int64_t lag = draw(&seed, 1, 9);
        const weft_ints before = WEFT_INTS(axis == 1 ? lag : 0, axis == 2 ? lag : 0);
        x = weft_add(g, x,
                     streams ? weft_delay(g, NULL, x, axis, lag)
                             : weft_slice(g, weft_pad(g, x, before, WEFT_INTS(0, 0), NULL), axis, 0,
                                          -lag, 1));
    }
    return x;
}

static weft_executor *executor_on_isa(const weft_graph *g, int index) {
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.threads = 1;
    options.isa = index % 2 ? "baseline" : NULL;
    return test_executor(g, &options);
}

REPEATED_TEST(convolutions_in_random_blocks_equal_one_pass, test_device_is_cpu() ? 24 : 3) {
    uint64_t seed = (uint64_t)_i;
    const int64_t axis = draw(&seed, 1, 2);
    weft_shape shape = WEFT_SHAPE(draw(&seed, 1, 3), 48, 48);
    shape.dims[3 - axis] = draw(&seed, 1, 18);
    const weft_tensor signal = test_random(_i % 6 == 5 ? WEFT_F64 : WEFT_F32, shape, -1, 1, seed);
    shape.dims[0] = shape.dims[axis] = WEFT_ANY;
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", signal.dtype, shape);
    weft_name_dimension(g, x, axis, "time");
    weft_value *y = random_network(g, x, axis, seed, true);
    const weft_tensor expected =
        test_evaluate(g, random_network(g, x, axis, seed, false), FEEDS({x, signal}));
    weft_executor *executor = executor_on_isa(g, _i);
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.guard_buffers = _i % 4 == 3;
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y), &options);
    if (_i % 4 == 2 && test_device_is_cpu()) { /* as for a real-time callback */
        ASSERT_OK(weft_feed(plan, x, signal));
        ASSERT_OK(weft_prepare(plan, "time", 19));
    }
    assert_blocks_give(plan, x, y, signal, axis, expected, seed, test_tolerance(signal.dtype));
    weft_executor_free(executor);
    weft_graph_free(g);
}

static weft_conv_options stream_options(int64_t dilation) {
    weft_conv_options options = WEFT_CONV_DEFAULTS;
    options.padding_rule = WEFT_PADDING_STREAM;
    options.dilation[0] = dilation;
    return options;
}

static weft_report report_for_lag(int64_t lag, weft_dtype dtype) {
    weft_graph *g = weft_graph_new();
    const weft_conv_options options = stream_options(lag);
    weft_value *x = weft_delay(g, NULL, weft_input(g, "x", dtype, WEFT_SHAPE(1, 4, 2)), 2, lag);
    weft_value *y = weft_nn_conv(g, "conv", x, 4, WEFT_SHAPE(3), &options);
    weft_executor *executor = test_executor(g, NULL);
    weft_report report = WEFT_REPORT_DEFAULTS;
    ASSERT_OK(weft_plan_report(weft_compile(executor, WEFT_INFER, WEFT_VALUES(y), NULL), &report));
    weft_executor_free(executor);
    weft_graph_free(g);
    return report;
}

REPEATED_TEST(a_run_computes_no_more_for_a_longer_delay, 2) {
    const weft_dtype dtype = _i ? WEFT_F64 : WEFT_F32;
    const weft_report near = report_for_lag(10, dtype), far = report_for_lag(1000000, dtype);
    ck_assert_uint_eq(far.steps, near.steps);
    ck_assert_uint_eq(far.unshared_bytes, near.unshared_bytes);
    ck_assert_uint_ge(far.variable_bytes, 3 * 1000000 * 4 * weft_dtype_size(dtype));
}

/* The other two steps for each layer are packing its weights, which is folded, and its push. */
REPEATED_TEST(a_layer_and_its_activation_are_one_step_on_the_cpu, 2) {
    weft_graph *g = weft_graph_new();
    const weft_conv_options options = stream_options(2);
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(1, 1, _i ? 8 : 1));
    x = weft_tanh(g, weft_nn_conv(g, "first", x, 16, WEFT_SHAPE(3), &options));
    x = weft_relu(g, weft_nn_conv(g, "second", x, 1, WEFT_SHAPE(3), &options));
    weft_executor *executor = weft_executor_new(g, NULL);
    weft_report report = WEFT_REPORT_DEFAULTS;
    ASSERT_OK(weft_plan_report(weft_compile(executor, WEFT_INFER, WEFT_VALUES(x), NULL), &report));
    ck_assert_uint_le(report.steps, 6);
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(layers_that_share_weights_keep_separate_pasts) {
    weft_graph *g = weft_graph_new();
    const weft_conv_options options = stream_options(2);
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(1, 2, WEFT_ANY)), *y = x;
    weft_mixed_precision(g, WEFT_BF16);
    weft_sharing_begin(g);
    for (int i = 0; i < 2; i++)
        y = weft_nn_conv(g, "conv", y, 2, WEFT_SHAPE(2), &options);
    const weft_tensor signal = test_random(WEFT_F32, WEFT_SHAPE(1, 2, 20), -1, 1, 1);
    const weft_tensor expected = test_evaluate(g, y, FEEDS({x, signal}));
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y), NULL);
    ck_assert_uint_eq(weft_plan_states(plan).count, 2);
    ck_assert_ptr_eq(weft_plan_states(plan).items[0], weft_find(g, "conv.history"));
    assert_blocks_give(plan, x, y, signal, 2, expected, 1, test_tolerance(WEFT_BF16));
    weft_executor_free(executor);
    weft_graph_free(g);
}

REPEATED_TEST(what_cannot_stream_is_refused, 4) {
    static const char *const messages[] = {"a stride of 1", "no other padding", "one spatial axis",
                                           "only weft_conv and its layer"};
    weft_graph *g = weft_graph_new();
    weft_conv_options options = stream_options(1);
    options.stride[0] = _i == 0 ? 2 : 1;
    options.padding[0] = _i == 1;
    weft_value *x =
        weft_input(g, "x", WEFT_F32, _i == 2 ? WEFT_SHAPE(1, 2, 8, 8) : WEFT_SHAPE(1, 2, 8));
    (_i == 3 ? weft_nn_conv_transpose
             : weft_nn_conv)(g, "conv", x, 2, _i == 2 ? WEFT_SHAPE(3, 3) : WEFT_SHAPE(3), &options);
    ASSERT_FAILS(weft_graph_status(g), _i == 2 ? WEFT_ERROR_SHAPE : WEFT_ERROR_ARGUMENT,
                 messages[_i]);
    weft_graph_free(g);
}

/* ---- Recurrent layers ---- */

static weft_value *recurrent(weft_graph *g, weft_value *x, bool is_lstm,
                             const weft_recurrent_options *options) {
    return is_lstm ? weft_nn_lstm(g, "cell", x, 5, NULL, NULL, options)
                   : weft_nn_gru(g, "cell", x, 5, NULL, options);
}

/* The same layer is applied twice, with and without state. The last cases have mixed precision. */
REPEATED_TEST(recurrent_layers_in_random_blocks_equal_one_pass, test_device_is_cpu() ? 10 : 2) {
    weft_recurrent_options options = WEFT_RECURRENT_DEFAULTS;
    options.batch_first = _i / 2 % 2;
    options.layers = 1 + _i / 4 % 2;
    const weft_shape shape = options.batch_first ? WEFT_SHAPE(2, 30, 3) : WEFT_SHAPE(30, 1, 3);
    const weft_tensor signal = test_random(WEFT_F32, shape, -1, 1, (uint64_t)_i);
    const weft_dtype precision = _i < 8 ? WEFT_F32 : WEFT_BF16;
    weft_graph *g = weft_graph_new();
    if (precision != WEFT_F32)
        weft_mixed_precision(g, precision);
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, WEFT_ANY, 3));
    weft_sharing_begin(g);
    const weft_tensor expected =
        test_evaluate(g, recurrent(g, x, _i % 2, &options), FEEDS({x, signal}));
    options.stateful = 1;
    weft_value *y = recurrent(g, x, _i % 2, &options);
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y), NULL);
    ASSERT_BUILT(plan);
    ck_assert_uint_eq(weft_plan_states(plan).count, 1 + _i % 2);
    ck_assert_ptr_eq(weft_plan_states(plan).items[0], weft_find(g, "cell.hidden"));
    assert_blocks_give(plan, x, y, signal, options.batch_first, expected, (uint64_t)_i,
                       test_tolerance(precision));
    weft_executor_free(executor);
    weft_graph_free(g);
}

REPEATED_TEST(a_stateful_layer_has_one_direction_and_its_own_start, 2) {
    weft_graph *g = weft_graph_new();
    weft_recurrent_options options = WEFT_RECURRENT_DEFAULTS;
    options.stateful = 1;
    options.bidirectional = _i;
    options.initial_hidden = _i ? NULL : weft_input(g, "h", WEFT_F32, WEFT_SHAPE(1, 1, 5));
    recurrent(g, weft_input(g, "x", WEFT_F32, WEFT_SHAPE(4, 1, 3)), false, &options);
    ASSERT_FAILS(weft_graph_status(g), WEFT_ERROR_ARGUMENT, "cell (gru): a stateful layer cannot");
    weft_graph_free(g);
}

/* ---- Training on windows ---- */

enum { BATCH = 2, WIDTH = 3, DILATION = 3, SPAN = 2 * DILATION };

/* linear -> convolution -> GRU. A model that is cut by hand is fed its past,
 * and gives the next past as results. */
typedef struct trainee {
    weft_graph *g;
    weft_executor *executor;
    weft_plan *plan;
    weft_value *x, *loss, *past[2], *next[2];
} trainee;

static trainee trainee_new(bool by_hand, bool recomputes) {
    weft_graph *g = weft_graph_new();
    trainee t = {g, .x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(BATCH, WEFT_ANY, 2))};
    weft_conv_options options = stream_options(DILATION);
    options.channels_last = 1;
    weft_value *h = weft_nn_linear(g, "in", t.x, WIDTH, NULL);
    if (by_hand) {
        options.padding_rule = WEFT_PADDING_EXPLICIT;
        t.past[0] = weft_input(g, "history", WEFT_F32, WEFT_SHAPE(BATCH, SPAN, WIDTH));
        h = weft_concat(g, WEFT_VALUES(t.past[0], h), 1);
        t.next[0] = weft_slice(g, h, 1, -SPAN, WEFT_END, 1);
    }
    weft_recurrent_options gru = WEFT_RECURRENT_DEFAULTS;
    gru.batch_first = 1;
    gru.stateful = !by_hand;
    if (by_hand)
        t.past[1] = gru.initial_hidden = weft_input(g, "h", WEFT_F32, WEFT_SHAPE(1, BATCH, WIDTH));
    h = weft_tanh(g, weft_nn_conv(g, "conv", h, WIDTH, WEFT_SHAPE(3), &options));
    h = weft_nn_gru(g, "gru", h, WIDTH, &t.next[1], &gru);
    t.loss = weft_mean(g, weft_square(g, weft_add_scalar(g, h, -0.5)), NULL);
    weft_sgd_options sgd = WEFT_SGD_DEFAULTS;
    sgd.learning_rate = 0.5;
    weft_values outputs = WEFT_VALUES(t.loss, weft_sgd(g, t.loss, &sgd), t.next[0], t.next[1]);
    outputs.count = by_hand ? 4 : 2;
    weft_plan_options plan_options = WEFT_PLAN_DEFAULTS;
    plan_options.recompute = recomputes;
    t.executor = test_executor(g, NULL);
    t.plan = weft_compile(t.executor, WEFT_TRAIN, outputs, &plan_options);
    return t;
}

REPEATED_TEST(training_on_windows_equals_a_model_that_is_cut_by_hand, 2) {
    const trainee carried = trainee_new(false, _i), cut = trainee_new(true, false);
    weft_tensor past[] = {test_zeros(WEFT_F32, WEFT_SHAPE(BATCH, SPAN, WIDTH)),
                          test_zeros(WEFT_F32, WEFT_SHAPE(1, BATCH, WIDTH))};
    const int64_t windows[] = {8, 2, 2, 2, 8, 2};
    for (size_t i = 0; i < WF_LENGTH(windows); i++) {
        const weft_tensor x = test_random(WEFT_F32, WEFT_SHAPE(BATCH, windows[i], 2), -1, 1, i);
        ASSERT_OK(test_run(carried.plan, FEEDS({carried.x, x})));
        ASSERT_OK(
            test_run(cut.plan, FEEDS({cut.x, x}, {cut.past[0], past[0]}, {cut.past[1], past[1]})));
        ASSERT_CLOSE(test_fetch(carried.plan, carried.loss), test_fetch(cut.plan, cut.loss), 1e-5);
        for (int k = 0; k < 2; k++)
            past[k] = test_fetch(cut.plan, cut.next[k]);
    }
    const char *const names[] = {"in.weight", "in.bias", "conv.weight", "gru.weight_hh_l0"};
    for (size_t i = 0; i < WF_LENGTH(names); i++)
        ASSERT_CLOSE(test_variable(carried.executor, weft_find(carried.g, names[i])),
                     test_variable(cut.executor, weft_find(cut.g, names[i])), 1e-5);
    weft_executor_free(carried.executor);
    weft_executor_free(cut.executor);
    weft_graph_free(carried.g);
    weft_graph_free(cut.g);
}

static weft_value *echo(weft_graph *g, weft_values inputs, void *user_data) {
    (void)user_data;
    const weft_conv_options options = stream_options(2);
    weft_value *h =
        weft_tanh(g, weft_nn_conv(g, "conv", inputs.items[0], 2, WEFT_SHAPE(2), &options));
    return weft_mul(g, h, weft_delay(g, NULL, h, 2, 1));
}

TEST(the_gradient_checker_starts_each_run_afresh) {
    const weft_tensor x = test_random(WEFT_F64, WEFT_SHAPE(1, 2, 5), -1, 1, 1);
    ASSERT_OK(weft_check_gradients(echo, NULL, &x, 1, NULL));
}

/* With a batch weight an optimizer builds the scalar end of the loss again, but not its state. */
TEST(a_weighted_loss_reads_the_same_state) {
    weft_graph *g = weft_graph_new();
    weft_value *w = weft_parameter(g, "w", WEFT_F32, WEFT_SHAPE(1), weft_init_fill(0));
    weft_value *count = weft_state(g, "count", WEFT_F32, WEFT_SHAPE(WEFT_ANY), w);
    weft_state_next(g, count, weft_add_scalar(g, count, 1));
    weft_value *slope = weft_add(g, count, weft_delay(g, NULL, count, 0, 1));
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.batch_weight = weft_scalar(g, WEFT_F32, 1);
    weft_sgd_options sgd = WEFT_SGD_DEFAULTS;
    sgd.learning_rate = 1;
    sgd.training = &training;
    weft_value *update = weft_sgd(g, weft_sum(g, weft_mul(g, w, slope), NULL), &sgd);
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(update), NULL);
    for (int run = 0; run < 3; run++)
        ASSERT_OK(weft_run(plan));
    ASSERT_ELEMENTS(test_variable(executor, w), 0, -(0 + 1 + 3));
    weft_executor_free(executor);
    weft_graph_free(g);
}

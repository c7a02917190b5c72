/* Seeded random graphs, forward and backward, against the plainest way to run them: the CPU with no
 * rewrites and no reuse. That is also what a GPU or the simulator is held to. Gradients are checked
 * against finite differences in f64. */
#include "base/random.h"
#include "exec/program.h"
#include "support/fixtures.h"
#include "support/verify_plan.h"
#include "support/written_out.h"

enum { SIDE = 6, OUTPUTS = 4 };

typedef struct sample {
    weft_graph *g;
    weft_value *x, *w, *outputs[OUTPUTS];
    weft_tensor feed;
    weft_tensor weights; /* in place of the first value of w, if it has data */
} sample;

/* A small residual network on a, seen as an image, with weights cut from b. */
static weft_value *image_block(weft_graph *g, uint64_t choice, weft_value *a, weft_value *b) {
    enum { CHANNELS = 3 };
    weft_value *image = weft_reshape(g, a, WEFT_SHAPE(2, CHANNELS, 2, 3));
    weft_value *numbers = weft_flatten(g, weft_tanh(g, b), 0, 1);
    weft_value *weights = weft_reshape(g, numbers, WEFT_SHAPE(4, CHANNELS, CHANNELS, 1, 1));
    weft_value *rows = weft_reshape(g, numbers, WEFT_SHAPE(WEFT_ANY, CHANNELS));
    weft_value *scale = weft_select(g, rows, 0, 0), *bias = weft_select(g, rows, 0, 1);
    weft_norm_options norm = WEFT_NORM_DEFAULTS;
    norm.epsilon = 0.1;
    norm.frozen = choice & 1;
    weft_value *y =
        weft_conv(g, image, weft_select(g, weights, 0, 0), choice & 2 ? bias : NULL, NULL);
    weft_value *mean = norm.frozen ? weft_stop_gradient(g, weft_zeros_like(g, bias)) : NULL;
    y = weft_batch_norm(g, y, scale, bias, mean, mean ? weft_add_scalar(g, mean, 2) : NULL, &norm);
    weft_value *skip = choice & 4 ? weft_relu(g, y) : y;
    y = weft_add(g, weft_conv(g, skip, weft_select(g, weights, 0, 1), NULL, NULL),
                 choice & 8 ? skip : image);
    y = choice & 16 ? weft_clamp(g, y, -1, 1)
                    : weft_mul(g, y, weft_mean(g, y, WEFT_AXES_KEPT(2, 3)));
    return weft_reshape(g, y, WEFT_SHAPE(SIDE, SIDE));
}

/* Steps that a rewrite may join, though other nodes sometimes read the values between them. */
static weft_value *fusable_node(weft_graph *g, uint64_t choice, weft_value *a, weft_value *b) {
    switch (choice % 9) {
    case 0:
        return written_gelu(g, a, choice & 8);
    case 1:
        return weft_mul(g, written_norm(g, a, choice & 8, 0.1), weft_select(g, b, 0, 2));
    case 2:
        return written_attention(g, weft_tanh(g, a), b, a, choice & 8 ? b : NULL);
    case 3:
        return weft_matmul(g, weft_tanh(g, a), weft_sigmoid(g, b));
    case 4:
        return weft_add(g, a, weft_select(g, b, 0, 0));
    case 5:
        return weft_layer_norm(g, a, weft_select(g, b, 0, 1), NULL, NULL);
    case 6: {
        weft_value *left = weft_slice(g, a, 1, 0, 2, 1);
        weft_value *right = weft_slice(g, a, 1, choice & 16 ? 2 : 1, choice & 16 ? 6 : 5, 1);
        return weft_concat(g, WEFT_VALUES(weft_neg(g, right), left), 1);
    }
    default:
        return image_block(g, choice / 9, a, b);
    }
}

static weft_value *random_node(weft_graph *g, uint64_t choice, weft_value *a, weft_value *b) {
    if (choice % 3 == 0)
        return fusable_node(g, choice / 3, a, b);
    switch (choice / 3 % 14) {
    case 0:
    case 1:
        return weft_add(g, a, b);
    case 2:
        return weft_mul(g, weft_tanh(g, a), b);
    case 3:
        return weft_gelu(g, a);
    case 4:
        return weft_transpose(g, a, 0, 1);
    case 5:
        return weft_matmul(g, weft_softmax(g, a, 1), b);
    case 6:
        return weft_layer_norm(g, weft_add(g, a, b), NULL, NULL, NULL);
    case 7:
        return weft_rms_norm(g, a, weft_select(g, b, 0, 1), NULL, NULL);
    case 8:
        return weft_sub(g, a, weft_mean(g, b, WEFT_AXES(0)));
    case 9:
        return weft_reshape(g, weft_neg(g, weft_flatten(g, a, 0, 1)), WEFT_SHAPE(SIDE, SIDE));
    case 10:
        return weft_flip(g, a, 0);
    case 11:
        return weft_sigmoid(g, weft_linear(g, a, b, weft_select(g, b, 1, 0)));
    case 12:
        return weft_roll(g, a, 1, 2);
    default:
        return weft_mul_scalar(g, a, 0.5);
    }
}

static weft_value *windowed(weft_graph *g, uint64_t choice, weft_value *a, weft_value *b) {
    weft_value *image = weft_reshape(g, a, WEFT_SHAPE(1, 2, 3, SIDE));
    weft_value *weight = weft_reshape(g, weft_sin(g, b), WEFT_SHAPE(2, 2, 3, 3));
    weft_conv_options conv = WEFT_CONV_DEFAULTS;
    weft_pool_options pool = WEFT_POOL_DEFAULTS;
    weft_resize_options resize = WEFT_RESIZE_DEFAULTS;
    conv.padding[0] = conv.padding[1] = pool.padding[0] = pool.padding[1] = 1;
    resize.mode = WEFT_RESIZE_LINEAR;
    if (choice & 1)
        image = (choice & 2 ? weft_conv : weft_conv_transpose)(g, image, weight, NULL, &conv);
    else
        image = (choice & 2 ? weft_max_pool : weft_avg_pool)(g, image, WEFT_SHAPE(2, 2), &pool);
    image = weft_resize(g, weft_softsign(g, image), WEFT_INTS(3, SIDE), &resize);
    return weft_reshape(g, image, WEFT_SHAPE(SIDE, SIDE));
}

/* The op families that no rewrite looks for. */
static weft_value *node_of_any_family(weft_graph *g, uint64_t choice, weft_value *a,
                                      weft_value *b) {
    if (choice % 3 == 0)
        return random_node(g, choice / 3, a, b);
    const int64_t axis = choice >> 20 & 1;
    weft_value *labels = weft_constant(g, test_random(WEFT_I64, WEFT_SHAPE(SIDE), 0, SIDE, choice));
    weft_value *places =
        weft_constant(g, test_random(WEFT_I32, WEFT_SHAPE(SIDE, SIDE), 0, SIDE, choice));
    weft_attention_options attention = WEFT_ATTENTION_DEFAULTS;
    weft_pad_options pad = WEFT_PAD_DEFAULTS;
    weft_norm_options norm = WEFT_NORM_DEFAULTS;
    attention.causal = (int32_t)axis;
    pad.mode = (weft_pad_mode)(choice >> 21 & 3);
    norm.epsilon = 0.1;
    switch (choice / 3 % 14) {
    case 0:
        return weft_attention(g, weft_rotary(g, weft_tanh(g, a), NULL), b, a, NULL, &attention);
    case 1:
        return weft_mul_scalar(g, weft_cumsum(g, a, axis), 0.25);
    case 2:
        return weft_add(g, a, weft_log_softmax(g, b, axis));
    case 3:
        return weft_div(g, a, weft_add_scalar(g, weft_cross_entropy(g, b, labels, NULL), 1));
    case 4:
        return weft_index_select(g, a, axis, labels);
    case 5:
        return weft_scatter_add(g, a, axis, places, weft_gather(g, weft_tanh(g, b), 0, places));
    case 6:
        return weft_pad(g, a, WEFT_INTS(2, -1), WEFT_INTS(-2, 1), &pad);
    case 7:
        return weft_dropout(g, a, 0.25);
    case 8:
        return weft_group_norm(g, a, 2, weft_select(g, b, axis, 3), NULL, &norm);
    case 9:
        return weft_sub(g, a, (axis ? weft_max : weft_logsumexp)(g, b, WEFT_AXES_KEPT(1)));
    case 10:
        return weft_add(g, weft_tril(g, weft_silu(g, a), axis),
                        weft_var(g, weft_cos(g, b), 1, WEFT_AXES(axis)));
    default:
        return windowed(g, choice >> 20, a, b);
    }
}

typedef weft_value *node_maker(weft_graph *g, uint64_t choice, weft_value *a, weft_value *b);

static sample sample_of(node_maker *make, uint64_t seed, int nodes, weft_dtype dtype) {
    sample s = {weft_graph_new(), .feed = test_random(dtype, WEFT_SHAPE(SIDE, SIDE), -1, 1, seed)};
    weft_value **values = test_allocate((size_t)nodes + 2, sizeof(weft_value *));
    values[0] = s.x = weft_input(s.g, "x", dtype, WEFT_SHAPE(WEFT_ANY, SIDE));
    values[1] = s.w = weft_parameter(s.g, "w", dtype, s.feed.shape, weft_init_uniform(-1, 1));
    weft_value *total = weft_sum(s.g, weft_mul(s.g, s.x, s.w), NULL);
    for (int i = 2; i < nodes + 2; i++) {
        const uint64_t bits = wf_random_bits(seed, (uint64_t)i), count = (uint64_t)i;
        values[i] = make(s.g, bits >> 40, values[count - 1 - bits % (i < 4 ? count : 4)],
                         values[(bits >> 20) % count]);
        if (i % 5 == 0)
            total = weft_add(s.g, total, weft_mean(s.g, weft_sin(s.g, values[i]), NULL));
    }
    s.outputs[0] = total;
    s.outputs[1] = values[nodes / 2];
    ASSERT_OK(weft_gradients(s.g, total, WEFT_VALUES(s.x, s.w), s.outputs + 2));
    return s;
}

static sample sample_new(uint64_t seed, int nodes, weft_dtype dtype) {
    return sample_of(random_node, seed, nodes, dtype);
}

static const weft_tensor *run(const sample *s, const char *device, bool reuses, bool rewrites) {
    weft_executor_options where = WEFT_EXECUTOR_DEFAULTS;
    where.device = device;
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.reuse_buffers = reuses;
    options.disabled_rewrites = rewrites ? 0 : WEFT_ALL_REWRITES;
    weft_executor *executor = weft_executor_new(s->g, &where);
    weft_plan *plan =
        weft_compile(executor, WEFT_TRAIN, (weft_values){s->outputs, OUTPUTS}, &options);
    if (s->weights.data)
        ASSERT_OK(weft_write_variable(executor, s->w, s->weights));
    ASSERT_OK(test_run(plan, FEEDS({s->x, test_zeros(s->feed.dtype, s->feed.shape)})));
    ASSERT_OK(test_run(plan, FEEDS({s->x, s->feed})));
    weft_tensor *results = test_allocate(OUTPUTS, sizeof *results);
    for (int i = 0; i < OUTPUTS; i++)
        results[i] = test_fetch(plan, s->outputs[i]);
    weft_executor_free(executor);
    return results;
}

/* Even seeds have the ops that rewrites join, and odd ones every family. */
static sample numbered_sample(int number, weft_dtype dtype) {
    return sample_of(number % 2 ? node_of_any_family : random_node, (uint64_t)number / 2, 24,
                     dtype);
}

REPEATED_TEST(reuse_keeps_the_bits_and_the_device_gives_the_values_of_the_plain_cpu, 60) {
    if (_i >= 12 && !test_device_is_cpu())
        return; /* the simulator is slow */
    const sample s = numbered_sample(_i, WEFT_F32);
    const weft_tensor *plain = run(&s, "cpu", false, false);
    const weft_tensor *apart = run(&s, test_device(), false, true);
    const weft_tensor *usual = run(&s, test_device(), true, true);
    for (int i = 0; i < OUTPUTS; i++) {
        ASSERT_SAME_BITS(usual[i], apart[i]);
        ASSERT_CLOSE(usual[i], plain[i], 1e-4);
    }
    weft_graph_free(s.g);
}

/* Moves every element of the sample's feed or weights at once, each by its own amount. */
static void check_slope(const sample *s, weft_tensor *point, weft_tensor gradient, uint64_t seed) {
    const weft_tensor centre = *point, direction = test_random(WEFT_F64, centre.shape, -1, 1, seed);
    const double step = 1e-6;
    double totals[2], slope = 0;
    *point = test_zeros(WEFT_F64, centre.shape);
    for (int side = 0; side < 2; side++) {
        for (int i = 0; i < SIDE * SIDE; i++)
            ((double *)point->data)[i] =
                test_at(centre, i) + (side ? step : -step) * test_at(direction, i);
        totals[side] = test_at(run(s, "cpu", true, true)[0], 0);
    }
    *point = centre;
    for (int i = 0; i < SIDE * SIDE; i++)
        slope += test_at(gradient, i) * test_at(direction, i);
    ck_assert_double_eq_tol(slope, (totals[1] - totals[0]) / (2 * step), 1e-6);
}

REPEATED_TEST(gradients_match_finite_differences, 40) {
    if (!test_device_is_cpu())
        return;
    sample s = numbered_sample(_i, WEFT_F64);
    s.weights = test_random(WEFT_F64, s.feed.shape, -1, 1, 1000 + (uint64_t)_i);
    const weft_tensor *results = run(&s, "cpu", true, true);
    check_slope(&s, &s.feed, results[2], 2000);
    check_slope(&s, &s.weights, results[3], 2001);
    weft_graph_free(s.g);
}

/* Without gradients far fewer values have a second reader, so other rewrites apply. */
static weft_tensor infer(const sample *s, uint64_t disabled, uint64_t *structure) {
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.disabled_rewrites = disabled;
    weft_executor *executor = test_executor(s->g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(s->outputs[0]), &options);
    ASSERT_OK(test_run(plan, FEEDS({s->x, s->feed})));
    const weft_tensor result = test_fetch(plan, s->outputs[0]);
    *structure = (uint64_t)plan->finished->folded_steps;
    for (int32_t i = 0; i < plan->finished->step_count; i++)
        if (plan->finished->steps[i].context.node)
            *structure = wf_hash_text(*structure, plan->finished->steps[i].context.node->op->name);
    weft_executor_free(executor);
    return result;
}

TEST(inference_meets_every_rewrite_and_none_changes_the_values) {
    const uint64_t all = 2 * WEFT_REWRITE_CHANNELS_LAST - 1;
    uint64_t met = 0, usual, other;
    for (uint64_t seed = 0; seed < (test_device_is_cpu() ? 40 : 1); seed++) {
        const sample s = sample_new(seed, 32, WEFT_F32);
        const weft_tensor plain = infer(&s, WEFT_ALL_REWRITES, &other);
        ASSERT_CLOSE(infer(&s, 0, &usual), plain, 1e-4);
        for (uint64_t rewrite = 1; rewrite < all; rewrite *= 2) {
            ASSERT_CLOSE(infer(&s, rewrite, &other), plain, 1e-4);
            met |= other != usual ? rewrite : 0;
        }
        weft_graph_free(s.g);
    }
    if (test_device_is_cpu())
        ck_assert_uint_eq(met, all);
}

TEST(a_long_program_is_packed_in_one_sweep) {
    const sample s = sample_new(1, 5000, WEFT_F32);
    const weft_tensor *apart = run(&s, "cpu", false, true), *usual = run(&s, "cpu", true, true);
    for (int i = 0; i < OUTPUTS; i++)
        ASSERT_SAME_BITS(usual[i], apart[i]);
    weft_graph_free(s.g);
}

TEST(the_verifier_notices_shared_memory_and_a_missing_wait) {
    const sample s = sample_new(3, 24, WEFT_F32);
    weft_executor *executor = test_executor(s.g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, (weft_values){s.outputs, OUTPUTS}, NULL);
    ASSERT_OK(test_run(plan, FEEDS({s.x, s.feed})));
    wf_program *program = plan->finished;
    weft_tensor *dx = &program->results[wf_port_of(plan, s.outputs[2]) - plan->ports]->tensor;
    void *own = dx->data;
    dx->data = program->results[wf_port_of(plan, s.outputs[3]) - plan->ports]->tensor.data;
    ck_assert_ptr_nonnull(plan_defect(plan));
    dx->data = own;
    ck_assert_ptr_null(plan_defect(plan));
    program->steps[program->step_count / 2].context.stream_index ^= 1;
    ck_assert_ptr_nonnull(plan_defect(plan));
    weft_executor_free(executor);
    weft_graph_free(s.g);
}

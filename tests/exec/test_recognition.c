/* Fused ops that were written out by hand train with the fused backward. Each model is compared
 * with the same one in f64, where nothing is recognised. */
#include <float.h>

#include "exec/program.h"
#include "support/fixtures.h"
#include "support/written_out.h"

enum { MOST_SOURCES = 4, WIDTH = 8 };

typedef struct model {
    weft_graph *g;
    weft_dtype dtype;
    int twist;        /* which variant a pattern that has several is to write */
    bool recompute;   /* in its plans */
    const char *file; /* that holds its weights, or NULL */
    weft_value *x, *y;
    weft_value *inner;                     /* a value inside the pattern */
    weft_value *sources[MOST_SOURCES];     /* x first */
    weft_value *results[1 + MOST_SOURCES]; /* y, and then the gradients */
    size_t count;                          /* of the sources */
} model;

typedef void pattern(model *m);

static weft_value *source(model *m, weft_value *value) {
    return m->sources[m->count++] = value;
}

/* The same numbers in either type. */
static weft_tensor numbers(const model *m, weft_shape shape, uint64_t seed) {
    const weft_tensor single = test_random(WEFT_F32, shape, -2, 2, seed);
    const weft_tensor wide = test_zeros(WEFT_F64, shape);
    for (int64_t i = 0; i < weft_shape_count(shape); i++)
        ((double *)wide.data)[i] = test_at(single, i);
    return m->dtype == WEFT_F32 ? single : wide;
}

static weft_value *weight(model *m, const char *name, weft_shape shape) {
    const weft_tensor first = numbers(m, shape, 1 + m->count);
    return source(m, weft_parameter(m->g, name, m->dtype, shape,
                                    (weft_initializer){WEFT_INIT_COPY, .tensor = &first}));
}

static void layer_norm(model *m) {
    weft_graph *g = m->g;
    weft_value *d = weft_sub(g, m->x, weft_mean(g, m->x, WEFT_AXES_KEPT(-1)));
    m->inner = weft_mean(g, weft_mul(g, d, d), WEFT_AXES_KEPT(-1));
    weft_value *y = weft_mul(g, d, weft_rsqrt(g, weft_add_scalar(g, m->inner, 1e-3)));
    y = weft_mul(g, y, weight(m, "scale", WEFT_SHAPE(1, WIDTH)));
    m->y = weft_add(g, weight(m, "bias", WEFT_SHAPE(WIDTH)), y);
}

/* The variance has its own copy of x - mean(x), which is `inner`. */
static void centre_twice(model *m, weft_value *mean, weft_value *numerator) {
    weft_graph *g = m->g;
    m->inner = weft_sub(g, m->x, mean);
    weft_value *variance = weft_mean(g, weft_square(g, m->inner), WEFT_AXES_KEPT(-1));
    m->y = weft_div(g, numerator, weft_sqrt(g, weft_add_scalar(g, variance, 1e-3)));
    m->y = weft_mul(g, m->y, weight(m, "scale", WEFT_SHAPE(WIDTH)));
}

static void layer_norm_centred_twice(model *m) {
    weft_value *mean = weft_mean(m->g, m->x, WEFT_AXES_KEPT(-1));
    centre_twice(m, mean, weft_sub(m->g, m->x, mean));
}

static void layer_norm_averaged_twice(model *m) {
    centre_twice(m, weft_mean(m->g, m->x, WEFT_AXES_KEPT(-1)),
                 weft_sub(m->g, m->x, weft_mean(m->g, m->x, WEFT_AXES_KEPT(-1))));
}

static void rms_norm(model *m) {
    m->y = weft_mul(m->g, weight(m, "scale", WEFT_SHAPE(WIDTH)),
                    written_norm(m->g, m->x, false, 0.01));
}

static void gelu(model *m) {
    m->y = written_gelu(m->g, m->x, false);
}

static void gelu_tanh(model *m) {
    m->y = written_gelu(m->g, m->x, true);
}

/* One value is two operands, and the third depends on it. */
static void self_attention(model *m) {
    m->y = written_attention(m->g, m->x, weft_sin(m->g, m->x), m->x,
                             weight(m, "mask", WEFT_SHAPE(3, 3)));
}

/* The operands are views of parts of one value, and the keys are scaled under their transpose. */
static void attention_of_parts(model *m) {
    weft_value *parts[3];
    for (int i = 0; i < 3; i++)
        parts[i] = weft_transpose(m->g, weft_slice(m->g, m->x, -1, 2 * i, 2 * i + 2, 1), 1, 2);
    m->y = written_attention(m->g, parts[0], weft_mul_scalar(m->g, parts[1], 0.7), parts[2], NULL);
}

static model start(pattern *write, int twist, weft_dtype dtype, int64_t batch) {
    model m = {weft_graph_new(), dtype, twist};
    m.x = source(&m, weft_input(m.g, "x", dtype, WEFT_SHAPE(batch, 4, 3, WIDTH)));
    write(&m);
    return m;
}

static weft_value *loss_of(const model *m, weft_value *y) {
    return weft_sum(m->g, weft_sin(m->g, y), NULL);
}

static void differentiate(model *m, weft_value *loss) {
    m->results[0] = m->y;
    ASSERT_OK(weft_gradients(m->g, loss, (weft_values){m->sources, m->count}, m->results + 1));
}

static void differentiate_both(model pair[2]) {
    for (int i = 0; i < 2; i++)
        differentiate(&pair[i], loss_of(&pair[i], pair[i].y));
}

/* How many of the plan's kernels have each of up to three names. */
typedef struct outcome {
    const weft_tensor *results;
    int calls[3];
} outcome;

static outcome run(const model *m, int64_t batch, uint64_t disabled, const char *const ops[3]) {
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.disabled_rewrites = disabled | WEFT_REWRITE_EPILOGUES | WEFT_REWRITE_ELEMENTWISE_CHAINS;
    options.recompute = m->recompute;
    const weft_values results = {m->results, 1 + m->count};
    weft_executor *executor = test_executor(m->g, NULL);
    if (m->file)
        ASSERT_OK(weft_load(executor, m->file, NULL));
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, results, &options);
    ASSERT_OK(test_run(plan, FEEDS({m->x, numbers(m, WEFT_SHAPE(batch, 4, 3, WIDTH), 9)})));
    outcome o = {test_fetch_all(plan, results)};
    for (int32_t i = 0; i < plan->finished->step_count; i++) {
        const wf_node *node = plan->finished->steps[i].context.node; /* NULL where streams join */
        for (int k = 0; node && k < 3; k++)
            o.calls[k] += strcmp(node->op->name, ops[k]) == 0;
    }
    weft_executor_free(executor);
    return o;
}

/* Checks the f32 model, with recognition off and on, and frees both. Returns the calls with it. */
static outcome compare(const model pair[2], int64_t batch, const char *const ops[3]) {
    const outcome exact = run(&pair[1], batch, 0, ops);
    const outcome plain = run(&pair[0], batch, WEFT_REWRITE_RECOGNITION, ops);
    const outcome fused = run(&pair[0], batch, 0, ops);
    ck_assert_int_eq(exact.calls[0] + exact.calls[1] + plain.calls[0] + plain.calls[1], 0);
    for (size_t i = 0; i <= pair[0].count; i++) {
        ASSERT_CLOSE(plain.results[i], exact.results[i], 1e-4);
        ASSERT_CLOSE(fused.results[i], exact.results[i], 1e-4);
    }
    weft_graph_free(pair[0].g);
    weft_graph_free(pair[1].g);
    return fused;
}

/* The fused forward, the fused backward, and a primitive that neither needs. */
static const struct {
    pattern *write;
    const char *ops[3];
} patterns[] = {{layer_norm, {"norm", "norm_backward", "mean"}},
                {rms_norm, {"norm", "norm_backward", "mean"}},
                {gelu, {"gelu", "gelu_backward", "erf"}},
                {gelu_tanh, {"gelu_tanh", "gelu_tanh_backward", "tanh"}},
                {self_attention, {"attention", "attention_backward", "softmax"}},
                {attention_of_parts, {"attention", "attention_backward", "softmax"}},
                {layer_norm_centred_twice, {"norm", "norm_backward", "mean"}},
                {layer_norm_averaged_twice, {"norm", "norm_backward", "mean"}}};
enum { PATTERNS = WF_LENGTH(patterns) };

#define BOTH_TYPES(write, batch)                                                                   \
    { start(write, 0, WEFT_F32, batch), start(write, 0, WEFT_F64, batch) }

REPEATED_TEST(a_training_step_calls_each_fused_kernel_once, 2 * PATTERNS) {
    model pair[] = BOTH_TYPES(patterns[_i / 2].write, _i % 2 ? WEFT_ANY : 2);
    differentiate_both(pair);
    const outcome o = compare(pair, 2, patterns[_i / 2].ops);
    ck_assert_msg(o.calls[0] == 1 && o.calls[1] == 1 && o.calls[2] == 0, "%s: %d, %d and %d calls",
                  patterns[_i / 2].ops[0], o.calls[0], o.calls[1], o.calls[2]);
}

REPEATED_TEST(a_batch_may_turn_out_empty, PATTERNS) {
    model pair[] = BOTH_TYPES(patterns[_i].write, WEFT_ANY);
    differentiate_both(pair);
    compare(pair, 0, patterns[_i].ops);
}

REPEATED_TEST(second_derivatives_are_those_of_the_primitives, PATTERNS) {
    model pair[] = BOTH_TYPES(patterns[_i].write, 2);
    for (model *m = pair; m < pair + 2; m++) {
        differentiate(m, loss_of(m, m->y));
        differentiate(m, weft_mean(m->g, weft_square(m->g, m->results[1]), NULL));
    }
    compare(pair, 2, patterns[_i].ops);
}

/* It is fetched, a source, or read by the loss too. */
REPEATED_TEST(a_value_inside_a_pattern_keeps_its_meaning, 3) {
    model pair[] = BOTH_TYPES(layer_norm, 2);
    for (model *m = pair; m < pair + 2; m++) {
        weft_value *loss = loss_of(m, m->y);
        if (_i == 1)
            source(m, m->inner);
        differentiate(m, _i == 2 ? weft_add(m->g, loss, loss_of(m, m->inner)) : loss);
        m->results[0] = m->inner;
    }
    ck_assert_int_eq(compare(pair, 2, patterns[0].ops).calls[1], _i == 0);
}

static void norm_with_epsilon_as_a_source(model *m) {
    weft_graph *g = m->g;
    weft_value *square = weft_mean(g, weft_square(g, m->x), WEFT_AXES_KEPT(-1));
    weft_value *epsilon = source(m, weft_scalar(g, m->dtype, 0.25));
    m->y = weft_div(g, m->x, weft_sqrt(g, weft_add(g, square, epsilon)));
}

TEST(a_constant_inside_a_pattern_gets_its_gradient) {
    model pair[] = BOTH_TYPES(norm_with_epsilon_as_a_source, 2);
    differentiate_both(pair);
    ck_assert_int_eq(compare(pair, 2, patterns[0].ops).calls[1], 0);
}

static void attention_to_a_fixed_batch(model *m) {
    weft_value *memory = weight(m, "memory", WEFT_SHAPE(2, 4, 5, WIDTH));
    m->y = written_attention(m->g, m->x, memory, memory, NULL);
}

TEST(a_dynamic_batch_of_one_still_broadcasts) {
    model pair[] = BOTH_TYPES(attention_to_a_fixed_batch, WEFT_ANY);
    differentiate_both(pair);
    ck_assert_int_eq(compare(pair, 1, patterns[4].ops).calls[1], 1);
}

/* ---- Patterns that are nearly a fused op, or are one in an unusual form ---- */

enum {
    OTHER_AXIS,
    CENTRED_ELSEWHERE,
    UNBIASED,
    EPSILON_OUTSIDE,
    MEAN_STOPPED,
    VARIANCE_STOPPED,
    TWO_AXES,
    SCALE_PER_ROW,
    SCALE_OF_ONE_NUMBER,
    SCALED_BY_X,
    CENTRED_READ_AGAIN,
    NORM_TWISTS
};

static void twisted_norm(model *m) {
    weft_graph *g = m->g;
    const int twist = m->twist;
    const weft_reduce_options *axes = twist == OTHER_AXIS ? WEFT_AXES_KEPT(-2)
                                      : twist == TWO_AXES ? WEFT_AXES_KEPT(-1, -2)
                                                          : WEFT_AXES_KEPT(-1);
    weft_value *mean = weft_mean(g, m->x, twist == CENTRED_ELSEWHERE ? WEFT_AXES_KEPT(-2) : axes);
    weft_value *d = weft_sub(g, m->x, twist == MEAN_STOPPED ? weft_stop_gradient(g, mean) : mean);
    weft_value *v = weft_mean(g, weft_square(g, d), axes);
    v = twist == UNBIASED ? weft_mul_scalar(g, v, WIDTH / (WIDTH - 1.0)) : v;
    v = twist == VARIANCE_STOPPED ? weft_stop_gradient(g, v) : v;
    weft_value *root = twist == EPSILON_OUTSIDE ? weft_add_scalar(g, weft_sqrt(g, v), 0.1)
                                                : weft_sqrt(g, weft_add_scalar(g, v, 0.1));
    const weft_shape shape = twist == SCALE_PER_ROW         ? WEFT_SHAPE(3, 1)
                             : twist == SCALE_OF_ONE_NUMBER ? WEFT_SHAPE(1)
                                                            : WEFT_SHAPE(WIDTH);
    weft_value *scale = twist == SCALED_BY_X ? m->x : weight(m, "scale", shape);
    m->y = weft_mul(g, weft_div(g, d, root), scale);
    m->y = weft_add(g, m->y, twist == CENTRED_READ_AGAIN ? d : scale);
}

enum {
    NUMERATOR_NOT_CENTRED,
    NUMERATOR_OF_ANOTHER_VALUE,
    NUMERATOR_CENTRED_ELSEWHERE,
    NUMERATOR_READ_AGAIN,
    OTHER_COPY_READ_AGAIN,
    SHARED_MEAN_READ_AGAIN,
    OWN_MEAN_READ_AGAIN,
    CENTRING_TWISTS
};

static void twisted_centring(model *m) {
    weft_graph *g = m->g;
    const int twist = m->twist;
    weft_value *from = twist == NUMERATOR_OF_ANOTHER_VALUE ? weft_sin(g, m->x) : m->x;
    weft_value *mean =
        weft_mean(g, from, WEFT_AXES_KEPT(twist == NUMERATOR_CENTRED_ELSEWHERE ? -2 : -1));
    weft_value *numerator = twist == NUMERATOR_NOT_CENTRED ? from : weft_sub(g, from, mean);
    centre_twice(m, twist == SHARED_MEAN_READ_AGAIN ? mean : weft_mean(g, m->x, WEFT_AXES_KEPT(-1)),
                 numerator);
    weft_value *read_again[CENTRING_TWISTS] = {[NUMERATOR_READ_AGAIN] = numerator,
                                               [OTHER_COPY_READ_AGAIN] = m->inner,
                                               [SHARED_MEAN_READ_AGAIN] = mean,
                                               [OWN_MEAN_READ_AGAIN] = mean};
    if (read_again[twist])
        m->y = weft_add(g, m->y, read_again[twist]);
}

REPEATED_TEST(two_centrings_must_agree_and_have_no_other_reader, CENTRING_TWISTS) {
    model pair[] = {start(twisted_centring, _i, WEFT_F32, 2),
                    start(twisted_centring, _i, WEFT_F64, 2)};
    differentiate_both(pair);
    ck_assert_int_eq(compare(pair, 2, patterns[0].ops).calls[1], 0);
}

enum {
    SOFTMAX_OVER_QUERIES,
    NEGATIVE_SCALE,
    KEYS_STOPPED,
    WEIGHTS_READ_AGAIN,
    ROW_MASKED_FINITELY,
    MASKED_BY_LOWEST_FLOAT,
    SHARED_HEAD,
    WIDE_KEYS,
    ATTENTION_TWISTS
};

static void twisted_attention(model *m) {
    weft_graph *g = m->g;
    const int twist = m->twist;
    weft_value *q = m->x,
               *k = weight(m, "keys", WEFT_SHAPE(2, twist == SHARED_HEAD ? 1 : 4, 3, WIDTH));
    weft_value *v = weft_sin(g, k);
    if (twist == WIDE_KEYS) {
        weft_value *w = weight(m, "w", WEFT_SHAPE(WIDTH, 3000));
        w = weft_mul_scalar(g, w, 0.01);
        q = weft_matmul(g, q, w);
        k = weft_matmul(g, k, w);
    }
    k = weft_transpose(g, twist == KEYS_STOPPED ? weft_stop_gradient(g, k) : k, -2, -1);
    weft_value *s = weft_mul_scalar(g, weft_matmul(g, q, k), twist == NEGATIVE_SCALE ? -0.5 : 0.5);
    if (twist == ROW_MASKED_FINITELY || twist == MASKED_BY_LOWEST_FLOAT) {
        const double low = twist == ROW_MASKED_FINITELY ? -1e30 : -FLT_MAX;
        const weft_tensor mask =
            TENSOR_OF(m->dtype, WEFT_SHAPE(3, 3), 0, 0, low, 0, low, low, low, low, low);
        s = weft_add(g, s, weft_constant(g, mask));
    }
    weft_value *p = weft_softmax(g, s, twist == SOFTMAX_OVER_QUERIES ? -2 : -1);
    m->y = weft_matmul(g, p, twist == WEIGHTS_READ_AGAIN ? p : v);
}

REPEATED_TEST(a_twisted_pattern_keeps_its_meaning, NORM_TWISTS + ATTENTION_TWISTS) {
    pattern *write = _i < NORM_TWISTS ? twisted_norm : twisted_attention;
    const int twist = _i < NORM_TWISTS ? _i : _i - NORM_TWISTS;
    model pair[] = {start(write, twist, WEFT_F32, WEFT_ANY),
                    start(write, twist, WEFT_F64, WEFT_ANY)};
    differentiate_both(pair);
    compare(pair, 2, patterns[_i < NORM_TWISTS ? 0 : 4].ops);
}

/* The pattern was written while mixed precision was off. */
REPEATED_TEST(a_pattern_in_f32_stays_so_under_mixed_precision, PATTERNS) {
    model pair[] = BOTH_TYPES(patterns[_i].write, 2);
    ASSERT_OK(weft_mixed_precision(pair[0].g, WEFT_BF16));
    differentiate_both(pair);
    ck_assert_int_eq(compare(pair, 2, patterns[_i].ops).calls[1], 1);
}

REPEATED_TEST(the_forward_values_may_be_recomputed, PATTERNS) {
    model pair[] = BOTH_TYPES(patterns[_i].write, 2);
    pair[0].recompute = true;
    differentiate_both(pair);
    compare(pair, 2, patterns[_i].ops);
}

/* Replaces the model's graph by what a file of its results gives. */
static void save_and_load(model *m) {
    weft_model saved = WEFT_MODEL_DEFAULTS;
    saved.outputs = (weft_values){m->results, 1 + m->count};
    weft_executor *executor = test_executor(m->g, NULL);
    ASSERT_OK(weft_save_model(executor, &saved, test_path("model"), NULL));
    weft_executor_free(executor);
    weft_graph_free(m->g);
    m->g = weft_graph_new();
    const weft_model *loaded = weft_load_model(m->g, NULL, test_path("model"), NULL);
    ASSERT_OK(weft_graph_status(m->g));
    m->x = loaded->inputs.items[0];
    memcpy(m->results, loaded->outputs.items, loaded->outputs.count * sizeof(weft_value *));
    m->file = test_path("model");
}

REPEATED_TEST(a_saved_gradient_keeps_both_forms, PATTERNS) {
    model pair[] = BOTH_TYPES(patterns[_i].write, WEFT_ANY);
    differentiate_both(pair);
    save_and_load(&pair[0]);
    ck_assert_int_eq(compare(pair, 2, patterns[_i].ops).calls[1], 1);
}

/* The batch is the number of keys. */
static void attention_to_dynamic_keys(model *m) {
    weft_value *keys = weft_permute(m->g, m->x, WEFT_INTS(1, 2, 0, 3));
    weft_value *queries = weight(m, "queries", WEFT_SHAPE(4, 3, 2, WIDTH));
    m->y = written_attention(m->g, queries, keys, keys, NULL);
}

/* The batch is the width of the queries, keys and values. */
static void attention_of_dynamic_width(model *m) {
    weft_value *x = weft_permute(m->g, m->x, WEFT_INTS(1, 2, 3, 0));
    m->y = written_attention(m->g, x, x, x, NULL);
}

REPEATED_TEST(any_axis_of_attention_may_turn_out_short, 2 * 3) {
    model pair[] =
        BOTH_TYPES(_i < 3 ? attention_to_dynamic_keys : attention_of_dynamic_width, WEFT_ANY);
    differentiate_both(pair);
    compare(pair, _i % 3, patterns[4].ops);
}

/* The allocations and nodes of that many layers and their gradient. They share one old scale. */
static size_t work_for_layers(int layers) {
    test_allocator *counter = test_allocator_new();
    weft_graph_options options = WEFT_GRAPH_DEFAULTS;
    options.allocator = &counter->allocator;
    weft_graph *g = weft_graph_new_with(&options);
    weft_value *scale = weft_input(g, "scale", WEFT_F32, WEFT_SHAPE(WIDTH)), *y = scale, *gradient;
    for (int i = 0; i < layers; i++)
        y = weft_mul(g, written_norm(g, written_gelu(g, y, false), true, 0.01), scale);
    ASSERT_OK(weft_gradients(g, weft_sum(g, y, NULL), WEFT_VALUES(scale), &gradient));
    const size_t work = (size_t)counter->calls + g->nodes.count;
    weft_graph_free(g);
    return work;
}

TEST(differentiating_patterns_takes_work_in_proportion_to_their_number) {
    ck_assert_uint_le(work_for_layers(400), 4 * work_for_layers(100));
}

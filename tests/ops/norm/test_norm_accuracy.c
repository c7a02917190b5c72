/* Norms against float64, on random and on chosen shapes, with means far above the spread. */
#include "base/dtype.h"
#include "base/random.h"
#include "cpu/isa.h"
#include "ops/norm/reference.h"

enum { X, SCALE, BIAS, DY, OPERANDS };
enum { Y, DX, DSCALE, DBIAS, RESULTS };

typedef struct trial {
    norm_spec spec;
    weft_shape shape;
    weft_dtype dtype;
    double offset; /* the largest mean, in spreads */
} trial;

typedef struct dice {
    uint64_t key, throws;
} dice;

static int roll(dice *d, int low, int high) {
    return low + (int)(wf_random_bits(d->key, d->throws++) % (uint64_t)(high - low + 1));
}

static double *doubles(int64_t count) {
    return test_allocate((size_t)count + 1, sizeof(double));
}

static double *as_doubles(weft_tensor tensor) {
    const weft_tensor wide = test_zeros(WEFT_F64, tensor.shape);
    ASSERT_OK(weft_tensor_copy(wide, tensor));
    return wide.data;
}

/* Each set has a mean and a spread of its own, and x starts with an outlier. */
static weft_tensor offset_input(const trial *t, uint64_t seed) {
    const weft_tensor wide = test_random(WEFT_F64, t->shape, -1.7, 1.7, seed);
    const norm_problem p = {.spec = t->spec, .shape = t->shape};
    const int64_t count = weft_shape_count(t->shape);
    double *x = wide.data;
    x[0] = 40;
    for (int64_t i = 0; i < count; i++) {
        const uint64_t set = (uint64_t)norm_set_of(&p, i);
        const double place = 2 * wf_random_unit(seed, set) - 1;
        x[i] = (x[i] + t->offset * place) * (set % 3 ? 1 : 0.03);
    }
    const weft_tensor narrow = test_zeros(t->dtype, t->shape);
    ASSERT_OK(weft_tensor_copy(narrow, wide));
    return narrow;
}

/* Computes the results whose bits are in `wanted`. */
static void run(const trial *t, const weft_tensor operands[OPERANDS], const char *isa, int threads,
                unsigned wanted, weft_tensor results[RESULTS]) {
    static const char *const names[] = {"x", "scale", "bias", "dy"};
    weft_graph *g = weft_graph_new();
    weft_value *in[OPERANDS], *out[RESULTS], *listed[RESULTS];
    for (int i = 0; i < OPERANDS; i++)
        in[i] = weft_input(g, names[i], operands[i].dtype, operands[i].shape);
    out[Y] = norm_build(g, &t->spec, in[X], in[SCALE], in[BIAS], NULL);
    weft_gradients_from(g, WEFT_VALUES(out[Y]), WEFT_VALUES(in[DY]), (weft_values){in, 3},
                        &out[DX]);
    size_t count = 0;
    for (int i = 0; i < RESULTS; i++)
        if (wanted >> i & 1)
            listed[count++] = out[i];
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.isa = isa;
    options.threads = threads;
    weft_executor *executor = test_executor(g, &options);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, (weft_values){listed, count}, NULL);
    ASSERT_OK(test_run(plan, FEEDS({in[X], operands[X]}, {in[SCALE], operands[SCALE]},
                                   {in[BIAS], operands[BIAS]}, {in[DY], operands[DY]})));
    for (int i = 0; i < RESULTS; i++)
        if (wanted >> i & 1)
            results[i] = test_fetch(plan, out[i]);
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* The float64 results, and what each one's error is relative to. */
typedef struct truth {
    double *results[RESULTS];
    double sizes[RESULTS];
} truth;

static truth work_out(const trial *t, const weft_tensor operands[OPERANDS]) {
    const int64_t count = weft_shape_count(t->shape);
    const int64_t channels = weft_shape_count(operands[SCALE].shape);
    const int64_t sets = weft_shape_count(norm_mean_shape(&t->spec, t->shape));
    const norm_problem p = {t->spec,
                            t->shape,
                            as_doubles(operands[X]),
                            as_doubles(operands[SCALE]),
                            as_doubles(operands[BIAS]),
                            doubles(sets),
                            doubles(sets)};
    const double *dy = as_doubles(operands[DY]);
    truth known = {{doubles(count), doubles(count), doubles(channels), doubles(channels)}, {0}};
    norm_measure(&p);
    norm_forward(&p, known.results[Y]);
    norm_backward(&p, dy, known.results[DX], known.results[DSCALE], known.results[DBIAS]);
    for (int64_t i = 0; i < count; i++) {
        const double deviation = sqrt(p.variance[norm_set_of(&p, i)] + NORM_EPSILON);
        const double push = fabs(dy[i] * p.scale[norm_channel_of(&p, i)]) / deviation;
        known.sizes[Y] = fmax(known.sizes[Y], fabs(known.results[Y][i]));
        known.sizes[DX] = fmax(known.sizes[DX], push);
    }
    for (int result = DSCALE; result <= DBIAS; result++)
        for (int64_t i = 0; i < channels; i++)
            known.sizes[result] = fmax(known.sizes[result], fabs(known.results[result][i]));
    return known;
}

/* The bound in f32, and for a narrower result half a unit in its last place on top. */
static double tolerance_of(weft_dtype dtype) {
    if (dtype == WEFT_F64)
        return 1e-10; /* the reference's own mean is rounded, at 10,000 spreads */
    return 1e-5 + (dtype == WEFT_F16 ? 0x1p-11 : dtype == WEFT_BF16 ? 0x1p-8 : 0);
}

static void compare(const truth *known, const weft_tensor results[RESULTS], const char *isa) {
    for (int result = 0; result < RESULTS; result++) {
        const double *actual = as_doubles(results[result]), *expected = known->results[result];
        const double relative = tolerance_of(results[result].dtype);
        const double rounding = wf_is_half(results[result].dtype) ? relative : 0;
        const int64_t count = weft_shape_count(results[result].shape);
        for (int64_t i = 0; i < count; i++)
            if (!(fabs(actual[i] - expected[i]) <=
                  fmax(relative * known->sizes[result], rounding * fabs(expected[i]))))
                ck_abort_msg("%s: element %ld of result %d is %.9g, not %.9g (size %g)", isa,
                             (long)i, result, actual[i], expected[i], known->sizes[result]);
    }
}

static void check(const trial *t, uint64_t seed) {
    const weft_shape parameter = norm_parameter_shape(&t->spec, t->shape);
    const weft_dtype parameter_dtype = seed % 2 ? t->dtype : wf_compute_dtype(t->dtype);
    const weft_tensor operands[OPERANDS] = {
        offset_input(t, seed), test_random(parameter_dtype, parameter, -2, 2, seed + 1),
        test_random(parameter_dtype, parameter, -1, 1, seed + 2),
        test_random(t->dtype, t->shape, -1, 1, seed + 3)};
    const truth known = work_out(t, operands);
    wf_isa best;
    ASSERT_OK(wf_choose_isa(NULL, &best));
    weft_tensor all[RESULTS], some[RESULTS];
    for (wf_isa isa = test_device_is_cpu() ? WF_ISA_BASELINE : best; isa <= best; isa++) {
        run(t, operands, wf_isa_name(isa), 1, (1U << RESULTS) - 1, all);
        compare(&known, all, wf_isa_name(isa));
    }
    /* Neither the threads nor the choice of results may change a bit. */
    const unsigned wanted = 15 - (unsigned)(seed % 15);
    run(t, operands, NULL, 3, wanted, some);
    for (int i = 0; i < RESULTS; i++)
        if (wanted >> i & 1)
            ASSERT_SAME_BITS(some[i], all[i]);
}

static trial random_trial(dice *d) {
    static const weft_dtype dtypes[] = {WEFT_F32, WEFT_F32,  WEFT_F32,
                                        WEFT_F16, WEFT_BF16, WEFT_F64};
    static const double offsets[] = {0, 2, 30, 10000};
    trial t = {.spec.kind = (weft_norm_kind)roll(d, WEFT_LAYER_NORM, WEFT_BATCH_NORM)};
    t.dtype = dtypes[roll(d, 0, 5)];
    t.offset = offsets[roll(d, 0, wf_is_half(t.dtype) ? 2 : 3)];
    t.shape.rank = roll(d, t.spec.kind == WEFT_INSTANCE_NORM ? 3 : 2, 5);
    const int longest = t.shape.rank == 2 ? 90 : t.shape.rank == 3 ? 24 : 7;
    for (int axis = 0; axis < t.shape.rank; axis++)
        t.shape.dims[axis] = roll(d, 2, longest);
    t.spec.axes = roll(d, 1, (int)t.shape.rank);
    t.spec.channels_last = roll(d, 0, 1);
    t.spec.groups = roll(d, 1, 3);
    t.shape.dims[t.spec.channels_last ? t.shape.rank - 1 : 1] *= t.spec.groups;
    return t;
}

REPEATED_TEST(random_shapes, 150) {
    dice d = {(uint64_t)_i, 0};
    const trial t = random_trial(&d);
    check(&t, (uint64_t)_i);
}

/* Large enough for threads, several parts, long sums and ragged chunks. */
static const trial large_trials[] = {
    {{WEFT_LAYER_NORM, .axes = 1}, {2, {1031, 67}}, WEFT_F32, 10000},
    {{WEFT_LAYER_NORM, .axes = 1}, {2, {2, 70001}}, WEFT_F32, 10000},
    {{WEFT_RMS_NORM, .axes = 1}, {2, {41, 1600}}, WEFT_BF16, 2},
    {{WEFT_GROUP_NORM, .groups = 3}, {2, {700, 93}}, WEFT_F32, 30},
    {{WEFT_GROUP_NORM, .groups = 2}, {3, {2, 6, 5003}}, WEFT_F32, 10000},
    {{WEFT_GROUP_NORM, .groups = 2, .channels_last = true}, {3, {2, 5003, 6}}, WEFT_F32, 10000},
    {{WEFT_INSTANCE_NORM, .channels_last = true}, {3, {15, 131, 33}}, WEFT_F16, 30},
    {{WEFT_BATCH_NORM, .channels_last = false}, {3, {301, 4, 49}}, WEFT_F32, 10000},
    {{WEFT_BATCH_NORM, .channels_last = false}, {3, {1500, 7, 6}}, WEFT_F32, 10000},
    {{WEFT_BATCH_NORM, .channels_last = true}, {2, {20011, 3}}, WEFT_F32, 10000},
    {{WEFT_BATCH_NORM, .channels_last = true}, {2, {75, 1001}}, WEFT_F32, 2},
};

REPEATED_TEST(large_shapes, WF_LENGTH(large_trials)) {
    check(&large_trials[_i], 15 * (uint64_t)_i);
}

/* Outputs beyond the cache are stored in another way. Repeating a small problem's samples changes
 * no statistic, so each copy must have that problem's y and dx. */
static const trial streamed_trials[] = {
    {{WEFT_LAYER_NORM, .axes = 1}, {2, {3, 301}}, WEFT_F32, 2},
    {{WEFT_RMS_NORM, .axes = 1}, {2, {3, 301}}, WEFT_BF16, 2},
    {{WEFT_GROUP_NORM, .groups = 2}, {3, {2, 4, 301}}, WEFT_F32, 2},
    {{WEFT_INSTANCE_NORM, .channels_last = true}, {3, {2, 301, 37}}, WEFT_F32, 2},
};

static weft_tensor repeated(weft_tensor tensor, int64_t copies) {
    const size_t bytes = (size_t)weft_shape_count(tensor.shape) * weft_dtype_size(tensor.dtype);
    tensor.shape.dims[0] *= copies;
    const weft_tensor large = test_zeros(tensor.dtype, tensor.shape);
    for (int64_t copy = 0; copy < copies; copy++)
        memcpy((char *)large.data + (size_t)copy * bytes, tensor.data, bytes);
    return large;
}

REPEATED_TEST(beyond_the_cache, test_device_is_cpu() ? WF_LENGTH(streamed_trials) : 0) {
    trial t = streamed_trials[_i];
    const weft_shape parameter = norm_parameter_shape(&t.spec, t.shape);
    weft_tensor operands[OPERANDS] = {
        offset_input(&t, 1), test_random(WEFT_F32, parameter, -2, 2, 2),
        test_random(WEFT_F32, parameter, -1, 1, 3), test_random(t.dtype, t.shape, -1, 1, 4)};
    weft_tensor small[RESULTS], large[RESULTS];
    run(&t, operands, NULL, 1, 1U << Y | 1U << DX, small);
    const int64_t copies = (9 << 20) / weft_shape_count(t.shape) / wf_dtype_bytes(t.dtype);
    t.shape.dims[0] *= copies;
    operands[X] = repeated(operands[X], copies);
    operands[DY] = repeated(operands[DY], copies);
    run(&t, operands, NULL, 2, 1U << Y | 1U << DX, large);
    ASSERT_SAME_BITS(large[Y], repeated(small[Y], copies));
    ASSERT_SAME_BITS(large[DX], repeated(small[DX], copies));
}

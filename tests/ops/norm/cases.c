#include "ops/norm/reference.h"
#include "support/op_case.h"

enum { X, SCALE, BIAS, MEAN, VARIANCE, RESIDUAL = MEAN, DY = BIAS };
enum { MOST_SETS = 256, MOST_ELEMENTS = 1024 };

typedef struct statistics {
    double mean[MOST_SETS], variance[MOST_SETS];
} statistics;

static norm_problem problem_of(const op_reference *r, statistics *room) {
    return (norm_problem){*(const norm_spec *)r->row->params,
                          r->in[X].shape,
                          r->in[X].data,
                          r->in[SCALE].data,
                          r->in[BIAS].data,
                          room->mean,
                          room->variance};
}

/* Per set, or per channel and repeated. */
static void take_given(const op_reference *r, statistics *room) {
    for (int64_t set = 0; set < MOST_SETS; set++) {
        room->mean[set] = r->in[MEAN].data ? r->in[MEAN].data[set % r->in[MEAN].count] : 0;
        room->variance[set] = r->in[VARIANCE].data[set % r->in[VARIANCE].count];
    }
}

static weft_dtype wide_type(const op_reference *r) {
    return r->dtype == WEFT_F64 ? WEFT_F64 : WEFT_F32;
}

static weft_value *build_norm(op_build *b) {
    return norm_build(b->graph, b->row->params, b->in[X], b->in[SCALE], b->in[BIAS], &b->in[MEAN]);
}

static void update_running(op_reference *r, const norm_problem *p) {
    const int64_t channels = r->in[MEAN].count;
    const int64_t sets = weft_shape_count(norm_mean_shape(&p->spec, p->shape));
    const double size = (double)r->in[X].count / (double)sets,
                 share = (double)channels / (double)sets;
    double *mean = op_updated(r, MEAN), *variance = op_updated(r, VARIANCE);
    for (int64_t set = 0; set < sets; set++) {
        const int64_t c = set % channels;
        mean[c] += 0.1 * share * (p->mean[set] - r->in[MEAN].data[c]);
        variance[c] +=
            0.1 * share * (p->variance[set] * size / (size - 1) - r->in[VARIANCE].data[c]);
    }
}

static void norm_reference(op_reference *r) {
    statistics room;
    norm_problem p = problem_of(r, &room);
    const bool training = !r->row->mode || r->row->mode == WEFT_TRAIN;
    if (r->in[MEAN].data && (!training || p.spec.frozen)) {
        take_given(r, &room);
    } else {
        norm_problem measured = p;
        if (r->row->mode == WEFT_INFER_CACHED)
            measured.x = r->earlier[X].data;
        norm_measure(&measured);
        if (r->in[MEAN].data && r->in[X].count)
            update_running(r, &p);
    }
    norm_forward(&p, op_output(r, 0, p.shape));
}

static weft_value *build_statistics(op_build *b) {
    weft_value *y = build_norm(b);
    b->out[1] = weft_norm_mean(b->graph, y);
    b->out[2] = weft_norm_variance(b->graph, y);
    return y;
}

static void statistics_reference(op_reference *r) {
    statistics unused;
    norm_problem p = problem_of(r, &unused);
    p.mean = op_output(r, 1, norm_mean_shape(&p.spec, p.shape));
    p.variance = op_output(r, 2, norm_mean_shape(&p.spec, p.shape));
    r->out[1].dtype = r->out[2].dtype = wide_type(r);
    norm_measure(&p);
    norm_forward(&p, op_output(r, 0, p.shape));
}

/* ints[0] is whether the sum is an output. */
static weft_value *build_add(op_build *b) {
    const norm_spec *spec = b->row->params;
    return (spec->kind == WEFT_RMS_NORM ? weft_add_rms_norm : weft_add_layer_norm)(
        b->graph, b->in[X], b->in[RESIDUAL], b->in[SCALE], b->in[BIAS],
        b->row->ints[0] ? &b->out[1] : NULL, NULL);
}

static void add_reference(op_reference *r) {
    statistics room;
    double unreported[MOST_ELEMENTS];
    norm_problem p = problem_of(r, &room);
    double *sum = r->row->ints[0] ? op_output(r, 1, p.shape) : unreported;
    for (int64_t i = 0; i < r->in[X].count; i++)
        sum[i] = r->in[X].data[i] + r->in[RESIDUAL].data[i];
    p.x = sum;
    norm_measure(&p);
    norm_forward(&p, op_output(r, 0, p.shape));
}

static weft_value *build_forward(op_build *b) {
    const norm_spec *spec = b->row->params;
    const weft_norm_options options = norm_options(spec);
    return weft_norm_forward(b->graph, spec->kind, b->in[X], b->in[SCALE], b->in[BIAS], b->in[MEAN],
                             b->in[VARIANCE], &options);
}

static void forward_reference(op_reference *r) {
    statistics room;
    const norm_problem p = problem_of(r, &room);
    take_given(r, &room);
    norm_forward(&p, op_output(r, 0, p.shape));
}

/* With no statistics among the inputs, it takes those of x. */
static weft_value *build_backward(op_build *b) {
    const norm_spec *spec = b->row->params;
    const weft_norm_options options = norm_options(spec);
    weft_value *mean = b->in[MEAN], *variance = b->in[VARIANCE];
    if (!variance) {
        weft_value *y = norm_build(b->graph, spec, b->in[X], NULL, NULL, NULL);
        mean = weft_norm_mean(b->graph, y);
        variance = weft_norm_variance(b->graph, y);
    }
    weft_norm_backward(b->graph, spec->kind, b->in[DY], b->in[X], b->in[SCALE], mean, variance,
                       b->out, &options);
    return b->out[0];
}

static void backward_reference(op_reference *r) {
    statistics room;
    norm_problem p = problem_of(r, &room);
    p.bias = NULL;
    if (r->in[VARIANCE].data)
        take_given(r, &room);
    else
        norm_measure(&p);
    const weft_shape parameter = norm_parameter_shape(&p.spec, p.shape);
    double *dx = op_output(r, 0, p.shape), *dscale = op_output(r, 1, parameter);
    norm_backward(&p, r->in[DY].data, dx, dscale, op_output(r, 2, parameter));
    if (!p.scale)
        r->out[1].dtype = r->out[2].dtype = wide_type(r);
}

#define RANGE_EXCUSE                                                                               \
    {                                                                                              \
        "In f32 the deviation must be under 8e37, and each term of the result must fit.",          \
            OP_AT_LARGEST, .dtypes = OP_RANGE_OF_F32                                               \
    }

#define SUM_EXCUSE                                                                                 \
    {                                                                                              \
        "The sum with the residual is rounded to f16.", OP_AT_LARGEST,                             \
            .inputs = OP_INPUT(X) | OP_INPUT(RESIDUAL), .dtypes = OP_TYPE(WEFT_F16)                \
    }

static const op_excuse excuses[] = {RANGE_EXCUSE, {0}};
static const op_excuse add_excuses[] = {RANGE_EXCUSE, SUM_EXCUSE, {0}};

static const op_excuse relu_excuses[] = {
    RANGE_EXCUSE,
    {"An infinite scale makes NaN, where the reference rectifies -infinity to 0.", OP_AT_INFINITIES,
     .inputs = OP_INPUT(SCALE)},
    {0}};

static const op_excuse rms_excuses[] = {
    RANGE_EXCUSE,
    SUM_EXCUSE,
    {"An infinity makes NaN of its whole set, where the reference gives 0 for the other elements.",
     OP_AT_INFINITIES},
    {0}};

static const op_excuse backward_excuses[] = {
    RANGE_EXCUSE,
    {"The variance is passed in f32, and overflows.", OP_AT_HUGE, .inputs = OP_INPUT(X),
     .dtypes = OP_RANGE_OF_F32},
    {"Where x is infinite dx is NaN, even if frozen statistics make it independent of x.",
     OP_AT_INFINITIES, .inputs = OP_INPUT(X)},
    {0}};

/* clang-format off */
#define SPEC(kind_, ...) .params = &(const norm_spec){.kind = WEFT_##kind_##_NORM, __VA_ARGS__}
#define PLAIN .axes = 0
#define LAST .channels_last = true
#define AFFINE(...) {DIMS(__VA_ARGS__), .flags = IN_FIXED}, {DIMS(__VA_ARGS__), .flags = IN_FIXED}
#define MOMENTS(kind, ...)                                                                         \
    {DIMS(__VA_ARGS__), .flags = (kind) | IN_NO_GRADIENT},                                         \
    {DIMS(__VA_ARGS__), .low = 0.5, .high = 2, .flags = (kind) | IN_NO_GRADIENT}
#define RUNNING(channels) MOMENTS(IN_VARIABLE, channels)
#define NORM build_norm, .excuses = excuses, .reference = norm_reference
#define RECTIFIED build_norm, .excuses = relu_excuses, .reference = norm_reference
#define BACKWARD build_backward, .excuses = backward_excuses, .reference = backward_reference
#define SECOND .flags = OP_SECOND_DERIVATIVE
#define HALVES .dtypes = OP_TYPE(WEFT_F16) | OP_TYPE(WEFT_BF16)

static const op_case rows[] = {
    {"layer", NORM, {{DIMS(19, 37)}, AFFINE(37)}, SPEC(LAYER, PLAIN), SECOND},
    {"layer_bare", NORM, {{DIMS(2, 3, 16)}}, SPEC(LAYER, PLAIN), SECOND},
    {"layer_bias_only", NORM, {{DIMS(3, 9)}, ABSENT, {DIMS(9)}}, SPEC(LAYER, PLAIN)},
    {"layer_two_axes", NORM, {{DIMS(3, 4, 5)}, AFFINE(4, 5)}, SPEC(LAYER, .axes = 2), SECOND},
    {"layer_every_axis", NORM, {{DIMS(4, 5)}, AFFINE(4, 5)}, SPEC(LAYER, .axes = 2), SECOND},
    {"layer_wide", NORM, {{DIMS(2, 1100)}, AFFINE(1100)}, SPEC(LAYER, PLAIN)},
    {"layer_no_rows", NORM, {{DIMS(0, 5)}, AFFINE(5)}, SPEC(LAYER, PLAIN), SECOND},
    {"layer_f32_scale", NORM, {{DIMS(3, 21)}, {DIMS(21), .dtype = WEFT_F32}, {DIMS(21)}},
     SPEC(LAYER, PLAIN), HALVES},
    {"layer_inference", NORM, {{DIMS(3, 9)}, AFFINE(9)}, SPEC(LAYER, PLAIN), .mode = WEFT_INFER},
    {"layer_cached", NORM, {{DIMS(5, 19)}, AFFINE(19)}, SPEC(LAYER, PLAIN), SECOND,
     .mode = WEFT_INFER_CACHED},
    {"rms", build_norm, norm_reference, {{DIMS(5, 37)}, {DIMS(37)}}, SPEC(RMS, PLAIN), SECOND,
     .excuses = rms_excuses},
    {"rms_cached", NORM, {{DIMS(5, 7)}, AFFINE(7)}, SPEC(RMS, PLAIN), SECOND,
     .mode = WEFT_INFER_CACHED},

    {"group", NORM, {{DIMS(2, 6, 3, 7)}, AFFINE(6)}, SPEC(GROUP, .groups = 2), SECOND},
    {"group_last", NORM, {{DIMS(2, 3, 7, 6)}, AFFINE(6)}, SPEC(GROUP, .groups = 3, LAST), SECOND},
    {"group_rank_2", NORM, {{DIMS(5, 18)}, AFFINE(18)}, SPEC(GROUP, .groups = 3), SECOND},
    {"group_cached", NORM, {{DIMS(2, 4, 9)}, AFFINE(4)}, SPEC(GROUP, .groups = 2), SECOND,
     .mode = WEFT_INFER_CACHED},
    {"group_no_samples", NORM, {{DIMS(0, 4, 3)}, AFFINE(4)}, SPEC(GROUP, .groups = 2)},
    {"instance", NORM, {{DIMS(2, 3, 2, 3, 4)}}, SPEC(INSTANCE, PLAIN), SECOND},
    {"instance_last", NORM, {{DIMS(2, 11, 19)}, AFFINE(19)}, SPEC(INSTANCE, LAST)},
    {"instance_tracked", NORM, {{DIMS(3, 4, 17)}, AFFINE(4), RUNNING(4)}, SPEC(INSTANCE, PLAIN)},
    {"instance_running", NORM, {{DIMS(3, 5, 4)}, AFFINE(4), RUNNING(4)}, SPEC(INSTANCE, LAST),
     SECOND, .mode = WEFT_INFER},

    {"batch", NORM, {{DIMS(3, 4, 3, 7)}, AFFINE(4), RUNNING(4)}, SPEC(BATCH, PLAIN), SECOND},
    {"batch_last", NORM, {{DIMS(3, 5, 7, 4)}, AFFINE(4), RUNNING(4)}, SPEC(BATCH, LAST), SECOND},
    {"batch_rank_2", NORM, {{DIMS(9, 21)}, AFFINE(21)}, SPEC(BATCH, PLAIN)},
    {"batch_small_planes", NORM, {{DIMS(9, 5, 3)}, AFFINE(5)}, SPEC(BATCH, PLAIN)},
    {"batch_empty", NORM, {{DIMS(0, 2, 3)}, AFFINE(2), RUNNING(2)}, SPEC(BATCH, PLAIN)},
    {"batch_running", NORM, {{DIMS(2, 3, 19)}, AFFINE(3), RUNNING(3)}, SPEC(BATCH, PLAIN), SECOND,
     .mode = WEFT_INFER},
    {"batch_running_one_row", NORM, {{DIMS(1, 5)}, AFFINE(5), RUNNING(5)}, SPEC(BATCH, PLAIN),
     .mode = WEFT_INFER},
    {"batch_frozen", NORM, {{DIMS(2, 7, 3)}, AFFINE(3), RUNNING(3)},
     SPEC(BATCH, LAST, .frozen = true), SECOND},
    {"batch_relu", RECTIFIED, {{DIMS(2, 3, 19)}, AFFINE(3), RUNNING(3)},
     SPEC(BATCH, .rectified = true), SECOND},
    {"batch_relu_last", RECTIFIED, {{DIMS(2, 19, 3)}, AFFINE(3)},
     SPEC(BATCH, LAST, .rectified = true)},

    {"add_layer", build_add, add_reference, {{DIMS(5, 37)}, AFFINE(37), {DIMS(5, 37)}},
     SPEC(LAYER, PLAIN), .ints = {1}, SECOND, .excuses = add_excuses},
    {"add_rms_without_sum", build_add, add_reference, {{DIMS(3, 19)}, {DIMS(19)}, ABSENT, {DIMS(3, 19)}},
     SPEC(RMS, PLAIN), SECOND, .excuses = rms_excuses},

    {"layer_statistics", build_statistics, statistics_reference, {{DIMS(2, 3, 9)}},
     SPEC(LAYER, PLAIN), .constant_outputs = 6, .excuses = excuses},
    {"group_statistics", build_statistics, statistics_reference, {{DIMS(2, 6, 5)}},
     SPEC(GROUP, .groups = 3), .constant_outputs = 6, .excuses = excuses},
    {"forward_layer", build_forward, forward_reference, {{DIMS(3, 9)}, AFFINE(9), MOMENTS(0, 3)},
     SPEC(LAYER, PLAIN), SECOND},
    {"forward_group", build_forward, forward_reference,
     {{DIMS(3, 4, 5)}, AFFINE(4), MOMENTS(0, 3, 2)}, SPEC(GROUP, .groups = 2)},
    {"backward_layer", BACKWARD, {{DIMS(3, 9)}, {DIMS(9)}, {DIMS(3, 9)}},
     SPEC(LAYER, PLAIN), SECOND},
    {"backward_batch", BACKWARD, {{DIMS(3, 2, 5)}, ABSENT, {DIMS(3, 2, 5)}},
     SPEC(BATCH, PLAIN)},
    {"backward_frozen", BACKWARD,
     {{DIMS(3, 9)}, {DIMS(9)}, {DIMS(3, 9)}, MOMENTS(0, 3)}, SPEC(RMS, .frozen = true)},
};
/* clang-format on */

OP_CASES(norm, rows)

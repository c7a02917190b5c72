#include "support/op_case.h"

/* Each bound is five standard errors. */
static void assert_moments(const op_array *x, double mean, double deviation) {
    double sum = 0, squares = 0;
    for (int64_t i = 0; i < x->count; i++) {
        sum += x->data[i] - mean;
        squares += (x->data[i] - mean) * (x->data[i] - mean);
    }
    const double count = (double)x->count, error = 5 * deviation / sqrt(count);
    ck_assert_double_eq_tol(sum / count, 0, error);
    ck_assert_double_eq_tol(sqrt(squares / count), deviation, error);
}

static weft_value *build_uniform(op_build *b) {
    return weft_random_uniform_like(b->graph, b->in[0], b->row->reals[0], b->row->reals[1]);
}

static void verify_uniform(const op_reference *r, const op_array *outputs) {
    const double low = r->row->reals[0], high = r->row->reals[1];
    ck_assert_int_eq(outputs->count, r->in[0].count);
    int64_t outside = 0;
    for (int64_t i = 0; i < outputs->count; i++)
        outside += !(outputs->data[i] >= low && outputs->data[i] < high);
    ck_assert_int_eq(outside, 0);
    assert_moments(outputs, (low + high) / 2, (high - low) / sqrt(12));
}

static weft_value *build_normal(op_build *b) {
    return weft_random_normal_like(b->graph, b->in[0], b->row->reals[0], b->row->reals[1]);
}

static void verify_normal(const op_reference *r, const op_array *outputs) {
    assert_moments(outputs, r->row->reals[0], r->row->reals[1]);
}

/* These two take the shape as an argument, so the input's must be known. */
static weft_value *build_shaped_uniform(op_build *b) {
    return weft_random_uniform(b->graph, b->dtype, weft_value_shape(b->in[0]), b->row->reals[0],
                               b->row->reals[1]);
}

static weft_value *build_shaped_normal(op_build *b) {
    return weft_random_normal(b->graph, b->dtype, weft_value_shape(b->in[0]), b->row->reals[0],
                              b->row->reals[1]);
}

static weft_value *build_dropout(op_build *b) {
    return weft_dropout(b->graph, b->in[0], b->row->reals[0]);
}

static void verify_dropout(const op_reference *r, const op_array *outputs) {
    const double probability = r->row->reals[0], count = (double)outputs->count;
    double dropped = 0, worst = 0;
    for (int64_t i = 0; i < outputs->count; i++) {
        if (outputs->data[i] == 0)
            dropped++;
        else
            worst = fmax(worst, fabs(outputs->data[i] * (1 - probability) / r->in[0].data[i] - 1));
    }
    ck_assert_double_le(worst, test_tolerance(r->dtype));
    ck_assert_double_le(fabs(dropped / count - probability),
                        5 * sqrt(probability * (1 - probability) / count));
}

static weft_value *build_categorical(op_build *b) {
    return weft_random_categorical(b->graph, b->in[0]);
}

/* The logits are 0, -inf and 0, so the classes 0 and 2 are equally likely. */
static void verify_categorical(const op_reference *r, const op_array *outputs) {
    ck_assert_int_eq(outputs->count, r->in[0].count / 3);
    assert_moments(outputs, 1, 1);
}

static const op_excuse distributions_only[] = {
    {"Infinite logits fail the run, and f64 draws other numbers to compare with.",
     OP_AT_EVERY_EDGE},
    {0}};

static void identity_reference(op_reference *r) {
    memcpy(op_output(r, 0, r->in[0].shape), r->in[0].data, (size_t)r->in[0].count * sizeof(double));
}

static const op_excuse shape_only[] = {
    {"Only the input's shape is read, and f64 draws other numbers to compare with.",
     OP_AT_EVERY_EDGE},
    {0}};

/* clang-format off */
static const op_case rows[] = {
    {"uniform", build_uniform, NULL, {{DIMS(3, 1667)}}, .reals = {-1, 3},
     .verify = verify_uniform, .excuses = shape_only},
    {"uniform_below_zero", build_uniform, NULL, {{DIMS(5001)}}, .reals = {-2, -1},
     .verify = verify_uniform, .excuses = shape_only},
    {"normal", build_normal, NULL, {{DIMS(3, 1667)}}, .reals = {1, 2},
     .verify = verify_normal, .excuses = shape_only},
    {"normal_threaded", build_normal, NULL, {{DIMS(50001)}}, .reals = {0, 1},
     .verify = verify_normal, .excuses = shape_only, .dtypes = OP_TYPE(WEFT_F32)},
    {"shaped_uniform", build_shaped_uniform, NULL, {{DIMS(5001), .flags = IN_FIXED}},
     .reals = {-1, 3}, .verify = verify_uniform, .excuses = shape_only},
    {"shaped_normal", build_shaped_normal, NULL, {{DIMS(5001), .flags = IN_FIXED}},
     .reals = {1, 2}, .verify = verify_normal, .excuses = shape_only},
    {"categorical", build_categorical, NULL, {{DIMS(400, 3), ELEMENTS(0, -INFINITY, 0)}},
     .verify = verify_categorical, .excuses = distributions_only},
    {"dropout", build_dropout, NULL, {{DIMS(3, 1667), .low = 1, .high = 2}}, .reals = {0.3},
     .verify = verify_dropout},
    {"dropout_threaded", build_dropout, NULL, {{DIMS(50001), .low = 1, .high = 2}}, .reals = {0.9},
     .verify = verify_dropout, .dtypes = OP_TYPE(WEFT_F32)},
    {"dropout_of_all", build_dropout, NULL, {{DIMS(37), .low = 1, .high = 2}}, .reals = {1},
     .verify = verify_dropout},
    {"dropout_off", build_dropout, identity_reference, {{DIMS(3, 7)}}, .reals = {0.5},
     .mode = WEFT_INFER, .flags = OP_EXACT},
};
/* clang-format on */
OP_CASES(random, rows)

#include "ops/elementwise/function_rows.h"

weft_value *build_function(op_build *b) {
    const tested_function *f = b->row->params;
    if (f->binary)
        return f->binary(b->graph, b->in[0], b->in[1]);
    return f->unary ? f->unary(b->graph, b->in[0])
                    : f->with_number(b->graph, b->in[0], b->row->reals[0]);
}

static weft_shape common_shape(const op_reference *r) {
    weft_shape shape = {0};
    for (const op_array *in = r->in; in->data; in++)
        shape.rank = in->shape.rank > shape.rank ? in->shape.rank : shape.rank;
    for (int64_t back = 1; back <= shape.rank; back++) {
        shape.dims[shape.rank - back] = 1;
        for (const op_array *in = r->in; in->data; in++)
            if (back <= in->shape.rank && in->shape.dims[in->shape.rank - back] != 1)
                shape.dims[shape.rank - back] = in->shape.dims[in->shape.rank - back];
    }
    return shape;
}

void function_reference(op_reference *r) {
    const tested_function *f = r->row->params;
    const weft_shape shape = common_shape(r);
    double *out = op_output(r, 0, shape);
    for (int64_t i = 0; i < r->out[0].count; i++)
        out[i] = f->reference(op_broadcast_at(&r->in[0], shape, i),
                              f->binary ? op_broadcast_at(&r->in[1], shape, i) : r->row->reals[0]);
    if (f->gives_bool)
        r->out[0].dtype = WEFT_BOOL;
}

#define FUNCTION(name, formula, ...)                                                               \
    static double name##_of(double x, double y) {                                                  \
        (void)y;                                                                                   \
        return (formula);                                                                          \
    }                                                                                              \
    static const tested_function name##_function = {name##_of, __VA_ARGS__};

#define UNARY(name, formula) FUNCTION(name, formula, .unary = weft_##name)
#define BINARY(name, formula) FUNCTION(name, formula, .binary = weft_##name)
#define WITH_NUMBER(name, formula) FUNCTION(name, formula, .with_number = weft_##name)
#define UNARY_TEST(name, formula) FUNCTION(name, formula, .unary = weft_##name, .gives_bool = true)
#define BINARY_TEST(name, formula)                                                                 \
    FUNCTION(name, formula, .binary = weft_##name, .gives_bool = true)

static double floored_rest(double x, double y) {
    const double rest = fmod(x, y);
    return rest * y < 0 ? rest + y : rest;
}

/* No builder makes these two, but saved graphs hold them. */
static weft_value *sigmoid_backward(weft_graph *g, weft_value *dy, weft_value *y) {
    return wf_apply_formula(g, (wf_formula){WF_FN_SIGMOID_BACKWARD}, WEFT_VALUES(dy, y));
}

static weft_value *tanh_backward(weft_graph *g, weft_value *dy, weft_value *y) {
    return wf_apply_formula(g, (wf_formula){WF_FN_TANH_BACKWARD}, WEFT_VALUES(dy, y));
}

/* clang-format off */
FUNCTION(sigmoid_backward, x * y * (1 - y), .binary = sigmoid_backward)
FUNCTION(tanh_backward, x * (1 - y * y), .binary = tanh_backward)
BINARY(add, x + y)
BINARY(sub, x - y)
BINARY(mul, x * y)
BINARY(div, x / y)
FUNCTION(integer_div, trunc(x / y), .binary = weft_div)
BINARY(fmod, fmod(x, y))
BINARY(floor_divide, y == 0 ? x / y : rint((x - floored_rest(x, y)) / y))
BINARY(remainder, floored_rest(x, y))
BINARY(pow, pow(x, y))
BINARY(maximum, fmax(x, y))
BINARY(minimum, fmin(x, y))
BINARY(prelu, x > 0 ? x : y * x)
BINARY(swiglu, x * y / (1 + exp(-x)))
BINARY(bitwise_and, (double)((int)x & (int)y))
BINARY(bitwise_or, (double)((int)x | (int)y))
BINARY(bitwise_xor, (double)((int)x ^ (int)y))
BINARY(bitwise_left_shift, x * exp2(y))
BINARY(bitwise_right_shift, floor(x / exp2(y)))
WITH_NUMBER(add_scalar, x + y)
WITH_NUMBER(mul_scalar, x * y)
WITH_NUMBER(pow_scalar, pow(x, y))
UNARY(neg, -x)
UNARY(abs, fabs(x))
UNARY(square, x * x)
UNARY(sign, (x > 0) - (x < 0))
UNARY(floor, floor(x))
UNARY(ceil, ceil(x))
UNARY(round, nearbyint(x))
UNARY(trunc, trunc(x))
UNARY(relu, fmax(x, 0))
UNARY(bitwise_not, -1 - x)
FUNCTION(bool_not, 1 - x, .unary = weft_bitwise_not)
BINARY_TEST(equal, x == y)
BINARY_TEST(not_equal, x != y)
BINARY_TEST(less, x < y)
BINARY_TEST(less_equal, x <= y)
BINARY_TEST(greater, x > y)
BINARY_TEST(greater_equal, x >= y)
BINARY_TEST(logical_and, x && y)
BINARY_TEST(logical_or, x || y)
BINARY_TEST(logical_xor, !x != !y)
UNARY_TEST(logical_not, !x)
UNARY_TEST(isnan, isnan(x) != 0)
UNARY_TEST(isinf, isinf(x) != 0)
UNARY_TEST(isfinite, isfinite(x) != 0)

#define ROW(text, name, ...) {text, build_function, function_reference, .params = &name##_function, .inputs = __VA_ARGS__}
#define SMOOTH(name, from, to) ROW(#name, name, {{DIMS(3, 7), .low = from, .high = to}}, TWICE)
#define CORNERED(name, ...) ROW(#name, name, {OFF_CORNERS}, TWICE, __VA_ARGS__)
#define ON_INTEGERS(name, ...) ROW("integer_" #name, name, __VA_ARGS__, .dtypes = OP_INTEGERS)
#define STEPWISE(name) ROW(#name, name, {HALVES}, FORWARD, .dtypes = OP_FLOATS | OP_INTEGERS)
#define COMPARISON(name) ROW(#name, name, {{DIMS(3, 1), ELEMENTS(0, 1, 2)}, {DIMS(23), ELEMENTS(2, 0, 1, 1)}}, FORWARD, .dtypes = OP_ALL_TYPES)
#define CLASSIFIER(name) ROW(#name, name, {{DIMS(3, 7), ELEMENTS(0, NAN, -INFINITY, 6e4, INFINITY)}}, FORWARD), ON_INTEGERS(name, {{DIMS(5)}})
#define BITWISE(name) ROW(#name, name, {{DIMS(3, 7)}, {DIMS(7)}}, .dtypes = OP_ALL_TYPES & ~OP_FLOATS)

#define TWICE .flags = OP_SECOND_DERIVATIVE
#define FORWARD .flags = OP_NO_GRADIENT | OP_EXACT
#define HALVES {DIMS(3, 7), ELEMENTS(-2.5, -1.5, -1.25, -0.5, 0, 0.5, 0.75, 1.5, 2, 2.5, 1000)}
#define POSITIVE(...) {DIMS(__VA_ARGS__), .low = 0.5, .high = 3}
#define DIVISORS {DIMS(7), ELEMENTS(-4, -2, -1, 1, 2, 5, 7)}

static const op_case function_rows[] = {
    SMOOTH(neg, -2, 2), SMOOTH(square, -2, 2), CORNERED(abs, ), CORNERED(relu, ),
    CORNERED(add_scalar, .reals = {0.3}), CORNERED(mul_scalar, .reals = {-0.3}),

    ROW("pow_scalar", pow_scalar, {POSITIVE(3, 7)}, TWICE, .reals = {1.7}),
    ROW("pow_scalar_4", pow_scalar, {OFF_CORNERS}, TWICE, .reals = {4}),
    ROW("pow_scalar_2", pow_scalar, {OFF_CORNERS}, TWICE, .reals = {2}),
    ROW("pow_scalar_0", pow_scalar, {OFF_CORNERS}, .reals = {0}),
    ROW("pow_scalar_half", pow_scalar, {POSITIVE(5)}, TWICE, .reals = {0.5}),
    ROW("pow_scalar_minus_1", pow_scalar, {OFF_CORNERS}, TWICE, .reals = {-1}),

    STEPWISE(sign), STEPWISE(floor), STEPWISE(ceil), STEPWISE(round), STEPWISE(trunc),

    ROW("add", add, {{DIMS(3, 7)}, {DIMS(3, 7)}}, TWICE),
    ROW("sub", sub, {{DIMS(3, 1)}, {DIMS(7)}}, TWICE),
    ROW("mul", mul, {{DIMS(2, 3, 5)}, {DIMS(3, 1)}}, TWICE),
    ROW("div", div, {{DIMS(3, 7)}, POSITIVE(7)}, TWICE),
    ROW("pow", pow, {POSITIVE(3, 7), {DIMS(7)}}, TWICE),
    ROW("prelu", prelu, {OFF_CORNERS, {DIMS(7)}}, TWICE),
    ROW("swiglu", swiglu, {{DIMS(3, 7)}, {DIMS(3, 7)}}, TWICE),
    ROW("swiglu_shared_gate", swiglu, {{DIMS(7)}, {DIMS(3, 7)}}, TWICE),
    ROW("sigmoid_backward", sigmoid_backward, {{DIMS(3, 7)}, {DIMS(3, 7), .high = 1}}, TWICE),
    ROW("tanh_backward", tanh_backward, {{DIMS(3, 7)}, {DIMS(3, 7), .low = -1, .high = 1}}, TWICE),
    ROW("maximum", maximum, {OFF_CORNERS, DIVISORS}, TWICE),
    ROW("minimum", minimum, {OFF_CORNERS, DIVISORS}, TWICE),
    ROW("fmod", fmod, {OFF_CORNERS, DIVISORS}, TWICE),
    ROW("remainder", remainder, {OFF_CORNERS, DIVISORS}, TWICE),
    ROW("floor_divide", floor_divide, {OFF_CORNERS, DIVISORS}, FORWARD),

    ON_INTEGERS(add, {{DIMS(3, 7)}, {DIMS(7)}}), ON_INTEGERS(sub, {{DIMS(3, 7)}, {DIMS(7)}}),
    ON_INTEGERS(mul, {{DIMS(3, 7)}, {DIMS(7)}}), ON_INTEGERS(fmod, {{DIMS(9, 7)}, DIVISORS}),
    ROW("integer_div", integer_div, {{DIMS(9, 7)}, DIVISORS}, .dtypes = OP_INTEGERS),
    ON_INTEGERS(floor_divide, {{DIMS(9, 7)}, DIVISORS}),
    ON_INTEGERS(remainder, {{DIMS(9, 7)}, DIVISORS}),
    ON_INTEGERS(pow, {{DIMS(3, 7)}, {DIMS(7), ELEMENTS(0, 1, 2, 3, 4, 5, 9)}}),
    ON_INTEGERS(neg, {{DIMS(9)}}), ON_INTEGERS(abs, {{DIMS(9)}}), ON_INTEGERS(square, {{DIMS(9)}}),
    ON_INTEGERS(relu, {{DIMS(9)}}), ON_INTEGERS(bitwise_not, {{DIMS(9)}}),
    ON_INTEGERS(add_scalar, {{DIMS(9)}}, .reals = {-3}),
    ON_INTEGERS(mul_scalar, {{DIMS(9)}}, .reals = {-3}),
    ON_INTEGERS(pow_scalar, {{DIMS(9)}}, .reals = {3}),
    ON_INTEGERS(bitwise_left_shift, {{DIMS(3, 7)}, {DIMS(7), .low = 0, .high = 20}}),
    ON_INTEGERS(bitwise_right_shift, {{DIMS(3, 7)}, {DIMS(7), .low = 0, .high = 5}}),
    ROW("byte_mul", mul, {{DIMS(3, 7)}, {DIMS(7)}}, .dtypes = OP_BYTES),
    ROW("byte_remainder", remainder, {{DIMS(9, 7)}, DIVISORS}, .dtypes = OP_TYPE(WEFT_I8)),
    ROW("byte_add_scalar", add_scalar, {{DIMS(9)}}, .reals = {3}, .dtypes = OP_TYPE(WEFT_U8)),
    ROW("byte_mul_scalar", mul_scalar, {{DIMS(9)}}, .reals = {3}, .dtypes = OP_TYPE(WEFT_U8)),
    ROW("bool_not", bool_not, {{DIMS(70)}}, .dtypes = OP_TYPE(WEFT_BOOL)),
    ROW("integer_maximum", maximum, {{DIMS(3, 7)}, {DIMS(7)}}, .dtypes = OP_ALL_TYPES & ~OP_FLOATS),
    ROW("integer_minimum", minimum, {{DIMS(3, 7)}, {DIMS(7)}}, .dtypes = OP_ALL_TYPES & ~OP_FLOATS),
    BITWISE(bitwise_and), BITWISE(bitwise_or), BITWISE(bitwise_xor),

    COMPARISON(equal), COMPARISON(not_equal), COMPARISON(less), COMPARISON(less_equal),
    COMPARISON(greater), COMPARISON(greater_equal), COMPARISON(logical_and), COMPARISON(logical_or),
    COMPARISON(logical_xor),
    ROW("logical_not", logical_not, {{DIMS(9), ELEMENTS(0, 1, 2)}}, FORWARD, .dtypes = OP_ALL_TYPES),
    CLASSIFIER(isnan), CLASSIFIER(isinf), CLASSIFIER(isfinite),
};
OP_CASES(elementwise, function_rows)

/* Each way that operands are cut into tiles, on enough elements for several threads. */
static const op_case layout_rows[] = {
    ROW("rank_0", mul, {{NO_DIMS}, {NO_DIMS}}, TWICE),
    ROW("by_a_scalar", mul, {{NO_DIMS}, {DIMS(3, 7)}}, TWICE),
    ROW("empty", mul, {{DIMS(0, 3)}, {DIMS(3)}}),
    ROW("rank_8", sub, {{DIMS(2, 1, 2, 1, 2, 1, 2, 1)}, {DIMS(2, 1, 2, 1, 2, 1, 2)}}),
    ROW("large_dense", sub, {{DIMS(35, 1001)}, {DIMS(35, 1001)}}, FORWARD, .dtypes = OP_TYPE(WEFT_F32)),
    ROW("short_rows", swiglu, {{DIMS(5, 1103, 3)}, {DIMS(5, 1, 3)}}, .flags = OP_NO_GRADIENT),
    ROW("long_rows", swiglu, {{DIMS(7, 2503)}, {DIMS(7, 1)}}, .flags = OP_NO_GRADIENT),
};
/* clang-format on */
OP_CASES(elementwise, layout_rows)

static weft_value *build_clamp(op_build *b) {
    return weft_clamp(b->graph, b->in[0], b->row->reals[0], b->row->reals[1]);
}

static void clamp_reference(op_reference *r) {
    double *out = op_output(r, 0, r->in[0].shape);
    for (int64_t i = 0; i < r->in[0].count; i++)
        out[i] = fmin(fmax(r->in[0].data[i], r->row->reals[0]), r->row->reals[1]);
}

static weft_value *build_where(op_build *b) {
    return weft_where(b->graph, b->in[0], b->in[1], b->in[2]);
}

static void where_reference(op_reference *r) {
    const weft_shape shape = common_shape(r);
    double *out = op_output(r, 0, shape);
    for (int64_t i = 0; i < r->out[0].count; i++)
        out[i] = op_broadcast_at(&r->in[op_broadcast_at(&r->in[0], shape, i) ? 1 : 2], shape, i);
}

static weft_value *build_cast(op_build *b) {
    return weft_cast(b->graph, b->in[0], (weft_dtype)b->row->ints[0]);
}

static void cast_reference(op_reference *r) {
    const weft_dtype dtype = (weft_dtype)r->row->ints[0];
    const bool truncates = !(OP_TYPE(dtype) & OP_FLOATS);
    double *out = op_output(r, 0, r->in[0].shape);
    const double limit = dtype == WEFT_I64   ? 0x1p63
                         : dtype == WEFT_I32 ? 0x1p31
                         : dtype == WEFT_I8  ? 0x1p7
                                             : 0x1p8;
    for (int64_t i = 0; i < r->in[0].count; i++) {
        const double x = r->in[0].data[i];
        const double whole = fmin(fmax(trunc(x), dtype == WEFT_U8 ? 0 : -limit), limit - 1);
        out[i] = dtype == WEFT_BOOL ? x != 0 : truncates ? whole : x;
    }
    r->out[0].dtype = dtype;
}

/* clang-format off */
#define CAST(name, dtype) {"cast_to_" name, build_cast, cast_reference, {{DIMS(3, 29), ELEMENTS(0, 0.3, 1, 2.7, 100.1, 255)}}, .ints = {dtype}, .dtypes = OP_ALL_TYPES, FORWARD}

static const op_case other_rows[] = {
    {"clamp", build_clamp, clamp_reference, {OFF_CORNERS}, .reals = {-1, 2}, TWICE},
    {"clamp_crossed", build_clamp, clamp_reference, {OFF_CORNERS}, .reals = {2, -1}},
    {"clamp_below", build_clamp, clamp_reference, {OFF_CORNERS}, .reals = {-1, INFINITY}, .dtypes = OP_FLOATS | OP_INTEGERS},
    {"clamp_above", build_clamp, clamp_reference, {{DIMS(21)}}, .reals = {-INFINITY, 3}, .dtypes = OP_INTEGERS | OP_BYTES},
    {"where", build_where, where_reference, {{DIMS(3, 23), .dtype = WEFT_BOOL}, {DIMS(23)}, {DIMS(3, 1)}}, .dtypes = OP_ALL_TYPES, .flags = OP_EXACT | OP_SECOND_DERIVATIVE},
    {"cast_gradient", build_cast, cast_reference, {{DIMS(3, 7)}}, .ints = {WEFT_F64}},
    CAST("f32", WEFT_F32), CAST("f64", WEFT_F64), CAST("f16", WEFT_F16), CAST("bf16", WEFT_BF16),
    CAST("i32", WEFT_I32), CAST("i64", WEFT_I64), CAST("u8", WEFT_U8), CAST("bool", WEFT_BOOL),
    {"cast_to_i8", build_cast, cast_reference, {{DIMS(3, 29), .low = -200, .high = 200}}, .ints = {WEFT_I8}, FORWARD},
};
/* clang-format on */
OP_CASES(elementwise, other_rows)

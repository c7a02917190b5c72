/* One row for each smooth function of floats, from which all of its tests are made: its row of the
 * op table, its edges in test_elementwise_edges.c and its accuracy in test_vector_math.c. */
#include <tgmath.h>

#include "ops/elementwise/function_rows.h"

static real sigma(real x) {
    return 1 / (1 + exp(-x));
}

static real sech2(real x) {
    return 1 / (cosh(x) * cosh(x));
}

static real soft(real x) {
    return fmax(x, 0) + log1p(exp(-fabs(x)));
}

/* Of x sigma(u), given u and its derivatives. */
static parts gated(real x, real u, real u1, real u2) {
    const real bell = sigma(u) * sigma(-u);
    return (parts){{x * sigma(u), sigma(u) + x * u1 * bell,
                    bell * (2 * u1 + x * u2 - x * u1 * u1 * tanh(u / 2))}};
}

static parts gelu_tanh(real x) {
    const real k = sqrt(8 / (real)M_PI), c = 0.044715L;
    return gated(x, k * (x + c * x * x * x), k * (1 + 3 * c * x * x), 6 * k * c * x);
}

static parts gelu(real x) {
    const real mass = erfc(-x / sqrt(2.0L)) / 2, density = exp(-x * x / 2) / sqrt(2 * (real)M_PI);
    return (parts){{x * mass, mass + x * density, (2 - x * x) * density}};
}

static parts swiglu(real x, real y) {
    if (isinf(y)) /* the product depends on whether the gate has underflowed */
        return (parts){{NAN}};
    const parts s = gated(x, x, 1, 0);
    return (parts){{y * s.of[VALUE], y * s.of[BY_X], y * s.of[BY_XX], s.of[VALUE], s.of[BY_X]}};
}

static parts mish(real x) {
    const real t = tanh(soft(x)), s = sigma(x), rise = sech2(soft(x)) * s;
    return (parts){{x * t, t + x * rise, rise * (2 + x * (sigma(-x) - 2 * t * s))}};
}

static parts elu(real x, real above, real below, real rate) {
    const real slope = below * rate * exp(rate * x);
    return x > 0 ? (parts){{above * x, above}}
                 : (parts){{below * expm1(rate * x), slope, slope * rate}};
}

static parts hardswish(real x) {
    return fabs(x) < 3 ? (parts){{x * (x + 3) / 6, x / 3 + 0.5L, 1.0L / 3}}
                       : (parts){{fmax(x, 0), x > 0}};
}

static parts power(real x, real y) {
    const real value = pow(x, y), ln = log(x);
    if (x == 0 || isinf(x)) {
        const real flat = value == 0 ? 0 : NAN;
        return (parts){{value, y == 0 ? 0 : y * pow(x, y - 1),
                        y == 0 || y == 1 ? 0 : y * (y - 1) * pow(x, y - 2), flat, NAN, flat}};
    }
    if (isinf(y))
        return (parts){{value == 0 && x > 0 ? 0 : NAN, 0, 0, 0, 0, 0}};
    /* The mixed derivative passes through 1 / x, which underflows in a type's top two octaves. */
    const bool is_extreme = x > 1e307L || (x > 8e37L && x < 4e38L);
    return (parts){{value, y * value / x, y * (y - 1) * value / (x * x), value * ln,
                    is_extreme ? NAN : value / x * (1 + y * ln), value * ln * ln}};
}

static parts angle(real x, real y) {
    const real r = x * x + y * y;
    if (r == 0 || isinf(r))
        return (parts){{atan2(x, y)}};
    const bool crosses_zero = fabs(x * x - y * y) < r / 16;
    return (parts){{atan2(x, y), y / r, -2 * x * y / (r * r), -x / r,
                    crosses_zero ? NAN : (x * x - y * y) / (r * r), 2 * x * y / (r * r)}};
}

static parts rest(real x, real y, bool floors) {
    const real truncated = fmod(x, y);
    const real value = truncated + (floors && truncated * y < 0 ? y : 0);
    return (parts){{value, 1, 0, rint((value - x) / y)}};
}

static parts extremum(real value, real x, real y) {
    const real share = x == y ? 0.5L : value == x;
    return (parts){{value, share, 0, 1 - share}};
}

/* P(value, d/dx, d2/dx2, d/dy, d2/dxdy, d2/dy2). Those that are left out are zero. */
#define P(...) ((parts){{__VA_ARGS__}})

#define WITHIN(...) .ulps = __VA_ARGS__
#define BETWEEN(from, to)                                                                          \
    { DIMS(3, 7), .low = (from), .high = (to) }

/* F(ID, name, kind of builder, error_bound, closed form, inputs of the op table's row).
 *
 * Some activations have an absolute bound too. Their gate is zero below the smallest normal float,
 * although its product with x need not be. */
/* clang-format off */
#define FUNCTION_ROWS(F)                                                                           \
    F(RECIPROCAL, reciprocal, unary, WITHIN(0.5), power(x, -1), {BETWEEN(0.25, 4)})                \
    F(SQRT, sqrt, unary, WITHIN(0.5), x < 0 ? P(NAN) : power(x, 0.5L), {BETWEEN(0.25, 4)})         \
    F(RSQRT, rsqrt, unary, WITHIN(2),                                                              \
      x < 0 ? P(NAN) : x == 0 ? P(1 / x, NAN, NAN) : power(x, -0.5L), {BETWEEN(0.25, 4)})          \
    F(EXP, exp, unary, WITHIN(2), P(exp(x), exp(x), exp(x)), {BETWEEN(-4, 4)})                     \
    F(EXPM1, expm1, unary, WITHIN(4), P(expm1(x), exp(x), exp(x)), {BETWEEN(-2, 2)})               \
    F(LOG, log, unary, WITHIN(2), P(log(x), 1 / x, -1 / (x * x)), {BETWEEN(0.25, 9)})              \
    F(LOG1P, log1p, unary, WITHIN(4),                                                              \
      P(log1p(x), 1 / (1 + x), -1 / ((1 + x) * (1 + x))), {BETWEEN(-0.75, 4)})                     \
    F(LOG2, log2, unary, WITHIN(2),                                                                \
      P(log2(x), M_LOG2E / x, -M_LOG2E / (x * x)), {BETWEEN(0.25, 9)})                             \
    F(ERF, erf, unary, WITHIN(4),                                                                  \
      P(erf(x), M_2_SQRTPI * exp(-x * x), -2 * x * M_2_SQRTPI * exp(-x * x)), {BETWEEN(-3, 3)})    \
    F(SIN, sin, unary, WITHIN(2), P(sin(x), cos(x), -sin(x)), {BETWEEN(-7, 7)})                    \
    F(COS, cos, unary, WITHIN(2), P(cos(x), -sin(x), -cos(x)), {BETWEEN(-7, 7)})                   \
    F(TAN, tan, unary, WITHIN(4),                                                                  \
      P(tan(x), pow(cos(x), -2), 2 * tan(x) * pow(cos(x), -2)), {BETWEEN(-1.25, 1.25)})            \
    F(ASIN, asin, unary, WITHIN(4),                                                                \
      P(asin(x), pow((1 - x) * (1 + x), -0.5L), x * pow((1 - x) * (1 + x), -1.5L)),                \
      {BETWEEN(-0.875, 0.875)})                                                                    \
    F(ACOS, acos, unary, WITHIN(4),                                                                \
      P(acos(x), -pow((1 - x) * (1 + x), -0.5L), -x * pow((1 - x) * (1 + x), -1.5L)),              \
      {BETWEEN(-0.875, 0.875)})                                                                    \
    F(ATAN, atan, unary, WITHIN(4), angle(x, 1), {BETWEEN(-4, 4)})                                 \
    F(ATAN2, atan2, binary, WITHIN(4), angle(x, y), {OFF_CORNERS, {DIMS(7)}})                      \
    F(SINH, sinh, unary, WITHIN(4), P(sinh(x), cosh(x), sinh(x)), {BETWEEN(-3, 3)})                \
    F(COSH, cosh, unary, WITHIN(4), P(cosh(x), sinh(x), cosh(x)), {BETWEEN(-3, 3)})                \
    F(TANH, tanh, unary, WITHIN(4),                                                                \
      P(tanh(x), sech2(x), -2 * tanh(x) * sech2(x)), {BETWEEN(-3, 3)})                             \
    F(ASINH, asinh, unary, WITHIN(4),                                                              \
      P(asinh(x), pow(1 + x * x, -0.5L), -x * pow(1 + x * x, -1.5L)), {BETWEEN(-4, 4)})            \
    F(ACOSH, acosh, unary, WITHIN(4),                                                              \
      P(acosh(x), pow((x - 1) * (x + 1), -0.5L), -x * pow((x - 1) * (x + 1), -1.5L)),              \
      {BETWEEN(1.25, 5)})                                                                          \
    F(ATANH, atanh, unary, WITHIN(4),                                                              \
      P(atanh(x), 1 / ((1 - x) * (1 + x)), 2 * x * pow((1 - x) * (1 + x), -2)),                    \
      {BETWEEN(-0.875, 0.875)})                                                                    \
    F(LEAKY_RELU, leaky_relu, with_number, WITHIN(0),                                              \
      x > 0 ? P(x, 1) : P(x * y, y), {OFF_CORNERS}, .reals = {0.1})                                \
    F(SIGMOID, sigmoid, unary, WITHIN(4),                                                          \
      P(sigma(x), sech2(x / 2) / 4, -tanh(x / 2) * sech2(x / 2) / 4), {BETWEEN(-5, 5)})            \
    F(LOG_SIGMOID, log_sigmoid, unary, WITHIN(4),                                                  \
      P(-soft(-x), sigma(-x), -sigma(x) * sigma(-x)), {BETWEEN(-5, 5)})                            \
    F(GELU, gelu, unary, WITHIN(8, .growth = 2, .absolute = 1e-35), gelu(x), {BETWEEN(-4, 4)})     \
    F(GELU_TANH, gelu_tanh, unary, WITHIN(8, .growth = 3, .absolute = 1e-35),                      \
      gelu_tanh(x), {BETWEEN(-4, 4)})                                                              \
    F(SILU, silu, unary, WITHIN(4, .absolute = 1e-35), gated(x, x, 1, 0), {BETWEEN(-5, 5)})        \
    F(ELU, elu, with_number, WITHIN(4), elu(x, 1, y, 1), {OFF_CORNERS}, .reals = {1.5})            \
    F(CELU, celu, with_number, WITHIN(4), elu(x, 1, y, 1 / y), {OFF_CORNERS}, .reals = {2})        \
    F(SELU, selu, unary, WITHIN(4),                                                                \
      elu(x, 1.0507009873554805L, 1.7580993408473766L, 1), {OFF_CORNERS})                          \
    F(SOFTPLUS, softplus, unary, WITHIN(4),                                                        \
      P(soft(x), sigma(x), sigma(x) * sigma(-x)), {BETWEEN(-5, 5)})                                \
    F(SOFTSIGN, softsign, unary, WITHIN(2),                                                        \
      P(x / (1 + fabs(x)), pow(1 + fabs(x), -2),                                                   \
        2 * ((x < 0) - (x > 0)) * pow(1 + fabs(x), -3)),                                           \
      {OFF_CORNERS})                                                                               \
    F(MISH, mish, unary, WITHIN(6, .absolute = 1e-35), mish(x), {BETWEEN(-5, 5)})                  \
    F(HARDSIGMOID, hardsigmoid, unary, WITHIN(2),                                                  \
      P(fmin(fmax(x + 3, 0), 6) / 6, fabs(x) < 3 ? 1.0L / 6 : 0), {OFF_CORNERS})                   \
    F(HARDSWISH, hardswish, unary, WITHIN(4), hardswish(x), {OFF_CORNERS})

/* These take integers too, or need several rows of the op table, so cases.c has their rows. */
#define OTHER_CLOSED_FORMS(F)                                                                      \
    F(ADD, P(x + y, 1, 0, 1))                                                                      \
    F(SUB, P(x - y, 1, 0, -1))                                                                     \
    F(MUL, P(x * y, y, 0, x, 1))                                                                   \
    F(DIV, P(x / y, 1 / y, 0, -x / (y * y), -1 / (y * y), 2 * x / (y * y * y)))                    \
    F(FMOD, rest(x, y, false))                                                                     \
    F(REMAINDER, rest(x, y, true))                                                                 \
    F(POW, power(x, y))                                                                            \
    F(MAXIMUM, extremum(fmax(x, y), x, y))                                                         \
    F(MINIMUM, extremum(fmin(x, y), x, y))                                                         \
    F(ADD_SCALAR, P(x + y, 1))                                                                     \
    F(MUL_SCALAR, P(x * y, y))                                                                     \
    F(POW_SCALAR, power(x, y))                                                                     \
    F(CLAMP, P(fmin(fmax(x, y), HIGH), x >= y && x <= HIGH))                                       \
    F(NEG, P(-x, -1))                                                                              \
    F(ABS, P(fabs(x), (x > 0) - (x < 0)))                                                          \
    F(SQUARE, P(x * x, 2 * x, 2))                                                                  \
    F(RELU, P(fmax(x, 0), x > 0))                                                                  \
    F(PRELU, x > 0 ? P(x, 1) : P(x * y, y, 0, x, 1))                                               \
    F(SWIGLU, swiglu(x, y))
/* clang-format on */

#define DEFINE_FORM(id, form)                                                                      \
    static parts form_##id(real x, real y) {                                                       \
        (void)y;                                                                                   \
        return (form);                                                                             \
    }
#define DEFINE_TESTS(id, name, kind, bound, form, ...)                                             \
    DEFINE_FORM(id, form)                                                                          \
    static double value_##id(double x, double y) {                                                 \
        return (double)form_##id(x, y).of[VALUE];                                                  \
    }                                                                                              \
    static const tested_function function_##id = {value_##id, .kind = weft_##name};
OTHER_CLOSED_FORMS(DEFINE_FORM)
FUNCTION_ROWS(DEFINE_TESTS)

#define LIST_FORM(id, ...) [WF_FN_##id] = form_##id,
parts (*const closed_forms[WF_FUNCTION_COUNT])(real x, real y) = {
    FUNCTION_ROWS(LIST_FORM) OTHER_CLOSED_FORMS(LIST_FORM)};

#define LIST_BOUND(id, name, kind, bound, ...) [WF_FN_##id] = {WF_FN_##id, #name, bound},
const error_bound error_bounds[WF_FUNCTION_COUNT] = {FUNCTION_ROWS(LIST_BOUND)};

#define LIST_CASE(id, name, kind, bound, form, ...)                                                \
    {#name,                                                                                        \
     build_function,                                                                               \
     function_reference,                                                                           \
     .params = &function_##id,                                                                     \
     .flags = OP_SECOND_DERIVATIVE,                                                                \
     .inputs = __VA_ARGS__},
static const op_case smooth_rows[] = {FUNCTION_ROWS(LIST_CASE)};
OP_CASES(elementwise, smooth_rows)

/* Each elementwise function and its first two derivatives, on a grid of zeros, infinities, tiny
 * numbers and the type's extremes. Every element is held to its own size.
 *
 * The op table's sweeps take their derivatives from the library's own rules in f64. These are
 * closed forms in long double, whose range is wider than that of f64, so they judge f64 too. */
#include <tgmath.h>

#include "cpu/isa.h"
#include "ops/elementwise/cpu.h"
#include "ops/elementwise/elementwise.h"
#include "support/op_trial.h"

typedef long double real;

/* A function of x and y at a point. NaN means that any answer will do. */
enum { VALUE, BY_X, BY_XX, BY_Y, BY_XY, BY_YY, PARTS };
typedef struct parts {
    real of[PARTS];
} parts;

static const char *const part_names[] = {"value", "d/dx", "d2/dx2", "d/dy", "d2/dxdy", "d2/dy2"};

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

#define P(...) ((parts){{__VA_ARGS__}})

enum { HIGH = 3 }; /* a clamp's upper bound */

/* y is the second operand, or else the function's parameter. */
/* clang-format off */
#define CLOSED_FORMS(F)                                                                            \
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
    F(RECIPROCAL, power(x, -1))                                                                    \
    F(SQRT, x < 0 ? P(NAN) : power(x, 0.5L))                                                       \
    F(RSQRT, x <= 0 ? P(NAN) : power(x, -0.5L))                                                    \
    F(EXP, P(exp(x), exp(x), exp(x)))                                                              \
    F(EXPM1, P(expm1(x), exp(x), exp(x)))                                                          \
    F(LOG, P(log(x), 1 / x, -1 / (x * x)))                                                         \
    F(LOG1P, P(log1p(x), 1 / (1 + x), -1 / ((1 + x) * (1 + x))))                                   \
    F(ERF, P(erf(x), M_2_SQRTPI * exp(-x * x), -2 * x * M_2_SQRTPI * exp(-x * x)))                 \
    F(SIN, P(sin(x), cos(x), -sin(x)))                                                             \
    F(COS, P(cos(x), -sin(x), -cos(x)))                                                            \
    F(TAN, P(tan(x), pow(cos(x), -2), 2 * tan(x) * pow(cos(x), -2)))                               \
    F(ASIN, P(asin(x), pow((1 - x) * (1 + x), -0.5L), x * pow((1 - x) * (1 + x), -1.5L)))          \
    F(ACOS, P(acos(x), -pow((1 - x) * (1 + x), -0.5L), -x * pow((1 - x) * (1 + x), -1.5L)))        \
    F(ATAN, angle(x, 1))                                                                           \
    F(ATAN2, angle(x, y))                                                                          \
    F(SINH, P(sinh(x), cosh(x), sinh(x)))                                                          \
    F(COSH, P(cosh(x), sinh(x), cosh(x)))                                                          \
    F(TANH, P(tanh(x), sech2(x), -2 * tanh(x) * sech2(x)))                                         \
    F(ASINH, P(asinh(x), pow(1 + x * x, -0.5L), -x * pow(1 + x * x, -1.5L)))                       \
    F(ACOSH, P(acosh(x), pow((x - 1) * (x + 1), -0.5L), -x * pow((x - 1) * (x + 1), -1.5L)))       \
    F(ATANH, P(atanh(x), 1 / ((1 - x) * (1 + x)), 2 * x * pow((1 - x) * (1 + x), -2)))             \
    F(RELU, P(fmax(x, 0), x > 0))                                                                  \
    F(LEAKY_RELU, x > 0 ? P(x, 1) : P(x * y, y))                                                   \
    F(PRELU, x > 0 ? P(x, 1) : P(x * y, y, 0, x, 1))                                               \
    F(SIGMOID, P(sigma(x), sech2(x / 2) / 4, -tanh(x / 2) * sech2(x / 2) / 4))                     \
    F(LOG_SIGMOID, P(-soft(-x), sigma(-x), -sigma(x) * sigma(-x)))                                 \
    F(GELU, gelu(x))                                                                               \
    F(GELU_TANH, gelu_tanh(x))                                                                     \
    F(SILU, gated(x, x, 1, 0))                                                                     \
    F(SWIGLU, swiglu(x, y))                                                                        \
    F(ELU, elu(x, 1, y, 1))                                                                        \
    F(CELU, elu(x, 1, y, 1 / y))                                                                   \
    F(SELU, elu(x, 1.0507009873554805L, 1.7580993408473766L, 1))                                   \
    F(SOFTPLUS, P(soft(x), sigma(x), sigma(x) * sigma(-x)))                                        \
    F(SOFTSIGN, P(x / (1 + fabs(x)), pow(1 + fabs(x), -2),                                         \
                     2 * ((x < 0) - (x > 0)) * pow(1 + fabs(x), -3)))                              \
    F(MISH, mish(x))                                                                               \
    F(HARDSIGMOID, P(fmin(fmax(x + 3, 0), 6) / 6, fabs(x) < 3 ? 1.0L / 6 : 0))                     \
    F(HARDSWISH, hardswish(x))
/* clang-format on */

#define DEFINE_FORM(id, expression)                                                                \
    static parts form_##id(real x, real y) {                                                       \
        (void)y;                                                                                   \
        return (expression);                                                                       \
    }
CLOSED_FORMS(DEFINE_FORM)

#define LIST_FORM(id, expression) [WF_FN_##id] = form_##id,
static parts (*const forms[WF_FUNCTION_COUNT])(real x, real y) = {CLOSED_FORMS(LIST_FORM)};

#define NAME(id, name, operands, parameters, traits) #name,
static const char *const names[] = {WF_FORWARD_FUNCTIONS(NAME)};

/* Where an infinity makes NaN of a closed form, two far points may agree on its limit. With two
 * operands there need be none, as for infinity times zero. */
static parts expected_at(wf_function function, real x, real y) {
    parts p = forms[function](x, y);
    if (!isinf(x) || wf_function_rows[function].operands > 1)
        return p;
    const parts far = forms[function](copysign(1e600L, x), y);
    const parts farther = forms[function](copysign(1e700L, x), y);
    for (int part = 0; part < PARTS; part++)
        if (isnan(p.of[part]) && (double)far.of[part] == (double)farther.of[part])
            p.of[part] = far.of[part];
    return p;
}

/* ---- The grid ---- */

enum { MAX_POINTS = 80 };

typedef struct axis {
    double points[MAX_POINTS];
    int64_t count;
} axis;

/* The roots of the extremes are where squares and cubes leave the range. The ordinary numbers
 * include each function's corners, and lie clear of the zeros of its derivatives. */
static axis make_axis(weft_dtype dtype) {
    const double large = op_largest(dtype), tiny = op_smallest(dtype);
    /* clang-format off */
    const double sizes[] = {
        0, INFINITY, large, large / 3, 30 * sqrt(large), 0.9 * sqrt(large), cbrt(large) / 40,
        pow(large, 0.29), tiny, 5 * tiny, 0.03 * sqrt(tiny), 0.04 * sqrt(tiny), 3 * cbrt(tiny),
        1e-4, 0.3, 0.5, 1 - test_tolerance(dtype), 1, 1 + 4 * test_tolerance(dtype), 2, 3, 5.5, 9,
        18, 40, 80, 100, 700, 1025};
    /* clang-format on */
    axis a = {0};
    for (size_t i = 0; i < WF_LENGTH(sizes); i++) {
        a.points[a.count++] = op_round(dtype, sizes[i]);
        a.points[a.count++] = op_round(dtype, -sizes[i]);
    }
    return a;
}

typedef struct grid {
    wf_formula formula;
    weft_dtype dtype;
    bool is_binary;
    weft_tensor x, y;
    const char *isa;
} grid;

static grid make_grid(wf_formula formula, weft_dtype dtype) {
    const axis a = make_axis(dtype);
    grid g = {formula, dtype, wf_function_rows[formula.function].operands == 2};
    const weft_shape shape = WEFT_SHAPE(g.is_binary ? a.count * a.count : a.count);
    g.x = test_tensor(dtype, shape, a.points, (size_t)a.count);
    g.y = test_zeros(dtype, shape);
    for (int64_t i = 0; i < shape.dims[0]; i++)
        wf_store_double(g.y.data, dtype, i, a.points[i / a.count]);
    return g;
}

/* ---- Judging ---- */

static bool overflows(weft_dtype dtype, real number) {
    return !(fabs(number) <= op_largest(dtype));
}

static bool fits(weft_dtype dtype, real number) {
    return !overflows(dtype, number) && (number == 0 || fabs(number) >= op_smallest(dtype));
}

/* A derivative must be right wherever it is finite in the type. With two operands, one can bring
 * back into range what the other took out of it, so there the lower derivatives must fit too. */
static bool is_promised(const grid *g, const parts *p, int part) {
    if (isnan(p->of[VALUE]) || part == VALUE)
        return !isnan(p->of[VALUE]);
    if (overflows(g->dtype, p->of[part] * 1.01L))
        return false;
    if (!g->is_binary)
        return true;
    const bool is_first = part == BY_X || part == BY_Y;
    return fits(g->dtype, p->of[VALUE]) &&
           (is_first || ((part == BY_YY || fits(g->dtype, p->of[BY_X])) &&
                         (part == BY_XX || fits(g->dtype, p->of[BY_Y]))));
}

/* An exponential that has just underflowed may still have a polynomial for a factor, and in
 * swiglu the second operand. */
static real absolute_allowance(const grid *g, double y) {
    const real factor = g->formula.function == WF_FN_SWIGLU ? fmax(1, fabs(y)) : 1;
    return g->dtype == WEFT_F16 ? 0x1p-23 : 0x1p12 * op_smallest(g->dtype) * factor;
}

static void judge(const grid *g, const weft_tensor actual[PARTS], int64_t i) {
    const double x = test_at(g->x, i), y = g->is_binary ? test_at(g->y, i) : g->formula.alpha;
    const parts p = expected_at(g->formula.function, x, y);
    for (int part = 0; part < (g->is_binary ? PARTS : BY_Y); part++) {
        const double found = test_at(actual[part], i);
        const real allowed =
            4 * test_tolerance(g->dtype) * fabs(p.of[part]) + absolute_allowance(g, y);
        const bool is_right = found == op_round(g->dtype, (double)p.of[part]) ||
                              (isfinite(p.of[part]) && fabs(found - p.of[part]) <= allowed);
        if (!is_right && is_promised(g, &p, part))
            ck_abort_msg("%s, %s, %s: the %s at (%.9g, %.9g) is %.9g, not %.9Lg",
                         names[g->formula.function], weft_dtype_name(g->dtype), g->isa,
                         part_names[part], x, y, found, p.of[part]);
    }
}

/* ---- Running ---- */

static weft_value *derivative(weft_graph *graph, weft_value *y, weft_value *x) {
    weft_value *gradient = NULL;
    ASSERT_OK(weft_gradients(graph, weft_sum(graph, y, NULL), WEFT_VALUES(x), &gradient));
    return gradient;
}

static void check_grid(const grid *g) {
    weft_graph *graph = weft_graph_new();
    weft_value *x = weft_input(graph, "x", g->dtype, g->x.shape);
    weft_value *y = weft_input(graph, "y", g->dtype, g->y.shape), *v[PARTS];
    v[VALUE] = wf_apply_formula(graph, g->formula,
                                (weft_values){(weft_value *[]){x, y}, g->is_binary ? 2 : 1});
    v[BY_X] = derivative(graph, v[VALUE], x);
    v[BY_Y] = derivative(graph, v[VALUE], y);
    v[BY_XX] = derivative(graph, v[BY_X], x);
    v[BY_XY] = derivative(graph, v[BY_X], y);
    v[BY_YY] = derivative(graph, v[BY_Y], y);

    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.isa = g->isa;
    options.threads = 1;
    weft_executor *executor = test_executor(graph, &options);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, (weft_values){v, PARTS}, NULL);
    ASSERT_OK(test_run(plan, FEEDS({x, g->x}, {y, g->y})));
    const weft_tensor *actual = test_fetch_all(plan, (weft_values){v, PARTS});
    for (int64_t i = 0; i < g->x.shape.dims[0]; i++)
        judge(g, actual, i);
    weft_executor_free(executor);
    weft_graph_free(graph);
}

static void check_formula(wf_formula formula) {
    static const weft_dtype dtypes[] = {WEFT_F32, WEFT_F64, WEFT_F16, WEFT_BF16};
    wf_isa best = WF_ISA_BASELINE;
    if (test_device_is_cpu())
        ASSERT_OK(wf_choose_isa(NULL, &best));
    for (size_t i = 0; i < WF_LENGTH(dtypes); i++) {
        grid g = make_grid(formula, dtypes[i]);
        /* The half types use the vector kernels of f32, and f64 uses none. */
        for (int isa = dtypes[i] == WEFT_F32 ? 0 : (int)best; isa <= (int)best; isa++) {
            g.isa = wf_isa_name((wf_isa)isa);
            check_grid(&g);
        }
    }
}

REPEATED_TEST(each_function_matches_its_closed_form, WF_LENGTH(names)) {
    static const double parameters[] = {0.25, 2, 3, -2};
    const wf_function_row *row = &wf_function_rows[_i];
    if (row->traits & WF_STEPWISE || _i == WF_FN_CAST || _i == WF_FN_WHERE)
        return; /* these have no derivatives of their own, and the op table sweeps their values */
    ck_assert_msg(forms[_i] != NULL, "%s has no closed form", names[_i]);
    for (size_t i = 0; i < (row->parameters ? WF_LENGTH(parameters) : 1); i++)
        check_formula((wf_formula){row->function, row->parameters ? parameters[i] : 0, HIGH});
}

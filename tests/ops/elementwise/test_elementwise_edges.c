/* Each elementwise function and its first two derivatives, on a grid of zeros, infinities, tiny
 * numbers and the type's extremes. Every element is held to its own size.
 *
 * The op table's sweeps take their derivatives from the library's own rules in f64. These are
 * the closed forms of function_rows.c. */
#include <tgmath.h>

#include "cpu/isa.h"
#include "ops/elementwise/function_rows.h"
#include "support/op_trial.h"

static const char *const part_names[] = {"value", "d/dx", "d2/dx2", "d/dy", "d2/dxdy", "d2/dy2"};

static const char *const names[] = {
#define FUNCTION(id, name, ...) #name,
#include "ops/elementwise/table.h"
};

/* Where an infinity makes NaN of a closed form, two far points may agree on its limit. With two
 * operands there need be none, as for infinity times zero. */
static parts expected_at(wf_function function, real x, real y) {
    parts p = closed_forms[function](x, y);
    if (!isinf(x) || wf_function_rows[function].operands > 1)
        return p;
    const parts far = closed_forms[function](copysign(1e600L, x), y);
    const parts farther = closed_forms[function](copysign(1e700L, x), y);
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
    if (row->traits & WF_BACKWARD)
        return; /* it is checked as the derivative of its forward function */
    ck_assert_msg(closed_forms[_i] != NULL, "%s has no closed form", names[_i]);
    for (size_t i = 0; i < (row->parameters ? WF_LENGTH(parameters) : 1); i++)
        check_formula((wf_formula){row->function, row->parameters ? parameters[i] : 0, HIGH});
}

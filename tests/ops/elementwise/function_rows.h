/* What the tests of the elementwise functions share. */
#ifndef WF_TESTS_ELEMENTWISE_FUNCTION_ROWS_H
#define WF_TESTS_ELEMENTWISE_FUNCTION_ROWS_H

#include "ops/elementwise/elementwise.h"
#include "support/op_case.h"

/* ---- Rows of the op table ---- */

/* A row's `params`: one of the builders, and the same function of one or two doubles. A builder's
 * number is reals[0], which the reference gets as y. */
typedef struct tested_function {
    double (*reference)(double x, double y);
    weft_value *(*unary)(weft_graph *, weft_value *);
    weft_value *(*binary)(weft_graph *, weft_value *, weft_value *);
    weft_value *(*with_number)(weft_graph *, weft_value *, double);
    bool gives_bool;
} tested_function;

weft_value *build_function(op_build *b);
void function_reference(op_reference *r);

/* For functions with corners, since finite differences must not straddle one. */
#define OFF_CORNERS                                                                                \
    { DIMS(3, 7), ELEMENTS(-4.5, -2.75, -1.25, -0.25, 0.375, 1.5, 2.625, 3.5) }

/* ---- Closed forms ---- */

/* Its range is wider than that of f64, so it can judge f64 too. */
typedef long double real;

/* A function of x and y at a point. NaN means that any answer will do. */
enum { VALUE, BY_X, BY_XX, BY_Y, BY_XY, BY_YY, PARTS };
typedef struct parts {
    real of[PARTS];
} parts;

enum { HIGH = 3 }; /* a clamp's upper bound */

/* y is the second operand, or else the function's parameter. NULL for a function that has none. */
extern parts (*const closed_forms[WF_FUNCTION_COUNT])(real x, real y);

/* ---- Accuracy in f32 and f64 ---- */

/* An error may be `ulps + growth * x^2` units in the last place, or `absolute`. */
typedef struct error_bound {
    wf_function function;
    const char *name;
    double ulps, growth, absolute;
} error_bound;

/* Those of function_rows.c. The other functions have no name here. */
extern const error_bound error_bounds[WF_FUNCTION_COUNT];

#endif

/* A user's op, y = x^3, in the forms that forward mode must serve. */
#ifndef WF_TESTS_DERIVATIVES_USER_OPS_H
#define WF_TESTS_DERIVATIVES_USER_OPS_H

#include <weft/weft.h>

typedef enum cube_form {
    CUBE_WITH_GRADIENT,        /* built from Weft's ops */
    CUBE_WITH_OPAQUE_GRADIENT, /* another user op, which has no gradient */
    CUBE_WITH_DECOMPOSITION,
    CUBE_WITH_RULE, /* a tangent rule and an opaque gradient */
    CUBE_FORMS,
    CUBE_WITH_RULE_ALONE = CUBE_FORMS,
    CUBE_WITH_WRONG_RULE,
    CUBE_WITH_NOTHING
} cube_form;

/* x is f64. A graph can hold only one form. */
weft_value *user_cube(weft_graph *g, weft_value *x, cube_form form);

#endif

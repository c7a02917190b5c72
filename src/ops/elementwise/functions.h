/* The names and traits of the elementwise functions, which ops/elementwise/table.h lists. */
#ifndef WF_OPS_ELEMENTWISE_FUNCTIONS_H
#define WF_OPS_ELEMENTWISE_FUNCTIONS_H

#include "base/dtype.h"

enum { WF_MAX_OPERANDS = 3 };

enum wf_function_trait {
    /* The types that the operands may have. */
    WF_ON_FLOATS = 1,
    WF_ON_INTEGERS = 2,
    WF_ON_BOOL = 4,
    WF_ON_NUMBERS = WF_ON_FLOATS | WF_ON_INTEGERS,
    WF_ON_BITS = WF_ON_INTEGERS | WF_ON_BOOL,
    WF_ON_ANY = WF_ON_NUMBERS | WF_ON_BOOL,

    WF_GIVES_BOOL = 1 << 3,
    WF_STEPWISE = 1 << 4,  /* its derivative is zero */
    WF_DIVIDES = 1 << 5,   /* an integer second operand must not be zero */
    WF_COSTLY = 1 << 6,    /* arithmetic limits its speed, so fewer elements are worth a thread */
    WF_B_SELECTS = 1 << 7, /* operand b only chooses a case, so it has no gradient */
    WF_NEEDS_F32 = 1 << 8, /* mixed precision casts its operands to f32: see WF_OP_NEEDS_F32 */
    /* Its gradient rounds only once, so it is built in the operands' own type. Other gradients take
     * f16 and bf16 through f32. */
    WF_DIRECT_GRADIENT = 1 << 9,
    WF_BACKWARD = 1 << 10, /* it is a f'(b) for another function f */

    WF_PREDICATE = WF_ON_ANY | WF_GIVES_BOOL | WF_STEPWISE,
    WF_TRANSCENDENTAL = WF_ON_FLOATS | WF_COSTLY
};

/* No file stores these numbers, so a row may go anywhere in the table. */
typedef enum wf_function {
#define FUNCTION(id, ...) WF_FN_##id,
#include "ops/elementwise/table.h"
    WF_FUNCTION_COUNT
} wf_function;

typedef struct wf_function_row {
    wf_function function;
    int operands, parameters;
    int traits;
} wf_function_row;

extern const wf_function_row wf_function_rows[WF_FUNCTION_COUNT];

/* A function with its parameters. */
typedef struct wf_formula {
    wf_function function;
    double alpha, beta;
} wf_formula;

#define WF_SELU_SCALE 1.0507009873554805
#define WF_SELU_ALPHA 1.6732632423543772

#endif

/* The elementwise ops: one per row of ops/elementwise/table.h, named as that row is.
 *
 * Inputs are the function's operands, and may be strided and broadcast. Attributes are the
 * function's parameters as consecutive doubles, except that a cast has wf_cast_attributes. */
#ifndef WF_OPS_ELEMENTWISE_ELEMENTWISE_H
#define WF_OPS_ELEMENTWISE_ELEMENTWISE_H

#include "graph/op.h"
#include "ops/elementwise/functions.h"

typedef struct wf_cast_attributes {
    int64_t dtype;
} wf_cast_attributes;

/* For a node of an elementwise op. */
WF_INLINE const wf_function_row *wf_function_row_of(const wf_node *node) {
    return (const wf_function_row *)node->op->user_data;
}

WF_INLINE wf_formula wf_formula_of(const wf_node *node) {
    const wf_function_row *row = wf_function_row_of(node);
    const double *parameters = (const double *)node->attributes;
    const wf_formula formula = {row->function, row->parameters > 0 ? parameters[0] : 0,
                                row->parameters > 1 ? parameters[1] : 0};
    return formula;
}

bool wf_is_elementwise(const wf_node *node);

/* The builder of any function but the cast. */
weft_value *wf_apply_formula(weft_graph *graph, wf_formula formula, weft_values operands);

/* The callbacks in ops/elementwise/gradient.c. */
weft_status wf_elementwise_gradient(weft_gradient_context *context);
weft_status wf_elementwise_tangent(weft_tangent_context *context);

#endif

#include "ops/fusion.h"

#include <math.h>

#include <weft/elementwise.h>
#include <weft/layout.h>

#include "graph/leaf.h"
#include "graph/loops/body.h"
#include "graph/structural.h"

bool wf_applies(const wf_node *node, wf_function function) {
    return node && wf_is_elementwise(node) && wf_function_row_of(node)->function == function;
}

bool wf_is_plain_sum(const wf_node *node) {
    if (!node || (node->op != &wf_accumulate_op && !wf_applies(node, WF_FN_ADD)))
        return false;
    const weft_tensor *a = &node->inputs[0]->tensor, *b = &node->inputs[1]->tensor;
    return wf_shapes_equal(&a->shape, &b->shape) && wf_is_dense(a) && wf_is_dense(b);
}

bool wf_is_fusible_function(const wf_node *node) {
    if (!wf_is_elementwise(node))
        return false;
    const weft_dtype dtype = wf_dtype_of(node->outputs[0]);
    bool fits = dtype == WEFT_F32 || dtype == WEFT_F64;
    for (int i = 0; fits && i < node->input_count; i++)
        fits = wf_dtype_of(node->inputs[i]) == dtype;
    return fits;
}

bool wf_read_number(const weft_value *value, double *number) {
    const wf_node *maker = wf_root_of(value)->node;
    if (maker->op != &wf_constant_op || wf_count(wf_shape_of(value)) != 1 ||
        !wf_is_float(wf_dtype_of(value)))
        return false;
    *number =
        wf_load_double(maker->leaf->initializer.tensor->data, wf_dtype_of(value), value->offset);
    return true;
}

bool wf_is_zeros(const weft_value *value) {
    while (value->node->op == &wf_copy_op || wf_applies(value->node, WF_FN_CAST) ||
           wf_loop_role_of(value->node) == WF_LOOP_CAPTURE)
        value = value->node->inputs[0];
    const bool repeats_input = value->node->op == &wf_zeros_like_op;
    double number;
    return wf_read_number(repeats_input ? value->node->inputs[1] : wf_root_of(value), &number) &&
           number == 0;
}

weft_value *wf_as_row(weft_graph *graph, weft_value *value, int64_t length) {
    const weft_shape *shape = wf_shape_of(value);
    if (shape->rank == 0 || shape->dims[shape->rank - 1] != length || wf_count(shape) != length)
        return NULL;
    return weft_reshape(graph, value, WEFT_SHAPE(length));
}

void wf_build_for(const wf_node *node) {
    node->graph->owner = node->owner;
}

/* A constant operand becomes a parameter of the function, which is then cheaper to run and easier
 * to recognise. */
static void take_in_number(weft_rewrite_context *context) {
    const wf_function function = wf_function_row_of(context->node)->function;
    const bool commutes = function == WF_FN_ADD || function == WF_FN_MUL;
    if (!commutes && function != WF_FN_POW)
        return;
    for (int i = commutes ? 0 : 1; i < 2 && !context->outputs[0]; i++) {
        weft_value *x = context->inputs[1 - i];
        wf_formula formula = {.function = wf_with_scalar(function)};
        /* A fraction stays with pow, since pow_scalar's square root may round differently. */
        if (wf_read_number(context->inputs[i], &formula.alpha) &&
            (commutes || formula.alpha == floor(formula.alpha)) &&
            wf_shapes_equal(wf_shape_of(x), wf_shape_of(context->node->outputs[0])))
            context->outputs[0] = wf_apply_formula(context->graph, formula, WEFT_VALUES(x));
    }
}

/* A backward function is a f'(b). Where b is broadcast, as it is over the rows of a Jacobian, a
 * costly slope is computed once for each element of b. A 16-bit slope would round a second time. */
static void share_slope(weft_rewrite_context *context) {
    const wf_node *node = context->node;
    const unsigned traits = wf_function_row_of(node)->traits;
    if (!(traits & WF_BACKWARD) || !(traits & WF_COSTLY) || !wf_is_fusible_function(node) ||
        wf_count(wf_shape_of(node->inputs[1])) >= wf_count(wf_shape_of(node->outputs[0])))
        return;
    weft_graph *graph = context->graph;
    weft_value *one = weft_scalar(graph, wf_dtype_of(node->outputs[0]), 1);
    weft_value *slope =
        wf_apply_formula(graph, wf_formula_of(node), WEFT_VALUES(one, node->inputs[1]));
    context->outputs[0] = weft_mul(graph, node->inputs[0], slope);
}

weft_status wf_fuse_elementwise(weft_rewrite_context *context) {
    static const struct {
        weft_rewrite rewrite;
        void (*attempt)(weft_rewrite_context *context);
    } rules[] = {{WEFT_REWRITE_RECOGNITION, take_in_number},
                 {WEFT_REWRITE_RECOGNITION, wf_recognise_in_plan},
                 {WEFT_REWRITE_COMMON_SUBEXPRESSIONS, share_slope},
                 {WEFT_REWRITE_EPILOGUES, wf_fuse_into_matmul},
                 {WEFT_REWRITE_EPILOGUES, wf_fuse_into_conv},
                 {WEFT_REWRITE_EPILOGUES, wf_fuse_into_ring_conv}};
    for (size_t i = 0; i < WF_LENGTH(rules) && !context->outputs[0]; i++)
        if (wf_rewrite_enabled(context, rules[i].rewrite))
            rules[i].attempt(context);
    return !context->outputs[0] && wf_is_fusible_function(context->node)
               ? wf_lengthen_chain(context)
               : WEFT_OK;
}

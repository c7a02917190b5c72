#include "graph/loops/gates.h"

#include "graph/batching/rules.h"
#include "graph/node.h"
#include "graph/structural.h"

/* The inputs of `either`. A gate has the same condition, and then WF_GATED. */
enum { CONDITION, IF_TRUE, IF_FALSE };

typedef struct gate_attributes {
    int64_t when;
} gate_attributes;

static bool opens_when(const void *attributes) {
    return ((const gate_attributes *)attributes)->when != 0;
}

static weft_status check_condition(const weft_infer_context *context) {
    const weft_value *condition = context->inputs[CONDITION];
    context->node->uses[CONDITION] |= WF_USE_DECIDES_SHAPE;
    if (wf_dtype_of(condition) == WEFT_BOOL && wf_rank_of(condition) == 0)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_ARGUMENT, "the condition must be a bool scalar");
}

static weft_status vmap_side(weft_batch_context *context) {
    if (wf_batch_inputs_except(context, 1 << CONDITION))
        return wf_vmap_apply(context, context->attributes);
    return wf_fail(WEFT_ERROR_UNSUPPORTED, "this branch is chosen when a plan is compiled, so "
                                           "weft_vmap cannot let each sample choose its side");
}

/* ---- gate ---- */

static weft_status infer_gate(weft_infer_context *context) {
    const weft_value *x = context->inputs[WF_GATED];
    WF_TRY(check_condition(context));
    return weft_infer_output(context, 0, wf_dtype_of(x), *wf_shape_of(x));
}

static weft_status gate_gradient(weft_gradient_context *context) {
    weft_value *open = context->upstream[0];
    weft_value *closed = weft_zeros_like(context->graph, context->inputs[WF_GATED]);
    const bool when = opens_when(context->attributes);
    context->gradients[WF_GATED] = wf_either(context->graph, context->inputs[CONDITION],
                                             when ? open : closed, when ? closed : open);
    return WEFT_OK;
}

const weft_op wf_gate_op = {.name = "gate",
                            WF_ONE_OUTPUT_FROM(2),
                            .attributes = WF_ATTRIBUTES(gate_attributes, when),
                            .infer_shape = infer_gate,
                            .batch = vmap_side,
                            .gradient = gate_gradient};

weft_value *wf_gate(weft_graph *graph, weft_value *x, weft_value *condition, bool when) {
    return wf_apply(graph, &wf_gate_op, WEFT_VALUES(condition, x), &(gate_attributes){when}, NULL);
}

/* ---- either ---- */

static weft_status infer_either(weft_infer_context *context) {
    const weft_value *a = context->inputs[IF_TRUE], *b = context->inputs[IF_FALSE];
    WF_TRY(check_condition(context));
    a = a ? a : b;
    b = b ? b : a;
    if (!a)
        return wf_fail(WEFT_ERROR_ARGUMENT, "it needs a value from at least one side");
    if (wf_dtype_of(a) != wf_dtype_of(b) || wf_rank_of(a) != wf_rank_of(b))
        return wf_fail(wf_dtype_of(a) != wf_dtype_of(b) ? WEFT_ERROR_DTYPE : WEFT_ERROR_SHAPE,
                       "one side gives %s %s, and the other %s %s", weft_dtype_name(wf_dtype_of(a)),
                       WF_SHAPE_TEXT(wf_shape_of(a)), weft_dtype_name(wf_dtype_of(b)),
                       WF_SHAPE_TEXT(wf_shape_of(b)));
    weft_shape shape = *wf_shape_of(a);
    for (int64_t axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] != wf_length_of(b, axis))
            shape.dims[axis] = WEFT_ANY;
    return weft_infer_output(context, 0, wf_dtype_of(a), shape);
}

/* The identity gives back the lengths that only that side knows. */
static weft_status either_gradient(weft_gradient_context *context) {
    weft_graph *graph = context->graph;
    for (int i = IF_TRUE; i <= IF_FALSE; i++)
        if (context->wanted[i])
            context->gradients[i] = wf_identity(
                graph,
                wf_gate(graph, context->upstream[0], context->inputs[CONDITION], i == IF_TRUE),
                context->inputs[i]);
    return WEFT_OK;
}

const weft_op wf_either_op = {.name = "either",
                              .min_inputs = 1,
                              .max_inputs = 3,
                              .output_count = 1,
                              .infer_shape = infer_either,
                              .batch = vmap_side,
                              .gradient = either_gradient};

weft_value *wf_either(weft_graph *graph, weft_value *condition, weft_value *if_true,
                      weft_value *if_false) {
    return wf_apply(graph, &wf_either_op, WEFT_VALUES(condition, if_true, if_false), NULL, NULL);
}

/* ---- Binding ---- */

bool wf_is_behind_closed_gate(const wf_node *source, weft_value *const *inputs) {
    const int needed = source->op == &wf_either_op ? IF_TRUE : source->input_count;
    for (int i = 0; i < needed; i++)
        if (source->inputs[i] && !inputs[i])
            return true;
    return false;
}

weft_status wf_fail_not_taken(const wf_node *source) {
    wf_set_error(WEFT_ERROR_ARGUMENT,
                 "it lies in a side of a branch that these inputs do not take");
    return wf_fail_at(source);
}

weft_status wf_settle(const wf_node *source, weft_value *const *inputs, weft_value **output) {
    weft_tensor condition;
    if (wf_read_elements(inputs[CONDITION], &condition))
        return wf_fail_at(source);
    const bool is_true = wf_load_integer(condition.data, WEFT_BOOL, 0) != 0;
    if (source->op == &wf_gate_op) {
        *output = is_true == opens_when(source->attributes) ? inputs[WF_GATED] : NULL;
        return WEFT_OK;
    }
    const int taken = is_true ? IF_TRUE : IF_FALSE;
    *output = inputs[taken];
    if (source->inputs[taken])
        return WEFT_OK;
    wf_set_error(WEFT_ERROR_SHAPE,
                 "these inputs make the condition %s, but that side's shapes do not fit the model",
                 is_true ? "true" : "false");
    return wf_fail_at(source);
}

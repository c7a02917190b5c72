/* The ops "state", the value that a run starts from, and "state_next", which replaces it. */
#include "ops/state/state.h"

#include <inttypes.h>
#include <string.h>

#include <weft/elementwise.h>
#include <weft/state.h>

#include "graph/loops/body.h"
#include "graph/names.h"
#include "ops/layout/layout.h"
#include "ops/registry.h"

/* ---- What every kind of state shares ---- */

/* State advances once in a run, so it cannot belong to a body, which runs any number of times. */
static weft_status check_outside_loops(const weft_infer_context *context) {
    bool is_inside = context->node->graph->open_loop;
    for (int i = 0; !context->bound && i < context->input_count; i++)
        is_inside |= context->inputs[i] && wf_body_of(context->inputs[i]);
    if (is_inside)
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "a plan's state cannot be declared or advanced in the body of a loop or "
                       "branch: do that outside, and pass it through the loop as a carry");
    return WEFT_OK;
}

weft_value *wf_declare_state(weft_graph *graph, weft_value *state, const char *name) {
    /* A plan knows its state by the user's node, which a rewrite's nodes do not have. */
    if (state && graph->owner)
        return wf_graph_fail(graph, WEFT_ERROR_UNSUPPORTED,
                             "a callback of op %s cannot declare state: give it to the op as an "
                             "input",
                             graph->owner->op->name);
    return state && name ? weft_name(graph, state, name) : state;
}

const char *wf_state_name(weft_graph *graph, const char *name) {
    if (weft_graph_status(graph) || !graph->sharing)
        return name;
    const char *full = wf_full_name(graph, name);
    if (!full)
        wf_graph_failed(graph);
    return weft_find(graph, full) ? NULL : name;
}

weft_status wf_infer_state(weft_infer_context *context, int output, weft_dtype dtype,
                           weft_shape shape) {
    WF_TRY(check_outside_loops(context));
    WF_TRY(weft_infer_output(context, output, dtype, shape));
    wf_infer_persistent(context, output);
    return WEFT_OK;
}

/* ---- state ---- */

typedef struct state_attributes {
    int64_t dtype;
    weft_ints shape;
} state_attributes;

static weft_status infer_state(weft_infer_context *context) {
    const state_attributes *a = context->attributes;
    const weft_value *like = context->inputs[0];
    WF_TRY(wf_check_ints(&a->shape, "the shape", WEFT_MAX_RANK, WEFT_ANY));
    if (a->dtype != (int32_t)a->dtype)
        return wf_fail(WEFT_ERROR_DTYPE, "dtype %" PRId64 " is unknown", a->dtype);
    weft_shape shape = {.rank = a->shape.count};
    for (int64_t axis = 0; axis < shape.rank; axis++) {
        const int64_t length = a->shape.items[axis];
        if (length == WEFT_ANY && axis >= wf_rank_of(like))
            return wf_fail(WEFT_ERROR_SHAPE,
                           "axis %" PRId64 " is WEFT_ANY, so `like` must be a value with that axis",
                           axis);
        shape.dims[axis] = length == WEFT_ANY ? wf_length_of(like, axis) : length;
    }
    wf_infer_like(context, 0);
    return wf_infer_state(context, WF_STATE_ELEMENTS, (weft_dtype)a->dtype, shape);
}

static const weft_op state_op = {.name = "state",
                                 .max_inputs = 1,
                                 .output_count = 1,
                                 .flags = WF_OP_STATE | WF_OP_STORED,
                                 .attributes = WF_ATTRIBUTES(state_attributes, dtype, shape),
                                 .infer_shape = infer_state};

weft_value *weft_state(weft_graph *graph, const char *name, weft_dtype dtype, weft_shape shape,
                       weft_value *like) {
    if (weft_graph_status(graph))
        return NULL;
    if (wf_check_shape(&shape))
        return wf_builder_failed(graph, "state");
    state_attributes attributes = {dtype, {.count = shape.rank}};
    memcpy(attributes.shape.items, shape.dims, (size_t)shape.rank * sizeof *shape.dims);
    weft_value *state = wf_apply(graph, &state_op, WEFT_VALUES(like), &attributes, NULL);
    return wf_declare_state(graph, state, name);
}

/* ---- state_next ---- */

enum { STATE, NEXT };

/* In the user's graph this also links the state to the node, whether it is built or loaded. */
static weft_status infer_next(weft_infer_context *context) {
    const weft_value *state = context->inputs[STATE];
    wf_node *declaration = state->node;
    WF_TRY(check_outside_loops(context));
    if (declaration->op != &state_op)
        return wf_fail(WEFT_ERROR_ARGUMENT, "%s is not a value that weft_state gave",
                       wf_node_label(declaration).text);
    if (wf_check_operand("the next value", context->inputs[NEXT], wf_dtype_of(state),
                         *wf_shape_of(state)))
        return wf_fail_within("state %s", wf_node_label(declaration).text);
    if (declaration->next_state)
        return wf_fail(WEFT_ERROR_ARGUMENT, "%s has its next value already",
                       wf_node_label(declaration).text);
    if (!context->bound)
        WF_TRY(WF_SET_UNDOABLY(declaration->graph, declaration->next_state, context->node));
    weft_infer_use(context, STATE, WEFT_USE_UPDATE);
    return wf_infer_update(context);
}

static weft_status keep_next(weft_rewrite_context *context) {
    const weft_values inputs = {context->inputs, (size_t)context->input_count};
    context->outputs[0] = wf_apply_as_is(context->graph, context->node->op, inputs, NULL, NULL);
    return wf_rewrite_keep(context, context->outputs[0]);
}

/* state = next. A plan gives this node a copy of any state that it reads, so they never overlap. */
static weft_status compute_next(weft_compute_context *context) {
    const weft_tensor *state = context->inputs[STATE];
    memcpy(state->data, context->inputs[NEXT]->data, (size_t)wf_tensor_bytes(state));
    return WEFT_OK;
}

static const weft_op next_op = {.name = "state_next",
                                WF_ONE_OUTPUT_FROM(2),
                                .flags = WF_OP_ADVANCES_STATE | WF_OP_STORED | WF_OP_ONE_FLOAT_TYPE,
                                .infer_shape = infer_next,
                                .compute = compute_next,
                                .specialize = keep_next};

weft_status weft_state_next(weft_graph *graph, weft_value *state, weft_value *next) {
    if (!wf_graph_accepts(graph, state, "the state of state_next") ||
        !wf_graph_accepts(graph, next, "the next value of state_next"))
        return weft_graph_status(graph);
    if (graph->precision && wf_is_float(wf_dtype_of(state)) && wf_is_float(wf_dtype_of(next)))
        next = weft_cast(graph, next, wf_dtype_of(state));
    wf_apply(graph, &next_op, WEFT_VALUES(state, next), NULL, NULL);
    return weft_graph_status(graph);
}

const weft_op *const wf_state_ops[] = {&state_op, &next_op, NULL};

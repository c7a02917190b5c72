/* The "tail" of a loss is the scalar arithmetic that ends it: the nodes that lead to the loss and
 * whose inputs each hold one number, such as the division in sum / count.
 *
 * This file builds the tail a second time, and passes each value that enters it through a "gate":
 * where(weight == 0, stop_gradient(x), x). A gate leaves x as it is. Its gradient chooses between
 * zero and the incoming gradient, without multiplying, so it stops even a NaN. */
#include "nn/gated_loss.h"

#include <weft/autodiff.h>
#include <weft/elementwise.h>

#include "graph/state.h"
#include "graph/subgraph.h"

enum { MAX_TAIL_INPUTS = 3 };

typedef struct value_state {
    bool feeds_tail;  /* it is the loss, or a node of the tail reads it */
    weft_value *copy; /* its counterpart in the new tail: the rebuilt value, or its gate */
} value_state;

typedef struct tail {
    wf_subgraph ancestors; /* of the loss */
    value_state *states;   /* one for each value of `ancestors` */
} tail;

static value_state *state_of(const tail *t, const weft_value *value) {
    return &t->states[wf_value_number(&t->ancestors, value)];
}

static bool is_in_tail(const tail *t, const wf_node *node) {
    if (node->leaf || node->op->output_count != 1 || node->input_count > MAX_TAIL_INPUTS ||
        (node->op->flags & (WEFT_OP_RANDOM | WEFT_OP_SIDE_EFFECTS | WF_OP_STATE)))
        return false;
    for (int i = 0; i < node->input_count; i++)
        if (!node->inputs[i] || wf_count(wf_shape_of(node->inputs[i])) != 1 ||
            wf_is_ring_node(node->inputs[i]->node))
            return false;
    return node->outputs[0] && state_of(t, node->outputs[0])->feeds_tail;
}

static weft_value *gated(weft_graph *g, weft_value *x, weft_value *is_closed) {
    return wf_is_float(wf_dtype_of(x)) ? weft_where(g, is_closed, weft_stop_gradient(g, x), x) : x;
}

static void build_again(weft_graph *g, const tail *t, const wf_node *node, weft_value *is_closed) {
    weft_value *inputs[MAX_TAIL_INPUTS] = {0};
    for (int i = 0; i < node->input_count; i++) {
        value_state *state = state_of(t, node->inputs[i]);
        if (!state->copy)
            state->copy = gated(g, node->inputs[i], is_closed);
        inputs[i] = state->copy;
    }
    state_of(t, node->outputs[0])->copy = wf_apply(
        g, node->op, (weft_values){inputs, (size_t)node->input_count}, node->attributes, NULL);
}

/* Finds the tail by walking back from the loss, and then rebuilds it in the forward order. */
static weft_value *gate_tail(weft_graph *g, const tail *t, weft_value *loss, weft_value *weight) {
    weft_value *is_closed = weft_equal(g, weight, weft_scalar(g, wf_dtype_of(weight), 0));
    state_of(t, loss)->feeds_tail = true;
    for (size_t at = t->ancestors.node_count; at-- > 0;) {
        const wf_node *node = t->ancestors.nodes[at];
        for (int i = 0; i < node->input_count && is_in_tail(t, node); i++)
            state_of(t, node->inputs[i])->feeds_tail = true;
    }
    for (size_t at = 0; at < t->ancestors.node_count; at++)
        if (is_in_tail(t, t->ancestors.nodes[at]))
            build_again(g, t, t->ancestors.nodes[at], is_closed);
    weft_value *copy = state_of(t, loss)->copy;
    return copy ? copy : loss;
}

weft_value *wf_gate_loss(weft_graph *g, weft_value *loss, weft_value *weight) {
    if (weft_graph_status(g) || loss->node->graph != g)
        return loss; /* The next builder reports the error. */
    wf_region scratch = {.allocator = &g->allocator};
    tail t = {0};
    if (wf_find_ancestors(g, WEFT_VALUES(loss), 0, &scratch, &t.ancestors) == WEFT_OK)
        t.states = wf_region_allocate(&scratch, t.ancestors.value_count, sizeof *t.states);
    weft_value *result = t.states ? gate_tail(g, &t, loss, weight) : wf_graph_failed(g);
    wf_region_release(&scratch);
    return result;
}

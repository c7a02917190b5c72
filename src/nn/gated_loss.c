/* The loss's tail, the nodes that lead to it from single numbers alone, is built a second time
 * behind gates. A gate's gradient selects, so it stops a NaN that no product could. */
#include "nn/gated_loss.h"

#include <weft/autodiff.h>
#include <weft/elementwise.h>

#include "graph/op.h"

enum { MAX_TAIL_INPUTS = 3 };

typedef struct value_state {
    bool feeds_tail;
    weft_value *copy; /* built again, or gated */
} value_state;

static bool is_in_tail(const value_state *states, const wf_node *node) {
    if (node->leaf || node->op->output_count != 1 || node->input_count > MAX_TAIL_INPUTS ||
        (node->op->flags & (WEFT_OP_RANDOM | WEFT_OP_SIDE_EFFECTS)))
        return false;
    for (int i = 0; i < node->input_count; i++)
        if (!node->inputs[i] || wf_count(wf_shape_of(node->inputs[i])) != 1)
            return false;
    return node->outputs[0] && states[node->outputs[0]->id].feeds_tail;
}

static weft_value *gated(weft_graph *g, weft_value *x, weft_value *is_closed) {
    return wf_is_float(wf_dtype_of(x)) ? weft_where(g, is_closed, weft_stop_gradient(g, x), x) : x;
}

static void build_again(weft_graph *g, value_state *states, const wf_node *node,
                        weft_value *is_closed) {
    weft_value *inputs[MAX_TAIL_INPUTS] = {0};
    for (int i = 0; i < node->input_count; i++) {
        value_state *state = &states[node->inputs[i]->id];
        if (!state->copy)
            state->copy = gated(g, node->inputs[i], is_closed);
        inputs[i] = state->copy;
    }
    states[node->outputs[0]->id].copy = wf_apply(
        g, node->op, (weft_values){inputs, (size_t)node->input_count}, node->attributes, NULL);
}

weft_value *wf_gate_loss(weft_graph *g, weft_value *loss, weft_value *weight) {
    if (weft_graph_status(g) || loss->node->graph != g)
        return loss; /* for the next builder to refuse */
    value_state *states = wf_allocate_zeroed(&g->allocator, (size_t)g->value_count, sizeof *states);
    if (!states)
        return wf_graph_failed(g);
    weft_value *is_closed = weft_equal(g, weight, weft_scalar(g, wf_dtype_of(weight), 0));
    states[loss->id].feeds_tail = true;
    for (int32_t id = loss->node->id; id >= 0; id--) {
        const wf_node *node = g->nodes.items[id];
        for (int i = 0; i < node->input_count && is_in_tail(states, node); i++)
            states[node->inputs[i]->id].feeds_tail = true;
    }
    for (int32_t id = 0; id <= loss->node->id; id++)
        if (is_in_tail(states, g->nodes.items[id]))
            build_again(g, states, g->nodes.items[id], is_closed);
    weft_value *copy = states[loss->id].copy;
    wf_release(&g->allocator, states);
    return copy ? copy : loss;
}

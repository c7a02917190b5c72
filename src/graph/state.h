/* What the graph and the executor know of the state that a plan carries between runs. The ops are
 * in ops/state.
 *
 * A node with the trait WF_OP_STATE has no kernel. Its outputs are memory of the plan's, which only
 * a node with the trait WF_OP_ADVANCES_STATE writes, in the commit phase of a run. */
#ifndef WF_GRAPH_STATE_H
#define WF_GRAPH_STATE_H

#include "graph/op.h"

/* The outputs of such a node. If it has a position, which is an i64 scalar, then the first axis of
 * its elements is a ring: the oldest row is at that position, and the rows after it wrap round. */
enum { WF_STATE_ELEMENTS, WF_STATE_POSITION };

WF_INLINE bool wf_is_state_node(const wf_node *node) {
    return node->op->flags & WF_OP_STATE;
}

WF_INLINE bool wf_is_ring_node(const wf_node *node) {
    return wf_is_state_node(node) && node->op->output_count > WF_STATE_POSITION;
}

/* What a plan calls the memory of an output that wf_infer_persistent() declared, for the user's
 * node. NULL if there is no memory. */
const char *wf_persistent_name(wf_region *region, const wf_node *source, int output);

/* Whether the node belongs to an update of the executor's variables. */
WF_INLINE bool wf_updates_variables(const wf_node *node) {
    return node->is_commit && !(node->op->flags & WF_OP_ADVANCES_STATE);
}

#endif

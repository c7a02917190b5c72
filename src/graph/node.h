/* The steps of adding a node, for the few builders that need them one at a time. */
#ifndef WF_GRAPH_NODE_H
#define WF_GRAPH_NODE_H

#include "graph/op.h"

/* A node that is not yet part of the graph, with no outputs. */
wf_node *wf_node_new(weft_graph *graph, const weft_op *op, weft_values inputs,
                     const void *attributes);
weft_status wf_node_set_output(wf_node *node, int index, weft_dtype dtype, weft_shape shape);
weft_status wf_node_append(wf_node *node);

/* For rewrite passes: infers a bound node's layout again, after its inputs were replaced by equal
 * values that may lie differently. Its outputs stay the same objects. */
weft_status wf_node_refresh(wf_node *node);
bool wf_has_refreshed_input(const wf_node *node);

bool wf_sets_any_output(const weft_rewrite_context *context);
weft_status wf_check_replacements(const wf_node *node, weft_value *const *replacements);

/* Builds node->op->decompose on `inputs`, and checks the results against the node's outputs. */
weft_status wf_decompose(const wf_node *node, weft_value *const *inputs, weft_value **outputs);

/* The outcome of a callback of `node` that may have built nodes: the graph's error if there is one,
 * or else the callback's, with the node named. `failures` is wf_failure_count() before the call. */
weft_status wf_callback_outcome(const wf_node *node, weft_status returned, uint64_t failures);

WF_INLINE bool wf_is_view_node(const wf_node *node) {
    return node->outputs[0] && node->outputs[0]->base;
}

/* Whether the node needs the elements of that input. */
WF_INLINE bool wf_reads_input(const wf_node *node, int index) {
    return node->inputs[index] && !(node->uses[index] & WEFT_USE_SHAPE_ONLY);
}

/* The bytes that the op's attribute struct spans. */
size_t wf_attribute_bytes(const weft_op *op);

#endif

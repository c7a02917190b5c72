/* Comparing and hashing nodes and graphs by what they compute. */
#ifndef WF_GRAPH_SIGNATURE_H
#define WF_GRAPH_SIGNATURE_H

#include "graph/bind.h"

/* Whether running the node once can stand for running it twice. */
bool wf_is_pure(const wf_node *node);

/* Pure nodes and small constants can merge with an equal one of the same graph. */
bool wf_can_merge(const wf_node *node);
uint64_t wf_hash_computation(const wf_node *node);
bool wf_same_computation(const wf_node *a, const wf_node *b);

/* Continues `hash` with a tensor's dtype and shape. */
uint64_t wf_hash_type(uint64_t hash, const weft_tensor *tensor);

/* Of the ops, attributes, wiring, constants and leaves' names, and of which values are `outputs`.
 * It is the same in any process, whatever else the graph holds. */
weft_status wf_hash_subgraph(const wf_subgraph *subgraph, weft_values outputs,
                             const weft_allocator *allocator, uint64_t *hash);

#endif

/* The part of a graph that some values depend on. Finding it takes time and memory in proportion to
 * that part, however large the rest of the graph is. */
#ifndef WF_GRAPH_SUBGRAPH_H
#define WF_GRAPH_SUBGRAPH_H

#include "graph/graph.h"

typedef struct wf_subgraph {
    const weft_graph *graph;
    const wf_node **nodes; /* inputs always come first */
    size_t node_count;
    int32_t *value_ids; /* of the nodes' outputs, in rising order */
    size_t value_count;
} wf_subgraph;

/* The nodes that `outputs` depend on, if only for a shape, in the graph's order. Nodes with an id
 * below `first_node` are left out. `outputs` may hold NULLs. */
weft_status wf_find_ancestors(const weft_graph *graph, weft_values outputs, int32_t first_node,
                              wf_region *region, wf_subgraph *subgraph);

/* The same from node 0 on, but a node that passes the test is listed without its ancestors. */
typedef bool wf_node_test(const wf_node *node, const void *argument);
weft_status wf_find_ancestors_up_to(const weft_graph *graph, weft_values outputs,
                                    wf_node_test *is_last, const void *argument, wf_region *region,
                                    wf_subgraph *subgraph);

/* All those nodes, and those that advance any state among them, in the order that a plan takes
 * them: an eager one follows its last input. With state, this takes a byte for each node of the
 * graph. */
weft_status wf_find_subgraph(const weft_graph *graph, weft_values outputs, wf_region *region,
                             wf_subgraph *subgraph);

/* Numbers the subgraph's values from 0, for tables of `value_count` entries. Any other value of the
 * graph gets -1. */
int32_t wf_value_number(const wf_subgraph *subgraph, const weft_value *value);

/* Refuses, as weft_assign() describes, an assignment among `nodes` that would undo an earlier
 * update among them. Their graph must not have been through a rewrite pass. */
weft_status wf_check_updates(const wf_node *const *nodes, size_t count,
                             const weft_allocator *allocator);

#endif

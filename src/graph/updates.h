/* Finding updates that would be lost. */
#ifndef WF_GRAPH_UPDATES_H
#define WF_GRAPH_UPDATES_H

#include "graph/graph.h"

/* Refuses, as weft_assign() describes, an assignment among `nodes` that would undo an earlier
 * update among them. Their graph must not have been through a rewrite pass. */
weft_status wf_check_updates(const wf_node *const *nodes, size_t count,
                             const weft_allocator *allocator);

#endif

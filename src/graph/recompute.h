/* Activation recomputation: a rewrite that trades a second forward pass for memory. */
#ifndef WF_GRAPH_RECOMPUTE_H
#define WF_GRAPH_RECOMPUTE_H

#include "graph/bind.h"

/* Comes after wf_optimize(), which would merge the repeated nodes again, and takes the same. */
weft_status wf_recompute(wf_binding *binding, weft_value **results, size_t count);

#endif

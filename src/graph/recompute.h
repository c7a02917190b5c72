/* Activation recomputation: a rewrite that trades a second forward pass for memory. */
#ifndef WF_GRAPH_RECOMPUTE_H
#define WF_GRAPH_RECOMPUTE_H

#include "graph/bind.h"

/* Call it after wf_optimize(), which would merge the repeated nodes again. `results` is as there.
 */
weft_status wf_recompute(wf_binding *binding, weft_value **results, size_t count);

#endif

/* The rewrite driver. A pass goes through a bound graph in order, drops dead nodes, merges equal
 * ones and offers each other one to its op's `fuse`, which may replace it as specialize does. */
#ifndef WF_GRAPH_REWRITE_H
#define WF_GRAPH_REWRITE_H

#include "graph/bind.h"

/* Rewrites until nothing changes, or a few times. `results` may hold NULLs; they and the kept
 * updates are brought up to date. */
weft_status wf_optimize(wf_binding *binding, weft_value **results, size_t count);

/* What a pass does with a live node whose inputs are up to date: it sets every output of the
 * context to replace the node, or none. It may add nodes, which then come before this one. */
typedef weft_status wf_visitor(weft_rewrite_context *context, void *argument);

/* One pass with a visitor of the caller's, and no merging. */
weft_status wf_rewrite_pass(wf_binding *binding, weft_value **results, size_t count,
                            wf_visitor *visit, void *argument);

/* Whether the plan's options leave this rewrite on. For specialize and fuse. */
bool wf_rewrite_enabled(const weft_rewrite_context *context, weft_rewrite rewrite);

/* Whether the device has a kernel for the node of `value`, as a rewrite's result must. */
bool wf_device_computes(const weft_value *value);

/* For fuse, when a new node also gives an earlier value: nodes from here on read `with` instead.
 * The earlier node still runs if `earlier->readers_so_far` counts any node that stays. */
void wf_replace_later_reads(weft_value *earlier, weft_value *with);

#endif

/* The rewrite driver. A pass goes through a bound graph in order, drops dead nodes, merges equal
 * ones and offers each other one to its op's `fuse`, which may replace it as specialize does. */
#ifndef WF_GRAPH_REWRITE_H
#define WF_GRAPH_REWRITE_H

#include "graph/bind.h"

/* Runs a round of passes for each item of `rounds`, which is the sum of the weft_rewrite flags that
 * must wait in that round. The last item is 0. `results` may hold NULLs; they and the kept updates
 * are brought up to date. */
weft_status wf_optimize(wf_binding *binding, const uint64_t *rounds, weft_value **results,
                        size_t count);

/* What a pass does with a live node whose inputs are up to date: it sets every output of the
 * context to replace the node, or none. It may add nodes, which then come before this one. */
typedef weft_status wf_visitor(weft_rewrite_context *context, void *argument);

/* One pass with a visitor of the caller's, and no merging. */
weft_status wf_rewrite_pass(wf_binding *binding, weft_value **results, size_t count,
                            wf_visitor *visit, void *argument);

/* Whether the plan's options leave this rewrite on, and its round has come. */
bool wf_rewrite_enabled(const weft_rewrite_context *context, weft_rewrite rewrite);

/* For fuse: whether no kind of rewrite is still waiting for its round. */
bool wf_is_last_round(const weft_rewrite_context *context);

/* Whether the device has a kernel for the node of `value`, as a rewrite's result must. */
bool wf_device_computes(const weft_value *value);

/* Adds a node as wf_apply_as_is() does. False if the device has no kernel for it: nothing then
 * reads what was added, so it never runs. */
bool wf_apply_fused(weft_graph *graph, const weft_op *op, weft_values inputs,
                    const void *attributes, weft_value **outputs);

/* For fuse, when a new node also gives another value: nodes from here on read `with` instead.
 * The other value's node still runs if `value->readers_so_far` counts any node that stays. */
void wf_replace_later_reads(weft_value *value, weft_value *with);

/* For fuse to look ahead: the node still to come that alone reads `value`, or NULL. */
const wf_node *wf_sole_reader(const weft_value *value);

/* Of such a reader's two inputs, the one that is not `value`: NULL if it is yet to be computed. */
weft_value *wf_other_operand(const wf_node *reader, const weft_value *value);

/* Activation recomputation, which trades a second forward pass for memory. Call it after
 * wf_optimize(), which would merge the repeated nodes again. `results` is as there. */
weft_status wf_recompute(wf_binding *binding, weft_value **results, size_t count);

#endif

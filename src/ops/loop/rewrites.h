/* The rewrites of loops, which docs/rewrites.md describes. As in ops/fusion.h, a function that
 * takes a rewrite context replaces its node if it can, and failures are left in the graph. */
#ifndef WF_OPS_LOOP_REWRITES_H
#define WF_OPS_LOOP_REWRITES_H

#include "graph/rewrite.h"
#include "ops/loop/loop.h"

/* ---- all_trips.c ---- */

/* For a product in a loop: computes it for all trips at once, before the loop. */
void wf_hoist_product(weft_rewrite_context *context);

/* For loop_stacked and loop_sum: compute their value for all trips at once, after the loop. */
void wf_sink_stacked(weft_rewrite_context *context);
void wf_sink_sum(weft_rewrite_context *context);

/* ---- copy.c ---- */

/* An outer value, captured if need be so that its readers stay in any loop round this one. */
weft_value *wf_beside_loop(const wf_body *body, weft_value *value);

/* What a value of `body` is in `target`, a loop that is to compute the same trips. Its nodes are
 * built again there, each at most once. `enter` gives the copy of a carry or a slice. */
typedef struct wf_body_copy {
    const wf_body *body, *target;
    weft_value *(*enter)(const struct wf_body_copy *copy, const wf_node *entry);
} wf_body_copy;

weft_value *wf_copy_from_body(const wf_body_copy *copy, weft_value *value);

/* For a result of a loop that makes just one trip: replaces it by that trip, written out. */
void wf_write_out_single_trip(weft_rewrite_context *context);

/* ---- replay.c ---- */

/* For a slice, under the option `recompute`: has a forward loop's stack replaced by replays. */
weft_status wf_replay_stack(weft_rewrite_context *context);

#endif

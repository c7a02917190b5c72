/* Loops, as the graph sees them. A loop is not a graph of its own. It is a few nodes among the
 * others, and its body is whatever is computed from them:
 *
 *     first ----> carry --+                      +--> end --> final ------>
 *     sequence -> slice --+--> ordinary nodes ---+--> stacked, sum ------->
 *     outer values -------+
 *
 * So saving, binding and every rewrite treat a body like the rest of the graph. The `begin` node
 * gives an empty token, which names the loop to its carries, slices and end. The `end` node gives
 * another, which names it to its results. A branch is two loops of at most one trip.
 *
 * Invariants:
 *
 * 1. An ordinary node is in the innermost loop that any of its inputs is in. In a bound graph only
 *    the inputs whose elements it reads count. The loops of its inputs all enclose that one.
 * 2. Only a loop's results carry values out of it. So no update is in a loop, apart from one that
 *    binding is about to move out with its op's `leave_loop`.
 * 3. In the user's graph, only results are added to a loop after its end. No loop can thus depend
 *    on its own results.
 * 4. A rewrite may add nodes to a loop at any time, if they do not depend on its results.
 * 5. After wf_order_loops(), a loop's nodes are those from its `begin` to its `last`, and no
 *    others. */
#ifndef WF_GRAPH_LOOPS_BODY_H
#define WF_GRAPH_LOOPS_BODY_H

#include "graph/bind.h"

typedef struct wf_body {
    struct wf_body *outer; /* or NULL */
    int32_t depth;         /* 1 if it is in no other loop */
    wf_node *begin, *end;  /* `end` is NULL while the body is open */
    const wf_node *last;
    int64_t most_trips; /* set by the end; it may be WEFT_ANY in the user's graph */
    bool is_reversed;
    bool has_side_effects; /* a node in it, or in an inner loop, cannot be computed twice */

    /* Under the option `recompute`, a backward loop may hold a replay: a copy of the forward loop,
     * which runs `stretch` of its trips whenever the backward loop comes to another such stretch.
     * Its results last until the backward loop's end. */
    struct wf_body *replay;         /* of the backward loop */
    const struct wf_body *replayed; /* of the replay: the forward loop */
    int64_t stretch;                /* of the replay; 0 in any other loop */

    /* During a run: the most trips that the loop makes this time, and the place in the sequences
     * that this trip has. */
    int64_t trips, row;
} wf_body;

/* The inputs of `begin`, both optional. The count is a number of trips that only a run knows. A
 * reversed loop that has one starts at row count - 1. */
enum { WF_BEGIN_OUTER_TOKEN, WF_BEGIN_COUNT };

/* The inputs of `end`. The sequence only gives its length. Each carry is followed by its next
 * value. */
enum { WF_END_TOKEN, WF_END_CONDITION, WF_END_SEQUENCE, WF_END_CARRIES };

/* The first inputs of a loop's other nodes. */
enum { WF_LOOP_VALUE, WF_LOOP_TOKEN };

WF_INLINE wf_loop_role wf_loop_role_of(const wf_node *node) {
    return node->op->internals ? node->op->internals->loop_role : WF_NO_LOOP_ROLE;
}

/* The innermost loop that the value is in, or NULL. */
WF_INLINE wf_body *wf_body_of(const weft_value *value) {
    return value->node->outputs_body;
}

/* Whether `inner` is `outer` or lies in it. NULL stands for the whole graph. */
bool wf_encloses(const wf_body *outer, const wf_body *inner);

/* For a loop that has ended: whether it may make fewer than its most trips. */
WF_INLINE bool wf_may_stop_early(const wf_body *body) {
    return body->begin->inputs[WF_BEGIN_COUNT] || body->end->inputs[WF_END_CONDITION];
}

/* Set a node's loop, and check the invariants above. The first is for nodes with a loop role, and
 * comes before infer_shape. The second is for all others, and comes after it. */
weft_status wf_place_loop_node(wf_node *node);
weft_status wf_place_ordinary_node(wf_node *node);

/* Refuses a value that is in a loop. `what` names it: "an output of a plan". */
weft_status wf_check_outside_loops(const weft_value *value, const char *what);

/* Once the loop has ended in a bound graph: refuses a slice of a sequence of another length. */
weft_status wf_check_slice_length(const wf_node *slice);

/* The error for an update of a variable in a body. */
weft_status wf_fail_update_in_loop(void);

/* The last step before a bound graph's nodes are selected: see invariant 5. In each loop the nodes
 * that its condition needs come first. `results` is as for wf_optimize(). */
weft_status wf_order_loops(wf_binding *binding, weft_value **results, size_t count);

#endif

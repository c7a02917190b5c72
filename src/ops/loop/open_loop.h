/* A loop while its body is being built. */
#ifndef WF_OPS_LOOP_OPEN_LOOP_H
#define WF_OPS_LOOP_OPEN_LOOP_H

#include <weft/control.h>

#include "ops/loop/loop.h"

typedef struct wf_carried {
    weft_value *carry, *next;
    const weft_value *forward_carry; /* whose gradient this one holds, or NULL */
    struct wf_carried *earlier;
} wf_carried;

/* An attempt may begin and fail inside a body, so these fields change by WF_SET_UNDOABLY(). */
struct weft_loop {
    weft_graph *graph;
    wf_body *body;
    weft_loop *outer;    /* the loop that was open when this one began, or NULL */
    wf_carried *carries; /* the newest first */
    int32_t carry_count;
    weft_value *sequence, *condition; /* for the end; NULL if it has none */
    weft_value *random_state;         /* see wf_random_state_of_trip() */
    /* For a loop that computes gradients: the loop whose trips it goes back through. A node that is
     * given a value of that loop reads what the value was in the matching trip. */
    const wf_body *forward;
    int32_t copying_depth; /* of forward nodes that are being built again here */
};

/* Begins a loop, and makes it the graph's open one. `count` may be NULL. */
weft_loop *wf_open_loop(weft_graph *graph, const wf_loop_attributes *attributes, weft_value *count);

/* Lists a carry for the end. `next` may be NULL for now. */
weft_status wf_list_carry(weft_loop *loop, weft_value *carry, weft_value *next);

/* Ends the graph's open loop. */
weft_status wf_close_loop(weft_loop *loop);

/* The value as the open loops can read it: see `forward` above. NULL stays NULL. */
weft_value *wf_recall(weft_graph *graph, weft_value *value);

/* For a first value or a sequence. C builds an argument after the begin, so one such as
 * weft_zeros_like(g, x) is in the body. If it is the same in every trip, this builds it again
 * outside. Any other value is returned as it is. */
weft_value *wf_before_begin(weft_loop *loop, weft_value *value);

/* Begins a loop that makes the trips of `forward`, which has ended, and can read its values. */
weft_loop *wf_open_recalling_loop(weft_graph *graph, const wf_body *forward, bool reverse);

WF_INLINE bool wf_is_loop_result(const wf_node *node) {
    return wf_loop_role_of(node) == WF_LOOP_FINAL || wf_loop_role_of(node) == WF_LOOP_COLLECTOR;
}

/* The tangent rule of a loop's end, which gives all of the loop's results theirs. */
weft_status wf_loop_tangents(weft_tangent_context *context);

struct wf_sweep;

/* Builds the loop that runs backwards, and gives the loop's inputs their gradients. */
weft_status wf_differentiate_loop(struct wf_sweep *sweep, const wf_node *end);

#endif

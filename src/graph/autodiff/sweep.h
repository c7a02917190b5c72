/* One reverse-mode differentiation in progress. sweep.c has its invariants. */
#ifndef WF_GRAPH_AUTODIFF_SWEEP_H
#define WF_GRAPH_AUTODIFF_SWEEP_H

#include "graph/loops/body.h"
#include "graph/subgraph.h"

/* The covered nodes of one loop, or those that are in none. An inner loop is listed by its end. */
typedef struct wf_swept_node {
    const wf_node *node;
    struct wf_swept_node *older;
} wf_swept_node;

/* An outer value that has received a gradient inside the loop that is being swept. */
typedef struct wf_captured {
    weft_value *value;
    /* Until wf_leave_body(), the gradient that it had before. Then its gradient in one trip. */
    weft_value *gradient;
    const wf_body *earlier_body; /* its state's `gradient_body` before */
    struct wf_captured *next;
} wf_captured;

typedef struct wf_swept_loop {
    const wf_body *body;
    wf_swept_node *nodes; /* the newest first; the loop's results are among them */
    wf_captured *captured;
    struct wf_swept_loop *outer; /* while it is being swept */
} wf_swept_loop;

typedef struct wf_swept_value {
    bool depends;
    bool is_reached;  /* the outputs' gradients can reach it; set only in a graph with loops */
    bool is_endpoint; /* a source or an output of the sweep */
    bool is_operand;  /* of the pattern that is being differentiated */
    int32_t readers;  /* how many inputs of the covered nodes read its elements */
    weft_value *gradient;
    const wf_body *gradient_body; /* the loop that has captured it, or NULL */
    const weft_value *next;       /* of a carry */
    wf_swept_loop *loop;          /* of the token that a loop's end gives */
} wf_swept_value;

/* A sweep covers what the outputs depend on, from the oldest source on: nothing older can depend
 * on a source. */
typedef struct wf_sweep {
    weft_graph *graph;
    wf_region region;
    wf_subgraph covered;
    wf_swept_value *values; /* by their numbers in `covered` */
    wf_swept_loop *loop;    /* the innermost that is being swept, or NULL */
} wf_sweep;

/* NULL for a value that the sweep does not cover. */
wf_swept_value *wf_swept(const wf_sweep *s, const weft_value *value);

/* NULL unless the value also depends on a source. */
wf_swept_value *wf_dependent(const wf_sweep *s, const weft_value *value);

/* Whether a gradient flows to this input of the node. */
bool wf_is_wanted(const wf_sweep *s, const wf_node *node, int input);

/* Adds a term, which may be NULL, to the value's gradient if it needs one. */
void wf_add_gradient(wf_sweep *s, const weft_value *value, weft_value *gradient);

/* Gives the node's inputs their terms. A loop's end does so for the whole loop. */
weft_status wf_sweep_node(wf_sweep *s, const wf_node *node);

/* ---- Loops ---- */

/* The oldest node that the sweep must cover so that each covered loop is whole. */
int32_t wf_first_node_of_loops(const wf_sweep *s, int32_t first_node);

/* At a loop's end, marks the carries whose next values depend on a source. Returns the oldest that
 * was not marked before, from which the marking must go on, or NULL. */
const wf_node *wf_mark_dependent_carries(const wf_sweep *s, const wf_node *end);

/* Sweeps a graph that has loops. The outputs already have their gradients. */
weft_status wf_sweep_with_loops(wf_sweep *s, weft_values outputs, weft_values sources);

/* Between these two, an outer value collects its gradient of one trip apart from any other. */
void wf_enter_body(wf_sweep *s, wf_swept_loop *loop);
void wf_leave_body(wf_sweep *s);

/* Call it before the gradient of a dependent value is read or changed. */
void wf_capture_if_outer(wf_sweep *s, const weft_value *value);

/* Sweeps the ordinary nodes and the inner loops of the loop that was entered. */
weft_status wf_sweep_body(wf_sweep *s);

#endif

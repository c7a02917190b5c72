/* One differentiation in progress. sweep.c has the invariants of reverse mode, and forward.c those
 * that forward mode adds. */
#ifndef WF_GRAPH_AUTODIFF_SWEEP_H
#define WF_GRAPH_AUTODIFF_SWEEP_H

#include "graph/loops/body.h"
#include "graph/subgraph.h"

/* The covered nodes of one loop, or those that are in none. An inner loop is listed by its end. */
typedef struct wf_swept_node {
    const wf_node *node;
    struct wf_swept_node *older, *newer;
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
    wf_swept_node *oldest;
    wf_captured *captured;
    struct wf_swept_loop *outer; /* while it is being swept */
} wf_swept_loop;

typedef struct wf_swept_value {
    bool depends;
    bool is_reached;  /* the outputs' derivatives need its own; set by wf_list_loops() */
    bool is_endpoint; /* a source or an output of the sweep */
    bool is_operand;  /* of the pattern that is being differentiated */
    int32_t readers;  /* how many inputs of the covered nodes read its elements */
    weft_value *gradient;
    const wf_body *gradient_body; /* the loop that has captured it, or NULL */
    const weft_value *next;       /* of a carry */
    wf_swept_loop *loop;          /* of the token that a loop's end gives */
    weft_value *tangent;
    weft_value *copy; /* what computes the same in the loop that carries its tangent, or NULL */
} wf_swept_value;

/* A sweep covers what the outputs depend on, from the oldest source on: nothing older can depend
 * on a source. */
typedef struct wf_sweep {
    weft_graph *graph;
    wf_region region;
    wf_subgraph covered;
    wf_swept_value *values; /* by their numbers in `covered` */
    wf_swept_loop *loop;    /* the innermost that is being swept, or NULL */
    bool copies_values;     /* forward mode is in a loop that computes the body's values again */
    bool must_be_quick;     /* see wf_quick_jvp() */
} wf_sweep;

/* Finds what the sweep covers, and which of that depends on the sources. Any may be NULL. */
weft_status wf_begin_sweep(wf_sweep *s, weft_values outputs, weft_values sources);

/* A whole reverse sweep. Any of the values may be NULL, and NULL stands for a gradient of zeros. */
weft_status wf_differentiate(weft_graph *graph, weft_values outputs, weft_value *const *upstream,
                             weft_values sources, weft_value **gradients);

/* Calls the op's `gradient`, and checks what it gives. */
weft_status wf_call_gradient(weft_gradient_context *context);

/* Refuses a derivative that differs from its value in type or shape. `what` is "gradient of input"
 * or "tangent of output". One from a user's op is wrapped, to be checked again once it is bound. */
weft_status wf_check_derivative(const wf_node *node, const char *what, int index, weft_value *value,
                                weft_value **derivative);

/* Decomposes the node on stand-ins for the `wanted` inputs. `stand_ins` receives an array of those,
 * with NULL for the other inputs. They are the sources of an inner sweep. */
weft_status wf_decompose_on_stand_ins(wf_sweep *s, const wf_node *node, weft_value *const *inputs,
                                      const bool *wanted, weft_value ***stand_ins,
                                      weft_value **outputs);

/* ---- For the public builders ---- */

/* Refuses values that are not floats of this graph. `what` names one: "a source of a gradient". */
weft_status wf_check_differentiable(weft_graph *graph, weft_values values, const char *what);

/* Wraps each of `given` so that a run fails unless it has the type and shape of its `like`.
 * Messages name the `scope`. Returns NULL on failure. */
weft_value **wf_require_alike(weft_graph *graph, weft_values given, weft_values like,
                              const char *scope);

/* Makes a failed status the graph's, and every derivative NULL. Otherwise, if asked, it gives zeros
 * to the values that got none. */
weft_status wf_finish_derivatives(weft_graph *graph, weft_status status, weft_values values,
                                  weft_value **derivatives, bool gives_zeros);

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

/* Marks what the outputs' derivatives reach, and lists each loop's nodes. `outside` receives those
 * that are in no loop. */
weft_status wf_list_loops(wf_sweep *s, weft_values outputs, weft_values sources,
                          wf_swept_loop *outside);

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

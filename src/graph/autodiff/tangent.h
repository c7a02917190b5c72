/* Forward mode: the context of an op's tangent rule, and the steps of a forward sweep. */
#ifndef WF_GRAPH_AUTODIFF_TANGENT_H
#define WF_GRAPH_AUTODIFF_TANGENT_H

#include <weft/tangent.h>

#include "graph/op.h"

struct wf_sweep;

struct weft_tangent_context {
    weft_graph *graph;
    const wf_node *node;
    const void *attributes;
    int input_count;
    /* In a loop these may be copies of the node's own. */
    weft_value *const *inputs;
    weft_value *outputs[WF_MAX_OUTPUTS];
    weft_value *const *incoming;          /* per input: its tangent, or NULL; at least one is set */
    bool needed[WF_MAX_OUTPUTS];          /* at least one is */
    weft_value *tangents[WF_MAX_OUTPUTS]; /* to fill; a built-in op may leave NULL for zeros */
    struct wf_sweep *sweep;               /* a loop's end gets only this and the node */
};

/* Fills the needed tangents: by the op's rule, by its traits, or from its gradient. */
weft_status wf_build_tangents(weft_tangent_context *context);

/* The rule of an op that passes its upstream gradient to every input as it is. */
weft_status wf_add_incoming(weft_tangent_context *context);

/* The sum of two tangents, either of which may be NULL. */
weft_value *wf_add_tangents(weft_graph *graph, weft_value *a, weft_value *b);

/* A whole forward sweep. Any of the values may be NULL, and NULL stands for a tangent of zeros. */
weft_status wf_sweep_forwards(weft_graph *graph, weft_values outputs, weft_values sources,
                              weft_value *const *directions, bool must_be_quick,
                              weft_value **tangents);

/* ---- For the rule of a loop's end ---- */

/* Gives the node's outputs their tangents, and first their copies if the sweep makes any. */
weft_status wf_forward_node(struct wf_sweep *sweep, const wf_node *node);

/* The value's copy if it has one, and otherwise the value. NULL stays NULL. */
weft_value *wf_copy_or_value(const struct wf_sweep *sweep, weft_value *value);

/* NULL for zeros. */
weft_value *wf_tangent_of(const struct wf_sweep *sweep, const weft_value *value);

/* Whether the value depends on a source, and an output's tangent depends on the value's. */
bool wf_needs_tangent(const struct wf_sweep *sweep, const weft_value *value);

/* Adds a term, which may be NULL, to the value's tangent. */
void wf_give_tangent(struct wf_sweep *sweep, const weft_value *value, weft_value *tangent);

#endif

/* Building part of a graph again, with other values in place of some of its own.
 *
 * 1. A node is copied only if it follows from a replaced value. The others are shared.
 * 2. No node can be added to a loop that has ended. So if any node of a loop is copied, all the
 *    nodes of the outermost loop around it are.
 * 3. A state has one next value. So if a node that reads state is copied, all the states are.
 * 4. A copy has its node's attributes, so a random op draws the same numbers as the original.
 * 5. A replacement is asked for right after its value's node has been copied, so it can be built in
 *    the body of a loop. */
#ifndef WF_NN_REBUILD_H
#define WF_NN_REBUILD_H

#include <weft/model.h>

#include "graph/subgraph.h"

typedef struct wf_rebuilt_value {
    void *request; /* not NULL if the value is to be replaced */
    bool is_copied;
    weft_value *copy, *replacement;
} wf_rebuilt_value;

typedef struct wf_rebuild {
    weft_graph *graph;
    wf_region *scratch;
    /* Gives the replacement of `value`, or NULL after a failure. If this is NULL, each request is
     * the replacement itself. */
    weft_value *(*replace)(const struct wf_rebuild *r, weft_value *value, void *request);
    const void *context; /* for `replace` */
    /* The copies only try out other elements, as a line search does. They count as part of a
     * gradient, so a norm does not add them to its running statistics. State is shared, and so is a
     * node that reads nothing but the shape of a replaced value. */
    bool is_trial;
    /* For values that are not in `original`: a rebuild that is under way, or NULL. */
    const struct wf_rebuild *outer;
    wf_subgraph original;
    wf_rebuilt_value *values; /* by their numbers in `original` */
    bool copies_states;
} wf_rebuild;

/* Takes the nodes that `outputs` need, from `first_node` on. The caller has set the fields before
 * `original`. */
weft_status wf_begin_rebuild(wf_rebuild *r, weft_values outputs, int32_t first_node);

/* The value's entry, in which to set a request. NULL if the value is not among those taken. */
wf_rebuilt_value *wf_rebuilt(const wf_rebuild *r, const weft_value *value);

weft_status wf_run_rebuild(wf_rebuild *r);

/* What stands for the value so far: its replacement, its copy or itself. NULL stays NULL. */
weft_value *wf_current_value(const wf_rebuild *r, weft_value *value);

/* The same, but not its replacement. */
weft_value *wf_copy_of_value(const wf_rebuild *r, weft_value *value);

/* Builds a node of the same op and attributes on other inputs, with no casts for mixed precision.
 * `outputs` may be NULL. Returns the first output, or NULL after a failure. */
weft_value *wf_apply_like(const wf_node *node, weft_values inputs, weft_value **outputs);

/* ---- Whole models: finetune/replace.c ---- */

/* Checks `given`, reads it into `model`, and begins a rebuild of all that its outputs need. */
weft_status wf_begin_model_rebuild(wf_rebuild *r, const weft_model *given, weft_model *model);

/* Runs the rebuild and moves the names. The graph owns the result. */
weft_status wf_finish_model_rebuild(wf_rebuild *r, const weft_model *model,
                                    const weft_model **result);

#endif

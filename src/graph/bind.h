/* Binding: rebuilding the part of a graph that a plan needs as a private graph, with every
 * dimension known and every op specialized for the mode. The user's graph is only read. */
#ifndef WF_GRAPH_BIND_H
#define WF_GRAPH_BIND_H

#include "graph/op.h"
#include "graph/subgraph.h"

typedef struct wf_binding {
    /* Given by the caller. */
    weft_mode mode;
    const weft_plan_options *options; /* for ops' `specialize` to consult */
    uint64_t disabled_rewrites;       /* by those options, directly or not */
    /* The shape and strides of an input, or of a value that is given in place of its node, as
     * those of earlier stages are. It has no type if it was left out. NULL for any other value. */
    const weft_tensor *(*layout_of)(const void *plan, const weft_value *input);
    /* Sets value->tensor.data to the value's elements, in host memory. */
    weft_status (*evaluate)(void *plan, weft_value *value);
    void *plan;
    /* A node that the device has no kernel for is decomposed, if it can be. */
    bool (*has_kernel)(const void *device, const wf_node *node);
    const void *device;

    /* Filled while binding. */
    weft_graph *graph;
    const wf_subgraph *subgraph;
    weft_value **bound;         /* by the number of the user's value */
    struct wf_kept *kept;       /* updates that ops added, newest first */
    const wf_node *source;      /* the user's node that is being rebuilt */
    int32_t source_states;      /* how many variables its op has added, to name them apart */
    uint64_t deferred_rewrites; /* those that wait for a later round */
    int64_t replaced;           /* how many values rewrites have replaced */
} wf_binding;

/* An update that the plan carries out although it is not among the outputs. */
typedef struct wf_kept {
    weft_value *update;
    struct wf_kept *earlier;
} wf_kept;

/* Sets binding->graph, which the caller frees even after a failure. That graph points to `binding`
 * until the caller, having added what nodes it needs, clears graph->binding. */
weft_status wf_bind(const wf_subgraph *subgraph, const weft_allocator *allocator,
                    wf_binding *binding);

/* What a value of the subgraph has become. */
WF_INLINE weft_value *wf_bound_value(const wf_binding *binding, const weft_value *value) {
    return binding->bound[wf_value_number(binding->subgraph, value)];
}

#endif

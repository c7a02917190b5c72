/* Inputs, constants and variables: the nodes that have no inputs. */
#ifndef WF_GRAPH_LEAF_H
#define WF_GRAPH_LEAF_H

#include "graph/graph.h"

extern const weft_op wf_input_op, wf_constant_op, wf_variable_op;

/* An unnamed leaf, with `leaf` copied as it is. */
weft_value *wf_add_leaf(weft_graph *graph, const weft_op *op, weft_dtype dtype, weft_shape shape,
                        const wf_leaf *leaf);

/* A constant of one element, in a shape whose dimensions are all 1. */
weft_value *wf_single_element(weft_graph *graph, weft_dtype dtype, weft_shape shape, double number);

/* weft_variable(), but WEFT_INIT_COPY may come with no tensor: the variable then has no first
 * value. */
weft_value *wf_variable_to_load(weft_graph *graph, const char *name, weft_role role,
                                weft_dtype dtype, weft_shape shape, weft_initializer initializer);

WF_INLINE bool wf_has_first_value(const weft_value *variable) {
    const weft_initializer *initializer = &variable->node->leaf->initializer;
    return initializer->kind != WEFT_INIT_COPY || initializer->tensor;
}

/* Writes a variable's first value to dense host memory. */
void wf_initialize_variable(const weft_value *variable, uint64_t seed, void *data);

#endif

/* The few ops that autodiff and binding emit themselves. They run on any device. */
#ifndef WF_GRAPH_STRUCTURAL_H
#define WF_GRAPH_STRUCTURAL_H

#include "graph/graph.h"

extern const weft_op wf_identity_op, wf_stop_gradient_op, wf_zeros_like_op, wf_accumulate_op,
    wf_copy_op, wf_assign_op, wf_group_op, wf_after_op, wf_with_gradient_of_op;

/* Takes one gradient twice: as primitives compute it, and as the fused op that was recognised in
 * them does. A plan keeps the second, unless WEFT_REWRITE_RECOGNITION is off. */
extern const weft_op wf_plain_or_fused_op;

/* Refuses two values whose types or shapes differ. In the message, each follows its own words:
 * "expected f32 [2], but got f32 [3]". */
weft_status wf_check_alike(const char *a_is, const weft_value *a, const char *b_is,
                           const weft_value *b);

/* A new value with the elements of x. With `like`, a run fails unless x has its shape. */
weft_value *wf_identity(weft_graph *graph, weft_value *x, weft_value *like);

/* The sum of two gradients of one value. */
weft_value *wf_accumulate(weft_graph *graph, weft_value *a, weft_value *b);

/* x in dense memory of its own. */
weft_value *wf_copy(weft_graph *graph, weft_value *x);

/* wf_check_updates() for one weft_assign(), and the node that updates its variable just before. */
weft_status wf_check_assignment(const wf_node *earlier, const wf_node *assignment,
                                const weft_allocator *allocator);

WF_INLINE bool wf_is_assignment(const wf_node *node) {
    return node->op == &wf_assign_op;
}

#endif

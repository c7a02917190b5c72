/* Branches that are settled when a plan is bound, because their condition follows from constants,
 * shapes or small feeds:
 *
 *     x --+--> gate(c, true) ---> one side -------+--> either(c) -->
 *         +--> gate(c, false) --> the other side -+
 *
 * A gate is open if its condition has the stated value. Binding leaves out a closed gate and all
 * that is computed from it, up to an `either`. So the side that is not taken may have impossible
 * shapes, and the other becomes ordinary nodes that cost no more than if there were no branch.
 *
 * Each op is the gradient of the other. So every value that is to have a gradient must enter a side
 * through a gate, which gives it zeros when it is closed. */
#ifndef WF_GRAPH_LOOPS_GATES_H
#define WF_GRAPH_LOOPS_GATES_H

#include "graph/graph.h"

extern const weft_op wf_gate_op, wf_either_op;

enum { WF_GATED = 1 }; /* the input that a gate passes on */

/* These are builders. `condition` is a bool scalar. */
weft_value *wf_gate(weft_graph *graph, weft_value *x, weft_value *condition, bool when);

/* The two must have one type and rank, and a length on which they differ becomes WEFT_ANY. One may
 * be NULL, and a plan then fails if the condition chooses it. */
weft_value *wf_either(weft_graph *graph, weft_value *condition, weft_value *if_true,
                      weft_value *if_false);

/* For binding, where `inputs` are the node's bound inputs, and NULL for those that were left out.
 * Whether the node must be left out too. */
bool wf_is_behind_closed_gate(const wf_node *source, weft_value *const *inputs);

/* For binding a gate or an either: sets `output` to the input that passes, or to NULL. */
weft_status wf_settle(const wf_node *source, weft_value *const *inputs, weft_value **output);

/* The error for a value that a plan needs, but that was left out. */
weft_status wf_fail_not_taken(const wf_node *source);

#endif

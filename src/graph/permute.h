/* Permuted views, and running an op on its inputs in the order in which their axes lie in memory.
 * That is how a layout that a convolution chose lasts through the ops after it. */
#ifndef WF_GRAPH_PERMUTE_H
#define WF_GRAPH_PERMUTE_H

#include "graph/op.h"

extern const weft_op wf_permute_op;

/* Axis i of the result is axis order[i] of x. NULL stays NULL. */
weft_value *wf_permute(weft_graph *graph, weft_value *x, const weft_ints *order);

/* Undoes wf_permute() with that order. */
weft_value *wf_unpermute(weft_graph *graph, weft_value *x, const weft_ints *order);

/* The view of x that has its axis `from` at `to`, and the others in their order. */
weft_value *wf_move_axis(weft_graph *graph, weft_value *x, int64_t from, int64_t to);

/* Where the order puts `axis`. */
int64_t wf_place_in_order(const weft_ints *order, int64_t axis);

/* 0, 2, 3, ..., 1 */
weft_ints wf_channels_last_order(int64_t rank);

/* Whether the tensor is not dense, but with its axes in that order would be, or would at least gain
 * dense rows. */
bool wf_lies_in_order(const weft_tensor *tensor, const weft_ints *order);

/* For specialize: an order that saves copying inputs of that rank, if the plan allows one. */
bool wf_choose_order(const weft_rewrite_context *context, int64_t rank, weft_ints *order);

/* Likewise, but only for images with channels last. For ops that copy in any case. */
bool wf_choose_channels_last(const weft_rewrite_context *context, weft_ints *order);

/* Replaces the node by one with these attributes between permuted views. Inputs of another rank
 * than the order's stay as they are. */
weft_status wf_rebuild_in_order(weft_rewrite_context *context, const weft_ints *order,
                                const void *attributes);

#endif

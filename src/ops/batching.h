/* The batching rules that a family keeps in a file of their own, and what they share.
 * graph/batching/rules.h has the contract, and the rules that serve many ops. */
#ifndef WF_OPS_BATCHING_H
#define WF_OPS_BATCHING_H

#include "graph/batching/rules.h"

/* An input with the batch merged into an axis of its samples: [B, m, n] becomes [m, B * n] for the
 * axis 1. An absent input gives NULL. */
weft_value *wf_merged_input(const weft_batch_context *context, int input, int64_t axis);

/* Undoes that for y. A sample's part of the axis is as long as `like` is along `like_axis`, which
 * counts from the end so that `like` may be batched or shared. NULL stays NULL. */
weft_value *wf_part_batch(const weft_batch_context *context, weft_value *y, int64_t axis,
                          weft_value *like, int64_t like_axis);

/* For an op whose first axis lists samples already, in all its outputs and in all its inputs but
 * those whose bits are set in `shared`. It sets no output if one of those is batched. */
weft_status wf_vmap_first_axis_except(weft_batch_context *context, uint32_t shared);

/* ---- Rules ---- */

/* The same, with no exceptions. */
weft_status wf_vmap_first_axis(weft_batch_context *context);

weft_status wf_vmap_attention(weft_batch_context *context);
weft_status wf_vmap_class_loss(weft_batch_context *context);
weft_status wf_vmap_conv(weft_batch_context *context);
weft_status wf_vmap_ctc(weft_batch_context *context);
weft_status wf_vmap_gather(weft_batch_context *context);
weft_status wf_vmap_index_add(weft_batch_context *context);
weft_status wf_vmap_index_select(weft_batch_context *context);
weft_status wf_vmap_loop(weft_batch_context *context);
weft_status wf_vmap_matmul(weft_batch_context *context);
weft_status wf_vmap_norm(weft_batch_context *context);
weft_status wf_vmap_norm_backward(weft_batch_context *context);
weft_status wf_vmap_norm_statistics(weft_batch_context *context);
weft_status wf_vmap_rotation(weft_batch_context *context);
weft_status wf_vmap_solve(weft_batch_context *context);

#endif

/* The rewrites that span op families, and what they share. docs/rewrites.md describes them.
 *
 * A function that takes a rewrite context replaces its node if the pattern is there, and otherwise
 * leaves it. Failures are left in the graph. */
#ifndef WF_OPS_FUSION_H
#define WF_OPS_FUSION_H

#include "graph/recogniser.h"
#include "graph/rewrite.h"
#include "ops/elementwise/elementwise.h"

/* ---- fusion.c ---- */

/* Whether the node, which may be NULL, is that elementwise function. */
bool wf_applies(const wf_node *node, wf_function function);

/* Whether the node is elementwise, with operands and a result that are all f32 or all f64. */
bool wf_is_fusible_function(const wf_node *node);

/* Whether the node, which may be NULL, adds two dense values of one shape. */
bool wf_is_plain_sum(const wf_node *node);

/* For add, mul or pow: the same function with a number as its second operand. */
static inline wf_function wf_with_scalar(wf_function function) {
    return function == WF_FN_ADD   ? WF_FN_ADD_SCALAR
           : function == WF_FN_MUL ? WF_FN_MUL_SCALAR
                                   : WF_FN_POW_SCALAR;
}

/* Whether the value is a float constant with one element, which `number` then gets. */
bool wf_read_number(const weft_value *value, double *number);

/* Whether the value is known to be all zeros when the graph is built. */
bool wf_is_zeros(const weft_value *value);

/* A dense vector of the value's elements, if it varies along no axis but its last, which has this
 * length; otherwise NULL. */
weft_value *wf_as_row(weft_graph *graph, weft_value *value, int64_t length);

/* Makes the nodes that this rewrite adds belong to the same user's node as `node`, so that profiles
 * and messages use that name for them. */
void wf_build_for(const wf_node *node);

/* The `fuse` of every elementwise op. */
weft_status wf_fuse_elementwise(weft_rewrite_context *context);

/* ---- elementwise/chain.c ---- */

extern const weft_op wf_elementwise_chain_op;
weft_status wf_lengthen_chain(weft_rewrite_context *context);

/* ---- matmul/fusion.c ---- */

extern const weft_op wf_fused_matmul_op, wf_matmul_pack_op;
weft_status wf_fuse_matmul(weft_rewrite_context *context);
void wf_fuse_into_matmul(weft_rewrite_context *context); /* for an elementwise node */

/* ---- matmul/bias_gradient.c ---- */

weft_status wf_fuse_bias_gradient(weft_rewrite_context *context); /* for a product or a reduction */

/* ---- conv/fusion.c ---- */

extern const weft_op wf_fused_conv_op;
void wf_fuse_into_conv(weft_rewrite_context *context);      /* for an elementwise node */
void wf_fold_norm_into_conv(weft_rewrite_context *context); /* for a norm */

/* ---- state/cpu_conv.c ---- */

void wf_fuse_into_ring_conv(weft_rewrite_context *context); /* for an elementwise node */

/* ---- recognition.c ---- */

/* Builds the fused op that `recogniser->last` ends, and returns its result. NULL if there is none.
 */
weft_value *wf_recognise(const wf_recogniser *recogniser);
void wf_recognise_in_plan(weft_rewrite_context *context); /* for an elementwise node or a product */

#endif

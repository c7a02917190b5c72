/* Every built-in op. A family lists its ops, NULL-terminated, in the file of its name. */
#ifndef WF_OPS_REGISTRY_H
#define WF_OPS_REGISTRY_H

#include <weft/op.h>

extern const weft_op *const wf_attention_ops[];
extern const weft_op *const wf_conv_ops[];
extern const weft_op *const wf_dynamic_ops[];
extern const weft_op *const wf_elementwise_ops[];
extern const weft_op *const wf_indexing_ops[];
extern const weft_op *const wf_layout_ops[];
extern const weft_op *const wf_loss_ops[];
extern const weft_op *const wf_matmul_ops[];
extern const weft_op *const wf_norm_ops[];
extern const weft_op *const wf_optimizer_ops[];
extern const weft_op *const wf_pooling_ops[];
extern const weft_op *const wf_random_ops[];
extern const weft_op *const wf_reduce_ops[];
extern const weft_op *const wf_softmax_ops[];

/* The op at `index`, or NULL past the last. */
const weft_op *wf_builtin_op(size_t index);

/* The op of this name, or NULL. */
const weft_op *wf_find_builtin_op(const char *name);

#endif

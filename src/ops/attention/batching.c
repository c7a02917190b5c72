/* Batching attention and rotation, which take any leading axes as a batch. Their kernels follow
 * strides, so shared queries, keys and values are not copied. */
#include "ops/batching.h"

#include "ops/attention/attention.h"

/* Dropout numbers the weights of the whole node, so only a node for each sample gives all samples
 * the same mask. */
weft_status wf_vmap_attention(weft_batch_context *context) {
    weft_value **inputs = context->inputs;
    if (inputs[WF_ATTENTION_RANDOM_STATE] || wf_is_batched(context, WF_ATTENTION_POSITION))
        return WEFT_OK;
    weft_value *mask =
        wf_raised_input(context, WF_ATTENTION_MASK, wf_sample_rank(context, WF_ATTENTION_QUERY));
    inputs[WF_ATTENTION_MASK] = NULL;
    wf_batch_inputs_except(context, 1 << WF_ATTENTION_POSITION);
    inputs[WF_ATTENTION_MASK] = mask;
    return wf_vmap_apply(context, context->attributes);
}

/* Tables differ where each sample has its own position. They broadcast in the decomposition. */
weft_status wf_vmap_rotation(weft_batch_context *context) {
    return wf_batch_inputs_except(context, 1 << WF_ROTATE_COSINES | 1 << WF_ROTATE_SINES)
               ? wf_vmap_apply(context, context->attributes)
               : wf_vmap_decomposition(context);
}

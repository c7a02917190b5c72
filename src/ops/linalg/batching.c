/* Batching the solvers. */
#include "ops/batching.h"

#include "ops/linalg/linalg.h"

/* With a shared matrix, the samples are more columns of one system. Otherwise the batch is one more
 * axis that broadcasts. */
weft_status wf_vmap_solve(weft_batch_context *context) {
    if (wf_is_batched(context, WF_LINALG_A))
        return wf_vmap_elementwise(context);
    weft_value *b = context->inputs[WF_LINALG_B];
    context->inputs[WF_LINALG_B] =
        wf_merged_input(context, WF_LINALG_B, wf_sample_rank(context, WF_LINALG_B) - 1);
    WF_TRY(wf_vmap_apply(context, context->attributes));
    weft_value *x = context->outputs[0];
    context->outputs[0] = wf_part_batch(context, x, wf_rank_of(x) - 1, b, -1);
    return weft_graph_status(context->graph);
}

/* The gradient of sliding windows as C. */
#include "ops/layout/unfold.h"

#include "generate/template.h"

static void emit_backward(wf_generator *out, const weft_compute_context *context) {
    const wf_overlap overlap = wf_overlap_of(context);
    WF_CALL(out, "overlap_windows", context->inputs[0], context->outputs[0], overlap.rows,
            overlap.columns, overlap.windows, overlap.span, overlap.hop);
}

const wf_template wf_unfold_templates[] = {{"unfold_backward", emit_backward, NULL}, {0}};

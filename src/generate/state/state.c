/* State that is carried between calls. The state itself is a member of the struct. */
#include "ops/state/state.h"

#include "generate/template.h"

static void emit_next(wf_generator *out, const weft_compute_context *context) {
    wf_emit_copy(out, context->inputs[0], context->inputs[1]);
}

static void emit_push(wf_generator *out, const weft_compute_context *context) {
    const weft_tensor *ring = context->inputs[WF_RING], *block = context->inputs[WF_RING_BLOCK];
    if (wf_count(&block->shape) > 0)
        WF_CALL(out, "ring_push", ring, context->inputs[WF_RING_POSITION], block,
                ring->shape.dims[0], block->shape.dims[0], wf_ring_row_elements(ring));
}

static void emit_read(wf_generator *out, const weft_compute_context *context) {
    const wf_ring_read_attributes *a = context->attributes;
    const weft_tensor *ring = context->inputs[WF_RING];
    WF_CALL(out, "ring_read", context->outputs[0], ring, context->inputs[WF_RING_POSITION],
            ring->shape.dims[0], a->runs, a->rows, a->spacing, wf_ring_row_elements(ring));
}

const wf_template wf_state_templates[] = {{"state_next", emit_next, NULL},
                                          {"ring_push", emit_push, NULL},
                                          {"ring_read", emit_read, NULL},
                                          {0}};

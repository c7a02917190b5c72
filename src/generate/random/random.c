/* Dropout and random values as C. */
#include "ops/random/random.h"

#include "base/random_words.h"
#include "generate/template.h"

static void emit_dropout(wf_generator *out, const weft_compute_context *context) {
    const wf_dropout_attributes *a = context->attributes;
    const weft_tensor *y = context->outputs[0];
    const wf_dropout_mask mask = wf_make_dropout_mask(0, a->probability);
    WF_CALL(out, "dropout", context->inputs[WF_RANDOM_STATE], context->inputs[WF_RANDOM_X], y,
            wf_count(&y->shape), a->stream, mask.last_dropped, mask.scale);
}

static void emit_random(wf_generator *out, const weft_compute_context *context) {
    const wf_random_attributes *a = context->attributes;
    const weft_tensor *y = context->outputs[0];
    WF_CALL(out, "random_fill", context->inputs[WF_RANDOM_STATE], y, wf_count(&y->shape), a->stream,
            a->distribution == WEFT_INIT_NORMAL, a->offset, a->scale, a->largest);
}

const wf_template wf_random_templates[] = {
    {"dropout", emit_dropout, NULL}, {"random", emit_random, NULL}, {0}};

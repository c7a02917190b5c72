/* The CTC loss as C. */
#include "ops/loss/ctc.h"

#include "base/narrow.h"
#include "generate/template.h"

/* One i64 vector with each sequence's frames and then each one's labels, whichever were given. */
static const weft_tensor *emit_lengths(wf_generator *out, const weft_compute_context *context,
                                       const wf_ctc *ctc) {
    const weft_tensor *lengths = wf_workspace(out, WEFT_I64, 2 * ctc->batch);
    for (int i = 0; i < 2; i++) {
        const weft_tensor *given = context->inputs[WF_CTC_INPUT_LENGTHS + i];
        const weft_tensor half = wf_narrow(*lengths, 0, i * ctc->batch, ctc->batch);
        if (given)
            wf_emit_copy(out, &half, given);
        else
            wf_emit_fill(out, &half, (double)(i == 0 ? ctc->frames : ctc->labels));
    }
    return lengths;
}

static void emit_ctc(wf_generator *out, const weft_compute_context *context) {
    const wf_ctc ctc = wf_describe_ctc(context);
    const weft_tensor *scores = context->inputs[WF_CTC_SCORES];
    const weft_tensor *targets = context->inputs[WF_CTC_TARGETS];
    const weft_tensor *lengths = emit_lengths(out, context, &ctc);
    const int64_t states = 2 * ctc.labels + 1;
    const weft_tensor *row = wf_workspace(out, WEFT_F64, states);
    const wf_argument sizes =
        WF_LIST_OF(ctc.frames, ctc.batch, ctc.classes, ctc.labels, ctc.options.blank);
    WF_CALL(out, "check_ctc", targets, lengths, sizes);
    if (wf_is_ctc_backward(context->node))
        WF_CALL(out, "ctc_backward", scores, targets, lengths, context->inputs[WF_CTC_UPSTREAM],
                context->outputs[0], row, wf_workspace(out, WEFT_F64, ctc.frames * states), sizes);
    else
        WF_CALL(out, "ctc_loss", scores, targets, lengths, context->outputs[0], row, sizes,
                ctc.options.zero_infinity != 0);
}

const wf_template wf_ctc_templates[] = {
    {"ctc_loss", emit_ctc, NULL}, {"ctc_loss_backward", emit_ctc, NULL}, {0}};

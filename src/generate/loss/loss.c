/* The cross-entropy and the NLL as C. */
#include "ops/loss/loss.h"

#include "generate/template.h"

/* Fills in the loss, and has its labels checked. Returns what the reduction multiplies each
 * sample's loss by. */
static const weft_tensor *emit_check(wf_generator *out, const weft_compute_context *context,
                                     wf_class_loss *loss) {
    const wf_class_loss_attributes *attributes = context->attributes;
    wf_describe_class_loss(context, loss);
    const weft_tensor *scale = wf_workspace(out, loss->dtype, 1);
    WF_CALL(out, "check_labels", context->inputs[WF_LOSS_LABELS], context->inputs[WF_LOSS_WEIGHTS],
            scale, loss->samples, loss->classes, loss->ignore_index,
            attributes->reduction == WEFT_LOSS_MEAN);
    return scale;
}

static bool is_per_sample(const weft_compute_context *context) {
    return ((const wf_class_loss_attributes *)context->attributes)->reduction == WEFT_LOSS_NONE;
}

static void emit_forward(wf_generator *out, const weft_compute_context *context) {
    const weft_tensor *const *in = context->inputs;
    wf_class_loss loss;
    const weft_tensor *scale = emit_check(out, context, &loss);
    const weft_tensor *statistics =
        context->node->op->output_count > 1 ? context->outputs[1] : NULL;
    const weft_tensor *losses =
        is_per_sample(context) ? context->outputs[0] : wf_workspace(out, loss.dtype, loss.samples);
    if (statistics)
        WF_CALL(out, "measure_logits", in[WF_LOSS_SCORES], statistics, loss.samples, loss.classes);
    WF_CALL(out, "class_losses", in[WF_LOSS_SCORES], statistics, in[WF_LOSS_LABELS],
            in[WF_LOSS_WEIGHTS], losses, loss.samples, loss.classes, wf_max(loss.inner, 1),
            loss.ignore_index, loss.smoothing);
    if (!is_per_sample(context))
        WF_CALL(out, "reduce_losses", losses, scale, context->outputs[0], loss.samples);
}

static void emit_cross_entropy_backward(wf_generator *out, const weft_compute_context *context) {
    const weft_tensor *const *in = context->inputs;
    wf_class_loss loss;
    const weft_tensor *scale = emit_check(out, context, &loss);
    WF_CALL(out, "cross_entropy_backward", in[WF_LOSS_SCORES], in[WF_LOSS_STATISTICS],
            in[WF_LOSS_LABELS], in[WF_LOSS_WEIGHTS], in[WF_LOSS_UPSTREAM], scale,
            context->outputs[0], loss.samples, loss.classes, loss.ignore_index, loss.smoothing,
            is_per_sample(context));
}

static void emit_nll_backward(wf_generator *out, const weft_compute_context *context) {
    const weft_tensor *const *in = context->inputs;
    wf_class_loss loss;
    const weft_tensor *scale = emit_check(out, context, &loss);
    WF_CALL(out, "nll_backward", in[WF_LOSS_LABELS], in[WF_LOSS_WEIGHTS], in[WF_LOSS_UPSTREAM],
            scale, context->outputs[0], loss.samples, loss.classes, loss.inner, loss.ignore_index,
            loss.smoothing, is_per_sample(context));
}

const wf_template wf_loss_templates[] = {
    {"cross_entropy", emit_forward, NULL},
    {"nll_loss", emit_forward, NULL},
    {"cross_entropy_backward", emit_cross_entropy_backward, NULL},
    {"nll_loss_backward", emit_nll_backward, NULL},
    {0}};

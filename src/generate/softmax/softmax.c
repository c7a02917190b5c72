/* The softmax ops as C. */
#include "ops/softmax/softmax.h"

#include "generate/template.h"

static void emit_forward(wf_generator *out, const weft_compute_context *context) {
    const wf_softmax s = wf_softmax_of(context, context->node->op != &wf_softmax_op);
    WF_CALL(out, s.logarithmic ? "log_softmax" : "softmax", context->inputs[0], context->outputs[0],
            s.outer, s.length, s.inner);
}

static void emit_backward(wf_generator *out, const weft_compute_context *context) {
    const wf_softmax s = wf_softmax_of(context, context->node->op == &wf_log_softmax_backward_op);
    WF_CALL(out, "softmax_backward", context->inputs[0], context->inputs[1], context->outputs[0],
            s.outer, s.length, s.inner, s.logarithmic);
}

const wf_template wf_softmax_templates[] = {{"softmax", emit_forward, NULL},
                                            {"log_softmax", emit_forward, NULL},
                                            {"softmax_backward", emit_backward, NULL},
                                            {"log_softmax_backward", emit_backward, NULL},
                                            {0}};

/* Quantisation as C. */
#include "ops/quantize/quantize.h"

#include "generate/template.h"

static void emit(wf_generator *out, const weft_compute_context *context) {
    const weft_tensor *const *in = context->inputs, *y = context->outputs[0];
    const wf_scaling s = wf_scaling_of(context->node);
    if (s.count == 0)
        return;
    const int64_t outer = s.count / (s.scales * s.inner);
    if (context->node->op == &wf_quantize_op)
        WF_CALL(out, "quantize", in[WF_QUANTIZE_X], in[WF_QUANTIZE_SCALE],
                in[WF_QUANTIZE_ZERO_POINT], y, outer, s.scales, s.inner,
                (int64_t)wf_least_byte(y->dtype));
    else
        WF_CALL(out, "dequantize", in[WF_QUANTIZE_X], in[WF_QUANTIZE_SCALE],
                in[WF_QUANTIZE_ZERO_POINT], y, outer, s.scales, s.inner);
}

const wf_template wf_quantize_templates[] = {
    {"quantize", emit, NULL}, {"dequantize", emit, NULL}, {0}};

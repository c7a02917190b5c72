/* Fourier transforms and magnitudes as C. */
#include "ops/signal/signal.h"

#include "generate/template.h"

static void emit_lines(wf_generator *out, const weft_compute_context *context) {
    const weft_tensor *const *in = context->inputs, *y = context->outputs[0];
    const wf_fft_lines lines = wf_fft_lines_of(context);
    WF_CALL(out, "fft_lines", in[WF_FFT_X], in[WF_FFT_ROOTS], in[WF_FFT_PLACES], y,
            wf_workspace(out, y->dtype, 2 * lines.length),
            wf_workspace(out, y->dtype, INT64_C(2) * WF_FFT_LARGEST_RADIX), lines.outer,
            lines.length, lines.inner, lines.transposes, lines.scale);
}

static void emit_weigh(wf_generator *out, const weft_compute_context *context) {
    const weft_tensor *x = context->inputs[0], *table = context->inputs[1],
                      *y = context->outputs[0];
    const wf_fft_weigh weigh = wf_fft_weigh_of(context);
    if (weigh.weighing == WF_FFT_MULTIPLY)
        WF_CALL(out, "fft_multiply", x, table, y, weigh.rows, weigh.x_length, weigh.table_length);
    else
        WF_CALL(out, "fft_mirror", x, table, y, weigh.rows, weigh.x_length, weigh.table_length,
                weigh.weighing == WF_FFT_UNPACK, weigh.end_weight);
}

static void emit_magnitude(wf_generator *out, const weft_compute_context *context) {
    WF_CALL(out, "magnitude", context->inputs[0], context->outputs[0],
            wf_magnitude_of(context).count);
}

static void emit_magnitude_backward(wf_generator *out, const weft_compute_context *context) {
    const weft_tensor *const *in = context->inputs;
    WF_CALL(out, "magnitude_backward", in[0], in[1], in[2], context->outputs[0],
            wf_magnitude_of(context).count);
}

const wf_template wf_signal_templates[] = {{"fft_lines", emit_lines, NULL},
                                           {"fft_weigh", emit_weigh, NULL},
                                           {"magnitude", emit_magnitude, NULL},
                                           {"magnitude_backward", emit_magnitude_backward, NULL},
                                           {0}};

/* The descriptors of "fft_lines" and "fft_weigh". Only factor.c builds them and no file can hold
 * them, so their operands need no checks. They appear after differentiation, and so have no
 * gradients. */
#include <math.h>

#include "base/require.h"
#include "ops/signal/cpu.h"
#include "ops/signal/fft.h"

static weft_status infer_lines(weft_infer_context *context) {
    const wf_fft_lines_attributes *a = context->attributes;
    const weft_tensor *x = &context->inputs[WF_FFT_X]->tensor;
    const int64_t outer = x->shape.dims[0], length = x->shape.dims[1], inner = x->shape.dims[2];
    WF_REQUIRE(x->shape.rank == 4 && length >= 1 && length <= WF_FFT_LONGEST_LINE);
    weft_infer_flops(context, 5 * (double)(outer * length * inner) * log2((double)length));
    return weft_infer_output(context, 0, x->dtype,
                             a->transposes ? WEFT_SHAPE(outer, inner, length, 2) : x->shape);
}

static wf_cpu_memory lines_memory(const wf_node *node) {
    const size_t length = (size_t)wf_length_of(node->inputs[WF_FFT_X], 1);
    return (wf_cpu_memory){.scratch_bytes = length * WF_FFT_WIDEST_VECTOR_BYTES};
}

static weft_status compute_lines(weft_compute_context *context) {
    wf_fft_lines lines = wf_fft_lines_of(context);
    wf_signal_kernels_for(context)->lines(context->cpu, &lines);
    return WEFT_OK;
}

const weft_op wf_fft_lines_op = {
    .name = "fft_lines",
    WF_ONE_OUTPUT_FROM(3),
    .attributes = WF_ATTRIBUTES(wf_fft_lines_attributes, transposes, scale),
    .infer_shape = infer_lines,
    .compute = compute_lines,
    .internals = WF_INTERNALS(.cpu_memory = lines_memory),
};

static weft_status infer_weigh(weft_infer_context *context) {
    const wf_fft_weigh_attributes *a = context->attributes;
    const weft_value *x = context->inputs[0];
    const int64_t table_length = wf_length_of(context->inputs[1], 0);
    WF_REQUIRE(wf_length_of(x, 1) >= table_length + (a->weighing == WF_FFT_PACK));
    const int64_t length = table_length + (a->weighing == WF_FFT_UNPACK);
    WF_TRY(
        weft_infer_output(context, 0, wf_dtype_of(x), WEFT_SHAPE(wf_length_of(x, 0), length, 2)));
    if (a->weighing == WF_FFT_MULTIPLY && length == wf_length_of(x, 1))
        weft_infer_in_place(context, 0, 0);
    return WEFT_OK;
}

static weft_status compute_weigh(weft_compute_context *context) {
    wf_fft_weigh weigh = wf_fft_weigh_of(context);
    wf_signal_kernels_for(context)->weigh(context->cpu, &weigh);
    return WEFT_OK;
}

const weft_op wf_fft_weigh_op = {
    .name = "fft_weigh",
    WF_ONE_OUTPUT_FROM(2),
    .attributes = WF_ATTRIBUTES(wf_fft_weigh_attributes, weighing, end_weight),
    .infer_shape = infer_weigh,
    .compute = compute_weigh,
};

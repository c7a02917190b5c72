/* Cuts a tensor into runs for the loops of simd_integers.c. Where the scale varies along the last
 * axis a run is a row, and otherwise it is the elements that share a scale. */
#include "ops/quantize/quantize.h"
#include "ops/quantize/simd.h"

static const uint8_t zeros[256];

static void convert_elements(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    const weft_compute_context *context = argument;
    const weft_tensor *from = context->inputs[WF_QUANTIZE_X], *to = context->outputs[0];
    const weft_tensor *zero_points = context->inputs[WF_QUANTIZE_ZERO_POINT];
    const float *scales = context->inputs[WF_QUANTIZE_SCALE]->data;
    const wf_quantize_kernels *kernels = WF_F64_KERNELS(worker, wf_quantize_kernels);
    const bool quantizes = from->dtype == WEFT_F32;
    const wf_scaling s = wf_scaling_of(context->node);
    const int64_t period = s.inner > 1 ? s.inner : s.scales;
    wf_scaled_run run = {.least = wf_least_byte(quantizes ? to->dtype : from->dtype),
                         .shares_scale = s.inner > 1};
    for (int64_t i = begin; i < end; i += run.count) {
        const int64_t channel = i / s.inner % s.scales;
        run.count = wf_min(period - i % period, end - i);
        if (!zero_points && !run.shares_scale)
            run.count = wf_min(run.count, sizeof zeros);
        run.to = wf_element(to->data, to->dtype, i);
        run.from = wf_element(from->data, from->dtype, i);
        run.scales = scales + channel;
        run.zero_points = zero_points ? (const uint8_t *)zero_points->data + channel : zeros;
        (quantizes ? kernels->quantize : kernels->dequantize)(&run);
    }
}

weft_status wf_compute_quantization(weft_compute_context *context) {
    wf_parallel_for(context->cpu, wf_count(&context->outputs[0]->shape), WF_QUANTIZE_GRAIN,
                    convert_elements, context);
    return WEFT_OK;
}

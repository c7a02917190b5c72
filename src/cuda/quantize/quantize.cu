/* Between f32 and scaled bytes. ops/quantize/quantize.h has the formulas. */
#include "cuda/any_element.cuh"
#include "cuda/launch.cuh"
#include "ops/quantize/quantize.h"

using namespace wf;

WF_KERNEL(quantize_elements, BLOCK, void *q, weft_dtype dtype, const float *x, const float *scales,
          const void *zero_points, wf_scaling s) {
    WF_GRID_LOOP(i, s.count) {
        const int64_t channel = s.scales == 1 ? 0 : i / s.inner % s.scales;
        const float zero_point = load_any<float>(zero_points, dtype, channel);
        store_any(q, dtype, i, saturate(rintf(x[i] / scales[channel]) + zero_point, dtype));
    }
}

WF_KERNEL(dequantize_elements, BLOCK, float *y, const void *q, weft_dtype dtype,
          const float *scales, const void *zero_points, wf_scaling s) {
    WF_GRID_LOOP(i, s.count) {
        const int64_t channel = s.scales == 1 ? 0 : i / s.inner % s.scales;
        const float zero_point = zero_points ? load_any<float>(zero_points, dtype, channel) : 0;
        y[i] = (load_any<float>(q, dtype, i) - zero_point) * scales[channel];
    }
}

static weft_status launch_quantize(weft_compute_context *context) {
    const weft_tensor *const *in = context->inputs, *q = context->outputs[0];
    const wf_scaling s = wf_scaling_of(context->node);
    return launch(context, quantize_elements, grid_for(context, s.count), q->data, q->dtype,
                  elements<float>(in[WF_QUANTIZE_X]), elements<float>(in[WF_QUANTIZE_SCALE]),
                  in[WF_QUANTIZE_ZERO_POINT]->data, s);
}

static weft_status launch_dequantize(weft_compute_context *context) {
    const weft_tensor *const *in = context->inputs, *q = in[WF_QUANTIZE_X];
    const wf_scaling s = wf_scaling_of(context->node);
    return launch(context, dequantize_elements, grid_for(context, s.count),
                  elements<float>(context->outputs[0]), q->data, q->dtype,
                  elements<float>(in[WF_QUANTIZE_SCALE]),
                  elements<uint8_t>(in[WF_QUANTIZE_ZERO_POINT]), s);
}

extern "C" const wf_cuda_kernel wf_cuda_quantize_kernels[] = {
    {"quantize", launch_quantize}, {"dequantize", launch_dequantize}, {}};

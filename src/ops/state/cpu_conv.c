/* The op "ring_conv", which is how the CPU computes a small f32 "stream_conv". It is one step,
 * which copies nothing and can apply an activation, so a block of one sample costs little more than
 * its arithmetic. Only the rewrites here build it, from nodes that were checked. */
#include "ops/elementwise/cpu.h"
#include "ops/fusion.h"
#include "ops/layout/layout.h"
#include "ops/registry.h"
#include "ops/state/conv.h"
#include "ops/state/simd.h"

/* ---- ring_conv_pack, which puts a weight [y_channels, channels, taps] into panels ---- */

static weft_status infer_pack(weft_infer_context *context) {
    const int64_t *dims = wf_shape_of(context->inputs[0])->dims;
    const weft_shape shape =
        WEFT_SHAPE(wf_divide_up(dims[0], WF_RING_PANEL), dims[2], dims[1], WF_RING_PANEL);
    return weft_infer_output(context, 0, WEFT_F32, shape);
}

/* packed[panel, tap, c, i] = weight[panel * WF_RING_PANEL + i, c, tap] */
static weft_status compute_pack(weft_compute_context *context) {
    const int64_t *dims = context->inputs[0]->shape.dims;
    const int64_t y_channels = dims[0], channels = dims[1], taps = dims[2];
    const float *weight = context->inputs[0]->data;
    float *packed = context->outputs[0]->data;
    for (int64_t first = 0; first < y_channels; first += WF_RING_PANEL)
        for (int64_t tap = 0; tap < taps; tap++)
            for (int64_t c = 0; c < channels; c++)
                for (int64_t o = first; o < first + WF_RING_PANEL; o++)
                    *packed++ = o < y_channels ? weight[(o * channels + c) * taps + tap] : 0;
    return WEFT_OK;
}

static const weft_op pack_op = {.name = "ring_conv_pack",
                                WF_ONE_OUTPUT_FROM(1),
                                .flags = WF_OP_PACKS,
                                .infer_shape = infer_pack,
                                .compute = compute_pack};

/* ---- ring_conv, whose block has its channels last and whose weight is packed ---- */

enum { NO_FUNCTION = -1 };

typedef struct ring_conv_attributes {
    int64_t y_channels, dilation;
    int64_t function; /* a wf_function of one operand, to apply to the result */
    double alpha, beta;
} ring_conv_attributes;

static weft_status infer(weft_infer_context *context) {
    const ring_conv_attributes *a = context->attributes;
    const int64_t *x = wf_shape_of(context->inputs[WF_RING_BLOCK])->dims;
    const int64_t *packed = wf_shape_of(context->inputs[WF_STREAM_WEIGHT])->dims;
    const weft_shape y = WEFT_SHAPE(x[0], x[1], a->y_channels);
    weft_infer_flops(context, 2.0 * (double)wf_count(&y) * (double)(packed[1] * packed[2]));
    return weft_infer_output(context, 0, WEFT_F32, y);
}

static weft_status compute(weft_compute_context *context) {
    const ring_conv_attributes *a = context->attributes;
    const weft_tensor *const *inputs = context->inputs;
    const int64_t *x = inputs[WF_RING_BLOCK]->shape.dims;
    const wf_ring_conv_job job = {.y = context->outputs[0]->data,
                                  .x = inputs[WF_RING_BLOCK]->data,
                                  .ring = inputs[WF_RING]->data,
                                  .packed = inputs[WF_STREAM_WEIGHT]->data,
                                  .bias =
                                      inputs[WF_STREAM_BIAS] ? inputs[WF_STREAM_BIAS]->data : NULL,
                                  .position = *(const int64_t *)inputs[WF_RING_POSITION]->data,
                                  .length = inputs[WF_RING]->shape.dims[0],
                                  .batch = x[0],
                                  .rows = x[1],
                                  .channels = x[2],
                                  .y_channels = a->y_channels,
                                  .taps = inputs[WF_STREAM_WEIGHT]->shape.dims[1],
                                  .dilation = a->dilation};
    WF_KERNELS(context->cpu, wf_ring_simd)->convolve(&job);
    if (a->function != NO_FUNCTION)
        wf_cpu_apply_block(context->cpu, &(wf_formula){(wf_function)a->function, a->alpha, a->beta},
                           job.y, job.y, NULL, NULL, job.batch * job.rows * job.y_channels);
    return WEFT_OK;
}

static const weft_op ring_conv_op = {
    .name = "ring_conv",
    .min_inputs = WF_STREAM_BIAS,
    .max_inputs = WF_STREAM_INPUTS,
    .output_count = 1,
    .attributes = WF_ATTRIBUTES(ring_conv_attributes, y_channels, dilation, function, alpha, beta),
    .infer_shape = infer,
    .compute = compute};

const weft_op *const wf_ring_conv_ops[] = {&pack_op, &ring_conv_op, NULL};

/* ---- The rewrites ---- */

/* The general convolution has a higher fixed cost, but uses every thread and blocks for the cache.
 */
static bool is_small(const weft_value *x, const weft_value *weight) {
    enum { FEW_ROWS = 4, FEW_PRODUCTS = 1 << 19 };
    const int64_t rows = wf_length_of(x, 0) * wf_length_of(x, 1);
    return rows <= FEW_ROWS || rows <= FEW_PRODUCTS / wf_count(wf_shape_of(weight));
}

weft_value *wf_ring_conv(const weft_rewrite_context *context, weft_value *x, int64_t dilation) {
    weft_value *const *inputs = context->inputs;
    weft_value *weight = inputs[WF_STREAM_WEIGHT], *packed, *y;
    if (!is_small(x, weight) ||
        !wf_apply_fused(context->graph, &pack_op, WEFT_VALUES(weight), NULL, &packed))
        return NULL;
    const ring_conv_attributes a = {wf_length_of(weight, 0), dilation, .function = NO_FUNCTION};
    const weft_values operands =
        WEFT_VALUES(inputs[WF_RING], inputs[WF_RING_POSITION], x, packed, inputs[WF_STREAM_BIAS]);
    return wf_apply_fused(context->graph, &ring_conv_op, operands, &a, &y) ? y : NULL;
}

/* The function's operand may be the result under another shape, as when one sample is transposed.
 */
void wf_fuse_into_ring_conv(weft_rewrite_context *context) {
    const weft_value *operand = context->inputs[0], *y = wf_root_of(operand);
    if (y->node->op != &ring_conv_op || context->input_count != 1 ||
        !wf_is_fusible_function(context->node) || y->readers != 1 || operand->readers != 1 ||
        !wf_is_dense(&operand->tensor) ||
        wf_count(wf_shape_of(operand)) != wf_count(wf_shape_of(y)))
        return;
    ring_conv_attributes a = *(const ring_conv_attributes *)y->node->attributes;
    if (a.function != NO_FUNCTION)
        return;
    const wf_formula formula = wf_formula_of(context->node);
    a = (ring_conv_attributes){a.y_channels, a.dilation, formula.function, formula.alpha,
                               formula.beta};
    weft_value *fused;
    wf_build_for(y->node);
    if (wf_apply_fused(context->graph, &ring_conv_op,
                       (weft_values){y->node->inputs, WF_STREAM_INPUTS}, &a, &fused))
        context->outputs[0] = weft_reshape(context->graph, fused, *wf_shape_of(operand));
}

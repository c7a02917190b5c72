#include "ops/quantize/dynamic_scale.h"

#include <stdatomic.h>
#include <string.h>

#include <weft/elementwise.h>
#include <weft/quantize.h>
#include <weft/reduce.h>

#include "graph/batching/rules.h"
#include "graph/permute.h"
#include "ops/quantize/simd.h"

static weft_status infer(weft_infer_context *context) {
    const weft_dtype dtype = wf_dtype_of(context->inputs[0]);
    if (dtype != WEFT_F32)
        return wf_fail(WEFT_ERROR_DTYPE, "takes f32, not %s", weft_dtype_name(dtype));
    WF_TRY(weft_infer_output(context, WF_DYNAMIC_SCALE, WEFT_F32, WEFT_SCALAR_SHAPE));
    return weft_infer_output(context, WF_DYNAMIC_ZERO_POINT, WEFT_U8, WEFT_SCALAR_SHAPE);
}

static weft_status decompose(weft_rewrite_context *context) {
    weft_graph *g = context->graph;
    weft_value *x = context->inputs[0];
    weft_value *below = weft_relu(g, weft_neg(g, weft_min(g, x, NULL)));
    weft_value *span = weft_add(g, below, weft_relu(g, weft_max(g, x, NULL)));
    weft_value *scale = weft_div(g, span, weft_scalar(g, WEFT_F32, UINT8_MAX));
    weft_value *is_flat = weft_equal(g, scale, weft_scalar(g, WEFT_F32, 0));
    scale = weft_where(g, is_flat, weft_scalar(g, WEFT_F32, 1), scale);
    context->outputs[WF_DYNAMIC_SCALE] = scale;
    context->outputs[WF_DYNAMIC_ZERO_POINT] =
        weft_quantize(g, below, scale, weft_scalar(g, WEFT_U8, 0), 0);
    return weft_graph_status(g);
}

/* The order of the elements does not matter, so a permuted x need not be copied. */
static weft_status specialize(weft_rewrite_context *context) {
    weft_value *x = context->inputs[0];
    weft_ints order;
    if (wf_choose_order(context, wf_rank_of(x), &order))
        wf_apply_as_is(context->graph, &wf_dynamic_scale_op,
                       WEFT_VALUES(wf_permute(context->graph, x, &order)), NULL, context->outputs);
    return weft_graph_status(context->graph);
}

/* ---- The CPU's kernel ---- */

typedef struct search {
    const float *x;
    _Atomic uint32_t below, above; /* as in wf_reach */
} search;

static void raise_to(_Atomic uint32_t *most, uint32_t bits) {
    uint32_t seen = atomic_load(most);
    while (seen < bits && !atomic_compare_exchange_weak(most, &seen, bits))
        continue;
}

static void search_part(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    search *s = argument;
    const wf_reach reach =
        WF_F64_KERNELS(worker, wf_quantize_kernels)->reach(s->x + begin, end - begin);
    raise_to(&s->below, reach.below);
    raise_to(&s->above, reach.above);
}

static float as_float(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static weft_status compute(weft_compute_context *context) {
    const weft_tensor *x = context->inputs[0];
    search s = {.x = x->data};
    wf_parallel_for(context->cpu, wf_count(&x->shape), WF_QUANTIZE_GRAIN, search_part, &s);
    const float below = as_float(s.below), step = (below + as_float(s.above)) / UINT8_MAX;
    float *scale = context->outputs[WF_DYNAMIC_SCALE]->data;
    *scale = step == 0 ? 1 : step;
    const wf_scaled_run zero_point = {.to = context->outputs[WF_DYNAMIC_ZERO_POINT]->data,
                                      .from = &below,
                                      .scales = scale,
                                      .zero_points = &(const uint8_t){0},
                                      .count = 1};
    WF_F64_KERNELS(context->cpu, wf_quantize_kernels)->quantize(&zero_point);
    return WEFT_OK;
}

const weft_op wf_dynamic_scale_op = {.name = "dynamic_scale",
                                     .min_inputs = 1,
                                     .max_inputs = 1,
                                     .output_count = WF_DYNAMIC_OUTPUTS,
                                     .flags = WF_OP_STORED | WF_OP_NEEDS_F32,
                                     .infer_shape = infer,
                                     .batch = wf_vmap_decomposition,
                                     .compute = compute,
                                     .decompose = decompose,
                                     .specialize = specialize};

const weft_op *const wf_dynamic_scale_ops[] = {&wf_dynamic_scale_op, NULL};

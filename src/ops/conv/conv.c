/* The convolution ops: their gradients, their rewriting for a plan, and their builders. */
#include <string.h>

#include <weft/elementwise.h>
#include <weft/reduce.h>

#include "base/options.h"
#include "graph/bind.h"
#include "graph/leaf.h"
#include "ops/batching.h"
#include "ops/conv/cpu.h"
#include "ops/fusion.h"
#include "ops/integer_product/integer_product.h"
#include "ops/registry.h"
#include "ops/state/conv.h"

static const weft_op half_conv_op;

static wf_conv_pass pass_of(const wf_node *node) {
    if (node->op == &half_conv_op)
        return (wf_conv_pass)((const wf_half_conv_attributes *)node->attributes)->pass;
    if (node->op == &wf_conv_weight_gradient_op)
        return WF_CONV_WEIGHTS;
    return node->op == &wf_conv_transpose_op ? WF_CONV_TRANSPOSE : WF_CONV_FORWARD;
}

static weft_status infer(weft_infer_context *context) {
    return wf_infer_conv(context, pass_of(context->node));
}

/* ---- Gradients ---- */

/* A convolution is linear in each of x and the weights, so L = sum(y * conv(x, weight)) is linear
 * in each of x, y and the weights. The three ops compute dL/dy, dL/dx and dL/dweight. So the
 * gradient of an input is the op that computes that input, with the upstream gradient in the place
 * of this node's result. */
typedef struct triple {
    weft_value *x, *y, *weight;
} triple;

/* Builds the op that computes one of the three from the other two. */
static weft_value *derive(const weft_gradient_context *context, wf_conv_pass pass, triple t) {
    if (pass == WF_CONV_FORWARD)
        return wf_apply(context->graph, &wf_conv_op, WEFT_VALUES(t.x, t.weight, NULL, t.y),
                        context->attributes, NULL);
    if (pass == WF_CONV_TRANSPOSE)
        return wf_apply(context->graph, &wf_conv_transpose_op,
                        WEFT_VALUES(t.y, t.weight, NULL, t.x), context->attributes, NULL);
    return wf_apply(context->graph, &wf_conv_weight_gradient_op, WEFT_VALUES(t.x, t.weight, t.y),
                    context->attributes, NULL);
}

static weft_value *sum_per_channel(weft_graph *graph, weft_value *image,
                                   const wf_window_attributes *window) {
    weft_reduce_options options = WEFT_REDUCE_DEFAULTS;
    for (int64_t axis = 0; axis < window->stride.count + 2; axis++)
        if (axis != wf_channel_axis(window))
            options.axes[options.axis_count++] = axis;
    return weft_sum(graph, image, &options);
}

static weft_status image_gradient(weft_gradient_context *context) {
    weft_value *source = context->inputs[WF_CONV_SOURCE], *upstream = context->upstream[0];
    const bool forward = pass_of(context->node) == WF_CONV_FORWARD;
    const triple t = {forward ? source : upstream, forward ? upstream : source,
                      context->inputs[WF_CONV_WEIGHT]};
    if (context->wanted[WF_CONV_WEIGHT])
        context->gradients[WF_CONV_WEIGHT] = derive(context, WF_CONV_WEIGHTS, t);
    if (context->wanted[WF_CONV_BIAS])
        context->gradients[WF_CONV_BIAS] =
            sum_per_channel(context->graph, upstream, context->attributes);
    if (context->wanted[WF_CONV_SOURCE])
        context->gradients[WF_CONV_SOURCE] =
            derive(context, forward ? WF_CONV_TRANSPOSE : WF_CONV_FORWARD, t);
    return weft_graph_status(context->graph);
}

static weft_status weight_gradient_gradient(weft_gradient_context *context) {
    const triple t = {context->inputs[WF_CONV_SOURCE], context->inputs[WF_CONV_Y],
                      context->upstream[0]};
    if (context->wanted[WF_CONV_SOURCE])
        context->gradients[WF_CONV_SOURCE] = derive(context, WF_CONV_TRANSPOSE, t);
    if (context->wanted[WF_CONV_Y])
        context->gradients[WF_CONV_Y] = derive(context, WF_CONV_FORWARD, t);
    return weft_graph_status(context->graph);
}

/* ---- Specializing: to channels-last, then out of a half type, then to packed weights ---- */

static weft_value *reapply(const weft_rewrite_context *context, weft_value **inputs,
                           const wf_conv_attributes *attributes) {
    return wf_apply(context->graph, context->node->op,
                    (weft_values){inputs, (size_t)context->input_count}, attributes, NULL);
}

static weft_value *in_f32(const weft_rewrite_context *context, weft_value **inputs) {
    static const weft_op *const ops[] = {[WF_CONV_FORWARD] = &wf_conv_op,
                                         [WF_CONV_TRANSPOSE] = &wf_conv_transpose_op,
                                         [WF_CONV_WEIGHTS] = &wf_conv_weight_gradient_op};
    const weft_dtype dtype = wf_dtype_of(inputs[WF_CONV_SOURCE]);
    for (int i = 0; i <= WF_CONV_BIAS; i++)
        inputs[i] = inputs[i] ? weft_cast(context->graph, inputs[i], WEFT_F32) : NULL;
    const weft_op *op = ops[pass_of(context->node)];
    weft_value *result = wf_apply(context->graph, op, (weft_values){inputs, (size_t)op->max_inputs},
                                  context->attributes, NULL);
    return weft_cast(context->graph, result, dtype);
}

static weft_status decompose_half(weft_rewrite_context *context) {
    weft_value *inputs[WF_CONV_INPUTS] = {0};
    memcpy(inputs, context->inputs, (size_t)context->input_count * sizeof *inputs);
    context->outputs[0] = in_f32(context, inputs);
    return weft_graph_status(context->graph);
}

/* Only binding builds this op, and no file holds it, so it is not registered. */
static const weft_op half_conv_op = {
    .name = "half_conv",
    .min_inputs = 2,
    .max_inputs = WF_CONV_INPUTS,
    .output_count = 1,
    .attributes =
        (const weft_attribute[]){WF_CONV_ATTRIBUTES, WF_FIELDS(wf_half_conv_attributes, pass), {0}},
    .infer_shape = infer,
    .decompose = decompose_half};

static weft_value *in_half(const weft_rewrite_context *context, weft_value **inputs) {
    const wf_half_conv_attributes attributes = {*(const wf_conv_attributes *)context->attributes,
                                                pass_of(context->node)};
    return wf_apply(context->graph, &half_conv_op,
                    (weft_values){inputs, (size_t)context->input_count}, &attributes, NULL);
}

static weft_value *with_channels_last(const weft_rewrite_context *context, weft_value **inputs) {
    const bool gives_image = pass_of(context->node) != WF_CONV_WEIGHTS;
    const int other_image = gives_image ? WF_CONV_LIKE : WF_CONV_Y;
    wf_conv_attributes attributes = *(const wf_conv_attributes *)context->attributes;
    attributes.window.channels_last = 1;
    inputs[WF_CONV_SOURCE] = wf_to_channels_last(context->graph, inputs[WF_CONV_SOURCE]);
    inputs[other_image] = wf_to_channels_last(context->graph, inputs[other_image]);
    weft_value *result = reapply(context, inputs, &attributes);
    return gives_image ? wf_to_channels_first(context->graph, result) : result;
}

static weft_value *with_packed_weights(const weft_rewrite_context *context, weft_value **inputs) {
    const wf_conv_attributes *attributes = context->attributes;
    const wf_conv_pass pass = pass_of(context->node);
    const wf_conv conv = wf_conv_of_node(context->node, pass);
    const bool is_served = pass == WF_CONV_FORWARD && context->mode != WEFT_TRAIN &&
                           wf_rewrite_enabled(context, WEFT_REWRITE_CONSTANT_FOLDING) &&
                           wf_root_of(inputs[WF_CONV_WEIGHT])->node->op != &wf_input_op;
    const wf_conv_pack_attributes packing = {attributes->groups, pass,
                                             wf_choose_winograd(&conv, is_served)};
    inputs[WF_CONV_PACKED] = wf_apply(context->graph, &wf_conv_pack_op,
                                      WEFT_VALUES(inputs[WF_CONV_WEIGHT]), &packing, NULL);
    return reapply(context, inputs, attributes);
}

static bool suits_patches(const wf_node *node) {
    const wf_conv conv = wf_conv_of_node(node, pass_of(node));
    return wf_dtype_of(node->outputs[0]) == WEFT_F64 || wf_conv_suits_patches(&conv, pass_of(node));
}

/* The device is asked about a stand-in, so that no node is built in vain. */
bool wf_device_packs_for(const wf_node *conv) {
    const wf_binding *binding = conv->graph->binding;
    wf_node pack = *conv;
    pack.op = &wf_conv_pack_op;
    return binding->has_kernel(binding->device, &pack);
}

static weft_status specialize(weft_rewrite_context *context) {
    const wf_conv_attributes *attributes = context->attributes;
    const weft_dtype dtype = wf_dtype_of(context->inputs[WF_CONV_SOURCE]);
    weft_value *inputs[WF_CONV_INPUTS] = {0};
    memcpy(inputs, context->inputs, (size_t)context->input_count * sizeof *inputs);
    if (attributes->window.stride.count == WEFT_MAX_SPATIAL_AXES)
        context->outputs[0] = wf_is_half(dtype)
                                  ? in_f32(context, inputs)
                                  : wf_conv_by_planes(context, pass_of(context->node));
    else if (!attributes->window.channels_last)
        context->outputs[0] = with_channels_last(context, inputs);
    else if (wf_is_half(dtype))
        context->outputs[0] = in_half(context, inputs);
    else if (pass_of(context->node) != WF_CONV_WEIGHTS && !inputs[WF_CONV_PACKED] &&
             !suits_patches(context->node) && wf_device_packs_for(context->node))
        context->outputs[0] = with_packed_weights(context, inputs);
    return weft_graph_status(context->graph);
}

/* ---- Kernels ---- */

wf_cpu_memory wf_conv_cpu_memory(const wf_node *node) {
    wf_cpu_memory memory = {.scratch_bytes = WF_SCRATCH_BYTES};
    if (node->op == &wf_conv_pack_op)
        return memory;
    const wf_conv conv = wf_cpu_conv_of_node(node, pass_of(node));
    memory.workspace_bytes =
        suits_patches(node)
            ? wf_patches_workspace_bytes(&conv, pass_of(node), wf_dtype_of(node->outputs[0]))
            : wf_conv_workspace_bytes(&conv, pass_of(node));
    return memory;
}

weft_status wf_compute_conv_image(const weft_compute_context *context,
                                  const wf_conv_finish *finish) {
    const wf_conv_pass pass = pass_of(context->node);
    const wf_conv conv = wf_cpu_conv_of_node(context->node, pass);
    const weft_tensor *const *inputs = context->inputs;
    void *source = inputs[WF_CONV_SOURCE]->data, *result = context->outputs[0]->data;
    const void *bias = inputs[WF_CONV_BIAS] ? inputs[WF_CONV_BIAS]->data : NULL;
    const bool forward = pass == WF_CONV_FORWARD;
    if (suits_patches(context->node))
        wf_cpu_conv_by_patches(
            context->cpu, &conv, pass,
            &(wf_conv_tensors){context->outputs[0]->dtype, forward ? source : result,
                               forward ? result : source, inputs[WF_CONV_WEIGHT]->data, bias},
            context->workspace);
    else
        wf_cpu_conv(context->cpu, &conv, pass,
                    &(wf_conv_operands){result, source, inputs[WF_CONV_PACKED]->data, bias, finish},
                    context->workspace);
    return WEFT_OK;
}

static weft_status compute_image(weft_compute_context *context) {
    return wf_compute_conv_image(context, NULL);
}

static weft_status compute_weight(weft_compute_context *context) {
    const weft_tensor *x = context->inputs[WF_CONV_SOURCE], *y = context->inputs[WF_CONV_Y];
    const weft_tensor *weight = context->outputs[0];
    const wf_conv conv = wf_cpu_conv_of_node(context->node, pass_of(context->node));
    if (suits_patches(context->node))
        wf_cpu_conv_by_patches(
            context->cpu, &conv, WF_CONV_WEIGHTS,
            &(wf_conv_tensors){weight->dtype, x->data, y->data, weight->data, NULL},
            context->workspace);
    else
        wf_cpu_conv_weights(context->cpu, &conv, weight->data, x->data, y->data,
                            context->workspace);
    return WEFT_OK;
}

static weft_status compute_pack(weft_compute_context *context) {
    const wf_conv_pack_attributes *attributes = context->attributes;
    const wf_conv conv = wf_conv_of_weight(&context->inputs[0]->shape, attributes);
    wf_cpu_conv_pack(context->cpu, &conv, (wf_conv_pass)attributes->pass, context->outputs[0]->data,
                     context->inputs[0]->data);
    return WEFT_OK;
}

static const weft_attribute conv_fields[] = {WF_CONV_ATTRIBUTES, {0}};

#define CONV_OP(op_name, least, most, traits, gradient_of, kernel)                                 \
    {                                                                                              \
        .name = (op_name), .min_inputs = (least), .max_inputs = (most), .output_count = 1,         \
        .flags = (traits), .attributes = conv_fields, .infer_shape = infer,                        \
        .gradient = (gradient_of), .compute = (kernel), .specialize = specialize,                  \
        .batch = wf_vmap_conv,                                                                     \
        .internals =                                                                               \
            WF_INTERNALS(.cpu_memory = wf_conv_cpu_memory, .fuse = wf_unfold_quantized_conv)       \
    }

const weft_op wf_conv_op = CONV_OP("conv", 2, WF_CONV_INPUTS, WF_OP_RUNS_IN_HALF | WF_OP_BILINEAR,
                                   image_gradient, compute_image);
const weft_op wf_conv_transpose_op =
    CONV_OP("conv_transpose", 2, WF_CONV_INPUTS, WF_OP_RUNS_IN_HALF | WF_OP_BILINEAR,
            image_gradient, compute_image);
const weft_op wf_conv_weight_gradient_op =
    CONV_OP("conv_weight_gradient", 3, 3, 0, weight_gradient_gradient, compute_weight);

const weft_op wf_conv_pack_op = {.name = "conv_pack",
                                 WF_ONE_OUTPUT_FROM(1),
                                 .attributes =
                                     WF_ATTRIBUTES(wf_conv_pack_attributes, groups, pass, winograd),
                                 .flags = WF_OP_PACKS,
                                 .infer_shape = wf_infer_conv_pack,
                                 .compute = compute_pack,
                                 .internals = WF_INTERNALS(.cpu_memory = wf_conv_cpu_memory)};

const weft_op *const wf_conv_ops[] = {
    &wf_conv_op,      &wf_conv_transpose_op, &wf_conv_weight_gradient_op,
    &wf_conv_pack_op, &wf_fused_conv_op,     NULL};

/* ---- Builders ---- */

static weft_value *build(weft_graph *graph, const weft_op *op, weft_value *x, weft_value *weight,
                         weft_value *bias, const weft_conv_options *given) {
    weft_conv_options options = WEFT_CONV_DEFAULTS;
    if (weft_graph_status(graph) || WF_READ_OPTIONS(&options, given))
        return wf_graph_failed(graph);
    if (op == &wf_conv_op && options.padding_rule == WEFT_PADDING_STREAM)
        return wf_stream_conv(graph, NULL, x, weight, bias, &options);
    const int64_t axes = weft_value_shape(x).rank - 2;
    const wf_conv_attributes attributes = {
        {wf_per_axis(axes, options.stride, 0, NULL), wf_per_axis(axes, options.padding, 0, NULL),
         wf_per_axis(axes, options.padding_end, -1, options.padding),
         wf_per_axis(axes, options.dilation, 0, NULL), options.padding_rule,
         options.channels_last != 0},
        wf_per_axis(axes, options.output_padding, 0, NULL),
        options.groups};
    for (int64_t i = 0; op == &wf_conv_op && i < attributes.output_padding.count; i++)
        if (options.output_padding[i] != 0)
            return wf_graph_fail(graph, WEFT_ERROR_ARGUMENT,
                                 "output_padding is for conv_transpose, not conv");
    return wf_apply(graph, op, WEFT_VALUES(x, weight, bias), &attributes, NULL);
}

weft_value *weft_conv(weft_graph *graph, weft_value *x, weft_value *weight, weft_value *bias,
                      const weft_conv_options *options) {
    return build(graph, &wf_conv_op, x, weight, bias, options);
}

weft_value *weft_conv_transpose(weft_graph *graph, weft_value *x, weft_value *weight,
                                weft_value *bias, const weft_conv_options *options) {
    return build(graph, &wf_conv_transpose_op, x, weight, bias, options);
}

/* The pooling ops and their builders. */
#include <inttypes.h>

#include <weft/pooling.h>
#include <weft/reduce.h>

#include "base/options.h"
#include "base/tensor.h"
#include "ops/batching.h"
#include "ops/layout/layout.h"
#include "ops/pooling/cpu.h"
#include "ops/registry.h"

/* Indexed by wf_pooling_kind. */
static const weft_op pooling_ops[WF_POOL_SPREAD + 1];

static wf_pooling_kind kind_of(const wf_node *node) {
    return (wf_pooling_kind)(node->op - pooling_ops);
}

/* ---- Shapes ---- */

static weft_status check_kernel(const wf_pooling_attributes *attributes, const weft_shape *x) {
    const wf_window_attributes *window = &attributes->window;
    const int64_t *kernel = wf_pooling_kernel(attributes, x);
    if (attributes->kernel.count && attributes->kernel.count != window->stride.count)
        return wf_fail(WEFT_ERROR_SHAPE, "the kernel has %" PRId64 " axes, but x is %s",
                       attributes->kernel.count, WF_SHAPE_TEXT(x));
    double taps = 1;
    for (int64_t i = 0; i < window->stride.count; i++) {
        if (attributes->kernel.count == 0 && kernel[i] == WEFT_ANY)
            continue;
        WF_TRY(wf_check_window_number("the kernel's size", kernel[i], 1));
        const int64_t extent = (kernel[i] - 1) * window->dilation.items[i] + 1;
        const int64_t padding = wf_max(window->padding.items[i], window->padding_end.items[i]);
        if (padding >= extent)
            return wf_fail(WEFT_ERROR_ARGUMENT,
                           "a padding of %" PRId64 " would hold a whole window of %" PRId64,
                           padding, extent);
        taps *= (double)kernel[i];
    }
    return taps <= INT32_MAX ? WEFT_OK : wf_fail(WEFT_ERROR_SHAPE, "the window is too large");
}

static weft_status pooled_shape(const wf_pooling_attributes *attributes, const weft_value *x,
                                weft_shape *y) {
    const wf_window_attributes *window = &attributes->window;
    WF_TRY(wf_check_window(window, x));
    WF_TRY(check_kernel(attributes, wf_shape_of(x)));
    *y = *wf_shape_of(x);
    for (int64_t i = 0; i < window->stride.count; i++) {
        int64_t *length = &y->dims[wf_first_spatial_axis(window) + i];
        if (attributes->kernel.count == 0)
            *length = 1;
        else
            WF_TRY(wf_count_windows(window, i, attributes->kernel.items[i], *length,
                                    attributes->ceil_mode && !window->padding_rule, length));
    }
    return WEFT_OK;
}

static weft_status infer(weft_infer_context *context) {
    const wf_pooling_kind kind = kind_of(context->node);
    const bool writes_x = wf_pooling_writes_x(kind);
    const weft_value *x = context->inputs[writes_x ? WF_POOL_LIKE : WF_POOL_SOURCE];
    if (!x)
        return wf_fail(WEFT_ERROR_ARGUMENT, "needs x for its shape");
    if (wf_rank_of(x) > 4) /* the builders make two nodes of a volume */
        return wf_fail(WEFT_ERROR_SHAPE, "a node takes 1 or 2 spatial axes, not %s",
                       WF_SHAPE_TEXT(wf_shape_of(x)));
    weft_shape y;
    WF_TRY(pooled_shape(context->attributes, x, &y));
    if (kind == WF_POOL_PICK || kind == WF_POOL_ROUTE)
        WF_TRY(wf_check_operand("the choices", context->inputs[WF_POOL_CHOICES], WEFT_I32, y));
    if (writes_x) {
        WF_TRY(wf_check_operand("y", context->inputs[WF_POOL_SOURCE], wf_dtype_of(x), y));
        weft_infer_use(context, WF_POOL_LIKE, WEFT_USE_SHAPE_ONLY | WEFT_USE_NO_GRADIENT);
    }
    if (kind == WF_POOL_MAX) {
        WF_TRY(weft_infer_output(context, 1, WEFT_I32, y));
        weft_infer_skippable(context, 1);
    }
    return weft_infer_output(context, 0, wf_dtype_of(x), writes_x ? *wf_shape_of(x) : y);
}

/* ---- Gradients, rewrites and kernels ---- */

/* With its choices fixed each op is linear, so its gradient is its transpose. */
static weft_status gradient(weft_gradient_context *context) {
    static const wf_pooling_kind transposes[] = {[WF_POOL_MAX] = WF_POOL_ROUTE,
                                                 [WF_POOL_PICK] = WF_POOL_ROUTE,
                                                 [WF_POOL_AVERAGE] = WF_POOL_SPREAD,
                                                 [WF_POOL_ROUTE] = WF_POOL_PICK,
                                                 [WF_POOL_SPREAD] = WF_POOL_AVERAGE};
    const wf_pooling_kind kind = kind_of(context->node);
    const weft_op *op = &pooling_ops[transposes[kind]];
    weft_value *inputs[] = {weft_gradient_upstream(context, 0), NULL,
                            context->inputs[WF_POOL_SOURCE]};
    if (kind == WF_POOL_MAX)
        inputs[WF_POOL_CHOICES] = context->outputs[1];
    else if (kind == WF_POOL_PICK || kind == WF_POOL_ROUTE)
        inputs[WF_POOL_CHOICES] = context->inputs[WF_POOL_CHOICES];
    context->gradients[WF_POOL_SOURCE] =
        wf_apply(context->graph, op, (weft_values){inputs, (size_t)op->max_inputs},
                 context->attributes, NULL);
    return weft_graph_status(context->graph);
}

/* The kernels put channels in the lanes of a vector, which a few would leave nearly empty. Every
 * plane is pooled alike, so the images of a batch can count as more channels of one image. */
static bool joins_images(const weft_value *source) {
    enum { FEW_CHANNELS = 4 };
    const int64_t *dims = wf_shape_of(source)->dims;
    return dims[0] > 1 && dims[1] > 1 && dims[1] <= FEW_CHANNELS && wf_is_dense(&source->tensor);
}

static weft_value *with_batch_of(weft_graph *graph, weft_value *x, int64_t images) {
    if (!x || wf_shape_of(x)->dims[0] == images)
        return x;
    weft_shape shape = *wf_shape_of(x);
    shape.dims[1] = shape.dims[0] * shape.dims[1] / images;
    shape.dims[0] = images;
    return weft_reshape(graph, x, shape);
}

static weft_status specialize(weft_rewrite_context *context) {
    wf_pooling_attributes attributes = *(const wf_pooling_attributes *)context->attributes;
    if (attributes.window.channels_last)
        return WEFT_OK;
    attributes.window.channels_last = 1;
    weft_value *inputs[WF_POOL_INPUTS], *outputs[2] = {0};
    const int64_t images = wf_shape_of(context->inputs[WF_POOL_SOURCE])->dims[0];
    const int64_t joined = joins_images(context->inputs[WF_POOL_SOURCE]) ? 1 : images;
    for (int i = 0; i < context->input_count; i++)
        inputs[i] = wf_to_channels_last(context->graph,
                                        with_batch_of(context->graph, context->inputs[i], joined));
    wf_apply(context->graph, context->node->op, (weft_values){inputs, (size_t)context->input_count},
             &attributes, outputs);
    for (int i = 0; i < 2; i++)
        context->outputs[i] =
            with_batch_of(context->graph, wf_to_channels_first(context->graph, outputs[i]), images);
    return weft_graph_status(context->graph);
}

static weft_status compute(weft_compute_context *context) {
    const wf_pooling job = wf_pooling_of(context, kind_of(context->node));
    wf_cpu_pooling(context->cpu, &job);
    return WEFT_OK;
}

static const weft_attribute fields[] = {
    WF_WINDOW_ATTRIBUTES,
    WF_FIELDS(wf_pooling_attributes, kernel, ceil_mode, count_include_pad),
    {0}};

#define POOLING_OP(op_name, inputs, outputs)                                                       \
    {                                                                                              \
        .name = (op_name), .min_inputs = 1, .max_inputs = (inputs), .output_count = (outputs),     \
        .attributes = fields, .infer_shape = infer, .gradient = gradient, .compute = compute,      \
        .batch = wf_vmap_first_axis, .specialize = specialize                                      \
    }

static const weft_op pooling_ops[] = {[WF_POOL_MAX] = POOLING_OP("max_pool", 1, 2),
                                      [WF_POOL_PICK] = POOLING_OP("max_pool_pick", 2, 1),
                                      [WF_POOL_AVERAGE] = POOLING_OP("avg_pool", 1, 1),
                                      [WF_POOL_ROUTE] = POOLING_OP("max_pool_route", 3, 1),
                                      [WF_POOL_SPREAD] = POOLING_OP("avg_pool_spread", 3, 1)};

const weft_op *const wf_pooling_ops[] = {&pooling_ops[WF_POOL_MAX],     &pooling_ops[WF_POOL_PICK],
                                         &pooling_ops[WF_POOL_AVERAGE], &pooling_ops[WF_POOL_ROUTE],
                                         &pooling_ops[WF_POOL_SPREAD],  NULL};

/* ---- Builders ---- */

/* A kernel of rank 0 stands for the whole image. */
static weft_value *apply(weft_graph *graph, wf_pooling_kind kind, weft_value *x,
                         const weft_shape *kernel, const weft_pool_options *options) {
    const int64_t axes = weft_value_shape(x).rank - 2;
    int64_t sizes[WEFT_MAX_SPATIAL_AXES];
    for (int64_t i = 0; i < WEFT_MAX_SPATIAL_AXES; i++)
        sizes[i] = i < kernel->rank ? wf_max(1, kernel->dims[i]) : 1;
    const wf_pooling_attributes attributes = {
        {wf_per_axis(axes, options->stride, 0, sizes), wf_per_axis(axes, options->padding, 0, NULL),
         wf_per_axis(axes, options->padding_end, -1, options->padding),
         wf_per_axis(axes, options->dilation, 0, NULL), options->padding_rule,
         options->channels_last != 0},
        wf_per_axis(kernel->rank, kernel->dims, 0, NULL),
        options->ceil_mode != 0,
        options->count_include_pad != 0};
    if (axes < WEFT_MAX_SPATIAL_AXES)
        return wf_apply(graph, &pooling_ops[kind], WEFT_VALUES(x), &attributes, NULL);
    if (pooled_shape(&attributes, x, &(weft_shape){0}))
        return wf_builder_failed(graph, pooling_ops[kind].name);
    return wf_pool_volume(graph, &pooling_ops[kind], x, &attributes);
}

static weft_value *pool(weft_graph *graph, wf_pooling_kind kind, weft_value *x,
                        const weft_shape *kernel, const weft_pool_options *given) {
    weft_pool_options options = WEFT_POOL_DEFAULTS;
    if (weft_graph_status(graph) || WF_READ_OPTIONS(&options, given))
        return wf_graph_failed(graph);
    if (kernel->rank < 1)
        return wf_graph_fail(graph, WEFT_ERROR_SHAPE,
                             "the kernel of %s needs a size for each spatial axis",
                             pooling_ops[kind].name);
    return apply(graph, kind, x, kernel, &options);
}

weft_value *weft_max_pool(weft_graph *graph, weft_value *x, weft_shape kernel,
                          const weft_pool_options *options) {
    return pool(graph, WF_POOL_MAX, x, &kernel, options);
}

weft_value *weft_avg_pool(weft_graph *graph, weft_value *x, weft_shape kernel,
                          const weft_pool_options *options) {
    return pool(graph, WF_POOL_AVERAGE, x, &kernel, options);
}

static weft_value *global_pool(weft_graph *graph, wf_pooling_kind kind, weft_value *x,
                               const weft_pool_options *given) {
    weft_pool_options options = WEFT_POOL_DEFAULTS, plain = WEFT_POOL_DEFAULTS;
    if (weft_graph_status(graph) || WF_READ_OPTIONS(&options, given))
        return wf_graph_failed(graph);
    plain.channels_last = options.channels_last;
    const int64_t axes = weft_value_shape(x).rank - 2;
    if (kind == WF_POOL_MAX || axes < 1)
        return apply(graph, kind, x, &WEFT_SCALAR_SHAPE, &plain);
    /* A reduction stays accurate over any number of elements. */
    weft_reduce_options spatial = {sizeof spatial, 1, axes, {0}};
    for (int64_t i = 0; i < axes; i++)
        spatial.axes[i] = i + (options.channels_last ? 1 : 2);
    return weft_mean(graph, x, &spatial);
}

weft_value *weft_global_max_pool(weft_graph *graph, weft_value *x,
                                 const weft_pool_options *options) {
    return global_pool(graph, WF_POOL_MAX, x, options);
}

weft_value *weft_global_avg_pool(weft_graph *graph, weft_value *x,
                                 const weft_pool_options *options) {
    return global_pool(graph, WF_POOL_AVERAGE, x, options);
}

/* Convolution layers that own their weight and bias, with PyTorch's names and initialisers. */
#include <inttypes.h>
#include <math.h>

#include <weft/conv.h>
#include <weft/init.h>

#include "base/options.h"
#include "nn/layer.h"
#include "ops/state/conv.h"

/* The weight's shape: [out, in / groups, kernel...], or [in, out / groups, kernel...]. */
static weft_status weight_shape(const weft_shape *x, int64_t out_channels, const weft_shape *kernel,
                                const weft_conv_options *options, bool transposed,
                                weft_shape *weight) {
    WF_TRY(wf_check_shape(kernel));
    if (kernel->rank < 1 || x->rank != kernel->rank + 2 || wf_count(kernel) < 1)
        return wf_fail(WEFT_ERROR_SHAPE,
                       "the kernel %s needs a positive size for each spatial axis of %s",
                       WF_SHAPE_TEXT(kernel), WF_SHAPE_TEXT(x));
    const int64_t in_channels = x->dims[options->channels_last ? x->rank - 1 : 1];
    if (in_channels < 1)
        return wf_fail(WEFT_ERROR_SHAPE, "the channels of %s must be known and positive",
                       WF_SHAPE_TEXT(x));
    if (out_channels < 1)
        return wf_fail(WEFT_ERROR_ARGUMENT, "out_channels must be positive, not %" PRId64,
                       out_channels);
    if (options->groups < 1 || in_channels % options->groups || out_channels % options->groups)
        return wf_fail(WEFT_ERROR_SHAPE,
                       "%" PRId64 " groups do not divide %" PRId64 " and %" PRId64 " channels",
                       options->groups, in_channels, out_channels);
    weight->rank = x->rank;
    weight->dims[0] = transposed ? in_channels : out_channels;
    weight->dims[1] = (transposed ? out_channels : in_channels) / options->groups;
    for (int64_t axis = 0; axis < kernel->rank; axis++)
        weight->dims[axis + 2] = kernel->dims[axis];
    return wf_check_shape(weight);
}

static weft_value *layer(weft_graph *graph, const char *name, weft_value *x, int64_t out_channels,
                         const weft_shape *kernel, const weft_conv_options *given,
                         bool transposed) {
    if (!wf_graph_accepts(graph, x, "x of a convolution layer") || weft_scope_begin(graph, name))
        return NULL;
    weft_conv_options options = WEFT_CONV_DEFAULTS;
    weft_shape shape = {0};
    if (WF_READ_OPTIONS(&options, given) ||
        weight_shape(wf_shape_of(x), out_channels, kernel, &options, transposed, &shape))
        return wf_layer_failed(graph, transposed ? "conv_transpose" : "conv");
    /* PyTorch takes the fan-in from the weight's trailing axes, for the transpose too. */
    const double bound = 1 / sqrt((double)wf_count_between(&shape, 1, shape.rank));
    const weft_initializer uniform = weft_init_uniform(-bound, bound);
    const weft_dtype dtype = wf_master_dtype(x);
    weft_value *weight = weft_parameter(graph, "weight", dtype, shape, uniform);
    weft_value *bias = options.bias
                           ? weft_parameter(graph, "bias", dtype, WEFT_SHAPE(out_channels), uniform)
                           : NULL;
    weft_value *y = NULL;
    if (transposed)
        y = weft_conv_transpose(graph, x, weight, bias, &options);
    else if (options.padding_rule == WEFT_PADDING_STREAM)
        y = wf_stream_conv(graph, wf_state_name(graph, "history"), x, weight, bias, &options);
    else
        y = weft_conv(graph, x, weight, bias, &options);
    return weft_scope_end(graph) ? NULL : y;
}

weft_value *weft_nn_conv(weft_graph *graph, const char *name, weft_value *x, int64_t out_channels,
                         weft_shape kernel, const weft_conv_options *options) {
    return layer(graph, name, x, out_channels, &kernel, options, false);
}

weft_value *weft_nn_conv_transpose(weft_graph *graph, const char *name, weft_value *x,
                                   int64_t out_channels, weft_shape kernel,
                                   const weft_conv_options *options) {
    return layer(graph, name, x, out_channels, &kernel, options, true);
}

/* The linear layer: y = x weight^T + bias, with x [..., inputs], weight [outputs, inputs] and
 * bias [outputs]. As in PyTorch, both start uniform within 1 / sqrt(inputs) of zero. */
#include <inttypes.h>
#include <math.h>

#include <weft/init.h>
#include <weft/matmul.h>
#include <weft/nn.h>

#include "base/options.h"
#include "nn/layer.h"

static weft_status check_layer(const weft_shape *x, int64_t outputs,
                               const weft_linear_options *options) {
    WF_TRY(wf_check_reserved(options->reserved));
    if (x->rank < 1 || x->dims[x->rank - 1] < 1)
        return wf_fail(WEFT_ERROR_SHAPE, "the last dimension of %s must be known and positive",
                       WF_SHAPE_TEXT(x));
    if (outputs < 1)
        return wf_fail(WEFT_ERROR_SHAPE, "the outputs must be positive, not %" PRId64, outputs);
    return WEFT_OK;
}

weft_value *weft_nn_linear(weft_graph *graph, const char *name, weft_value *x, int64_t outputs,
                           const weft_linear_options *given) {
    if (weft_scope_begin(graph, name) || !wf_graph_accepts(graph, x, "x of a linear layer"))
        return NULL;
    weft_linear_options options = WEFT_LINEAR_DEFAULTS;
    const weft_shape *shape = wf_shape_of(x);
    if (WF_READ_OPTIONS(&options, given) || check_layer(shape, outputs, &options))
        return wf_layer_failed(graph, "linear");
    const int64_t inputs = shape->dims[shape->rank - 1];
    const double bound = 1 / sqrt((double)inputs);
    const weft_initializer usual = weft_init_uniform(-bound, bound);
    weft_value *weight =
        weft_parameter(graph, "weight", wf_master_dtype(x), WEFT_SHAPE(outputs, inputs),
                       options.weight_initializer ? *options.weight_initializer : usual);
    weft_value *bias =
        options.bias ? weft_parameter(graph, "bias", wf_master_dtype(x), WEFT_SHAPE(outputs),
                                      options.bias_initializer ? *options.bias_initializer : usual)
                     : NULL;
    weft_value *y = weft_linear(graph, x, weight, bias);
    return weft_scope_end(graph) ? NULL : y;
}

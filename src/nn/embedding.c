/* The embedding layer: y[..., :] = weight[indices[...], :], with weight [vocabulary, width]. */
#include <inttypes.h>

#include <weft/indexing.h>
#include <weft/init.h>
#include <weft/nn.h>

#include "base/options.h"
#include "nn/layer.h"

static weft_status check_table(int64_t vocabulary, int64_t width) {
    if (vocabulary < 1 || width < 1)
        return wf_fail(WEFT_ERROR_SHAPE,
                       "the vocabulary and width must be positive, not %" PRId64 " and %" PRId64,
                       vocabulary, width);
    return WEFT_OK;
}

weft_value *weft_nn_embedding(weft_graph *graph, const char *name, weft_value *indices,
                              int64_t vocabulary, int64_t width,
                              const weft_embedding_options *given) {
    if (weft_scope_begin(graph, name))
        return NULL;
    weft_embedding_options options = WEFT_EMBEDDING_DEFAULTS;
    if (WF_READ_OPTIONS(&options, given) || wf_check_reserved(options.reserved) ||
        check_table(vocabulary, width))
        return wf_layer_failed(graph, "embedding");
    weft_value *table = weft_parameter(
        graph, "weight", options.dtype, WEFT_SHAPE(vocabulary, width),
        options.weight_initializer ? *options.weight_initializer : weft_init_normal(0, 1));
    weft_value *y = weft_embedding(graph, table, indices);
    return weft_scope_end(graph) ? NULL : y;
}

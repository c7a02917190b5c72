/* The embedding layer: y[..., :] = weight[indices[...], :], with weight [vocabulary, width]. */
#include <inttypes.h>

#include <weft/autodiff.h>
#include <weft/elementwise.h>
#include <weft/indexing.h>
#include <weft/init.h>
#include <weft/nn.h>

#include "base/options.h"
#include "nn/layer.h"

static weft_status check_table(int64_t vocabulary, int64_t width, const int64_t *padding) {
    if (vocabulary < 1 || width < 1)
        return wf_fail(WEFT_ERROR_SHAPE,
                       "the vocabulary and width must be positive, not %" PRId64 " and %" PRId64,
                       vocabulary, width);
    if (padding && (*padding < -vocabulary || *padding >= vocabulary))
        return wf_fail(WEFT_ERROR_ARGUMENT,
                       "padding_idx %" PRId64 " is outside the vocabulary of %" PRId64, *padding,
                       vocabulary);
    return WEFT_OK;
}

/* y, but with no gradient where the index is `padding`. */
static weft_value *stop_gradient_at(weft_graph *g, weft_value *y, weft_value *indices,
                                    int64_t padding) {
    weft_value *is_padding =
        weft_equal(g, weft_cast(g, indices, WEFT_I64), weft_scalar(g, WEFT_I64, (double)padding));
    return weft_where(g, weft_unsqueeze(g, is_padding, -1), weft_stop_gradient(g, y), y);
}

weft_value *weft_nn_embedding(weft_graph *graph, const char *name, weft_value *indices,
                              int64_t vocabulary, int64_t width,
                              const weft_embedding_options *given) {
    if (weft_scope_begin(graph, name))
        return NULL;
    weft_embedding_options options = WEFT_EMBEDDING_DEFAULTS;
    if (WF_READ_OPTIONS(&options, given) || wf_check_reserved(options.reserved) ||
        check_table(vocabulary, width, options.padding_idx))
        return wf_layer_failed(graph, "embedding");
    const size_t earlier_variables = graph->variables.count;
    weft_value *table = weft_parameter(
        graph, "weight", options.dtype, WEFT_SHAPE(vocabulary, width),
        options.weight_initializer ? *options.weight_initializer : weft_init_normal(0, 1));
    weft_value *y = weft_embedding(graph, table, indices);
    if (y && options.padding_idx) {
        const int64_t padding = (*options.padding_idx + vocabulary) % vocabulary;
        if (graph->variables.count > earlier_variables) /* A shared table keeps its first value. */
            table->node->leaf->zeroed_row = padding + 1;
        y = stop_gradient_at(graph, y, indices, padding);
    }
    return weft_scope_end(graph) ? NULL : y;
}

/* Mixed precision: the casts that go in front of a node as it is built. They are ordinary nodes, so
 * the gradient of an f32 parameter is f32 again. The op's traits say which casts it gets: see
 * graph/op.h. A user's op has no such traits, and gets f32. */
#include <weft/elementwise.h>
#include <weft/precision.h>

#include "graph/op.h"

/* Two factors and a bias, or queries, keys and values. */
enum { PRODUCT_OPERANDS = 3 };

/* What is not the graph's own is left for wf_apply() to refuse. */
static bool is_convertible(const wf_node *node, int index) {
    const weft_value *input = node->inputs[index];
    return input && input->node->graph == node->graph &&
           wf_compute_dtype(wf_dtype_of(input)) == WEFT_F32;
}

static bool mixes_types(const wf_node *node) {
    const uint32_t only = wf_internals_of(node->op).one_type_inputs;
    weft_dtype seen = WEFT_NO_DTYPE;
    for (int i = 0; i < node->input_count; i++) {
        if (!is_convertible(node, i) || (only && !(only & (1U << i))))
            continue;
        if (seen && seen != wf_dtype_of(node->inputs[i]))
            return true;
        seen = wf_dtype_of(node->inputs[i]);
    }
    return false;
}

static void convert_inputs(wf_node *node) {
    weft_graph *graph = node->graph;
    const uint32_t traits = node->op->flags;
    const bool from_user = traits & WF_OP_FROM_USER, is_product = traits & WF_OP_RUNS_IN_HALF;
    const bool needs_f32 =
        (traits & WF_OP_NEEDS_F32) || ((traits & WF_OP_ONE_FLOAT_TYPE) && mixes_types(node));
    if (!from_user && !is_product && !needs_f32)
        return;
    for (int i = 0; i < node->input_count; i++) {
        /* A user's op may update a variable that it is given. */
        if (!is_convertible(node, i) || (from_user && weft_value_role(node->inputs[i])))
            continue;
        const weft_dtype dtype = is_product && i < PRODUCT_OPERANDS ? graph->precision : WEFT_F32;
        node->inputs[i] = weft_cast(graph, node->inputs[i], dtype);
    }
}

weft_status weft_mixed_precision(weft_graph *graph, weft_dtype dtype) {
    WF_TRY(weft_graph_status(graph));
    if (wf_compute_dtype(dtype) != WEFT_F32) {
        wf_set_error(WEFT_ERROR_DTYPE, "mixed precision takes bf16, f16 or f32, not %s",
                     weft_dtype_name(dtype));
        wf_graph_failed(graph);
        return graph->status;
    }
    graph->precision = dtype;
    graph->has_used_f16 |= dtype == WEFT_F16;
    graph->convert_inputs = convert_inputs;
    return WEFT_OK;
}

/* Mixed precision: the casts that go in front of a node as it is built. They are ordinary nodes, so
 * the gradient of an f32 parameter is f32 again. */
#include <string.h>

#include <weft/elementwise.h>
#include <weft/precision.h>

#include "ops/elementwise/elementwise.h"
#include "ops/norm/norm.h"

/* Two factors and a bias, or queries, keys and values. */
enum { PRODUCT_OPERANDS = 3 };

static const char *const products[] = {"matmul", "conv", "conv_transpose", "attention", NULL};

/* Their results easily leave f16's range, or need more than bf16's eight bits. */
static const char *const always_wide[] = {
    "sum", "mean",       "prod",   "cumsum",     "exp",   "expm1",       "log", "log1p",
    "pow", "pow_scalar", "square", "reciprocal", "rsqrt", "log_softmax", NULL};

/* Beside the elementwise ops, those that need one type for all their floats. */
static const char *const one_type[] = {"concat",      "pad",    "index_add", "scatter",
                                       "scatter_add", "assign", NULL};

static bool is_among(const wf_node *node, const char *const *names) {
    while (*names && strcmp(*names, node->op->name) != 0)
        names++;
    return *names != NULL;
}

/* What is not the graph's own is left for wf_apply() to refuse. */
static bool is_convertible(const wf_node *node, int index) {
    const weft_value *input = node->inputs[index];
    return input && input->node->graph == node->graph &&
           wf_compute_dtype(wf_dtype_of(input)) == WEFT_F32;
}

static bool mixes_types(const wf_node *node) {
    weft_dtype seen = WEFT_NO_DTYPE;
    for (int i = 0; i < node->input_count; i++) {
        if (!is_convertible(node, i))
            continue;
        if (seen && seen != wf_dtype_of(node->inputs[i]))
            return true;
        seen = wf_dtype_of(node->inputs[i]);
    }
    return false;
}

static bool needs_f32(const wf_node *node) {
    if (is_among(node, always_wide))
        return true;
    if (strcmp(node->op->name, "norm") == 0)
        return node->inputs[WF_NORM_ADDEND] && weft_value_dtype(node->inputs[WF_NORM_ADDEND]) !=
                                                   weft_value_dtype(node->inputs[WF_NORM_X]);
    return (wf_is_elementwise(node) || is_among(node, one_type)) && mixes_types(node);
}

static void convert_inputs(wf_node *node) {
    weft_graph *graph = node->graph;
    const bool from_user = node->op->flags & WF_OP_FROM_USER;
    const bool is_product = !from_user && is_among(node, products);
    if (!from_user && !is_product && !needs_f32(node))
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

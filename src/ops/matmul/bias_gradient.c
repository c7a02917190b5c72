/* The op "matmul_and_sum", and the rewrite that makes one. A GPU can sum the rows of dy while it
 * reads them for the weights' gradient, which saves a launch. The CPU has no such kernel. */
#include <weft/layout.h>
#include <weft/reduce.h>

#include "ops/fusion.h"
#include "ops/matmul/fused.h"
#include "ops/matmul/parts.h"
#include "ops/reduce/reduce.h"

/* Only the rewrite below builds the op, from nodes that were checked. */
static weft_status infer(weft_infer_context *context) {
    const wf_matmul_and_sum_attributes *attributes = context->attributes;
    const weft_value *summed = context->inputs[attributes->summed];
    WF_TRY(wf_infer_product(context));
    return weft_infer_output(context, WF_SUM_OF_ROWS, wf_dtype_of(summed),
                             WEFT_SHAPE(wf_length_of(summed, -1)));
}

static weft_status decompose(weft_rewrite_context *context) {
    const wf_matmul_and_sum_attributes *attributes = context->attributes;
    weft_value *const *inputs = context->inputs;
    context->outputs[0] = wf_matmul_as(context->graph, WF_OUTER_SUM, inputs[0], inputs[1]);
    context->outputs[WF_SUM_OF_ROWS] = weft_sum_like(context->graph, inputs[attributes->summed],
                                                     context->node->outputs[WF_SUM_OF_ROWS]);
    return WEFT_OK;
}

static const weft_op matmul_and_sum_op = {
    .name = "matmul_and_sum",
    .min_inputs = 2,
    .max_inputs = 2,
    .output_count = 2,
    .attributes = WF_ATTRIBUTES(wf_matmul_and_sum_attributes, form, summed),
    .infer_shape = infer,
    .decompose = decompose};

/* Whether the node of a sum adds up the rows of `matrix`. */
static bool sums_rows_of(const wf_node *sum, const weft_value *matrix) {
    const weft_value *x = sum->inputs[0];
    const wf_lines lines = wf_reduced_lines(wf_shape_of(x), sum->attributes);
    return wf_root_of(x) == wf_root_of(matrix) && x->offset == matrix->offset &&
           wf_is_dense(&x->tensor) && wf_is_dense(&matrix->tensor) && lines.outer == 1 &&
           lines.inner == wf_length_of(matrix, -1) &&
           wf_count(wf_shape_of(x)) == wf_count(wf_shape_of(matrix)) &&
           wf_dtype_of(sum->outputs[0]) == wf_dtype_of(matrix);
}

static bool is_outer_sum(const wf_node *node) {
    return node->op == &wf_matmul_op && wf_form_of(node->attributes) == WF_OUTER_SUM &&
           !node->inputs[WF_MATMUL_BIAS];
}

/* Whether the value is a sum, or a dense view of all of one that nothing else reads. */
static bool is_sum(const weft_value *value) {
    const weft_value *root = wf_root_of(value);
    return root->node->op == &wf_sum_op && (root == value || root->readers == 1) &&
           wf_is_dense(&value->tensor) &&
           wf_count(wf_shape_of(value)) == wf_count(wf_shape_of(root));
}

/* Builds one node for both values, and has later nodes read from it. False unless the two belong
 * together. */
static bool join(weft_rewrite_context *context, weft_value *product, weft_value *sum) {
    const wf_node *node = product->node;
    if (!is_outer_sum(node) || !is_sum(sum) || node->body != sum->node->body)
        return false;
    const wf_node *reduction = wf_root_of(sum)->node;
    const int summed =
        sums_rows_of(reduction, node->inputs[WF_MATMUL_A]) ? WF_MATMUL_A : WF_MATMUL_B;
    const wf_matmul_and_sum_attributes attributes = {WF_OUTER_SUM, summed};
    weft_value *outputs[2];
    if (!sums_rows_of(reduction, node->inputs[summed]))
        return false;
    wf_build_for(node);
    if (!wf_apply_fused(context->graph, &matmul_and_sum_op, (weft_values){node->inputs, 2},
                        &attributes, outputs))
        return true;
    weft_value *sums = weft_reshape(context->graph, outputs[WF_SUM_OF_ROWS], *wf_shape_of(sum));
    if (!sums)
        return true;
    const bool is_at_product = context->node == node;
    wf_replace_later_reads(is_at_product ? sum : product, is_at_product ? sums : outputs[0]);
    context->outputs[0] = is_at_product ? outputs[0] : sums;
    return true;
}

/* Differentiation builds the two close together, in either order. So the later one searches the
 * last few nodes for a value that is needed, but that no node has read yet. */
weft_status wf_fuse_bias_gradient(weft_rewrite_context *context) {
    enum { NODES_SEARCHED = 16 };
    weft_value *own = context->node->outputs[0];
    const bool is_product = is_outer_sum(context->node);
    if (!(is_product || is_sum(own)) || !wf_rewrite_enabled(context, WEFT_REWRITE_EPILOGUES))
        return WEFT_OK;
    const size_t count = context->graph->nodes.count;
    for (size_t back = 1; back <= count && back <= NODES_SEARCHED; back++) {
        weft_value *other = context->graph->nodes.items[count - back]->outputs[0];
        if (other && other->readers > 0 && !other->readers_so_far && !other->replacement &&
            join(context, is_product ? own : other, is_product ? other : own))
            break;
    }
    return WEFT_OK;
}

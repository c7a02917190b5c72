#include "ops/fusion.h"

#include "graph/structural.h"

bool wf_applies(const wf_node *node, wf_function function) {
    return node && wf_is_elementwise(node) && wf_function_row_of(node)->function == function;
}

bool wf_is_plain_sum(const wf_node *node) {
    if (!node || (node->op != &wf_accumulate_op && !wf_applies(node, WF_FN_ADD)))
        return false;
    const weft_tensor *a = &node->inputs[0]->tensor, *b = &node->inputs[1]->tensor;
    return wf_shapes_equal(&a->shape, &b->shape) && wf_is_dense(a) && wf_is_dense(b);
}

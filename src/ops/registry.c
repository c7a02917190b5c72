#include "ops/registry.h"

#include <string.h>

#include "base/arithmetic.h"

static const weft_op *const *const families[] = {
    wf_attention_ops, wf_conv_ops,   wf_dynamic_ops, wf_elementwise_ops, wf_indexing_ops,
    wf_layout_ops,    wf_loss_ops,   wf_matmul_ops,  wf_norm_ops,        wf_optimizer_ops,
    wf_pooling_ops,   wf_random_ops, wf_reduce_ops,  wf_softmax_ops,
};

const weft_op *wf_builtin_op(size_t index) {
    for (size_t family = 0; family < WF_LENGTH(families); family++)
        for (const weft_op *const *op = families[family]; *op; op++)
            if (index-- == 0)
                return *op;
    return NULL;
}

const weft_op *wf_find_builtin_op(const char *name) {
    for (size_t family = 0; family < WF_LENGTH(families); family++)
        for (const weft_op *const *op = families[family]; *op; op++)
            if (strcmp((*op)->name, name) == 0)
                return *op;
    return NULL;
}

/* What "matmul" shares with its fused form, and with the patterns that look for it. */
#ifndef WF_OPS_MATMUL_PARTS_H
#define WF_OPS_MATMUL_PARTS_H

#include "cpu/gemm.h"
#include "graph/op.h"
#include "ops/matmul/matmul.h"

/* For an op whose attributes and inputs begin as those of "matmul". Output 0 is the product. */
weft_status wf_infer_product(weft_infer_context *context);
wf_product wf_product_of(const weft_compute_context *context);
wf_cpu_memory wf_product_cpu_memory(const wf_node *node);

/* Whether the node, which may be NULL, is a times b, with no bias. */
bool wf_is_plain_product(const wf_node *node);

#endif

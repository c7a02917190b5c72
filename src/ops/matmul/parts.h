/* What "matmul" shares with its fused form, and with the patterns that look for it. */
#ifndef WF_OPS_MATMUL_PARTS_H
#define WF_OPS_MATMUL_PARTS_H

#include "cpu/gemm.h"
#include "graph/op.h"
#include "ops/elementwise/functions.h"
#include "ops/matmul/matmul.h"

/* For an op whose attributes and inputs begin as those of "matmul". Output 0 is the product. */
weft_status wf_infer_product(weft_infer_context *context);
wf_product wf_product_of(const weft_compute_context *context);
wf_cpu_memory wf_product_cpu_memory(const wf_node *node);

/* result = function(product, operand), for dense matrices with `width` columns. */
typedef struct wf_product_epilogue {
    wf_formula formula;
    weft_dtype dtype;
    const char *product, *operand;
    char *result;
    int64_t width;
} wf_product_epilogue;

/* Computes one block of that. Its argument is a wf_product_epilogue. */
wf_gemm_epilogue wf_apply_product_epilogue;

/* What a step of "fused_matmul" does beside the product. All zeros for a plain one. */
typedef struct wf_product_extras {
    bool has_function;
    wf_formula formula;                 /* of the product and `operand` */
    const weft_value *operand, *packed; /* inputs, or NULL */
    const weft_value *product;          /* the output from before the function, if it is needed */
} wf_product_extras;

wf_product_extras wf_product_extras_of(const weft_compute_context *context);

/* The rewrites of factoring.c, for a node of "matmul". */
void wf_factor_product(weft_rewrite_context *context);

/* The rewrite of gram.c, for a node of "matmul" that has no bias and lists its rows. */
extern const weft_op wf_weighted_gram_op;
void wf_find_weighted_gram(weft_rewrite_context *context);

/* Whether the node, which may be NULL, is a times b, with no bias. */
bool wf_is_plain_product(const wf_node *node);

#endif

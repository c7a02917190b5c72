/* What every device needs to know of the products that rewrites make. */
#ifndef WF_OPS_MATMUL_FUSED_H
#define WF_OPS_MATMUL_FUSED_H

#include "ops/elementwise/chain.h"
#include "ops/matmul/matmul.h"

/* "fused_matmul" has the inputs of "matmul", and these. The function's operands are the product
 * and, if it has a second, a dense input of the product's shape. With packed weights, b is read for
 * its shape alone. Its second output is the product from before the function, and may be skipped.
 */
enum { WF_FUSED_OPERAND = WF_MATMUL_BIAS + 1, WF_FUSED_PACKED, WF_FUSED_INPUTS };
enum { WF_FUSED_RESULT, WF_FUSED_PRODUCT, WF_FUSED_OUTPUTS };

typedef struct wf_fused_matmul_attributes {
    int64_t form;
    int64_t function; /* or WF_NO_FUNCTION */
    double alpha, beta;
} wf_fused_matmul_attributes;

WF_INLINE wf_formula wf_formula_of_product(const wf_fused_matmul_attributes *a) {
    const wf_formula formula = {(wf_function)a->function, a->alpha, a->beta};
    return formula;
}

/* "matmul_and_sum" is a product of the form WF_OUTER_SUM. Its second output is the sum of the rows
 * of one operand. In a linear layer the two are the gradients of the weights and of the bias. */
enum { WF_SUM_OF_ROWS = 1 };

typedef struct wf_matmul_and_sum_attributes {
    int64_t form;
    int64_t summed; /* WF_MATMUL_A or WF_MATMUL_B */
} wf_matmul_and_sum_attributes;

#endif

/* What the launchers of the matrix products share. */
#ifndef WF_CUDA_MATMUL_MATMUL_CUH
#define WF_CUDA_MATMUL_MATMUL_CUH

#include "cuda/kernel.h"
#include "ops/matmul/fused.h"

namespace wf {

/* What a node does beside multiplying. Any of the tensors may be NULL.
 *
 *     product = a b + bias        result = formula(product, operand)
 *     sums = the sum of a along the inner axis of a b, or that of b */
struct Extras {
    const weft_tensor *bias, *operand;
    bool has_formula;
    wf_formula formula;
    const weft_tensor *product; /* only with a formula */
    const weft_tensor *sums;
    int summed; /* WF_MATMUL_A or WF_MATMUL_B */
};

/* Whether multiply_small() takes a product, and is likely to beat a launch of cuBLAS and another
 * for the extras. */
bool is_small_product(const wf_matmul_geometry &sizes, weft_dtype dtype);

/* The product and all its extras, in one launch. */
weft_status multiply_small(const weft_compute_context *context, const wf_matmul_geometry &sizes,
                           const Extras &extras);

} // namespace wf

#endif

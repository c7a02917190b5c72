/* Several elementwise functions in one launch, for any launcher. */
#ifndef WF_CUDA_ELEMENTWISE_CHAIN_CUH
#define WF_CUDA_ELEMENTWISE_CHAIN_CUH

#include "cuda/kernel.h"
#include "ops/elementwise/chain.h"

namespace wf {

/* A chain with its tensors, which all have the type of the result: f32 or f64. */
struct Chain {
    wf_chain functions = {};
    const weft_tensor *inputs[WF_CHAIN_INPUTS] = {};

    /* These two return the number by which later links name the value. */
    int add_input(const weft_tensor *tensor) {
        inputs[functions.input_count] = tensor;
        return functions.input_count++;
    }
    int add_link(wf_formula formula, int a, int b = 0) {
        functions.links[functions.link_count] = {formula, {a, b, 0}};
        return WF_CHAIN_INPUTS + functions.link_count++;
    }
};

/* `result` gets the last link's value, and `first`, unless it is NULL, that of the first. Both are
 * dense, and either may be in the place of an input. */
weft_status launch_chain(const weft_compute_context *context, const Chain &chain,
                         const weft_tensor *result, const weft_tensor *first = nullptr);

} // namespace wf

#endif

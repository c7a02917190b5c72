/* The gradient of sliding windows. The windows themselves are a view, and need no kernel. */
#include "cuda/any_element.cuh"
#include "cuda/launch.cuh"
#include "ops/layout/unfold.h"

using namespace wf;

/* dx[row, i] = the sum of dy[row, w, i - w * hop] over the windows w that cover i, for dense dy
 * [rows, windows, span] and dx [rows, columns]. One thread adds an element's windows in their
 * order, so there are no atomics and the result is repeatable. */
template <typename T> WF_KERNEL(overlap_windows, BLOCK, T *dx, const T *dy, wf_overlap overlap) {
    WF_GRID_LOOP(element, overlap.rows * overlap.columns) {
        const int64_t row = element / overlap.columns, i = element - row * overlap.columns;
        const int64_t stop = wf_first_window_after(overlap, i);
        T sum = 0;
        for (int64_t w = wf_first_window_over(overlap, i); w < stop; w++)
            sum += dy[(row * overlap.windows + w) * overlap.span + i - w * overlap.hop];
        dx[element] = sum;
    }
}

static weft_status launch_backward(weft_compute_context *context) {
    const weft_tensor *dx = context->outputs[0];
    return with_real(dx->dtype, [&](auto zero) {
        using T = decltype(zero);
        return launch(context, overlap_windows<T>, grid_for(context, wf_count(&dx->shape)),
                      elements<T>(dx), elements<T>(context->inputs[0]), wf_overlap_of(context));
    });
}

extern "C" const wf_cuda_kernel wf_cuda_layout_unfold_kernels[] = {
    {"unfold_backward", launch_backward}, {}};

/* Matrix products: cuBLAS for floats, and a plain kernel for what it does not take. */
#include "cuda/launch.cuh"
#include "cuda/product.h"
#include "cuda/strided.cuh"
#include "ops/matmul/matmul.h"

using namespace wf;

/* Integers wrap. */
template <typename T>
using Total = typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>,
                                          std::enable_if<true, Real<T>>>::type;

/* c[batch, i, j] = bias[j] + sum over p of a[batch, i, p] * b[batch, p, j], a thread to each. */
template <typename T>
WF_KERNEL(multiply_plainly, BLOCK, T *c, const T *a, const T *b, const T *bias,
          wf_matmul_geometry sizes, wf_loop batches) {
    WF_GRID_LOOP(i, batches.count * sizes.m * sizes.n) {
        const int64_t column = i % sizes.n, row = i / sizes.n % sizes.m;
        const Offsets<2> batch = offsets_of<2>(batches, i / sizes.n / sizes.m);
        const int64_t a_row = batch[0] + row * sizes.a_row_stride;
        const int64_t b_column = batch[1] + column * sizes.b_column_stride;
        Total<T> total = bias ? (Total<T>)load(bias, column) : 0;
        for (int64_t inner = 0; inner < sizes.k; inner++)
            total += (Total<T>)load(a, a_row + inner * sizes.a_column_stride) *
                     (Total<T>)load(b, b_column + inner * sizes.b_row_stride);
        store(c, i, (Real<T>)total);
    }
}

namespace {

struct Matmul {
    int64_t form;
    weft_tensor a, b, c;

    wf_matmul_geometry sizes() const {
        return wf_matmul_geometry_of(form, &a, &b, &c);
    }

    /* Its operands are a, b and c. */
    wf_loop batches() const {
        const bool batched = sizes().batch_rank > 0;
        weft_tensor leading[] = {a, b, c};
        for (weft_tensor &tensor : leading)
            tensor.shape.rank = batched ? tensor.shape.rank - 2 : 0;
        return loop_over(leading[2].shape, &leading[0], &leading[1], &leading[2]);
    }

    /* The first run of batches, along the loop's innermost axis. */
    wf_cuda_product product() const {
        const wf_matmul_geometry s = sizes();
        const wf_loop loop = batches();
        return {loop.dims[loop.rank - 1],
                s.m,
                s.n,
                s.k,
                a.dtype,
                c.dtype,
                {a.data, s.a_row_stride, s.a_column_stride, wf_run_stride(&loop, 0)},
                {b.data, s.b_row_stride, s.b_column_stride, wf_run_stride(&loop, 1)},
                {c.data, s.n, 1, wf_run_stride(&loop, 2)},
                false};
    }

    /* The workspace for a dense copy of a or b, or 0 if cuBLAS can read it where it is. */
    size_t staging_bytes(int operand) const {
        const wf_cuda_product p = product();
        const bool readable = operand == WF_MATMUL_A ? wf_cuda_blas_reads(&p.a, p.m, p.k)
                                                     : wf_cuda_blas_reads(&p.b, p.k, p.n);
        const int64_t bytes = wf_tensor_bytes(operand == WF_MATMUL_A ? &a : &b);
        return readable || !wf_is_float(a.dtype) ? 0 : (size_t)wf_round_up(bytes, 256);
    }
};

size_t matmul_workspace(const wf_node *node) {
    const Matmul matmul = {wf_form_of(node->attributes), node->inputs[WF_MATMUL_A]->tensor,
                           node->inputs[WF_MATMUL_B]->tensor, node->outputs[0]->tensor};
    return matmul.staging_bytes(WF_MATMUL_A) + matmul.staging_bytes(WF_MATMUL_B);
}

weft_status stage(const weft_compute_context *context, weft_tensor *tensor, void *memory) {
    const weft_tensor original = *tensor;
    tensor->data = memory;
    for (int64_t axis = 0; axis < tensor->shape.rank; axis++)
        tensor->strides[axis] = wf_count_between(&tensor->shape, axis + 1, tensor->shape.rank);
    return wf_cuda_copy(context, tensor, &original);
}

weft_status multiply_with_blas(const weft_compute_context *context, const Matmul &matmul,
                               const weft_tensor *bias) {
    if (bias)
        WF_TRY(wf_cuda_copy(context, &matmul.c, bias));
    const wf_loop loop = matmul.batches();
    wf_cuda_product product = matmul.product();
    product.accumulate = bias != nullptr;
    for (wf_run run = wf_first_run(&loop, 0, loop.count); run.length; wf_next_run(&loop, &run)) {
        product.a.data = wf_element(matmul.a.data, product.dtype, run.offsets[0]);
        product.b.data = wf_element(matmul.b.data, product.dtype, run.offsets[1]);
        product.c.data = wf_element(matmul.c.data, product.dtype, run.offsets[2]);
        WF_TRY(wf_cuda_multiply(context, &product));
    }
    return WEFT_OK;
}

weft_status launch_matmul(weft_compute_context *context) {
    const weft_tensor *bias = input(context, WF_MATMUL_BIAS);
    Matmul matmul = {wf_form_of(context->node->attributes), *context->inputs[WF_MATMUL_A],
                     *context->inputs[WF_MATMUL_B], *context->outputs[0]};
    const size_t a_bytes = matmul.staging_bytes(WF_MATMUL_A);
    const size_t b_bytes = matmul.staging_bytes(WF_MATMUL_B);
    if (a_bytes)
        WF_TRY(stage(context, &matmul.a, context->workspace));
    if (b_bytes)
        WF_TRY(stage(context, &matmul.b, static_cast<char *>(context->workspace) + a_bytes));

    const wf_cuda_product product = matmul.product();
    if (wf_cuda_blas_has_type(context, product.dtype) && wf_cuda_blas_multiplies(&product))
        return multiply_with_blas(context, matmul, bias);
    const auto plainly = [&](auto zero) {
        using T = decltype(zero);
        return launch(context, multiply_plainly<T>, grid_for(context, wf_count(&matmul.c.shape)),
                      elements<T>(&matmul.c), elements<T>(&matmul.a), elements<T>(&matmul.b),
                      elements<T>(bias), matmul.sizes(), matmul.batches());
    };
    return wf_is_float(product.dtype) ? with_float(product.dtype, plainly)
                                      : with_index(product.dtype, plainly);
}

} // namespace

extern "C" const wf_cuda_kernel wf_cuda_matmul_kernels[] = {
    {"matmul", launch_matmul, nullptr, matmul_workspace, true}, {}};

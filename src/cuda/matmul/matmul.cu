/* Matrix products. A node with extras, such as a bias or a function, takes the first of these that
 * can do it:
 *
 * 1. The kernel of small.cu, in one launch.
 * 2. cuBLASLt, in one call, if its path is on.
 * 3. The product alone, and one pass for the extras.
 *
 * A product alone goes to cuBLAS, or to a plain kernel if cuBLAS does not take it. */
#include "cuda/matmul/matmul.cuh"

#include "cuda/collective.cuh"
#include "cuda/elementwise/chain.cuh"
#include "cuda/floats.cuh"
#include "cuda/launch.cuh"
#include "cuda/product.h"
#include "cuda/strided.cuh"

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

/* sums[j] = sum over i of x[i, j], for a dense x. This serves only where cuBLASLt was expected to
 * do it and then offers no algorithm. A block takes WARP columns, and its warps share the rows. */
WF_KERNEL(sum_rows, BLOCK, Floats sums, Floats x, int64_t rows, int64_t columns) {
    __shared__ double parts[BLOCK];
    const int64_t column = (int64_t)blockIdx.x * WARP + threadIdx.x % WARP;
    double sum = 0;
#pragma unroll 4
    for (int64_t row = threadIdx.x / WARP; row < rows && column < columns; row += BLOCK / WARP)
        sum += x.get<float>(row * columns + column);
    parts[threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.x >= WARP || column >= columns)
        return;
    for (int other = (int)threadIdx.x + WARP; other < BLOCK; other += WARP)
        sum += parts[other];
    sums.set(column, sum);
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

Matmul matmul_of(const wf_node *node) {
    return {wf_form_of(node->attributes), node->inputs[WF_MATMUL_A]->tensor,
            node->inputs[WF_MATMUL_B]->tensor, node->outputs[0]->tensor};
}

size_t matmul_workspace(const wf_node *node) {
    const Matmul matmul = matmul_of(node);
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

weft_status stage_operands(const weft_compute_context *context, Matmul *matmul) {
    const size_t a_bytes = matmul->staging_bytes(WF_MATMUL_A);
    const size_t b_bytes = matmul->staging_bytes(WF_MATMUL_B);
    if (a_bytes)
        WF_TRY(stage(context, &matmul->a, context->workspace));
    if (b_bytes)
        WF_TRY(stage(context, &matmul->b, static_cast<char *>(context->workspace) + a_bytes));
    return WEFT_OK;
}

/* c = a b + bias. The bias goes in first, so that a half type is rounded only once. */
weft_status multiply(const weft_compute_context *context, const Matmul &matmul,
                     const weft_tensor *bias) {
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

/* result = formula(c + bias, operand), where the product is already in c. */
weft_status apply_formula(const weft_compute_context *context, const weft_tensor *c,
                          const weft_tensor *bias, const Extras &extras) {
    Chain chain;
    int product = chain.add_input(c);
    if (bias)
        product = chain.add_link({WF_FN_ADD}, product, chain.add_input(bias));
    chain.add_link(extras.formula, product, extras.operand ? chain.add_input(extras.operand) : 0);
    return launch_chain(context, chain, context->outputs[0], bias ? extras.product : nullptr);
}

/* Adds the formula to the epilogue, if cuBLASLt has it. Only its GELU can also store the product.
 */
bool add_formula(const Extras &extras, wf_cuda_epilogue *epilogue) {
    const wf_function function = extras.formula.function;
    if (function == WF_FN_GELU_TANH) {
        epilogue->activation = WF_CUDA_GELU;
        epilogue->gelu_input = elements<void>(extras.product);
        return true;
    }
    if (function == WF_FN_GELU_TANH_BACKWARD) {
        epilogue->activation = WF_CUDA_GELU_BACKWARD;
        epilogue->gelu_input = extras.operand->data;
    } else if (function == WF_FN_RELU) {
        epilogue->activation = WF_CUDA_RELU;
    } else if (function == WF_FN_ADD) {
        epilogue->addend = extras.operand->data;
    } else {
        return false;
    }
    return !extras.product;
}

weft_status try_epilogue(const weft_compute_context *context, const Matmul &matmul,
                         const wf_cuda_epilogue &epilogue, bool *is_done) {
    const wf_cuda_product product = matmul.product();
    *is_done = false;
    return matmul.batches().count == 1 ? wf_cuda_try_epilogue(context, &product, &epilogue, is_done)
                                       : WEFT_OK;
}

weft_status multiply_and_apply(const weft_compute_context *context, Matmul matmul,
                               const Extras &extras) {
    wf_cuda_epilogue epilogue = {nullptr, elements<void>(extras.bias)};
    bool is_done = false;
    if (add_formula(extras, &epilogue))
        WF_TRY(try_epilogue(context, matmul, epilogue, &is_done));
    if (is_done)
        return WEFT_OK;
    if (extras.product)
        matmul.c = *extras.product;
    WF_TRY(multiply(context, matmul, nullptr));
    return apply_formula(context, &matmul.c, extras.bias, extras);
}

/* A product with a bias, with sums or with neither. */
weft_status multiply_and_add(const weft_compute_context *context, const Matmul &matmul,
                             const Extras &extras) {
    wf_cuda_epilogue epilogue = {nullptr, elements<void>(extras.bias)};
    epilogue.sums = elements<void>(extras.sums);
    epilogue.sums_a = extras.summed == WF_MATMUL_A;
    bool is_done = false;
    if (extras.bias || extras.sums)
        WF_TRY(try_epilogue(context, matmul, epilogue, &is_done));
    if (is_done)
        return WEFT_OK;
    WF_TRY(multiply(context, matmul, extras.bias));
    if (!extras.sums)
        return WEFT_OK;
    const int64_t columns = wf_count(&extras.sums->shape);
    return launch(context, sum_rows, {(unsigned)wf_divide_up(columns, WARP), BLOCK},
                  floats_of(extras.sums), floats_of(context->inputs[extras.summed]),
                  matmul.sizes().k, columns);
}

weft_status launch_with(const weft_compute_context *context, const Extras &extras) {
    Matmul matmul = {wf_form_of(context->node->attributes), *context->inputs[WF_MATMUL_A],
                     *context->inputs[WF_MATMUL_B], *context->outputs[0]};
    if ((extras.bias || extras.has_formula || extras.sums) &&
        is_small_product(matmul.sizes(), matmul.c.dtype))
        return multiply_small(context, matmul.sizes(), extras);
    WF_TRY(stage_operands(context, &matmul));
    return extras.has_formula ? multiply_and_apply(context, matmul, extras)
                              : multiply_and_add(context, matmul, extras);
}

weft_status launch_matmul(weft_compute_context *context) {
    return launch_with(context, {input(context, WF_MATMUL_BIAS)});
}

weft_status launch_fused(weft_compute_context *context) {
    const auto &a = attributes<wf_fused_matmul_attributes>(context);
    return launch_with(context,
                       {context->inputs[WF_MATMUL_BIAS], context->inputs[WF_FUSED_OPERAND], true,
                        wf_formula_of_product(&a), context->outputs[WF_FUSED_PRODUCT]});
}

/* Weights are packed only for the CPU, and a node with no function exists only to read them. */
bool has_no_packed_weights(const wf_node *node) {
    return !node->inputs[WF_FUSED_PACKED];
}

weft_status launch_with_sum(weft_compute_context *context) {
    Extras extras = {};
    extras.sums = context->outputs[WF_SUM_OF_ROWS];
    extras.summed = (int)attributes<wf_matmul_and_sum_attributes>(context).summed;
    return launch_with(context, extras);
}

/* Otherwise the reduction's own kernel is the better one for the sum. */
bool sums_in_passing(const wf_cuda_properties *gpu, const wf_node *node) {
    const Matmul matmul = matmul_of(node);
    const weft_dtype dtype = matmul.c.dtype;
    return is_small_product(matmul.sizes(), dtype) ||
           ((gpu->paths & WF_CUDA_EPILOGUES) && wf_is_float(dtype) && dtype != WEFT_F64);
}

} // namespace

extern "C" const wf_cuda_kernel wf_cuda_matmul_kernels[] = {
    {"matmul", launch_matmul, nullptr, matmul_workspace, true},
    {"fused_matmul", launch_fused, has_no_packed_weights, matmul_workspace, true},
    {"matmul_and_sum", launch_with_sum, nullptr, matmul_workspace, true, WF_CUDA_PROVEN,
     sums_in_passing},
    {}};

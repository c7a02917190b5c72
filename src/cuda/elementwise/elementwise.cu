/* Elementwise functions and casts. Those that models spend their time in move 128 bits at a time.
 * One kernel for each working type takes every other function, type and layout. */
#include "cuda/any_element.cuh"
#include "cuda/elementwise/functions.cuh"
#include "cuda/launch.cuh"
#include "ops/elementwise/elementwise.h"

using namespace wf;

namespace {

struct Operands {
    const void *data[WF_MAX_OPERANDS]; /* NULL beyond the function's own */
    weft_dtype dtypes[WF_MAX_OPERANDS];
};

} // namespace

/* result[i] = f(as[i], bs[i]), 128 bits at a time. `packs` is a loop whose items are packs. */
template <typename T>
WF_KERNEL(apply_packed, BLOCK, T *result, const T *as, const T *bs, wf_loop packs, bool a_repeats,
          bool b_repeats, wf_function function, float alpha) {
    WF_GRID_LOOP(i, packs.count) {
        const Offsets<2> at = offsets_of<2>(packs, i);
        Pack<T> a = load_operand<PACK<T>>(as, at[0], a_repeats);
        const Pack<T> b = bs ? load_operand<PACK<T>>(bs, at[1], b_repeats) : a;
        apply_if_packed(function, &a, b, alpha);
        store_pack(result, i * PACK<T>, a);
    }
}

/* Between f32 and a half type, with 128 bits on the side of f32. */
template <typename To, typename From>
WF_KERNEL(cast_packed, BLOCK, To *to, const From *from, int64_t packs) {
    constexpr int N = PACK<float>;
    WF_GRID_LOOP(pack, packs) {
        const Pack<From, N> source = load_pack<N>(from, pack * N);
        Pack<To, N> result;
#pragma unroll
        for (int i = 0; i < N; i++)
            result[i] = source[i];
        store_pack(to, pack * N, result);
    }
}

/* result[i] = f(a[i], b[i], c[i]), for operands of any type and strides, computed in Number. */
template <typename Number>
WF_RESIDENT_KERNEL(apply_to_any, BLOCK, 2, void *result, weft_dtype dtype, Operands operands,
                   wf_loop loop, Formula<Number> apply) {
    WF_GRID_LOOP(i, loop.count) {
        const Offsets<WF_MAX_OPERANDS> at = offsets_of<WF_MAX_OPERANDS>(loop, i);
        Number x[WF_MAX_OPERANDS];
#pragma unroll
        for (int k = 0; k < WF_MAX_OPERANDS; k++)
            x[k] = operands.data[k] ? load_any<Number>(operands.data[k], operands.dtypes[k], at[k])
                                    : 0;
        store_any(result, dtype, i, apply(x[0], x[1], x[2]));
    }
}

/* Fails the run if an integer divisor is 0. */
WF_KERNEL(find_zero, BLOCK, const void *divisors, weft_dtype dtype, wf_loop loop,
          FaultReporter report) {
    WF_GRID_LOOP(i, loop.count) {
        if (load_any<int64_t>(divisors, dtype, offsets_of<1>(loop, i)[0]) == 0)
            report(WF_ZERO_DIVISOR, i, 0, 0);
    }
}

namespace {

bool is_f32_or_half(weft_dtype dtype) {
    return wf_compute_dtype(dtype) == WEFT_F32;
}

bool has_packed_form(wf_function function) {
#define IS_FUNCTION(id) || function == WF_FN_##id
    return false PACKED_FUNCTIONS(IS_FUNCTION);
}

weft_status launch_packed(const weft_compute_context *context, const wf_loop &loop) {
    const wf_formula formula = wf_formula_of(context->node);
    return with_f32_or_half(context->outputs[0]->dtype, [&](auto zero) {
        using T = decltype(zero);
        const wf_loop packs = in_packs(loop, PACK<T>);
        return launch(context, apply_packed<T>, grid_for(context, packs.count),
                      elements<T>(context->outputs[0]), elements<T>(input(context, 0)),
                      elements<T>(input(context, 1)), packs, wf_run_stride(&loop, 0) == 0,
                      wf_run_stride(&loop, 1) == 0, formula.function, (float)formula.alpha);
    });
}

bool casts_in_packs(const weft_compute_context *context, const wf_loop &loop) {
    const weft_tensor *to = context->outputs[0], *from = context->inputs[0];
    const bool widens = to->dtype == WEFT_F32 && wf_is_half(from->dtype);
    const bool narrows = from->dtype == WEFT_F32 && wf_is_half(to->dtype);
    return (widens || narrows) && is_contiguous(loop) &&
           fits_packs<float>(loop.count, to->data, from->data);
}

template <typename Half> weft_status launch_packed_cast(const weft_compute_context *context) {
    const weft_tensor *to = context->outputs[0], *from = context->inputs[0];
    const int64_t packs = wf_count(&to->shape) / PACK<float>;
    const Grid grid = grid_for(context, packs);
    return to->dtype == WEFT_F32 ? launch(context, cast_packed<float, Half>, grid,
                                          elements<float>(to), elements<Half>(from), packs)
                                 : launch(context, cast_packed<Half, float>, grid,
                                          elements<Half>(to), elements<float>(from), packs);
}

/* The narrowest of f32, f64 and i64 that loses nothing before the result is rounded. */
weft_dtype working_type(const weft_compute_context *context) {
    const weft_dtype result = context->outputs[0]->dtype;
    bool has_floats = wf_is_float(result), is_wide = result == WEFT_F64;
    for (int i = 0; i < context->input_count; i++) {
        const weft_dtype dtype = context->inputs[i]->dtype;
        has_floats = has_floats || wf_is_float(dtype);
        is_wide = is_wide || (dtype != WEFT_F32 && wf_dtype_bytes(dtype) >= 4);
    }
    return !has_floats ? WEFT_I64 : is_wide ? WEFT_F64 : WEFT_F32;
}

weft_status launch_any(const weft_compute_context *context, const wf_loop &loop) {
    const weft_tensor *result = context->outputs[0];
    const wf_formula formula = wf_formula_of(context->node);
    Operands operands = {};
    for (int i = 0; i < context->input_count; i++) {
        operands.data[i] = context->inputs[i]->data;
        operands.dtypes[i] = context->inputs[i]->dtype;
    }
    const auto with_parameters = [&](auto alpha, auto beta) {
        using Number = decltype(alpha);
        return launch(context, apply_to_any<Number>, grid_for(context, loop.count), result->data,
                      result->dtype, operands, loop,
                      Formula<Number>{formula.function, alpha, beta});
    };
    switch (working_type(context)) {
    case WEFT_F32:
        return with_parameters((float)formula.alpha, (float)formula.beta);
    case WEFT_F64:
        return with_parameters(formula.alpha, formula.beta);
    default:
        return with_parameters(wf_integer_parameter(formula.alpha),
                               wf_integer_parameter(formula.beta));
    }
}

weft_status check_divisors(const weft_compute_context *context) {
    const weft_tensor *divisors = context->inputs[1];
    const wf_loop loop = loop_over(divisors->shape, divisors);
    return launch(context, find_zero, grid_for(context, loop.count), divisors->data,
                  divisors->dtype, loop, fault_reporter(context));
}

weft_status launch_elementwise(weft_compute_context *context) {
    const wf_function_row &row = *wf_function_row_of(context->node);
    const weft_tensor *result = context->outputs[0];
    const wf_loop loop = wf_loop_over(&result->shape, context->inputs, row.operands);
    if ((row.traits & WF_DIVIDES) && !wf_is_float(result->dtype))
        WF_TRY(check_divisors(context));
    if (row.function == WF_FN_CAST && casts_in_packs(context, loop))
        return result->dtype == WEFT_F16 || context->inputs[0]->dtype == WEFT_F16
                   ? launch_packed_cast<f16>(context)
                   : launch_packed_cast<bf16>(context);
    if (has_packed_form(row.function) && is_f32_or_half(result->dtype) &&
        fits_packs<uint8_t>(0, result->data) &&
        divides_into_packs(loop, context->inputs, 16 / wf_dtype_bytes(result->dtype)))
        return launch_packed(context, loop);
    return launch_any(context, loop);
}

} // namespace

extern "C" const wf_cuda_kernel wf_cuda_elementwise_kernels[] = {
#define FUNCTION(id, name, ...) {#name, launch_elementwise},
#include "ops/elementwise/table.h"
    {}};

/* The elementwise functions in device code, for an element or for a pack. */
#ifndef WF_CUDA_ELEMENTWISE_FUNCTIONS_CUH
#define WF_CUDA_ELEMENTWISE_FUNCTIONS_CUH

#include "cuda/strided.cuh"
#include "ops/elementwise/formulas.h"

/* The functions that apply_if_packed() takes. Listing one here only makes it faster, at the price
 * of 24 more copies of its formula in the module. It must not have a third operand or a beta. */
/* clang-format off */
#define PACKED_FUNCTIONS(F)                                                                        \
    F(ADD) F(SUB) F(MUL) F(DIV) F(ADD_SCALAR) F(MUL_SCALAR) F(NEG) F(SQUARE) F(EXP)                \
    F(RELU) F(SIGMOID) F(TANH) F(GELU) F(GELU_TANH) F(SILU) F(SWIGLU)                              \
    F(RELU_BACKWARD) F(SCALED_TANH_BACKWARD) F(GELU_BACKWARD) F(GELU_TANH_BACKWARD) F(SILU_BACKWARD)
/* clang-format on */

namespace wf {

template <typename Number> struct Formula {
    wf_function function;
    Number alpha, beta;

    WF_DEVICE Number operator()(Number a, Number b, Number c) const {
        if constexpr (std::is_integral_v<Number>)
            return wf_integer_formula(function, a, b, c, alpha, beta);
        else
            return wf_real_formula(function, a, b, c, alpha, beta);
    }
};

/* The formulas by name, so that choosing one compiles none of the others. */
template <wf_function> WF_DEVICE float formula(float a, float b, float c, float alpha, float beta);

using wf_real = float;
#define REAL(formula) y = (float)(formula);
#define FUNCTION(id, name, operands, parameters, traits, ...)                                      \
    template <>                                                                                    \
    [[maybe_unused]] WF_DEVICE float formula<WF_FN_##id>(                                          \
        [[maybe_unused]] float a, [[maybe_unused]] float b, [[maybe_unused]] float c,              \
        [[maybe_unused]] float alpha, [[maybe_unused]] float beta) {                               \
        float y = 0;                                                                               \
        __VA_ARGS__ return y;                                                                      \
    }
#include "ops/elementwise/table.h"

template <wf_function function, typename T>
WF_DEVICE Pack<T> apply_to_pack(Pack<T> a, const Pack<T> &b, float alpha) {
#pragma unroll
    for (int i = 0; i < PACK<T>; i++)
        a[i] = formula<function>(a[i], b[i], 0, alpha, 0);
    return a;
}

/* a = function(a, b). False, with a as it was, if the function is not in the list above. */
template <typename T>
WF_DEVICE bool apply_if_packed(wf_function function, Pack<T> *a, const Pack<T> &b, float alpha) {
    switch (function) {
#define PACKED_CASE(id)                                                                            \
    case WF_FN_##id:                                                                               \
        *a = apply_to_pack<WF_FN_##id>(*a, b, alpha);                                              \
        return true;
        PACKED_FUNCTIONS(PACKED_CASE)
    default:
        return false;
    }
}

/* Any function, as a real call. A file then has one copy of all the formulas, however many places
 * use it. */
template <typename Number>
static __device__ __attribute__((noinline)) Number call_formula(Formula<Number> apply, Number a,
                                                                Number b, Number c) {
    return apply(a, b, c);
}

/* An operand that repeats along the rows gives one element for the whole pack. */
template <int N, typename T>
WF_DEVICE Pack<T, N> load_operand(const T *data, int64_t at, bool repeats) {
    if (!repeats)
        return load_pack<N>(data, at);
    const Real<T> element = load(data, at);
    Pack<T, N> pack;
#pragma unroll
    for (int i = 0; i < N; i++)
        pack[i] = element;
    return pack;
}

} // namespace wf

#endif

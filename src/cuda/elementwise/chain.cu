/* Chains of elementwise functions. One compiled kernel follows any chain, so nothing is compiled at
 * run time. Every thread takes the same branches. It keeps the chain's values in shared memory,
 * because registers cannot be chosen by a number that is known only at run time. */
#include "cuda/elementwise/chain.cuh"

#include "cuda/elementwise/functions.cuh"
#include "cuda/launch.cuh"
#include "ops/conv/fused.h"

using namespace wf;

namespace {

constexpr int CHAIN_THREADS = 128;

/* Operands are numbers of slots. The inputs have the first slots, and each link the next. */
template <typename T> struct Link {
    Formula<T> formula;
    int operands[WF_MAX_OPERANDS];
};

template <typename T> struct Program {
    int input_count, link_count;
    const T *inputs[WF_CHAIN_INPUTS];
    bool repeats[WF_CHAIN_INPUTS]; /* one element serves a whole pack */
    Link<T> links[WF_CHAIN_LINKS];
};

template <typename T, int N> WF_DEVICE Pack<T, N> apply_link(const Link<T> &link, const T *slots) {
    const auto operand = [&](int k) {
        return load_pack<N>(slots, link.operands[k] * CHAIN_THREADS * N);
    };
    Pack<T, N> a = operand(0);
    const Pack<T, N> b = operand(1);
    if constexpr (N > 1)
        if (apply_if_packed(link.formula.function, &a, b, link.formula.alpha))
            return a;
    const Pack<T, N> c = operand(2);
#pragma unroll
    for (int i = 0; i < N; i++)
        a[i] = call_formula(link.formula, a[i], b[i], c[i]);
    return a;
}

} // namespace

/* result[i] = the last link's value at i, for a loop whose items are packs of N elements. */
template <typename T, int N>
WF_KERNEL(apply_chain, CHAIN_THREADS, T *result, T *first, Program<T> chain, wf_loop packs) {
    WF_DYNAMIC_SHARED(T, shared);
    T *const slots = shared + threadIdx.x * N;
    WF_GRID_LOOP(i, packs.count) {
        const Offsets<WF_CHAIN_INPUTS> at = offsets_of<WF_CHAIN_INPUTS>(packs, i);
        Pack<T, N> inputs[WF_CHAIN_INPUTS]; /* all are asked for before any is waited for */
#pragma unroll
        for (int k = 0; k < WF_CHAIN_INPUTS; k++)
            if (k < chain.input_count)
                inputs[k] = load_operand<N>(chain.inputs[k], at[k], chain.repeats[k]);
#pragma unroll
        for (int k = 0; k < WF_CHAIN_INPUTS; k++)
            if (k < chain.input_count)
                store_pack(slots, k * CHAIN_THREADS * N, inputs[k]);
#pragma unroll 1
        for (int link = 0; link < chain.link_count; link++) {
            const Pack<T, N> y = apply_link<T, N>(chain.links[link], slots);
            if (link == 0 && first)
                store_pack(first, i * N, y);
            if (link == chain.link_count - 1)
                store_pack(result, i * N, y);
            else
                store_pack(slots, (chain.input_count + link) * CHAIN_THREADS * N, y);
        }
    }
}

namespace {

template <typename T> Program<T> program_of(const Chain &chain, const wf_loop &loop) {
    const wf_chain &functions = chain.functions;
    Program<T> program = {functions.input_count, functions.link_count};
    for (int k = 0; k < functions.input_count; k++) {
        program.inputs[k] = elements<T>(chain.inputs[k]);
        program.repeats[k] = wf_run_stride(&loop, k) == 0;
    }
    for (int i = 0; i < functions.link_count; i++) {
        const wf_link &link = functions.links[i];
        program.links[i].formula = {link.formula.function, (T)link.formula.alpha,
                                    (T)link.formula.beta};
        for (int k = 0; k < WF_MAX_OPERANDS; k++) {
            const int earlier_link = link.operands[k] - WF_CHAIN_INPUTS;
            program.links[i].operands[k] =
                earlier_link < 0 ? link.operands[k] : functions.input_count + earlier_link;
        }
    }
    return program;
}

template <typename T, int N>
weft_status launch_as(const weft_compute_context *context, const Chain &chain, const wf_loop &loop,
                      const weft_tensor *result, const weft_tensor *first) {
    const wf_loop packs = in_packs(loop, N);
    const int slots = chain.functions.input_count + chain.functions.link_count - 1;
    const Grid grid = {blocks_for(context, wf_divide_up(packs.count, CHAIN_THREADS), CHAIN_THREADS),
                       CHAIN_THREADS, (size_t)slots * CHAIN_THREADS * N * sizeof(T)};
    return launch(context, apply_chain<T, N>, grid, elements<T>(result), elements<T>(first),
                  program_of<T>(chain, loop), packs);
}

weft_status launch_elementwise_chain(weft_compute_context *context) {
    Chain chain;
    for (int k = 0; k < WF_CHAIN_INPUTS && context->inputs[k]; k++)
        chain.add_input(context->inputs[k]);
    chain.functions =
        wf_chain_from(&attributes<wf_chain_attributes>(context), chain.functions.input_count);
    return launch_chain(context, chain, context->outputs[0]);
}

/* One pass after the convolution adds the residual and applies the activation. */
weft_status launch_fused_conv(weft_compute_context *context) {
    const auto &a = attributes<wf_fused_conv_attributes>(context);
    WF_TRY(wf_cuda_launch_as(context, "conv"));
    Chain chain;
    int y = chain.add_input(context->outputs[0]);
    if (const weft_tensor *addend = context->inputs[WF_CONV_ADDEND])
        y = chain.add_link({WF_FN_ADD}, y, chain.add_input(addend));
    if (a.function != WF_NO_FUNCTION)
        chain.add_link({(wf_function)a.function, a.alpha, a.beta}, y);
    else if (a.low != -INFINITY || a.high != INFINITY || chain.functions.link_count == 0)
        chain.add_link({WF_FN_CLAMP, a.low, a.high}, y);
    return launch_chain(context, chain, context->outputs[0]);
}

} // namespace

weft_status wf::launch_chain(const weft_compute_context *context, const Chain &chain,
                             const weft_tensor *result, const weft_tensor *first) {
    const wf_loop loop = wf_loop_over(&result->shape, chain.inputs, chain.functions.input_count);
    if (result->dtype == WEFT_F64)
        return launch_as<double, 1>(context, chain, loop, result, first);
    if (divides_into_packs(loop, chain.inputs, PACK<float>) &&
        fits_packs<float>(0, result->data, elements<float>(first)))
        return launch_as<float, PACK<float>>(context, chain, loop, result, first);
    return launch_as<float, 1>(context, chain, loop, result, first);
}

extern "C" const wf_cuda_kernel wf_cuda_elementwise_chain_kernels[] = {
    {"elementwise_chain", launch_elementwise_chain},
    {"fused_conv", launch_fused_conv, nullptr, nullptr, false, WF_CUDA_PROVEN, nullptr, nullptr,
     "conv"},
    {}};

/* Dropout and random values, from the words that the CPU draws. The state is read on the device, so
 * a replayed launch draws new ones. */
#include <weft/graph.h>

#include "cuda/any_element.cuh"
#include "cuda/launch.cuh"
#include "ops/random/random.h"

using namespace wf;

/* y[i] = x[i] / (1 - probability) if element i is kept, and otherwise 0. */
template <typename T, int N>
WF_KERNEL(drop_elements, BLOCK, T *y, const T *x, int64_t packs, const int64_t *state,
          int64_t stream, wf_dropout_mask mask) {
    mask.key = wf_stream_key(*state, stream);
    const Real<T> scale = (Real<T>)mask.scale;
    WF_GRID_LOOP(pack, packs) {
        Pack<T, N> kept = load_pack<N>(x, pack * N);
#pragma unroll
        for (int i = 0; i < N; i++)
            kept[i] = wf_dropout_keeps(&mask, pack * N + i) ? kept[i] * scale : 0;
        store_pack(y, pack * N, kept);
    }
}

/* The standard distributions, as wf_random_fill in ops/random/cpu.h defines them. */
template <typename Number> static WF_DEVICE Number draw(uint64_t key, int64_t index, bool normal) {
    constexpr double PI = 3.14159265358979323846;
    if constexpr (std::is_same_v<Number, double>) {
        const double fraction = wf_random_unit(key, (uint64_t)index);
        if (!normal)
            return fraction;
        const double angle = PI * (wf_random_unit(wf_scramble(key), (uint64_t)index) - 0.5);
        return sqrt(-2 * log1p(-fraction)) * sin(angle);
    } else {
        const uint32_t word = wf_random_word(key, index);
        if (!normal)
            return (float)(word >> 8) * 0x1p-24F;
        const int32_t turn = (int32_t)wf_random_word(wf_scramble(key), index);
        return sqrtf(-2 * logf(((float)(word >> 1) + 0.5F) * 0x1p-31F)) *
               sinf((float)turn * (float)(PI * 0x1p-32));
    }
}

/* Never fused with the sum that follows, which would round otherwise than the CPU does. */
static WF_DEVICE float rounded_product(float a, float b) {
    return __fmul_rn(a, b);
}

static WF_DEVICE double rounded_product(double a, double b) {
    return __dmul_rn(a, b);
}

/* y[i] = min(z[i] * scale + offset, largest), where z is standard uniform or standard normal. */
template <typename Number>
WF_KERNEL(draw_elements, BLOCK, void *y, weft_dtype dtype, int64_t count, const int64_t *state,
          wf_random_attributes a) {
    const uint64_t key = wf_stream_key(*state, a.stream);
    const Number offset = (Number)a.offset, scale = (Number)a.scale, largest = (Number)a.largest;
    WF_GRID_LOOP(i, count) {
        const Number z = draw<Number>(key, i, a.distribution == WEFT_INIT_NORMAL);
        store_any(y, dtype, i, fmin(rounded_product(z, scale) + offset, largest));
    }
}

static const int64_t *state_of(const weft_compute_context *context) {
    return elements<int64_t>(context->inputs[WF_RANDOM_STATE]);
}

static weft_status launch_dropout(weft_compute_context *context) {
    const auto &a = attributes<wf_dropout_attributes>(context);
    const weft_tensor *x = context->inputs[WF_RANDOM_X], *y = context->outputs[0];
    const int64_t count = wf_count(&y->shape);
    return with_float(y->dtype, [&](auto zero) {
        using T = decltype(zero);
        return with_pack<T>(fits_packs<T>(count, x->data, y->data), [&](auto pack) {
            constexpr int N = decltype(pack)::value;
            return launch(context, drop_elements<T, N>, grid_for(context, count / N),
                          elements<T>(y), elements<T>(x), count / N, state_of(context), a.stream,
                          wf_make_dropout_mask(0, a.probability));
        });
    });
}

static weft_status launch_random(weft_compute_context *context) {
    const weft_tensor *y = context->outputs[0];
    const int64_t count = wf_count(&y->shape);
    return with_real(y->dtype, [&](auto zero) {
        return launch(context, draw_elements<decltype(zero)>, grid_for(context, count), y->data,
                      y->dtype, count, state_of(context),
                      attributes<wf_random_attributes>(context));
    });
}

extern "C" const wf_cuda_kernel wf_cuda_random_kernels[] = {
    {"dropout", launch_dropout}, {"random", launch_random}, {}};

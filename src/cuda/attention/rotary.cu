/* Rotary embeddings. A thread turns one pair, or copies one of the elements after the pairs. */
#include "cuda/launch.cuh"
#include "cuda/strided.cuh"
#include "ops/attention/attention.h"

using namespace wf;

/* For each pair (a, b) in a row of x [rows, width], with that row's angles:
 *
 *     (a, b) becomes (a cos - b sin, b cos + a sin)
 *
 * `rows` loops over the rows of x and of the tables together. */
template <typename T>
WF_KERNEL(rotate_pairs, BLOCK, T *y, const T *x, const float *cosines, const float *sines,
          wf_loop rows, int64_t width, int64_t pairs, bool interleaved) {
    const int64_t items = width - pairs;
    WF_GRID_LOOP(i, rows.count * items) {
        const int64_t row = quotient(i, items), item = i - row * items;
        const Offsets<2> at = offsets_of<2>(rows, row);
        const T *from = x + at[0];
        T *to = y + row * width;
        if (item >= pairs) {
            to[pairs + item] = from[pairs + item];
            continue;
        }
        const int64_t first = interleaved ? 2 * item : item;
        const int64_t second = first + (interleaved ? 1 : pairs);
        const float a = load(from, first), b = load(from, second);
        const float cosine = cosines[at[1] + item], sine = sines[at[1] + item];
        store(to, first, a * cosine - b * sine);
        store(to, second, b * cosine + a * sine);
    }
}

static weft_status launch_rotation(weft_compute_context *context) {
    const weft_tensor *cosines = context->inputs[WF_ROTATE_COSINES];
    weft_tensor x = *context->inputs[WF_ROTATE_X], tables = *cosines;
    const int64_t width = x.shape.dims[--x.shape.rank];
    const int64_t pairs = tables.shape.dims[--tables.shape.rank];
    const wf_loop rows = loop_over(x.shape, &x, &tables);
    return with_f32_or_half(x.dtype, [&](auto zero) {
        using T = decltype(zero);
        return launch(context, rotate_pairs<T>, grid_for(context, rows.count * (width - pairs)),
                      elements<T>(context->outputs[0]), elements<T>(&x), elements<float>(cosines),
                      elements<float>(context->inputs[WF_ROTATE_SINES]), rows, width, pairs,
                      attributes<wf_rotate_attributes>(context).interleaved != 0);
    });
}

extern "C" const wf_cuda_kernel wf_cuda_attention_rotary_kernels[] = {
    {"rotate_pairs", launch_rotation}, {}};

/* Softmax and log-softmax of [outer, length, inner], along the middle axis. If inner is 1, a
 * team of threads copies each row on chip. Otherwise a block takes a strip of columns, so that a
 * warp reads neighbouring elements. */
#include "cuda/rows.cuh"
#include "ops/softmax/softmax.h"

using namespace wf;

/* NaN is passed over here, and shows in the sum. */
struct Largest {
    WF_DEVICE float operator()(float a, float b) const {
        return fmaxf(a, b);
    }
};

/* y = exp(x - largest) / sum(exp(x - largest)), or its logarithm. `line` is a Row or a Column,
 * and the tensors point to its first element. */
template <int N, typename Line, typename T>
static WF_DEVICE void forward(const Line &line, T *y, const T *x, bool logarithmic) {
    float largest = -INFINITY;
    ExpSum sum = {};
    line.template each<N>([&](int64_t at) {
        const auto pack = load_pack<N>(x, at);
        for_lanes<N>([&](int i) { largest = fmaxf(largest, pack[i]); });
    });
    largest = line.reduce(largest, Largest());
    line.template each<N>([&](int64_t at) {
        const auto pack = load_pack<N>(x, at);
        ExpSum more = {};
        for_lanes<N>([&](int i) { more.add(pack[i] - largest); });
        sum = sum + more;
    });
    sum = line.reduce(sum, Sum());
    const float term = logarithmic ? sum.logarithm() : 1 / (sum.ones + sum.others);
    line.template each<N>([&](int64_t at) {
        const auto pack = load_pack<N>(x, at);
        store_pack(y, at, make_pack<T, N>([&](int i) {
                       return logarithmic ? pack[i] - largest - term
                                          : expf(pack[i] - largest) * term;
                   }));
    });
}

/* a * b, in which a zero masks an infinity or NaN. */
static WF_DEVICE float masked_product(float a, float b) {
    return a == 0 || b == 0 ? 0 : a * b;
}

/* dx = p * (dy - sum(dy * p)), or for the logarithm, dx = dy - p * sum(dy), where p is the
 * softmax.
 *
 * Where one p is nearly 1, its element of dx cancels. The exact dx sums to zero, so the computed
 * sum is the rounding error, and it is taken off again in proportion to p. */
template <int N, typename Line, typename T>
static WF_DEVICE void backward(const Line &line, T *dx, const T *ys, const T *dys,
                               bool logarithmic) {
    float sum = 0, peak = -INFINITY, error = 0;
    line.template each<N>([&](int64_t at) {
        const auto y = load_pack<N>(ys, at), dy = load_pack<N>(dys, at);
        float more = 0;
        for_lanes<N>([&](int i) {
            more += logarithmic ? dy[i] : masked_product(dy[i], y[i]);
            peak = fmaxf(peak, y[i]);
        });
        sum += more;
    });
    sum = line.reduce(sum, Sum());
    const auto probability = [&](float y) { return logarithmic ? expf(y) : y; };
    const auto gradient = [&](float p, float dy) {
        return logarithmic ? dy - masked_product(p, sum) : masked_product(p, dy - sum);
    };
    if (probability(line.reduce(peak, Largest())) > WF_SOFTMAX_DOMINANT)
        line.template each<N>([&](int64_t at) {
            const auto y = load_pack<N>(ys, at), dy = load_pack<N>(dys, at);
            for_lanes<N>([&](int i) { error += gradient(probability(y[i]), dy[i]); });
        });
    error = line.reduce(error, Sum()); /* outside the branch, since every thread must take part */
    line.template each<N>([&](int64_t at) {
        const auto y = load_pack<N>(ys, at), dy = load_pack<N>(dys, at);
        store_pack(dx, at, make_pack<T, N>([&](int i) {
                       const float p = probability(y[i]);
                       return gradient(p, dy[i]) - masked_product(p, error);
                   }));
    });
}

/* forward() on each row of [outer, length], or backward() if there is an upstream gradient. */
template <typename T, int N>
WF_RESIDENT_KERNEL(softmax_rows, ROW_THREADS, 2, wf_softmax softmax, Rows rows) {
    WF_DYNAMIC_SHARED(T, shared);
    for_each_row(rows, [&](const Row &row) {
        T *output = (T *)softmax.output + row.start;
        const T *input =
            row.fetch_and_wait<N>((const T *)softmax.input, room_for(rows, row, shared));
        if (softmax.upstream)
            backward<N>(
                row, output, input,
                row.fetch_and_wait<N>((const T *)softmax.upstream, room_for(rows, row, shared, 1)),
                softmax.logarithmic);
        else
            forward<N>(row, output, input, softmax.logarithmic);
    });
}

/* A thread's view of a column, which it shares with the same lane of the block's other warps. */
struct Column {
    int64_t length, stride;

    template <int N, typename Visit> WF_DEVICE void each(Visit visit) const {
#pragma unroll 1
        for (int64_t i = threadIdx.x / WARP; i < length; i += blockDim.x / WARP)
            visit(i * stride);
    }

    template <typename R, typename Combine> WF_DEVICE R reduce(R value, Combine combine) const {
        __shared__ R partials[ROW_THREADS];
        partials[threadIdx.x] = value;
        __syncthreads();
        value = partials[threadIdx.x % WARP];
#pragma unroll 1
        for (unsigned i = threadIdx.x % WARP + WARP; i < blockDim.x; i += WARP)
            value = combine(value, partials[i]);
        __syncthreads();
        return value;
    }
};

/* The same on each column of [outer, length, inner]. */
template <typename T> WF_KERNEL(softmax_columns, ROW_THREADS, wf_softmax softmax) {
    const int64_t columns = softmax.outer * softmax.inner;
#pragma unroll 1
    for (int64_t first = (int64_t)blockIdx.x * WARP; first < columns; first += gridDim.x * WARP) {
        const int64_t wanted = first + threadIdx.x % WARP, number = wf_min(wanted, columns - 1);
        const int64_t outer = number / softmax.inner;
        const int64_t start = outer * (softmax.length - 1) * softmax.inner + number;
        const Column column = {wanted < columns ? softmax.length : 0, softmax.inner};
        T *output = (T *)softmax.output + start;
        const T *input = (const T *)softmax.input + start;
        if (softmax.upstream)
            backward<1>(column, output, input, (const T *)softmax.upstream + start,
                        softmax.logarithmic);
        else
            forward<1>(column, output, input, softmax.logarithmic);
    }
}

template <typename T>
static weft_status launch_as(const weft_compute_context *context, const wf_softmax &softmax) {
    if (softmax.inner > 1) {
        const int threads = WARP * power_of_two_for(softmax.length / IN_FLIGHT, ROW_THREADS / WARP);
        const int64_t strips = wf_divide_up(softmax.outer * softmax.inner, WARP);
        return launch(context, softmax_columns<T>,
                      {blocks_for(context, strips, threads), (unsigned)threads}, softmax);
    }
    const bool fits =
        fits_packs<T>(softmax.length, softmax.input, softmax.upstream, softmax.output);
    return with_pack<T>(fits, [&](auto pack) {
        constexpr int N = decltype(pack)::value;
        Rows rows = rows_of(softmax.outer, softmax.length, N);
        const Grid grid =
            grid_with_rows_on_chip(context, &rows, sizeof(T) * (softmax.upstream ? 2 : 1));
        return launch(context, softmax_rows<T, N>, grid, softmax, rows);
    });
}

template <bool LOGARITHMIC> static weft_status launch_softmax(weft_compute_context *context) {
    const wf_softmax softmax = wf_softmax_of(context, LOGARITHMIC);
    return with_f32_or_half(softmax.dtype,
                            [&](auto zero) { return launch_as<decltype(zero)>(context, softmax); });
}

static bool is_f32_or_half(const wf_node *node) {
    return wf_dtype_of(node->inputs[0]) != WEFT_F64;
}

extern "C" const wf_cuda_kernel wf_cuda_softmax_kernels[] = {
    {"softmax", launch_softmax<false>, is_f32_or_half},
    {"softmax_backward", launch_softmax<false>, is_f32_or_half},
    {"log_softmax", launch_softmax<true>, is_f32_or_half},
    {"log_softmax_backward", launch_softmax<true>, is_f32_or_half},
    {}};

/* LayerNorm and RMSNorm of f16 and bf16 rows that a team can hold in its registers.
 *
 * Such a row has twice as many elements as an f32 row of the same bytes, so a kernel has half as
 * many instructions to spend on each before it falls behind the memory. These kernels therefore
 * convert an element once, have no loop over a row, and keep nothing in shared memory. */
#ifndef WF_CUDA_NORM_HELD_ROWS_CUH
#define WF_CUDA_NORM_HELD_ROWS_CUH

#include "cuda/norm/row_parts.cuh"

namespace wf {

/* The packs of a row that one thread holds. Going backward, it also keeps their columns' sums. */
constexpr int FORWARD_PACKS = 4, BACKWARD_PACKS = 2;
constexpr int MOST_HELD_PACKS = 1024; /* in a row */
static_assert(MOST_HELD_PACKS == BLOCK * FORWARD_PACKS &&
              MOST_HELD_PACKS == ROW_THREADS * BACKWARD_PACKS);

/* Calls visit(k, column) for the thread's k-th pack, for each that begins before `width`. */
template <int N, int PACKS, typename Visit>
WF_DEVICE void each_held(const Rows &rows, int64_t width, Visit visit) {
    const int lane = (int)threadIdx.x & (rows.team - 1);
    for_lanes<PACKS>([&](int k) {
        const int column = (k * rows.team + lane) * N;
        if (column < (int)width)
            visit(k, column);
    });
}

/* The two elements of a word. */
template <typename T> WF_DEVICE Pair<float> widen_both(uint32_t word) {
    if constexpr (std::is_same_v<T, f16>) {
        __half2 both;
        memcpy((void *)&both, &word, sizeof word);
        return {__low2float(both), __high2float(both)};
    } else {
        const uint32_t words[2] = {word << 16, word & 0xffff0000};
        Pair<float> both;
        memcpy(&both, words, sizeof both);
        return both;
    }
}

/* The thread's packs of one row, as they are in memory. Nothing waits for their loads until one is
 * used. They are kept as words, since nvcc would unpack elements as soon as they were loaded. */
template <typename T, int N, int PACKS> struct Fetched {
    uint4 packs[PACKS] = {};

    WF_DEVICE void fetch(const Rows &rows, const T *matrix, int64_t start, int64_t width) {
        each_held<N, PACKS>(rows, width, [&](int k, int column) {
            packs[k] = *reinterpret_cast<const uint4 *>(matrix + start + column);
        });
    }

    WF_DEVICE Pack<T, N> operator[](int k) const {
        const uint32_t words[] = {packs[k].x, packs[k].y, packs[k].z, packs[k].w};
        return make_pack<T, N>([&](int i) {
            const Pair<float> both = widen_both<T>(words[i / 2]);
            return i % 2 ? both.second : both.first;
        });
    }

    /* Each sum is rounded to T. */
    WF_DEVICE void add(const Fetched &other) {
        for_lanes<PACKS>([&](int k) {
            const auto a = (*this)[k], b = other[k];
            Word<16> bits;
            store_pack(reinterpret_cast<T *>(&bits), 0,
                       make_pack<T, N>([&](int i) { return a[i] + b[i]; }));
            memcpy(&packs[k], &bits, sizeof bits);
        });
    }
};

/* As norm_rows_forward(). */
template <typename T, int N>
WF_RESIDENT_KERNEL(norm_held_forward, BLOCK, 3, Norm<T> norm, Rows rows) {
    for_each_row(rows, [&](const Row &row) {
        Fetched<T, N, FORWARD_PACKS> xs, addends;
        xs.fetch(rows, norm.x, row.start, row.width);
        const bool has_pivot = norm.centred && !norm.fixed && row.width > 0;
        float pivot = has_pivot ? load(norm.x, row.start) : 0;
        if (norm.addend) {
            addends.fetch(rows, norm.addend, row.start, row.width);
            pivot = has_pivot ? widen(narrow<T>(pivot + load(norm.addend, row.start))) : 0;
            xs.add(addends);
        }
        Pack<T, N> x[FORWARD_PACKS];
        for_lanes<FORWARD_PACKS>([&](int k) { x[k] = xs[k]; });
        const auto each_pack = [&](auto visit) {
            each_held<N, FORWARD_PACKS>(rows, row.width, [&](int k, int) { visit(x[k]); });
        };
        const auto xhat = standardizer_for<N>(
            norm, row, [&] { return pivot; }, each_pack);
        each_held<N, FORWARD_PACKS>(rows, row.width, [&](int k, int column) {
            if (norm.sum)
                store_pack(norm.sum, row.start + column, x[k]);
            store_y(norm, row, column, x[k], xhat);
        });
    });
}

/* What the backward pass reads of one row before it can begin. */
template <typename T, int N> struct FetchedRow {
    Fetched<T, N, BACKWARD_PACKS> x, dy;
    Statistics<float> statistics = {};

    WF_DEVICE void fetch(const Norm<T> &norm, const Rows &rows, int64_t number) {
        if (number >= rows.count)
            return;
        x.fetch(rows, norm.x, number * rows.width, rows.width);
        dy.fetch(rows, norm.dy, number * rows.width, rows.width);
        statistics = load_statistics(norm.statistics, rows.count, number);
    }
};

/* Adds up the teams' sums of each column, a pack at a time, and stores the block's. */
template <typename T, int N>
WF_DEVICE void total_columns(const Norm<T> &norm, const Rows &rows, const Partials<float> &partials,
                             const Pair<float> (&sums)[BACKWARD_PACKS][N]) {
    /* The padding puts the N sums of a thread in different banks. */
    __shared__ Pair<float> found[N][ROW_THREADS + 2];
    for_lanes<BACKWARD_PACKS>([&](int k) {
        for_lanes<N>([&](int i) { found[i][threadIdx.x] = sums[k][i]; });
        __syncthreads();
        const int first = k * rows.team * N;
        const int count = (int)wf_min(rows.team * N, rows.width - first);
#pragma unroll 1
        for (int j = (int)threadIdx.x; j < count; j += (int)blockDim.x) {
            Pair<float> total = {};
#pragma unroll 1
            for (int thread = j / N; thread < (int)blockDim.x; thread += rows.team)
                total = total + found[j % N][thread];
            store_column_sums(norm, partials, first + j, total);
        }
        __syncthreads();
    });
}

/* As norm_rows_backward(). A team fetches its next row as soon as it has unpacked this one, since
 * the one block that a multiprocessor has registers for would otherwise leave the memory idle. */
template <typename T, int N>
WF_RESIDENT_KERNEL(norm_held_backward, ROW_THREADS, 1, Norm<T> norm, Rows rows,
                   Partials<float> partials, unsigned *counter) {
    Pair<float> columns[BACKWARD_PACKS][N] = {};
    int64_t ahead = (int64_t)blockIdx.x * rows.teams + (int)threadIdx.x / rows.team;
    FetchedRow<T, N> fetched;
    fetched.fetch(norm, rows, ahead);
    for_each_row(rows, [&](const Row &row) {
        const auto standardize = standardizer_of(fetched.statistics);
        Pack<T, N> xhat[BACKWARD_PACKS] = {}, g[BACKWARD_PACKS] = {};
        Pair<float> sums = {};
        each_held<N, BACKWARD_PACKS>(rows, row.width, [&](int k, int column) {
            const auto x = fetched.x[k], dy = fetched.dy[k];
            const auto scale = load_parameter<T, N>(norm.scale, column, 1);
            for_lanes<N>([&](int i) {
                xhat[k][i] = standardize(x[i]);
                g[k][i] = dy[i] * scale[i];
                sums = {sums.first + g[k][i], fma(g[k][i], xhat[k][i], sums.second)};
                columns[k][i] = {columns[k][i].first + dy[i],
                                 fma(dy[i], xhat[k][i], columns[k][i].second)};
            });
        });
        Fetched<T, N, BACKWARD_PACKS> addends;
        if (norm.addend && norm.result)
            addends.fetch(rows, norm.addend, row.start, row.width);
        fetched.fetch(norm, rows, ahead += (int64_t)gridDim.x * rows.teams);
        if (!norm.result)
            return;
        const auto means = gradient_means_of(norm, row, sums);
        each_held<N, BACKWARD_PACKS>(rows, row.width, [&](int k, int column) {
            auto dx = make_pack<T, N>([&](int i) {
                return dx_of(g[k][i], xhat[k][i], standardize.inverse, means, norm.fixed);
            });
            if (norm.addend) {
                const auto addend = addends[k];
                for_lanes<N>([&](int i) { dx[i] += addend[i]; });
            }
            store_pack(norm.result, row.start + column, dx);
        });
    });
    if (partials.data)
        total_columns(norm, rows, partials, columns);
    if (counter && is_last_block(counter))
        finish_parameters(norm, partials);
}

} // namespace wf

#endif

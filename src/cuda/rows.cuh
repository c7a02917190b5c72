/* Support for kernels that work on a matrix row by row, such as softmax and LayerNorm.
 *
 * - A team is the neighbouring threads that share one row. A block has one team or several.
 * - A pack is N neighbouring elements that a thread loads together, at best 128 bits. The team's
 *   threads take the row's packs in turn.
 * - A row is on chip if the team has copied it to shared memory, so that several passes over it
 *   read device memory only once. */
#ifndef WF_CUDA_ROWS_CUH
#define WF_CUDA_ROWS_CUH

#include "cuda/collective.cuh"
#include "cuda/launch.cuh"

namespace wf {

constexpr int ROW_THREADS = 512; /* the most in a team, and in a block */
constexpr int IN_FLIGHT = 4;     /* loads that a thread issues before it waits for one */

/* Calls visit(i) for each lane of a pack. */
template <int N, typename Visit> WF_DEVICE void for_lanes(Visit visit) {
#pragma unroll
    for (int i = 0; i < N; i++)
        visit(i);
}

template <typename T, int N, typename Formula> WF_DEVICE Pack<T, N> make_pack(Formula formula) {
    Pack<T, N> pack;
    for_lanes<N>([&](int i) { pack[i] = formula(i); });
    return pack;
}

/* From sm_80 on, 128 bits can go to shared memory without passing through registers, so a thread
 * has any number in flight. */
#ifndef __CUDACC__
constexpr bool HAS_DIRECT_COPIES = true;
using wf_sim::await_packs;
using wf_sim::start_direct_copy;
#elif defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
constexpr bool HAS_DIRECT_COPIES = true;

WF_DEVICE void start_direct_copy(void *to, const void *from) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                 :
                 : "r"((unsigned)__cvta_generic_to_shared(to)), "l"(__cvta_generic_to_global(from))
                 : "memory");
}

/* Waits for all the thread's own calls of fetch_packs(). */
WF_DEVICE void await_packs() {
    asm volatile("cp.async.wait_all;" : : : "memory");
}
#else
constexpr bool HAS_DIRECT_COPIES = false;

WF_DEVICE void start_direct_copy(void *, const void *) {}
WF_DEVICE void await_packs() {}
#endif

/* Starts to copy `count` packs to shared memory, `stride` elements apart, from the addresses that
 * next() gives in turn. */
template <int N, typename T, typename Next>
WF_DEVICE void fetch_packs(T *to, int stride, int count, Next next) {
    using Bits = Word<sizeof(T) * N>;
    if constexpr (HAS_DIRECT_COPIES && sizeof(Bits) == 16) {
#pragma unroll 1
        for (int i = 0; i < count; i++)
            start_direct_copy(to + i * stride, next());
    } else {
#pragma unroll 1
        for (int first = 0; first < count; first += IN_FLIGHT) {
            Bits bits[IN_FLIGHT] = {};
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; i++)
                if (first + i < count)
                    bits[i] = *reinterpret_cast<const Bits *>(next());
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; i++)
                if (first + i < count)
                    *reinterpret_cast<Bits *>(to + (first + i) * stride) = bits[i];
        }
    }
}

struct Rows {
    int64_t count, width;
    int team;     /* threads per row, a power of two */
    int teams;    /* per block */
    bool on_chip; /* the block's rows fit in shared memory */
};

/* A thread's view of its team's row. Past the last row it is empty, because every thread must
 * still take part in the reductions. */
struct Row {
    int64_t number, start, width;
    int team, lane;
    int slot;   /* which of the block's teams */
    bool leads; /* it is the first thread of a real row, and writes what the team has found */

    /* Calls visit(column) for each of the thread's packs. */
    template <int N, typename Visit> WF_DEVICE void each(Visit visit) const {
#pragma unroll 1
        for (int64_t column = lane * N; column < width; column += team * N)
            visit(column);
    }

    template <typename T, typename Combine> WF_DEVICE T reduce(T value, Combine combine) const {
        return group_reduce(value, combine, team);
    }

    /* Orders the team's accesses to memory. */
    WF_DEVICE void synchronize() const {
        if (team > WARP)
            __syncthreads();
        else
            __syncwarp();
    }

    /* Where the thread reads its packs of `matrix` from, after await_packs(): a copy in `room`, if
     * there is any. */
    template <int N, typename T> WF_DEVICE const T *fetch(const T *matrix, T *room) const {
        const T *row = matrix + start;
        if (!room)
            return row;
        const int first = lane * N, step = team * N;
        const int count = ((int)width - first + step - 1) >> (__ffs(step) - 1);
        int taken = 0;
        fetch_packs<N>(room + first, step, count, [&] { return row + first + taken++ * step; });
        return room;
    }

    /* Fetches, and waits for this and every earlier fetch. */
    template <int N, typename T> WF_DEVICE const T *fetch_and_wait(const T *matrix, T *room) const {
        const T *row = fetch<N>(matrix, room);
        await_packs();
        return row;
    }
};

/* Calls visit(row) on every thread of the block, the same number of times. */
template <typename Visit> WF_DEVICE void for_each_row(const Rows &rows, Visit visit) {
    const int slot = (int)threadIdx.x / rows.team, lane = (int)threadIdx.x % rows.team;
#pragma unroll 1
    for (int64_t first = (int64_t)blockIdx.x * rows.teams; first < rows.count;
         first += (int64_t)gridDim.x * rows.teams) {
        const bool is_real = first + slot < rows.count;
        const int64_t number = is_real ? first + slot : first;
        visit(Row{number, number * rows.width, is_real ? rows.width : 0, rows.team, lane, slot,
                  is_real && lane == 0});
    }
}

/* The team's room for its row of an operand, or NULL. */
template <typename T>
WF_DEVICE T *room_for(const Rows &rows, const Row &row, T *shared, int operand = 0) {
    return rows.on_chip ? shared + (operand * rows.teams + row.slot) * (int)rows.width : nullptr;
}

/* Two numbers that are reduced together. */
template <typename R> struct Pair {
    R first, second;

    WF_DEVICE Pair operator+(const Pair &other) const {
        return {first + other.first, second + other.second};
    }
};

/* sum(exp(x - largest)). The largest elements each add exactly 1, and are counted apart so that the
 * other terms are not lost beside them. */
struct ExpSum {
    float ones, others;

    WF_DEVICE void add(float shifted) {
        ones += shifted == 0 ? 1.0F : 0.0F;
        others += shifted == 0 ? 0.0F : expf(shifted);
    }

    /* The sum from a largest element that is higher by `rise`. */
    WF_DEVICE ExpSum lowered(float rise) const {
        return rise == 0 ? *this : ExpSum{0, (ones + others) * expf(-rise)};
    }

    WF_DEVICE ExpSum operator+(const ExpSum &other) const {
        return {ones + other.ones, others + other.others};
    }

    WF_DEVICE float logarithm() const {
        return log1pf(others + (ones - 1));
    }
};

/* ---- For launchers ---- */

/* How many blocks a multiprocessor's shared memory has room for. */
inline int64_t blocks_on_chip(const weft_compute_context *context, int64_t dynamic_bytes) {
    constexpr int OTHER_BYTES = 2048; /* the reductions', and what the driver keeps for a block */
    return wf_cuda_properties_of(context)->max_shared_bytes / (dynamic_bytes + OTHER_BYTES);
}

inline bool fits_on_chip(const weft_compute_context *context, int64_t dynamic_bytes) {
    return blocks_on_chip(context, dynamic_bytes) > 0;
}

/* Chooses the teams. A thread gets about `share` packs of its row, but a team is never so small
 * that it reads only part of a cache line. */
inline Rows rows_of(int64_t count, int64_t width, int pack = 1, int most_threads = ROW_THREADS,
                    int share = IN_FLIGHT) {
    constexpr int LEAST_BLOCK = 128, LINE_PACKS = 8;
    const int64_t packs = width / pack;
    const int64_t wanted = wf_max(wf_divide_up(packs, share), wf_min(packs, LINE_PACKS));
    const int team = power_of_two_for(wanted, most_threads);
    return {count, width, team, (int)wf_max(LEAST_BLOCK / team, 1), false};
}

inline Grid grid_for(const weft_compute_context *context, const Rows &rows) {
    const int threads = rows.team * rows.teams;
    return {blocks_for(context, wf_divide_up(rows.count, rows.teams), threads), (unsigned)threads};
}

/* As grid_for(), and keeps copies of the rows on chip if `column_bytes` for each of their elements
 * fit there. */
inline Grid grid_with_rows_on_chip(const weft_compute_context *context, Rows *rows,
                                   int64_t column_bytes) {
    const int64_t bytes = rows->teams * rows->width * column_bytes;
    Grid grid = grid_for(context, *rows);
    rows->on_chip = fits_on_chip(context, bytes);
    grid.shared_bytes = rows->on_chip ? (size_t)bytes : 0;
    return grid;
}

} // namespace wf

#endif

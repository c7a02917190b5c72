/* Products of square tiles on the tensor cores, through nvcuda::wmma. A block stages two tiles in
 * shared memory, and each of its warps multiplies its own part of the result.
 *
 * 1. A fragment is a 16 by 16 matrix that a warp holds in registers. Which lane has which element
 *    is unspecified, so sums are read only after they have been stored in shared memory.
 * 2. Every row of a tile starts at a multiple of 32 bytes, as PTX requires.
 * 3. A tile is staged as far as the next multiple of 16 rows and columns, with zeros past the ends
 *    of its matrix. Fragments beyond that are never loaded, and sums beyond it mean nothing.
 * 4. Whole warps make every call, with the same arguments in each lane.
 * 5. Before sm_80 the code for bf16 and TF32 is empty, so launchers ask has_fragments() first. */
#ifndef WF_CUDA_TENSOR_CORES_CUH
#define WF_CUDA_TENSOR_CORES_CUH

#include <mma.h>

#include "cuda/rows.cuh"

namespace wf {

namespace wmma = nvcuda::wmma;

constexpr int FRAGMENT = 16, TENSOR_TILE = 64;

/* The architecture whose code this GPU runs: the latest that the module has and that it can. */
inline int architecture_in_use(const wf_cuda_properties &gpu) {
#ifdef __CUDA_ARCH_LIST__
    int latest = 0;
    for (const int compiled : {__CUDA_ARCH_LIST__})
        if (compiled / 10 <= gpu.capability)
            latest = (int)wf_max(latest, compiled / 10);
    return latest;
#else
    return gpu.capability;
#endif
}

/* f32 counts only where the user allows it to be rounded to TF32. */
inline bool has_fragments(const wf_cuda_properties &gpu, weft_dtype dtype) {
    const bool needs_sm_80 = dtype == WEFT_BF16 || (dtype == WEFT_F32 && gpu.allows_tf32);
    return needs_sm_80 ? architecture_in_use(gpu) >= 80
                       : dtype == WEFT_F16 && architecture_in_use(gpu) >= 70;
}

/* Operands are f16, bf16, or floats that stand for TF32. */
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
template <typename T> constexpr bool HAS_FRAGMENTS = true;
using tf32 = wmma::precision::tf32;

WF_DEVICE float rounded_operand(float element) {
    return wmma::__float_to_tf32(element);
}
#else
template <typename T> constexpr bool HAS_FRAGMENTS = std::is_same_v<T, f16> &&__CUDA_ARCH__ >= 700;
struct tf32;
#endif

template <typename T> WF_DEVICE T rounded_operand(T element) {
    return element;
}

/* ---- Tiles in shared memory ---- */

template <typename T> struct alignas(32) Tile {
    /* The padding spreads a column over the banks of shared memory. */
    static constexpr int PITCH = TENSOR_TILE + 32 / sizeof(T);
    T items[TENSOR_TILE * PITCH];

    WF_DEVICE T *at(int row, int column) {
        return items + row * PITCH + column;
    }
};

/* How many of `count` rows or columns a tile holds. */
WF_DEVICE int within_tile(int64_t count) {
    return (int)wf_min(count, TENSOR_TILE);
}

/* The same, rounded up to whole fragments. */
WF_DEVICE int staged_length(int count) {
    return (min(count, TENSOR_TILE) + FRAGMENT - 1) & -FRAGMENT;
}

/* Copies N elements at a time, with IN_FLIGHT loads issued before the first store. */
template <int THREADS, int N, typename T, typename Find, typename See>
WF_DEVICE void stage_packs(Tile<T> &tile, int rows, int columns, Find find, See see) {
    using Bits = Word<N * sizeof(T)>;
    constexpr int ACROSS = TENSOR_TILE / N, DOWN = THREADS / ACROSS;
    constexpr int BATCH = IN_FLIGHT * DOWN <= TENSOR_TILE ? IN_FLIGHT : TENSOR_TILE / DOWN;
    const int column = (int)threadIdx.x % ACROSS * N;
    if (column >= staged_length(columns))
        return;
#pragma unroll 1
    for (int first = (int)threadIdx.x / ACROSS; first < staged_length(rows);
         first += BATCH * DOWN) {
        Bits batch[BATCH];
        for_lanes<BATCH>([&](int i) {
            const int row = first + i * DOWN;
            const T *from = row < rows && column < columns ? find(row, column) : nullptr;
            batch[i] = from ? *reinterpret_cast<const Bits *>(from) : 0;
        });
        for_lanes<BATCH>([&](int i) {
            T *to = tile.at(first + i * DOWN, column);
            see(batch[i]);
            if constexpr (is_half<T>) {
                *reinterpret_cast<Bits *>(to) = batch[i];
            } else {
                store_pack(to, 0, make_pack<T, N>([&](int j) {
                               return rounded_operand(
                                   __uint_as_float((unsigned)(batch[i] >> 32 * j)));
                           }));
            }
        });
    }
}

/* A block of THREADS fills a tile with the start of a `rows` by `columns` matrix. find(row, column)
 * gives an element's address, or NULL for a zero. With `in_packs`, it is asked only for the first
 * element of each 128 bits, which must be aligned. see(bits) is shown all that the thread loads. */
template <int THREADS, typename T, typename Find, typename See>
WF_DEVICE void stage(Tile<T> &tile, int64_t rows, int64_t columns, bool in_packs, Find find,
                     See see) {
    const int height = within_tile(rows), width = within_tile(columns);
    if (in_packs)
        stage_packs<THREADS, PACK<T>>(tile, height, width, find, see);
    else
        stage_packs<THREADS, 1>(tile, height, width, find, see);
}

/* ---- Products ---- */

/* Which operand of a product is the transpose of its tile. */
enum class Transposed { neither, left, right };

/* c += a b, where a is `rows` by `depth`, and b `depth` by `columns`. Each may exceed a tile. */
struct TileProduct {
    int rows, columns, depth;
    Transposed transposed;
};

/* A warp's part of a tile of sums, in a block of THREADS. The warps stand in two columns. */
template <int THREADS, typename T> struct WarpSums {
    static constexpr int ACROSS = TENSOR_TILE / FRAGMENT / 2;
    static constexpr int DOWN = TENSOR_TILE / FRAGMENT / (THREADS / WARP / 2);
    static constexpr int DEPTH = is_half<T> ? 16 : 8; /* of one product of fragments */

    template <typename Use, typename Number, typename Layout = void>
    using Fragment = wmma::fragment<Use, FRAGMENT, FRAGMENT, DEPTH, Number, Layout>;

    Fragment<wmma::accumulator, float> sums[DOWN][ACROSS];

    WF_DEVICE WarpSums() {
        each([&](int i, int j) { wmma::fill_fragment(sums[i][j], 0.0f); });
    }

    WF_DEVICE void add(const TileProduct &product, Tile<T> &a, Tile<T> &b) {
        if (row_of(0) >= product.rows || column_of(0) >= product.columns)
            return;
        if (product.transposed == Transposed::left)
            add_as<wmma::col_major, wmma::row_major>(product, a, b);
        else if (product.transposed == Transposed::right)
            add_as<wmma::row_major, wmma::col_major>(product, a, b);
        else
            add_as<wmma::row_major, wmma::row_major>(product, a, b);
    }

    WF_DEVICE void load_from(Tile<float> &c) {
        each([&](int i, int j) {
            wmma::load_matrix_sync(sums[i][j], c.at(row_of(i), column_of(j)), c.PITCH,
                                   wmma::mem_row_major);
        });
    }

    WF_DEVICE void store_in(Tile<float> &c) const {
        each([&](int i, int j) {
            wmma::store_matrix_sync(c.at(row_of(i), column_of(j)), sums[i][j], c.PITCH,
                                    wmma::mem_row_major);
        });
    }

  private:
    static WF_DEVICE int row_of(int i) {
        return ((int)threadIdx.x / WARP / 2 * DOWN + i) * FRAGMENT;
    }

    static WF_DEVICE int column_of(int j) {
        return ((int)threadIdx.x / WARP % 2 * ACROSS + j) * FRAGMENT;
    }

    template <typename Visit> static WF_DEVICE void each(Visit visit) {
        for_lanes<DOWN>([&](int i) { for_lanes<ACROSS>([&](int j) { visit(i, j); }); });
    }

    template <typename Use, typename Number, typename Layout>
    static WF_DEVICE void load(Fragment<Use, Number, Layout> &to, Tile<T> &from, int row,
                               int column) {
        const bool by_rows = std::is_same_v<Layout, wmma::row_major>;
        wmma::load_matrix_sync(to, by_rows ? from.at(row, column) : from.at(column, row),
                               from.PITCH);
    }

    template <typename LeftLayout, typename RightLayout>
    WF_DEVICE void add_as(const TileProduct &product, Tile<T> &a, Tile<T> &b) {
        using Number = std::conditional_t<is_half<T>, T, tf32>;
        /* A fragment past the end repeats the last one, which costs fewer registers than a branch.
         */
        const int last_row = staged_length(product.rows) - FRAGMENT;
        const int last_column = staged_length(product.columns) - FRAGMENT;
#pragma unroll 1
        for (int k = 0; k < staged_length(product.depth); k += DEPTH) {
            Fragment<wmma::matrix_a, Number, LeftLayout> left[DOWN];
            for_lanes<DOWN>([&](int i) { load(left[i], a, min(row_of(i), last_row), k); });
            for_lanes<ACROSS>([&](int j) {
                Fragment<wmma::matrix_b, Number, RightLayout> right;
                load(right, b, k, min(column_of(j), last_column));
                for_lanes<DOWN>(
                    [&](int i) { wmma::mma_sync(sums[i][j], left[i], right, sums[i][j]); });
            });
        }
    }
};

} // namespace wf

#endif

/* The tiles of attention. A block multiplies matrices into a TILE by TILE result, of which each
 * thread keeps a PATCH by PATCH square in registers. TileMemory does so with f32 multiply-adds,
 * whatever the operands. tensor_tiles.cuh has the same three functions on the tensor cores. */
#ifndef WF_CUDA_ATTENTION_ATTENTION_CUH
#define WF_CUDA_ATTENTION_ATTENTION_CUH

#include "cuda/attention/heads.cuh"

namespace wf {

constexpr int TILE = 64, PATCH = 4;
constexpr int PATCHES = TILE / PATCH; /* across a tile; their threads are neighbours in a warp */
constexpr int TILE_THREADS = PATCHES * PATCHES;
constexpr int SLICE = 32;           /* of the inner axis, in shared memory at a time */
constexpr int PITCH = TILE + PATCH; /* of rows in shared memory, to spread them over the banks */

struct Patch {
    float items[PATCH][PATCH];

    static WF_DEVICE int first_row() {
        return (int)threadIdx.x / PATCHES * PATCH;
    }

    static WF_DEVICE int first_column() {
        return (int)threadIdx.x % PATCHES * PATCH;
    }

    /* Calls visit(i, j) for each item. */
    template <typename Visit> static WF_DEVICE void each(Visit visit) {
        for_lanes<PATCH>([&](int i) { for_lanes<PATCH>([&](int j) { visit(i, j); }); });
    }
};

/* Copies the first `depth` rows and TILE columns, in the order that they lie in memory. Returns
 * whether this thread met a NaN or an infinity. */
static __device__ __attribute__((noinline)) bool copy_slice(float *to, Matrix from, int depth) {
    const bool by_rows = from.column_stride == 1;
    const int count = by_rows ? depth * TILE : SLICE * TILE;
    bool is_finite = true;
#pragma unroll 2
    for (int i = (int)threadIdx.x; i < count; i += TILE_THREADS) {
        const int row = by_rows ? i / TILE : i % SLICE, column = by_rows ? i % TILE : i / SLICE;
        if (row >= depth)
            continue;
        const float element =
            column < from.columns ? from.floats.get<float>(from.index_of(row, column)) : 0;
        to[row * PITCH + column] = element;
        is_finite &= fabsf(element) < INFINITY;
    }
    return !is_finite;
}

/* c += a' b, of shared matrices with `depth` rows. */
WF_DEVICE void multiply_slices(Patch &c, const float *a, const float *b, int depth) {
#pragma unroll 4
    for (int k = 0; k < depth; k++) {
        const auto left = load_pack<PATCH>(a, k * PITCH + Patch::first_row());
        const auto right = load_pack<PATCH>(b, k * PITCH + Patch::first_column());
        Patch::each([&](int i, int j) { c.items[i][j] = fmaf(left[i], right[j], c.items[i][j]); });
    }
}

/* The same, but a 0 in a hides whatever b holds. */
WF_DEVICE void multiply_skipping_zeros(Patch &c, const float *a, const float *b, int depth) {
#pragma unroll 1
    for (int k = 0; k < depth; k++) {
        const float *left = a + k * PITCH + Patch::first_row();
        const float *right = b + k * PITCH + Patch::first_column();
        Patch::each([&](int i, int j) {
            if (left[i] != 0)
                c.items[i][j] = fmaf(left[i], right[j], c.items[i][j]);
        });
    }
}

struct alignas(16) TileMemory {
    static constexpr int FORWARD_BLOCKS = 2; /* that share a multiprocessor */

    float left[SLICE * PITCH], right[SLICE * PITCH];
    float weights[TILE * PITCH]; /* a row for each place along the next product's inner axis */

    /* The first tile of a b'. */
    WF_DEVICE Patch dot_rows(const Matrix &a, const Matrix &b) {
        Patch c = {};
#pragma unroll 1
        for (int64_t k = 0; k < a.columns; k += SLICE) {
            const int depth = (int)wf_min(SLICE, a.columns - k);
            copy_slice(left, a.from(0, k).transposed(), depth);
            copy_slice(right, b.from(0, k).transposed(), depth);
            __syncthreads();
            if (Patch::first_row() < a.rows && Patch::first_column() < b.rows)
                multiply_slices(c, left, right, depth);
            __syncthreads();
        }
        return c;
    }

    /* Makes a tile, or its transpose, the left operand of add_weighted(). */
    WF_DEVICE void set_weights(const Patch &patch, bool transpose, weft_dtype) {
        const int row = transpose ? Patch::first_row() : Patch::first_column();
        const int column = transpose ? Patch::first_column() : Patch::first_row();
        for_lanes<PATCH>([&](int i) {
            store_pack(weights, (row + i) * PITCH + column, make_pack<float, PATCH>([&](int j) {
                           return transpose ? patch.items[i][j] : patch.items[j][i];
                       }));
        });
    }

    /* c += weights b, in the first `rows` rows. b has at least one row and one column. A weight of
     * 0 hides a NaN or an infinity in b. */
    WF_DEVICE void add_weighted(Patch &c, int64_t rows, const Matrix &b) {
#pragma unroll 1
        for (int k = 0; k < wf_min(TILE, b.rows); k += SLICE) {
            const int depth = (int)wf_min(SLICE, b.rows - k);
            const bool skips_zeros = __syncthreads_or(copy_slice(right, b.from(k, 0), depth));
            const bool has_work = Patch::first_row() < rows && Patch::first_column() < b.columns;
            if (has_work && skips_zeros)
                multiply_skipping_zeros(c, weights + k * PITCH, right, depth);
            else if (has_work)
                multiply_slices(c, weights + k * PITCH, right, depth);
            __syncthreads();
        }
    }
};

/* A block's result: a tile of rows, and up to BAND columns. */
constexpr int BAND_TILES = 2, BAND = BAND_TILES * TILE;

struct Band {
    Patch tiles[BAND_TILES];

    template <typename Memory>
    WF_DEVICE void add_weighted(Memory &memory, int64_t rows, const Matrix &b) {
        for_lanes<BAND_TILES>([&](int tile) {
            if (tile * TILE < b.columns)
                memory.add_weighted(tiles[tile], rows, b.from(0, tile * TILE));
        });
    }

    WF_DEVICE void scale_row(int i, float factor) {
        for_lanes<BAND_TILES>(
            [&](int tile) { for_lanes<PATCH>([&](int j) { tiles[tile].items[i][j] *= factor; }); });
    }

    WF_DEVICE void store_in(const Matrix &to) const {
        for_lanes<BAND_TILES>([&](int tile) {
            Patch::each([&](int i, int j) {
                const int row = Patch::first_row() + i;
                const int column = tile * TILE + Patch::first_column() + j;
                if (row < to.rows && column < to.columns)
                    to.floats.set(to.index_of(row, column), tiles[tile].items[i][j]);
            });
        });
    }
};

} // namespace wf

#endif

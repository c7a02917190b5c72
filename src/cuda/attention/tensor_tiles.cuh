/* Attention's products on the tensor cores, for f16 and bf16. Each product is stored in shared
 * memory and read back as patches, so masks, the softmax and dropout are those of the f32 tiles.
 *
 * 1. The type is chosen at run time, so that one kernel serves both. Tiles are declared as f16.
 * 2. Weights are rounded to the operands' type. In f16 they are first scaled by a power of two for
 *    each tile, because a score's gradient can lie far outside that type's range.
 * 3. A tensor core makes NaN of 0 * infinity. So if a tile of b is not finite, plain multiply-adds
 *    take its place, and a weight of 0 still hides it.
 * 4. No matrix is empty. Every product ends with a barrier, after which only `sums` is read. */
#ifndef WF_CUDA_ATTENTION_TENSOR_TILES_CUH
#define WF_CUDA_ATTENTION_TENSOR_TILES_CUH

#include "cuda/attention/attention.cuh"
#include "cuda/tensor_cores.cuh"

namespace wf {

static_assert(TILE == TENSOR_TILE, "patches are read from the tensor cores' tiles");

/* Returns whether this thread met a NaN or an infinity. */
static __device__ __attribute__((noinline)) bool stage_halves(Tile<f16> &tile, Matrix from) {
    constexpr uint32_t SIGNS = 0x80008000;
    /* Adding this carries into the sign of each half whose exponent is all ones. */
    const uint32_t exponents_of_one = from.floats.dtype == WEFT_F16 ? 0x04000400 : 0x00800080;
    uint32_t carries = 0;
    const auto find = [&](int row, int column) {
        return static_cast<const f16 *>(from.floats.data) + from.index_of(row, column);
    };
    const auto see = [&](auto bits) {
        for_lanes<(sizeof bits + 3) / 4>(
            [&](int i) { carries |= ((uint32_t)(bits >> 32 * i) & ~SIGNS) + exponents_of_one; });
    };
    stage<TILE_THREADS>(tile, from.rows, from.columns, from.has_packs_of(PACK<f16>), find, see);
    return carries & SIGNS;
}

/* The power of two that brings the largest finite weight of the block's tile to about 2^14. */
WF_DEVICE float scale_for_f16(const Patch &weights) {
    constexpr int BIAS = 127, TARGET = 14, SHIFT = 23;
    float largest = 0x1p-100f; /* so that the scale is finite */
    Patch::each([&](int i, int j) {
        const float size = fabsf(weights.items[i][j]);
        largest = size < INFINITY ? fmaxf(largest, size) : largest;
    });
    const int exponent = (__float_as_int(block_reduce(largest, Max())) >> SHIFT) - BIAS;
    return __int_as_float((TARGET - exponent + BIAS) << SHIFT);
}

struct TensorTileMemory {
    /* Two would leave each thread 128 registers, and some architectures then spill a few. */
    static constexpr int FORWARD_BLOCKS = 1;

    Tile<f16> left, right;
    Tile<float> sums;
    float weights_scale;
    Transposed weights_order;

    /* These three do what TileMemory's do. */

    WF_DEVICE Patch dot_rows(const Matrix &a, const Matrix &b) {
#pragma unroll 1
        for (int64_t k = 0; k < a.columns; k += TILE) {
            stage_halves(left, a.from(0, k));
            stage_halves(right, b.from(0, k));
            __syncthreads();
            multiply(product_of(a.rows, b.rows, a.columns - k, Transposed::right), a.floats.dtype,
                     k > 0);
            __syncthreads();
        }
        Patch c = {};
        add_sums(c, 1);
        return c;
    }

    WF_DEVICE void set_weights(const Patch &patch, bool transpose, weft_dtype dtype) {
        const float scale = dtype == WEFT_F16 ? scale_for_f16(patch) : 1;
        with_type(dtype, [&](auto zero) {
            using T = decltype(zero);
            for_lanes<PATCH>([&](int i) {
                store_pack(as<T>(left).at(Patch::first_row() + i, Patch::first_column()), 0,
                           make_pack<T, PATCH>([&](int j) { return patch.items[i][j] * scale; }));
            });
        });
        if (threadIdx.x == 0) {
            weights_scale = scale;
            weights_order = transpose ? Transposed::left : Transposed::neither;
        }
    }

    WF_DEVICE void add_weighted(Patch &c, int64_t rows, const Matrix &b) {
        const bool skips_zeros = __syncthreads_or(stage_halves(right, b));
        const TileProduct product = product_of(rows, b.columns, b.rows, weights_order);
        const float unscale = 1 / weights_scale;
        if (skips_zeros)
            multiply_skipping_zeros(product, b.floats.dtype);
        else
            multiply(product, b.floats.dtype, false);
        __syncthreads();
        add_sums(c, unscale);
    }

  private:
    template <typename T> static WF_DEVICE Tile<T> &as(Tile<f16> &tile) {
        return reinterpret_cast<Tile<T> &>(tile);
    }

    template <typename Function> static WF_DEVICE void with_type(weft_dtype dtype, Function call) {
        if constexpr (HAS_FRAGMENTS<f16>)
            if (dtype == WEFT_F16)
                call(f16());
        if constexpr (HAS_FRAGMENTS<bf16>)
            if (dtype == WEFT_BF16)
                call(bf16());
    }

    static WF_DEVICE TileProduct product_of(int64_t rows, int64_t columns, int64_t depth,
                                            Transposed transposed) {
        return {within_tile(rows), within_tile(columns), within_tile(depth), transposed};
    }

    /* c += factor * sums */
    WF_DEVICE void add_sums(Patch &c, float factor) {
        for_lanes<PATCH>([&](int i) {
            const auto row =
                load_pack<PATCH>(sums.at(Patch::first_row() + i, Patch::first_column()), 0);
            for_lanes<PATCH>([&](int j) { c.items[i][j] = fmaf(row[j], factor, c.items[i][j]); });
        });
    }

    /* sums = left right, or sums += left right. Inlined, this makes the kernels spill registers. */
    __device__ __attribute__((noinline)) void multiply(TileProduct product, weft_dtype dtype,
                                                       bool adds) {
        with_type(dtype, [&](auto zero) {
            using T = decltype(zero);
            WarpSums<TILE_THREADS, T> part;
            if (adds)
                part.load_from(sums);
            part.add(product, as<T>(left), as<T>(right));
            part.store_in(sums);
        });
    }

    /* sums = left right, where a 0 in `left` hides whatever it meets. */
    __device__ __attribute__((noinline)) void multiply_skipping_zeros(TileProduct product,
                                                                      weft_dtype dtype) {
        const bool is_transposed = product.transposed == Transposed::left;
#pragma unroll 1
        for (int i = (int)threadIdx.x; i < TILE * TILE; i += TILE_THREADS) {
            const int row = i / TILE, column = i % TILE;
            const bool is_wanted = row < product.rows && column < product.columns;
            const int depth = is_wanted ? product.depth : 0;
            float sum = 0;
#pragma unroll 1
            for (int k = 0; k < depth; k++) {
                const f16 *weight = is_transposed ? left.at(k, row) : left.at(row, k);
                sum +=
                    times(load_float(weight, dtype, 0), load_float(right.at(k, column), dtype, 0));
            }
            *sums.at(row, column) = sum;
        }
    }
};

} // namespace wf

#endif

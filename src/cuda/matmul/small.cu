/* Small products that have something to add to their result. Such a product takes about as long as
 * a launch does, so doing everything in one launch counts for more than cuBLAS's arithmetic. */
#include "cuda/elementwise/functions.cuh"
#include "cuda/floats.cuh"
#include "cuda/launch.cuh"
#include "cuda/matmul/matmul.cuh"

using namespace wf;

namespace {

constexpr int SIDE = 16, DEPTH = 64;
/* With this much between lines, the packs that a quarter of a warp reads lie in different banks. */
constexpr int PITCH = DEPTH + PACK<float>;

/* The rows of a, or the columns of b: lines along the inner axis. */
struct Lines {
    Floats elements;
    int count;
    int64_t line_stride, inner_stride;

    /* tile[line, i] = lines[first + line, start + i], or 0 beyond either end. Neighbouring threads
     * read neighbouring elements. */
    WF_DEVICE void fetch(float *tile, int first, int start, int k) const {
        const bool along_lines = inner_stride == 1;
#pragma unroll
        for (int turn = 0; turn < DEPTH / SIDE; turn++) {
            const int item = turn * SIDE * SIDE + (int)threadIdx.x;
            const int line = along_lines ? item / DEPTH : item % SIDE;
            const int i = along_lines ? item % DEPTH : item / SIDE;
            const bool exists = first + line < count && start + i < k;
            tile[line * PITCH + i] =
                exists
                    ? elements.get<float>((first + line) * line_stride + (start + i) * inner_stride)
                    : 0;
        }
    }
};

struct SmallProduct {
    Lines a, b;
    int k;
    Floats result, bias, operand, product, sums;
    bool has_formula, sums_a;
    Formula<float> formula;

    WF_DEVICE void finish(int row, int column, float total, float line_sum) const {
        const int at = row * b.count + column;
        if (bias.data)
            total += bias.get<float>(column);
        if (product.data)
            product.set(at, total);
        if (has_formula)
            total =
                call_formula(formula, total, operand.data ? operand.get<float>(at) : 0.0F, 0.0F);
        result.set(at, total);
        if (sums.data && (sums_a ? column : row) == 0)
            sums.set(sums_a ? row : column, line_sum);
    }
};

} // namespace

/* A block computes SIDE by SIDE elements of the product, a thread to each. The threads of the first
 * column have seen a whole row of a, and those of the first row a whole column of b, so they store
 * the sums. */
WF_KERNEL(multiply_tiles, SIDE *SIDE, SmallProduct p) {
    __shared__ Stored<float, PACK<float>> tiles[2][SIDE * PITCH / PACK<float>];
    float *const a_tile = reinterpret_cast<float *>(tiles[0]);
    float *const b_tile = reinterpret_cast<float *>(tiles[1]);
    const int first_row = (int)blockIdx.y * SIDE, first_column = (int)blockIdx.x * SIDE;
    const int down = (int)threadIdx.x / SIDE, across = (int)threadIdx.x % SIDE;
    const bool exists = first_row + down < p.a.count && first_column + across < p.b.count;
    const bool sums_a = p.sums_a;
    float total = 0, line_sum = 0;
#pragma unroll 1
    for (int start = 0; start < p.k; start += DEPTH) {
        if (start > 0)
            __syncthreads();
        p.a.fetch(a_tile, first_row, start, p.k);
        p.b.fetch(b_tile, first_column, start, p.k);
        __syncthreads();
        const int depth = exists ? min(DEPTH, p.k - start) : 0;
#pragma unroll 4
        for (int i = 0; i < depth; i += PACK<float>) {
            const auto a = load_pack<PACK<float>>(a_tile, down * PITCH + i);
            const auto b = load_pack<PACK<float>>(b_tile, across * PITCH + i);
#pragma unroll
            for (int lane = 0; lane < PACK<float>; lane++) {
                total = fmaf(a[lane], b[lane], total);
                line_sum += sums_a ? a[lane] : b[lane];
            }
        }
    }
    if (exists)
        p.finish(first_row + down, first_column + across, total, line_sum);
}

bool wf::is_small_product(const wf_matmul_geometry &s, weft_dtype dtype) {
    constexpr int64_t MOST_DEPTH = 256, MOST_RESULTS = 1 << 14, MOST_WORK = 1 << 19;
    return wf_is_float(dtype) && dtype != WEFT_F64 && s.batch_rank == 0 && s.m > 0 && s.n > 0 &&
           s.k <= MOST_DEPTH && s.m * s.n <= MOST_RESULTS && s.m * s.n * s.k <= MOST_WORK;
}

weft_status wf::multiply_small(const weft_compute_context *context, const wf_matmul_geometry &s,
                               const Extras &extras) {
    const wf_formula &f = extras.formula;
    const SmallProduct product = {
        {floats_of(context->inputs[WF_MATMUL_A]), (int)s.m, s.a_row_stride, s.a_column_stride},
        {floats_of(context->inputs[WF_MATMUL_B]), (int)s.n, s.b_column_stride, s.b_row_stride},
        (int)s.k,
        floats_of(context->outputs[0]),
        floats_of(extras.bias),
        floats_of(extras.operand),
        floats_of(extras.product),
        floats_of(extras.sums),
        extras.has_formula,
        extras.summed == WF_MATMUL_A,
        {f.function, (float)f.alpha, (float)f.beta}};
    const dim3 blocks((unsigned)wf_divide_up(s.n, SIDE), (unsigned)wf_divide_up(s.m, SIDE));
    return launch(context, multiply_tiles, {blocks, SIDE * SIDE}, product);
}

extern "C" const wf_cuda_kernel wf_cuda_matmul_small_kernels[] = {{}};

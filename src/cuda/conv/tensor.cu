/* Convolution on the tensor cores, in f16, bf16 or TF32, with sums in f32. It is a matrix product
 * for each group, whose patches are gathered from the image a tile at a time and never stored:
 *
 *     patches[pixel, (tap, channel)] = source[the pixel that the tap reads, channel], or 0
 *
 *     y[pixel, o]          = bias + patches of x times weights[o, (tap, c)]'
 *     x[pixel, c]          = bias + patches of y times weights[(tap, o), c]
 *     weights[(tap, c), o] = (patches of x)' times y[pixel, o]
 *
 * c and o are a group's channels of x and of y. The right factor is called the plain operand. */
#include "cuda/conv/direct.cuh"
#include "cuda/tensor_cores.cuh"

using namespace wf;

namespace {

constexpr int THREADS = 128;

/* The first group's patches. */
struct Patches {
    const void *source;
    Walk walk;
    Divisor group_channels;
    int channels;
    bool in_packs;

    __host__ __device__ int length() const {
        return walk.taps * group_channels.value;
    }
};

/* The first group's plain operand. Its row (i, j) starts at i * outer_stride + j * inner_stride. */
struct Plain {
    const void *data;
    Divisor inner_rows;
    int rows, columns;
    int64_t outer_stride, inner_stride, group_stride;
    bool in_packs;
};

/* The result is [parts, rows, groups, columns]. Only the weights' gradient has several parts, each
 * of which sums over `part_depth` pixels. */
struct Product {
    Patches patches;
    Plain plain;
    Transposed transposed;
    int rows, columns, depth, groups, part_depth;
    Floats result, bias;
};

__host__ __device__ int tiles_in(int length) {
    return (length + TENSOR_TILE - 1) / TENSOR_TILE;
}

/* The tile of the result that a block computes. */
struct Share {
    int row, column, group, part;

    WF_DEVICE explicit Share(const Product &p) : part((int)blockIdx.y) {
        const unsigned across = (unsigned)tiles_in(p.columns), rest = blockIdx.x / across;
        column = (int)(blockIdx.x % across) * TENSOR_TILE;
        group = (int)(rest % (unsigned)p.groups);
        row = (int)(rest / (unsigned)p.groups) * TENSOR_TILE;
    }
};

template <typename T>
WF_DEVICE void stage_patches(Tile<T> &tile, const Patches &patches, int group, int first_pixel,
                             int first_place) {
    const T *source = static_cast<const T *>(patches.source) + group * patches.group_channels.value;
    const auto find = [&](int row, int column) {
        int tap = first_place + column;
        const int channel = patches.group_channels.split(tap);
        const int64_t pixel = patches.walk.source(first_pixel + row, tap);
        return pixel < 0 ? nullptr : source + pixel * patches.channels + channel;
    };
    stage<THREADS>(tile, patches.walk.pixels - first_pixel, patches.length() - first_place,
                   patches.in_packs, find, [](auto) {});
}

template <typename T>
WF_DEVICE void stage_plain(Tile<T> &tile, const Plain &plain, int group, int first_row,
                           int first_column) {
    const T *data = static_cast<const T *>(plain.data) + group * plain.group_stride + first_column;
    const auto find = [&](int row, int column) {
        int outer = first_row + row;
        const int inner = plain.inner_rows.split(outer);
        return data + outer * plain.outer_stride + inner * plain.inner_stride + column;
    };
    stage<THREADS>(tile, plain.rows - first_row, plain.columns - first_column, plain.in_packs, find,
                   [](auto) {});
}

WF_DEVICE void write_result(const Product &p, const Share &share, Tile<float> &sums) {
    const int column = (int)threadIdx.x % TENSOR_TILE;
    if (share.column + column >= p.columns)
        return;
    const int channel = share.group * p.columns + share.column + column;
    const float offset = p.bias.data ? p.bias.get<float>(channel) : 0;
    const int64_t first_row = (int64_t)share.part * p.rows + share.row;
    const int rows = min(p.rows - share.row, TENSOR_TILE);
#pragma unroll 1
    for (int row = (int)threadIdx.x / TENSOR_TILE; row < rows; row += THREADS / TENSOR_TILE)
        p.result.set((first_row + row) * p.groups * p.columns + channel,
                     *sums.at(row, column) + offset);
}

} // namespace

template <typename T> WF_KERNEL(convolve_tiles, THREADS, Product p) {
    if constexpr (HAS_FRAGMENTS<T>) {
        __shared__ union {
            Tile<T> operands[2];
            Tile<float> sums;
        } memory;
        Tile<T> &left = memory.operands[0], &right = memory.operands[1];
        const Share share(p);
        const bool turns_left = p.transposed == Transposed::left;
        const bool turns_right = p.transposed == Transposed::right;
        const int begin = share.part * p.part_depth, end = min(begin + p.part_depth, p.depth);
        WarpSums<THREADS, T> sums;
#pragma unroll 1
        for (int k = begin; k < end; k += TENSOR_TILE) {
            stage_patches(left, p.patches, share.group, turns_left ? k : share.row,
                          turns_left ? share.row : k);
            stage_plain(right, p.plain, share.group, turns_right ? share.column : k,
                        turns_right ? k : share.column);
            __syncthreads();
            sums.add({p.rows - share.row, p.columns - share.column, end - k, p.transposed}, left,
                     right);
            __syncthreads();
        }
        sums.store_in(memory.sums);
        __syncthreads();
        write_result(p, share, memory.sums);
    }
}

/* ---- A node's product, without its addresses ---- */

static int64_t tiles_of(const Product &p) {
    return (int64_t)tiles_in(p.rows) * tiles_in(p.columns) * p.groups;
}

/* The weights are a small result with a long sum, so that is cut until a large GPU has work. */
static int part_depth_for(const Product &p) {
    constexpr int64_t BLOCKS = 512, LEAST_TILES = 4;
    const int64_t tiles = wf_divide_up(tiles_in(p.depth), wf_divide_up(BLOCKS, tiles_of(p)));
    return (int)wf_max(tiles, LEAST_TILES) * TENSOR_TILE;
}

static Product product_of(const wf_node *node) {
    const wf_conv conv = conv_of(node);
    const wf_conv_pass pass = pass_of(node);
    const Walk walk = walk_of(conv.window, pass);
    const int groups = (int)conv.groups, pixels = walk.pixels, taps = walk.taps;
    const int c = (int)conv.window.channels / groups, o = (int)conv.y_channels / groups;
    const int read = pass == WF_CONV_TRANSPOSE ? o : c, patch = taps * read;
    const int64_t filter = taps * c; /* the packed weights of one channel of y */
    const Patches patches = {nullptr, walk, divisor_of(read), read * groups};
    if (pass == WF_CONV_FORWARD) {
        const Plain weights = {nullptr, divisor_of(1), o, patch, filter, 0, o * filter};
        return {patches, weights, Transposed::right, pixels, o, patch, groups, patch};
    }
    if (pass == WF_CONV_TRANSPOSE) {
        const Plain weights = {nullptr, divisor_of(o), patch, c, c, filter, o * filter};
        return {patches, weights, Transposed::neither, pixels, c, patch, groups, patch};
    }
    const Plain y = {nullptr, divisor_of(1), pixels, o, conv.y_channels, 0, o};
    Product p = {patches, y, Transposed::left, patch, o, pixels, groups};
    p.part_depth = part_depth_for(p);
    return p;
}

static WeightParts parts_of(const Product &p) {
    return {wf_max(wf_divide_up(p.depth, p.part_depth), 1), p.patches.walk.taps,
            p.patches.group_channels.value, (int64_t)p.groups * p.columns};
}

/* With one tap, the weights are in the packed order as they are. */
static bool must_pack(const wf_node *node, const Product &p) {
    return pass_of(node) != WF_CONV_WEIGHTS && !has_packed_weights(node) && p.patches.walk.taps > 1;
}

static size_t workspace_bytes(const wf_node *node) {
    const Product p = product_of(node);
    if (pass_of(node) == WF_CONV_WEIGHTS)
        return (size_t)(parts_of(p).count * parts_of(p).weights()) * sizeof(float);
    return must_pack(node, p) ? (size_t)wf_tensor_bytes(&node->inputs[WF_CONV_WEIGHT]->tensor) : 0;
}

/* ---- Launching ---- */

static weft_status launch_product(weft_compute_context *context, Product p, const void *plain) {
    const weft_tensor *source = context->inputs[WF_CONV_SOURCE];
    const Grid grid = {dim3((unsigned)tiles_of(p), (unsigned)parts_of(p).count), THREADS};
    p.patches.source = source->data;
    p.plain.data = plain;
    return with_f32_or_half(source->dtype, [&](auto zero) {
        using T = decltype(zero);
        p.patches.in_packs = fits_packs<T>(p.patches.group_channels.value, source->data);
        /* Every stride of the plain operand is a multiple of its columns. */
        p.plain.in_packs = fits_packs<T>(p.plain.columns, plain);
        return launch(context, convolve_tiles<T>, grid, p);
    });
}

static weft_status launch_on_tensor_cores(weft_compute_context *context) {
    Product p = product_of(context->node);
    if (pass_of(context->node) == WF_CONV_WEIGHTS) {
        p.result = {context->workspace, WEFT_F32};
        WF_TRY(launch_product(context, p, context->inputs[WF_CONV_Y]->data));
        return launch_add_parts<float>(context, parts_of(p));
    }
    const weft_tensor *weight = context->inputs[WF_CONV_WEIGHT];
    const weft_tensor *packed = input(context, WF_CONV_PACKED);
    p.result = floats_of(context->outputs[0]);
    p.bias = floats_of(input(context, WF_CONV_BIAS));
    if (!must_pack(context->node, p))
        return launch_product(context, p, (packed ? packed : weight)->data);
    WF_TRY(pack(context, *weight, context->workspace));
    return launch_product(context, p, context->workspace);
}

/* In f32, a 1 by 1 convolution is a plain product, which cuBLAS computes in TF32 already. */
static bool suits_tensor_cores(const wf_cuda_properties *gpu, const wf_node *node) {
    const wf_conv conv = conv_of(node);
    const weft_dtype dtype = wf_dtype_of(node->outputs[0]);
    return has_fragments(*gpu, dtype) && fits_32_bits(conv) && !is_depthwise(node) &&
           !(dtype == WEFT_F32 && maps_pixel_to_pixel(conv.window)) &&
           tiles_of(product_of(node)) <= INT32_MAX;
}

static constexpr wf_cuda_kernel kernel_for(const char *op) {
    return {op,    launch_on_tensor_cores,     nullptr,           workspace_bytes,
            false, WF_CUDA_TENSOR_CONVOLUTION, suits_tensor_cores};
}

extern "C" const wf_cuda_kernel wf_cuda_conv_tensor_kernels[] = {kernel_for("conv"),
                                                                 kernel_for("conv_transpose"),
                                                                 kernel_for("conv_weight_gradient"),
                                                                 kernel_for("half_conv"),
                                                                 {}};

/* Convolution as matrix products. x is the image that the window slides over, and y has one
 * pixel for each position of the window. A tap is one position within the window.
 *
 * The patch of a pixel of y is what its window covers of x, as [groups, taps, channels of a
 * group]. The weights are packed as [y's channels, taps, channels of a group]. A turn handles as
 * many pixels as the workspace has patches for, with one of these products for each group:
 *
 *     y = patches weights'        patches = y weights        weights = y' patches */
#include "cuda/any_element.cuh"
#include "cuda/conv/direct.cuh"
#include "cuda/product.h"
#include "cuda/window/pixel.cuh"

using namespace wf;

namespace {

constexpr int64_t PATCHES_BYTES = 16 << 20;

/* The patches of pixels [first, first + count) of y. */
struct Patches {
    wf_window window;
    int64_t groups, first, count;

    __host__ __device__ int64_t taps() const {
        return window.rows.kernel * window.columns.kernel;
    }
    __host__ __device__ int64_t group_channels() const {
        return window.channels / groups;
    }
    __host__ __device__ int64_t patch_length() const {
        return taps() * window.channels;
    }
};

} // namespace

/* to[pixel of y, group, tap, channel] = x[pixel under that tap, group, channel], or 0 in the
 * padding. T has the size of one channel or of several, since this only moves bits. */
template <typename T> WF_KERNEL(unfold, BLOCK, T *to, const T *x, Patches patches) {
    const wf_window &window = patches.window;
    const int64_t width = patches.group_channels(), taps = patches.taps();
    WF_GRID_LOOP(i, patches.count * patches.patch_length()) {
        const int64_t tap = i / width % taps, patch_group = i / width / taps;
        const int64_t channel = patch_group % patches.groups * width + i % width;
        const wf_pixel at = wf_y_pixel(&window, patches.first + patch_group / patches.groups);
        const int64_t pixel =
            pixel_under(window, at, tap / window.columns.kernel, tap % window.columns.kernel);
        to[i] = pixel < 0 ? T() : x[pixel * window.channels + channel];
    }
}

/* The transpose of unfold(), for the elements of x in the range `elements`:
 *
 *     x[pixel, group, channel] += from[pixel of y, group, tap, channel], for each tap on that pixel
 */
template <typename T>
WF_RESIDENT_KERNEL(fold, BLOCK, 3, T *x, const T *from, Patches patches, wf_span elements) {
    const wf_window &window = patches.window;
    const int64_t width = patches.group_channels();
    WF_GRID_LOOP(i, elements.end - elements.begin) {
        const int64_t index = elements.begin + i, channel = index % window.channels;
        const int64_t within = channel / width * patches.taps() * width + channel % width;
        T sum = x[index];
        const auto add_share = [&](wf_pixel, int64_t pixel, int64_t tap) {
            const int64_t patch = pixel - patches.first;
            if (patch >= 0 && patch < patches.count)
                sum += from[patch * patches.patch_length() + tap * width + within];
        };
        for_windows_over(window, wf_x_pixel(&window, index / window.channels), add_share);
        x[index] = sum;
    }
}

namespace {

/* ---- Packed weights ---- */

/* The output is sized for the CPU's format, and check_finite reads all of it. */
weft_status launch_pack(weft_compute_context *context) {
    const weft_tensor *weight = context->inputs[0], *packed = context->outputs[0];
    const int64_t used = wf_tensor_bytes(weight);
    WF_TRY(pack(context, *weight, packed->data));
    return fill_with_zeros(context, elements<char>(packed) + used, wf_tensor_bytes(packed) - used);
}

/* ---- Geometry and workspace ---- */

/* The workspace holds the patches, and then packed weights unless an input has them. */
struct Convolution {
    wf_conv conv;
    weft_dtype dtype;
    int64_t pixels;          /* of y */
    bool x_is_patches;       /* the window is one pixel, and visits them all */
    int64_t pixels_per_turn; /* at least 1 */
    int64_t patches_bytes, packed_bytes;

    Patches patches_from(int64_t first) const {
        return {conv.window, conv.groups, first, wf_min(pixels_per_turn, pixels - first)};
    }
};

Convolution convolution_of(const wf_node *node, wf_conv_pass pass) {
    const weft_tensor &weight = node->inputs[WF_CONV_WEIGHT]->tensor;
    Convolution c = {};
    c.conv = wf_conv_of_node(node, pass);
    c.dtype = wf_dtype_of(node->inputs[WF_CONV_SOURCE]);
    const wf_window &window = c.conv.window;
    c.pixels = window.batch * window.rows.output * window.columns.output;
    c.x_is_patches = maps_pixel_to_pixel(window);
    const int64_t patch_bytes = c.patches_from(0).patch_length() * wf_dtype_bytes(c.dtype);
    c.pixels_per_turn = c.x_is_patches ? INT32_MAX : wf_max(1, PATCHES_BYTES / patch_bytes);
    if (!c.x_is_patches)
        c.patches_bytes = wf_round_up(c.patches_from(0).count * patch_bytes, 256);
    if (!has_packed_weights(node))
        c.packed_bytes = wf_tensor_bytes(&weight);
    return c;
}

template <wf_conv_pass pass> size_t conv_workspace(const wf_node *node) {
    const Convolution c = convolution_of(node, pass);
    return (size_t)(c.patches_bytes + c.packed_bytes);
}

/* ---- One turn ---- */

weft_status run_unfold(const weft_compute_context *context, weft_dtype dtype, void *to,
                       const void *x, Patches patches) {
    const auto unfold_as = [&](auto zero) {
        using T = decltype(zero);
        patches.window.channels /= (int64_t)sizeof(T) / wf_dtype_bytes(dtype);
        return launch(context, unfold<T>, grid_for(context, patches.count * patches.patch_length()),
                      static_cast<T *>(to), static_cast<const T *>(x), patches);
    };
    if (fits_packs<uint8_t>(patches.group_channels() * wf_dtype_bytes(dtype), to, x))
        return unfold_as(uint4());
    return with_real(dtype, unfold_as);
}

/* The rows of x that the patches' windows can reach, in elements. */
wf_span reach_of(const Patches &patches) {
    const wf_window &window = patches.window;
    const auto start_of_row = [&](int64_t image, int64_t row) {
        const int64_t line = image * window.rows.input + wf_min(wf_max(row, 0), window.rows.input);
        return line * window.columns.input * window.channels;
    };
    const wf_pixel first = wf_y_pixel(&window, patches.first);
    const wf_pixel last = wf_y_pixel(&window, patches.first + patches.count - 1);
    return {start_of_row(first.image, wf_window_position(&window.rows, first.row, 0)),
            start_of_row(last.image, wf_window_position(&window.rows, last.row, 0) +
                                         wf_window_extent(&window.rows))};
}

weft_status run_fold(const weft_compute_context *context, weft_dtype dtype, void *x,
                     const void *from, const Patches &patches) {
    const wf_span reach = reach_of(patches);
    return with_real(dtype, [&](auto zero) {
        using T = decltype(zero);
        return launch(context, fold<T>, grid_for(context, reach.end - reach.begin),
                      static_cast<T *>(x), static_cast<const T *>(from), patches, reach);
    });
}

wf_cuda_matrix transposed(const wf_cuda_matrix &matrix) {
    return {matrix.data, matrix.column_stride, matrix.row_stride, matrix.batch_stride};
}

struct Operands {
    void *x, *y, *packed;
};

weft_status run_turn(const weft_compute_context *context, const Convolution &c, wf_conv_pass pass,
                     const Operands &data, const Patches &patches, bool accumulate) {
    const int64_t outputs = c.conv.y_channels / c.conv.groups;
    const int64_t depth = patches.taps() * patches.group_channels();
    void *const buffer = c.x_is_patches
                             ? wf_element(data.x, c.dtype, patches.first * patches.patch_length())
                             : context->workspace;
    const wf_cuda_matrix unfolded = {buffer, patches.patch_length(), 1, depth};
    const wf_cuda_matrix weights = {data.packed, depth, 1, outputs * depth};
    const wf_cuda_matrix y = {wf_element(data.y, c.dtype, patches.first * c.conv.y_channels),
                              c.conv.y_channels, 1, outputs};
    const auto multiply = [&](int64_t m, int64_t n, int64_t k, wf_cuda_matrix a, wf_cuda_matrix b,
                              wf_cuda_matrix result, bool add) {
        const wf_cuda_product p = {c.conv.groups, m, n, k, c.dtype, c.dtype, a, b, result, add};
        return wf_cuda_multiply(context, &p);
    };
    if (pass == WF_CONV_TRANSPOSE) {
        WF_TRY(multiply(patches.count, depth, outputs, y, weights, unfolded,
                        c.x_is_patches && accumulate));
        return c.x_is_patches ? WEFT_OK : run_fold(context, c.dtype, data.x, buffer, patches);
    }
    if (!c.x_is_patches)
        WF_TRY(run_unfold(context, c.dtype, buffer, data.x, patches));
    if (pass == WF_CONV_FORWARD)
        return multiply(patches.count, outputs, depth, unfolded, transposed(weights), y,
                        accumulate);
    return multiply(outputs, depth, patches.count, transposed(y), unfolded, weights, accumulate);
}

/* ---- The ops ---- */

bool suits_products(const wf_node *node) {
    return !is_depthwise(node);
}

void *packed_in_workspace(const weft_compute_context *context, const Convolution &c) {
    return static_cast<char *>(context->workspace) + c.patches_bytes;
}

template <wf_conv_pass pass> weft_status launch_image(weft_compute_context *context) {
    const Convolution c = convolution_of(context->node, pass);
    const weft_tensor *source = context->inputs[WF_CONV_SOURCE], *result = context->outputs[0];
    const weft_tensor *bias = input(context, WF_CONV_BIAS),
                      *packed = input(context, WF_CONV_PACKED);
    const bool forward = pass == WF_CONV_FORWARD;
    const Operands data = {(forward ? source : result)->data, (forward ? result : source)->data,
                           packed ? packed->data : packed_in_workspace(context, c)};
    if (!packed)
        WF_TRY(pack(context, *context->inputs[WF_CONV_WEIGHT], data.packed));
    if (bias)
        WF_TRY(wf_cuda_copy(context, result, bias));
    else if (!forward && !c.x_is_patches)
        WF_TRY(fill_with_zeros(context, result->data, wf_tensor_bytes(result)));
    for (int64_t first = 0; first < c.pixels; first += c.pixels_per_turn)
        WF_TRY(run_turn(context, c, pass, data, c.patches_from(first), bias != nullptr));
    return WEFT_OK;
}

weft_status launch_weight_gradient(weft_compute_context *context) {
    const Convolution c = convolution_of(context->node, WF_CONV_WEIGHTS);
    const weft_tensor *result = context->outputs[0];
    if (c.pixels == 0)
        return fill_with_zeros(context, result->data, wf_tensor_bytes(result));
    const Operands data = {context->inputs[WF_CONV_SOURCE]->data, context->inputs[WF_CONV_Y]->data,
                           packed_in_workspace(context, c)};
    for (int64_t first = 0; first < c.pixels; first += c.pixels_per_turn)
        WF_TRY(run_turn(context, c, WF_CONV_WEIGHTS, data, c.patches_from(first), first > 0));
    const weft_tensor packed = packed_view(*result, data.packed);
    return wf_cuda_copy(context, result, &packed);
}

} // namespace

extern "C" const wf_cuda_kernel wf_cuda_conv_kernels[] = {
    {"conv", launch_image<WF_CONV_FORWARD>, suits_products, conv_workspace<WF_CONV_FORWARD>, true},
    {"conv_transpose", launch_image<WF_CONV_TRANSPOSE>, suits_products,
     conv_workspace<WF_CONV_TRANSPOSE>, true},
    {"conv_weight_gradient", launch_weight_gradient, suits_products,
     conv_workspace<WF_CONV_WEIGHTS>, true},
    {"conv_pack", launch_pack},
    {}};

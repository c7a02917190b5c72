/* What the convolutions that read the image in place share: depthwise.cu and tensor.cu.
 *
 * Such a kernel walks over the pixels of one image, and for each tap reads a pixel of the other,
 * the source. The transpose walks over x and reads y. The other two passes walk over y and read x.
 *
 * 1. Positions, pixels and the length of a patch have 32 bits: see fits_32_bits(). Offsets have 64.
 * 2. A weight gradient is summed in parts, which depend only on the shapes. Each part is f32 or f64
 *    [taps, channels of a group, y's channels], and add_parts() adds them in order. */
#ifndef WF_CUDA_CONV_DIRECT_CUH
#define WF_CUDA_CONV_DIRECT_CUH

#include "cuda/any_element.cuh"
#include "cuda/launch.cuh"
#include "ops/conv/conv.h"

namespace wf {

/* Divides numbers in [0, 2^31) with a multiplication, since a GPU has no instruction to divide. */
struct Divisor {
    int value;
    unsigned factor, shift;

    WF_DEVICE int into(int dividend) const {
        return (int)((__umulhi((unsigned)dividend, factor) + (unsigned)dividend) >> shift);
    }

    /* Divides in place, and returns the remainder. */
    WF_DEVICE int split(int &number) const {
        const int dividend = number;
        number = into(dividend);
        return dividend - number * value;
    }
};

/* 2^32 + factor is 2^(32 + shift) / value, rounded up. An empty axis is never divided by. */
inline Divisor divisor_of(int64_t length) {
    const uint64_t value = (uint64_t)wf_max(length, 1);
    unsigned shift = 0;
    while ((uint64_t)1 << shift < value)
        shift++;
    return {(int)value, (unsigned)(((((uint64_t)1 << shift) - value) << 32) / value + 1), shift};
}

struct WalkAxis {
    Divisor length, kernel, stride;
    int source_length, dilation, before;
    bool is_transposed;

    /* The position in the source that a tap reads, or -1 if there is none. */
    WF_DEVICE int source(int position, int tap) const {
        int found = position * (is_transposed ? 1 : stride.value);
        found += is_transposed ? before - tap * dilation : tap * dilation - before;
        if (found < 0 || (is_transposed && stride.split(found) != 0))
            return -1;
        return found < source_length ? found : -1;
    }
};

struct Walk {
    WalkAxis rows, columns;
    int pixels, taps;

    /* The number of the source's pixel that a tap reads, or -1 if there is none. */
    WF_DEVICE int source(int pixel, int tap) const {
        const int column = columns.source(columns.length.split(pixel), columns.kernel.split(tap));
        const int row = rows.source(rows.length.split(pixel), tap);
        if (row < 0 || column < 0)
            return -1;
        return (pixel * rows.source_length + row) * columns.source_length + column;
    }
};

struct WeightParts {
    int64_t count, taps, group_channels, y_channels;

    __host__ __device__ int64_t weights() const {
        return taps * group_channels * y_channels;
    }
};

/* gradient[o, c, tap] = sum over the parts of partial[part, tap, c, o] */
template <typename R>
WF_KERNEL(add_parts, BLOCK, Floats gradient, const R *partial, WeightParts parts) {
    WF_GRID_LOOP(i, parts.weights()) {
        R sum = 0;
#pragma unroll 4
        for (int64_t part = 0; part < parts.count; part++)
            sum += partial[part * parts.weights() + i];
        const int64_t o = i % parts.y_channels, place = i / parts.y_channels;
        const int64_t c = place % parts.group_channels, tap = place / parts.group_channels;
        gradient.set((o * parts.group_channels + c) * parts.taps + tap, sum);
    }
}

/* ---- For launchers ---- */

inline wf_conv_pass pass_of(const wf_node *node) {
    if (strcmp(node->op->name, "half_conv") == 0)
        return (wf_conv_pass) static_cast<const wf_half_conv_attributes *>(node->attributes)->pass;
    if (strcmp(node->op->name, "conv_weight_gradient") == 0)
        return WF_CONV_WEIGHTS;
    return strcmp(node->op->name, "conv_transpose") == 0 ? WF_CONV_TRANSPOSE : WF_CONV_FORWARD;
}

inline wf_conv conv_of(const wf_node *node) {
    return wf_conv_of_node(node, pass_of(node));
}

inline WalkAxis walk_axis_of(const wf_window_axis &axis, bool is_transposed) {
    return {divisor_of(is_transposed ? axis.input : axis.output),
            divisor_of(axis.kernel),
            divisor_of(axis.stride),
            (int)(is_transposed ? axis.output : axis.input),
            (int)axis.dilation,
            (int)axis.before,
            is_transposed};
}

inline Walk walk_of(const wf_window &window, wf_conv_pass pass) {
    const bool is_transposed = pass == WF_CONV_TRANSPOSE;
    const int64_t area = is_transposed ? window.rows.input * window.columns.input
                                       : window.rows.output * window.columns.output;
    return {walk_axis_of(window.rows, is_transposed), walk_axis_of(window.columns, is_transposed),
            (int)(window.batch * area), (int)(window.rows.kernel * window.columns.kernel)};
}

/* With room to spare for a tile or a run that goes past an end. */
inline bool fits_32_bits(const wf_conv &conv) {
    constexpr double LIMIT = 1 << 30;
    const wf_window_axis &rows = conv.window.rows, &columns = conv.window.columns;
    const auto reach = [](const wf_window_axis &axis) {
        return (double)axis.input + (double)(axis.output + 8) * (double)axis.stride +
               (double)(axis.kernel + 8) * (double)axis.dilation + (double)axis.before;
    };
    const double pixels = (double)conv.window.batch * (double)wf_max(rows.input, rows.output) *
                          (double)wf_max(columns.input, columns.output);
    const double patch = (double)rows.kernel * (double)columns.kernel *
                         (double)wf_max(conv.window.channels, conv.y_channels);
    return reach(rows) < LIMIT && reach(columns) < LIMIT && pixels < LIMIT && patch < LIMIT;
}

/* Such a node goes to depthwise.cu. */
inline bool is_depthwise(const wf_node *node) {
    const wf_conv conv = conv_of(node);
    return conv.groups > 1 && conv.groups == conv.window.channels && fits_32_bits(conv);
}

/* Whether the window is one pixel, and visits them all. */
inline bool maps_pixel_to_pixel(const wf_window &window) {
    const auto holds = [](const wf_window_axis &axis) {
        return axis.kernel == 1 && axis.stride == 1 && axis.before == 0 &&
               axis.input == axis.output;
    };
    return holds(window.rows) && holds(window.columns);
}

template <typename R>
weft_status launch_add_parts(const weft_compute_context *context, const WeightParts &parts) {
    return launch(context, add_parts<R>, grid_for(context, parts.weights()),
                  floats_of(context->outputs[0]), static_cast<const R *>(context->workspace),
                  parts);
}

/* ---- Packed weights, which are [y's channels, taps, channels of a group] ---- */

inline bool has_packed_weights(const wf_node *node) {
    return node->input_count > WF_CONV_PACKED && node->inputs[WF_CONV_PACKED];
}

/* A view of `data` in the packed order, with the weights' own shape. */
inline weft_tensor packed_view(const weft_tensor &weight, void *data) {
    const weft_shape &shape = weight.shape;
    weft_tensor view = weight;
    view.data = data;
    view.strides[0] = wf_count_between(&shape, 1, shape.rank);
    view.strides[1] = 1;
    for (int64_t axis = 2; axis < shape.rank; axis++)
        view.strides[axis] = wf_count_between(&shape, axis + 1, shape.rank) * shape.dims[1];
    return view;
}

inline weft_status pack(const weft_compute_context *context, const weft_tensor &weight,
                        void *data) {
    const weft_tensor packed = packed_view(weight, data);
    return wf_cuda_copy(context, &packed, &weight);
}

} // namespace wf

#endif

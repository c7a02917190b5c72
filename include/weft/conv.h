/* Convolution over one to three spatial axes, and its transpose. These are builders: see
 * weft/graph.h.
 *
 * x is [batch, channels, length], [batch, channels, height, width] or [batch, channels, depth,
 * height, width], or has its channels last, which over one or two axes is the faster layout. The
 * batch and the spatial dimensions may be WEFT_ANY. Weights have PyTorch's layout either way.
 * Operands share one float type; f16 and bf16 are summed in f32. Gradients exist to any order. */
#ifndef WEFT_CONV_H
#define WEFT_CONV_H

#include <weft/graph.h>

/* The length of per-axis options. They start at the outermost spatial axis, and entries past the
 * last one are ignored. */
#define WEFT_MAX_SPATIAL_AXES 3

typedef enum weft_padding_rule {
    WEFT_PADDING_EXPLICIT = 0, /* as `padding` and `padding_end` say */
    /* As much as gives ceil(input / stride) outputs, split evenly. An odd one goes at the end, as
     * for PyTorch's "same" and ONNX's SAME_UPPER, or at the start, as for SAME_LOWER. */
    WEFT_PADDING_SAME = 1,
    WEFT_PADDING_SAME_LOWER = 2,
    /* A causal convolution over a stream, for one spatial axis and a stride of 1. The padding is
     * all at the start, and holds the end of the x of earlier runs: it is a delay line of the
     * plan's (see weft/state.h), which a layer names "name.history". The result is as long as x. */
    WEFT_PADDING_STREAM = 3
} weft_padding_rule;

typedef struct weft_conv_options {
    size_t size;
    int64_t stride[WEFT_MAX_SPATIAL_AXES];
    int64_t padding[WEFT_MAX_SPATIAL_AXES];     /* zeros before the first element */
    int64_t padding_end[WEFT_MAX_SPATIAL_AXES]; /* after the last; -1: the same as `padding` */
    int64_t dilation[WEFT_MAX_SPATIAL_AXES];
    /* For the transpose: more outputs at the end, fewer than the stride or the dilation. The depth
     * of a volume has no such limit. */
    int64_t output_padding[WEFT_MAX_SPATIAL_AXES];
    int64_t groups;
    weft_padding_rule padding_rule; /* the transpose takes only explicit padding */
    int32_t channels_last;          /* non-zero: x and the result are [batch, ..., channels] */
    int64_t bias;                   /* for the layers: 0 leaves the bias out */
} weft_conv_options;

/* clang-format off */
#define WEFT_CONV_DEFAULTS                                                                         \
    {sizeof(weft_conv_options), {1, 1, 1}, {0, 0, 0}, {-1, -1, -1}, {1, 1, 1}, {0, 0, 0}, 1,       \
     WEFT_PADDING_EXPLICIT, 0, 1}
/* clang-format on */

/* Cross-correlation, as PyTorch's conv1d, conv2d and conv3d. `weight` is [out, in / groups,
 * kernel...] and `bias` [out] or NULL. Each spatial axis of the result has the length
 *
 *     (input + padding + padding_end - dilation * (kernel - 1) - 1) / stride + 1.
 *
 * Fails if the channels do not match, or the kernel is larger than the padded input. */
WEFT_API weft_value *weft_conv(weft_graph *graph, weft_value *x, weft_value *weight,
                               weft_value *bias, const weft_conv_options *options);

/* The transpose of weft_conv() with the same weight, which is therefore
 * [in, out / groups, kernel...]. Each spatial axis of the result has the length
 *
 *     (input - 1) * stride + dilation * (kernel - 1) + 1 - padding - padding_end + output_padding.
 *
 * Fails if the channels do not match, or that length is not positive. */
WEFT_API weft_value *weft_conv_transpose(weft_graph *graph, weft_value *x, weft_value *weight,
                                         weft_value *bias, const weft_conv_options *options);

/* Layers that own the parameters "name.weight" and "name.bias", of x's type and initialised as in
 * PyTorch. `kernel` has one dimension per spatial axis: WEFT_SHAPE(3, 3). They also fail if x's
 * channels are unknown, or the groups do not divide the channels. */
WEFT_API weft_value *weft_nn_conv(weft_graph *graph, const char *name, weft_value *x,
                                  int64_t out_channels, weft_shape kernel,
                                  const weft_conv_options *options);
WEFT_API weft_value *weft_nn_conv_transpose(weft_graph *graph, const char *name, weft_value *x,
                                            int64_t out_channels, weft_shape kernel,
                                            const weft_conv_options *options);

#endif

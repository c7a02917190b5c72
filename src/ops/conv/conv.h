/* Convolution. x is the image that the window slides over, and y has one pixel for each window. A
 * tap is one position of the kernel. Along each spatial axis, for a channel o of y:
 *
 *     y[n, i, o] = bias[o] + sum of x[n, i * stride - before + t * dilation, c] * weight[o, c, t]
 *
 * over the taps t and the channels c of o's group. "conv" computes y, "conv_transpose" x, and
 * "conv_weight_gradient" the weights, each from the other two. They are one another's gradients.
 *
 * In a bound graph they are channels-last and f32 or f64. There the first two read most f32 weights
 * through a "conv_pack" node, whose format is private to the device. In f16 and bf16 any of them
 * becomes "half_conv", which a device either has a kernel for or computes in f32.
 *
 *     conv.c, shapes.c   the ops and their builders; shape inference
 *     fusion.c           fusing a residual, an activation or a BatchNorm
 *     volume.c           three spatial axes, built from two
 *     cpu.c, simd.c      f32, as matrix products that read the image in place
 *     cpu_sweep.c        the tables of offsets for those products
 *     *_winograd.c       f32 with a 3x3 kernel
 *     simd_depthwise.c   f32, depthwise and forward, with a kernel 3 or 5 wide
 *     cpu_patches.c      f64, and f32 with few channels: the easiest to read first */
#ifndef WF_OPS_CONV_CONV_H
#define WF_OPS_CONV_CONV_H

#include "ops/window/window.h"

/* Weights are [y_channels, window.channels / groups, rows.kernel, columns.kernel]. */
typedef struct wf_conv {
    wf_window window;
    int64_t y_channels, groups;
    int64_t winograd; /* for f32: 0, or the side of Winograd's tiles of results, which is 2 or 4 */
} wf_conv;

/* A pass is named by what it computes from the other two: y, x or the weights. */
typedef enum wf_conv_pass { WF_CONV_FORWARD, WF_CONV_TRANSPOSE, WF_CONV_WEIGHTS } wf_conv_pass;

typedef struct wf_conv_attributes {
    wf_window_attributes window;
    weft_ints output_padding;
    int64_t groups;
} wf_conv_attributes;

/* For an attribute struct whose first field is a wf_conv_attributes. */
#define WF_CONV_ATTRIBUTES                                                                         \
    WF_WINDOW_ATTRIBUTES, WF_FIELDS(wf_conv_attributes, output_padding, groups)

typedef struct wf_half_conv_attributes {
    wf_conv_attributes conv;
    int64_t pass; /* a wf_conv_pass */
} wf_half_conv_attributes;

typedef struct wf_conv_pack_attributes {
    int64_t groups;
    int64_t pass;     /* the wf_conv_pass that will read the result */
    int64_t winograd; /* as in that reader's wf_conv */
} wf_conv_pack_attributes;

/* The inputs of all three. The weight gradient has x as its source, the weights for their shape
 * alone, and y in the bias's place. */
enum {
    WF_CONV_SOURCE,
    WF_CONV_WEIGHT,
    WF_CONV_BIAS,
    WF_CONV_Y = WF_CONV_BIAS,
    WF_CONV_LIKE, /* optional: has the result's shape, which a stride leaves open to a gradient */
    WF_CONV_PACKED,
    WF_CONV_INPUTS
};

/* The sizes of a bound node whose output has been inferred, with no `winograd` chosen. */
WF_INLINE wf_conv wf_conv_of_node(const wf_node *node, wf_conv_pass pass) {
    const wf_conv_attributes *attributes = (const wf_conv_attributes *)node->attributes;
    const weft_value *source = node->inputs[WF_CONV_SOURCE];
    const weft_value *other = pass == WF_CONV_WEIGHTS ? node->inputs[WF_CONV_Y] : node->outputs[0];
    const weft_shape *x = wf_shape_of(pass == WF_CONV_TRANSPOSE ? other : source);
    const weft_shape *y = wf_shape_of(pass == WF_CONV_TRANSPOSE ? source : other);
    const int64_t *weight = wf_shape_of(node->inputs[WF_CONV_WEIGHT])->dims;
    const wf_conv conv = {wf_window_of(&attributes->window, weight + 2, x, y), weight[0],
                          attributes->groups, 0};
    return conv;
}

/* As much of the geometry as the weights' shape gives, which is enough to pack them. */
WF_INLINE wf_conv wf_conv_of_weight(const weft_shape *weight,
                                    const wf_conv_pack_attributes *attributes) {
    const wf_window_axis rows = {1, 1, weight->rank == 4 ? weight->dims[2] : 1, 1, 1, 0, 0};
    const wf_window_axis columns = {1, 1, weight->dims[weight->rank - 1], 1, 1, 0, 0};
    const wf_conv conv = {{1, weight->dims[1] * attributes->groups, rows, columns},
                          weight->dims[0],
                          attributes->groups,
                          attributes->winograd};
    return conv;
}

extern const weft_op wf_conv_op, wf_conv_transpose_op, wf_conv_weight_gradient_op, wf_conv_pack_op;

weft_status wf_infer_conv(weft_infer_context *context, wf_conv_pass pass);
weft_status wf_infer_conv_pack(weft_infer_context *context);

/* For a node that is being bound. False in generated C, whose templates arrange the weights. */
bool wf_device_packs_for(const wf_node *conv);

/* volume.c, for specialize: what a node with three spatial axes computes, from one with two. */
weft_value *wf_conv_by_planes(const weft_rewrite_context *context, wf_conv_pass pass);

#endif

/* Convolution and pooling. */
#include <inttypes.h>
#include <string.h>

#include <weft/pooling.h>

#include "onnx/ops.h"
#include "ops/indexing/support.h"
#include "ops/reduce/statistics.h"

enum { MOST_AMOUNT = 1 << 24 }; /* so that products of a few cannot overflow */

typedef struct window {
    int64_t axes;
    int64_t kernel[WEFT_MAX_SPATIAL_AXES], stride[WEFT_MAX_SPATIAL_AXES];
    int64_t dilation[WEFT_MAX_SPATIAL_AXES], pads[2 * WEFT_MAX_SPATIAL_AXES];
    weft_padding_rule rule;
} window;

static void read_list(const wf_onnx_node *node, const char *name, int64_t count, int64_t fallback,
                      int64_t *items) {
    const weft_ints given = wf_onnx_ints(node, name);
    if (given.count && given.count != count)
        (void)wf_onnx_invalid(node, "its %s needs %" PRId64 " items, not %" PRId64, name, count,
                              given.count);
    for (int64_t i = 0; i < count; i++) {
        items[i] = i < given.count ? given.items[i] : fallback;
        if (i < given.count && (items[i] < fallback || items[i] < 0 || items[i] > MOST_AMOUNT)) {
            (void)wf_onnx_invalid(node, "%" PRId64 " is out of range for its %s", items[i], name);
            items[i] = fallback;
        }
    }
}

/* False after a failure. */
static bool read_window(const wf_onnx_node *node, window *w) {
    *w = (window){.axes = rank_of(node->in[0]) - 2};
    if (w->axes < 1 || w->axes > WEFT_MAX_SPATIAL_AXES)
        return wf_onnx_refuse(node, "%s over %" PRId64 " axes", node->op->name, w->axes);
    read_list(node, "kernel_shape", w->axes, 0, w->kernel);
    read_list(node, "strides", w->axes, 1, w->stride);
    read_list(node, "dilations", w->axes, 1, w->dilation);
    const int automatic = wf_onnx_choice(node, "auto_pad", "NOTSET SAME_UPPER SAME_LOWER VALID");
    if (!automatic)
        read_list(node, "pads", 2 * w->axes, 0, w->pads);
    w->rule = automatic <= WEFT_PADDING_SAME_LOWER ? automatic : WEFT_PADDING_EXPLICIT;
    return !node->graph->status;
}

/* weft_unflatten() by a vector of lengths. */
static weft_value *unflatten_by(const wf_onnx_node *node, weft_value *x, int64_t axis,
                                weft_value *lengths) {
    weft_graph *g = node->graph;
    weft_value *own = wf_dimensions(g, x), *before = weft_slice(g, own, 0, 0, axis, 1);
    weft_value *after = weft_slice(g, own, 0, axis + 1, WEFT_END, 1);
    return wf_onnx_reshape(node, x, weft_concat(g, WEFT_VALUES(before, lengths, after), 0),
                           WF_SHAPE_RESHAPE);
}

/* Parts an axis of x again into the two that `like` has there. */
static weft_value *part_like(const wf_onnx_node *node, weft_value *x, int64_t axis,
                             weft_value *like) {
    weft_graph *g = node->graph;
    return unflatten_by(node, x, axis, weft_slice(g, wf_dimensions(g, like), 0, axis, axis + 2, 1));
}

/* ---- Convolution ---- */

static bool read_conv(const wf_onnx_node *node, window *w, weft_conv_options *options) {
    *options = (weft_conv_options)WEFT_CONV_DEFAULTS;
    if (!read_window(node, w))
        return false;
    options->groups = wf_onnx_int(node, "group", 1);
    options->padding_rule = w->rule;
    for (int64_t i = 0; i < w->axes; i++) {
        if (w->kernel[i] && !wf_dims_match(w->kernel[i], length_of(node->in[1], 2 + i)))
            return wf_onnx_invalid(node, "its kernel_shape is not that of its weight, %s",
                                   WF_SHAPE_TEXT(wf_shape_of(node->in[1])));
        options->stride[i] = w->stride[i];
        options->dilation[i] = w->dilation[i];
        options->padding[i] = w->pads[i];
        options->padding_end[i] = w->pads[w->axes + i];
    }
    return true;
}

static weft_value *with_bias(weft_graph *g, weft_value *y, weft_value *bias) {
    return bias ? weft_add(g, y, wf_lay_along(g, bias, 1, rank_of(y))) : y;
}

/* Over three axes, the depth joins the batch and the kernel's depth joins the channels, which
 * leaves a convolution of planes. */

static weft_conv_options without_depth(const weft_conv_options *options) {
    weft_conv_options planar = *options;
    int64_t *const lists[] = {planar.stride, planar.padding, planar.padding_end, planar.dilation,
                              planar.output_padding};
    for (size_t i = 0; i < WF_LENGTH(lists); i++)
        memmove(lists[i], lists[i] + 1, 2 * sizeof(int64_t));
    return planar;
}

/* [count, kernel]: the depth that each tap of each of `count` windows lies at. */
static weft_value *tap_depths(const wf_onnx_node *node, const weft_conv_options *options,
                              weft_value *count) {
    weft_graph *g = node->graph;
    weft_value *windows = wf_onnx_range(node, wf_onnx_integer(g, 0), count, wf_onnx_integer(g, 1));
    weft_value *taps = weft_positions(g, node->in[1], 2, WEFT_I64);
    return weft_add(g,
                    weft_unsqueeze(g, weft_mul_scalar(g, windows, (double)options->stride[0]), 1),
                    weft_mul_scalar(g, taps, (double)options->dilation[0]));
}

/* From a window's first tap to its last. */
static weft_value *kernel_reach(const wf_onnx_node *node, const weft_conv_options *options) {
    weft_graph *g = node->graph;
    return weft_mul_scalar(g, weft_add_scalar(g, wf_onnx_length(node, node->in[1], 2), -1),
                           (double)options->dilation[0]);
}

/* The part of an axis's `total` padding that comes before it. An odd element goes after the axis
 * for SAME_UPPER, and otherwise before it. */
static weft_value *share_before(weft_graph *g, weft_value *total, weft_padding_rule rule) {
    weft_value *half = weft_div(g, total, wf_onnx_integer(g, 2));
    return rule == WEFT_PADDING_SAME ? half : weft_sub(g, total, half);
}

static weft_value *with_padded_depth(const wf_onnx_node *node, const weft_conv_options *options) {
    weft_graph *g = node->graph;
    weft_value *x = node->in[0];
    if (options->padding_rule == WEFT_PADDING_EXPLICIT)
        return weft_pad(g, x, WEFT_INTS(options->padding[0], 0, 0),
                        WEFT_INTS(options->padding_end[0], 0, 0), NULL);
    /* The last window starts this far before the last element. */
    weft_value *rest = weft_remainder(g, weft_add_scalar(g, wf_onnx_length(node, x, 2), -1),
                                      wf_onnx_integer(g, options->stride[0]));
    weft_value *total = weft_relu(g, weft_sub(g, kernel_reach(node, options), rest));
    weft_value *before = share_before(g, total, options->padding_rule);
    return wf_onnx_pad(node, x, 2, before, weft_sub(g, total, before), WEFT_PAD_CONSTANT, NULL);
}

static weft_value *conv_volume(const wf_onnx_node *node, const weft_conv_options *options) {
    weft_graph *g = node->graph;
    const weft_conv_options planar = without_depth(options);
    weft_value *x = with_padded_depth(node, options);
    weft_value *starts = weft_sub(g, wf_onnx_length(node, x, 2), kernel_reach(node, options));
    weft_value *count = weft_div(g, weft_add_scalar(g, starts, (double)options->stride[0] - 1),
                                 wf_onnx_integer(g, options->stride[0]));
    x = weft_transpose(g, weft_index_select(g, x, 2, tap_depths(node, options, count)), 1, 2);
    weft_value *planes = weft_conv(g, weft_flatten(g, weft_flatten(g, x, 2, 3), 0, 1),
                                   weft_flatten(g, node->in[1], 1, 2), node->in[2], &planar);
    return weft_transpose(g, part_like(node, planes, 0, x), 1, 2);
}

static weft_value *conv_transpose_volume(const wf_onnx_node *node, weft_value *bias,
                                         const weft_conv_options *options) {
    weft_graph *g = node->graph;
    const weft_conv_options planar = without_depth(options);
    weft_value *x = weft_transpose(g, node->in[0], 1, 2), *count = wf_onnx_length(node, x, 1);
    weft_value *planes = weft_conv_transpose(g, weft_flatten(g, x, 0, 1),
                                             weft_flatten(g, node->in[1], 1, 2), NULL, &planar);
    weft_value *kernel = wf_onnx_length(node, node->in[1], 2);
    planes = unflatten_by(node, part_like(node, planes, 0, x), 2,
                          weft_stack(g, WEFT_VALUES(wf_onnx_integer(g, -1), kernel), 0));
    planes = weft_transpose(g, planes, 1, 2); /* [batch, channels, count, kernel, height, width] */
    weft_value *last =
        weft_mul_scalar(g, weft_add_scalar(g, count, -1), (double)options->stride[0]);
    weft_value *depth = weft_add_scalar(g, weft_add(g, last, kernel_reach(node, options)),
                                        (double)options->output_padding[0] + 1);
    weft_value *one = wf_onnx_integer(g, 1);
    weft_value *y = weft_zeros_like(g, weft_slice(g, weft_select(g, planes, 3, 0), 2, 0, 1, 1));
    y = wf_onnx_expand(node, y, weft_stack(g, WEFT_VALUES(depth, one, one), 0));
    y = weft_index_add(g, y, 2, tap_depths(node, options, count), planes);
    y = weft_pad(g, y, WEFT_INTS(-options->padding[0], 0, 0),
                 WEFT_INTS(-options->padding_end[0], 0, 0), NULL);
    return with_bias(g, y, bias);
}

static weft_value *conv(wf_onnx_node *node) {
    window w;
    weft_conv_options options;
    if (!read_conv(node, &w, &options))
        return NULL;
    if (w.axes == 3)
        return conv_volume(node, &options);
    return weft_conv(node->graph, node->in[0], node->in[1], node->in[2], &options);
}

static weft_value *transposed(const wf_onnx_node *node, weft_value *bias,
                              const weft_conv_options *options) {
    if (rank_of(node->in[0]) == 5)
        return conv_transpose_volume(node, bias, options);
    return weft_conv_transpose(node->graph, node->in[0], node->in[1], bias, options);
}

/* How much too long axis i of the result is without padding. It should have the length `wanted`, or
 * if that is 0 the input's times the stride, and then the input's length cancels. */
static weft_value *excess_of(const wf_onnx_node *node, const weft_conv_options *options, int64_t i,
                             int64_t wanted) {
    weft_graph *g = node->graph;
    const int64_t stride = options->stride[i], dilation = options->dilation[i];
    weft_value *taps =
        weft_mul_scalar(g, wf_onnx_length(node, node->in[1], 2 + i), (double)dilation);
    weft_value *excess = weft_add_scalar(
        g, taps, (double)(options->output_padding[i] + 1 - dilation - stride - wanted));
    if (!wanted)
        return excess;
    return weft_add(g, excess,
                    weft_mul_scalar(g, wf_onnx_length(node, node->in[0], 2 + i), (double)stride));
}

/* With the padding that output_shape or auto_pad implies. Where that is known it is the op's own.
 * Elsewhere the result is cropped or lengthened afterwards, and only then gets its bias. */
static weft_value *transposed_to(const wf_onnx_node *node, const window *w, const int64_t *lengths,
                                 weft_conv_options *options) {
    weft_graph *g = node->graph;
    weft_value *before[WEFT_MAX_SPATIAL_AXES] = {0}, *after[WEFT_MAX_SPATIAL_AXES] = {0};
    bool is_static = true;
    for (int64_t i = 0; i < w->axes; i++) {
        weft_value *excess = excess_of(node, options, i, lengths[i]);
        weft_value *first = share_before(g, weft_relu(g, excess), w->rule);
        int64_t known;
        options->padding[i] = options->padding_end[i] = 0;
        if (wf_onnx_known_integer(node->importer, excess, &known) &&
            wf_onnx_known_integer(node->importer, first, &options->padding[i])) {
            options->padding_end[i] = wf_max(known, 0) - options->padding[i];
            options->output_padding[i] += wf_max(known, 0) - known;
        } else {
            before[i] = weft_neg(g, first);
            after[i] = weft_sub(g, first, excess);
            is_static = false;
        }
    }
    if (is_static)
        return transposed(node, node->in[2], options);
    weft_value *y = transposed(node, NULL, options);
    for (int64_t i = 0; i < w->axes; i++)
        if (before[i])
            y = wf_onnx_pad(node, y, 2 + i, before[i], after[i], WEFT_PAD_CONSTANT, NULL);
    return with_bias(g, y, node->in[2]);
}

static weft_value *conv_transpose(wf_onnx_node *node) {
    window w;
    weft_conv_options options;
    int64_t lengths[2 + WEFT_MAX_SPATIAL_AXES] = {0};
    if (!read_conv(node, &w, &options))
        return NULL;
    read_list(node, "output_padding", w.axes, 0, options.output_padding);
    /* Some exporters start output_shape with the batch and the channels. */
    const int64_t listed = wf_onnx_ints(node, "output_shape").count;
    const int64_t skipped = listed == 2 + w.axes ? 2 : 0;
    read_list(node, "output_shape", skipped + w.axes, 0, lengths);
    options.padding_rule = WEFT_PADDING_EXPLICIT;
    if (listed || w.rule != WEFT_PADDING_EXPLICIT)
        return transposed_to(node, &w, lengths + skipped, &options);
    return transposed(node, node->in[2], &options);
}

/* ---- Pooling ---- */

typedef weft_value *pool_builder(weft_graph *, weft_value *, weft_shape, const weft_pool_options *);

/* Over the two spatial axes of x, or its one, by the window's axes from `first` on. Axes past the
 * window's last are left as they are. */
static weft_value *pool_axes(const wf_onnx_node *node, pool_builder *build, weft_value *x,
                             const window *w, int64_t first, int64_t count, bool counts_padding) {
    weft_pool_options options = WEFT_POOL_DEFAULTS;
    weft_shape kernel = {rank_of(x) - 2, {1, 1}};
    options.padding_rule = w->rule;
    options.ceil_mode = w->rule == WEFT_PADDING_EXPLICIT && wf_onnx_int(node, "ceil_mode", 0);
    options.count_include_pad = counts_padding;
    for (int64_t i = 0; i < count; i++) {
        kernel.dims[i] = w->kernel[first + i];
        options.stride[i] = w->stride[first + i];
        options.dilation[i] = w->dilation[first + i];
        options.padding[i] = w->pads[first + i];
        options.padding_end[i] = w->pads[w->axes + first + i];
    }
    return build(node->graph, x, kernel, &options);
}

/* Maxima and means separate by axis, so a volume is pooled plane by plane and then in depth. */
static weft_value *pool(const wf_onnx_node *node, pool_builder *build, weft_value *x,
                        bool counts_padding) {
    weft_graph *g = node->graph;
    window w;
    if (!read_window(node, &w))
        return NULL;
    if (w.axes < 3)
        return pool_axes(node, build, x, &w, 0, w.axes, counts_padding);
    weft_value *planes = pool_axes(node, build, weft_flatten(g, x, 1, 2), &w, 1, 2, counts_padding);
    x = part_like(node, planes, 1, x);
    weft_value *depths = pool_axes(node, build, weft_flatten(g, x, 3, 4), &w, 0, 1, counts_padding);
    return part_like(node, depths, 3, x);
}

static weft_value *max_pool(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    const weft_dtype dtype = wf_dtype_of(node->in[0]);
    weft_value *x = weft_cast(g, node->in[0], dtype == WEFT_U8 ? WEFT_F32 : dtype);
    return weft_cast(g, pool(node, weft_max_pool, x, false), dtype);
}

static weft_value *average_pool(wf_onnx_node *node) {
    return pool(node, weft_avg_pool, node->in[0], wf_onnx_int(node, "count_include_pad", 0));
}

/* Windows overlap, so they cannot each be scaled as a norm is. The powers are taken in f64 instead,
 * which has the range for them. */
static weft_value *lp_pool(wf_onnx_node *node) {
    if (wf_onnx_int(node, "ceil_mode", 0))
        return wf_onnx_refuse(node, "LpPool with ceil_mode");
    const weft_ints kernel = wf_onnx_ints(node, "kernel_shape");
    double size = 1;
    for (int64_t i = 0; i < kernel.count; i++)
        size *= (double)kernel.items[i];
    weft_graph *g = node->graph;
    const double p = (double)wf_onnx_int(node, "p", 2);
    weft_value *powers = wf_powers(g, weft_cast(g, node->in[0], WEFT_F64), p);
    weft_value *sums = weft_mul_scalar(g, pool(node, weft_avg_pool, powers, true), size);
    return weft_cast(g, wf_root_of_powers(g, sums, 1 / p), wf_dtype_of(node->in[0]));
}

/* The row's reduction over the spatial axes, or their Lp norm if it has none. */
static weft_value *over_space(const wf_onnx_node *node, weft_value *x) {
    weft_reduce_options axes = WEFT_REDUCE_DEFAULTS;
    axes.keep_dims = 1;
    for (int64_t axis = 2; axis < rank_of(x); axis++)
        axes.axes[axes.axis_count++] = axis;
    if (axes.axis_count == 0)
        return wf_onnx_invalid(node, "its input has no spatial axes");
    if (node->op->reduce)
        return node->op->reduce(node->graph, x, &axes);
    return wf_lp_norm(node->graph, x, (double)wf_onnx_int(node, "p", 2), &axes);
}

static weft_value *global_average_pool(wf_onnx_node *node) {
    return rank_of(node->in[0]) == 4 ? weft_global_avg_pool(node->graph, node->in[0], NULL)
                                     : over_space(node, node->in[0]);
}

static weft_value *global_max_pool(wf_onnx_node *node) {
    return rank_of(node->in[0]) == 4 ? weft_global_max_pool(node->graph, node->in[0], NULL)
                                     : over_space(node, node->in[0]);
}

static weft_value *global_lp_pool(wf_onnx_node *node) {
    weft_value *y = over_space(node, wf_widened(node->graph, node->in[0]));
    return weft_cast(node->graph, y, wf_dtype_of(node->in[0]));
}

#define WINDOW "auto_pad dilations kernel_shape pads strides "

const wf_onnx_op wf_onnx_window_ops[] = {
    {"Conv", "XWw", conv, WINDOW "group"},
    {"ConvTranspose", "XWw", conv_transpose, WINDOW "group output_padding output_shape"},
    {"MaxPool", "X", max_pool, WINDOW "ceil_mode storage_order"},
    {"AveragePool", "X", average_pool, WINDOW "ceil_mode count_include_pad"},
    {"LpPool", "X", lp_pool, WINDOW "ceil_mode p", .since = 2},
    {"GlobalAveragePool", "X", global_average_pool, .reduce = weft_mean},
    {"GlobalMaxPool", "X", global_max_pool, .reduce = weft_max},
    {"GlobalLpPool", "X", global_lp_pool, "p", .since = 2},
    {0},
};

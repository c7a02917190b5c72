/* Convolution and pooling. */
#include <inttypes.h>
#include <string.h>

#include <weft/pooling.h>

#include "onnx/ops/integer_product.h"
#include "onnx/ops/taps.h"
#include "ops/indexing/support.h"
#include "ops/reduce/statistics.h"

enum { MOST_AMOUNT = 1 << 24 }; /* so that products of a few cannot overflow */

/* Pools read their window into a convolution's options too. */
typedef struct window {
    weft_shape kernel; /* a dimension for each spatial axis; 0 where the file gives none */
    weft_conv_options options;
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
    const int64_t axes = wf_rank_of(node->in[0]) - 2;
    int64_t pads[2 * WEFT_MAX_SPATIAL_AXES] = {0};
    *w = (window){{axes, {0}}, WEFT_CONV_DEFAULTS};
    if (axes < 1 || axes > WEFT_MAX_SPATIAL_AXES)
        return wf_onnx_refuse(node, "%s over %" PRId64 " axes", node->op->name, axes);
    read_list(node, "kernel_shape", axes, 0, w->kernel.dims);
    read_list(node, "strides", axes, 1, w->options.stride);
    read_list(node, "dilations", axes, 1, w->options.dilation);
    const int automatic = wf_onnx_choice(node, "auto_pad", "NOTSET SAME_UPPER SAME_LOWER VALID");
    if (!automatic)
        read_list(node, "pads", 2 * axes, 0, pads);
    memcpy(w->options.padding, pads, (size_t)axes * sizeof *pads);
    memcpy(w->options.padding_end, pads + axes, (size_t)axes * sizeof *pads);
    w->options.padding_rule =
        automatic <= WEFT_PADDING_SAME_LOWER ? automatic : WEFT_PADDING_EXPLICIT;
    return !node->graph->status;
}

/* ---- Convolution ---- */

static bool read_conv(const wf_onnx_node *node, const weft_value *weight, window *w) {
    if (!read_window(node, w))
        return false;
    w->options.groups = wf_onnx_int(node, "group", 1);
    for (int64_t i = 0; i < w->kernel.rank; i++)
        if (w->kernel.dims[i] && !wf_dims_match(w->kernel.dims[i], wf_length_of(weight, 2 + i)))
            return wf_onnx_invalid(node, "its kernel_shape is not that of its weight, %s",
                                   WF_SHAPE_TEXT(wf_shape_of(weight)));
    return true;
}

/* The part of an axis's `total` padding that comes before it. An odd element goes after the axis
 * for SAME_UPPER, and otherwise before it. */
static weft_value *share_before(weft_graph *g, weft_value *total, weft_padding_rule rule) {
    weft_value *half = weft_div(g, total, wf_onnx_integer(g, 2));
    return rule == WEFT_PADDING_SAME ? half : weft_sub(g, total, half);
}

weft_value *wf_onnx_conv_of(const wf_onnx_node *node, weft_value *x, weft_value *weight,
                            weft_value *bias) {
    window w;
    return read_conv(node, weight, &w) ? weft_conv(node->graph, x, weight, bias, &w.options) : NULL;
}

static weft_value *conv(wf_onnx_node *node) {
    return wf_onnx_conv_of(node, node->in[0], node->in[1], node->in[2]);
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

/* A transposed convolution with the padding that output_shape or auto_pad implies. Where that is
 * known, the op is given it. Elsewhere the result is cropped or lengthened afterwards, and only
 * then gets its bias. */
static weft_value *transposed_to(const wf_onnx_node *node, window *w, const int64_t *lengths) {
    weft_conv_options *options = &w->options;
    const weft_padding_rule rule = options->padding_rule;
    options->padding_rule = WEFT_PADDING_EXPLICIT;
    weft_graph *g = node->graph;
    weft_value *before[WEFT_MAX_SPATIAL_AXES] = {0}, *after[WEFT_MAX_SPATIAL_AXES] = {0};
    bool is_static = true;
    for (int64_t i = 0; i < w->kernel.rank; i++) {
        weft_value *excess = excess_of(node, options, i, lengths[i]);
        weft_value *first = share_before(g, weft_relu(g, excess), rule);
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
        return weft_conv_transpose(g, node->in[0], node->in[1], node->in[2], options);
    weft_value *y = weft_conv_transpose(g, node->in[0], node->in[1], NULL, options);
    for (int64_t i = 0; i < w->kernel.rank; i++)
        if (before[i])
            y = wf_onnx_pad(node, y, 2 + i, before[i], after[i], WEFT_PAD_CONSTANT, NULL);
    return node->in[2] ? weft_add(g, y, wf_lay_along(g, node->in[2], 1, wf_rank_of(y))) : y;
}

static weft_value *conv_transpose(wf_onnx_node *node) {
    window w;
    int64_t lengths[2 + WEFT_MAX_SPATIAL_AXES] = {0};
    if (!read_conv(node, node->in[1], &w))
        return NULL;
    read_list(node, "output_padding", w.kernel.rank, 0, w.options.output_padding);
    /* Some exporters start output_shape with the batch and the channels. */
    const int64_t listed = wf_onnx_ints(node, "output_shape").count;
    const int64_t skipped = listed == 2 + w.kernel.rank ? 2 : 0;
    read_list(node, "output_shape", skipped + w.kernel.rank, 0, lengths);
    if (listed || w.options.padding_rule != WEFT_PADDING_EXPLICIT)
        return transposed_to(node, &w, lengths + skipped);
    return weft_conv_transpose(node->graph, node->in[0], node->in[1], node->in[2], &w.options);
}

/* A depthwise convolution over the samples of the state and then the input's. One more sample is
 * added and its result dropped, so that an empty input is no special case. */
static weft_value *causal_conv_with_state(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *x = node->in[0], *weight = node->in[1], *past = node->in[3];
    weft_conv_options options = WEFT_CONV_DEFAULTS;
    options.groups = wf_length_of(weight, 0);
    options.dilation[0] = wf_onnx_int(node, "dilation", 1);
    options.padding_end[0] = 1;
    const int64_t taps = wf_length_of(weight, 2);
    if (wf_rank_of(x) != 3 || wf_rank_of(weight) != 3 || options.dilation[0] < 1 ||
        options.dilation[0] > MOST_AMOUNT || taps == 0 || taps > MOST_AMOUNT)
        return wf_onnx_invalid(node, "its input, weight or dilation is out of range");
    if (taps == WEFT_ANY || options.groups == WEFT_ANY)
        return wf_onnx_refuse(node, "CausalConvWithState with a weight of a dynamic shape");
    const int64_t history = (taps - 1) * options.dilation[0];
    x = past ? weft_concat(g, WEFT_VALUES(weft_unflatten(g, past, 2, WEFT_SHAPE(history)), x), 2)
             : weft_pad(g, x, WEFT_INTS(history), WEFT_INTS(0), NULL);
    node->out[1] = weft_slice(g, x, 2, -history, history ? INT64_MAX : 0, 1);
    weft_value *y = weft_slice(g, weft_conv(g, x, weight, node->in[2], &options), 2, 0, -1, 1);
    return wf_onnx_choice(node, "activation", "none silu swish") ? weft_silu(g, y) : y;
}

/* ---- Pooling ---- */

typedef weft_value *pool_builder(weft_graph *, weft_value *, weft_shape, const weft_pool_options *);

static weft_value *pool(const wf_onnx_node *node, pool_builder *build, weft_value *x,
                        bool counts_padding) {
    window w;
    if (!read_window(node, &w))
        return NULL;
    weft_pool_options options = WEFT_POOL_DEFAULTS;
    options.padding_rule = w.options.padding_rule;
    options.ceil_mode = !options.padding_rule && wf_onnx_int(node, "ceil_mode", 0);
    options.count_include_pad = counts_padding;
    memcpy(options.stride, w.options.stride, sizeof options.stride);
    memcpy(options.dilation, w.options.dilation, sizeof options.dilation);
    memcpy(options.padding, w.options.padding, sizeof options.padding);
    memcpy(options.padding_end, w.options.padding_end, sizeof options.padding_end);
    return build(node->graph, x, w.kernel, &options);
}

/* The places along axis i of the image that each window covers: [taps, 1, 1, ...]. Pooling the
 * places themselves gives a window's first and last, whatever its padding. Any taps past the last
 * repeat it. */
static weft_value *window_places(const wf_onnx_node *node, const window *w, int64_t i) {
    weft_graph *g = node->graph;
    weft_value *x = node->in[0];
    weft_value *plane = weft_slice(g, weft_slice(g, x, 0, 0, 1, 1), 1, 0, 1, 1);
    weft_value *places =
        weft_expand_like(g, weft_cast(g, wf_positions_along(g, x, 2 + i), WEFT_F64), plane);
    weft_value *last = pool(node, weft_max_pool, places, false);
    weft_value *first = weft_neg(g, pool(node, weft_max_pool, weft_neg(g, places), false));
    const double step = (double)w->options.dilation[i];
    weft_value *offsets = weft_arange(g, WEFT_F64, 0, step * (double)w->kernel.dims[i], step);
    offsets = wf_lay_along(g, offsets, 0, wf_rank_of(x) + 1);
    places = weft_minimum(g, weft_add(g, first, offsets), last);
    return weft_relu(g, weft_cast(g, places, WEFT_I64));
}

/* Where each window's first largest element is in the whole of x. With a storage_order of 1, a
 * channel's elements are counted along its first axis first. */
static weft_value *places_of_largest(const wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *x = node->in[0], *by_rows = NULL, *by_columns = NULL, *size = wf_onnx_integer(g, 1);
    window w;
    if (!read_window(node, &w))
        return NULL;
    for (int64_t i = 0; i < w.kernel.rank; i++) {
        weft_value *places = window_places(node, &w, i), *length = wf_onnx_length(node, x, 2 + i);
        by_rows = wf_onnx_join_taps(g, i ? weft_mul(g, by_rows, length) : NULL, places, weft_add);
        by_columns = wf_onnx_join_taps(g, by_columns, weft_mul(g, places, size), weft_add);
        size = weft_mul(g, size, length);
    }
    weft_value *read = wf_onnx_read_taps(g, x, by_rows);
    weft_value *counted = wf_onnx_int(node, "storage_order", 0) ? by_columns : by_rows;
    weft_value *found = weft_gather(g, weft_expand_like(g, counted, read), 0,
                                    weft_argmax(g, read, WEFT_AXES_KEPT(0)));
    weft_value *channel =
        weft_add(g, weft_mul(g, wf_positions_along(g, x, 0), wf_onnx_length(node, x, 1)),
                 wf_positions_along(g, x, 1));
    return weft_add(g, weft_squeeze(g, found, 0), weft_mul(g, channel, size));
}

static weft_value *max_pool(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    const weft_dtype dtype = wf_dtype_of(node->in[0]);
    weft_value *x =
        weft_cast(g, node->in[0], dtype == WEFT_U8 || dtype == WEFT_I8 ? WEFT_F32 : dtype);
    weft_value *y = weft_cast(g, pool(node, weft_max_pool, x, false), dtype);
    if (y && wf_onnx_wants(node, 1))
        node->out[1] = places_of_largest(node);
    return y;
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
static weft_value *global_pool(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *x = node->in[0];
    const weft_reduce_options axes = wf_onnx_axes_from(2, wf_rank_of(x), -1);
    if (axes.axis_count == 0)
        return wf_onnx_invalid(node, "its input has no spatial axes");
    if (node->op->reduce == weft_max && axes.axis_count == 2)
        return weft_global_max_pool(g, x, NULL);
    if (node->op->reduce)
        return node->op->reduce(g, x, &axes);
    weft_value *y = wf_lp_norm(g, wf_widened(g, x), (double)wf_onnx_int(node, "p", 2), &axes);
    return weft_cast(g, y, wf_dtype_of(x));
}

#define WINDOW "auto_pad dilations kernel_shape pads strides "

const wf_onnx_op wf_onnx_window_ops[] = {
    {"Conv", "XWw", conv, WINDOW "group"},
    {"ConvTranspose", "XWw", conv_transpose, WINDOW "group output_padding output_shape"},
    {"CausalConvWithState", "XWwx", causal_conv_with_state, "activation dilation",
     .more_outputs = 1},
    {"MaxPool", "X", max_pool, WINDOW "ceil_mode storage_order", .more_outputs = 1},
    {"AveragePool", "X", average_pool, WINDOW "ceil_mode count_include_pad"},
    {"LpPool", "X", lp_pool, WINDOW "ceil_mode p", .since = 2},
    {"GlobalAveragePool", "X", global_pool, .reduce = weft_mean},
    {"GlobalMaxPool", "X", global_pool, .reduce = weft_max},
    {"GlobalLpPool", "X", global_pool, "p", .since = 2},
    {0},
};

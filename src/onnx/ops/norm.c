/* Normalisation, softmax and the losses. */
#include <float.h>
#include <math.h>

#include <weft/loss.h>
#include <weft/norm.h>
#include <weft/softmax.h>

#include "onnx/ops.h"
#include "ops/dynamic/dynamic.h"
#include "ops/indexing/support.h"
#include "ops/layout/layout.h"
#include "ops/norm/norm.h"
#include "ops/norm/parts.h"
#include "ops/reduce/statistics.h"

static weft_norm_options norm_options(const wf_onnx_node *node) {
    weft_norm_options options = WEFT_NORM_DEFAULTS;
    options.epsilon = wf_onnx_real(node, "epsilon", 1e-5F);
    /* ONNX allows 0, and Weft's norms do not. The least normal number changes only the result for
     * elements that are all equal, from NaN to zeros. */
    if (options.epsilon == 0)
        options.epsilon = wf_dtype_of(node->in[0]) == WEFT_F64 ? DBL_MIN : FLT_MIN;
    return options;
}

/* That input, in a type that a norm of input 0 takes for its scale and bias. */
static weft_value *operand(const wf_onnx_node *node, size_t index) {
    weft_value *given = node->in[index];
    const weft_dtype dtype = wf_dtype_of(node->in[0]);
    if (!given || wf_dtype_of(given) == dtype)
        return given;
    return weft_cast(node->graph, given, wf_compute_dtype(dtype));
}

/* ---- Over the last axes ---- */

/* Whether it has the shape of the normalised axes, and so need not broadcast. */
static bool fits(const weft_value *parameter, const weft_value *x, int64_t axes) {
    bool equal = wf_rank_of(parameter) == axes;
    for (int64_t back = 1; equal && back <= axes; back++)
        equal = wf_length_of(parameter, -back) == wf_length_of(x, -back) ||
                (wf_length_of(x, -back) == WEFT_ANY && wf_length_of(parameter, -back) > 1);
    return equal;
}

static weft_value *norm_of_rows(wf_onnx_node *node, bool centres) {
    weft_graph *g = node->graph;
    weft_value *x = node->in[0], *scale = wf_onnx_within_shape(node, operand(node, 1), x);
    weft_value *bias = wf_onnx_within_shape(node, operand(node, 2), x);
    weft_norm_options options = norm_options(node);
    options.axes = (int32_t)(wf_rank_of(x) - wf_onnx_axis(node, -1, wf_rank_of(x)));
    const bool fused = fits(scale, x, options.axes) && (!bias || fits(bias, x, options.axes));
    weft_value *y = (centres ? weft_layer_norm : weft_rms_norm)(g, x, fused ? scale : NULL,
                                                                fused ? bias : NULL, &options);
    if (!fused)
        y = weft_mul(g, y, weft_cast(g, scale, wf_dtype_of(x)));
    return fused || !bias ? y : weft_add(g, y, weft_cast(g, bias, wf_dtype_of(x)));
}

static weft_value *layer_norm(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    if (wf_onnx_wants(node, 1) || wf_onnx_wants(node, 2)) {
        /* The fused op's statistics have no gradient, and these outputs do. */
        weft_value *x = wf_widened(g, node->in[0]);
        const weft_reduce_options axes =
            wf_onnx_axes_from(wf_onnx_axis(node, -1, wf_rank_of(x)), wf_rank_of(x), -1);
        const weft_dtype stash = wf_onnx_dtype(wf_onnx_int(node, "stash_type", 1));
        weft_value *spread =
            weft_add_scalar(g, weft_var(g, x, 0, &axes), norm_options(node).epsilon);
        node->out[1] = weft_cast(g, weft_mean(g, x, &axes), stash);
        node->out[2] = weft_cast(g, weft_rsqrt(g, spread), stash);
    }
    return norm_of_rows(node, true);
}

static weft_value *rms_norm(wf_onnx_node *node) {
    return weft_cast(node->graph, norm_of_rows(node, false), wf_dtype_of(node->in[1]));
}

/* ---- By channels ---- */

static weft_value *instance_norm(wf_onnx_node *node) {
    const weft_norm_options options = norm_options(node);
    return weft_instance_norm(node->graph, node->in[0], operand(node, 1), operand(node, 2), NULL,
                              NULL, &options);
}

/* Before opset 21 the scale and the bias have an element per group. */
static weft_value *per_channel(const wf_onnx_node *node, size_t index, int64_t groups) {
    weft_graph *g = node->graph;
    if (node->importer->opset >= 21)
        return operand(node, index);
    weft_value *size =
        weft_div(g, wf_onnx_length(node, node->in[0], 1), wf_onnx_integer(g, groups));
    weft_value *group = weft_div(g, weft_positions(g, node->in[0], 1, WEFT_I64), size);
    if (wf_length_of(node->in[index], 0) != groups)
        return wf_onnx_invalid(node, "before opset 21 it needs a scale and a bias per group");
    return weft_index_select(g, operand(node, index), 0, group);
}

static weft_value *group_norm(wf_onnx_node *node) {
    const weft_norm_options options = norm_options(node);
    const int64_t groups = wf_onnx_int(node, "num_groups", 0);
    weft_value *scale = per_channel(node, 1, groups), *bias = per_channel(node, 2, groups);
    return weft_group_norm(node->graph, node->in[0], groups, scale, bias, &options);
}

enum { RUNNING_MEAN = 3, RUNNING_VARIANCE = 4 };

/* Whether the input is an initializer that nothing else reads, which training may then update. */
static bool is_own_buffer(const wf_onnx_node *node, size_t input) {
    const wf_onnx_symbol *symbol = wf_onnx_symbol_named(node->importer, node->proto->inputs[input]);
    return symbol->initializer && symbol->uses == WF_AS_STATISTIC && symbol->statistic_uses == 1;
}

static weft_value *blend(weft_graph *g, weft_value *running, weft_value *batch, double momentum) {
    weft_value *share = weft_mul_scalar(g, weft_reshape_like(g, batch, running), 1 - momentum);
    return weft_add(g, weft_mul_scalar(g, running, momentum),
                    weft_cast(g, share, wf_dtype_of(running)));
}

/* Whether it has any output but the first, even one that nothing reads. */
static bool names_statistics(const wf_onnx_node *node) {
    for (size_t i = 1; i < node->out_count; i++)
        if (node->proto->outputs[i][0])
            return true;
    return false;
}

static weft_value *batch_norm(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *x = node->in[0], *scale = operand(node, 1), *bias = operand(node, 2);
    weft_value *mean = node->in[RUNNING_MEAN], *variance = node->in[RUNNING_VARIANCE];
    weft_norm_options options = norm_options(node);
    const double momentum = wf_onnx_real(node, "momentum", 0.9F);
    const bool gives_statistics = wf_onnx_wants(node, 1) || wf_onnx_wants(node, 2);
    const bool trains = node->importer->opset < 14 ? names_statistics(node)
                                                   : wf_onnx_int(node, "training_mode", 0) != 0;
    const bool tracks = is_own_buffer(node, RUNNING_MEAN) && is_own_buffer(node, RUNNING_VARIANCE);
    if (!wf_onnx_int(node, "spatial", 1))
        return wf_onnx_refuse(node, "spatial=0");
    if (!trains && names_statistics(node))
        return wf_onnx_invalid(node, "it has statistics among its outputs, but no training_mode");
    if (!gives_statistics && (tracks || !trains)) {
        options.momentum = 1 - momentum;
        options.frozen = !tracks || node->importer->options.freeze_statistics;
        return weft_batch_norm(g, x, scale, bias, mean, variance, &options);
    }
    const weft_reduce_options axes = wf_onnx_axes_from(0, wf_rank_of(x), 1);
    node->out[1] = blend(g, mean, weft_mean(g, wf_widened(g, x), &axes), momentum);
    node->out[2] = blend(g, variance, weft_var(g, wf_widened(g, x), 0, &axes), momentum);
    return weft_batch_norm(g, x, scale, bias, NULL, NULL, &options);
}

/* Member i of each channel's window, from channels that were padded for windows of that size. */
static weft_value *window_member(weft_graph *g, weft_value *padded, int64_t i, int64_t size) {
    return weft_slice(g, padded, 1, i, i + 1 < size ? i + 1 - size : WEFT_END, 1);
}

/* y = x / (bias + weight * sum(x^2))^beta, summed over a window of channels. Each window is first
 * divided by a `unit` near its largest element, so that the squares cannot overflow. */
static weft_value *local_response_norm(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *x = wf_widened(g, node->in[0]);
    const int64_t size = wf_onnx_int(node, "size", 0), axes = wf_rank_of(x) - 1;
    if (size < 1 || size > 4096 || axes < 1)
        return wf_onnx_invalid(node, "it needs channels, and a size from 1 to 4096");
    if (wf_onnx_check_room(node, 6 * size))
        return NULL;
    const double weight = wf_onnx_real(node, "alpha", 1e-4F) / (double)size;
    const double bias = wf_onnx_real(node, "bias", 1), beta = wf_onnx_real(node, "beta", 0.75);
    weft_value *padded =
        weft_pad(g, x, (weft_ints){axes, {(size - 1) / 2}}, (weft_ints){axes, {size / 2}}, NULL);
    weft_value *sizes = weft_mul_scalar(g, weft_abs(g, padded), sqrt(fabs(weight)));
    weft_value *largest = scalar_like(g, x, sqrt(fabs(bias))), *sums = scalar_like(g, x, 0);
    for (int64_t i = 0; i < size; i++)
        largest = weft_maximum(g, largest, window_member(g, sizes, i, size));
    /* The unit must suit fourth powers, since the gradient holds nearly the square of the sum. */
    weft_value *unit = wf_unit_for_largest(g, largest, 4);
    for (int64_t i = 0; i < size; i++)
        sums =
            weft_add(g, sums, weft_square(g, weft_div(g, window_member(g, padded, i, size), unit)));
    sums = weft_add(g, weft_mul_scalar(g, sums, weight),
                    weft_div(g, weft_div(g, scalar_like(g, x, bias), unit), unit));
    weft_value *y = weft_mul(g, weft_div(g, x, unit), weft_pow_scalar(g, sums, -beta));
    return weft_cast(g, weft_mul(g, y, weft_pow_scalar(g, unit, 1 - 2 * beta)),
                     wf_dtype_of(node->in[0]));
}

/* ---- Along any axes ---- */

static weft_value *lp_norm(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *x = wf_widened(g, node->in[0]);
    const int64_t p = wf_onnx_int(node, "p", 2);
    if (p != 1 && p != 2)
        return wf_onnx_invalid(node, "p must be 1 or 2");
    const weft_reduce_options *axis = WEFT_AXES_KEPT(wf_onnx_int(node, "axis", -1));
    x = weft_div(g, x, wf_unit_for_powers(g, x, (double)p, axis));
    weft_value *sum = weft_sum(g, wf_powers(g, x, (double)p), axis);
    /* Zeros stay zeros. */
    sum = weft_where(g, weft_equal(g, sum, scalar_like(g, x, 0)), scalar_like(g, x, 1), sum);
    return weft_cast(g, weft_div(g, x, p == 1 ? sum : weft_sqrt(g, sum)), wf_dtype_of(node->in[0]));
}

static weft_value *mean_variance_norm(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *x = wf_widened(g, node->in[0]);
    const weft_ints listed = wf_onnx_ints(node, "axes");
    weft_reduce_options axes = *WEFT_AXES_KEPT(0, 2, 3);
    axes.axis_count = wf_onnx_has(node, "axes") ? listed.count : axes.axis_count;
    for (int64_t i = 0; i < wf_min(listed.count, WEFT_MAX_RANK); i++)
        axes.axes[i] = listed.items[i];
    const double epsilon = wf_onnx_real(node, "epsilon", 1e-9);
    weft_value *deviation = weft_add_scalar(g, weft_std(g, x, 0, &axes), epsilon);
    weft_value *y =
        weft_div(g, wf_half_deviations(g, x, &axes), weft_mul_scalar(g, deviation, 0.5));
    return weft_cast(g, y, wf_dtype_of(node->in[0]));
}

/* ---- Softmax and the losses ---- */

static weft_value *mark_largest(weft_graph *g, weft_value *x, int64_t axis) {
    weft_value *largest = weft_argmax(g, x, WEFT_AXES_KEPT(axis));
    return weft_cast(g, weft_equal(g, wf_positions_along(g, x, axis), largest),
                     weft_value_dtype(x));
}

/* Before opset 13 these cover all the axes from that one on. */
static weft_value *along_axis(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *x = node->in[0];
    const bool merges = node->importer->opset < 13;
    const int64_t axis = wf_onnx_axis(node, merges ? 1 : -1, wf_rank_of(x));
    if (!merges || axis == wf_rank_of(x) - 1)
        return node->op->along(g, x, axis);
    return weft_reshape_like(g, node->op->along(g, weft_flatten(g, x, axis, -1), axis), x);
}

static weft_cross_entropy_options loss_options(const wf_onnx_node *node) {
    weft_cross_entropy_options options = WEFT_CROSS_ENTROPY_DEFAULTS;
    options.reduction = (weft_loss_reduction)wf_onnx_choice(node, "reduction", "mean sum none");
    options.ignore_index = wf_onnx_int(node, "ignore_index", INT64_MIN);
    options.class_weights = node->in[2];
    return options;
}

static weft_value *nll_loss(wf_onnx_node *node) {
    const weft_cross_entropy_options options = loss_options(node);
    return weft_cast(node->graph, weft_nll_loss(node->graph, node->in[0], node->in[1], &options),
                     wf_dtype_of(node->in[0]));
}

static weft_value *cross_entropy(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    const weft_cross_entropy_options options = loss_options(node);
    if (wf_onnx_wants(node, 1))
        node->out[1] = weft_log_softmax(g, node->in[0], 1);
    return weft_cast(g, weft_cross_entropy(g, node->in[0], node->in[1], &options),
                     wf_dtype_of(node->in[0]));
}

/* ---- GroupNorm, as exporters write it: Reshape, InstanceNormalization and Reshape ---- */

/* An input of the node that made `value`, or NULL if that is another op. */
static weft_value *input_if(const weft_value *value, const weft_op *op, int index) {
    return wf_made_by(value, op) ? value->node->inputs[index] : NULL;
}

static weft_value *reshaped_from(const weft_value *value) {
    weft_value *x = input_if(value, &wf_reshape_op, 0);
    return x ? x : input_if(value, &wf_reshape_like_op, 0);
}

/* Whether the reshape is certain to give the shape of x. */
static bool restores(wf_onnx_importer *importer, const weft_value *value, const weft_value *x) {
    const wf_known *lengths = wf_onnx_known(
        importer, input_if(input_if(value, &wf_reshape_like_op, 1), &wf_shape_from_op, 0));
    bool equal = wf_shapes_equal(wf_shape_of(value), wf_shape_of(x));
    int unproven = 0; /* the last one follows from the number of elements */
    for (int64_t axis = 0; equal && axis < wf_rank_of(x); axis++)
        unproven += wf_length_of(x, axis) == WEFT_ANY &&
                    !(lengths && lengths->elements[axis].measured == x &&
                      lengths->elements[axis].axis == axis);
    return equal && unproven <= 1;
}

/* Whether a reshape leaves the length of the first axis as it is. */
static bool keeps_batch(const weft_value *grouped, const weft_value *x) {
    if (wf_length_of(x, 0) != WEFT_ANY)
        return wf_length_of(grouped, 0) == wf_length_of(x, 0);
    return wf_made_by(grouped, &wf_reshape_op) && wf_reshape_keeps(grouped->node, 0);
}

weft_value *wf_onnx_group_norm_of(wf_onnx_importer *importer, weft_value *value) {
    const weft_value *norm = reshaped_from(value);
    const weft_value *grouped = input_if(norm, &wf_norm_op, WF_NORM_X);
    weft_value *x = reshaped_from(grouped);
    if (!x)
        return NULL;
    const wf_norm_attributes *a = norm->node->attributes;
    const int64_t groups = wf_length_of(grouped, 1), channels = wf_length_of(x, 1);
    if (a->kind != WEFT_INSTANCE_NORM ||
        !wf_onnx_is_within(importer, norm->node->inputs[WF_NORM_SCALE], 1, 1) ||
        !wf_onnx_is_within(importer, norm->node->inputs[WF_NORM_BIAS], 0, 0) || groups < 1 ||
        channels < 1 || channels % groups || !keeps_batch(grouped, x) ||
        !restores(importer, value, x))
        return NULL;
    weft_norm_options options = WEFT_NORM_DEFAULTS;
    options.epsilon = a->epsilon;
    return weft_group_norm(importer->graph, x, groups, NULL, NULL, &options);
}

const wf_onnx_op wf_onnx_norm_ops[] = {
    {"LayerNormalization", "XWw", layer_norm, "axis epsilon stash_type", .more_outputs = 2},
    {"RMSNormalization", "XW", rms_norm, "axis epsilon stash_type"},
    {"GroupNormalization", "XWW", group_norm, "epsilon num_groups stash_type"},
    {"InstanceNormalization", "XAA", instance_norm, "epsilon"},
    {"BatchNormalization", "XWWRR", batch_norm, "epsilon momentum spatial training_mode",
     .since = 7, .more_outputs = 2},
    {"LRN", "X", local_response_norm, "alpha beta bias size"},
    {"LpNormalization", "X", lp_norm, "axis p"},
    {"MeanVarianceNormalization", "X", mean_variance_norm, "axes epsilon"},
    {"Softmax", "X", along_axis, "axis", .along = weft_softmax},
    {"LogSoftmax", "X", along_axis, "axis", .along = weft_log_softmax},
    {"Hardmax", "X", along_axis, "axis", .along = mark_largest},
    {"NegativeLogLikelihoodLoss", "XXs", nll_loss, "ignore_index reduction"},
    {"SoftmaxCrossEntropyLoss", "XXs", cross_entropy, "ignore_index reduction", .more_outputs = 1},
    {0},
};

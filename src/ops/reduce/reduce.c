/* Sums, means, products, maxima and minima. */
#include <inttypes.h>
#include <math.h>

#include <weft/autodiff.h>
#include <weft/elementwise.h>

#include "base/options.h"
#include "graph/batching/rules.h"
#include "graph/permute.h"
#include "ops/fusion.h"
#include "ops/reduce/cpu.h"
#include "ops/reduce/support.h"
#include "ops/registry.h"

/* ---- Axes ---- */

static weft_status read_axes(const weft_shape *shape, const weft_reduce_options *given,
                             wf_reduce_attributes *attributes) {
    weft_reduce_options options = WEFT_REDUCE_DEFAULTS;
    WF_TRY(WF_READ_OPTIONS(&options, given));
    if (options.axis_count < 0 || options.axis_count > shape->rank)
        return wf_fail(WEFT_ERROR_SHAPE, "cannot reduce %" PRId64 " axes", options.axis_count);
    bool reduced[WEFT_MAX_RANK] = {0};
    for (int64_t i = 0; i < options.axis_count; i++) {
        int64_t axis;
        WF_TRY(wf_resolve_axis(options.axes[i], shape->rank, &axis));
        if (reduced[axis])
            return wf_fail(WEFT_ERROR_SHAPE, "axis %" PRId64 " is repeated", axis);
        reduced[axis] = true;
    }
    *attributes = (wf_reduce_attributes){.keep_dims = options.keep_dims != 0};
    for (int64_t axis = 0; axis < shape->rank; axis++)
        if (reduced[axis] || options.axis_count == 0)
            attributes->axes.items[attributes->axes.count++] = axis;
    return WEFT_OK;
}

bool wf_accept_reduction(weft_graph *graph, const weft_value *x, const char *name,
                         const weft_reduce_options *given, wf_reduce_attributes *attributes) {
    if (!wf_graph_accepts(graph, x, name))
        return false;
    if (read_axes(wf_shape_of(x), given, attributes) == WEFT_OK)
        return true;
    wf_fail_within("%s of %s", name, WF_SHAPE_TEXT(wf_shape_of(x)));
    return wf_graph_failed(graph);
}

weft_reduce_options wf_reduce_options_for(const weft_ints *axes, bool keep_dims) {
    weft_reduce_options options = {sizeof options, keep_dims, axes->count, {0}};
    for (int64_t i = 0; i < axes->count; i++)
        options.axes[i] = axes->items[i];
    return options;
}

weft_value *wf_restore_axes(weft_graph *graph, weft_value *y, const weft_ints *axes) {
    for (int64_t i = 0; i < axes->count; i++)
        y = weft_unsqueeze(graph, y, axes->items[i]);
    return y;
}

static weft_status check_axes(const weft_ints *axes, int64_t rank) {
    WF_TRY(wf_check_ints(axes, "axes", rank, 0));
    for (int64_t i = 0; i < axes->count; i++)
        if (axes->items[i] >= (i + 1 < axes->count ? axes->items[i + 1] : rank))
            return wf_fail(WEFT_ERROR_SHAPE, "the axes must rise, and stay below the rank");
    return WEFT_OK;
}

/* ---- The five reductions ---- */

static const wf_reduction reductions[] = {WF_REDUCE_SUM, WF_REDUCE_MEAN, WF_REDUCE_PROD,
                                          WF_REDUCE_MAX, WF_REDUCE_MIN};

static wf_reduction reduction_of(const wf_node *node) {
    return *(const wf_reduction *)node->op->user_data;
}

weft_status wf_check_summable(weft_dtype dtype) {
    if (dtype == WEFT_BOOL)
        return wf_fail(WEFT_ERROR_DTYPE, "does not take bool: cast it to a number type first");
    return WEFT_OK;
}

static weft_status infer_reduce(weft_infer_context *context) {
    const wf_reduce_attributes *a = context->attributes;
    const weft_tensor *x = &context->inputs[0]->tensor;
    const wf_reduction reduction = reduction_of(context->node);
    if (reduction == WF_REDUCE_MEAN && !wf_is_float(x->dtype))
        return wf_fail(WEFT_ERROR_DTYPE, "needs floats, not %s", weft_dtype_name(x->dtype));
    if (reduction == WF_REDUCE_SUM || reduction == WF_REDUCE_PROD)
        WF_TRY(wf_check_summable(x->dtype));
    WF_TRY(check_axes(&a->axes, x->shape.rank));
    weft_shape shape = {0};
    for (int64_t axis = 0; axis < x->shape.rank; axis++) {
        if (!wf_lists_axis(&a->axes, axis))
            shape.dims[shape.rank++] = x->shape.dims[axis];
        else if (a->keep_dims)
            shape.dims[shape.rank++] = 1;
    }
    return weft_infer_output(context, 0, x->dtype, shape);
}

static wf_cpu_memory reduce_memory(const wf_node *node) {
    const weft_tensor *x = &node->inputs[0]->tensor;
    return (wf_cpu_memory){
        wf_cpu_reduce_workspace(x->dtype, wf_reduced_lines(&x->shape, node->attributes)), 0};
}

static weft_status compute_reduce(weft_compute_context *context) {
    const weft_tensor *x = context->inputs[0];
    wf_cpu_reduce(context->cpu, reduction_of(context->node), x->dtype,
                  wf_reduced_lines(&x->shape, context->attributes), x->data,
                  context->outputs[0]->data, context->workspace);
    return WEFT_OK;
}

/* The consecutive axes whose reduction leaves the fewest elements, or none if all have length 1.
 * Axes of length 1 may lie among them without having been asked for. */
static weft_ints longest_run(const weft_shape *shape, const weft_ints *axes) {
    weft_ints best = {0}, run = {0};
    int64_t best_length = 1, length = 1;
    for (int64_t axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] != 1 && !wf_lists_axis(axes, axis)) {
            run.count = 0;
            length = 1;
            continue;
        }
        run.items[run.count++] = axis;
        length *= shape->dims[axis] ? shape->dims[axis] : 2; /* an empty axis needs reducing too */
        if (length > best_length) {
            best = run;
            best_length = length;
        }
    }
    return best;
}

/* Reduces x with its axes in the order that they have in memory, which saves a copy. */
static weft_status reduce_in_order(weft_rewrite_context *context, const weft_ints *order) {
    const weft_ints *axes = &((const wf_reduce_attributes *)context->attributes)->axes;
    weft_graph *graph = context->graph;
    wf_reduce_attributes permuted = {.keep_dims = true};
    for (int64_t place = 0; place < order->count; place++)
        if (wf_lists_axis(axes, order->items[place]))
            permuted.axes.items[permuted.axes.count++] = place;
    weft_value *x = wf_permute(graph, context->inputs[0], order);
    weft_value *y = wf_apply(graph, context->node->op, WEFT_VALUES(x), &permuted, NULL);
    return wf_replace_with(context, weft_reshape(graph, wf_unpermute(graph, y, order),
                                                 *wf_shape_of(context->node->outputs[0])));
}

/* Copies the elements of each result into one row, so that a single kernel sees all of them. */
static weft_status reduce_as_rows(weft_rewrite_context *context, const weft_ints *axes) {
    weft_graph *graph = context->graph;
    const weft_shape *from = wf_shape_of(context->inputs[0]);
    const weft_shape *to = wf_shape_of(context->node->outputs[0]);
    weft_ints order = {0};
    for (int64_t axis = 0; axis < from->rank; axis++)
        if (!wf_lists_axis(axes, axis))
            order.items[order.count++] = axis;
    for (int64_t i = 0; i < axes->count; i++)
        order.items[order.count++] = axes->items[i];
    weft_value *rows = weft_reshape(graph, wf_permute(graph, context->inputs[0], &order),
                                    WEFT_SHAPE(wf_count(to), wf_count(from) / wf_count(to)));
    const wf_reduce_attributes along_rows = {.axes = {.count = 1, .items = {1}}};
    weft_value *y = wf_apply(graph, context->node->op, WEFT_VALUES(rows), &along_rows, NULL);
    return wf_replace_with(context, weft_reshape(graph, y, *to));
}

/* Kernels take i8 for u8, which suits sums and products only. Going through f32 is exact, and turns
 * the infinite extreme of no elements into an end of i8. */
static weft_status find_extreme_in_f32(weft_rewrite_context *context) {
    weft_graph *graph = context->graph;
    weft_value *x = weft_cast(graph, context->inputs[0], WEFT_F32);
    weft_value *y = wf_apply(graph, context->node->op, WEFT_VALUES(x), context->attributes, NULL);
    return wf_replace_with(context, weft_cast(graph, y, WEFT_I8));
}

/* Kernels reduce one run of consecutive axes, so any others take a node for each run. */
static weft_status specialize_reduce(weft_rewrite_context *context) {
    const weft_ints *axes = &((const wf_reduce_attributes *)context->attributes)->axes;
    weft_graph *graph = context->graph;
    weft_value *y = context->inputs[0];
    const wf_reduction reduction = reduction_of(context->node);
    if (wf_dtype_of(y) == WEFT_I8 && (reduction == WF_REDUCE_MAX || reduction == WF_REDUCE_MIN))
        return find_extreme_in_f32(context);
    weft_ints order;
    if (wf_choose_order(context, wf_shape_of(y)->rank, &order))
        return reduce_in_order(context, &order);
    const weft_dtype dtype = wf_dtype_of(y);
    const weft_shape *shape = wf_shape_of(context->node->outputs[0]);
    wf_reduce_attributes step = {longest_run(wf_shape_of(y), axes), true};
    const bool consecutive =
        axes->count && axes->items[axes->count - 1] - axes->items[0] == axes->count - 1;
    if (consecutive && step.axes.count)
        return WEFT_OK;
    /* The product of one run easily leaves the type's range, though that of all fits. */
    if (step.axes.count && reduction == WF_REDUCE_PROD && wf_count(shape) > 0)
        return reduce_as_rows(context, axes);
    if (step.axes.count) /* so that a half type is rounded once */
        y = weft_cast(graph, y, wf_compute_dtype(dtype));
    while (y && step.axes.count) {
        y = wf_apply(graph, context->node->op, WEFT_VALUES(y), &step, NULL);
        const weft_shape left = weft_value_shape(y);
        step.axes = longest_run(&left, axes);
    }
    return wf_replace_with(context, weft_reshape(graph, weft_cast(graph, y, dtype), *shape));
}

/* A value of the result's shape, made to broadcast against the input. */
static weft_value *aligned(const weft_gradient_context *context, weft_value *value) {
    const wf_reduce_attributes *a = context->attributes;
    const bool only_leading = !a->axes.count || a->axes.items[a->axes.count - 1] < a->axes.count;
    return a->keep_dims || only_leading ? value : wf_restore_axes(context->graph, value, &a->axes);
}

static weft_reduce_options same_axes_kept(const weft_gradient_context *context) {
    return wf_reduce_options_for(&((const wf_reduce_attributes *)context->attributes)->axes, true);
}

/* The upstream gradient divided by `count`, which has the type that arithmetic is done in. */
static weft_value *shared_among(const weft_gradient_context *context, weft_value *count) {
    weft_graph *graph = context->graph;
    weft_value *dy = aligned(context, context->upstream[0]);
    weft_value *share = weft_div(graph, weft_cast(graph, dy, weft_value_dtype(count)), count);
    return weft_cast(graph, share, weft_value_dtype(dy));
}

static weft_status sum_gradient(weft_gradient_context *context) {
    weft_value *dy = aligned(context, context->upstream[0]);
    return wf_pass_back(context, weft_expand_like(context->graph, dy, context->inputs[0]));
}

static weft_status mean_gradient(weft_gradient_context *context) {
    weft_graph *graph = context->graph;
    weft_value *x = context->inputs[0];
    const weft_reduce_options axes = same_axes_kept(context);
    weft_value *count = weft_count(graph, x, wf_compute_dtype(wf_dtype_of(x)), &axes);
    return wf_pass_back(context, weft_expand_like(graph, shared_among(context, count), x));
}

/* The elements that tie for a maximum or a minimum share its gradient equally. */
static weft_status extreme_gradient(weft_gradient_context *context) {
    weft_graph *graph = context->graph;
    weft_value *x = context->inputs[0];
    const weft_reduce_options axes = same_axes_kept(context);
    weft_value *chosen = weft_logical_or(
        graph, weft_equal(graph, x, aligned(context, context->outputs[0])), weft_isnan(graph, x));
    weft_value *ties =
        weft_sum(graph, weft_cast(graph, chosen, wf_compute_dtype(wf_dtype_of(x))), &axes);
    return wf_pass_back(
        context, weft_where(graph, chosen, shared_among(context, ties), wf_zero_for(graph, x)));
}

/* For each element, the sum of the others that it is reduced with. */
static weft_value *sum_of_others(weft_graph *graph, weft_value *x,
                                 const weft_reduce_options *axes) {
    return weft_sub(graph, weft_sum(graph, x, axes), x);
}

/* For each of the finite, non-zero factors, the product of the others: that of all, divided by its
 * own. The product of all may leave the type's range while this quotient fits, but then its square
 * root fits too. So each factor of such a line is split into its root and the rest, which are
 * multiplied apart. */
static weft_value *product_of_others(weft_graph *graph, weft_value *factors,
                                     const weft_reduce_options *axes) {
    const weft_dtype dtype = weft_value_dtype(factors);
    const double least = wf_least_normal(dtype), most = wf_largest_finite(dtype);
    weft_value *sizes = weft_abs(graph, weft_stop_gradient(graph, factors));
    weft_value *whole = weft_prod(graph, sizes, axes);
    weft_value *fits = weft_equal(graph, whole, weft_clamp(graph, whole, least, most));
    weft_value *roots =
        weft_where(graph, fits, weft_scalar(graph, dtype, 1), weft_sqrt(graph, sizes));
    weft_value *rest = weft_prod(graph, weft_div(graph, factors, roots), axes);
    return weft_mul(graph, weft_div(graph, rest, factors), weft_prod(graph, roots, axes));
}

/* The product of the other elements. Zeros and infinities cannot be divided out of the whole
 * product, so they are counted apart. A lone zero is kept as a factor, and not replaced by a
 * constant, so the second derivative is right. */
static weft_status prod_gradient(weft_gradient_context *context) {
    weft_graph *graph = context->graph;
    const weft_dtype dtype = wf_dtype_of(context->inputs[0]), wide = wf_compute_dtype(dtype);
    const weft_reduce_options axes = same_axes_kept(context);
    weft_value *x = weft_cast(graph, context->inputs[0], wide);
    weft_value *zero = weft_scalar(graph, wide, 0), *one = weft_scalar(graph, wide, 1);
    weft_value *is_zero = weft_equal(graph, x, zero), *is_infinite = weft_isinf(graph, x);

    weft_value *factors =
        weft_where(graph, is_infinite, weft_sign(graph, x), weft_where(graph, is_zero, one, x));
    weft_value *of_non_zeros = product_of_others(graph, factors, &axes);
    weft_value *zero_count = sum_of_others(graph, weft_cast(graph, is_zero, wide), &axes);
    weft_value *lone_zero = sum_of_others(graph, weft_where(graph, is_zero, x, zero), &axes);
    weft_value *of_zeros = weft_where(graph, weft_equal(graph, zero_count, one), lone_zero, zero);
    /* A zero makes the product 0 even where that of the rest has overflowed. */
    const double most = wf_largest_finite(wide);
    weft_value *with_zeros =
        weft_mul(graph, of_zeros, weft_clamp(graph, of_non_zeros, -most, most));
    weft_value *others =
        weft_where(graph, weft_equal(graph, zero_count, zero), of_non_zeros, with_zeros);
    weft_value *infinities = sum_of_others(graph, weft_cast(graph, is_infinite, wide), &axes);
    weft_value *of_infinities = weft_where(graph, weft_equal(graph, infinities, zero), one,
                                           weft_scalar(graph, wide, INFINITY));
    others = weft_mul(graph, others, of_infinities);

    weft_value *dy = weft_cast(graph, aligned(context, context->upstream[0]), wide);
    return wf_pass_back(context, weft_cast(graph, weft_mul(graph, dy, others), dtype));
}

static weft_status vmap_reduce(weft_batch_context *context) {
    wf_reduce_attributes attributes = *(const wf_reduce_attributes *)context->attributes;
    for (int64_t i = 0; i < attributes.axes.count; i++)
        attributes.axes.items[i]++;
    return wf_vmap_apply(context, &attributes);
}

static const weft_attribute reduce_fields[] = {WF_FIELDS(wf_reduce_attributes, axes, keep_dims),
                                               {0}};

#define REDUCE_OP(op_name, reduction, traits, op_gradient)                                         \
    {                                                                                              \
        .name = (op_name), WF_ONE_OUTPUT_FROM(1), .flags = (traits), .attributes = reduce_fields,  \
        .user_data = (void *)&reductions[reduction], .infer_shape = infer_reduce,                  \
        .batch = vmap_reduce, .gradient = (op_gradient), .compute = compute_reduce,                \
        .specialize = specialize_reduce,                                                           \
        .internals = WF_INTERNALS(.cpu_memory = reduce_memory, .fuse = wf_fuse_bias_gradient),     \
    }

const weft_op wf_sum_op =
    REDUCE_OP("sum", WF_REDUCE_SUM, WF_OP_NEEDS_F32 | WF_OP_LINEAR, sum_gradient);
const weft_op wf_mean_op =
    REDUCE_OP("mean", WF_REDUCE_MEAN, WF_OP_NEEDS_F32 | WF_OP_LINEAR, mean_gradient);
static const weft_op prod_op = REDUCE_OP("prod", WF_REDUCE_PROD, WF_OP_NEEDS_F32, prod_gradient);
const weft_op wf_max_op = REDUCE_OP("max", WF_REDUCE_MAX, 0, extreme_gradient);
static const weft_op min_op = REDUCE_OP("min", WF_REDUCE_MIN, 0, extreme_gradient);

static weft_value *reduce(weft_graph *graph, const weft_op *op, weft_value *x,
                          const weft_reduce_options *options) {
    wf_reduce_attributes attributes;
    if (!wf_accept_reduction(graph, x, op->name, options, &attributes))
        return NULL;
    return wf_apply(graph, op, WEFT_VALUES(x), &attributes, NULL);
}

weft_value *weft_sum(weft_graph *graph, weft_value *x, const weft_reduce_options *options) {
    return reduce(graph, &wf_sum_op, x, options);
}

weft_value *weft_mean(weft_graph *graph, weft_value *x, const weft_reduce_options *options) {
    return reduce(graph, &wf_mean_op, x, options);
}

weft_value *weft_prod(weft_graph *graph, weft_value *x, const weft_reduce_options *options) {
    return reduce(graph, &prod_op, x, options);
}

weft_value *weft_max(weft_graph *graph, weft_value *x, const weft_reduce_options *options) {
    return reduce(graph, &wf_max_op, x, options);
}

weft_value *weft_min(weft_graph *graph, weft_value *x, const weft_reduce_options *options) {
    return reduce(graph, &min_op, x, options);
}

/* ---- Undoing a broadcast ---- */

static weft_status infer_sum_like(weft_infer_context *context) {
    const weft_tensor *x = &context->inputs[0]->tensor;
    const weft_shape *like = wf_shape_of(context->inputs[1]);
    WF_TRY(wf_check_summable(x->dtype));
    WF_TRY(wf_check_expands(like, &x->shape));
    weft_infer_use(context, 0, WEFT_USE_STRIDED);
    wf_infer_like(context, 1);
    return weft_infer_output(context, 0, x->dtype, *like);
}

static weft_status sum_like_gradient(weft_gradient_context *context) {
    return wf_pass_back(context,
                        weft_expand_like(context->graph, context->upstream[0], context->inputs[0]));
}

static weft_status specialize_sum_like(weft_rewrite_context *context) {
    weft_value *x = context->inputs[0];
    const weft_shape *from = wf_shape_of(x), *to = wf_shape_of(context->inputs[1]);
    const int64_t added = from->rank - to->rank;
    wf_reduce_attributes a = {0};
    for (int64_t axis = 0; axis < from->rank; axis++)
        if (axis < added || to->dims[axis - added] != from->dims[axis])
            a.axes.items[a.axes.count++] = axis;
    if (a.axes.count)
        x = wf_apply(context->graph, &wf_sum_op, WEFT_VALUES(x), &a, NULL);
    return wf_replace_with(context, weft_reshape(context->graph, x, *to));
}

/* The leading axes of a sample are summed to length 1, and then merged into the batch's. */
static weft_status vmap_sum_like(weft_batch_context *context) {
    weft_graph *graph = context->graph;
    const int64_t rank = wf_sample_rank(context, 0), added = rank - wf_sample_rank(context, 1);
    weft_value *like = wf_raise_samples(graph, weft_batch_input(context, 1), rank);
    weft_value *sum = weft_sum_like(graph, context->inputs[0], like);
    context->outputs[0] = added ? weft_flatten(graph, sum, 0, added) : sum;
    return weft_graph_status(graph);
}

static const weft_op sum_like_op = {
    .name = "sum_like",
    WF_ONE_OUTPUT_FROM(2),
    .flags = WF_OP_LINEAR,
    .infer_shape = infer_sum_like,
    .batch = vmap_sum_like,
    .gradient = sum_like_gradient,
    .specialize = specialize_sum_like,
};

weft_value *weft_sum_like(weft_graph *graph, weft_value *x, weft_value *like) {
    return wf_apply(graph, &sum_like_op, WEFT_VALUES(x, like), NULL, NULL);
}

/* ---- Counting ---- */

typedef struct count_attributes {
    weft_ints axes;
    int64_t dtype;
} count_attributes;

static weft_status infer_count(weft_infer_context *context) {
    const count_attributes *a = context->attributes;
    WF_TRY(check_axes(&a->axes, wf_shape_of(context->inputs[0])->rank));
    wf_infer_like(context, 0);
    return weft_infer_output(context, 0, (weft_dtype)a->dtype, WEFT_SCALAR_SHAPE);
}

static weft_status specialize_count(weft_rewrite_context *context) {
    const count_attributes *a = context->attributes;
    int64_t count = 1;
    for (int64_t i = 0; i < a->axes.count; i++)
        count *= wf_shape_of(context->inputs[0])->dims[a->axes.items[i]];
    return wf_replace_with(context,
                           weft_scalar(context->graph, (weft_dtype)a->dtype, (double)count));
}

static const weft_op count_op = {
    .name = "count",
    WF_ONE_OUTPUT_FROM(1),
    .attributes = WF_ATTRIBUTES(count_attributes, axes, dtype),
    .infer_shape = infer_count,
    .specialize = specialize_count,
};

weft_value *weft_count(weft_graph *graph, weft_value *x, weft_dtype dtype,
                       const weft_reduce_options *options) {
    wf_reduce_attributes reduced;
    if (!wf_accept_reduction(graph, x, "count", options, &reduced))
        return NULL;
    const count_attributes attributes = {reduced.axes, dtype};
    return wf_apply(graph, &count_op, WEFT_VALUES(x), &attributes, NULL);
}

const weft_op *const wf_reduce_ops[] = {
    &wf_sum_op,   &wf_mean_op, &prod_op,      &wf_max_op,          &min_op,
    &sum_like_op, &count_op,   &wf_cumsum_op, &wf_topk_indices_op, NULL};

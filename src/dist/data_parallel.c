/* Data-parallel training. Each rank's loss is weighted by its share of the samples before it is
 * differentiated, which a synchronised norm needs; the gradients then only have to be summed. */
#include "base/memory.h"
#include "dist/collectives.h"

/* ---- gradient_bucket: starts the sum of some gradients, laid end to end ----
 *
 * Its last input is this rank's weight. If that is 0 the rank adds zeros for NaNs, which a mean
 * over nothing may give and no share would take out. Its other gradients count: they have come
 * from other ranks' losses, through collectives. */

typedef struct bucket_attributes {
    int64_t length;
} bucket_attributes;

static const weft_attribute bucket_fields[] = {WEFT_ATTRIBUTE(bucket_attributes, length), {0}};

static weft_status infer_bucket(weft_infer_context *context) {
    const weft_communicator *c = weft_infer_user_data(context);
    const bucket_attributes *attributes = weft_infer_attributes(context);
    const weft_dtype dtype = wf_wide_dtype(weft_infer_input(context, 0));
    const weft_shape shape = WEFT_SHAPE(attributes->length);
    return c->gpus ? weft_infer_output(context, 0, dtype, shape)
                   : wf_infer_unfinished_sum(context, dtype, shape);
}

static weft_value *end_to_end(weft_rewrite_context *context, const weft_communicator *c) {
    weft_graph *g = weft_rewrite_graph(context);
    const size_t count = (size_t)weft_rewrite_input_count(context) - 1;
    weft_value **parts = wf_allocate_zeroed(&c->allocator, count, sizeof(weft_value *));
    if (!parts)
        return wf_fail_graph(g, WF_BUCKET_OP_NAME);
    for (size_t i = 0; i < count; i++) {
        weft_value *gradient = weft_rewrite_input(context, (int)i);
        const weft_shape flat = WEFT_SHAPE(weft_shape_count(weft_value_shape(gradient)));
        parts[i] = weft_reshape(g, weft_cast(g, gradient, wf_wide_dtype(gradient)), flat);
    }
    weft_value *joined = count == 1 ? parts[0] : weft_concat(g, (weft_values){parts, count}, 0);
    wf_release(&c->allocator, parts);
    return joined;
}

static weft_value *is_zero(weft_graph *g, weft_value *x) {
    return weft_equal(g, x, weft_scalar(g, weft_value_dtype(x), 0));
}

static weft_value *zero_nans_if_weightless(weft_graph *g, weft_value *x, weft_value *weight) {
    return weft_where(g, weft_logical_and(g, is_zero(g, weight), weft_isnan(g, x)),
                      weft_scalar(g, weft_value_dtype(x), 0), x);
}

/* A GPU's sum needs no second step: its stream runs beside the others. */
static weft_status specialize_bucket(weft_rewrite_context *context) {
    const weft_communicator *c = weft_rewrite_user_data(context);
    weft_graph *g = weft_rewrite_graph(context);
    weft_value *weight = weft_rewrite_input(context, weft_rewrite_input_count(context) - 1);
    weft_value *joined = end_to_end(context, c), *outputs[2] = {0};
    if (c->gpus)
        wf_apply_op(g, &wf_all_reduce_op, WEFT_VALUES(zero_nans_if_weightless(g, joined, weight)),
                    NULL, outputs);
    else
        wf_apply_op(g, &wf_start_sum_op, WEFT_VALUES(joined, weight), NULL, outputs);
    WF_TRY(weft_rewrite_set(context, 0, outputs[0]));
    return c->gpus ? WEFT_OK : weft_rewrite_set(context, 1, outputs[1]);
}

/* It is built after the whole backward pass, and being eager moves it into that. */
static const weft_op bucket_op = {WF_COLLECTIVE_OP(WF_BUCKET_OP_NAME, .is_eager = true),
                                  .min_inputs = 2,
                                  .max_inputs = WEFT_UNLIMITED,
                                  .output_count = 2,
                                  .attributes = bucket_fields,
                                  .infer_shape = infer_bucket,
                                  .specialize = specialize_bucket};

/* ---- The optimizer's transforms ---- */

static weft_value *own_weight(const weft_gradient_transform *transform) {
    weft_graph *g = transform->graph;
    return weft_cast(g, weft_stop_gradient(g, transform->batch_weight), WEFT_F64);
}

static weft_value *total_weight(const weft_gradient_transform *transform) {
    return weft_all_reduce(transform->graph, transform->user_data, own_weight(transform),
                           WEFT_RANKS_SUM);
}

/* This rank's part of the total, or 0 if no rank has any weight. */
static weft_value *share_of(const weft_gradient_transform *transform, weft_value *total) {
    weft_graph *g = transform->graph;
    return weft_div(g, own_weight(transform),
                    weft_where(g, is_zero(g, total), weft_scalar(g, WEFT_F64, 1), total));
}

static weft_value *weighted(weft_graph *g, weft_value *value, weft_value *share) {
    const weft_dtype dtype = wf_wide_dtype(value);
    return weft_mul(g, weft_cast(g, value, dtype), weft_cast(g, share, dtype));
}

static weft_status weigh_loss(weft_gradient_transform *transform) {
    weft_graph *g = transform->graph;
    weft_value *share = share_of(transform, total_weight(transform));
    transform->loss = weighted(g, transform->loss, share);
    return weft_graph_status(g);
}

static int64_t length_of(const weft_value *parameter) {
    return weft_shape_count(weft_value_shape(parameter));
}

/* Where the bucket that ends at parameter `end` begins. */
static size_t begin_of_bucket(const weft_gradient_transform *transform, size_t end) {
    const weft_communicator *c = transform->user_data;
    const weft_dtype dtype = wf_wide_dtype(transform->gradients[end - 1]);
    int64_t bytes = 0;
    size_t begin = end;
    while (begin > 0 && bytes < c->bucket_bytes &&
           wf_wide_dtype(transform->gradients[begin - 1]) == dtype)
        bytes += length_of(transform->parameters.items[--begin]) * (int64_t)weft_dtype_size(dtype);
    return begin;
}

/* `inputs` has room for every gradient and the weight. */
static void sum_bucket(weft_gradient_transform *transform, size_t begin, size_t end,
                       weft_value **inputs) {
    weft_graph *g = transform->graph;
    weft_value *const *parameters = transform->parameters.items, *started[2] = {0};
    bucket_attributes attributes = {0};
    for (size_t i = begin; i < end; i++) {
        attributes.length += length_of(parameters[i]);
        inputs[i - begin] = transform->gradients[i];
    }
    inputs[end - begin] = transform->batch_weight;
    wf_apply_op(g, &bucket_op, (weft_values){inputs, end - begin + 1}, &attributes, started);
    weft_value *sum = started[1]
                          ? wf_apply_op(g, &wf_finish_sum_op, (weft_values){started, 2}, NULL, NULL)
                          : started[0];
    int64_t offset = 0;
    for (size_t i = begin; i < end; i++) {
        weft_value *part = weft_slice(g, sum, 0, offset, offset + length_of(parameters[i]), 1);
        transform->gradients[i] = weft_reshape(g, part, weft_value_shape(parameters[i]));
        offset += length_of(parameters[i]);
    }
}

/* The backward pass reaches the parameters roughly last to first. The batch weight becomes the
 * total, so that accumulating and skipping agree. */
static weft_status sum_gradients(weft_gradient_transform *transform) {
    const weft_communicator *c = transform->user_data;
    const size_t count = transform->parameters.count;
    weft_value **inputs = wf_allocate_zeroed(&c->allocator, count + 1, sizeof(weft_value *));
    if (!inputs)
        return WEFT_ERROR_MEMORY;
    weft_value *total = total_weight(transform);
    weft_value *share = transform->loss ? NULL : share_of(transform, total);
    for (size_t i = 0; share && i < count; i++)
        transform->gradients[i] = weighted(transform->graph, transform->gradients[i], share);
    for (size_t end = count, begin; end > 0; end = begin) {
        begin = begin_of_bucket(transform, end);
        sum_bucket(transform, begin, end, inputs);
    }
    wf_release(&c->allocator, inputs);
    transform->batch_weight = total;
    return weft_graph_status(transform->graph);
}

static weft_status check_training(const weft_value *batch, const weft_training_options *training) {
    if (!training || training->size < offsetof(weft_training_options, transform_loss) +
                                          sizeof training->transform_loss)
        return wf_fail(WEFT_ERROR_ARGUMENT, "start the options from WEFT_TRAINING_DEFAULTS");
    if (training->transform_gradients || training->transform_loss)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the options already have a transform");
    if (!batch == !training->batch_weight)
        return wf_fail(WEFT_ERROR_ARGUMENT, "takes a batch or a batch_weight, but was given %s",
                       batch ? "both" : "neither");
    return WEFT_OK;
}

weft_status weft_data_parallel(weft_graph *graph, weft_communicator *c, weft_value *batch,
                               weft_training_options *training) {
    if (wf_register_ops(graph, c, (const weft_op *[]){&bucket_op, NULL}) &&
        check_training(batch, training))
        wf_fail_graph(graph, "data_parallel");
    WF_TRY(weft_graph_status(graph));
    if (batch)
        training->batch_weight = weft_count(graph, batch, WEFT_F32, WEFT_AXES(0));
    if (c->size > 1) {
        training->transform_loss = weigh_loss;
        training->transform_gradients = sum_gradients;
        training->user_data = c;
    }
    return weft_graph_status(graph);
}

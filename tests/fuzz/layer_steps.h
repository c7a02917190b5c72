/* The steps of fuzz_builders.c that build products, windows, attention, norms and losses. */
#ifndef FUZZ_LAYER_STEPS_H
#define FUZZ_LAYER_STEPS_H

#include "op_steps.h"

/* ---- Products and windows ---- */

static weft_value *product(builder *b) {
    const int64_t kind = below(b->c, 5);
    weft_value *x = anything(b, 1);
    const weft_dtype dtype = weft_value_dtype(x);
    const int64_t inner = length_of(x, -1), outputs = a_length(b);
    if (kind < 2) {
        weft_value *weight = shaped(b, dtype, WEFT_SHAPE(outputs, inner));
        return weft_linear(b->g, x, weight, optional(b, dtype, WEFT_SHAPE(outputs)));
    }
    const weft_shape shapes[] = {WEFT_SHAPE(inner), WEFT_SHAPE(inner, outputs),
                                 WEFT_SHAPE(length_of(x, -3), inner, outputs)};
    return weft_matmul(b->g, x, shaped(b, dtype, shapes[kind - 2]));
}

/* The sums themselves, or a layer that a plan may compute from them. */
static weft_value *integer_product(builder *b) {
    const weft_dtype x_type = one_in(b->c, 2) ? WEFT_U8 : WEFT_I8;
    const weft_dtype w_type = one_in(b->c, 2) ? WEFT_U8 : WEFT_I8;
    weft_value *x = ranked(b, x_type, 1, WEFT_MAX_RANK);
    const int64_t outputs = a_length(b);
    const weft_shape channels = one_in(b->c, 2) ? WEFT_SHAPE(outputs) : WEFT_SCALAR_SHAPE;
    weft_value *w = shaped(b, w_type, WEFT_SHAPE(length_of(x, -1), outputs));
    weft_value *w_zero = optional(b, w_type, channels);
    weft_value *x_zero =
        optional(b, x_type, one_in(b->c, 4) ? with_length(x, -1, 1) : WEFT_SCALAR_SHAPE);
    if (one_in(b->c, 2))
        return weft_integer_matmul(b->g, x, w, x_zero, w_zero);
    x = weft_dequantize(b->g, x, shaped(b, WEFT_F32, WEFT_SCALAR_SHAPE), x_zero, 0);
    w = weft_dequantize(b->g, w, shaped(b, WEFT_F32, channels), w_zero, 1);
    return weft_matmul(b->g, x, w);
}

static int64_t one_or_more(builder *b) {
    return one_in(b->c, 4) ? integer(b->c, 2, 3) : usually(b->c, 1);
}

static weft_conv_options conv_options(builder *b, bool transposed) {
    weft_conv_options options = WEFT_CONV_DEFAULTS;
    options.channels_last = one_in(b->c, 3);
    options.groups = one_or_more(b);
    options.padding_rule = (weft_padding_rule)(one_in(b->c, 8) ? option(b->c, 1, 2) : 0);
    for (int i = 0; i < 2; i++) {
        options.stride[i] = one_or_more(b);
        options.dilation[i] = one_or_more(b);
        options.padding[i] = options.padding_rule ? 0 : integer(b->c, 0, 2);
        options.padding_end[i] = one_in(b->c, 8) ? integer(b->c, 0, 2) : -1;
        options.output_padding[i] = transposed && one_in(b->c, 4) ? integer(b->c, 0, 1) : 0;
    }
    return options;
}

static weft_shape a_kernel(builder *b, const weft_value *x) {
    weft_shape kernel = {rank_of(x) - 2, {0}};
    for (int i = 0; i < 2; i++)
        kernel.dims[i] = integer(b->c, 1, 3);
    return nearly(b, kernel);
}

static weft_value *convolution(builder *b) {
    const bool transposed = one_in(b->c, 3);
    weft_value *x = floats(b, 3, 4);
    weft_conv_options options = conv_options(b, transposed);
    const weft_shape kernel = a_kernel(b, x);
    const int64_t groups = wf_min(wf_max(options.groups, 1), 4), outputs = 1 + below(b->c, 9);
    const int64_t channels = length_of(x, options.channels_last ? -1 : 1);
    const weft_shape shape = {rank_of(x),
                              {transposed ? channels : outputs * groups,
                               transposed ? outputs : channels / groups, kernel.dims[0],
                               kernel.dims[1]}};
    weft_value *weight = shaped(b, weft_value_dtype(x), shape);
    weft_value *bias = optional(b, weft_value_dtype(x), WEFT_SHAPE(outputs * groups));
    return (transposed ? weft_conv_transpose : weft_conv)(b->g, x, weight, bias,
                                                          given(b, &options));
}

static weft_value *pooling(builder *b) {
    const int64_t kind = below(b->c, 6);
    weft_value *x = floats(b, 3, 4);
    const weft_shape kernel = a_kernel(b, x);
    weft_pool_options options = WEFT_POOL_DEFAULTS;
    options.channels_last = one_in(b->c, 3);
    options.ceil_mode = option(b->c, 0, 1);
    options.count_include_pad = option(b->c, 0, 1);
    options.padding_rule = (weft_padding_rule)(one_in(b->c, 8) ? option(b->c, 1, 2) : 0);
    for (int i = 0; i < 2; i++) {
        options.stride[i] = integer(b->c, 0, 2);
        options.dilation[i] = one_or_more(b);
        options.padding[i] = options.padding_rule || !one_in(b->c, 4) ? 0 : integer(b->c, 1, 2);
        options.padding_end[i] = one_in(b->c, 8) ? integer(b->c, 0, 2) : -1;
    }
    const weft_pool_options *chosen = given(b, &options);
    if (kind < 2)
        return (kind ? weft_global_max_pool : weft_global_avg_pool)(b->g, x, chosen);
    return (kind % 2 ? weft_max_pool : weft_avg_pool)(b->g, x, kernel, chosen);
}

/* ---- Attention ---- */

static weft_value *a_mask(builder *b, const weft_value *x, int64_t queries, int64_t keys) {
    return optional(b, one_in(b->c, 2) ? WEFT_BOOL : weft_value_dtype(x),
                    WEFT_SHAPE(queries, keys));
}

static weft_value *attention(builder *b) {
    weft_attention_options options = WEFT_ATTENTION_DEFAULTS;
    options.layout = (weft_head_layout)option(b->c, 0, 1);
    const int64_t sequence = options.layout ? -3 : -2, heads = options.layout ? -2 : -3;
    weft_value *query = floats(b, -sequence, 5);
    const weft_dtype dtype = weft_value_dtype(query);
    const int64_t axis = one_in(b->c, 4) ? heads : sequence;
    weft_value *key = shaped(b, dtype, with_length(query, axis, axis == heads ? 1 : a_length(b)));
    weft_value *value = shaped(b, dtype, with_length(key, -1, a_length(b)));
    weft_value *mask = a_mask(b, query, length_of(query, sequence), length_of(key, sequence));
    options.causal = option(b->c, 0, 1);
    options.scale = real(b->c, 0, 1);
    options.dropout = one_in(b->c, 4) ? real(b->c, 0, 1) : 0;
    options.position = one_in(b->c, 4) ? a_position(b) : NULL;
    return weft_attention(b->g, query, key, value, mask, given(b, &options));
}

static weft_value *rotary(builder *b) {
    weft_value *x = floats(b, 2, 5);
    weft_rotary_options options = WEFT_ROTARY_DEFAULTS;
    options.layout = (weft_head_layout)option(b->c, 0, 1);
    options.interleaved = option(b->c, 0, 1);
    options.pairs = integer(b->c, 0, 2);
    options.base = usually_real(b->c, options.base);
    const double frequencies[] = {real(b->c, 0, 1), 0.5};
    options.frequencies =
        (options.pairs == 1 || options.pairs == 2) && one_in(b->c, 3) ? frequencies : NULL;
    options.position = one_in(b->c, 3) ? a_position(b) : NULL;
    return weft_rotary(b->g, x, given(b, &options));
}

static weft_value *cache(builder *b) {
    weft_value *x = anything(b, 1);
    const int64_t axis = an_axis(b, x), capacity = integer(b->c, 3, 9);
    return weft_kv_cache(b->g, x, axis, capacity, a_position(b));
}

/* ---- Norms ---- */

static weft_norm_options norm_options(builder *b) {
    weft_norm_options options = WEFT_NORM_DEFAULTS;
    options.epsilon = usually_real(b->c, options.epsilon);
    options.momentum = one_in(b->c, 8) ? WEFT_NORM_AVERAGE : real(b->c, 0, 1);
    options.axes = one_in(b->c, 4) ? option(b->c, 1, 2) : 0;
    options.channels_last = one_in(b->c, 3);
    options.frozen = one_in(b->c, 4);
    return options;
}

static weft_value *norm_parameter(builder *b, const weft_value *x, int64_t axis) {
    const weft_dtype dtype = weft_value_dtype(x);
    return optional(b, one_in(b->c, 2) ? dtype : wf_compute_dtype(dtype),
                    WEFT_SHAPE(length_of(x, axis)));
}

static weft_value *with_statistics_kept(builder *b, weft_value *y) {
    if (one_in(b->c, 4))
        keep(b, (one_in(b->c, 2) ? weft_norm_mean : weft_norm_variance)(b->g, y));
    return weft_graph_status(b->g) ? NULL : y;
}

static weft_value *row_norm(builder *b) {
    const int64_t kind = below(b->c, 4);
    weft_value *x = floats(b, 1, WEFT_MAX_RANK), *sum = NULL;
    weft_value *scale = norm_parameter(b, x, -1), *bias = norm_parameter(b, x, -1);
    weft_norm_options options = norm_options(b);
    const weft_norm_options *chosen = given(b, &options);
    weft_value *y =
        kind < 2 ? (kind ? weft_layer_norm : weft_rms_norm)(b->g, x, scale, bias, chosen)
                 : (kind == 2 ? weft_add_layer_norm : weft_add_rms_norm)(b->g, x, like(b, x), scale,
                                                                         bias, &sum, chosen);
    keep(b, sum);
    return with_statistics_kept(b, y);
}

static weft_value *channel_norm(builder *b) {
    const int64_t kind = below(b->c, 3);
    weft_value *x = floats(b, 2, 5);
    weft_norm_options options = norm_options(b);
    const int64_t axis = options.channels_last ? -1 : 1;
    weft_value *scale = norm_parameter(b, x, axis), *bias = norm_parameter(b, x, axis);
    weft_value *mean = norm_parameter(b, x, axis), *variance = mean ? like(b, mean) : NULL;
    const weft_norm_options *chosen = given(b, &options);
    weft_value *y = kind == 2 ? weft_group_norm(b->g, x, one_or_more(b), scale, bias, chosen)
                              : (kind ? weft_instance_norm : weft_batch_norm)(
                                    b->g, x, scale, bias, mean, variance, chosen);
    return with_statistics_kept(b, y);
}

static weft_value *norm_with_statistics(builder *b) {
    const weft_norm_kind kind = (weft_norm_kind)option(b->c, WEFT_LAYER_NORM, WEFT_BATCH_NORM);
    const bool over_rows = kind == WEFT_LAYER_NORM || kind == WEFT_RMS_NORM;
    weft_value *x = floats(b, 2, 5), *results[3] = {0};
    weft_norm_options options = norm_options(b);
    const int64_t axis = over_rows || options.channels_last ? -1 : 1, channels = length_of(x, axis);
    weft_shape shape =
        kind == WEFT_BATCH_NORM ? WEFT_SHAPE(channels) : WEFT_SHAPE(length_of(x, 0), channels);
    if (over_rows) {
        shape = weft_value_shape(x);
        shape.rank = wf_max(shape.rank - 1, 0);
    }
    weft_value *mean = shaped(b, a_float_dtype(b), shape), *variance = like(b, mean);
    weft_value *scale = norm_parameter(b, x, axis);
    const weft_norm_options *chosen = given(b, &options);
    if (one_in(b->c, 2))
        return weft_norm_forward(b->g, kind, x, scale, norm_parameter(b, x, axis), mean, variance,
                                 chosen);
    weft_norm_backward(b->g, kind, like(b, x), x, scale, mean, variance, results, chosen);
    keep(b, results[1]);
    keep(b, results[2]);
    return results[0];
}

/* ---- Losses ---- */

static weft_value *class_loss(builder *b) {
    const bool of_logits = !one_in(b->c, 3);
    weft_value *scores = floats(b, 1, 4);
    weft_cross_entropy_options options = WEFT_CROSS_ENTROPY_DEFAULTS;
    options.reduction = (weft_loss_reduction)option(b->c, 0, WEFT_LOSS_NONE);
    const int64_t rank = wf_max(rank_of(scores), 1),
                  axis = one_in(b->c, 3) ? below(b->c, rank) : rank - 1;
    options.class_axis = (int32_t)usually(b->c, axis);
    options.ignore_index = integer(b->c, -1, 2);
    options.label_smoothing = one_in(b->c, 2) ? real(b->c, 0, 1) : 0;
    options.class_weights =
        optional(b, weft_value_dtype(scores), WEFT_SHAPE(length_of(scores, axis)));
    weft_shape shape = {rank - 1, {0}};
    for (int64_t i = 0; i < shape.rank; i++)
        shape.dims[i] = length_of(scores, i < axis ? i : i + 1);
    weft_value *targets = one_in(b->c, 4)
                              ? like(b, scores)
                              : shaped(b, (weft_dtype)option(b->c, WEFT_I32, WEFT_U8), shape);
    return (of_logits ? weft_cross_entropy : weft_nll_loss)(b->g, scores, targets,
                                                            given(b, &options));
}

static weft_value *element_loss(builder *b) {
    const int64_t kind = below(b->c, 4);
    weft_value *x = floats(b, 0, WEFT_MAX_RANK), *target = like(b, x);
    const weft_loss_reduction how = (weft_loss_reduction)option(b->c, 0, WEFT_LOSS_NONE);
    if (kind < 2) {
        weft_loss_options options = {sizeof options, how, option(b->c, 0, 0)};
        return (kind ? weft_mse_loss : weft_l1_loss)(b->g, x, target, given(b, &options));
    }
    if (kind == 2) {
        weft_huber_loss_options options = {sizeof options, how, 0, real(b->c, 0.5, 2)};
        return weft_huber_loss(b->g, x, target, given(b, &options));
    }
    weft_bce_with_logits_options options = {sizeof options, how, 0, NULL, NULL};
    options.weights = optional(b, weft_value_dtype(x), shape_within(b, x));
    options.positive_weights = optional(b, weft_value_dtype(x), shape_within(b, x));
    return weft_bce_with_logits(b->g, x, target, given(b, &options));
}

#endif

/* The steps of fuzz_builders.c that call the builders of plain tensor ops. */
#ifndef FUZZ_OP_STEPS_H
#define FUZZ_OP_STEPS_H

#include "operands.h"

/* Returns its main result, or NULL, and may keep() others. */
typedef weft_value *step(builder *b);

typedef weft_value *unary_builder(weft_graph *, weft_value *);
typedef weft_value *binary_builder(weft_graph *, weft_value *, weft_value *);

/* ---- Elementwise ---- */

static weft_value *unary(builder *b) {
    static unary_builder *const builders[] = {
        weft_neg,         weft_abs,           weft_square,    weft_sign,       weft_floor,
        weft_ceil,        weft_round,         weft_trunc,     weft_reciprocal, weft_sqrt,
        weft_rsqrt,       weft_exp,           weft_expm1,     weft_log,        weft_log1p,
        weft_erf,         weft_sin,           weft_cos,       weft_tan,        weft_asin,
        weft_acos,        weft_atan,          weft_sinh,      weft_cosh,       weft_asinh,
        weft_acosh,       weft_atanh,         weft_isnan,     weft_isinf,      weft_isfinite,
        weft_logical_not, weft_stop_gradient, weft_zeros_like};
    unary_builder *build = ONE_OF(b->c, builders);
    return build(b->g, anything(b, 0));
}

static weft_value *activation(builder *b) {
    static unary_builder *const builders[] = {
        weft_relu,        weft_relu,     weft_relu,      weft_tanh,        weft_sigmoid,
        weft_log_sigmoid, weft_gelu,     weft_gelu_tanh, weft_silu,        weft_selu,
        weft_softplus,    weft_softsign, weft_mish,      weft_hardsigmoid, weft_hardswish};
    unary_builder *build = ONE_OF(b->c, builders);
    return build(b->g, floats(b, 0, WEFT_MAX_RANK));
}

static weft_value *on_pair(builder *b, binary_builder *build, weft_value *x) {
    weft_value *y = within(b, weft_value_dtype(x), x);
    return one_in(b->c, 2) ? build(b->g, y, x) : build(b->g, x, y);
}

static weft_value *arithmetic(builder *b) {
    static binary_builder *const builders[] = {weft_add, weft_add, weft_add, weft_mul,
                                               weft_mul, weft_sub, weft_div};
    binary_builder *build = ONE_OF(b->c, builders);
    return on_pair(b, build, anything(b, 0));
}

static weft_value *binary(builder *b) {
    static binary_builder *const builders[] = {
        weft_fmod,        weft_floor_divide, weft_remainder,  weft_pow,     weft_maximum,
        weft_minimum,     weft_atan2,        weft_prelu,      weft_swiglu,  weft_equal,
        weft_not_equal,   weft_less,         weft_less_equal, weft_greater, weft_greater_equal,
        weft_logical_and, weft_logical_or,   weft_logical_xor};
    binary_builder *build = ONE_OF(b->c, builders);
    return on_pair(b, build, anything(b, 0));
}

static weft_value *on_bits(builder *b) {
    static binary_builder *const builders[] = {weft_bitwise_and,         weft_bitwise_or,
                                               weft_bitwise_xor,         weft_bitwise_left_shift,
                                               weft_bitwise_right_shift, NULL};
    binary_builder *build = ONE_OF(b->c, builders);
    weft_value *x = ranked(b, (weft_dtype)option(b->c, WEFT_I32, WEFT_BOOL), 0, WEFT_MAX_RANK);
    return build ? on_pair(b, build, x) : weft_bitwise_not(b->g, x);
}

static weft_value *with_number(builder *b) {
    static weft_value *(*const builders[])(weft_graph *, weft_value *, double) = {
        weft_add_scalar, weft_mul_scalar, weft_pow_scalar, weft_leaky_relu, weft_elu, weft_celu};
    weft_value *x = anything(b, 0);
    const double number = one_in(b->c, 4) ? extreme_real(b->c) : real(b->c, -1, 3);
    return one_in(b->c, 5) ? weft_clamp(b->g, x, number, real(b->c, 0, 8))
                           : ONE_OF(b->c, builders)(b->g, x, number);
}

static weft_value *choose_or_convert(builder *b) {
    weft_value *x = anything(b, 0);
    if (one_in(b->c, 2))
        return weft_cast(b->g, x, a_dtype(b));
    weft_value *condition = within(b, WEFT_BOOL, x);
    return weft_where(b->g, condition, x, within(b, weft_value_dtype(x), x));
}

/* The bytes are kept too, so that later steps meet i8. */
static weft_value *quantization(builder *b) {
    weft_value *x = floats(b, 0, WEFT_MAX_RANK);
    const int64_t axis = an_axis(b, x);
    const weft_shape shape = one_in(b->c, 2) ? WEFT_SCALAR_SHAPE : WEFT_SHAPE(length_of(x, axis));
    const weft_dtype bytes = one_in(b->c, 3) ? WEFT_U8 : WEFT_I8;
    weft_value *scale = shaped(b, weft_value_dtype(x), shape), *zero = shaped(b, bytes, shape);
    weft_value *q = keep(b, weft_quantize(b->g, x, scale, zero, axis));
    return one_in(b->c, 3) ? q
                           : weft_dequantize(b->g, q, scale, one_in(b->c, 3) ? NULL : zero, axis);
}

/* ---- Values from nothing ---- */

static weft_value *source(builder *b) {
    const int64_t kind = below(b->c, 6);
    const weft_dtype dtype = a_dtype(b);
    const double start = real(b->c, 0, 8), stop = real(b->c, 8, 16);
    if (kind == 0)
        return weft_scalar(b->g, dtype, start);
    if (kind == 1 && start >= 4) /* a length that data decides */
        return weft_arange_to(b->g, weft_cast(b->g, weft_sum(b->g, anything(b, 0), NULL), dtype));
    if (kind == 1)
        return weft_arange(b->g, dtype, start, stop, real(b->c, 1, 9));
    if (kind == 2) {
        weft_value *x = anything(b, 1);
        return weft_positions(b->g, x, an_axis(b, x), dtype);
    }
    if (kind == 3) {
        weft_value *labels = indices(b, a_shape(b, 0, 2));
        return weft_one_hot(b->g, labels, integer(b->c, 1, 5), dtype);
    }
    return new_operand(b, dtype, a_shape(b, 0, WEFT_MAX_RANK));
}

static weft_value *random_values(builder *b) {
    const int64_t kind = below(b->c, 6);
    const double low = real(b->c, 0, 1), high = real(b->c, 1, 2);
    if (kind < 2) {
        const weft_dtype dtype = a_dtype(b);
        return (kind ? weft_random_normal
                     : weft_random_uniform)(b->g, dtype, nearly(b, a_shape(b, 0, 3)), low, high);
    }
    weft_value *x = floats(b, 0, WEFT_MAX_RANK);
    if (kind < 4)
        return (kind == 2 ? weft_random_normal_like : weft_random_uniform_like)(b->g, x, low, high);
    return weft_dropout(b->g, x, low);
}

/* ---- Reductions ---- */

static const void *some_axes(builder *b, const weft_value *x, weft_reduce_options *options) {
    *options = (weft_reduce_options)WEFT_REDUCE_DEFAULTS;
    options->keep_dims = integer(b->c, 0, 1);
    for (int64_t axis = 0; axis < rank_of(x); axis++)
        if (one_in(b->c, 2))
            options->axes[options->axis_count++] = usually(b->c, axis);
    options->axis_count = usually(b->c, options->axis_count);
    return given(b, options);
}

static weft_value *reduction(builder *b) {
    static weft_value *(*const builders[])(weft_graph *, weft_value *,
                                           const weft_reduce_options *) = {
        weft_sum, weft_mean,      weft_prod,   weft_max,
        weft_min, weft_logsumexp, weft_argmax, weft_argmin};
    const int64_t which = below(b->c, WF_LENGTH(builders));
    weft_value *x = anything(b, 0);
    weft_reduce_options options;
    return builders[which](b->g, x, some_axes(b, x, &options));
}

static weft_value *statistic(builder *b) {
    const int64_t kind = below(b->c, 3);
    weft_value *x = anything(b, 0);
    weft_reduce_options options;
    const weft_reduce_options *axes = some_axes(b, x, &options);
    return kind == 2 ? weft_count(b->g, x, a_dtype(b), axes)
                     : (kind ? weft_var : weft_std)(b->g, x, real(b->c, 0, 2), axes);
}

static weft_value *along_axis(builder *b) {
    static weft_value *(*const builders[])(weft_graph *, weft_value *, int64_t) = {
        weft_softmax, weft_log_softmax, weft_cumsum, weft_flip,
        weft_squeeze, weft_unsqueeze,   weft_tril,   weft_triu};
    const int64_t which = below(b->c, WF_LENGTH(builders));
    weft_value *x = anything(b, 1);
    return builders[which](b->g, x, an_axis(b, x));
}

static weft_value *ranking(builder *b) {
    weft_value *x = anything(b, 1), *positions = NULL;
    weft_topk_options options = WEFT_TOPK_DEFAULTS;
    options.axis = an_axis(b, x);
    options.smallest = integer(b->c, 0, 1);
    const int64_t k = integer(b->c, 0, 3);
    weft_value *values = weft_topk(b->g, x, k, &positions, given(b, &options));
    keep(b, positions);
    return values;
}

static weft_value *selection(builder *b) {
    const int64_t kind = below(b->c, 3);
    weft_value *x = anything(b, kind > 0);
    if (kind == 0)
        return weft_nonzero(b->g, x);
    const int64_t axis = an_axis(b, x);
    if (kind == 1) {
        const bool is_vector = one_in(b->c, 2);
        weft_value *mask = is_vector ? shaped(b, WEFT_BOOL, WEFT_SHAPE(length_of(x, axis)))
                                     : within(b, WEFT_BOOL, x);
        return weft_masked_select(b->g, x, is_vector ? axis : 0, mask);
    }
    weft_value *firsts, *inverse, *counts;
    weft_value *slices = weft_unique(b->g, x, axis, &firsts, &inverse, &counts);
    keep(b, firsts);
    keep(b, inverse);
    keep(b, counts);
    return slices;
}

static weft_value *suppression(builder *b) {
    weft_value *scores = floats(b, 3, 3);
    weft_value *boxes = shaped(b, weft_value_dtype(scores),
                               WEFT_SHAPE(length_of(scores, 0), length_of(scores, 2), 4));
    const double overlap = real(b->c, 0, 1), lowest = real(b->c, -1, 1);
    return weft_non_max_suppression(b->g, boxes, scores, overlap, lowest, integer(b->c, 0, 9));
}

/* ---- Layout ---- */

static weft_value *reshape(builder *b) {
    const int64_t kind = below(b->c, 4);
    weft_value *x = anything(b, 1);
    const int64_t axis = an_axis(b, x);
    const weft_shape lengths = nearly(b, WEFT_SHAPE(integer(b->c, WEFT_KEEP, 3), WEFT_ANY));
    if (kind == 0)
        return weft_flatten(b->g, x, axis, usually(b->c, -1));
    if (kind == 1)
        return weft_unflatten(b->g, x, axis, lengths);
    if (kind == 2)
        return weft_reshape(b->g, x, lengths);
    return weft_reshape_like(
        b->g, x, shaped(b, WEFT_F32, WEFT_SHAPE(1, weft_shape_count(weft_value_shape(x)))));
}

static weft_value *reorder(builder *b) {
    const int64_t kind = below(b->c, 3);
    weft_value *x = anything(b, 1);
    const int64_t axis = an_axis(b, x);
    if (kind == 0)
        return weft_transpose(b->g, x, axis, an_axis(b, x));
    if (kind == 1)
        return weft_roll(b->g, x, axis, integer(b->c, -4, 4));
    weft_ints order = {usually(b->c, rank_of(x)), {0}};
    for (int64_t i = 0; i < rank_of(x); i++) {
        const int64_t place = below(b->c, i + 1);
        order.items[i] = order.items[place];
        order.items[place] = usually(b->c, i);
    }
    return weft_permute(b->g, x, order);
}

static weft_ints amounts(builder *b, int64_t count, int64_t low, int64_t high) {
    weft_ints list = {usually(b->c, count), {0}};
    for (int64_t i = 0; i < count; i++)
        list.items[i] = integer(b->c, low, high);
    return list;
}

static weft_value *broadcast(builder *b) {
    const int64_t kind = below(b->c, 4);
    weft_value *x = anything(b, 0);
    if (kind == 0)
        return weft_tile(b->g, x, amounts(b, below(b->c, 3), 1, 3));
    if (kind == 1)
        return weft_sum_like(b->g, x, within(b, WEFT_F32, x));
    if (kind == 2)
        return weft_expand_like(b->g, within(b, weft_value_dtype(x), x), x);
    weft_shape shape = {rank_of(x) + 1, {a_length(b)}};
    for (int64_t axis = 1; axis < WEFT_MAX_RANK; axis++)
        shape.dims[axis] = WEFT_KEEP;
    return weft_expand(b->g, x, nearly(b, shape));
}

static weft_value *slice(builder *b) {
    static const int64_t strides[] = {1, 1, 1, 2, -1, -2, 3};
    weft_value *x = anything(b, 1);
    const int64_t axis = an_axis(b, x), start = integer(b->c, -2, 2);
    if (one_in(b->c, 4))
        return weft_select(b->g, x, axis, start);
    const int64_t stop = one_in(b->c, 2) ? WEFT_END : integer(b->c, -3, 4);
    return weft_slice(b->g, x, axis, start, stop, usually(b->c, ONE_OF(b->c, strides)));
}

static weft_value *split(builder *b) {
    weft_value *x = anything(b, 1), *parts[MOST_LISTED] = {0};
    const int64_t axis = an_axis(b, x), count = below(b->c, one_in(b->c, 4) ? MOST_LISTED : 4);
    int64_t lengths[MOST_LISTED] = {WEFT_ANY};
    for (int64_t i = 1; i < count; i++)
        lengths[i] = integer(b->c, 0, 1);
    const size_t asked = rarely(b->c) ? SIZE_MAX : (size_t)count;
    weft_split(b->g, x, axis, asked, one_in(b->c, 2) ? lengths : NULL, parts);
    for (int64_t i = 1; i < count; i++)
        keep(b, parts[i]);
    return parts[0];
}

static weft_value *join(builder *b) {
    weft_value *parts[MOST_LISTED] = {anything(b, 1)};
    const int64_t axis = an_axis(b, parts[0]),
                  count = below(b->c, one_in(b->c, 4) ? MOST_LISTED : 4);
    const bool stacks = one_in(b->c, 3);
    for (int64_t i = 1; i < count; i++)
        parts[i] = stacks || one_in(b->c, 2) ? like(b, parts[0])
                                             : shaped(b, weft_value_dtype(parts[0]),
                                                      with_length(parts[0], axis, a_length(b)));
    const weft_values list = {rarely(b->c) ? NULL : parts, (size_t)count};
    return (stacks ? weft_stack : weft_concat)(b->g, list, axis);
}

static weft_value *pad(builder *b) {
    weft_value *x = anything(b, 1);
    const int64_t count = below(b->c, wf_min(rank_of(x), 3) + 1);
    const weft_ints before = amounts(b, count, -1, 3), after = amounts(b, count, -1, 3);
    weft_pad_options options = WEFT_PAD_DEFAULTS;
    options.mode = (weft_pad_mode)option(b->c, 0, WEFT_PAD_WRAP);
    options.value = real(b->c, 0, 8);
    return weft_pad(b->g, x, before, after, given(b, &options));
}

/* ---- Indexing ---- */

static weft_value *index_slices(builder *b) {
    const int64_t kind = below(b->c, 3);
    weft_value *x = kind == 2 ? floats(b, 2, 2) : anything(b, 1),
               *at = indices(b, a_shape(b, 0, 2));
    if (kind == 2)
        return weft_embedding(b->g, x, at);
    const int64_t axis = an_axis(b, x);
    weft_value *slices = weft_index_select(b->g, x, axis, at);
    return kind ? weft_index_add(b->g, x, axis, at, like(b, slices)) : slices;
}

static weft_value *index_elements(builder *b) {
    const int64_t kind = below(b->c, 3);
    weft_value *x = anything(b, 1);
    const int64_t axis = an_axis(b, x), other = an_axis(b, x);
    weft_value *at = indices(b, with_length(x, other, integer(b->c, 0, 2)));
    if (kind == 0)
        return weft_gather(b->g, x, axis, at);
    weft_value *items = shaped(b, weft_value_dtype(x), weft_value_shape(at));
    return (kind == 1 ? weft_scatter : weft_scatter_add)(b->g, x, axis, at, items);
}

static weft_value *resize(builder *b) {
    weft_value *x = anything(b, 2);
    weft_resize_options options = WEFT_RESIZE_DEFAULTS;
    options.mode = (weft_resize_mode)option(b->c, 0, WEFT_RESIZE_LINEAR);
    options.coordinates = (weft_resize_coordinates)option(b->c, 0, WEFT_COORDINATES_ALIGN_CORNERS);
    options.rounding = (weft_resize_rounding)option(b->c, 0, WEFT_ROUND_HALF_UP);
    options.channels_last = option(b->c, 0, 1);
    const weft_resize_options *chosen = given(b, &options);
    const int64_t count = 1 + below(b->c, 2);
    if (one_in(b->c, 2))
        return weft_resize(b->g, x, amounts(b, count, 0, 7), chosen);
    double scales[2];
    for (int i = 0; i < 2; i++)
        scales[i] = real(b->c, 0.5, 2.5);
    return weft_resize_by(b->g, x, rarely(b->c) ? NULL : scales, (size_t)count, chosen);
}

#endif

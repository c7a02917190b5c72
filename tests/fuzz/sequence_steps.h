/* The steps of fuzz_builders.c that build loops, branches, state, the signal ops and CTC. */
#ifndef FUZZ_SEQUENCE_STEPS_H
#define FUZZ_SEQUENCE_STEPS_H

#include "layer_steps.h"
#include "ops/loop/open_loop.h"

/* One of all the steps. fuzz_builders.c defines it. */
static weft_value *any_step(builder *b);

/* ---- Loops and branches ---- */

/* Each step is an attempt, so that one which fails does not take the whole body with it. */
static void fill_body(builder *b) {
    enum { MOST_NODES = 200 };
    for (int64_t left = 1 + below(b->c, 3); left > 0 && b->g->nodes.count < MOST_NODES; left--) {
        const builder before = *b;
        weft_attempt_begin(b->g);
        keep(b, any_step(b));
        if (weft_attempt_end(b->g))
            *b = before;
    }
}

/* Once a body has ended, later steps seldom try to use its values. */
static void forget_values_of(builder *b, const wf_body *outer) {
    int count = 0;
    for (int i = 0; i < b->count; i++)
        if (wf_encloses(wf_body_of(b->values[i]), outer) || rarely(b->c))
            b->values[count++] = b->values[i];
    b->count = count;
}

static weft_value *a_condition(builder *b) {
    if (one_in(b->c, 3))
        return shaped(b, WEFT_BOOL, WEFT_SCALAR_SHAPE);
    weft_value *sum = weft_sum(b->g, floats(b, 0, WEFT_MAX_RANK), NULL);
    return weft_less(b->g, sum, weft_scalar(b->g, weft_value_dtype(sum), real(b->c, -2, 6)));
}

/* Floats mostly take in what the body has computed, so that each trip depends on the last. */
static weft_value *next_for(builder *b, weft_value *carry) {
    const weft_dtype dtype = weft_value_dtype(carry);
    if (!wf_is_float(dtype) || one_in(b->c, 3))
        return like(b, carry);
    weft_value *mean = weft_mean(b->g, floats(b, 0, WEFT_MAX_RANK), NULL);
    return weft_tanh(b->g, weft_add(b->g, carry, weft_cast(b->g, mean, dtype)));
}

static const wf_body *open_body(const builder *b) {
    return b->g->open_loop ? b->g->open_loop->body : NULL;
}

/* run_graph.h runs no loop of very many trips. With 9, the option `recompute` replays it. */
static weft_value *scan_or_while(builder *b) {
    static const int64_t trips[] = {2, 3, 1, 9, 0};
    weft_value *first = anything(b, 0), *sequence = one_in(b->c, 2) ? anything(b, 1) : NULL;
    const bool has_condition = one_in(b->c, 4);
    weft_loop_options options = WEFT_LOOP_DEFAULTS;
    options.most_trips = usually(b->c, sequence ? WEFT_ANY : ONE_OF(b->c, trips));
    options.reverse = has_condition ? rarely(b->c) : one_in(b->c, 3);
    weft_loop *loop = weft_loop_begin(b->g, given(b, &options));
    weft_value *carry = keep(b, weft_loop_carry(loop, first));
    if (sequence)
        keep(b, weft_loop_slice(loop, sequence, an_axis(b, sequence)));
    fill_body(b);
    weft_value *each = anything(b, 0);
    weft_loop_next(loop, carry, next_for(b, carry));
    if (has_condition)
        weft_loop_while(loop, a_condition(b));
    weft_loop_end(loop);
    forget_values_of(b, open_body(b));
    if (one_in(b->c, 4))
        keep(b, weft_loop_trips(loop));
    weft_value *final = weft_loop_final(loop, carry);
    if (one_in(b->c, 3))
        return final;
    keep(b, final);
    return weft_loop_stacked(loop, each, an_axis(b, each));
}

static weft_value *branch(builder *b) {
    weft_if *sides = weft_if_begin(b->g, a_condition(b));
    fill_body(b);
    weft_value *if_true = anything(b, 0);
    weft_if_else(sides);
    forget_values_of(b, open_body(b));
    if (one_in(b->c, 2))
        fill_body(b);
    weft_value *if_false = like(b, if_true);
    weft_if_end(sides);
    forget_values_of(b, open_body(b));
    return weft_if_result(sides, if_true, if_false);
}

/* ---- State ---- */

static weft_value *state(builder *b) {
    weft_value *x = anything(b, 0);
    weft_value *kept =
        keep(b, weft_state(b->g, a_name(b), weft_value_dtype(x), weft_value_shape(x), x));
    weft_value *next = next_for(b, kept);
    return one_in(b->c, 8) || weft_state_next(b->g, kept, next) == WEFT_OK ? next : NULL;
}

static weft_value *delay(builder *b) {
    const int64_t length = integer(b->c, 1, 5);
    if (one_in(b->c, 2)) {
        weft_value *x = anything(b, 1);
        const int64_t axis = an_axis(b, x);
        return weft_delay(b->g, a_name(b), x, axis, length);
    }
    weft_value *x = floats(b, 3, 3);
    weft_conv_options options = WEFT_CONV_DEFAULTS;
    options.padding_rule = WEFT_PADDING_STREAM;
    options.dilation[0] = length;
    options.groups = one_or_more(b);
    options.channels_last = option(b->c, 0, 1);
    const int64_t outputs = a_length(b), taps = integer(b->c, 1, 3);
    return weft_nn_conv(b->g, a_name(b), x, outputs, WEFT_SHAPE(taps), &options);
}

/* ---- Signals and CTC ---- */

static weft_value *short_time_transform(builder *b, weft_value *x) {
    const weft_window_kind kind = (weft_window_kind)option(b->c, 0, WEFT_WINDOW_BLACKMAN);
    const int64_t length = integer(b->c, 1, 6), hop = integer(b->c, 1, 3);
    weft_value *window =
        one_in(b->c, 2) ? shaped(b, weft_value_dtype(x), WEFT_SHAPE(length))
                        : weft_window(b->g, kind, weft_value_dtype(x), length, one_in(b->c, 2));
    weft_stft_options options = WEFT_STFT_DEFAULTS;
    options.fft_length = one_in(b->c, 3) ? integer(b->c, 6, 9) : 0;
    options.center = option(b->c, 0, 1);
    options.pad_mode = (weft_pad_mode)option(b->c, 0, 2);
    const weft_stft_options *chosen = given(b, &options);
    weft_value *z = keep(b, weft_stft(b->g, x, window, hop, chosen));
    return one_in(b->c, 2) ? weft_magnitude(b->g, z)
                           : weft_istft(b->g, z, window, hop, one_in(b->c, 2) ? x : NULL, chosen);
}

static weft_value *mel_filters(builder *b) {
    weft_mel_options options = WEFT_MEL_DEFAULTS;
    options.low = real(b->c, 0, 1000);
    options.high = one_in(b->c, 2) ? real(b->c, 1000, 4000) : 0;
    options.slaney = option(b->c, 0, 1);
    options.unit_area = option(b->c, 0, 1);
    const int64_t length = integer(b->c, 2, 16), bands = integer(b->c, 1, 4);
    const double rate = usually_real(b->c, 8000);
    const weft_dtype dtype = a_dtype(b);
    return weft_mel_filters(b->g, dtype, length, bands, rate, given(b, &options));
}

static weft_value *spectrum(builder *b) {
    const int64_t kind = below(b->c, 8);
    if (kind == 0)
        return mel_filters(b);
    weft_value *x = floats(b, 1, 4);
    if (kind < 4)
        return short_time_transform(b, x);
    const int64_t axis = an_axis(b, x);
    weft_value *z = keep(b, weft_rfft(b->g, x, axis));
    if (kind < 6)
        return (kind == 4 ? weft_fft : weft_ifft)(b->g, one_in(b->c, 8) ? x : z, axis);
    return weft_irfft(b->g, z, axis, usually(b->c, length_of(x, axis)));
}

static weft_value *ctc_loss(builder *b) {
    weft_value *scores = floats(b, 3, 3);
    const weft_shape batch = WEFT_SHAPE(length_of(scores, 1));
    weft_value *targets = indices(b, WEFT_SHAPE(batch.dims[0], a_length(b)));
    weft_value *frames = optional(b, WEFT_I64, batch), *labels = optional(b, WEFT_I32, batch);
    weft_ctc_loss_options options = WEFT_CTC_LOSS_DEFAULTS;
    options.reduction = (weft_loss_reduction)option(b->c, 0, WEFT_LOSS_NONE);
    options.zero_infinity = option(b->c, 0, 1);
    options.blank = usually(b->c, length_of(scores, 2) - 1);
    return weft_ctc_loss(b->g, scores, targets, frames, labels, given(b, &options));
}

#endif

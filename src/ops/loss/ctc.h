/* Connectionist temporal classification. A path gives each frame a class, and spells what is left
 * once repeats are merged and blanks dropped. A sequence's loss is -log P, where P is the total
 * probability of the paths that spell its target.
 *
 * A target of n labels has 2n + 1 states: blank 0, label 0, blank 1, ... label n - 1, blank n. From
 * one frame to the next a path stays, moves on by one state, or skips a blank between two labels
 * that differ. With p[t, s] the probability of state s's class in frame t:
 *
 *     alpha[t, s] = p[t, s] * sum of alpha[t - 1, r] over the states r that lead to s
 *     beta[t, s]  = sum of p[t + 1, r] * beta[t + 1, r] over the states r that s leads to
 *     d loss / d log p[t, c] = -(sum of alpha[t, s] * beta[t, s] over the states of class c) / P
 *
 * "ctc_loss" takes f32 or f64, and gives each sequence's loss. "ctc_loss_backward" finds alpha
 * again, so that it need not be kept between the two. Both compute in f64.
 *
 *     ctc.c        the ops and the builder
 *     simd_ctc.c   the CPU's kernel */
#ifndef WF_OPS_LOSS_CTC_H
#define WF_OPS_LOSS_CTC_H

#include <math.h>

#include "base/dtype.h"
#include "graph/op.h"

/* The lengths are optional, and only the backward op has an upstream gradient. */
enum {
    WF_CTC_SCORES,
    WF_CTC_TARGETS,
    WF_CTC_INPUT_LENGTHS,
    WF_CTC_TARGET_LENGTHS,
    WF_CTC_UPSTREAM
};

typedef struct wf_ctc_attributes {
    int64_t blank, zero_infinity;
} wf_ctc_attributes;

typedef struct wf_ctc_integers {
    const void *data; /* NULL if absent */
    weft_dtype dtype;
} wf_ctc_integers;

typedef struct wf_ctc {
    weft_dtype dtype;
    int64_t frames, batch, classes, labels;
    wf_ctc_attributes options;
    const void *scores;      /* log p, [frames, batch, classes] */
    wf_ctc_integers targets; /* [batch, labels] */
    wf_ctc_integers input_lengths, target_lengths;
    const void *upstream; /* [batch]; NULL going forward */
    void *output;         /* the losses, or the gradient of the scores */
} wf_ctc;

WF_INLINE int64_t wf_ctc_integer(wf_ctc_integers integers, int64_t index) {
    return integers.dtype == WEFT_I32 ? ((const int32_t *)integers.data)[index]
                                      : ((const int64_t *)integers.data)[index];
}

WF_INLINE int64_t wf_ctc_frames(const wf_ctc *ctc, int64_t sequence) {
    return ctc->input_lengths.data ? wf_ctc_integer(ctc->input_lengths, sequence) : ctc->frames;
}

WF_INLINE int64_t wf_ctc_labels(const wf_ctc *ctc, int64_t sequence) {
    return ctc->target_lengths.data ? wf_ctc_integer(ctc->target_lengths, sequence) : ctc->labels;
}

WF_INLINE int64_t wf_ctc_label(const wf_ctc *ctc, int64_t sequence, int64_t place) {
    return wf_ctc_integer(ctc->targets, sequence * ctc->labels + place);
}

/* Where a frame starts in the scores and in their gradient. */
WF_INLINE int64_t wf_ctc_frame_start(const wf_ctc *ctc, int64_t sequence, int64_t frame) {
    return (frame * ctc->batch + sequence) * ctc->classes;
}

/* An element of the scores, the upstream gradient or the output. */
WF_INLINE double wf_ctc_element(const wf_ctc *ctc, const void *data, int64_t index) {
    return ctc->dtype == WEFT_F64 ? ((const double *)data)[index] : ((const float *)data)[index];
}

WF_INLINE void wf_ctc_store(const wf_ctc *ctc, int64_t index, double number) {
    if (ctc->dtype == WEFT_F64)
        ((double *)ctc->output)[index] = number;
    else
        ((float *)ctc->output)[index] = (float)number;
}

/* Whether a loss is infinite once it is stored. It then has no gradient. */
WF_INLINE bool wf_is_infinite_ctc_loss(const wf_ctc *ctc, double loss) {
    return (ctc->dtype == WEFT_F64 ? loss : (float)loss) == INFINITY;
}

WF_INLINE void wf_store_ctc_loss(const wf_ctc *ctc, int64_t sequence, double loss) {
    const bool is_dropped = ctc->options.zero_infinity && wf_is_infinite_ctc_loss(ctc, loss);
    wf_ctc_store(ctc, sequence, is_dropped ? 0 : loss);
}

WF_INLINE wf_fault wf_ctc_fault(wf_fault_kind kind, int64_t position, int64_t value,
                                int64_t limit) {
    const wf_fault fault = {kind, 0, position, value, limit};
    return fault;
}

/* The first bad length or label of a sequence. Its kind is WF_NO_FAULT if there is none. */
WF_INLINE wf_fault wf_check_ctc_sequence(const wf_ctc *ctc, int64_t sequence) {
    const int64_t frames = wf_ctc_frames(ctc, sequence), labels = wf_ctc_labels(ctc, sequence);
    if (frames < 0 || frames > ctc->frames)
        return wf_ctc_fault(WF_BAD_INPUT_LENGTH, sequence, frames, ctc->frames + 1);
    if (labels < 0 || labels > ctc->labels)
        return wf_ctc_fault(WF_BAD_TARGET_LENGTH, sequence, labels, ctc->labels + 1);
    for (int64_t place = 0; place < labels; place++) {
        const int64_t label = wf_ctc_label(ctc, sequence, place);
        if (label < 0 || label >= ctc->classes || label == ctc->options.blank)
            return wf_ctc_fault(label == ctc->options.blank ? WF_BLANK_LABEL : WF_BAD_LABEL,
                                sequence * ctc->labels + place, label, ctc->classes);
    }
    return wf_ctc_fault(WF_NO_FAULT, 0, 0, 0);
}

WF_INLINE bool wf_is_ctc_backward(const wf_node *node) {
    return node->input_count > WF_CTC_UPSTREAM;
}

WF_INLINE wf_ctc_integers wf_ctc_integers_of(const weft_tensor *tensor) {
    const wf_ctc_integers integers = {tensor ? tensor->data : NULL,
                                      tensor ? tensor->dtype : WEFT_I64};
    return integers;
}

WF_INLINE wf_ctc wf_describe_ctc(const weft_compute_context *context) {
    const weft_tensor *const *in = context->inputs;
    const int64_t *dims = in[WF_CTC_SCORES]->shape.dims;
    const wf_ctc ctc = {in[WF_CTC_SCORES]->dtype,
                        dims[0],
                        dims[1],
                        dims[2],
                        in[WF_CTC_TARGETS]->shape.dims[1],
                        *(const wf_ctc_attributes *)context->attributes,
                        in[WF_CTC_SCORES]->data,
                        wf_ctc_integers_of(in[WF_CTC_TARGETS]),
                        wf_ctc_integers_of(in[WF_CTC_INPUT_LENGTHS]),
                        wf_ctc_integers_of(in[WF_CTC_TARGET_LENGTHS]),
                        wf_is_ctc_backward(context->node) ? in[WF_CTC_UPSTREAM]->data : NULL,
                        context->outputs[0]->data};
    return ctc;
}

/* The bytes of a workspace of f64s. A product that would overflow gives one that plans refuse. */
WF_INLINE size_t wf_ctc_bytes(int64_t sequences, int64_t rows, int64_t row_length) {
    const double bytes = (double)sequences * (double)rows * (double)row_length * sizeof(double);
    return bytes < 0x1p53 ? (size_t)bytes : (size_t)1 << 53;
}

#endif

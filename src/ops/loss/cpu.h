/* Losses over classes. Sample i, with label y and class weights w, has the loss
 *
 *     -(1 - smoothing) * w[y] * log p[y] - smoothing / classes * sum(w[c] * log p[c])
 *
 * A term whose factor is 0 is left out, since its log p may be -infinity or NaN. Factors are
 * applied before terms are added, so that a sum overflows only if its result does. */
#ifndef WF_OPS_LOSS_CPU_H
#define WF_OPS_LOSS_CPU_H

#include "base/dtype.h"
#include "cpu/cpu.h"

typedef struct wf_class_loss {
    weft_dtype dtype, label_dtype;
    int64_t samples, classes, inner; /* the scores are [samples / inner, classes, inner] */
    int64_t ignore_index;
    double smoothing;
    const void *scores, *labels;
    const void *weights; /* NULL, or of the type that `dtype` is computed in, as are the losses */
    /* Cross-entropy alone: for each sample its largest logit m, and log(sum(exp(logit - m))). */
    float *statistics;

    void *losses; /* forward: one per sample */

    /* Backward: sample i's loss has the gradient upstream[i * upstream_stride] * upstream_scale. */
    const void *upstream;
    int64_t upstream_stride;
    double upstream_scale;
    void *gradient;
} wf_class_loss;

WF_INLINE int64_t wf_label_of(const wf_class_loss *loss, int64_t sample) {
    if (loss->label_dtype == WEFT_I32)
        return ((const int32_t *)loss->labels)[sample];
    if (loss->label_dtype == WEFT_I64)
        return ((const int64_t *)loss->labels)[sample];
    return ((const uint8_t *)loss->labels)[sample];
}

/* An element of the weights, the losses or the upstream gradient. */
WF_INLINE double wf_loss_element(const wf_class_loss *loss, const void *data, int64_t index) {
    return loss->dtype == WEFT_F64 ? ((const double *)data)[index] : ((const float *)data)[index];
}

WF_INLINE double wf_class_weight(const wf_class_loss *loss, int64_t label) {
    return loss->weights ? wf_loss_element(loss, loss->weights, label) : 1;
}

WF_INLINE double wf_loss_term(double factor, double x) {
    return factor == 0 ? 0 : factor * x;
}

/* What a sample's loss multiplies -log p by: for its label, and for every class. */
WF_INLINE double wf_label_factor(const wf_class_loss *loss, int64_t label) {
    return (1 - loss->smoothing) * wf_class_weight(loss, label);
}

WF_INLINE double wf_smoothing_factor(const wf_class_loss *loss, int64_t class_index) {
    return loss->smoothing / (double)loss->classes * wf_class_weight(loss, class_index);
}

WF_INLINE double wf_sample_upstream(const wf_class_loss *loss, int64_t sample) {
    return loss->upstream_scale *
           wf_loss_element(loss, loss->upstream, sample * loss->upstream_stride);
}

/* Returns the first sample whose label is bad. If none is, returns -1 and sets `total_weight` to
 * what a mean divides by. The kernels below need labels that have passed. */
int64_t wf_check_labels(const wf_class_loss *loss, double *total_weight);

/* Each is multiplied by `scale`. */
double wf_sum_of_losses(const wf_class_loss *loss, double scale);

/* Of f32, f16 or bf16 logits, with `inner` 1. The gradient may overwrite the scores. */
void wf_cpu_cross_entropy(const wf_cpu *cpu, const wf_class_loss *loss);
void wf_cpu_cross_entropy_backward(const wf_cpu *cpu, const wf_class_loss *loss);

/* Of f32 or f64 log-probabilities. The backward pass does not read them. */
void wf_cpu_nll(const wf_cpu *cpu, const wf_class_loss *loss);
void wf_cpu_nll_backward(const wf_cpu *cpu, const wf_class_loss *loss);

typedef struct wf_cross_entropy_kernels {
    wf_task *forward, *backward; /* over samples */
} wf_cross_entropy_kernels;

WF_DECLARE_KERNELS(wf_cross_entropy_kernels, wf_cross_entropy_kernels);

#endif

/* The losses against labels. ops/loss/cpu.h has the formula.
 *
 * "cross_entropy" takes f32, f16 or bf16 logits with the classes last, and has the statistics as a
 * second output. "nll_loss" takes f32 or f64 log-probabilities with the classes on any axis. Each
 * forward op has workspace for one loss per sample. */
#ifndef WF_OPS_LOSS_LOSS_H
#define WF_OPS_LOSS_LOSS_H

#include <weft/loss.h>

#include "base/dtype.h"
#include "graph/op.h"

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

/* The forward ops take the first three. "nll_loss_backward" takes four, and only the scores' shape;
 * "cross_entropy_backward" takes all. The weights are optional. */
enum { WF_LOSS_SCORES, WF_LOSS_LABELS, WF_LOSS_WEIGHTS, WF_LOSS_UPSTREAM, WF_LOSS_STATISTICS };

typedef struct wf_class_loss_attributes {
    int64_t class_axis; /* not negative */
    int64_t reduction;  /* a weft_loss_reduction */
    int64_t ignore_index;
    double label_smoothing;
} wf_class_loss_attributes;

/* Fills in what the forward and backward ops have in common. */
WF_INLINE void wf_describe_class_loss(const weft_compute_context *context, wf_class_loss *loss) {
    const wf_class_loss_attributes *attributes =
        (const wf_class_loss_attributes *)context->attributes;
    const weft_tensor *scores = context->inputs[WF_LOSS_SCORES];
    const weft_tensor *labels = context->inputs[WF_LOSS_LABELS];
    const weft_tensor *weights = context->inputs[WF_LOSS_WEIGHTS];
    loss->dtype = scores->dtype;
    loss->label_dtype = labels->dtype;
    loss->samples = wf_count(&labels->shape);
    loss->classes = scores->shape.dims[attributes->class_axis];
    loss->inner = wf_count_between(&scores->shape, attributes->class_axis + 1, scores->shape.rank);
    loss->ignore_index = attributes->ignore_index;
    loss->smoothing = attributes->label_smoothing;
    loss->scores = scores->data;
    loss->labels = labels->data;
    loss->weights = weights ? weights->data : NULL;
}

/* What a reduction multiplies each sample's loss by. */
WF_INLINE double wf_reduction_scale(int64_t reduction, double total_weight) {
    if (reduction != WEFT_LOSS_MEAN)
        return 1;
    return total_weight == 0 ? 0 : 1 / total_weight;
}

/* Builders for checked options, whose weights have the type that the scores are computed in. */
weft_value *wf_cross_entropy_of_labels(weft_graph *graph, weft_value *logits, weft_value *labels,
                                       const weft_cross_entropy_options *options);
weft_value *wf_nll_of_labels(weft_graph *graph, weft_value *log_probabilities, weft_value *labels,
                             const weft_cross_entropy_options *options);

#endif

/* Losses over classes. Sample i, with label y and class weights w, has the loss
 *
 *     -(1 - smoothing) * w[y] * log p[y] - smoothing / classes * sum(w[c] * log p[c])
 *
 * A term whose factor is 0 is left out, since its log p may be -infinity or NaN. Factors are
 * applied before terms are added, so that a sum overflows only if its result does.
 *
 * "cross_entropy" takes logits of any float type with the classes last, where p = softmax(logits).
 * It has the statistics as a second output. "nll_loss" takes f32 or f64 log p with the classes on
 * any axis.
 *
 *     builders.c      the public losses, of which most are built from other ops
 *     loss.c          the two fused ops and their backward ops
 *     cpu.c, simd.c   the CPU's kernels: the NLL, and the cross-entropy */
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
    void *statistics; /* of the same type as the losses */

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
    if (loss->label_dtype == WEFT_I8)
        return ((const int8_t *)loss->labels)[sample];
    return ((const uint8_t *)loss->labels)[sample];
}

/* An element of the weights, the losses or the upstream gradient. */
WF_INLINE double wf_loss_element(const wf_class_loss *loss, const void *data, int64_t index) {
    return loss->dtype == WEFT_F64 ? ((const double *)data)[index] : ((const float *)data)[index];
}

WF_INLINE double wf_class_weight(const wf_class_loss *loss, int64_t label) {
    return loss->weights ? wf_loss_element(loss, loss->weights, label) : 1;
}

/* factor * x, or 0 if the factor is 0, whatever x is. */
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

/* Builds "cross_entropy" of logits, or else "nll_loss". The options must have been checked, and
 * their weights must have the type that the scores are computed in. */
weft_value *wf_loss_of_labels(weft_graph *graph, bool of_logits, weft_value *scores,
                              weft_value *labels, const weft_cross_entropy_options *options);

weft_status wf_check_reduction(weft_loss_reduction reduction);
weft_value *wf_reduce_losses(weft_graph *graph, weft_value *losses, weft_loss_reduction reduction);

/* The workspace of a forward kernel: one loss per sample, in the type of the result. */
WF_INLINE size_t wf_losses_bytes(const wf_node *node) {
    const int64_t samples = wf_count(wf_shape_of(node->inputs[WF_LOSS_LABELS]));
    return (size_t)(samples * wf_dtype_bytes(wf_dtype_of(node->outputs[0])));
}

#endif

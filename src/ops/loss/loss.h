/* The losses against labels. ops/loss/cpu.h has the formula.
 *
 * "cross_entropy" takes f32, f16 or bf16 logits with the classes last, and has the statistics as a
 * second output. "nll_loss" takes f32 or f64 log-probabilities with the classes on any axis. Each
 * forward op has workspace for one loss per sample. */
#ifndef WF_OPS_LOSS_LOSS_H
#define WF_OPS_LOSS_LOSS_H

#include <weft/loss.h>

#include "graph/op.h"
#include "ops/loss/cpu.h"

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

/* Loss functions. These are builders: see weft/graph.h.
 *
 * The loss of f16 or bf16 values is computed and returned in f32, where sums and loss scaling have
 * room. Otherwise it has their type. docs/ops/loss.md has the formulas. */
#ifndef WEFT_LOSS_H
#define WEFT_LOSS_H

#include <weft/graph.h>

typedef enum weft_loss_reduction {
    WEFT_LOSS_MEAN = 0,
    WEFT_LOSS_SUM = 1,
    WEFT_LOSS_NONE = 2 /* one loss per label or element */
} weft_loss_reduction;

/* ---- Over classes ---- */

typedef struct weft_cross_entropy_options {
    size_t size;
    weft_loss_reduction reduction;
    /* As in PyTorch, 1 suits [batch, classes, ...]. Give -1 for [batch, time, classes]. Scores of
     * rank 1 are one sample, whatever this is. */
    int32_t class_axis;
    int64_t ignore_index;      /* a sample with this label has no loss and no gradient */
    double label_smoothing;    /* the share of each target that is spread over all classes */
    weft_value *class_weights; /* [classes], of the scores' or the loss's type; or NULL */
} weft_cross_entropy_options;

#define WEFT_CROSS_ENTROPY_DEFAULTS                                                                \
    { sizeof(weft_cross_entropy_options), WEFT_LOSS_MEAN, 1, -100, 0, NULL }

/* The cross-entropy of softmax(logits) against `targets`, which is one of:
 * - labels: i32, i64, i8 or u8, in the shape of the logits without their class axis. A label that
 *   is out of range and not ignored fails the run with WEFT_ERROR_DATA. The mean divides by the
 *   total class weight of the labels that count, and is 0 if that total is 0. Class weights have no
 *   gradient.
 * - probabilities, of the logits' type and shape. The mean divides by the number of samples. */
WEFT_API weft_value *weft_cross_entropy(weft_graph *graph, weft_value *logits, weft_value *targets,
                                        const weft_cross_entropy_options *options);

/* The same for scores that have been through weft_log_softmax(). */
WEFT_API weft_value *weft_nll_loss(weft_graph *graph, weft_value *log_probabilities,
                                   weft_value *targets, const weft_cross_entropy_options *options);

/* ---- Over sequences ---- */

typedef struct weft_ctc_loss_options {
    size_t size;
    /* The mean divides each sequence's loss by its target length, or by 1 if that is 0, and then
     * averages over the batch. WEFT_LOSS_NONE gives [batch]. */
    weft_loss_reduction reduction;
    int32_t zero_infinity; /* 1 counts an infinite loss as 0 */
    int64_t blank;         /* the class that stands for no label */
} weft_ctc_loss_options;

#define WEFT_CTC_LOSS_DEFAULTS                                                                     \
    { sizeof(weft_ctc_loss_options), WEFT_LOSS_MEAN, 0, 0 }

/* Connectionist temporal classification: -log of the total probability of all the ways to spell a
 * sequence's labels over its frames. `log_probabilities` is [time, batch, classes] and `targets` is
 * [batch, labels]. The lengths are [batch], or NULL for the whole axis, and what lies past them is
 * never read. Targets and lengths are i32 or i64.
 *
 * A length or label that is out of range, or a label that is the blank, fails the run with
 * WEFT_ERROR_DATA. A target that cannot be spelled has an infinite loss and a gradient of 0. There
 * is no second derivative. */
WEFT_API weft_value *weft_ctc_loss(weft_graph *graph, weft_value *log_probabilities,
                                   weft_value *targets, weft_value *input_lengths,
                                   weft_value *target_lengths,
                                   const weft_ctc_loss_options *options);

/* ---- Element by element ----
 *
 * The prediction and the target have one float type and one shape. They do not broadcast: [n, 1]
 * against [n] would silently compare every pair. The mean of no elements is NaN. */

typedef struct weft_loss_options {
    size_t size;
    weft_loss_reduction reduction;
    int32_t reserved; /* zero */
} weft_loss_options;

#define WEFT_LOSS_DEFAULTS                                                                         \
    { sizeof(weft_loss_options), WEFT_LOSS_MEAN, 0 }

/* The squared and the absolute difference. */
WEFT_API weft_value *weft_mse_loss(weft_graph *graph, weft_value *prediction, weft_value *target,
                                   const weft_loss_options *options);
WEFT_API weft_value *weft_l1_loss(weft_graph *graph, weft_value *prediction, weft_value *target,
                                  const weft_loss_options *options);

typedef struct weft_huber_loss_options {
    size_t size;
    weft_loss_reduction reduction;
    int32_t reserved; /* zero */
    double delta;     /* positive and finite */
} weft_huber_loss_options;

#define WEFT_HUBER_LOSS_DEFAULTS                                                                   \
    { sizeof(weft_huber_loss_options), WEFT_LOSS_MEAN, 0, 1 }

/* Half the squared difference up to `delta`, and a straight line from there. */
WEFT_API weft_value *weft_huber_loss(weft_graph *graph, weft_value *prediction, weft_value *target,
                                     const weft_huber_loss_options *options);

typedef struct weft_bce_with_logits_options {
    size_t size;
    weft_loss_reduction reduction;
    int32_t reserved; /* zero */
    /* Each is NULL, or has the logits' or the loss's type and broadcasts to the logits. */
    weft_value *weights;          /* multiplies each loss */
    weft_value *positive_weights; /* multiplies the part that a target of 1 contributes */
} weft_bce_with_logits_options;

#define WEFT_BCE_WITH_LOGITS_DEFAULTS                                                              \
    { sizeof(weft_bce_with_logits_options), WEFT_LOSS_MEAN, 0, NULL, NULL }

/* The binary cross-entropy of sigmoid(logits) against targets from 0 to 1. */
WEFT_API weft_value *weft_bce_with_logits(weft_graph *graph, weft_value *logits,
                                          weft_value *targets,
                                          const weft_bce_with_logits_options *options);

#endif

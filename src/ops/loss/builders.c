/* The public losses: their checks, and those that are compositions of other ops. */
#include <math.h>

#include <weft/elementwise.h>
#include <weft/layout.h>
#include <weft/reduce.h>
#include <weft/softmax.h>

#include "base/options.h"
#include "ops/layout/layout.h"
#include "ops/loss/loss.h"
#include "ops/masking.h"
#include "ops/reduce/statistics.h"
#include "ops/widened.h"

static bool accepts_pair(weft_graph *graph, const weft_value *prediction,
                         const weft_value *target) {
    return wf_graph_accepts(graph, prediction, "the prediction of a loss") &&
           wf_graph_accepts(graph, target, "the target of a loss");
}

weft_status wf_check_reduction(weft_loss_reduction reduction) {
    if (reduction != WEFT_LOSS_MEAN && reduction != WEFT_LOSS_SUM && reduction != WEFT_LOSS_NONE)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the reduction %d is unknown", (int)reduction);
    return WEFT_OK;
}

static weft_status check_prediction(const weft_value *prediction, weft_loss_reduction reduction) {
    WF_TRY(wf_check_reduction(reduction));
    if (!wf_is_float(wf_dtype_of(prediction)))
        return wf_fail(WEFT_ERROR_DTYPE, "the prediction must be a float, not %s",
                       weft_dtype_name(wf_dtype_of(prediction)));
    return WEFT_OK;
}

static weft_status check_target(const weft_value *prediction, const weft_value *target) {
    if (wf_master_dtype(prediction) != wf_master_dtype(target))
        return wf_fail(WEFT_ERROR_DTYPE, "the prediction is %s, but the target is %s",
                       weft_dtype_name(wf_dtype_of(prediction)),
                       weft_dtype_name(wf_dtype_of(target)));
    if (!wf_shapes_match(wf_shape_of(prediction), wf_shape_of(target)))
        return wf_fail(WEFT_ERROR_SHAPE, "the prediction has the shape %s, but the target has %s",
                       WF_SHAPE_TEXT(wf_shape_of(prediction)), WF_SHAPE_TEXT(wf_shape_of(target)));
    return WEFT_OK;
}

/* Widens both to the type of the arithmetic, and broadcasts each to the other. That makes a plan
 * fail unless their shapes turn out equal, and costs nothing if they do. */
static void widen_pair(weft_graph *graph, weft_value **prediction, weft_value **target) {
    weft_value *a = wf_widened(graph, *prediction), *b = wf_widened(graph, *target);
    *prediction = weft_expand_like(graph, a, b);
    *target = weft_expand_like(graph, b, a);
}

/* Optional weights may have the prediction's type or the loss's. */
static weft_value *weights_for(weft_graph *graph, weft_value *weights,
                               const weft_value *prediction) {
    if (!weights || !wf_graph_accepts(graph, weights, "the weights of a loss"))
        return NULL;
    return wf_dtype_of(weights) == wf_dtype_of(prediction) ? wf_widened(graph, weights) : weights;
}

weft_value *wf_reduce_losses(weft_graph *graph, weft_value *losses, weft_loss_reduction reduction) {
    if (reduction == WEFT_LOSS_NONE)
        return losses;
    return reduction == WEFT_LOSS_SUM ? weft_sum(graph, losses, NULL)
                                      : weft_mean(graph, losses, NULL);
}

/* ---- Over classes ---- */

static weft_status check_class_loss(const weft_value *scores, const weft_value *targets,
                                    weft_cross_entropy_options *options) {
    WF_TRY(check_prediction(scores, options->reduction));
    if (!(options->label_smoothing >= 0 && options->label_smoothing <= 1))
        return wf_fail(WEFT_ERROR_ARGUMENT, "label_smoothing must be from 0 to 1, not %g",
                       options->label_smoothing);
    const int64_t rank = wf_shape_of(scores)->rank;
    int64_t axis;
    WF_TRY(wf_resolve_axis(rank == 1 ? 0 : options->class_axis, rank, &axis));
    options->class_axis = (int32_t)axis;
    if (!wf_is_float(wf_dtype_of(targets)))
        return WEFT_OK;
    if (wf_shape_of(targets)->rank != rank)
        return wf_fail(WEFT_ERROR_DTYPE, "labels are i32, i64, i8 or u8, not %s",
                       weft_dtype_name(wf_dtype_of(targets)));
    return check_target(scores, targets);
}

static weft_value *loss_of_probabilities(weft_graph *g, weft_value *log_p, weft_value *targets,
                                         const weft_cross_entropy_options *options) {
    const int64_t axis = options->class_axis;
    const double smoothing = options->label_smoothing;
    widen_pair(g, &log_p, &targets);
    if (smoothing > 0) {
        weft_value *classes = weft_count(g, log_p, weft_value_dtype(log_p), WEFT_AXES(axis));
        weft_value *share = weft_mul_scalar(g, weft_reciprocal(g, classes), smoothing);
        targets = weft_add(g, weft_mul_scalar(g, targets, 1 - smoothing), share);
    }
    if (options->class_weights) {
        weft_value *weights = options->class_weights;
        for (int64_t later = axis + 1; later < weft_value_shape(log_p).rank; later++)
            weights = weft_unsqueeze(g, weights, -1);
        targets = wf_masked_product(g, weft_expand_like(g, weights, targets), targets);
    }
    weft_value *losses =
        weft_neg(g, weft_sum(g, wf_masked_product(g, targets, log_p), WEFT_AXES(axis)));
    return wf_reduce_losses(g, losses, options->reduction);
}

static weft_value *class_loss(weft_graph *graph, bool of_logits, weft_value *scores,
                              weft_value *targets, const weft_cross_entropy_options *given) {
    weft_cross_entropy_options options = WEFT_CROSS_ENTROPY_DEFAULTS;
    if (!accepts_pair(graph, scores, targets))
        return NULL;
    if (WF_READ_OPTIONS(&options, given) || check_class_loss(scores, targets, &options))
        return wf_builder_failed(graph, of_logits ? "cross_entropy" : "nll_loss");
    options.class_weights = weights_for(graph, options.class_weights, scores);
    if (options.class_weights && wf_shape_of(options.class_weights)->rank != 1)
        return wf_graph_fail(graph, WEFT_ERROR_SHAPE, "class weights need one axis, not %s",
                             WF_SHAPE_TEXT(wf_shape_of(options.class_weights)));

    const bool of_labels = !wf_is_float(wf_dtype_of(targets));
    const bool classes_last = options.class_axis == wf_shape_of(scores)->rank - 1;
    if (of_logits && of_labels && classes_last)
        return wf_loss_of_labels(graph, true, scores, targets, &options);
    weft_value *log_p = wf_widened(graph, scores);
    if (of_logits)
        log_p = weft_log_softmax(graph, log_p, options.class_axis);
    return of_labels ? wf_loss_of_labels(graph, false, log_p, targets, &options)
                     : loss_of_probabilities(graph, log_p, targets, &options);
}

weft_value *weft_cross_entropy(weft_graph *graph, weft_value *logits, weft_value *targets,
                               const weft_cross_entropy_options *options) {
    return class_loss(graph, true, logits, targets, options);
}

weft_value *weft_nll_loss(weft_graph *graph, weft_value *log_probabilities, weft_value *targets,
                          const weft_cross_entropy_options *options) {
    return class_loss(graph, false, log_probabilities, targets, options);
}

/* ---- Element by element ---- */

static weft_status check_pair(const weft_value *prediction, const weft_value *target,
                              weft_loss_reduction reduction, int32_t reserved) {
    if (reserved)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the options' reserved field must be zero");
    WF_TRY(check_prediction(prediction, reduction));
    return check_target(prediction, target);
}

static weft_value *difference(weft_graph *graph, weft_value *prediction, weft_value *target) {
    widen_pair(graph, &prediction, &target);
    return weft_sub(graph, prediction, target);
}

static weft_value *distance_loss(weft_graph *graph, const char *name,
                                 weft_value *(*distance)(weft_graph *, weft_value *),
                                 weft_value *prediction, weft_value *target,
                                 const weft_loss_options *given) {
    weft_loss_options options = WEFT_LOSS_DEFAULTS;
    if (!accepts_pair(graph, prediction, target))
        return NULL;
    if (WF_READ_OPTIONS(&options, given) ||
        check_pair(prediction, target, options.reduction, options.reserved))
        return wf_builder_failed(graph, name);
    weft_value *d = difference(graph, prediction, target);
    if (distance == weft_square && options.reduction == WEFT_LOSS_MEAN)
        return wf_mean_square(graph, d);
    return wf_reduce_losses(graph, distance(graph, d), options.reduction);
}

weft_value *weft_mse_loss(weft_graph *graph, weft_value *prediction, weft_value *target,
                          const weft_loss_options *options) {
    return distance_loss(graph, "mse_loss", weft_square, prediction, target, options);
}

weft_value *weft_l1_loss(weft_graph *graph, weft_value *prediction, weft_value *target,
                         const weft_loss_options *options) {
    return distance_loss(graph, "l1_loss", weft_abs, prediction, target, options);
}

weft_value *weft_huber_loss(weft_graph *graph, weft_value *prediction, weft_value *target,
                            const weft_huber_loss_options *given) {
    weft_huber_loss_options options = WEFT_HUBER_LOSS_DEFAULTS;
    if (!accepts_pair(graph, prediction, target))
        return NULL;
    if (WF_READ_OPTIONS(&options, given) ||
        check_pair(prediction, target, options.reduction, options.reserved))
        return wf_builder_failed(graph, "huber_loss");
    if (!(options.delta > 0 && isfinite(options.delta)))
        return wf_graph_fail(graph, WEFT_ERROR_ARGUMENT,
                             "huber_loss: delta must be positive and finite, not %g",
                             options.delta);
    /* With the slope s = clamp(d), both pieces are s * (d - s / 2). */
    weft_value *d = difference(graph, prediction, target);
    weft_value *slope = weft_clamp(graph, d, -options.delta, options.delta);
    weft_value *run = weft_sub(graph, d, weft_mul_scalar(graph, slope, 0.5));
    return wf_reduce_losses(graph, weft_mul(graph, slope, run), options.reduction);
}

static weft_value *weighted(weft_graph *graph, weft_value *x, weft_value *weights) {
    return weights ? weft_mul(graph, x, weft_expand_like(graph, weights, x)) : x;
}

weft_value *weft_bce_with_logits(weft_graph *g, weft_value *logits, weft_value *targets,
                                 const weft_bce_with_logits_options *given) {
    weft_bce_with_logits_options options = WEFT_BCE_WITH_LOGITS_DEFAULTS;
    if (!accepts_pair(g, logits, targets))
        return NULL;
    if (WF_READ_OPTIONS(&options, given) ||
        check_pair(logits, targets, options.reduction, options.reserved))
        return wf_builder_failed(g, "bce_with_logits");
    weft_value *weights = weights_for(g, options.weights, logits);
    weft_value *positive_weights = weights_for(g, options.positive_weights, logits);
    widen_pair(g, &logits, &targets);
    if (weights) { /* before they are used, so that their NaN reaches no gradient either */
        weft_value *spread = weft_expand_like(g, weights, logits);
        logits = wf_masked_by(g, logits, spread);
        targets = wf_masked_by(g, targets, spread);
    }
    /* Neither term is negative, so nothing cancels however large the logit. */
    weft_value *if_one = wf_masked_product(g, weighted(g, targets, positive_weights),
                                           weft_softplus(g, weft_neg(g, logits)));
    weft_value *complement = weft_add_scalar(g, weft_neg(g, targets), 1);
    weft_value *if_zero = wf_masked_product(g, complement, weft_softplus(g, logits));
    return wf_reduce_losses(g, weighted(g, weft_add(g, if_one, if_zero), weights),
                            options.reduction);
}

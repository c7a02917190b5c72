/* Cross-entropy of logits [samples, classes]. For each sample the forward pass saves two
 * statistics, from which the backward pass gets p without another reduction:
 *
 *     largest  = max(logits)
 *     log_sum  = log(sum(exp(logits - largest)))
 *     log p[c] = (logits[c] - largest) - log_sum */
#include "ops/loss/cpu.h"

#include "ops/softmax/simd_line.h"

WF_ALWAYS_INLINE wf_scalar *statistics_of(const wf_class_loss *loss, int64_t sample) {
    return (wf_scalar *)loss->statistics + 2 * sample;
}

WF_ALWAYS_INLINE vec weights_at(const wf_scalar *weights, int64_t first_class, int count) {
    return weights ? vec_load_first(weights + first_class, count) : vec_splat(1);
}

/* -smoothing / classes * sum(w[c] * log p[c]) */
static wf_scalar loss_of_all_classes(const wf_class_loss *loss, int64_t sample) {
    const line row = row_at(sample * loss->classes, loss->classes);
    const wf_scalar *statistics = statistics_of(loss, sample);
    const wf_scalar share = (wf_scalar)(loss->smoothing / (double)loss->classes);
    line_sum sum = {0};
    FOR_EACH_VECTOR(row, {
        const vec shifted = vec_load_as(loss->dtype, loss->scores, at, count) - statistics[0];
        const vec factors = share * weights_at(loss->weights, at - row.start, count);
        add_term(&sum, masked_product(factors, statistics[1] - shifted), count);
    });
    return line_total(row, &sum)[0];
}

WF_ALWAYS_INLINE wf_scalar logit_of(weft_dtype dtype, const wf_class_loss *loss, int64_t sample,
                                    int64_t label) {
    const int64_t at = sample * loss->classes + label;
    return wf_holds_scalars(dtype) ? ((const wf_scalar *)loss->scores)[at]
                                   : vec_load_as(dtype, loss->scores, at, 1)[0];
}

/* The formula of loss.h, from the sample's statistics. */
WF_ALWAYS_INLINE wf_scalar loss_of_sample(weft_dtype dtype, const wf_class_loss *loss,
                                          int64_t sample) {
    const int64_t label = wf_label_of(loss, sample);
    if (label == loss->ignore_index)
        return 0;
    const wf_scalar *statistics = statistics_of(loss, sample);
    const wf_scalar logit = logit_of(dtype, loss, sample, label);
    const double own =
        wf_loss_term(wf_label_factor(loss, label), statistics[1] - ((double)logit - statistics[0]));
    return (wf_scalar)(loss->smoothing == 0 ? own : own + loss_of_all_classes(loss, sample));
}

/* The statistics and losses of up to LANES samples, whose logarithms are taken as one vector. Each
 * pass goes over all of them before the next begins, so that the reductions of short rows
 * overlap. */
WF_ALWAYS_INLINE void forward_block(weft_dtype dtype, const wf_class_loss *loss, int64_t first,
                                    int samples) {
    const int64_t classes = loss->classes;
    const void *logits = loss->scores;
    wf_scalar largest[LANES], sums[LANES] = {0};
    for (int i = 0; i < samples; i++)
        largest[i] = line_max(row_at((first + i) * classes, classes), dtype, logits)[0];
    for (int i = 0; i < samples; i++)
        sums[i] = line_sum_of_exp_less_one(row_at((first + i) * classes, classes), dtype, logits,
                                           vec_splat(largest[i]))[0];
    vec_store(sums, vec_log1p(vec_load(sums)));
    for (int i = 0; i < samples; i++) {
        statistics_of(loss, first + i)[0] = largest[i];
        statistics_of(loss, first + i)[1] = sums[i];
        ((wf_scalar *)loss->losses)[first + i] = loss_of_sample(dtype, loss, first + i);
    }
}

static void forward(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const wf_class_loss loss = *(const wf_class_loss *)argument;
    /* Long rows go singly, since the first of a block would leave the cache between the passes. */
    const int64_t block = loss.classes <= 512 ? LANES : 1;
    for (int64_t first = begin; first < end; first += block) {
        const int samples = (int)wf_min(block, end - first);
        if (wf_holds_scalars(loss.dtype))
            forward_block(WF_SCALAR_DTYPE, &loss, first, samples);
        else
            forward_block(loss.dtype, &loss, first, samples);
    }
}

/* Where -log p of the label is below this, p - 1 would lose most of its digits to rounding. It is
 * computed as exp(-log_sum) - 1 instead, for which float needs only three terms of the series. */
#define NEARLY_CERTAIN WF_BY_TYPE(0x1p-7F, 0x1p-4)

/* With t the weighted and smoothed target, the gradient is upstream * (p * sum(t) - t). */
WF_ALWAYS_INLINE void backward_row(weft_dtype dtype, const wf_class_loss *loss, int64_t sample,
                                   double mean_weight) {
    const line row = row_at(sample * loss->classes, loss->classes);
    const int64_t label = wf_label_of(loss, sample);
    const bool ignored = label == loss->ignore_index;
    const double upstream = ignored ? 0 : wf_sample_upstream(loss, sample);
    const double own = ignored ? 0 : upstream * wf_label_factor(loss, label);
    if (own == 0 && upstream * loss->smoothing == 0) { /* the logits may hold anything */
        FOR_EACH_VECTOR(row, vec_store_as(dtype, loss->gradient, at, (vec){0}, count));
        return;
    }
    const vec total = vec_splat((wf_scalar)(own + upstream * loss->smoothing * mean_weight));
    const wf_scalar spread = (wf_scalar)(upstream * (loss->smoothing / (double)loss->classes));
    const wf_scalar largest = statistics_of(loss, sample)[0],
                    log_sum = statistics_of(loss, sample)[1];
    const bool nearly_certain = log_sum < NEARLY_CERTAIN && loss->smoothing == 0 &&
                                logit_of(dtype, loss, sample, label) == largest;
    FOR_EACH_VECTOR(row, {
        const int64_t first_class = at - row.start;
        const vec p =
            vec_exp_bounded((vec_load_as(dtype, loss->scores, at, count) - largest) - log_sum);
        const int lane = (int)wf_max(-1, wf_min(label - first_class, LANES));
        const vec target =
            vec_select(vec_lane_numbers() == lane, vec_splat((wf_scalar)own), (vec){0}) +
            spread * weights_at(loss->weights, first_class, count);
        vec_store_as(dtype, loss->gradient, at, vec_fma(p, total, -target), count);
    });
    if (nearly_certain) {
        const wf_scalar p_less_one =
            WF_BY_TYPE(-log_sum * (1 - log_sum * (0.5F - log_sum * (1.0F / 6))), expm1(-log_sum));
        vec_store_as(dtype, loss->gradient, row.start + label, total * p_less_one, 1);
    }
}

static double mean_class_weight(const wf_class_loss *loss) {
    if (!loss->weights || loss->smoothing == 0)
        return 1;
    double total = 0;
    for (int64_t c = 0; c < loss->classes; c++)
        total += wf_class_weight(loss, c);
    return total / (double)loss->classes;
}

static void backward(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const wf_class_loss loss = *(const wf_class_loss *)argument;
    const double mean_weight = mean_class_weight(&loss);
    for (int64_t sample = begin; sample < end; sample++) {
        if (wf_holds_scalars(loss.dtype))
            backward_row(WF_SCALAR_DTYPE, &loss, sample, mean_weight);
        else
            backward_row(loss.dtype, &loss, sample, mean_weight);
    }
}

const wf_cross_entropy_kernels WF_FOR_THIS_ISA(wf_cross_entropy_kernels) = {forward, backward};

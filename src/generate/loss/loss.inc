/* Losses of scores [samples / inner, classes, inner] against labels [samples]. The cross-entropy
 * takes logits, and has `statistics`: each sample's largest logit, and the logarithm of its sum of
 * exp(logit - largest). The NLL takes log p, and has none. The class weights are optional. */

static inline real weight_of_class(const real *weights, long label) {
    return weights ? weights[label] : 1;
}

/* factor * x, or 0 if the factor is 0, whatever x is. */
static inline real loss_term(real factor, real x) {
    return factor == 0 ? 0 : factor * x;
}

/* Refuses a label that is no class. Sets what each sample's loss is multiplied by: for a mean that
 * is 1 / sum(weights[label]), and otherwise 1. */
static int check_labels(const integer *labels, const real *weights, real *scale, long samples,
                        long classes, int64_t ignored, bool is_mean) {
    for (long s = 0; s < samples; s++) {
        const int64_t label = labels[s];
        if (label != ignored && (label < 0 || label >= classes))
            return 1;
    }
    real sum = 1;
    if (is_mean)
        SUM_OVER(real, sum, s, samples,
                 labels[s] == ignored ? 0 : weight_of_class(weights, (long)labels[s]));
    *scale = sum == 0 ? 0 : 1 / sum;
    return 0;
}

/* statistics[s] = {max(logits[s]), log(sum(exp(logits[s] - max(logits[s]))))} */
static void measure_logits(const real *logits, real *statistics, long samples, long classes) {
    for (long s = 0; s < samples; s++) {
        const real largest = largest_number(logits + s * classes, classes, 1);
        statistics[2 * s] = largest;
        statistics[2 * s + 1] = log_sum_of_exp(logits + s * classes, classes, 1, largest);
    }
}

/* losses[s] = -(1 - smoothing) * w[label] * log p[label] - smoothing / classes * sum(w * log p) */
static void class_losses(const real *scores, const real *statistics, const integer *labels,
                         const real *weights, real *losses, long samples, long classes, long inner,
                         int64_t ignored, real smoothing) {
    for (long s = 0; s < samples; s++) {
        losses[s] = 0;
        if (labels[s] == ignored)
            continue;
        const long label = (long)labels[s];
        const real *row = scores + s / inner * classes * inner + s % inner;
        const real largest = statistics ? statistics[2 * s] : 0;
        const real log_sum = statistics ? statistics[2 * s + 1] : 0;
        real of_all = 0;
        if (smoothing > 0)
            SUM_OVER(real, of_all, c, classes,
                     loss_term(smoothing / (real)classes * weight_of_class(weights, c),
                               log_sum - (row[c * inner] - largest)));
        losses[s] = of_all + loss_term((1 - smoothing) * weight_of_class(weights, label),
                                       log_sum - (row[label * inner] - largest));
    }
}

/* loss = sum(scale * losses) */
static void reduce_losses(const real *losses, const real *scale, real *loss, long samples) {
    const real factor = *scale;
    SUM_OVER(real, *loss, s, samples, loss_term(factor, losses[s]));
}

/* gradient = upstream * (p * sum(t) - t), where t[c] = w[c] * (smoothing / classes), plus
 * w[c] * (1 - smoothing) at the label. `upstream` has one element, or one for each sample. The
 * gradient may be the logits. */
static void cross_entropy_backward(const real *logits, const real *statistics,
                                   const integer *labels, const real *weights, const real *upstream,
                                   const real *scale, real *gradient, long samples, long classes,
                                   int64_t ignored, real smoothing, bool per_sample) {
    real all_weights = (real)classes;
    if (weights && smoothing > 0)
        SUM_OVER(real, all_weights, c, classes, weight_of_class(weights, c));
    for (long s = 0; s < samples; s++) {
        const bool is_ignored = labels[s] == ignored;
        const long label = is_ignored ? 0 : (long)labels[s], first = s * classes;
        const real dy = is_ignored ? 0 : *scale * upstream[per_sample ? s : 0];
        const real own = is_ignored ? 0 : dy * (1 - smoothing) * weight_of_class(weights, label);
        const real spread = smoothing > 0 ? dy * smoothing / (real)classes : 0;
        if (own == 0 && spread == 0) { /* the logits may hold anything */
            clear_numbers(gradient + first, classes);
            continue;
        }
        const real largest = statistics[2 * s], log_sum = statistics[2 * s + 1];
        const real sum = own + spread * all_weights;
        const real log_p = (logits[first + label] - largest) - log_sum;
        for (long c = 0; c < classes; c++)
            gradient[first + c] = exp((logits[first + c] - largest) - log_sum) * sum -
                                  loss_term(spread, weight_of_class(weights, c));
        /* p - 1 would lose its digits where the label is nearly certain. */
        const bool nearly_certain = smoothing == 0 && log_p > (real)-0.0625;
        gradient[first + label] =
            nearly_certain ? own * expm1(log_p) : gradient[first + label] - own;
    }
}

/* gradient = -upstream * t, where t[c] = w[c] * (smoothing / classes), plus w[c] * (1 - smoothing)
 * at the label. `upstream` has one element, or one for each sample. */
static void nll_backward(const integer *labels, const real *weights, const real *upstream,
                         const real *scale, real *gradient, long samples, long classes, long inner,
                         int64_t ignored, real smoothing, bool per_sample) {
    clear_numbers(gradient, samples * classes);
    for (long s = 0; s < samples; s++) {
        if (labels[s] == ignored)
            continue;
        const long label = (long)labels[s];
        const real dy = *scale * upstream[per_sample ? s : 0];
        real *row = gradient + s / inner * classes * inner + s % inner;
        for (long c = smoothing > 0 ? 0 : label; c < (smoothing > 0 ? classes : label + 1); c++) {
            const real target = smoothing / (real)classes + (c == label ? 1 - smoothing : 0);
            row[c * inner] = -dy * target * weight_of_class(weights, c);
        }
    }
}

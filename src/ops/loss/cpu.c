/* Checking labels, the NLL's kernels, and sharing samples among threads. */
#include "ops/loss/cpu.h"
#include "base/require.h"

#include <string.h>

/* A sample costs about as much as ROW_OVERHEAD more classes would. */
enum { ELEMENTS_PER_THREAD = 16384, ROW_OVERHEAD = 32 };

int64_t wf_check_labels(const wf_class_loss *loss, double *total_weight) {
    double total = 0;
    int64_t ignored = 0;
    for (int64_t sample = 0; sample < loss->samples; sample++) {
        const int64_t label = wf_label_of(loss, sample);
        if (label == loss->ignore_index)
            ignored++;
        else if ((uint64_t)label >= (uint64_t)loss->classes)
            return sample;
        else if (loss->weights)
            total += wf_class_weight(loss, label);
    }
    *total_weight = loss->weights ? total : (double)(loss->samples - ignored);
    return -1;
}

/* Two sums hide half of the latency of an addition. */
double wf_sum_of_losses(const wf_class_loss *loss, double scale) {
    if (scale == 0)
        return 0;
    double even = 0, odd = 0;
    int64_t sample = 0;
    for (; sample + 1 < loss->samples; sample += 2) {
        even += scale * wf_loss_element(loss, loss->losses, sample);
        odd += scale * wf_loss_element(loss, loss->losses, sample + 1);
    }
    if (sample < loss->samples)
        even += scale * wf_loss_element(loss, loss->losses, sample);
    return even + odd;
}

static void for_samples(const wf_cpu *cpu, const wf_class_loss *loss, wf_task *task) {
    WF_REQUIRE(!loss->statistics || loss->inner == 1);
    const int64_t grain = ELEMENTS_PER_THREAD / (loss->classes + ROW_OVERHEAD);
    wf_parallel_for(cpu, loss->samples, grain, task, (void *)loss);
}

static inline int64_t score_index(const wf_class_loss *loss, int64_t sample, int64_t class_index) {
    if (loss->inner == 1) /* which is usual, and needs no division */
        return sample * loss->classes + class_index;
    return (sample / loss->inner * loss->classes + class_index) * loss->inner +
           sample % loss->inner;
}

static inline double score(const wf_class_loss *loss, int64_t sample, int64_t class_index) {
    return wf_loss_element(loss, loss->scores, score_index(loss, sample, class_index));
}

static inline void store_element(const wf_class_loss *loss, void *data, int64_t index, double x) {
    if (loss->dtype == WEFT_F64)
        ((double *)data)[index] = x;
    else
        ((float *)data)[index] = (float)x;
}

/* The formula of loss.h, with the scores as log p. */
static inline double nll_of_sample(const wf_class_loss *loss, int64_t sample) {
    const int64_t label = wf_label_of(loss, sample);
    if (label == loss->ignore_index)
        return 0;
    if (!loss->weights && loss->smoothing == 0)
        return 0 - score(loss, sample, label);
    double all_classes = 0;
    if (loss->smoothing > 0)
        for (int64_t c = 0; c < loss->classes; c++)
            all_classes += wf_loss_term(wf_smoothing_factor(loss, c), -score(loss, sample, c));
    return wf_loss_term(wf_label_factor(loss, label), -score(loss, sample, label)) + all_classes;
}

static void nll_task(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const wf_class_loss loss = *(const wf_class_loss *)argument; /* which no store can alias */
    for (int64_t sample = begin; sample < end; sample++)
        store_element(&loss, loss.losses, sample, nll_of_sample(&loss, sample));
}

/* gradient[c] = -upstream * w[c] * target[c], where the target is smoothing / classes, plus 1 -
 * smoothing at the label. The gradient must be zero on entry. */
static void nll_backward_task(void *argument, int64_t begin, int64_t end, const wf_cpu *worker) {
    (void)worker;
    const wf_class_loss *loss = argument;
    const bool smoothed = loss->smoothing > 0;
    for (int64_t sample = begin; sample < end; sample++) {
        const int64_t label = wf_label_of(loss, sample);
        if (label == loss->ignore_index)
            continue;
        const double upstream = wf_sample_upstream(loss, sample);
        for (int64_t c = smoothed ? 0 : label; c < (smoothed ? loss->classes : label + 1); c++) {
            const double target =
                loss->smoothing / (double)loss->classes + (c == label ? 1 - loss->smoothing : 0);
            store_element(loss, loss->gradient, score_index(loss, sample, c),
                          -upstream * target * wf_class_weight(loss, c));
        }
    }
}

void wf_cpu_class_loss(const wf_cpu *cpu, const wf_class_loss *loss) {
    const wf_cross_entropy_kernels *kernels =
        WF_TYPED_KERNELS(cpu, loss->dtype, wf_cross_entropy_kernels);
    for_samples(cpu, loss, loss->statistics ? kernels->forward : nll_task);
}

void wf_cpu_class_loss_backward(const wf_cpu *cpu, const wf_class_loss *loss) {
    const wf_cross_entropy_kernels *kernels =
        WF_TYPED_KERNELS(cpu, loss->dtype, wf_cross_entropy_kernels);
    if (!loss->statistics)
        memset(loss->gradient, 0,
               (size_t)(loss->samples * loss->classes * wf_dtype_bytes(loss->dtype)));
    for_samples(cpu, loss, loss->statistics ? kernels->backward : nll_backward_task);
}

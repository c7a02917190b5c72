/* Losses over classes. Sample i, with label y and class weights w, has the loss
 *
 *     -(1 - smoothing) * w[y] * log p[y] - smoothing / classes * sum(w[c] * log p[c])
 *
 * A term whose factor is 0 is left out, since its log p may be -infinity or NaN. Factors are
 * applied before terms are added, so that a sum overflows only if its result does. */
#ifndef WF_OPS_LOSS_CPU_H
#define WF_OPS_LOSS_CPU_H

#include "cpu/cpu.h"
#include "ops/loss/loss.h"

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

/* The CPU's kernels for the losses of loss.h. */
#ifndef WF_OPS_LOSS_CPU_H
#define WF_OPS_LOSS_CPU_H

#include "cpu/cpu.h"
#include "cpu/scalar.h"
#include "ops/loss/loss.h"

/* Returns the first sample whose label is bad. If none is, returns -1 and sets `total_weight` to
 * what a mean divides by. The kernels below need labels that have passed. */
int64_t wf_check_labels(const wf_class_loss *loss, double *total_weight);

/* sum(scale * losses[sample]), in f64. */
double wf_sum_of_losses(const wf_class_loss *loss, double scale);

/* The formula of loss.h for each sample. A loss with `statistics` is a cross-entropy, and requires
 * logits with `inner` 1. One without is an NLL, of f32 or f64 log-probabilities.
 */
void wf_cpu_class_loss(const wf_cpu *cpu, const wf_class_loss *loss);

/* The gradient of the scores, which it may overwrite. The NLL's does not read them. */
void wf_cpu_class_loss_backward(const wf_cpu *cpu, const wf_class_loss *loss);

typedef struct wf_cross_entropy_kernels {
    wf_task *forward, *backward; /* over samples */
} wf_cross_entropy_kernels;

WF_DECLARE_TYPED_KERNELS(wf_cross_entropy_kernels, wf_cross_entropy_kernels);

#endif

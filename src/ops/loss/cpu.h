/* The CPU's kernels for the losses of loss.h and ctc.h. */
#ifndef WF_OPS_LOSS_CPU_H
#define WF_OPS_LOSS_CPU_H

#include "cpu/cpu.h"
#include "cpu/scalar.h"
#include "ops/loss/ctc.h"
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

/* The f64s in the widest vector. */
enum { WF_CTC_MARGIN = 8 };

/* The length of an array of the CTC kernel's workspace: a margin, and a column for each blank. */
static inline int64_t wf_ctc_stride(int64_t labels) {
    return WF_CTC_MARGIN + wf_round_up(labels + 1, WF_CTC_MARGIN);
}

typedef struct wf_ctc_kernels {
    /* The loss or the gradient of a sequence that has been checked. The workspace has three rows of
     * four arrays, and for the gradient one more row for each frame. */
    void (*compute_sequence)(const wf_ctc *ctc, int64_t number, double *workspace);
} wf_ctc_kernels;

/* Only the tables for f64 exist. */
WF_DECLARE_TYPED_KERNELS(wf_ctc_kernels, wf_ctc_kernels);

#endif

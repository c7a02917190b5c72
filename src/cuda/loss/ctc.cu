/* The CTC loss of ops/loss/ctc.h. A block takes a sequence, its threads share the states, and they
 * meet after each frame. alpha and beta are kept as logarithms, in f64. State 2j is blank j, and
 * state 2j + 1 is label j. */
#include <math.h>

#include "cuda/collective.cuh"
#include "cuda/launch.cuh"
#include "ops/loss/ctc.h"

using namespace wf;

#define FOR_OWN(index, count)                                                                      \
    for (int64_t index = threadIdx.x; index < (count); index += blockDim.x)

namespace {

/* The workspace of a block has these rows, and then alpha's. */
enum { SAME_LABELS, SHARES, BETAS, ALPHAS = BETAS + 2 };

WF_DEVICE double log_of_sum(double a, double b, double c) {
    const double top = fmax(a, fmax(b, c));
    return top == -INFINITY ? top : top + log(exp(a - top) + exp(b - top) + exp(c - top));
}

struct Sequence {
    wf_ctc ctc;
    int64_t number, frames, labels, states;
    double *workspace;

    WF_DEVICE double *row(int64_t index) const {
        return workspace + index * states;
    }
    WF_DEVICE int64_t class_of(int64_t state) const {
        return state % 2 ? wf_ctc_label(&ctc, number, state / 2) : ctc.options.blank;
    }
    WF_DEVICE int64_t place_of(int64_t frame, int64_t state) const {
        return wf_ctc_frame_start(&ctc, number, frame) + class_of(state);
    }
    WF_DEVICE double score(int64_t frame, int64_t state) const {
        return wf_ctc_element(&ctc, ctc.scores, place_of(frame, state));
    }

    /* The sum over the state itself and those that lead to it, for a `step` of -1, or that it leads
     * to, for 1. */
    WF_DEVICE double around(const double *from, int64_t state, int step) const {
        const int64_t near = state + step, far = state + 2 * step;
        const bool skips = far >= 0 && far < states && class_of(far) != class_of(state);
        return log_of_sum(from[state], near >= 0 && near < states ? from[near] : -INFINITY,
                          skips ? from[far] : -INFINITY);
    }

    WF_DEVICE void begin(double *first, int64_t start) const {
        FOR_OWN(state, states) {
            first[state] = state == start ? 0 : -INFINITY;
        }
        __syncthreads();
    }

    /* Returns -log P. Leaves frame t's alpha in row ALPHAS + (t + 1) % row_count. */
    WF_DEVICE double find_alpha(int64_t row_count) const {
        begin(row(ALPHAS), 0);
        int undefined = 0;
        for (int64_t t = 0; t < frames; t++) {
            const double *from = row(ALPHAS + t % row_count);
            double *to = row(ALPHAS + (t + 1) % row_count);
            FOR_OWN(state, states) {
                const double log_p = score(t, state);
                undefined |= !(log_p < INFINITY);
                to[state] = around(from, state, -1) + log_p;
            }
            __syncthreads();
        }
        const double loss = 0 - around(row(ALPHAS + frames % row_count), states - 1, -1);
        return block_reduce(undefined, Max()) ? NAN : loss;
    }

    /* For each label's state: the next state of its class, or 0. The entry before it is 1 if no
     * earlier state has that class. So one thread can add up a class in a fixed order. */
    WF_DEVICE const int64_t *link_same_labels() const {
        int64_t *links = reinterpret_cast<int64_t *>(row(SAME_LABELS));
        FOR_OWN(j, labels) {
            const int64_t state = 2 * j + 1, label = class_of(state);
            int64_t earlier = state - 2, later = state + 2;
            while (earlier > 0 && class_of(earlier) != label)
                earlier -= 2;
            while (later < states && class_of(later) != label)
                later += 2;
            links[state - 1] = earlier < 0;
            links[state] = later < states ? later : 0;
        }
        return links;
    }

    /* The row SHARES holds log(alpha * beta), and `top` is the largest that this thread wrote. */
    WF_DEVICE void store_frame_gradient(int64_t frame, const int64_t *links, double top,
                                        double upstream) const {
        double *shares = row(SHARES), blanks = 0, total = 0;
        top = block_reduce(top, Max());
        FOR_OWN(state, states) {
            const double share = shares[state] = exp(shares[state] - top);
            blanks += state % 2 ? 0 : share;
            total += share;
        }
        blanks = block_reduce(blanks, Sum());
        const double factor = -upstream / block_reduce(total, Sum());
        __syncthreads();
        if (threadIdx.x == 0)
            wf_ctc_store(&ctc, place_of(frame, 0), factor * blanks);
        FOR_OWN(j, labels) {
            if (!links[2 * j])
                continue;
            double sum = 0;
            for (int64_t state = 2 * j + 1; state; state = links[state])
                sum += shares[state];
            wf_ctc_store(&ctc, place_of(frame, 2 * j + 1), factor * sum);
        }
        __syncthreads();
    }

    /* The gradient must be zero on entry. */
    WF_DEVICE void find_gradient(double upstream) const {
        const int64_t *links = link_same_labels();
        begin(row(BETAS + frames % 2), states - 1);
        for (int64_t t = frames - 1; t >= 0; t--) {
            double top = -INFINITY;
            FOR_OWN(state, states) {
                const double beta = around(row(BETAS + (t + 1) % 2), state, 1);
                row(BETAS + t % 2)[state] = beta + score(t, state);
                top = fmax(top, row(SHARES)[state] = beta + row(ALPHAS + t + 1)[state]);
            }
            store_frame_gradient(t, links, top, upstream);
        }
    }

    WF_DEVICE void compute() const {
        const double upstream = ctc.upstream ? wf_ctc_element(&ctc, ctc.upstream, number) : 1;
        if (upstream == 0)
            return;
        const double loss = find_alpha(ctc.upstream ? frames + 1 : 2);
        if (!ctc.upstream && threadIdx.x == 0)
            wf_store_ctc_loss(&ctc, number, loss);
        if (ctc.upstream && !wf_is_infinite_ctc_loss(&ctc, loss))
            find_gradient(loss != loss ? loss : upstream);
    }
};

} // namespace

/* The grid has a block for each sequence. One with a bad length or label is left at zero. */
WF_RESIDENT_KERNEL(ctc_sequences, BLOCK, 2, wf_ctc ctc, double *workspace, int64_t workspace_stride,
                   FaultReporter report) {
    const int64_t number = blockIdx.x;
    const wf_fault bad = wf_check_ctc_sequence(&ctc, number);
    if (bad.kind != WF_NO_FAULT) {
        report((wf_fault_kind)bad.kind, bad.position, bad.value, bad.limit);
        return;
    }
    const int64_t labels = wf_ctc_labels(&ctc, number);
    const Sequence sequence = {ctc,    number,         wf_ctc_frames(&ctc, number),
                               labels, 2 * labels + 1, workspace + number * workspace_stride};
    sequence.compute();
}

static size_t workspace_for(const wf_node *node, int64_t sequences) {
    const int64_t frames = wf_length_of(node->inputs[WF_CTC_SCORES], 0);
    return wf_ctc_bytes(sequences, ALPHAS + (wf_is_ctc_backward(node) ? frames + 1 : 2),
                        2 * wf_length_of(node->inputs[WF_CTC_TARGETS], 1) + 1);
}

static size_t ctc_workspace(const wf_node *node) {
    return workspace_for(node, wf_length_of(node->inputs[WF_CTC_SCORES], 1));
}

static bool fits_grid(const wf_node *node) {
    return wf_length_of(node->inputs[WF_CTC_SCORES], 1) <= INT32_MAX;
}

static weft_status launch_ctc(weft_compute_context *context) {
    const wf_ctc ctc = wf_describe_ctc(context);
    WF_TRY(fill_with_zeros(context, ctc.output, wf_tensor_bytes(context->outputs[0])));
    const int threads = power_of_two_for(wf_max(2 * ctc.labels + 1, WARP), BLOCK);
    return launch(context, ctc_sequences, {(unsigned)ctc.batch, (unsigned)threads}, ctc,
                  static_cast<double *>(context->workspace),
                  (int64_t)(workspace_for(context->node, 1) / sizeof(double)),
                  fault_reporter(context));
}

extern "C" const wf_cuda_kernel wf_cuda_loss_ctc_kernels[] = {
    {"ctc_loss", launch_ctc, fits_grid, ctc_workspace},
    {"ctc_loss_backward", launch_ctc, fits_grid, ctc_workspace},
    {}};

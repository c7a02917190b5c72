/* Non-maximum suppression. The family's other ops are decomposed. */
#include "cuda/collective.cuh"
#include "cuda/launch.cuh"
#include "ops/selection/selection.h"

using namespace wf;

namespace {

/* While a line is worked on, the result holds one of these for each box. */
enum : uint8_t { DROPPED = 0, KEPT = 1, UNDECIDED = 2 };

constexpr int32_t NO_BOX = INT32_MAX;

struct Candidate {
    float score;
    int32_t box;

    WF_DEVICE bool precedes(const Candidate &other) const {
        return score > other.score || (score == other.score && box < other.box);
    }
};

/* The best of this thread's undecided boxes, after dropping those that overlap the last kept one.
 */
WF_DEVICE Candidate best_left(const wf_suppression &s, int64_t line, wf_box last_kept) {
    uint8_t *states = s.kept + line * s.box_count;
    Candidate best = {-INFINITY, NO_BOX};
    for (int64_t box = threadIdx.x; box < s.box_count; box += BLOCK) {
        if (states[box] != UNDECIDED)
            continue;
        const Candidate own = {s.scores[line * s.box_count + box], (int32_t)box};
        if (wf_boxes_overlap(wf_box_at(&s, line / s.classes, box), last_kept, *s.iou_threshold))
            states[box] = DROPPED;
        else if (own.precedes(best))
            best = own;
    }
    return best;
}

} // namespace

/* A block takes a line, and keeps one box in each round. A thread reads and writes the states of
 * its own boxes only, so the threads meet only to agree on the best. */
WF_RESIDENT_KERNEL(suppress_boxes, BLOCK, 1, wf_suppression s) {
    for (int64_t line = blockIdx.x; line < s.lines; line += gridDim.x) {
        const float *scores = s.scores + line * s.box_count;
        uint8_t *states = s.kept + line * s.box_count;
        for (int64_t box = threadIdx.x; box < s.box_count; box += BLOCK)
            states[box] = wf_is_candidate(scores[box], s.score_threshold) ? UNDECIDED : DROPPED;
        wf_box last_kept = {0, 0, 0, 0};
        for (int64_t count = 0; count < *s.most_per_class; count++) {
            const Candidate best =
                block_reduce(best_left(s, line, last_kept),
                             [](Candidate a, Candidate b) { return a.precedes(b) ? a : b; });
            if (best.box == NO_BOX)
                break;
            if (best.box % BLOCK == (int)threadIdx.x)
                states[best.box] = KEPT;
            last_kept = wf_box_at(&s, line / s.classes, best.box);
        }
        for (int64_t box = threadIdx.x; box < s.box_count; box += BLOCK)
            states[box] = states[box] == KEPT;
    }
}

static weft_status launch_kept_boxes(weft_compute_context *context) {
    const wf_suppression s = wf_suppression_of(context);
    return launch(context, suppress_boxes, Grid{blocks_for(context, s.lines), BLOCK}, s);
}

extern "C" const wf_cuda_kernel wf_cuda_selection_suppression_kernels[] = {
    {"kept_boxes", launch_kept_boxes}, {}};

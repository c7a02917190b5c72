/* Walking several strided, broadcast tensors together, in runs. A run is a stretch of elements
 * along the innermost axis, in which each tensor has one stride:
 *
 *     for (wf_run run = wf_first_run(&loop, begin, end); run.length; wf_next_run(&loop, &run)) */
#ifndef WF_BASE_LOOP_H
#define WF_BASE_LOOP_H

#include "base/shape.h"

enum { WF_LOOP_OPERANDS = 4 };

/* Axes of length 1 are dropped and neighbours merged where every operand allows it, so dense
 * operands of one shape give a single axis. The rank is at least 1. */
typedef struct wf_loop {
    int rank, operand_count;
    int64_t count;
    int64_t dims[WEFT_MAX_RANK];
    int64_t strides[WF_LOOP_OPERANDS][WEFT_MAX_RANK];
} wf_loop;

/* Each operand must broadcast to `shape`. */
wf_loop wf_loop_over(const weft_shape *shape, const weft_tensor *const operands[], int count);

typedef struct wf_run {
    int64_t length;                    /* 0 after the last run */
    int64_t offsets[WF_LOOP_OPERANDS]; /* of its first element in each operand */
    int64_t remaining;                 /* elements to go, this run's included */
    int64_t position[WEFT_MAX_RANK];
} wf_run;

/* The runs cover elements [begin, end) in row-major order. */
wf_run wf_first_run(const wf_loop *loop, int64_t begin, int64_t end);
void wf_next_run(const wf_loop *loop, wf_run *run);

/* How many runs, from this one on, are whole and evenly spaced along the next axis out, and have at
 * most `most` elements together. It is 1 if there is no such run. */
int64_t wf_whole_runs(const wf_loop *loop, const wf_run *run, int64_t most);

WF_INLINE int64_t wf_run_stride(const wf_loop *loop, int operand) {
    return loop->strides[operand][loop->rank - 1];
}

#endif

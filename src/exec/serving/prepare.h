/* What weft_prepare() gives a plan. */
#ifndef WF_EXEC_SERVING_PREPARE_H
#define WF_EXEC_SERVING_PREPARE_H

#include "exec/serving/published.h"
#include "exec/serving/variants.h"

/* A dimension of an input that has the block's size. */
typedef struct wf_block_axis {
    wf_port *port;
    int64_t axis;
} wf_block_axis;

/* Room for statistics that a run saves. */
typedef struct wf_room {
    wf_slot *slot;
    size_t bytes;
} wf_room;

typedef struct wf_preparation {
    int64_t most;
    WF_LIST(wf_block_axis) axes;
    wf_variants programs;     /* by size */
    wf_program *shown;        /* the address that each of them has in the variants' block */
    size_t arena_bytes;       /* the most that any of them needs */
    size_t late_weight_bytes; /* of packed weights that none of the sample sizes needed */
    WF_LIST(wf_room) statistics;
    bool uses_executor_state; /* one of them writes variables, or reads saved statistics */
    wf_subscriber subscriber; /* is subscribed unless `uses_executor_state` is set */
} wf_preparation;

/* wf_choose_program() for a prepared plan. */
weft_status wf_choose_prepared_program(weft_plan *plan);

/* The error for an input that is larger than any that the plan was prepared for. */
weft_status wf_fail_unprepared(const weft_plan *plan, const weft_tensor *tensor);

/* Undoes weft_prepare(), if that was called. */
void wf_drop_preparation(weft_plan *plan);

#endif

/* Plans with collective ops, which meet their peers in other processes: see graph/op_internals.h.
 */
#ifndef WF_EXEC_PEERS_H
#define WF_EXEC_PEERS_H

#include "exec/program.h"

/* Sets plan->collective and plan->shared_variables from the subgraph. */
weft_status wf_find_peers(weft_plan *plan);

/* Tells the peers this process's status, and returns the run's: a failure if that is one. */
weft_status wf_agree(weft_plan *plan, wf_agreement_stage stage, weft_status own);

/* The same at a run's start. See wf_agreement for `moves_to_thread`. */
weft_status wf_agree_to_start(weft_plan *plan, weft_status own, bool moves_to_thread);

/* Meets to join, unless that has succeeded before. */
weft_status wf_join_peers(weft_plan *plan);

/* Returns `status`. A failure on the way to a run stands for that run, which the peers would
 * otherwise wait for. The plan may be NULL. */
weft_status wf_tell_peers(weft_plan *plan, weft_status status);

static inline bool wf_is_collective(const wf_step *step) {
    return step->context.node && wf_internals_of(step->context.node->op).agree;
}

#endif

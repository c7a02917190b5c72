/* Plans with collective ops. Their peers are the other processes that run the same plan, and
 * graph/op_internals.h lists the stages at which they must agree to go on. */
#ifndef WF_EXEC_PEERS_H
#define WF_EXEC_PEERS_H

#include "exec/program.h"

/* Sets plan->collective and plan->shared_variables from the subgraph. */
weft_status wf_find_peers(weft_plan *plan);

/* Tells the peers this process's status, `own`, and learns theirs. It fails if any of them has. See
 * wf_agreement for `moves_to_thread`. */
weft_status wf_agree(weft_plan *plan, wf_agreement_stage stage, weft_status own,
                     bool moves_to_thread);

/* Returns `status`, that of a feed or a bind. After a failure the caller will not start the run, so
 * this fails the peers' run too, which would otherwise wait for good. The plan may be NULL. */
weft_status wf_tell_peers(weft_plan *plan, weft_status status);

static inline bool wf_is_collective(const wf_step *step) {
    return step->context.node && wf_internals_of(step->context.node->op).agree;
}

#endif

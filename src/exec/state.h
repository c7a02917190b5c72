/* The state that a plan carries between runs: see weft/state.h and graph/state.h. */
#ifndef WF_EXEC_STATE_H
#define WF_EXEC_STATE_H

#include "exec/plan.h"

/* Fills plan->states from the subgraph, and gives each its slots. */
weft_status wf_find_states(weft_plan *plan);

/* Before a run for which the slot of a bound value must change its shape: refuses if the value is
 * state whose elements that would lose. */
weft_status wf_check_state_is_blank(const weft_plan *plan, const wf_slot *slot,
                                    const weft_value *value);

#endif

/* Plans whose shapes depend on computed data. Such a plan is cut into stages, and a run binds each
 * stage when those before it have given the values that its shapes depend on:
 *
 *     feeds --> stage 0 --- count ---> stage 1 --- length ---> stage 2 --> updates of all stages
 *                  '------- other values, or only their shapes ----^
 *
 * A stage is a weft_plan that no caller sees. Its inputs are the feeds and the values that earlier
 * stages hand on, and it has its own arena and cache of programs. It borrows the queue, the scratch
 * and the carried state of the whole plan.
 *
 * 1. A plan is cut only once binding has come to a value that it cannot compute by itself. Until
 *    then it is like any other, and afterwards it stays cut and has no programs of its own.
 * 2. A node is computed by one stage, the last that can do so. So is a whole loop. Only leaves and
 *    short computations from constants, weights and shapes are repeated in each stage that reads
 *    them, so that they are still folded there.
 * 3. A stage reads what is handed on where it lies, in the arena of the stage that made it.
 * 4. No stage's commit steps run until every stage's main steps have succeeded. They then run stage
 *    by stage. */
#ifndef WF_EXEC_CUTS_CUTS_H
#define WF_EXEC_CUTS_CUTS_H

#include "exec/program.h"

/* Sets plan->stages, after binding has failed for want of a cut. If no cut would help, it fails and
 * leaves the error that binding gave. */
weft_status wf_cut_plan(weft_plan *plan);

/* The error for a use that such a plan cannot be put to, as in "run in real time". */
weft_status wf_fail_for_cuts(const weft_plan *plan, const char *use);

/* Runs every stage but the last, and prepares that one. The caller has the executor's state, as a
 * writer if plan->stages_write is set. That may change here. */
weft_status wf_run_to_last_cut(weft_plan *plan);

/* Once every stage has its program: refuses an update that would undo another stage's. */
weft_status wf_check_updates_of_stages(weft_plan *plan);

/* Enqueues the last stage, and then the updates of all. */
weft_status wf_enqueue_after_last_cut(weft_plan *plan);

/* Compiles the first stage for the present feeds. */
weft_status wf_choose_first_program(weft_plan *plan);

/* The plans that have the programs: the stages, or else the plan itself. */
static inline weft_plan *wf_first_part(weft_plan *plan) {
    return plan->stages ? plan->stages : plan;
}

static inline weft_plan *wf_end_of_parts(weft_plan *plan) {
    return plan->stages ? plan->stages + plan->stage_count : plan + 1;
}

#endif

/* An optimizer's step in generated code. It begins by working out what all parameters share, and
 * then updates each one. early.c may move those calls in among the steps of the backward pass. */
#ifndef WF_GENERATE_OPTIMIZER_OPTIMIZER_H
#define WF_GENERATE_OPTIMIZER_OPTIMIZER_H

#include "generate/generator.h"
#include "ops/optimizer/optimizer.h"

typedef struct wf_update {
    int32_t follows;        /* the step after which it is written, or WF_NONE for its usual place */
    struct wf_update *next; /* that follows the same step */
} wf_update;

typedef struct wf_early_updates {
    int32_t step;              /* the optimizer's */
    wf_update *updates;        /* by parameter */
    wf_update **after;         /* by step: the first that follows it */
    const weft_tensor *shared; /* set once the optimizer's step has begun */
} wf_early_updates;

/* The index of a parameter's first input. */
static inline int wf_first_slot(int parameter) {
    return WF_STEP_CONTROLS + parameter * WF_SLOTS;
}

/* Returns the workspace that the updates read. */
const weft_tensor *wf_emit_begin_update(wf_generator *out, const weft_compute_context *context);
void wf_emit_update(wf_generator *out, const weft_compute_context *context, int parameter,
                    const weft_tensor *shared);

#endif

/* Derived weights: fixed values, such as packed weights, that an executor on the CPU holds once for
 * all its plans and all their shapes. To a program one is an external value, as a variable is. The
 * nodes that compute it leave the program, and the executor keeps them as a recipe. */
#ifndef WF_EXEC_SERVING_DERIVED_H
#define WF_EXEC_SERVING_DERIVED_H

#include "exec/program.h"
#include "exec/serving/recipe.h"

typedef struct wf_derived {
    wf_slot slot; /* has memory once a plan that reads the executor's own variables has run */
    /* One more than the sum of its variables' versions when the slot was filled, or 0. */
    _Atomic uint64_t made_at;
    int64_t users;
    bool is_counted; /* while a report is being made */
    wf_recipe recipe;
    char name[2 * 16 + 1]; /* its fingerprint, in hexadecimal */
} wf_derived;

/* For the slot of a WF_DERIVED external. */
static inline wf_derived *wf_derived_of(const wf_slot *slot) {
    return (wf_derived *)slot;
}

/* Turns the fixed values that are worth sharing into externals. The nodes that only they needed are
 * then not live. */
weft_status wf_share_fixed_values(wf_program *program);

/* Lets go of those externals. */
void wf_release_derived_of(const wf_program *program);

/* The caller has the executor's weights_mutex. It is freed with its last user. */
void wf_release_derived(weft_executor *executor, wf_derived *derived);

/* Computes it again if one of its variables has been written. The caller has acquired the
 * executor's state. */
weft_status wf_refresh_derived(weft_plan *plan, wf_derived *derived);

/* Whether these derived weights are their variable's only copy, or will be after the next run. The
 * caller has the executor's weights_mutex. */
bool wf_takes_variables_place(const wf_program *program, const wf_external *external);

/* What it holds of the allocator's memory, less its slot's. */
size_t wf_derived_bytes(const wf_derived *derived);

#endif

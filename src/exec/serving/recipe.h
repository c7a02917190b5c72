/* A recipe is a copy of the nodes that compute one fixed value from variables and constants. It
 * needs nothing of the program that it was copied from, so it outlives that program, and any thread
 * can follow it on the CPU. */
#ifndef WF_EXEC_SERVING_RECIPE_H
#define WF_EXEC_SERVING_RECIPE_H

#include "exec/executor.h"

/* A value that a recipe reads or computes. */
typedef struct wf_ingredient {
    weft_value value;
    const weft_value *variable;   /* the user's, if it is one */
    wf_slot *slot;                /* that variable's */
    const weft_tensor **argument; /* of an output: where its kernel finds it, or finds NULL */
    bool is_temporary;
    size_t offset;              /* of a temporary, in the workspace */
    weft_compute_context step;  /* has a node if this is the last output of that node */
    size_t step_offset;         /* of the kernel's own workspace */
    const weft_value *original; /* valid only while the recipe is being copied */
    struct wf_ingredient *next; /* which comes after all that it reads */
} wf_ingredient;

typedef struct wf_recipe {
    wf_region region;
    wf_ingredient *first;
    weft_value *result;
    size_t workspace_bytes, scratch_bytes;
} wf_recipe;

/* A hash of all that decides a value's elements, but for the contents of variables. */
typedef struct wf_fingerprint {
    uint64_t halves[2];
    bool reads_variables;
} wf_fingerprint;

/* `value` is fixed. False if it can have no recipe: it takes too many nodes, or reads saved
 * statistics, whose shape may change. */
bool wf_take_fingerprint(const weft_value *value, wf_fingerprint *fingerprint);

/* For a value that has a fingerprint. The caller releases recipe->region, even after a failure. */
weft_status wf_copy_recipe(weft_executor *executor, const weft_value *value, wf_recipe *recipe);

/* Computes the value into `result`. The caller has set the data of each ingredient that is a
 * variable. One thread at a time may follow a recipe. */
weft_status wf_follow_recipe(const wf_recipe *recipe, const wf_cpu *cpu, char *workspace,
                             void *result);

#endif

/* One batching in progress. sweep.c has its invariants. */
#ifndef WF_GRAPH_BATCHING_SWEEP_H
#define WF_GRAPH_BATCHING_SWEEP_H

#include "graph/batching/rules.h"
#include "graph/loops/body.h"
#include "graph/subgraph.h"

typedef struct wf_listed_node {
    const wf_node *node;
    /* For the rule of a loop: what a carry, a slice or a collector has become. */
    weft_value *value;
    struct wf_listed_node *next;
} wf_listed_node;

/* The nodes to build again in one loop, or outside all loops. An inner loop is listed by its end.
 */
typedef struct wf_batched_loop {
    wf_listed_node *nodes, *results; /* the oldest first */
    bool is_uneven;                  /* its samples may make different trips */
} wf_batched_loop;

typedef struct wf_batched_value {
    bool is_sample;
    bool is_needed;      /* the outputs depend on it, other than through a sample */
    bool follows_sample; /* so it must be built again */
    bool may_differ;     /* between samples */
    weft_value *rebuilt;
    weft_value *trips_first; /* of a stack: `rebuilt` before its first two axes were swapped */
    wf_batched_loop loop;    /* of the token that a loop's end gives */
} wf_batched_value;

/* A trip that only some samples make. Each of the others repeats the work of one that does, so that
 * it can neither fail nor compute a NaN of its own. */
typedef struct wf_uneven_trip {
    const wf_body *body; /* of one sample */
    weft_value *sources; /* for each sample, the position of the one whose values it reads */
    const struct wf_uneven_trip *outer;
} wf_uneven_trip;

typedef struct wf_batching {
    const wf_batch *batch;
    wf_region region;
    wf_subgraph covered;
    wf_batched_value *values;   /* by their numbers in `covered` */
    const wf_uneven_trip *trip; /* the innermost that is being built, or NULL */
    const wf_subgraph *only;    /* unless NULL, nodes that are not in it are passed over */
} wf_batching;

/* ---- marks.c ---- */

/* NULL for a value that the sweep does not cover. */
wf_batched_value *wf_batched(const wf_batching *s, const weft_value *value);

/* Given the covered nodes, marks their values and lists those to build again. */
weft_status wf_mark_batching(wf_batching *s, weft_values outputs, weft_values samples,
                             wf_batched_loop *outside);

/* ---- sweep.c ---- */

/* Builds `outputs` for the batch, into `results`, where a result may be shared. The samples stand
 * for `batches`, which have the batch's axis first. Outputs and samples may be NULL. Nodes older
 * than `first_node` must not follow from a sample. */
weft_status wf_batch_values(const wf_batch *batch, weft_values outputs, weft_values samples,
                            weft_value *const *batches, int32_t first_node, weft_value **results);

/* What a value of one sample has become, as the trip that is being built must read it. */
weft_value *wf_read_batched(const wf_batching *s, weft_value *value);

/* The same, for a reader that takes only its shape. The result is shared. */
weft_value *wf_read_sample_shape(const wf_batching *s, weft_value *value);

bool wf_is_passed_over(const wf_batching *s, const wf_node *node);

/* Builds the listed nodes again, apart from the carries and slices of a loop that has ended. */
weft_status wf_batch_nodes(wf_batching *s, const wf_listed_node *nodes);

#endif

/* Published weights. A prepared plan does not read the executor's variables, which a writer may be
 * changing. It reads an edition: a copy of them, and of the weights derived from them, that never
 * changes once it is published. */
#ifndef WF_EXEC_SERVING_PUBLISHED_H
#define WF_EXEC_SERVING_PUBLISHED_H

#include "exec/program.h"

/* A variable, or derived weights. */
typedef struct wf_weight {
    wf_slot *slot;
    const weft_value *variable; /* NULL for derived weights */
} wf_weight;

typedef WF_LIST(wf_weight) wf_weights;

typedef struct wf_edition wf_edition;

/* A plan that reads published weights. */
typedef struct wf_subscriber {
    wf_weights weights; /* include every variable that the derived ones are made from */
    _Atomic(const wf_edition *) edition; /* that it reads, or NULL before its first run */
    struct wf_subscriber *next;
} wf_subscriber;

/* Adds the weights that the latest edition lacks, by publishing if a variable is among them. */
weft_status wf_subscribe(weft_executor *executor, wf_subscriber *subscriber);
void wf_unsubscribe(weft_executor *executor, const wf_subscriber *subscriber);

/* Gives the program's weights their addresses in the latest edition, which then lasts until the
 * subscriber's next call. It takes no lock and frees nothing. */
void wf_place_published(wf_program *program, wf_subscriber *subscriber);

/* What one edition takes for that weight. */
size_t wf_weight_bytes(const wf_weight *weight);

#endif

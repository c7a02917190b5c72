/* A classifier that takes microseconds a step, yet has each kind of state: weights, running and
 * saved statistics, a random stream and an optimizer's. These assert nothing, so any thread may
 * call them, and an allocation may fail. */
#ifndef WF_TESTS_SMALL_MODEL_H
#define WF_TESTS_SMALL_MODEL_H

#include <weft/weft.h>

enum { SMALL_MODEL_FEATURES = 3, SMALL_MODEL_CLASSES = 4, SMALL_MODEL_ROWS = 64 };

typedef struct small_model {
    weft_graph *graph;
    weft_value *x, *labels, *logits, *loss;
    weft_value *update; /* NULL if anything failed */
} small_model;

/* The caller frees the graph. `allocator` may be NULL. */
small_model small_model_new(const weft_allocator *allocator);

/* Feeds a seeded batch of at most SMALL_MODEL_ROWS. */
weft_status small_model_feed(const small_model *model, weft_plan *plan, int64_t rows,
                             uint64_t seed);

#endif

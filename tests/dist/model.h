/* A small classifier with a convolution and two BatchNorms, and its data. */
#ifndef WF_TESTS_DIST_MODEL_H
#define WF_TESTS_DIST_MODEL_H

#include <weft/distributed.h>

#include "support/fixtures.h"

enum { BATCH = 13, CLASSES = 4 };

typedef struct recipe {
    double max_gradient_norm, dropout, loss_scale;
    int64_t accumulation_steps;
    bool gives_gradients; /* in place of the loss; it then has no norms */
    weft_plan_options *plan;
} recipe;

typedef struct model {
    weft_graph *g;
    weft_value *x, *labels, *hidden, *loss, *update;
    weft_executor *executor;
    weft_plan *plan;
} model;

/* With no communicator it is an ordinary model on the CPU. Each rank has another seed, so only a
 * broadcast can make their weights equal. */
model new_model(weft_communicator *communicator, recipe how);
void free_model(const model *m);

/* A step's whole batch. */
weft_tensor images_of(int step);
weft_tensor labels_of(int step);

/* Steps `begin` up to `end`, each on the whole batch. */
void train_alone(const model *m, int begin, int end);

void assert_same_variables(const model *m, const model *expected, double tolerance);

#endif

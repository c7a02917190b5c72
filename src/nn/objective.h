/* A loss as a function of one vector, which holds the elements of all its parameters in a row. */
#ifndef WF_NN_OBJECTIVE_H
#define WF_NN_OBJECTIVE_H

#include "nn/optimizer.h"

typedef struct wf_evaluation {
    weft_value *loss, *gradient; /* a scalar and a vector, both of the parameters' type */
} wf_evaluation;

typedef struct wf_objective {
    weft_graph *graph;
    wf_region *scratch;
    weft_values parameters;
    weft_value *position;   /* the parameters as they are */
    wf_evaluation at_start; /* and the loss there */
} wf_objective;

/* Differentiates `loss`. Parameters that it does not depend on are left out. */
weft_status wf_make_objective(weft_graph *graph, wf_region *scratch, weft_value *loss,
                              wf_trained *trained, wf_objective *objective);

/* Builds the loss and its gradient again, for another position. Nodes that do not read a parameter
 * are shared, so random numbers are the same at every position. */
wf_evaluation wf_evaluate_at(const wf_objective *objective, weft_value *position);

/* An update that stores a position in the parameters. */
weft_value *wf_move_to(const wf_objective *objective, weft_value *position);

#endif

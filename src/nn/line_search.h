/* A search along a direction for a step that meets the strong Wolfe conditions, as a while-loop of
 * the graph. It is algorithms 3.5 and 3.6 of Nocedal and Wright's Numerical Optimization in one
 * loop, with the constants and safeguards that PyTorch has. */
#ifndef WF_NN_LINE_SEARCH_H
#define WF_NN_LINE_SEARCH_H

#include "nn/objective.h"

typedef struct wf_line {
    const wf_objective *objective;
    weft_value *origin, *direction;
    wf_evaluation at_origin;
    weft_value *first_step; /* a scalar: the multiple of the direction to try first */
    double tolerance;       /* no smaller slope is followed, and no smaller change sought */
} wf_line;

/* Returns the step as a vector, and the loss and gradient at its end. If no step meets the
 * conditions it is the one with the lowest loss, which may be zeros. */
weft_value *wf_search_line(const wf_line *line, wf_evaluation *at_step);

/* Of vectors. The first is not a matrix product, which mixed precision would round. */
weft_value *wf_dot(weft_graph *graph, weft_value *a, weft_value *b);
weft_value *wf_exceeds(weft_graph *graph, weft_value *vector, double magnitude);

#endif

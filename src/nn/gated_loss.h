/* Keeps the 0 / 0 of a masked mean out of the backward pass. */
#ifndef WF_NN_GATED_LOSS_H
#define WF_NN_GATED_LOSS_H

#include <weft/graph.h>

/* `loss` again, but while the scalar `weight` is 0, the arithmetic on single numbers that ends it
 * passes back zeros. A factor of 0 is not enough: over a count of 0 it is NaN, which would reach
 * every rank through a collective's backward node, and so cannot be taken out afterwards. */
weft_value *wf_gate_loss(weft_graph *graph, weft_value *loss, weft_value *weight);

#endif

/* Keeps the 0 / 0 of a masked mean out of the backward pass. */
#ifndef WF_DIST_GATED_LOSS_H
#define WF_DIST_GATED_LOSS_H

#include <weft/graph.h>

/* `loss` again, but where the bool scalar `is_closed` holds, the arithmetic on single numbers that
 * ends it passes back zeros. A share of 0 is not enough: divided by a count of 0 it is NaN, and a
 * collective's backward node would hand that to every rank. */
weft_value *wf_gate_loss(weft_graph *graph, weft_value *loss, weft_value *is_closed);

#endif

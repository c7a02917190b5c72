/* Keeps the 0 / 0 of a masked mean out of the backward pass. */
#ifndef WF_NN_GATED_LOSS_H
#define WF_NN_GATED_LOSS_H

#include <weft/graph.h>

/* Builds a value equal to `loss` whose gradient is zero whenever the scalar `weight` is 0.
 *
 * A rank whose batch is empty computes a mean such as sum / count with a count of 0. Multiplying
 * that loss by a weight of 0 does not help, because 0 times the infinite gradient of the division
 * is NaN. The backward node of a collective op would then spread the NaN to every rank. */
weft_value *wf_gate_loss(weft_graph *graph, weft_value *loss, weft_value *weight);

#endif

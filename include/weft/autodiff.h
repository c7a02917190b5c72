/* Reverse-mode differentiation. Gradients are ordinary values of the same graph, so they can be
 * computed with, and differentiated again. These are builders: see weft/graph.h. */
#ifndef WEFT_AUTODIFF_H
#define WEFT_AUTODIFF_H

#include <weft/graph.h>

/* Sets gradients[i] to the gradient of the scalar `loss` with respect to sources.items[i]: zeros
 * if the loss does not depend on it, NULL on failure. Only the nodes that these need are built.
 * An op with no gradient on the way is an error that names it. */
WEFT_API weft_status weft_gradients(weft_graph *graph, weft_value *loss, weft_values sources,
                                    weft_value **gradients);

/* The same for outputs of any shape, given the gradient that arrives at each: `upstream` has one
 * value per output, of its type and shape. */
WEFT_API weft_status weft_gradients_from(weft_graph *graph, weft_values outputs,
                                         weft_values upstream, weft_values sources,
                                         weft_value **gradients);

/* Has the elements of x, but no gradient flows back through it. */
WEFT_API weft_value *weft_stop_gradient(weft_graph *graph, weft_value *x);

#endif

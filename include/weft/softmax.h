/* Softmax along one axis of a float tensor. These are builders: see weft/graph.h.
 *
 * A negative axis counts from the last. An entry of -infinity gets probability 0. A line that holds
 * nothing else, or holds NaN or +infinity, gives NaN. */
#ifndef WEFT_SOFTMAX_H
#define WEFT_SOFTMAX_H

#include <weft/graph.h>

/* exp(x) / sum(exp(x)), with no overflow. */
WEFT_API weft_value *weft_softmax(weft_graph *graph, weft_value *x, int64_t axis);

/* x - log(sum(exp(x))), which stays finite where the softmax rounds to 0. */
WEFT_API weft_value *weft_log_softmax(weft_graph *graph, weft_value *x, int64_t axis);

#endif

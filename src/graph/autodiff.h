/* Differentiation, for callers inside the library. */
#ifndef WF_GRAPH_AUTODIFF_H
#define WF_GRAPH_AUTODIFF_H

#include <weft/autodiff.h>

/* weft_gradients(), but a source that the loss does not depend on gets NULL instead of zeros. */
weft_status wf_reachable_gradients(weft_graph *graph, weft_value *loss, weft_values sources,
                                   weft_value **gradients);

/* weft_jvp(), but it fails with WEFT_ERROR_UNSUPPORTED where a user op's tangent would take a
 * backward pass for each element of its output. */
weft_status wf_quick_jvp(weft_graph *graph, weft_values outputs, weft_values sources,
                         weft_values directions, weft_value **tangents);

#endif

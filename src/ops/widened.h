/* For a function of several steps, which should round to f16 or bf16 only once. */
#ifndef WF_OPS_WIDENED_H
#define WF_OPS_WIDENED_H

#include <weft/elementwise.h>

#include "base/dtype.h"

/* x in f32 if it is f16 or bf16, and otherwise x itself. */
static inline weft_value *wf_widened(weft_graph *graph, weft_value *x) {
    return weft_cast(graph, x, wf_compute_dtype(weft_value_dtype(x)));
}

#endif

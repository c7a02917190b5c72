/* Products in which a factor of zero masks the other, even where that is infinite or NaN. */
#ifndef WF_OPS_MASKING_H
#define WF_OPS_MASKING_H

#include <weft/elementwise.h>

/* x, with 0 for each infinity or NaN that faces a zero of `factor`. Finite elements stay, because
 * they are the gradient of that zero. */
static inline weft_value *wf_masked_by(weft_graph *g, weft_value *x, weft_value *factor) {
    weft_value *counts = weft_not_equal(g, factor, weft_scalar(g, weft_value_dtype(factor), 0));
    return weft_where(g, weft_logical_or(g, counts, weft_isfinite(g, x)), x,
                      weft_scalar(g, weft_value_dtype(x), 0));
}

static inline weft_value *wf_masked_product(weft_graph *g, weft_value *factor, weft_value *x) {
    return weft_mul(g, factor, wf_masked_by(g, x, factor));
}

#endif

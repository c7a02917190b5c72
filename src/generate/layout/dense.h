/* Dense copies, for templates whose kernels do not follow strides. */
#ifndef WF_GENERATE_LAYOUT_DENSE_H
#define WF_GENERATE_LAYOUT_DENSE_H

#include "generate/template.h"

/* Workspace of that shape. */
static inline weft_tensor wf_shaped_workspace(wf_generator *out, weft_dtype dtype,
                                              weft_shape shape) {
    return weft_tensor_view(wf_workspace(out, dtype, wf_count(&shape))->data, dtype, shape, 0);
}

/* x itself if it is dense, a table if it is constant, and otherwise a copy in workspace. */
static inline weft_tensor wf_emit_dense(wf_generator *out, const weft_tensor *x) {
    weft_tensor copy;
    if (wf_is_dense(x))
        return *x;
    if (wf_is_known(out, x, &copy))
        return *wf_table(out, &copy);
    copy = wf_shaped_workspace(out, x->dtype, x->shape);
    wf_emit_copy(out, &copy, x);
    return copy;
}

#endif

/* What slices and splits share. */
#ifndef WF_OPS_LAYOUT_SLICE_H
#define WF_OPS_LAYOUT_SLICE_H

#include "ops/layout/layout.h"

/* Makes an output a view of part of input 0. */
weft_status wf_infer_part(weft_infer_context *context, int output, wf_axis_range taken);

/* slice_backward puts PART where the slice of WHOLE came from, and the scalar FILL elsewhere. */
enum { WF_SLICE_PART, WF_SLICE_WHOLE, WF_SLICE_FILL };

wf_axis_range wf_range_of_slice_backward(const wf_node *node);

#endif

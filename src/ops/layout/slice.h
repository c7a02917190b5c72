/* What slices and splits share. */
#ifndef WF_OPS_LAYOUT_SLICE_H
#define WF_OPS_LAYOUT_SLICE_H

#include "ops/layout/layout.h"

/* Makes an output a view of part of input 0. */
weft_status wf_infer_part(weft_infer_context *context, int output, wf_axis_range taken);

#endif

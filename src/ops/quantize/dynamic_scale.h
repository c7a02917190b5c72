/* "dynamic_scale" takes an f32 tensor, and gives the scale and the u8 zero point whose 256 levels
 * span its elements and 0:
 *
 *     below = max(0, -min(x))    scale      = (below + max(0, max(x))) / 255, or 1 if that is 0
 *                                zero_point = round(below / scale)
 *
 * The CPU reads x once. Any other device runs the decomposition. The op has no gradient. */
#ifndef WF_OPS_QUANTIZE_DYNAMIC_SCALE_H
#define WF_OPS_QUANTIZE_DYNAMIC_SCALE_H

#include "graph/op.h"

enum { WF_DYNAMIC_SCALE, WF_DYNAMIC_ZERO_POINT, WF_DYNAMIC_OUTPUTS };

extern const weft_op wf_dynamic_scale_op;

#endif

/* Reading a few elements of an image, its "taps", for each element of a result. The taps lie along
 * a first axis of their own, so that the kernels' inner loops stay long. They are found for one
 * axis of the image at a time. */
#ifndef WF_ONNX_OPS_TAPS_H
#define WF_ONNX_OPS_TAPS_H

#include "onnx/ops.h"

/* Joins each of the taps so far, [a, ...], with each along the next axis, [b, ...], which gives
 * [a * b, ...]. `so_far` is NULL for the first axis. */
weft_value *wf_onnx_join_taps(weft_graph *g, weft_value *so_far, weft_value *next,
                              weft_value *(*join)(weft_graph *, weft_value *, weft_value *));

/* The elements of x, [batch, channels, ...], as [taps, batch, channels, ...]. `places` are
 * positions within one channel, [taps, batch or 1, 1, ...]. */
weft_value *wf_onnx_read_taps(weft_graph *g, weft_value *x, weft_value *places);

#endif

/* A causal convolution over a stream. With s the ring's rows, oldest first, and then the block x:
 *
 *     y[b, t, o] = bias[o] + sum of s[b, t + k * dilation, c] * weight[o, c, k]
 *
 * over the taps k and the channels c. The ring has (taps - 1) * dilation rows, so the last tap
 * reads x[b, t]. */
#ifndef WF_OPS_STATE_CONV_H
#define WF_OPS_STATE_CONV_H

#include <weft/conv.h>

#include "ops/state/state.h"

/* The inputs of "stream_conv" and of "ring_conv", after the ring, its position and the block. */
enum { WF_STREAM_WEIGHT = WF_RING_BLOCK + 1, WF_STREAM_BIAS, WF_STREAM_INPUTS };

/* weft_conv() with WEFT_PADDING_STREAM. `name`, which may be NULL, is for the delay line. */
weft_value *wf_stream_conv(weft_graph *graph, const char *name, weft_value *x, weft_value *weight,
                           weft_value *bias, const weft_conv_options *options);

/* For the specialize of an f32 "stream_conv" with one group: its result from "ring_conv", or NULL
 * if that is not the faster way. Here x and the result have their channels last. */
weft_value *wf_ring_conv(const weft_rewrite_context *context, weft_value *x, int64_t dilation);

#endif

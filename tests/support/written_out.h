/* Fused ops in primitives, the way exporters write them. */
#ifndef WF_TESTS_WRITTEN_OUT_H
#define WF_TESTS_WRITTEN_OUT_H

#include "support/test.h"

weft_value *written_gelu(weft_graph *g, weft_value *x, bool with_tanh);

/* A LayerNorm if `centred`, or else an RMSNorm; with no scale or bias. */
weft_value *written_norm(weft_graph *g, weft_value *x, bool centred, double epsilon);

/* With a scale of a half. `mask` may be NULL. */
weft_value *written_attention(weft_graph *g, weft_value *query, weft_value *key, weft_value *value,
                              weft_value *mask);

#endif

/* The limits on tensors and graphs that docs/limits.md states. WEFT_MAX_RANK is public. Each is far
 * above what models need, and low enough that no sum or product of counts overflows. */
#ifndef WF_BASE_LIMITS_H
#define WF_BASE_LIMITS_H

#include <stdint.h>

/* No tensor or allocation is larger, so sums of a few sizes cannot overflow. In any type, a tensor
 * has at most as many elements as f64 would allow: 2^45. */
#define WF_MAX_BYTES (INT64_C(1) << 48)

enum {
    WF_MAX_NAME_BYTES = 4096, /* with its scopes */
    WF_MAX_SCOPE_DEPTH = 256, /* also of weft_sharing_begin() */
    /* Of one graph. Every node has a value, so this bounds the nodes too. */
    WF_MAX_VALUES = 1 << 26,
    WF_MAX_INPUTS = 1 << 20, /* of one node; also the parts of a split */
    WF_MAX_OUTPUTS = 8,      /* of one node */
    WF_MAX_REWRITE_DEPTH = 64,
    WF_MAX_LOOP_DEPTH = 32, /* of loops and branches together */
    WF_MAX_LOOP_CARRIES = 1024,
    WF_MAX_RECURRENT_LAYERS = 4096
};

#endif

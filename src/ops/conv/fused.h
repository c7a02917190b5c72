/* What every device needs to know of "fused_conv": y = activation(conv(...) + addend). */
#ifndef WF_OPS_CONV_FUSED_H
#define WF_OPS_CONV_FUSED_H

#include "ops/conv/conv.h"
#include "ops/elementwise/chain.h"

/* Its inputs are those of "conv", and an optional dense addend of the result's shape. */
enum { WF_CONV_ADDEND = WF_CONV_INPUTS, WF_FUSED_CONV_INPUTS };

/* The activation is a clamp, or else any function of one operand. */
typedef struct wf_fused_conv_attributes {
    wf_conv_attributes conv;
    double low, high;
    int64_t function; /* or WF_NO_FUNCTION */
    double alpha, beta;
} wf_fused_conv_attributes;

#endif

/* The inner loops of quantisation, compiled once for each instruction set. */
#ifndef WF_OPS_QUANTIZE_SIMD_H
#define WF_OPS_QUANTIZE_SIMD_H

#include "cpu/cpu.h"
#include "cpu/scalar.h"

enum { WF_QUANTIZE_GRAIN = 16384 }; /* the elements that are worth a thread */

/* `count` contiguous elements. They share one scale and zero point, or each has its own. */
typedef struct wf_scaled_run {
    void *to;
    const void *from;
    const float *scales;
    const uint8_t *zero_points; /* the bytes of i8 or u8 */
    int64_t count;
    int32_t least; /* value of the integers' type */
    bool shares_scale;
} wf_scaled_run;

/* How far some floats reach on each side of 0. These are the bits of two magnitudes, which have the
 * same order as integers, with NaN the greatest. */
typedef struct wf_reach {
    uint32_t below, above;
} wf_reach;

typedef struct wf_quantize_kernels {
    void (*quantize)(const wf_scaled_run *run);
    void (*dequantize)(const wf_scaled_run *run);
    wf_reach (*reach)(const float *x, int64_t count);
} wf_quantize_kernels;

WF_DECLARE_TYPED_KERNELS(wf_quantize_kernels, wf_quantize_kernels);

#endif

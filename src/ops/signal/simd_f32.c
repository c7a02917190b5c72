/* The kernels of simd_kernels.h in f32. */
#include <stdint.h>

typedef float real;
typedef int32_t real_bits;

#include "ops/signal/simd_kernels.h"

const wf_fft_kernels WF_FOR_THIS_ISA(wf_fft_f32_kernels) = {transform_lines, weigh_rows};

/* The kernels of simd_kernels.h in f64. */
#include <stdint.h>

typedef double real;
typedef int64_t real_bits;

#include "ops/signal/simd_kernels.h"

const wf_fft_kernels WF_FOR_THIS_ISA(wf_fft_f64_kernels) = {transform_lines, weigh_rows};

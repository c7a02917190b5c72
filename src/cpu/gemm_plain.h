/* Matrix products of f64, i32 and i64, with no vector kernels. */
#ifndef WF_CPU_GEMM_PLAIN_H
#define WF_CPU_GEMM_PLAIN_H

#include "cpu/gemm.h"

void wf_multiply_plainly(const wf_product *product, wf_block block);

#endif

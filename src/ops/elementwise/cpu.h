/* Elementwise functions over tensors, and over blocks of floats for kernels that fuse them. */
#ifndef WF_OPS_ELEMENTWISE_CPU_H
#define WF_OPS_ELEMENTWISE_CPU_H

#include "cpu/cpu.h"
#include "ops/elementwise/chain.h"

/* `result` is dense. The operands may be strided, and broadcast to its shape. It may be the very
 * memory of an operand that has its type and layout. Types convert as in weft_tensor_copy(). */
void wf_cpu_elementwise(const wf_cpu *cpu, const wf_formula *formula, const weft_tensor *result,
                        const weft_tensor *const operands[]);

/* Likewise for a chain, with f32 or f64 throughout. It gives the bits of its functions run one by
 * one. */
void wf_cpu_chain(const wf_cpu *cpu, const wf_chain *chain, const weft_tensor *result,
                  const weft_tensor *const inputs[]);

/* The row-major position of the first zero among integers, or -1. */
int64_t wf_cpu_find_zero(const weft_tensor *integers);

/* One function over `count` contiguous floats, on the calling thread and with no scratch. It gives
 * the same bits as wf_cpu_elementwise(). `result` may be an operand; operands that the function
 * does not have are NULL. True and false are 1 and 0. Not for the functions of bits. */
void wf_cpu_apply_block(const wf_cpu *cpu, const wf_formula *formula, float *result, const float *a,
                        const float *b, const float *c, int64_t count);

/* The same for elements of `dtype`, which is f32 or f64. */
void wf_cpu_apply_block_as(const wf_cpu *cpu, weft_dtype dtype, const wf_formula *formula,
                           void *result, const void *a, const void *b, const void *c,
                           int64_t count);

#endif

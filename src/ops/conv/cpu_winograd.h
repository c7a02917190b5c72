/* The functions of ops/conv/cpu.h, for a convolution whose `winograd` is set. */
#ifndef WF_OPS_CONV_CPU_WINOGRAD_H
#define WF_OPS_CONV_CPU_WINOGRAD_H

#include "ops/conv/cpu.h"

int64_t wf_winograd_packed_count(const wf_conv *conv, wf_conv_pass pass);
void wf_winograd_pack(const wf_cpu *cpu, const wf_conv *conv, wf_conv_pass pass, float *packed,
                      const float *weight);
size_t wf_winograd_workspace_bytes(const wf_conv *conv, wf_conv_pass pass);
void wf_winograd(const wf_cpu *cpu, const wf_conv *conv, wf_conv_pass pass,
                 const wf_conv_operands *operands, void *workspace);
void wf_winograd_weights(const wf_cpu *cpu, const wf_conv *conv, float *weight, const float *x,
                         const float *y, void *workspace);

#endif

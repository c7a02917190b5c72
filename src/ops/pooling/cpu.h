/* Pooling of dense channels-last tensors of any float type. */
#ifndef WF_OPS_POOLING_CPU_H
#define WF_OPS_POOLING_CPU_H

#include "cpu/cpu.h"
#include "ops/pooling/pooling.h"

void wf_cpu_pooling(const wf_cpu *cpu, const wf_pooling *job);

#endif

/* Copying between layouts. */
#ifndef WF_CPU_COPY_H
#define WF_CPU_COPY_H

#include <weft/tensor.h>

#include "cpu/cpu.h"

/* The tensors have one dtype and do not overlap, unless they are the same view. Both may be
 * strided, and `from` may broadcast to the shape of `to`. */
void wf_cpu_copy(const wf_cpu *cpu, const weft_tensor *to, const weft_tensor *from);

#endif

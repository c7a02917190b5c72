/* Copying between layouts. */
#ifndef WF_CPU_COPY_H
#define WF_CPU_COPY_H

#include <string.h>

#include <weft/tensor.h>

#include "cpu/cpu.h"

/* The tensors have one dtype and do not overlap, unless they are the same view. Both may be
 * strided, and `from` may broadcast to the shape of `to`. */
void wf_cpu_copy(const wf_cpu *cpu, const weft_tensor *to, const weft_tensor *from);

/* memcpy, with no call for the short rows of a skinny tensor. It moves the first and the last few
 * bytes, which may overlap. */
WF_ALWAYS_INLINE void wf_copy_bytes(char *to, const char *from, size_t bytes) {
    if (bytes > 32 || bytes < 4) {
        memcpy(to, from, bytes);
    } else if (bytes >= 16) {
        memcpy(to, from, 16);
        memcpy(to + bytes - 16, from + bytes - 16, 16);
    } else if (bytes >= 8) {
        memcpy(to, from, 8);
        memcpy(to + bytes - 8, from + bytes - 8, 8);
    } else {
        memcpy(to, from, 4);
        memcpy(to + bytes - 4, from + bytes - 4, 4);
    }
}

#endif

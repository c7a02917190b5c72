/* The CPU as a device: one stream, on which every kernel finishes before it returns. */
#ifndef WF_EXEC_CPU_DEVICE_H
#define WF_EXEC_CPU_DEVICE_H

#include "exec/device.h"

extern const wf_primitives wf_cpu_primitives;

/* Borrows the allocator. */
wf_device *wf_open_cpu(const weft_allocator *allocator);

#endif

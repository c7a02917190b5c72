/* Pooling of dense channels-last tensors of any float type. */
#ifndef WF_OPS_POOLING_CPU_H
#define WF_OPS_POOLING_CPU_H

#include "cpu/cpu.h"
#include "ops/pooling/pooling.h"

/* x is [batch, rows.input, columns.input, channels], and y and the choices are [batch, rows.output,
 * columns.output, channels]. For each channel:
 *
 *     MAX, AVERAGE   y[window] = the maximum or the mean of x over the window's taps
 *     PICK           y[window] = x[the chosen tap]
 *     ROUTE          x[pixel]  = the sum of y over the windows that chose the pixel
 *     SPREAD         x[pixel]  = the sum of y / divisor over the windows that cover the pixel
 *
 * PICK and ROUTE require the choices. */
void wf_cpu_pooling(const wf_cpu *cpu, const wf_pooling *job);

#endif

/* How the CPU follows a routine's instructions. */
#ifndef WF_OPS_ROUTINE_CPU_H
#define WF_OPS_ROUTINE_CPU_H

#include "cpu/cpu.h"
#include "ops/routine/instructions.h"

WF_ALWAYS_INLINE float *wf_address_of(wf_starts windows, const wf_operand *operand) {
    return (float *)windows[operand->window] + operand->offset;
}

typedef struct wf_routine_kernels {
    int lanes, panel_width;
    /* Takes one instruction, or `count` of which all but the last keep their sums. Writes them with
     * their kernels, perhaps cut into several that each do some columns, and returns how many that
     * makes. With NULL it only counts. */
    int (*assign_kernels)(const wf_instruction *first, int count, wf_instruction *assigned);
    /* Makes the trips for one block. With `rows` 0, each instruction keeps its own. */
    void (*run_block)(const wf_routine *routine, const wf_trips *trips, int64_t first_row,
                      int64_t rows, float *scratch);
} wf_routine_kernels;

WF_DECLARE_KERNELS(wf_routine_kernels, wf_routine_kernels);

extern const wf_routine_functions wf_cpu_routines;

#endif

/* The plan option `profile`: how long each step took in the last runs. */
#ifndef WF_EXEC_PROFILE_H
#define WF_EXEC_PROFILE_H

#include "exec/program.h"

enum { WF_PROFILED_RUNS = 63 };

/* In nanoseconds. */
typedef struct wf_timing {
    int64_t durations[WF_PROFILED_RUNS]; /* a ring */
    int64_t runs;
    int64_t last_start;
    int64_t calls; /* in the last run. A step in a loop has one duration for all its calls */
} wf_timing;

/* Notes that a run starts, and that a step, begun at `start`, has just ended. */
void wf_note_run(wf_program *program);
void wf_note_time(const wf_program *program, int32_t step, int64_t start);

/* What one call of a step must read and write: each input and output once. A broadcast counts as
 * what it repeats, and a variable that is updated counts twice. */
double wf_least_bytes(const weft_compute_context *context);

#endif

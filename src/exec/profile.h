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
} wf_timing;

/* Notes that a step, begun at `start`, has just ended. */
void wf_note_time(wf_timing *timing, int64_t start);

#endif

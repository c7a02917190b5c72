/* A progress line: redrawn in place on a terminal, and a plain line now and then elsewhere. */
#ifndef EXAMPLES_PROGRESS_H
#define EXAMPLES_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct progress {
    int64_t first_step, step, total_steps, samples;
    double started, shown;
    double loss_sum; /* since the line was last shown */
    int64_t loss_count;
    bool on_terminal;
} progress;

double seconds_now(void);

progress progress_begin(int64_t first_step, int64_t total_steps);
void progress_step(progress *bar, double loss, int64_t samples);

/* Ends the line, so that something else can be printed. */
void progress_break(const progress *bar);

#endif

#include "progress.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { PLAIN_LINES = 10, BAR_WIDTH = 16 };

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

progress progress_begin(int64_t first_step, int64_t total_steps) {
    const double now = seconds_now();
    /* Open MPI gives a rank a terminal, wherever the output then goes. */
    const bool on_terminal = isatty(STDOUT_FILENO) && !getenv("OMPI_COMM_WORLD_SIZE");
    return (progress){first_step,     first_step,   total_steps,
                      .started = now, .shown = now, .on_terminal = on_terminal};
}

static bool is_due(const progress *bar, double now) {
    if (bar->on_terminal)
        return now - bar->shown > 0.1 || bar->step == bar->total_steps;
    return bar->step * PLAIN_LINES / bar->total_steps >
           (bar->step - 1) * PLAIN_LINES / bar->total_steps;
}

void progress_step(progress *bar, double loss, int64_t samples) {
    const double now = seconds_now(), elapsed = now - bar->started;
    bar->step++;
    bar->samples += samples;
    bar->loss_sum += loss;
    bar->loss_count++;
    if (!is_due(bar, now))
        return;
    const double steps_left = (double)(bar->total_steps - bar->step);
    if (bar->on_terminal)
        printf("\r[%-*.*s] ", BAR_WIDTH, (int)(bar->step * BAR_WIDTH / bar->total_steps),
               "################");
    printf("step %" PRId64 "/%" PRId64 "  loss %.4f  %.0f samples/s  %.1f s left%s", bar->step,
           bar->total_steps, bar->loss_sum / (double)bar->loss_count,
           (double)bar->samples / elapsed,
           elapsed * steps_left / (double)(bar->step - bar->first_step),
           bar->on_terminal ? "\033[K" : "\n");
    (void)fflush(stdout);
    bar->shown = now;
    bar->loss_sum = 0;
    bar->loss_count = 0;
}

void progress_break(const progress *bar) {
    if (bar->on_terminal)
        printf("\n");
}

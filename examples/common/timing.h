/* Timing a step, and reporting it. */
#ifndef EXAMPLES_TIMING_H
#define EXAMPLES_TIMING_H

#include <stdio.h>

#include <weft/executor.h>

/* Repeats `step` for about that long, after a few to warm up. Negative if one fails. */
double median_seconds(weft_status (*step)(void *context, int64_t index), void *context,
                      double seconds);

/* One line of JSON. */
void print_timing(const weft_executor *executor, const char *workload, double seconds_per_step);

/* Prints a plan's profile if `as_table` is set, and writes its trace unless the path is NULL.
 * Returns false, having said why, on failure. */
bool report_profile(weft_plan *plan, bool as_table, const char *trace_path);

#endif

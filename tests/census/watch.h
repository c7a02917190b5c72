/* Calling two functions around each kernel of one step of a workload. */
#ifndef WF_TESTS_CENSUS_WATCH_H
#define WF_TESTS_CENSUS_WATCH_H

#include "bench/workload.h"
#include "exec/profile.h"

/* `step` is an index into the program's steps. `least_bytes` is what the kernel must move. */
typedef struct watcher {
    weft_status (*before)(int32_t step, void *stream);
    weft_status (*after)(int32_t step, void *stream, int64_t least_bytes);
} watcher;

/* Sets up a workload of weft-bench without CUDA graphs, whose replay would call no launcher.
 * `precision` is bf16, f16, tf32 or NULL. Returns false with the last error set. */
bool set_up_watched(workload *w, const char *name, const char *precision, const char *device);
void tear_down_watched(workload *w);

/* Takes one step of a workload that has taken one already. */
weft_status take_watched_step(workload *w, watcher functions);

#endif

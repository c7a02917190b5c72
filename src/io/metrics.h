/* A log of metrics as its writers see it. */
#ifndef WF_IO_METRICS_H
#define WF_IO_METRICS_H

#include <weft/metrics.h>

#include "base/memory.h"

typedef struct wf_point {
    int64_t step;
    double number;
} wf_point;

typedef struct wf_series {
    char *name;
    WF_LIST(wf_point) points; /* at least one, in order of step */
} wf_series;

struct weft_metrics {
    weft_allocator allocator;
    WF_LIST(wf_series) series;
};

#endif

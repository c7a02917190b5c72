/* A log of metrics as its writers see it. */
#ifndef WF_DATA_METRICS_H
#define WF_DATA_METRICS_H

#include <weft/metrics.h>

#include "base/memory.h"
#include "base/name_map.h"

typedef struct wf_point {
    int64_t step;
    double number;
} wf_point;

typedef struct wf_series {
    const char *name;
    WF_LIST(wf_point) points; /* at least one, in order of step */
} wf_series;

struct weft_metrics {
    weft_allocator allocator;
    wf_region region;            /* the series and their names */
    WF_LIST(wf_series *) series; /* oldest first */
    wf_name_map series_by_name;
};

#endif

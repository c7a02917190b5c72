#include "data/metrics.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/options.h"
#include "base/text.h"
#include "io/file.h"
#include "platform/c_locale.h"

weft_metrics *weft_metrics_new(const weft_metrics_options *options) {
    weft_metrics_options chosen = WEFT_METRICS_DEFAULTS;
    weft_allocator allocator;
    if (WF_READ_OPTIONS(&chosen, options) ||
        wf_choose_allocator(&allocator, chosen.allocator, NULL))
        return NULL;
    weft_metrics *metrics = wf_allocate(&allocator, sizeof *metrics);
    if (metrics)
        *metrics =
            (weft_metrics){.allocator = allocator, .region = {.allocator = &metrics->allocator}};
    return metrics;
}

void weft_metrics_free(weft_metrics *metrics) {
    if (!metrics)
        return;
    const weft_allocator allocator = metrics->allocator;
    for (size_t i = 0; i < metrics->series.count; i++)
        wf_release(&allocator, metrics->series.items[i]->points.items);
    wf_release(&allocator, metrics->series.items);
    wf_name_map_release(&metrics->series_by_name, &allocator);
    wf_region_release(&metrics->region);
    wf_release(&allocator, metrics);
}

static weft_status add_series(weft_metrics *metrics, const char *name, wf_point first) {
    for (const char *at = name; *at; at++)
        if ((unsigned char)*at < ' ')
            return wf_fail(WEFT_ERROR_ARGUMENT, "a metric's name has a control character");
    const weft_allocator *allocator = &metrics->allocator;
    wf_series *series = wf_region_allocate(&metrics->region, 1, sizeof *series);
    if (!series)
        return WEFT_ERROR_MEMORY;
    series->name = wf_region_format(&metrics->region, "%s", name);
    const size_t earlier = metrics->series.count;
    if (!series->name || WF_APPEND(allocator, &series->points, first) ||
        WF_APPEND(allocator, &metrics->series, series) ||
        wf_name_map_put(&metrics->series_by_name, allocator, series->name, series)) {
        wf_release(allocator, series->points.items);
        metrics->series.count = earlier;
        return WEFT_ERROR_MEMORY;
    }
    return WEFT_OK;
}

weft_status weft_metrics_add(weft_metrics *metrics, const char *name, int64_t step, double number) {
    if (!metrics)
        return wf_fail_null("log of metrics");
    WF_TRY(wf_check_name(name));
    const wf_point point = {step, number};
    wf_series *series = wf_name_map_get(&metrics->series_by_name, name);
    if (!series)
        return add_series(metrics, name, point);
    const int64_t last = series->points.items[series->points.count - 1].step;
    if (step <= last)
        return wf_fail(WEFT_ERROR_ARGUMENT, "step %" PRId64 " of \"%s\" is not after %" PRId64,
                       step, name, last);
    return WF_APPEND(&metrics->allocator, &series->points, point);
}

static void write_csv_name(wf_sink *sink, const char *name) {
    wf_sink_print(sink, ",\"%s", strchr("=+-@", name[strspn(name, " ")]) ? "'" : "");
    for (; *name; name++)
        wf_sink_write(sink, *name == '"' ? "\"\"" : name, *name == '"' ? 2 : 1);
    wf_sink_print(sink, "\"");
}

static const wf_point *point_at(const wf_series *series, size_t index) {
    return index < series->points.count ? &series->points.items[index] : NULL;
}

/* Writes the row of the earliest step that any series has left. False if none has. */
static bool write_csv_row(wf_sink *sink, const weft_metrics *metrics, size_t *written) {
    const wf_point *earliest = NULL;
    for (size_t i = 0; i < metrics->series.count; i++) {
        const wf_point *next = point_at(metrics->series.items[i], written[i]);
        if (next && (!earliest || next->step < earliest->step))
            earliest = next;
    }
    if (!earliest)
        return false;
    wf_sink_print(sink, "%" PRId64, earliest->step);
    for (size_t i = 0; i < metrics->series.count; i++) {
        const wf_point *next = point_at(metrics->series.items[i], written[i]);
        const bool is_here = next && next->step == earliest->step;
        if (is_here) /* never "-nan", which readers of CSV take for text */
            wf_sink_print(sink, ",%.9g", isnan(next->number) ? NAN : next->number);
        else
            wf_sink_print(sink, ",");
        written[i] += is_here;
    }
    return wf_sink_print(sink, "\n") == WEFT_OK;
}

weft_status weft_metrics_write_csv(const weft_metrics *metrics, const char *path) {
    if (!metrics)
        return wf_fail_null("log of metrics");
    size_t *written =
        wf_allocate_zeroed(&metrics->allocator, metrics->series.count, sizeof *written);
    void *host_locale = written ? wf_enter_c_locale() : NULL;
    if (!host_locale) {
        wf_release(&metrics->allocator, written);
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory for writing metrics");
    }
    wf_sink sink;
    wf_sink_open(&sink, path);
    wf_sink_print(&sink, "step");
    for (size_t i = 0; i < metrics->series.count; i++)
        write_csv_name(&sink, metrics->series.items[i]->name);
    wf_sink_print(&sink, "\n");
    while (write_csv_row(&sink, metrics, written))
        continue;
    wf_leave_c_locale(host_locale);
    wf_release(&metrics->allocator, written);
    return wf_sink_finish(&sink, WEFT_OK) ? wf_fail_within("%s", sink.name) : WEFT_OK;
}

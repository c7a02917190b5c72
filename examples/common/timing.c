#include "timing.h"

#include <stdlib.h>

#include "progress.h"

enum { WARM_UP_STEPS = 5, FEWEST_STEPS = 10, MOST_STEPS = 1 << 22 };

static int ascending(const void *first, const void *second) {
    const float a = *(const float *)first, b = *(const float *)second;
    return (a > b) - (a < b);
}

double median_seconds(weft_status (*step)(void *context, int64_t index), void *context,
                      double seconds) {
    static float times[MOST_STEPS];
    for (int i = 0; i < WARM_UP_STEPS; i++)
        if (step(context, i))
            return -1;
    size_t count = 0;
    double now = seconds_now();
    const double deadline = now + seconds;
    while (count < FEWEST_STEPS || (now < deadline && count < MOST_STEPS)) {
        const double start = now;
        if (step(context, WARM_UP_STEPS + (int64_t)count))
            return -1;
        now = seconds_now();
        times[count++] = (float)(now - start);
    }
    qsort(times, count, sizeof *times, ascending);
    return (times[count / 2] + times[(count - 1) / 2]) / 2;
}

static bool write_profile(weft_plan *plan, int64_t (*describe)(weft_plan *, char *, size_t),
                          FILE *file) {
    const int64_t length = describe(plan, NULL, 0);
    char *text = length < 0 ? NULL : malloc((size_t)length + 1);
    const bool written =
        text && describe(plan, text, (size_t)length + 1) >= 0 && fputs(text, file) >= 0;
    free(text);
    return written;
}

bool report_profile(weft_plan *plan, bool as_table, const char *trace_path) {
    if (as_table && !write_profile(plan, weft_profile_table, stdout)) {
        perror("cannot write the profile");
        return false;
    }
    weft_report report = WEFT_REPORT_DEFAULTS;
    if (as_table && weft_plan_report(plan, &report) == WEFT_OK)
        printf("\narena: %.2f MB\n", (double)report.arena_bytes / 1e6);
    if (!trace_path)
        return true;
    FILE *file = fopen(trace_path, "wb");
    const bool written = file && write_profile(plan, weft_profile_trace, file);
    if (file && fclose(file) == 0 && written)
        return true;
    perror(trace_path);
    return false;
}

void print_timing(const weft_executor *executor, const char *workload, double seconds_per_step) {
    const bool on_cpu = weft_executor_device(executor).kind == WEFT_DEVICE_CPU;
    printf("{\"peer\": \"weft %s %s\", \"workload\": \"", weft_version(),
           on_cpu ? weft_executor_isa(executor) : "cuda");
    for (const unsigned char *c = (const unsigned char *)workload; *c; c++)
        printf(*c < ' ' || *c == '"' || *c == '\\' ? "\\u%04x" : "%c", *c);
    printf("\", \"threads\": %d, \"ms_per_step\": %.6f}\n", weft_executor_threads(executor),
           1e3 * seconds_per_step);
}

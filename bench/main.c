/* Times one workload, and prints the median step as a line of JSON. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/flags.h"
#include "common/progress.h"
#include "workload.h"

enum { WARM_UP_STEPS = 5, FEWEST_STEPS = 10, MOST_STEPS = 1 << 22 };

static int ascending(const void *first, const void *second) {
    const float a = *(const float *)first, b = *(const float *)second;
    return (a > b) - (a < b);
}

/* Negative after a failure. */
static double median_seconds(workload *w, double seconds) {
    static float times[MOST_STEPS];
    for (int i = 0; i < WARM_UP_STEPS; i++)
        if (w->step(w, i))
            return -1;
    size_t count = 0;
    double now = seconds_now();
    const double deadline = now + seconds;
    while (count < FEWEST_STEPS || (now < deadline && count < MOST_STEPS)) {
        const double start = now;
        if (w->step(w, WARM_UP_STEPS + (int64_t)count))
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

static int report_profile(weft_plan *plan, bool as_table, const char *trace_path) {
    if (as_table && !write_profile(plan, weft_profile_table, stdout)) {
        perror("cannot write the profile");
        return 1;
    }
    weft_report report = WEFT_REPORT_DEFAULTS;
    if (as_table && weft_plan_report(plan, &report) == WEFT_OK)
        printf("\narena: %.2f MB\n", (double)report.arena_bytes / 1e6);
    if (!trace_path)
        return 0;
    FILE *file = fopen(trace_path, "w");
    const bool written = file && write_profile(plan, weft_profile_trace, file);
    if (file && fclose(file) == 0 && written)
        return 0;
    perror(trace_path);
    return 1;
}

static int measure(workload *w, const char *name, double seconds) {
    if (w->executor && !set_up_training(w, name) && !set_up_norm(w, name)) {
        (void)fprintf(stderr, "there is no workload \"%s\"; see --help\n", name);
        return 2;
    }
    const double median = w->plan ? median_seconds(w, seconds) : -1;
    if (median < 0) {
        (void)fprintf(stderr, "%s\n", weft_last_error());
        return 1;
    }
    printf("{\"peer\": \"weft %s %s\", \"workload\": \"%s\", \"threads\": %d, "
           "\"ms_per_step\": %.6f}\n",
           weft_version(),
           weft_executor_device(w->executor).kind == WEFT_DEVICE_CPU
               ? weft_executor_isa(w->executor)
               : "cuda",
           name, weft_executor_threads(w->executor), 1e3 * median);
    return 0;
}

/* Exits if there is none. */
static weft_dtype half_type_named(const char *name) {
    if (strcmp(name, "bf16") != 0 && strcmp(name, "f16") != 0) {
        (void)fprintf(stderr, "--precision is bf16 or f16, not \"%s\"\n", name);
        exit(2);
    }
    return name[0] == 'b' ? WEFT_BF16 : WEFT_F16;
}

int main(int argc, char **argv) {
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    double seconds = 2;
    bool profile = false, recompute = false;
    const char *trace = NULL, *precision = NULL;
    const bool named = argc > 1 && argv[1][0] != '-';
    const char *name = named ? argv[1] : "";
    if (named)
        argv[1] = argv[0];
    parse_flags(
        argc - named, argv + named,
        "The first argument is the workload: tiny, mlp, cnn, gpt, or a norm such as\n"
        "layernorm-4096x768 or batchnorm-64x32x14x14-bf16-last.",
        (flag[]){{"threads", "0 is one per CPU", .count = &options.threads},
                 {"seconds", "how long to measure", .number = &seconds},
                 {"device", "cpu, cuda:N or auto", .text = &options.device},
                 {"precision", "mixed precision: bf16 or f16", .text = &precision},
                 {"recompute", "repeat forward nodes to save memory", .present = &recompute},
                 {"profile", "also print the time of each node and op", .present = &profile},
                 {"trace", "a file for the last step as a Chrome trace", .text = &trace},
                 {0}});
    const weft_dtype half = precision ? half_type_named(precision) : WEFT_NO_DTYPE;
    workload w = {.g = weft_graph_new(), .plan_options = WEFT_PLAN_DEFAULTS};
    w.plan_options.profile = profile || trace;
    w.plan_options.recompute = recompute;
    if (half)
        weft_mixed_precision(w.g, half);
    w.executor = weft_executor_new(w.g, &options);
    int code = measure(&w, name, seconds);
    if (code == 0)
        code = report_profile(w.plan, profile, trace);
    weft_executor_free(w.executor);
    weft_graph_free(w.g);
    for (int i = 0; i < w.array_count; i++)
        weft_array_free(w.arrays[i]);
    return code;
}

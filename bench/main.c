/* Times one workload, and prints the median step as a line of JSON. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/flags.h"
#include "common/timing.h"
#include "workload.h"

static weft_status take_step(void *context, int64_t index) {
    workload *w = context;
    return w->step(w, index);
}

static int measure(workload *w, const char *name, double seconds) {
    if (w->executor && !set_up_training(w, name) && !set_up_norm(w, name)) {
        (void)fprintf(stderr, "there is no workload \"%s\"; see --help\n", name);
        return 2;
    }
    const double median = w->plan ? median_seconds(take_step, w, seconds) : -1;
    if (median < 0) {
        (void)fprintf(stderr, "%s\n", weft_last_error());
        return 1;
    }
    print_timing(w->executor, name, median);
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
    if (code == 0 && !report_profile(w.plan, profile, trace))
        code = 1;
    weft_executor_free(w.executor);
    weft_graph_free(w.g);
    for (int i = 0; i < w.array_count; i++)
        weft_array_free(w.arrays[i]);
    return code;
}

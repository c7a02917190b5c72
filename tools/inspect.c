/* `weft inspect` and `weft devices` */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "command.h"

static void print_ports(const char *title, weft_values values, const char *const *names) {
    printf("%s\n", title);
    for (size_t i = 0; i < values.count; i++) {
        const weft_shape shape = weft_value_shape(values.items[i]);
        printf("  ");
        print_text(stdout, names[i]);
        printf("  %s [", weft_dtype_name(weft_value_dtype(values.items[i])));
        for (int64_t axis = 0; axis < shape.rank; axis++) {
            const char *name = weft_value_dimension_name(values.items[i], axis);
            printf("%s", axis ? ", " : "");
            if (shape.dims[axis] == WEFT_ANY)
                print_text(stdout, *name ? name : "?");
            else
                printf("%" PRId64, shape.dims[axis]);
        }
        printf("]\n");
    }
}

/* What `describe` writes, for the caller to free. NULL, with a message, on failure. */
static char *text_of(const weft_graph *graph,
                     int64_t (*describe)(const weft_graph *, char *, size_t)) {
    const int64_t length = describe(graph, NULL, 0);
    char *text = check(length >= 0) ? allocate((size_t)length + 1, 1) : NULL;
    if (text)
        describe(graph, text, (size_t)length + 1);
    return text;
}

static bool print_parameters(const weft_graph *graph) {
    char *text = text_of(graph, weft_graph_summary);
    if (!text)
        return false;
    printf("\n");
    print_text(stdout, text);
    free(text);
    return true;
}

static void print_what_trains(const session *s) {
    const weft_values variables = weft_graph_variables(s->graph);
    size_t trained = 0;
    for (size_t i = 0; i < variables.count; i++)
        trained += weft_value_role(variables.items[i]) == WEFT_PARAMETER;
    printf("\nTraining will change %zu of these: all that are not marked as buffers.\n", trained);
    if (!s->warnings)
        return;
    printf("An ONNX file does not say what its author trained: see --trained, --frozen,\n"
           "--separate and --tie in weft inspect --help.\n");
    print_text(stdout, s->warnings);
}

static bool write_dot(const weft_graph *graph, const char *path) {
    char *text = text_of(graph, weft_graph_to_dot);
    if (!text)
        return false;
    FILE *file = strcmp(path, "-") == 0 ? stdout : fopen(path, "wb");
    bool written = file && fputs(text, file) >= 0;
    if (file && file != stdout)
        written = fclose(file) == 0 && written;
    if (!written)
        refuse("%s: %s", path, strerror(errno));
    free(text);
    return written;
}

/* If a shape depends on computed data, only a run can tell how large the plan is. */
static weft_status get_report(const arguments *given, weft_plan *plan, weft_report *report) {
    const weft_status status = weft_plan_report(plan, report);
    if (status != WEFT_ERROR_STATE || !given->inputs.count)
        return status;
    return weft_run(plan) ? weft_last_status() : weft_plan_report(plan, report);
}

static bool print_memory_plan(const arguments *given, const session *s) {
    weft_value *loss;
    weft_plan *plan = check_dimensions(given, s) ? compile_step(given, s, &loss) : NULL;
    if (!plan)
        return false;
    weft_report report = WEFT_REPORT_DEFAULTS;
    bool guessed = false;
    if (feed_shapes(given, s, plan, &guessed) || get_report(given, plan, &report)) {
        if (given->inputs.count)
            return check(false);
        printf("\nA memory plan needs --inputs: ");
        print_text(stdout, weft_last_error());
        printf("\n");
        return true;
    }
    printf("\nMemory plan for %s", loss ? "an AdamW step" : "inference");
    if (guessed)
        printf(", with each dynamic dimension as %" PRId64, given->batch);
    printf("\n  variables      %12" PRIu64 " bytes\n", report.variable_bytes);
    printf("  feeds          %12" PRIu64 " bytes\n", report.feed_bytes);
    printf("  arena          %12" PRIu64 " bytes\n", report.arena_bytes);
    printf("    at the least %12" PRIu64 " bytes\n", report.peak_live_bytes);
    printf("    with no reuse%12" PRIu64 " bytes\n", report.unshared_bytes);
    printf("  scratch        %12" PRIu64 " bytes\n", report.scratch_bytes);
    printf("  in all         %12" PRIu64 " bytes\n", report.host_bytes + report.device_bytes);
    printf("  kernel calls   %12" PRIu64 "\n", report.steps);
    return true;
}

bool inspect_model(const arguments *given, session *s) {
    if (given->dot && !write_dot(s->graph, given->dot))
        return false;
    if (given->dot && strcmp(given->dot, "-") == 0)
        return true;
    print_ports("Inputs", s->model.inputs, s->model.input_names);
    print_ports("Outputs", s->model.outputs, s->model.output_names);
    if (!print_parameters(s->graph))
        return false;
    print_what_trains(s);
    return read_inputs(given, s) && print_memory_plan(given, s);
}

bool list_devices(void) {
    weft_graph *graph = weft_graph_new();
    weft_executor *executor = weft_executor_new(graph, NULL);
    const bool has_cpu = check(executor);
    if (has_cpu)
        printf("cpu     %s, %d threads\n", weft_executor_isa(executor),
               weft_executor_threads(executor));
    for (int index = 0; executor; index++) {
        char name[32];
        (void)snprintf(name, sizeof name, "cuda:%d", index);
        weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
        options.device = name;
        weft_executor_free(executor);
        executor = weft_executor_new(graph, &options);
        if (executor)
            printf("%s  ready\n", name);
        else if (index == 0)
            printf("cuda    unavailable: %s\n", weft_last_error());
    }
    weft_graph_free(graph);
    return has_cpu;
}

/* The workload takes one step to set itself up, and a second that is counted. For that one, each
 * kernel's launcher is wrapped in a function that has the simulator count into the kernel's row. */
#include "census/census.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench/workload.h"
#include "exec/profile.h"
#include "graph/node.h"

typedef struct row {
    wf_kernel kernel; /* as the device chose it */
    wf_sim_census counts;
    int64_t least_bytes;
} row;

/* The wrappers have no argument to find these by. There is a row for each step of the program. */
static const wf_program *program;
static const wf_device_functions *device;
static row *rows;

/* ---- Counting ---- */

static row *row_of(const weft_compute_context *context) {
    return &rows[(const wf_step *)context - program->steps];
}

static weft_status launch_counted(weft_compute_context *context) {
    row *own = row_of(context);
    wf_sim_census *outer = wf_sim_count_into(&own->counts);
    const weft_status status = own->kernel.launch(context);
    wf_sim_count_into(outer);
    own->least_bytes += (int64_t)wf_least_bytes(context);
    return status;
}

static weft_status launch_together_counted(const weft_compute_context *const *contexts, int count) {
    row *own = row_of(contexts[0]);
    wf_sim_census *outer = wf_sim_count_into(&own->counts);
    const weft_status status = own->kernel.launch_together(contexts, count);
    wf_sim_count_into(outer);
    for (int i = 0; i < count; i++)
        own->least_bytes += (int64_t)wf_least_bytes(contexts[i]);
    return status;
}

/* A routine must read what its steps take from outside it, and write what a loop collects. */
static int64_t least_bytes_of_routine(int32_t first) {
    const int32_t end = wf_next_step(program, first);
    int64_t bytes = 0;
    for (const wf_step *step = &program->steps[first]; step < program->steps + end; step++) {
        const wf_node *node = step->context.node;
        if (!step->is_joined && step->within != program->steps[first].within)
            continue;
        for (int i = 0; i < node->input_count; i++)
            if (wf_reads_input(node, i) &&
                wf_place_of(program, wf_root_of(node->inputs[i]))->step < first)
                bytes += wf_min(wf_tensor_bytes(&node->inputs[i]->tensor),
                                wf_tensor_bytes(&wf_root_of(node->inputs[i])->tensor));
        if (wf_loop_role_of(node) == WF_LOOP_COLLECTOR)
            bytes += wf_tensor_bytes(step->context.outputs[0]);
    }
    return bytes;
}

static weft_status launch_routine_counted(const weft_compute_context *context,
                                          const wf_routine *routine, const void *loaded,
                                          const wf_trips *trips) {
    row *own = row_of(context);
    wf_sim_census *outer = wf_sim_count_into(&own->counts);
    const weft_status status = device->launch_routine(context, routine, loaded, trips);
    wf_sim_count_into(outer);
    own->least_bytes += least_bytes_of_routine((int32_t)(own - rows));
    return status;
}

static void add(wf_sim_census *sum, const wf_sim_census *part) {
    sum->launches += part->launches;
    sum->copies += part->copies;
    sum->host_waits += part->host_waits;
    sum->moved_bytes += part->moved_bytes;
    sum->requested_bytes += part->requested_bytes;
}

/* `outside` gets what belongs to no node: feeds, fetches and the status word. */
static weft_status count_step(workload *w, wf_sim_census *outside) {
    wf_device_functions wrapped = *device;
    wrapped.launch_routine = launch_routine_counted;
    w->executor->device->functions = &wrapped;
    for (int32_t i = 0; i < program->step_count; i++) {
        rows[i].kernel = program->steps[i].kernel;
        program->steps[i].kernel.launch_together = launch_together_counted;
        program->steps[i].kernel.launch = launch_counted;
    }
    wf_sim_count_into(outside);
    const weft_status status = w->step(w, 1);
    wf_sim_drain();
    wf_sim_count_into(NULL);
    w->executor->device->functions = device;
    return status;
}

/* ---- Printing ---- */

static void print_counts(const wf_sim_census *counts, int64_t least_bytes, bool is_dry) {
    printf("%8" PRId64 "%7" PRId64 "%6" PRId64, counts->launches, counts->copies,
           counts->host_waits);
    if (is_dry)
        printf("%12s%12s", "-", "-");
    else
        printf("%12" PRId64 "%12" PRId64, counts->requested_bytes, counts->moved_bytes);
    printf("%12" PRId64, least_bytes);
    if (is_dry || least_bytes == 0)
        printf("%7s  ", "-");
    else
        printf("%7.2f  ", (double)counts->moved_bytes / (double)least_bytes);
}

/* What the step would move if it kept every intermediate value on the chip. */
static int64_t bytes_of_one_kernel(void) {
    int64_t bytes = 0;
    for (size_t i = 0; i < program->externals.count; i++) {
        const wf_external *external = &program->externals.items[i];
        bytes += (external->is_written ? 2 : 1) * wf_tensor_bytes(&external->value->tensor);
    }
    for (size_t i = 0; i < program->plan->port_count; i++)
        if (program->results[i] && !program->results[i]->is_update)
            bytes += wf_tensor_bytes(&program->results[i]->tensor);
    return bytes;
}

static void print_census(const census *result, const wf_sim_census *outside, bool is_dry) {
    printf("%8s%7s%6s%12s%12s%12s%7s  %-26s node\n", "launches", "copies", "waits", "requested",
           "moved", "least", "ratio", "op");
    for (int32_t i = 0; i < program->step_count; i++) {
        const wf_step *step = &program->steps[i];
        if (rows[i].counts.launches + rows[i].counts.copies == 0)
            continue;
        print_counts(&rows[i].counts, rows[i].least_bytes, is_dry);
        printf("%-26s %s\n", step->routine ? "routine" : step->context.node->op->name,
               wf_node_label(step->context.node).text);
    }
    print_counts(outside, 0, is_dry);
    printf("(feeds, fetches and the status word)\n");
    print_counts(&result->total, result->least_bytes, is_dry);
    printf("(total)\n\nkernel calls %" PRId64 ", and on the CPU %" PRId64 "\n"
           "The feeds, variables and results alone are %" PRId64 " bytes.\n",
           result->kernel_calls, result->cpu_kernel_calls, bytes_of_one_kernel());
}

/* ---- The workload ---- */

static bool set_up(workload *w, const census_request *request, const char *device_name) {
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.device = device_name;
    options.threads = 1;
    options.disable_cuda_graphs = 1; /* a replay would not call the launchers */
    *w = (workload){.g = weft_graph_new(), .plan_options = WEFT_PLAN_DEFAULTS};
    if (request->precision)
        weft_mixed_precision(w->g, strcmp(request->precision, "f16") ? WEFT_BF16 : WEFT_F16);
    w->executor = weft_executor_new(w->g, &options);
    const char *name = request->workload;
    if (w->executor && !set_up_training(w, name) && !set_up_norm(w, name) &&
        !set_up_recurrent(w, name) && !set_up_stream_conv(w, name))
        wf_set_error(WEFT_ERROR_ARGUMENT, "there is no such workload");
    return w->plan;
}

static void tear_down(workload *w) {
    weft_executor_free(w->executor);
    weft_graph_free(w->g);
    for (int i = 0; i < w->array_count; i++)
        weft_array_free(w->arrays[i]);
}

static weft_status count_kernel_calls(const workload *w, int64_t *calls) {
    weft_report report = WEFT_REPORT_DEFAULTS;
    WF_TRY(weft_feed(w->plan, w->input, w->inputs[0]));
    if (w->labels)
        WF_TRY(weft_feed(w->plan, w->labels, w->targets[0]));
    WF_TRY(weft_plan_report(w->plan, &report));
    *calls = (int64_t)report.steps;
    return WEFT_OK;
}

static weft_status count(workload *w, const census_request *request, census *result) {
    WF_TRY(count_kernel_calls(w, &result->kernel_calls));
    WF_TRY(w->step(w, 0));
    program = w->plan->current;
    device = w->executor->device->functions;
    rows = calloc((size_t)program->step_count, sizeof *rows);
    if (!rows)
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory");
    wf_sim_census outside = {0};
    const weft_status status = count_step(w, &outside);
    result->total = outside;
    for (int32_t i = 0; i < program->step_count; i++) {
        add(&result->total, &rows[i].counts);
        result->least_bytes += rows[i].least_bytes;
    }
    if (!status && request->prints)
        print_census(result, &outside, request->is_dry);
    free(rows);
    return status;
}

bool take_census(const census_request *request, census *result) {
    workload cpu = {0}, gpu = {0};
    *result = (census){0};
    wf_sim_set_dry(request->is_dry);
    const bool worked = set_up(&cpu, request, "cpu") &&
                        !count_kernel_calls(&cpu, &result->cpu_kernel_calls) &&
                        set_up(&gpu, request, "cuda") && !count(&gpu, request, result);
    if (!worked)
        (void)fprintf(stderr, "%s: %s\n", request->workload, weft_last_error());
    tear_down(&cpu);
    tear_down(&gpu);
    return worked;
}

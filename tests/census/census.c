/* The workload takes one step to set itself up, and a second that is counted. While a kernel of
 * that step is launched, the simulator counts into the kernel's row. */
#include "census/census.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "census/watch.h"
#include "graph/node.h"
#include "ops/norm/norm.h"

typedef struct row {
    wf_sim_census counts;
    int64_t least_bytes;
} row;

/* The watcher has no argument to find these by. There is a row for each step of the program. */
static const wf_program *program;
static row *rows;
static wf_sim_census *outer;

/* ---- Counting ---- */

static weft_status start_counting(int32_t step, void *stream) {
    (void)stream;
    outer = wf_sim_count_into(&rows[step].counts);
    return WEFT_OK;
}

static weft_status stop_counting(int32_t step, void *stream, int64_t least_bytes) {
    (void)stream;
    wf_sim_count_into(outer);
    rows[step].least_bytes += least_bytes;
    return WEFT_OK;
}

static void note_norm(census *result, int32_t step) {
    const weft_compute_context *context = &program->steps[step].context;
    const char *op = context->node ? context->node->op->name : "";
    if (strcmp(op, "norm") != 0 && strcmp(op, "norm_backward") != 0)
        return;
    norm_traffic *traffic = &result->norms[strcmp(op, "norm") != 0];
    traffic->moved_bytes += rows[step].counts.moved_bytes;
    traffic->least_bytes += rows[step].least_bytes;
    traffic->x_bytes += wf_tensor_bytes(context->inputs[WF_NORM_X]);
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
    wf_sim_count_into(outside);
    const weft_status status = take_watched_step(w, (watcher){start_counting, stop_counting});
    wf_sim_drain();
    wf_sim_count_into(NULL);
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
    rows = calloc((size_t)program->step_count, sizeof *rows);
    if (!rows)
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory");
    wf_sim_census outside = {0};
    const weft_status status = count_step(w, &outside);
    result->total = outside;
    for (int32_t i = 0; i < program->step_count; i++) {
        add(&result->total, &rows[i].counts);
        result->least_bytes += rows[i].least_bytes;
        note_norm(result, i);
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
    const bool worked = set_up_watched(&cpu, request->workload, request->precision, "cpu") &&
                        !count_kernel_calls(&cpu, &result->cpu_kernel_calls) &&
                        set_up_watched(&gpu, request->workload, request->precision, "cuda") &&
                        !count(&gpu, request, result);
    if (!worked)
        (void)fprintf(stderr, "%s: %s\n", request->workload, weft_last_error());
    tear_down_watched(&cpu);
    tear_down_watched(&gpu);
    return worked;
}

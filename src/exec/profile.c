/* A profile as text. Numbers are printed from integers, so no locale changes them. */
#include "exec/profile.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/writer.h"
#include "exec/cuts/cuts.h"
#include "graph/node.h"

enum { OP_COLUMNS = 24, NODE_COLUMNS = 32, MOST_TENSORS_SHOWN = 4 };

typedef struct cost {
    const wf_node *node; /* the first, where several are added up */
    const char *op_name;
    int64_t steps;
    double nanoseconds, flops, bytes;
} cost;

static void start_duration(wf_timing *timing) {
    timing->durations[timing->runs++ % WF_PROFILED_RUNS] = 0;
    timing->calls = 0;
}

/* A step in a loop may not be called at all, and has then taken no time in this run. */
void wf_note_run(wf_program *program) {
    for (int32_t step = 0; step < program->step_count; step++)
        if (program->steps[step].within)
            start_duration(&program->timings[step]);
    program->last_start = wf_nanoseconds_now();
}

void wf_note_time(const wf_program *program, int32_t step, int64_t start) {
    const int64_t duration = wf_nanoseconds_now() - start;
    wf_timing *timing = &program->timings[step];
    if (!program->steps[step].within)
        start_duration(timing);
    timing->durations[(timing->runs - 1) % WF_PROFILED_RUNS] += duration;
    timing->calls++;
    timing->last_start = start;
}

static int ascending(const void *first, const void *second) {
    const int64_t a = *(const int64_t *)first, b = *(const int64_t *)second;
    return (a > b) - (a < b);
}

static int64_t median_of(wf_timing timing) {
    const int64_t count = wf_min(timing.runs, WF_PROFILED_RUNS);
    qsort(timing.durations, (size_t)count, sizeof *timing.durations, ascending);
    return timing.durations[wf_max(count - 1, 0) / 2];
}

double wf_least_bytes(const weft_compute_context *context) {
    const wf_node *node = context->node;
    if (wf_loop_role_of(node) == WF_LOOP_SLICE) /* these two touch one row of their sequence */
        return 2 * (double)wf_tensor_bytes(context->outputs[0]);
    if (wf_loop_role_of(node) == WF_LOOP_COLLECTOR)
        return 2 * (double)wf_tensor_bytes(context->inputs[WF_LOOP_VALUE]);
    double bytes = 0;
    for (int i = 0; i < node->input_count; i++)
        if (wf_reads_input(node, i))
            bytes += (node->uses[i] & WEFT_USE_UPDATE ? 2 : 1) *
                     (double)wf_min(wf_tensor_bytes(context->inputs[i]),
                                    wf_tensor_bytes(&wf_root_of(node->inputs[i])->tensor));
    for (int i = 0; i < node->op->output_count; i++)
        bytes += context->outputs[i] ? (double)wf_tensor_bytes(context->outputs[i]) : 0;
    return bytes;
}

/* A routine has one row, that of its first step or of its loop's entry. Any other loop's time
 * is in the rows of its steps. */
static bool has_row(const wf_step *step) {
    return step->context.node && !step->is_joined && (!step->enters || step->routine);
}

static const char *op_name_of(const wf_step *step) {
    if (!step->routine)
        return step->context.node->op->name;
    return step->enters ? "loop_routine" : "routine";
}

static double flops_of(const wf_program *program, int32_t step) {
    const wf_step *first = &program->steps[step];
    double flops = first->context.node->flops;
    for (int32_t other = step + 1; other < wf_next_step(program, step); other++)
        flops += first->routine ? program->steps[other].context.node->flops : 0;
    return first->enters ? flops * (double)first->enters->body->most_trips : flops;
}

static cost cost_of(const wf_program *program, int32_t step) {
    const weft_compute_context *context = &program->steps[step].context;
    const double calls = program->steps[step].within ? (double)program->timings[step].calls : 1;
    return (cost){context->node,
                  op_name_of(&program->steps[step]),
                  1,
                  (double)median_of(program->timings[step]),
                  calls * flops_of(program, step),
                  calls * wf_least_bytes(context)};
}

static void add_cost(cost *sum, const cost *part) {
    sum->steps += part->steps;
    sum->nanoseconds += part->nanoseconds;
    sum->flops += part->flops;
    sum->bytes += part->bytes;
}

/* Right-aligned, with two decimals. */
static void write_ratio(wf_writer *out, int columns, double numerator, double denominator) {
    const double hundredths = denominator > 0 ? 100 * numerator / denominator + 0.5 : 0;
    const int64_t rounded = hundredths < 0x1p62 ? (int64_t)hundredths : INT64_MAX;
    wf_write(out, "%*" PRId64 ".%02d", (int)wf_max(columns - 3, 0), rounded / 100,
             (int)(rounded % 100));
}

/* Escaped as in a JSON string, which also keeps a row on one line, and padded to `columns`. A label
 * that was cut may end in part of a character. */
static void write_name(wf_writer *out, const char *name, int columns) {
    for (int length; *name && (length = wf_character_length(name)); name += length) {
        const size_t before = out->length;
        if (*name == '"' || *name == '\\')
            wf_write(out, "\\%c", *name);
        else if ((unsigned char)*name < ' ' || *name == 0x7f)
            wf_write(out, "\\u%04x", (unsigned)*name);
        else
            wf_write(out, "%.*s", length, name);
        columns -= length > 1 ? 1 : (int)(out->length - before);
    }
    wf_write(out, "%*s", (int)wf_max(columns, 0), "");
}

static void write_tensors(wf_writer *out, const weft_tensor *const *tensors, int count,
                          const uint8_t *uses) {
    int shown = 0;
    for (int i = 0; i < count && shown <= MOST_TENSORS_SHOWN; i++) {
        if (!tensors[i] || (uses && (uses[i] & WEFT_USE_SHAPE_ONLY)))
            continue;
        wf_write(out, "%s", shown ? " " : "");
        if (shown++ == MOST_TENSORS_SHOWN)
            wf_write(out, "...");
        else
            wf_write(out, "%s%s%s",
                     tensors[i]->dtype == WEFT_F32 ? "" : weft_dtype_name(tensors[i]->dtype),
                     WF_SHAPE_TEXT(&tensors[i]->shape), wf_is_dense(tensors[i]) ? "" : "*");
    }
}

static void write_shapes(wf_writer *out, const weft_compute_context *context) {
    const wf_node *node = context->node;
    write_tensors(out, context->inputs, node->input_count, node->uses);
    if (node->is_commit)
        return;
    wf_write(out, " -> ");
    write_tensors(out, context->outputs, node->op->output_count, NULL);
}

static const char *phase_of(const wf_program *program, int32_t step) {
    const wf_node *node = program->steps[step].context.node;
    if (step < program->folded_steps)
        return "folded";
    if (wf_runs_in_commit(node))
        return "update";
    return node->is_gradient ? "backward" : "forward";
}

static void write_cost(wf_writer *out, const cost *part, const cost *whole) {
    write_ratio(out, 11, part->nanoseconds, 1000);
    write_ratio(out, 8, 100 * part->nanoseconds, whole->nanoseconds);
    if (part->flops > 0)
        write_ratio(out, 10, part->flops, part->nanoseconds);
    else
        wf_write(out, "%10s", "-");
    write_ratio(out, 9, part->bytes, part->nanoseconds);
    wf_write(out, "  ");
}

static void write_heading(wf_writer *out) {
    wf_write(out, "%11s%8s%10s%9s  %-*s ", "us", "%", "GFLOP/s", "GB/s", OP_COLUMNS, "op");
}

static void write_nodes(wf_writer *out, const wf_program *program, const cost *whole) {
    for (int32_t step = 0; step < program->step_count; step++) {
        if (!has_row(&program->steps[step]))
            continue;
        const cost part = cost_of(program, step);
        write_cost(out, &part, step < program->folded_steps ? &(cost){0} : whole);
        write_name(out, part.op_name, OP_COLUMNS);
        wf_write(out, " %-9s", phase_of(program, step));
        write_name(out, wf_node_label(part.node).text, NODE_COLUMNS);
        wf_write(out, " ");
        write_shapes(out, &program->steps[step].context);
        wf_write(out, "\n");
    }
}

static int dearest_first(const void *first, const void *second) {
    const cost *a = first, *b = second;
    const int order = (a->nanoseconds < b->nanoseconds) - (a->nanoseconds > b->nanoseconds);
    return order ? order : a->node->id - b->node->id;
}

/* Adds to `ops`, which has zeros after the first `count`, and returns how many there now are. */
static size_t add_up_by_op(const wf_program *program, cost *ops, size_t count, cost *whole) {
    for (int32_t step = program->folded_steps; step < program->step_count; step++) {
        if (!has_row(&program->steps[step]))
            continue;
        const cost part = cost_of(program, step);
        size_t i = 0;
        while (i < count && strcmp(ops[i].op_name, part.op_name) != 0)
            i++;
        if (i == count)
            ops[count++] = (cost){.node = part.node, .op_name = part.op_name};
        add_cost(&ops[i], &part);
        add_cost(whole, &part);
    }
    return count;
}

static weft_status check_profiled(const weft_plan *plan) {
    WF_TRY(wf_check_idle(plan));
    if (!plan->options.profile)
        return wf_fail(WEFT_ERROR_STATE, "the plan was compiled without the option `profile`");
    return plan->finished ? WEFT_OK
                          : wf_fail(WEFT_ERROR_STATE, "a profile needs a run that succeeded");
}

int64_t weft_profile_table(weft_plan *plan, char *text, size_t capacity) {
    if (check_profiled(plan))
        return -1;
    const weft_plan *first = wf_first_part(plan), *end = wf_end_of_parts(plan);
    const weft_allocator *allocator = &plan->executor->allocator;
    size_t step_count = 0, op_count = 0;
    for (const weft_plan *part = first; part < end; part++)
        step_count += (size_t)part->finished->step_count;
    cost whole = {0};
    cost *ops = wf_allocate_zeroed(allocator, step_count, sizeof *ops);
    if (!ops)
        return -1;
    for (const weft_plan *part = first; part < end; part++)
        op_count = add_up_by_op(part->finished, ops, op_count, &whole);
    qsort(ops, op_count, sizeof *ops, dearest_first);
    wf_writer out = wf_writer_on(text, capacity);
    write_heading(&out);
    wf_write(&out, "%-9s%-*s shapes\n", "phase", NODE_COLUMNS, "node");
    for (const weft_plan *part = first; part < end; part++)
        write_nodes(&out, part->finished, &whole);
    wf_write(&out, "\n");
    write_heading(&out);
    wf_write(&out, "steps\n");
    for (size_t i = 0; i <= op_count; i++) {
        const cost *row = i < op_count ? &ops[i] : &whole;
        write_cost(&out, row, &whole);
        write_name(&out, row->node ? row->op_name : "(total)", OP_COLUMNS);
        wf_write(&out, " %" PRId64 "\n", row->steps);
    }
    wf_release(allocator, ops);
    return (int64_t)out.length;
}

static void write_event(wf_writer *out, const wf_program *program, int32_t step) {
    const wf_timing *timing = &program->timings[step];
    const weft_compute_context *context = &program->steps[step].context;
    const int64_t start =
        timing->last_start - wf_first_part(program->plan->whole)->finished->last_start;
    const int64_t duration = timing->durations[(timing->runs - 1) % WF_PROFILED_RUNS];
    wf_write(out, "{\"name\": \"");
    write_name(out, op_name_of(&program->steps[step]), 0);
    wf_write(out,
             "\", \"cat\": \"%s\", \"ph\": \"X\", \"pid\": 0, \"tid\": %d, \"ts\": %" PRId64
             ".%03d, \"dur\": %" PRId64 ".%03d, \"args\": {\"node\": \"",
             phase_of(program, step), context->stream_index, start / 1000, (int)(start % 1000),
             duration / 1000, (int)(duration % 1000));
    write_name(out, wf_node_label(context->node).text, 0);
    wf_write(out, "\", \"shapes\": \"");
    write_shapes(out, context);
    wf_write(out, "\", \"GB/s\": ");
    write_ratio(out, 0, wf_least_bytes(context), (double)duration);
    if (context->node->flops > 0) {
        wf_write(out, ", \"GFLOP/s\": ");
        write_ratio(out, 0, context->node->flops, (double)duration);
    }
    wf_write(out, "}}");
}

static void write_events(wf_writer *out, const wf_program *program, int64_t *written) {
    for (int32_t step = 0; step < program->step_count; step++) {
        const wf_timing *timing = &program->timings[step];
        if (program->steps[step].within || !timing->runs ||
            timing->last_start < program->last_start)
            continue;
        wf_write(out, "%s\n", (*written)++ ? "," : "");
        write_event(out, program, step);
    }
}

int64_t weft_profile_trace(weft_plan *plan, char *text, size_t capacity) {
    if (check_profiled(plan))
        return -1;
    wf_writer out = wf_writer_on(text, capacity);
    wf_write(&out, "{\"displayTimeUnit\": \"ns\", \"traceEvents\": [");
    int64_t written = 0;
    for (const weft_plan *part = wf_first_part(plan); part < wf_end_of_parts(plan); part++)
        write_events(&out, part->finished, &written);
    wf_write(&out, "\n]}\n");
    return (int64_t)out.length;
}

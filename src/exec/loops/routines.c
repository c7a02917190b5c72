/* Finding the steps that one routine can stand for: see graph/loops/routine.h. The steps stay in
 * the program, and the memory planner treats them as ever, but a run skips them. */
#include "exec/program.h"
#include "graph/node.h"

typedef struct finder {
    wf_program *program;
    const weft_compute_context **contexts;
    int32_t *last_reader;
} finder;

static void find_last_readers(const finder *f) {
    const wf_program *program = f->program;
    for (int32_t step = 0; step < program->step_count; step++) {
        const wf_node *node = program->steps[step].context.node;
        f->contexts[step] = &program->steps[step].context;
        for (int i = 0; node && i < node->input_count; i++)
            if (wf_reads_input(node, i))
                f->last_reader[wf_root_of(node->inputs[i])->id] = step;
    }
    for (int32_t id = 0; id < program->graph->value_count; id++)
        if (program->places[id].results > 0 || program->places[id].is_external)
            f->last_reader[id] = WF_FOREVER;
}

static wf_stretch stretch_of(const finder *f, int32_t begin, int32_t end, const wf_body *body) {
    const weft_plan *plan = f->program->plan;
    const bool is_on_host = plan->executor->device->routines == WF_ROUTINES_ON_HOST;
    return (wf_stretch){
        is_on_host ? &plan->cpu : NULL, f->contexts, begin, end, body, f->last_reader};
}

/* Gives the step the stretch's routine, if there is one that the device takes. */
static weft_status make_routine(const finder *f, wf_stretch *stretch, wf_step *step) {
    weft_graph *graph = f->program->graph;
    wf_device *device = f->program->plan->executor->device;
    WF_TRY(graph->routines->make(graph, stretch, &step->routine));
    if (!step->routine || device->routines == WF_ROUTINES_ON_HOST)
        return WEFT_OK;
    WF_TRY(device->functions->load_routine(device, step->routine, &step->loaded_routine));
    if (!step->loaded_routine.memory)
        step->routine = NULL;
    return WEFT_OK;
}

/* Where the steps from `begin` on leave their stream, or as far as one routine could reach. */
static int32_t end_of_stream(const wf_program *program, int32_t begin, int32_t end) {
    const int stream = program->steps[begin].context.stream_index;
    int32_t step = begin;
    while (step < end && step - begin < WF_MOST_LONE_STEPS &&
           program->steps[step].context.stream_index == stream)
        step++;
    return step;
}

static weft_status join_steps(const finder *f, int32_t begin, int32_t end);

/* A loop with a condition goes back to the executor in each trip, so only parts of it are joined.
 */
// NOLINTNEXTLINE(misc-no-recursion): once for each level of loops, which is bounded
static weft_status join_loop(const finder *f, wf_step *entry) {
    const wf_loop_steps *loop = entry->enters;
    if (!loop->body->end->inputs[WF_END_CONDITION]) {
        wf_stretch trip = stretch_of(f, loop->first_repeated, loop->exit, loop->body);
        WF_TRY(make_routine(f, &trip, entry));
    }
    if (entry->routine) {
        if (loop->body->most_trips > entry->loaded_routine.trips_at_once)
            entry->kernel.cannot_capture = true; /* the host waits between its launches */
        else if (!loop->outer)                   /* all its trips are one launch in a recording */
            entry->kernel.cannot_capture = wf_may_stop_early(loop->body);
        for (int32_t step = loop->first_repeated; step < loop->exit; step++)
            f->program->steps[step].is_joined = true;
        return WEFT_OK;
    }
    WF_TRY(join_steps(f, loop->first_repeated, loop->first_after_test));
    return join_steps(f, loop->first_after_test, loop->exit);
}

// NOLINTNEXTLINE(misc-no-recursion): as above
static weft_status join_steps(const finder *f, int32_t begin, int32_t end) {
    wf_program *program = f->program;
    for (int32_t index = begin; index < end; index = wf_next_step(program, index)) {
        wf_step *step = &program->steps[index];
        if (step->enters) {
            WF_TRY(join_loop(f, step));
            continue;
        }
        wf_stretch stretch = stretch_of(f, index, end_of_stream(program, index, end), NULL);
        WF_TRY(make_routine(f, &stretch, step));
        for (int32_t other = index + 1; step->routine && other < stretch.end; other++) {
            program->steps[other].is_joined = true;
            step->followers++;
        }
    }
    return WEFT_OK;
}

/* A plan that checks each value needs them all in memory. */
weft_status wf_find_routines(wf_program *program, const wf_binding *binding) {
    const weft_graph *graph = program->graph;
    if (!graph->routines || (binding->disabled_rewrites & WEFT_REWRITE_LOOPS) ||
        program->plan->executor->device->routines == WF_NO_ROUTINES)
        return WEFT_OK;
    const finder f = {
        program,
        wf_allocate_zeroed(&graph->allocator, (size_t)program->step_count, sizeof *f.contexts),
        wf_allocate_zeroed(&graph->allocator, (size_t)graph->value_count, sizeof *f.last_reader)};
    weft_status status = WEFT_ERROR_MEMORY;
    if (f.contexts && f.last_reader) {
        find_last_readers(&f);
        status = join_steps(&f, program->folded_steps, program->first_commit_step);
    }
    wf_release(&graph->allocator, f.last_reader);
    wf_release(&graph->allocator, (void *)f.contexts);
    return status;
}

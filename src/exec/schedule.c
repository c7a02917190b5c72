/* The scheduler, which turns live nodes into steps on streams. Steps on one stream run in order.
 * Steps on different streams may overlap, unless one waits for an event that the other records. The
 * CPU has one stream, and so no events. The phases are those of run.c:
 *
 *                 folded            main               commit
 *     stream 0    a - b - fork - c - d ----- g - join - update - update
 *                           \         \           /
 *     stream 1               e ------- f --------+
 *
 * Invariants:
 *
 * 1. Steps are numbered by phase, and within a phase in the order of their nodes. That order is
 *    topological, so a step waits only for steps with lower numbers, and no run can deadlock.
 * 2. A step's clock `after` holds only steps that are sure to have ended when it starts, and holds
 *    every step that computes one of its inputs. The memory planner relies on nothing else.
 * 3. A step waits for an event only if its clock does not already hold the step that records it.
 * 4. Only main steps leave stream 0. All of them follow the fork, and the join follows them all, so
 *    no variable is written while a main step may be reading it.
 * 5. Steps with side effects run in the order of their numbers.
 * 6. In a plan with collective nodes, those have the last stream to themselves, so that no other
 *    work queues up behind a wait for other processes.
 * 7. A step between a loop's entry and its exit neither waits for an event nor records one, so it
 *    can be repeated or skipped. */
#include "exec/program.h"
#include "graph/node.h"

typedef enum phase { FOLDED, MAIN, COMMIT } phase;

typedef struct scheduler {
    wf_program *program;
    wf_device *device;
    wf_clock newest;          /* the last step on each stream */
    int32_t last_side_effect; /* a step, or WF_NONE */
    wf_loop_steps *loop;      /* the innermost that is being scheduled, or NULL */
} scheduler;

static bool has_work(const wf_program *program, const wf_node *node) {
    const wf_device *device = program->plan->executor->device;
    if (!program->live[node->id] || wf_is_view_node(node) ||
        !(node->op->compute || device->functions->has_kernel(device, node)))
        return false;
    for (int i = 0; i < node->op->output_count; i++)
        if (wf_is_computed(program, node->outputs[i]) && wf_count(wf_shape_of(node->outputs[i])))
            return true;
    return node->is_commit || (node->op->flags & WEFT_OP_SIDE_EFFECTS);
}

/* The steps that must end before the node starts. */
static wf_clock dependencies_of(const scheduler *s, const wf_node *node) {
    /* Every folded step, and the fork if there is one. */
    wf_clock needs = {{s->program->folded_steps + (s->device->stream_count > 1)}};
    for (int i = 0; i < node->input_count; i++)
        if (wf_reads_input(node, i))
            wf_clock_add(&needs, s->program,
                         wf_place_of(s->program, wf_root_of(node->inputs[i]))->step);
    if (node->op->flags & WEFT_OP_SIDE_EFFECTS)
        wf_clock_add(&needs, s->program, s->last_side_effect);
    return needs;
}

static bool is_small(const wf_node *node) {
    return node && node->outputs[0] &&
           wf_count(wf_shape_of(node->outputs[0])) <= WF_MOST_LONE_ELEMENTS;
}

/* A routine can join only steps of one stream. */
static bool may_join_last_step(const scheduler *s, const wf_node *node) {
    const wf_step *last = &s->program->steps[s->program->step_count - 1];
    return s->program->graph->routines && s->device->routines == WF_ROUTINES_ON_DEVICE &&
           is_small(node) && is_small(last->context.node) && !s->program->plan->collective;
}

/* A node continues the stream of a step that it needs, if that step is still the stream's last,
 * because that takes no event. Otherwise it starts a branch on the stream that has been idle
 * longest. */
static int choose_stream(const scheduler *s, const wf_node *node, const wf_clock *needs) {
    const int last = s->device->stream_count - 1;
    if (wf_internals_of(node->op).agree)
        return last;
    if (last > 0 && may_join_last_step(s, node))
        return s->program->steps[s->program->step_count - 1].context.stream_index;
    int continued = WF_NONE, idlest = 0;
    for (int stream = 0; stream < last + !s->program->plan->collective; stream++) {
        const int32_t newest = s->newest.streams[stream];
        if (newest && newest == needs->streams[stream] &&
            (continued == WF_NONE || newest > s->newest.streams[continued]))
            continued = stream;
        if (newest < s->newest.streams[idlest])
            idlest = stream;
    }
    return continued == WF_NONE ? idlest : continued;
}

/* Notes that `step` starts after `earlier` has ended, and so after all that preceded that one. */
static void follow(const wf_program *program, wf_step *step, int32_t earlier) {
    wf_clock_merge(&step->after, &program->steps[earlier].after);
    wf_clock_add(&step->after, program, earlier);
}

/* Appends a step with no node, which waits for whatever it `needs` of the other streams. */
static wf_step *add_step(scheduler *s, int stream, const wf_clock *needs) {
    wf_program *program = s->program;
    wf_step *step = &program->steps[program->step_count++];
    *step = (wf_step){.context = {.stream_index = stream},
                      .event = WF_NONE,
                      .workspace = WF_NONE,
                      .within = s->loop};
    const int32_t previous = s->newest.streams[stream] - 1;
    if (previous != WF_NONE)
        follow(program, step, previous);
    for (int other = 0; other < WF_MAX_STREAMS; other++) {
        step->waits[other] = WF_NONE;
        if (needs->streams[other] <= step->after.streams[other])
            continue;
        wf_step *producer = &program->steps[needs->streams[other] - 1];
        if (producer->event == WF_NONE)
            producer->event = program->event_count++;
        step->waits[other] = producer->event;
        follow(program, step, needs->streams[other] - 1);
    }
    s->newest.streams[stream] = program->step_count;
    program->stream_count = (int32_t)wf_max(program->stream_count, stream + 1);
    return step;
}

static weft_status fill_context(const wf_program *program, const wf_node *node,
                                weft_compute_context *context) {
    const size_t count = (size_t)node->input_count + (size_t)node->op->output_count;
    const weft_tensor **inputs = wf_program_allocate(program, count, sizeof(weft_tensor *));
    if (!inputs)
        return WEFT_ERROR_MEMORY;
    const weft_tensor **outputs = inputs + node->input_count;
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = node->inputs[i] ? &node->inputs[i]->tensor : NULL;
    for (int i = 0; i < node->op->output_count; i++)
        outputs[i] = wf_is_computed(program, node->outputs[i]) ? &node->outputs[i]->tensor : NULL;
    wf_queue *queue = program->plan->queue;
    *context = (weft_compute_context){.node = node,
                                      .attributes = node->attributes,
                                      .input_count = node->input_count,
                                      .inputs = inputs,
                                      .outputs = outputs,
                                      .cpu = queue->cpu,
                                      .stream = queue->streams[context->stream_index],
                                      .queue = queue,
                                      .stream_index = context->stream_index,
                                      .fault = queue->fault,
                                      .primitives = queue->device->primitives};
    return WEFT_OK;
}

static phase phase_of(const wf_program *program, const wf_node *node) {
    for (int i = 0; i < node->op->output_count; i++)
        if (node->outputs[i] && wf_place_of(program, node->outputs[i])->is_fixed)
            return FOLDED;
    return wf_runs_in_commit(node) ? COMMIT : MAIN;
}

static weft_status schedule_node(scheduler *s, const wf_node *node, bool may_branch) {
    const int32_t index = s->program->step_count;
    const wf_clock needs = may_branch ? dependencies_of(s, node) : (wf_clock){{0}};
    wf_step *step = add_step(s, may_branch ? choose_stream(s, node, &needs) : 0, &needs);
    for (int i = 0; i < node->op->output_count; i++)
        if (node->outputs[i])
            wf_place_of(s->program, node->outputs[i])->step = index;
    if (node->op->flags & WEFT_OP_SIDE_EFFECTS)
        s->last_side_effect = index;

    WF_TRY(fill_context(s->program, node, &step->context));
    if (node->op->flags & WF_OP_ANY_DEVICE) {
        step->kernel.launch = node->op->compute;
        /* A GPU may have a better kernel than the copies and additions that serve every device. */
        if (wf_is_host(s->device) || !s->device->functions->has_kernel(s->device, node))
            return WEFT_OK;
    }
    if (s->device->functions->choose_kernel(s->device, &step->context, &step->kernel) ||
        wf_check_workspace(step->kernel.workspace_bytes))
        return wf_fail_at(node);
    return WEFT_OK;
}

/* ---- Loops ---- */

static weft_status schedule_nodes(scheduler *s, int32_t first, int32_t last, phase wanted,
                                  bool may_branch);

/* The loop through whose trips the output of a carry or a collector must last. */
static const wf_body *lasts_through(const wf_node *node) {
    const bool is_result_of_replay = node->body->stretch && node->outputs_body != node->body;
    return is_result_of_replay ? node->body->outer : node->body;
}

static weft_status schedule_first_values(scheduler *s, const wf_body *body) {
    wf_program *program = s->program;
    for (int32_t id = body->begin->id; id <= body->last->id; id++) {
        const wf_node *node = program->graph->nodes.items[id];
        if (!wf_internals_of(node->op).before_trips || lasts_through(node) != body ||
            !has_work(program, node))
            continue;
        WF_TRY(schedule_node(s, node, false));
        program->steps[program->step_count - 1].kernel.launch = node->op->internals->before_trips;
    }
    return WEFT_OK;
}

/* Whoever reads a result must wait for the whole loop. */
static void leave_results_at_exit(scheduler *s, const wf_loop_steps *loop) {
    for (int32_t id = loop->body->begin->id; id <= loop->body->last->id; id++) {
        const wf_node *node = s->program->graph->nodes.items[id];
        if (node->body == loop->body && node->outputs_body != loop->body)
            wf_place_of(s->program, node->outputs[0])->step = loop->exit;
    }
    if (s->last_side_effect > loop->entry)
        s->last_side_effect = loop->exit;
}

/* The end comes last although collectors follow it in the graph, since it overwrites the carries
 * that they may read. */
// NOLINTNEXTLINE(misc-no-recursion): once for each level of nesting, which is bounded
static weft_status schedule_loop(scheduler *s, wf_body *body, phase wanted) {
    wf_program *program = s->program;
    wf_loop_steps *loop = wf_program_allocate(program, 1, sizeof *loop), *outer = s->loop;
    if (!loop)
        return WEFT_ERROR_MEMORY;
    *loop = (wf_loop_steps){body, outer, .entry = program->step_count};
    const wf_clock everything = s->newest;
    wf_step *entry = add_step(s, 0, &everything);
    entry->enters = loop;
    WF_TRY(fill_context(program, body->begin, &entry->context));

    s->loop = loop;
    WF_TRY(schedule_first_values(s, body));
    loop->first_repeated = loop->first_after_test = program->step_count;
    WF_TRY(schedule_nodes(s, body->begin->id + 1, body->last->id, wanted, false));
    WF_TRY(schedule_node(s, body->end, false));
    s->loop = outer;

    const weft_value *condition = body->end->inputs[WF_END_CONDITION];
    if (condition)
        loop->first_after_test = (int32_t)wf_max(
            loop->first_repeated, wf_place_of(program, wf_root_of(condition))->step + 1);
    loop->exit = program->step_count;
    add_step(s, 0, &everything);
    leave_results_at_exit(s, loop);
    entry->kernel.cannot_capture = !wf_loop_can_be_recorded(loop);
    return WEFT_OK;
}

/* ---- Updates that share a launch ---- */

static bool writes_input_of(const wf_node *writer, const wf_node *other) {
    for (int i = 0; i < writer->input_count; i++)
        for (int k = 0; (writer->uses[i] & WEFT_USE_UPDATE) && k < other->input_count; k++)
            if (wf_reads_input(other, k) &&
                wf_root_of(other->inputs[k]) == wf_root_of(writer->inputs[i]))
                return true;
    return false;
}

static bool can_share_launch(const wf_step *first, const wf_step *next) {
    bool can = next->kernel.launch_together == first->kernel.launch_together;
    for (const wf_step *step = first; can && step < next; step++)
        can = !writes_input_of(step->context.node, next->context.node) &&
              !writes_input_of(next->context.node, step->context.node);
    return can;
}

/* Every norm ends a step with an update of a few numbers, which would each take a launch. */
static weft_status join_updates(const wf_program *program) {
    enum { MOST_JOINED = 64 };
    const wf_step *end = program->steps + program->step_count;
    for (wf_step *first = program->steps + program->first_commit_step; first < end;
         first += 1 + first->followers) {
        while (first->kernel.launch_together && first + first->followers + 1 < end &&
               first->followers + 1 < MOST_JOINED &&
               can_share_launch(first, first + first->followers + 1))
            first[++first->followers].is_joined = true;
        if (first->followers == 0)
            continue;
        first->together =
            wf_program_allocate(program, (size_t)first->followers + 1, sizeof *first->together);
        if (!first->together)
            return WEFT_ERROR_MEMORY;
        for (int32_t i = 0; i <= first->followers; i++)
            first->together[i] = &first[i].context;
    }
    return WEFT_OK;
}

/* ---- Phases ---- */

// NOLINTNEXTLINE(misc-no-recursion): as above
static weft_status schedule_nodes(scheduler *s, int32_t first, int32_t last, phase wanted,
                                  bool may_branch) {
    for (int32_t id = first; id <= last; id++) {
        const wf_node *node = s->program->graph->nodes.items[id];
        const wf_loop_role role = wf_loop_role_of(node);
        if (phase_of(s->program, node) != wanted)
            continue;
        if (role == WF_LOOP_BEGIN) {
            WF_TRY(schedule_loop(s, node->body, wanted));
            id = node->body->last->id;
        } else if (role != WF_LOOP_CARRY && has_work(s->program, node)) {
            WF_TRY(schedule_node(s, node, may_branch));
        }
    }
    return WEFT_OK;
}

static weft_status schedule_phase(scheduler *s, phase wanted) {
    const weft_graph *graph = s->program->graph;
    if (wanted != FOLDED && s->device->stream_count > 1) { /* the fork, or the join */
        const wf_clock everything = s->newest;
        add_step(s, 0, &everything);
    }
    /* The option `recompute` repeats nodes just before their values are needed. On a stream of
     * their own they could start early, and so would save no memory. */
    const bool may_branch = wanted == MAIN && !s->program->plan->options.recompute;
    return schedule_nodes(s, 0, (int32_t)graph->nodes.count - 1, wanted, may_branch);
}

/* A begin has its loop's entry and exit, an end one step, and a collector two. */
static size_t most_steps_of(const wf_program *program, const wf_node *node) {
    return wf_loop_role_of(node) == WF_NO_LOOP_ROLE ? has_work(program, node) : 2;
}

weft_status wf_schedule(wf_program *program) {
    size_t count = 2; /* the fork and the join */
    for (size_t id = 0; id < program->graph->nodes.count; id++)
        count += most_steps_of(program, program->graph->nodes.items[id]);
    program->steps = wf_program_allocate(program, count, sizeof *program->steps);
    if (!program->steps)
        return WEFT_ERROR_MEMORY;
    program->stream_count = 1;
    scheduler s = {program, program->plan->executor->device, .last_side_effect = WF_NONE};
    WF_TRY(schedule_phase(&s, FOLDED));
    program->folded_steps = program->step_count;
    WF_TRY(schedule_phase(&s, MAIN));
    program->first_commit_step = program->step_count;
    WF_TRY(schedule_phase(&s, COMMIT));
    return program->plan->options.check_finite ? WEFT_OK : join_updates(program);
}

/* A plan's report. Its totals are what the plan holds already, and what the first run on the
 * present shapes will add. Tests compare them with what the allocators hand out. A plan that is cut
 * counts each stage as it last ran. */
#include "base/options.h"
#include "exec/cuts/cuts.h"
#include "exec/serving/derived.h"
#include "exec/serving/prepare.h"
#include "graph/leaf.h"

/* Memory of the plan's device, which on the CPU comes from the allocator. */
static void count_block(const weft_plan *plan, size_t bytes, weft_report *report) {
    if (wf_is_host(plan->executor->device))
        report->host_bytes += wf_allocated_bytes(bytes);
    else
        report->device_bytes += bytes ? bytes : 1;
}

static void count_slot(const weft_plan *plan, const wf_slot *slot, weft_report *report) {
    if (slot->tensor.data)
        count_block(plan, slot->capacity, report);
}

/* For a slot that was counted as it is, and must hold `bytes` in the next run. */
static void count_growth(const weft_plan *plan, const wf_slot *slot, size_t bytes,
                         weft_report *report) {
    if (slot->tensor.data && bytes <= slot->capacity)
        return;
    weft_report released = {0};
    count_slot(plan, slot, &released);
    count_block(plan, bytes, report);
    report->host_bytes -= released.host_bytes;
    report->device_bytes -= released.device_bytes;
}

static void count_programs_and_arena(const weft_plan *plan, weft_report *report) {
    for (const wf_program *program = plan->programs; program; program = program->next) {
        report->host_bytes += wf_allocated_bytes(sizeof *program) + wf_graph_bytes(program->graph) +
                              WF_LIST_BYTES(&program->externals) + WF_LIST_BYTES(&program->views);
        count_slot(plan, &program->constants, report);
        for (int32_t i = 0; i < program->step_count; i++)
            report->device_bytes += program->steps[i].loaded_routine.bytes;
    }
    count_slot(plan, &plan->arena, report);
}

static void count_allocated(const weft_plan *plan, weft_report *report) {
    const wf_footprint queue = plan->executor->device->functions->queue_footprint(plan->queue);
    report->device_bytes += queue.device_bytes;
    report->host_bytes += queue.host_bytes + wf_allocated_bytes(sizeof *plan) +
                          wf_region_bytes(&plan->region) + wf_region_bytes(&plan->state.region) +
                          wf_name_map_bytes(&plan->state.by_name) + WF_LIST_BYTES(&plan->state.all);
    count_programs_and_arena(plan, report);
    for (size_t i = 0; i < plan->stage_count; i++)
        count_programs_and_arena(&plan->stages[i], report);
    for (size_t i = 0; i < plan->port_count; i++)
        count_slot(plan, &plan->ports[i].feed, report);
    for (size_t i = 0; i < plan->state.all.count; i++)
        count_slot(plan, plan->state.all.items[i], report);
}

static void count_external(const weft_plan *plan, const wf_external *external,
                           weft_report *report) {
    const size_t bytes = (size_t)wf_tensor_bytes(&external->value->tensor);
    if (external->kind == WF_PERSISTENT) {
        report->variable_bytes += bytes;
        count_growth(plan, external->slot, bytes, report);
    } else if (external->port && !external->port->is_bound && plan == plan->whole) {
        report->feed_bytes += bytes;
        count_growth(plan, &external->port->feed, bytes, report);
    }
}

static void count_next_run(const wf_program *program, weft_report *report) {
    const weft_plan *plan = program->plan;
    count_growth(plan, &plan->arena, program->arena_bytes, report);
    for (size_t i = 0; i < program->externals.count; i++)
        count_external(plan, &program->externals.items[i], report);
    const size_t constants = wf_is_host(plan->executor->device) ? 0 : wf_constant_bytes(program);
    if (constants)
        count_growth(plan, &program->constants, constants, report);
    if (plan->options.guard_buffers)
        report->host_bytes += wf_allocated_bytes(program->arena_bytes);
}

/* ---- What the executor holds for all its plans ---- */

static void count_weight(const weft_plan *plan, size_t bytes, weft_report *shared) {
    shared->variable_bytes += bytes;
    count_block(plan, bytes, shared);
}

/* Counts each that is not marked yet, and marks it. Returns the largest workspace among them. */
static size_t count_derived(const wf_program *program, size_t workspace_bytes,
                            weft_report *shared) {
    for (size_t i = 0; i < program->externals.count; i++) {
        const wf_external *external = &program->externals.items[i];
        wf_derived *derived = external->kind == WF_DERIVED ? wf_derived_of(external->slot) : NULL;
        if (!derived || derived->is_counted)
            continue;
        derived->is_counted = true;
        shared->host_bytes += wf_derived_bytes(derived);
        if (program != program->plan->current && !derived->slot.tensor.data)
            continue;
        if (!wf_takes_variables_place(program, external))
            count_weight(program->plan, (size_t)wf_tensor_bytes(&external->value->tensor), shared);
        const size_t bytes = wf_allocated_bytes(derived->recipe.workspace_bytes);
        workspace_bytes = bytes > workspace_bytes ? bytes : workspace_bytes;
    }
    return workspace_bytes;
}

static void clear_marks(const wf_program *program) {
    for (size_t i = 0; i < program->externals.count; i++)
        if (program->externals.items[i].kind == WF_DERIVED)
            wf_derived_of(program->externals.items[i].slot)->is_counted = false;
}

/* Several stages may read one variable, so those of a cut plan are taken from the user's graph. */
static void count_variables(const weft_plan *plan, weft_report *shared) {
    for (size_t i = 0; plan->stages && i < plan->subgraph.node_count; i++) {
        const wf_node *node = plan->subgraph.nodes[i];
        if (node->op == &wf_variable_op)
            count_weight(plan, (size_t)wf_tensor_bytes(&node->outputs[0]->tensor), shared);
    }
    for (size_t i = 0; !plan->stages && i < plan->current->externals.count; i++) {
        const wf_external *external = &plan->current->externals.items[i];
        if (external->kind == WF_STATE)
            count_weight(plan, (size_t)wf_tensor_bytes(&external->value->tensor), shared);
    }
}

/* The variables of the present program, and the derived weights of all that are cached. */
static void count_executor_state(weft_plan *plan, weft_report *shared) {
    const weft_plan *first = wf_first_part(plan), *end = wf_end_of_parts(plan);
    count_variables(plan, shared);
    wf_lock(&plan->executor->weights_mutex);
    size_t workspace_bytes = 0;
    for (const weft_plan *part = first; part < end; part++)
        for (const wf_program *program = part->current; program; program = program->next)
            workspace_bytes = count_derived(program, workspace_bytes, shared);
    for (const weft_plan *part = first; part < end; part++)
        for (const wf_program *program = part->current; program; program = program->next)
            clear_marks(program);
    if (workspace_bytes)
        shared->host_bytes += workspace_bytes + wf_name_map_bytes(&plan->executor->derived);
    wf_unlock(&plan->executor->weights_mutex);
}

/* A variable is there twice: as the executor's own, and as it was published. */
static void count_published_weights(const weft_plan *plan, weft_report *shared) {
    const wf_weights *weights = &plan->subscriber->weights;
    for (const wf_weight *each = weights->items; each < weights->items + weights->count; each++) {
        count_weight(plan, wf_weight_bytes(each), shared);
        if (each->variable)
            count_weight(plan, wf_weight_bytes(each), shared);
        else
            shared->host_bytes += wf_derived_bytes(wf_derived_of(each->slot));
    }
}

static void count_shared(weft_plan *plan, weft_report *report) {
    const uint64_t workers = plan->cpu.pool ? (uint64_t)plan->cpu.threads - 1 : 0;
    weft_report shared = {.host_bytes = workers * WF_SCRATCH_BYTES};
    report->scratch_bytes += shared.host_bytes;
    if (plan->subscriber)
        count_published_weights(plan, &shared);
    else
        count_executor_state(plan, &shared);
    report->variable_bytes += shared.variable_bytes;
    report->host_bytes += shared.host_bytes;
    report->device_bytes += shared.device_bytes;
    report->shared_bytes = shared.host_bytes + shared.device_bytes;
}

static void count_preparation(const wf_preparation *preparation, weft_report *report) {
    report->arena_bytes = preparation->arena_bytes;
    report->host_bytes +=
        wf_allocated_bytes(sizeof *preparation) + wf_variants_bytes(&preparation->programs) +
        WF_LIST_BYTES(&preparation->axes) + WF_LIST_BYTES(&preparation->statistics) +
        WF_LIST_BYTES(&preparation->subscriber.weights);
}

static void count_present_program(const wf_program *program, weft_report *report) {
    report->arena_bytes += program->arena_bytes;
    report->peak_live_bytes += program->peak_live_bytes;
    report->unshared_bytes += program->unshared_bytes;
    report->streams = (uint64_t)wf_max((int64_t)report->streams, program->stream_count);
    for (const wf_step *step = program->steps; step < program->steps + program->step_count;
         step++) {
        report->steps += step->context.node && !step->is_joined;
        report->host_steps += step->kernel.on_host;
    }
    count_next_run(program, report);
}

weft_status weft_plan_report(weft_plan *plan, weft_report *given) {
    WF_TRY(wf_check_idle(plan));
    if (!plan->preparation) /* where a change of program would lose the last run's results */
        WF_TRY(wf_choose_program(plan));
    if (plan->stage_count && !plan->stages[plan->stage_count - 1].current)
        return wf_fail(WEFT_ERROR_STATE,
                       "the shape of %s depends on computed data, so the plan must run first",
                       wf_node_label(plan->first_cut).text);
    weft_report report = WEFT_REPORT_DEFAULTS;
    report.host_bytes = report.scratch_bytes = plan->cpu.scratch_bytes;
    count_shared(plan, &report);
    count_allocated(plan, &report);
    for (const weft_plan *part = wf_first_part(plan); part < wf_end_of_parts(plan); part++)
        count_present_program(part->current, &report);
    for (size_t i = 0; plan->stages && i < plan->port_count; i++)
        report.feed_bytes += plan->ports[i].feed.capacity;
    if (plan->preparation)
        count_preparation(plan->preparation, &report);
    return wf_write_sized(given, &report, sizeof report);
}

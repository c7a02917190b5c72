/* A plan's report. Its totals are what the plan holds already, and what the first run on the
 * present shapes will add. Tests compare them with what the allocators hand out. */
#include "base/options.h"
#include "exec/program.h"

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

static void count_allocated(const weft_plan *plan, weft_report *report) {
    const wf_footprint queue = plan->executor->device->functions->queue_footprint(plan->queue);
    report->device_bytes += queue.device_bytes;
    report->host_bytes += queue.host_bytes + wf_allocated_bytes(sizeof *plan) +
                          wf_region_bytes(&plan->region) + wf_region_bytes(&plan->state.region) +
                          wf_name_map_bytes(&plan->state.by_name) + WF_LIST_BYTES(&plan->state.all);
    for (const wf_program *program = plan->programs; program; program = program->next) {
        report->host_bytes += wf_allocated_bytes(sizeof *program) + wf_graph_bytes(program->graph) +
                              WF_LIST_BYTES(&program->externals) + WF_LIST_BYTES(&program->views);
        count_slot(plan, &program->constants, report);
    }
    count_slot(plan, &plan->arena, report);
    for (size_t i = 0; i < plan->port_count; i++)
        count_slot(plan, &plan->ports[i].feed, report);
    for (size_t i = 0; i < plan->state.all.count; i++)
        count_slot(plan, plan->state.all.items[i], report);
}

static void count_external(const weft_plan *plan, const wf_external *external,
                           weft_report *report) {
    const size_t bytes = (size_t)wf_tensor_bytes(&external->value->tensor);
    if (external->kind == WF_STATE) {
        report->variable_bytes += bytes;
        count_block(plan, bytes, report);
    } else if (external->kind == WF_PERSISTENT) {
        report->variable_bytes += bytes;
        count_growth(plan, external->slot, bytes, report);
    } else if (!external->port->is_bound) {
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

weft_status weft_plan_report(weft_plan *plan, weft_report *given) {
    WF_TRY(wf_check_idle(plan));
    WF_TRY(wf_choose_program(plan));
    const wf_program *program = plan->current;
    weft_report report = WEFT_REPORT_DEFAULTS;
    report.arena_bytes = program->arena_bytes;
    report.peak_live_bytes = program->peak_live_bytes;
    report.unshared_bytes = program->unshared_bytes;
    report.streams = (uint64_t)program->stream_count;
    for (const wf_step *step = program->steps; step < program->steps + program->step_count;
         step++) {
        report.steps += step->context.node != NULL;
        report.host_steps += step->kernel.on_host;
    }
    const uint64_t workers = plan->cpu.pool ? (uint64_t)plan->cpu.threads - 1 : 0;
    report.host_bytes = report.scratch_bytes = plan->cpu.scratch_bytes + workers * WF_SCRATCH_BYTES;
    count_allocated(plan, &report);
    count_next_run(program, &report);
    return wf_write_sized(given, &report, sizeof report);
}

/* Running the stages of a plan that has been cut. */
#include "exec/cuts/cuts.h"

/* Any stage may have made the scratch grow since this one last ran. */
static void lend_cpu(weft_plan *stage) {
    stage->cpu = stage->whole->cpu;
    stage->queue->cpu = &stage->cpu;
}

/* A value behind a closed gate is handed on as a tensor with no type. */
static void take_input(wf_port *port, const weft_plan *stage) {
    const weft_plan *maker = port->maker;
    const wf_port *made = wf_port_of(maker, port->value);
    if (maker == stage->whole) {
        port->tensor = made->tensor;
        port->has_data = made->has_data;
        return;
    }
    const weft_value *result = maker->current->results[made - maker->ports];
    port->tensor = maker->current->layouts[made - maker->ports];
    port->tensor.data = result ? result->tensor.data : NULL;
    port->has_data = result != NULL;
}

static void take_binding(wf_port *port, const weft_plan *stage) {
    const wf_port *outer = wf_port_of(stage->whole, port->value);
    port->is_bound = outer && outer->is_bound;
    if (port->is_bound)
        port->tensor = outer->tensor;
}

static weft_status choose_program(weft_plan *stage) {
    for (wf_port *port = stage->ports; port < stage->ports + stage->port_count; port++)
        (port->is_input ? take_input : take_binding)(port, stage);
    lend_cpu(stage);
    stage->layouts_changed = true;
    return wf_choose_program(stage);
}

weft_status wf_choose_first_program(weft_plan *plan) {
    return choose_program(plan->stages);
}

/* Whether a stage writes variables shows only once it is bound. Later runs start as writers. */
static weft_status become_writer(weft_plan *plan) {
    WF_TRY(wf_upgrade_to_writer(plan->executor));
    plan->stages_write = true;
    return WEFT_OK;
}

static weft_status prepare_stage(weft_plan *stage) {
    weft_plan *plan = stage->whole;
    stage->finished = NULL;
    WF_TRY(choose_program(stage));
    if (stage->current->writes_state && !plan->stages_write)
        WF_TRY(become_writer(plan));
    if (plan->stages_write) /* another stage may have written the weights that this one reads */
        stage->current->placed_at = 0;
    return wf_prepare_memory(stage);
}

weft_status wf_run_to_last_cut(weft_plan *plan) {
    weft_plan *last = wf_end_of_parts(plan) - 1;
    for (weft_plan *stage = plan->stages; stage < last; stage++) {
        WF_TRY(prepare_stage(stage));
        const weft_status status = wf_await_steps(stage, wf_enqueue_run(stage));
        stage->last_folded = stage->finished = status ? NULL : stage->current;
        WF_TRY(status);
    }
    WF_TRY(prepare_stage(last));
    plan->current = last->current;
    return wf_check_updates_of_stages(plan);
}

static bool has_updates(weft_plan *plan) {
    for (const weft_plan *stage = plan->stages; stage < wf_end_of_parts(plan); stage++)
        if (wf_first_update_step(stage->current) < stage->current->step_count)
            return true;
    return false;
}

/* The updates begin with a clear status word, so the last stage's must be looked at first. */
weft_status wf_enqueue_after_last_cut(weft_plan *plan) {
    weft_plan *last = plan->current->plan;
    WF_TRY(wf_enqueue_program(last->current, plan->queue));
    if (!has_updates(plan))
        return wf_refuse_later_cancels(plan);
    WF_TRY(wf_await_steps(last, WEFT_OK));
    WF_TRY(wf_refuse_later_cancels(plan));
    WF_TRY(plan->queue->device->functions->begin(plan->queue));
    for (weft_plan *stage = plan->stages; stage <= last; stage++) {
        lend_cpu(stage);
        WF_TRY(wf_enqueue_updates(stage->current, wf_first_update_step(stage->current)));
    }
    atomic_store_explicit(&plan->progress, WF_ALL_COMPUTED, memory_order_release);
    return plan->queue->device->functions->end(plan->queue);
}

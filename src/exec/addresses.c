/* Giving values their addresses before a run. In a steady state this only confirms them. */
#include "exec/serving/derived.h"
#include "exec/serving/published.h"
#include "graph/leaf.h"

static void place_in_arena(const wf_program *program, char *arena) {
    for (size_t id = 0; id < program->graph->nodes.count; id++) {
        const wf_node *node = program->graph->nodes.items[id];
        for (int i = 0; program->live[id] && !node->leaf && i < node->op->output_count; i++) {
            weft_value *value = node->outputs[i];
            const wf_place *place = value ? wf_place_of(program, value) : NULL;
            if (place && !place->is_external) /* an empty value may have no buffer */
                value->tensor.data =
                    arena + (place->buffer == WF_NONE ? 0 : program->buffers[place->buffer].offset);
        }
    }
    for (wf_step *step = program->steps; step < program->steps + program->step_count; step++)
        if (step->workspace != WF_NONE)
            step->context.workspace = arena + program->buffers[step->workspace].offset;
}

static weft_value *live_constant(const wf_program *program, size_t id) {
    const wf_node *node = program->graph->nodes.items[id];
    return program->live[id] && node->op == &wf_constant_op ? node->outputs[0] : NULL;
}

size_t wf_constant_bytes(const wf_program *program) {
    size_t bytes = 0;
    for (size_t id = 0; id < program->graph->nodes.count; id++)
        if (live_constant(program, id))
            bytes += wf_padded_bytes(program,
                                     (size_t)wf_tensor_bytes(&live_constant(program, id)->tensor));
    return bytes;
}

static weft_status place_constants(wf_program *program) {
    wf_device *device = program->plan->executor->device;
    const size_t bytes = wf_constant_bytes(program);
    if (bytes && !wf_is_host(device))
        WF_TRY(wf_reserve_slot(device, &program->constants, bytes, false));
    char *next = program->constants.tensor.data;
    for (size_t id = 0; id < program->graph->nodes.count; id++) {
        weft_value *constant = live_constant(program, id);
        if (!constant)
            continue;
        const weft_tensor *elements = constant->node->leaf->initializer.tensor;
        constant->tensor.data = next ? next : elements->data;
        if (next) {
            WF_TRY(wf_copy_in(device, NULL, next, elements));
            next += wf_padded_bytes(program, (size_t)wf_tensor_bytes(elements));
        }
    }
    return WEFT_OK;
}

static weft_status check_saved_statistics(const wf_slot *slot, const weft_value *wanted) {
    if (wf_slot_holds(slot, &wanted->tensor))
        return WEFT_OK;
    if (!slot->has_value)
        wf_set_error(WEFT_ERROR_STATE,
                     "no statistics are saved: first run a training plan, or one with "
                     "save_statistics, or load a checkpoint that has them");
    else
        wf_set_error(WEFT_ERROR_STATE,
                     "the saved statistics are for other rows: they are %s %s, but this input "
                     "needs %s %s",
                     weft_dtype_name(slot->tensor.dtype), WF_SHAPE_TEXT(&slot->tensor.shape),
                     weft_dtype_name(wf_dtype_of(wanted)), WF_SHAPE_TEXT(wf_shape_of(wanted)));
    return wf_fail_at(wanted->node->owner);
}

static weft_status prepare_state(weft_executor *executor, const wf_external *state) {
    if (state->slot->role != WEFT_STATISTICS)
        return (state->is_written ? wf_make_writable : wf_materialize)(
            executor, state->slot, state->value->node->leaf->origin);
    if (!state->is_written)
        return check_saved_statistics(state->slot, state->value);
    /* The old ones must survive a run that fails. */
    return wf_reserve_slot(executor->device, state->slot,
                           (size_t)wf_tensor_bytes(&state->value->tensor), true);
}

static weft_status prepare_persistent(weft_plan *plan, const wf_external *kept) {
    if (wf_slot_holds(kept->slot, &kept->value->tensor))
        return WEFT_OK;
    WF_TRY(wf_check_state_is_blank(plan->whole, kept->slot, kept->value));
    plan->is_state_placed = false;
    return wf_clear_slot_as(plan->executor->device, kept->slot, &kept->value->tensor);
}

static weft_status prepare(const wf_program *program, const wf_external *external) {
    weft_executor *executor = program->plan->executor;
    const wf_port *port = external->port;
    if (external->kind == WF_STATE)
        return prepare_state(executor, external);
    if (external->kind == WF_DERIVED)
        return wf_refresh_derived(program->plan, wf_derived_of(external->slot));
    if (external->kind == WF_PERSISTENT)
        return prepare_persistent(program->plan, external);
    if (external->kind == WF_FED)
        return WEFT_OK;
    const weft_value *result = program->results[port - program->plan->ports];
    return wf_check_fits(&port->tensor, &result->tensor) ? wf_fail_at(port->value->node) : WEFT_OK;
}

weft_status wf_reserve_own_state(const wf_program *program) {
    for (size_t i = 0; i < program->externals.count; i++)
        if (program->externals.items[i].kind == WF_PERSISTENT)
            WF_TRY(prepare(program, &program->externals.items[i]));
    return WEFT_OK;
}

/* Whether nothing but the program's own runs has had the state to write, since it last placed the
 * weights that it reads. They can then neither have changed nor moved. */
static bool are_weights_placed(const wf_program *program) {
    const uint64_t writers = program->plan->executor->writers;
    return program->placed_at && program->placed_at + program->writes_state == writers + 1;
}

static weft_status place_externals(wf_program *program) {
    wf_subscriber *subscriber = program->plan->subscriber;
    const bool places_weights = !subscriber && !are_weights_placed(program);
    if (subscriber)
        wf_place_published(program, subscriber);
    if (places_weights)
        program->versions = 0;
    const size_t count = places_weights ? program->externals.count : program->first_read_weight;
    for (size_t i = 0; i < count; i++) {
        const wf_external *external = &program->externals.items[i];
        if ((subscriber && wf_is_weight(external)) ||
            (external->kind == WF_PERSISTENT && program->plan->is_state_placed))
            continue;
        const wf_place *place = wf_place_of(program, external->value);
        if (places_weights && place->is_fixed)
            program->versions += external->slot->version;
        if (external->kind == WF_STATE && !place->is_needed && !external->is_written)
            continue; /* only derived weights read it, and they may do without its memory */
        WF_TRY(prepare(program, external));
        void *data = external->slot ? external->slot->tensor.data : external->port->tensor.data;
        if (!data) /* a caller's empty tensor */
            data = program->plan->arena.tensor.data;
        if (external->value->tensor.data != data) {
            external->value->tensor.data = data;
            program->steady_runs = 0;
        }
    }
    return WEFT_OK;
}

/* The old arena goes first, since the results in it have expired and memory may be short. */
static weft_status grow_arena(weft_plan *plan, size_t bytes) {
    wf_device *device = plan->executor->device;
    if (bytes > plan->arena.capacity) {
        device->functions->release(device, plan->arena.tensor.data);
        plan->arena.tensor.data = NULL;
        plan->arena.capacity = 0;
        plan->last_folded = NULL;
    }
    return wf_reserve_slot(device, &plan->arena, bytes, false);
}

static weft_status check_fed(const wf_program *program) {
    for (size_t i = 0; i < program->first_read_weight; i++) {
        const wf_external *external = &program->externals.items[i];
        if (external->kind == WF_FED && !external->port->has_data)
            return wf_fail_unfed(external->port);
    }
    return WEFT_OK;
}

/* Whether all but the published weights are where the program's last run had them. A stream's runs
 * are so short that checking each address would show. */
static bool has_nothing_moved(const wf_program *program) {
    const weft_plan *plan = program->plan;
    return plan->is_state_placed && plan->are_ports_placed &&
           (plan->subscriber ||
            (are_weights_placed(program) && program->arena == plan->arena.tensor.data));
}

static weft_status place_all_but_views(wf_program *program) {
    weft_plan *plan = program->plan;
    WF_TRY(check_fed(program));
    WF_TRY(grow_arena(plan, program->arena_bytes));
    if (!program->arena)
        WF_TRY(place_constants(program));
    if (program->arena != plan->arena.tensor.data) {
        program->arena = plan->arena.tensor.data;
        program->steady_runs = 0;
        place_in_arena(program, plan->arena.tensor.data);
    }
    WF_TRY(place_externals(program));
    plan->is_state_placed = plan->are_ports_placed = true;
    return WEFT_OK;
}

weft_status wf_place_values(wf_program *program) {
    wf_subscriber *subscriber = program->plan->subscriber;
    if (!has_nothing_moved(program))
        WF_TRY(place_all_but_views(program));
    else if (subscriber)
        wf_place_published(program, subscriber);
    if (!subscriber)
        program->placed_at = program->plan->executor->writers + 1;
    for (size_t i = 0; program->steady_runs == 0 && i < program->views.count; i++) {
        weft_value *view = program->views.items[i];
        view->tensor.data = wf_element(view->base->tensor.data, wf_dtype_of(view), view->offset);
    }
    return WEFT_OK;
}

/* A plan's life, and its cache of programs. */
#include "exec/plan.h"

#include <string.h>

#include "base/options.h"
#include "base/random.h"
#include "exec/cuts/cuts.h"
#include "exec/peers.h"
#include "exec/serving/prepare.h"
#include "graph/leaf.h"
#include "graph/signature.h"
#include "graph/state.h"
#include "graph/subgraph.h"

static weft_status check_request(const weft_executor *executor, weft_mode mode, weft_values outputs,
                                 const weft_plan_options *options) {
    WF_TRY(weft_graph_status(executor->graph));
    WF_TRY(wf_check_no_attempt(executor->graph));
    if (mode < WEFT_TRAIN || mode > WEFT_INFER_CACHED)
        return wf_fail(WEFT_ERROR_ARGUMENT, "mode %d is unknown", (int)mode);
    if (options->cached_shapes < 2)
        return wf_fail(WEFT_ERROR_ARGUMENT, "cached_shapes is %d, but must be at least 2",
                       options->cached_shapes);
    if (!outputs.items || outputs.count == 0)
        return wf_fail(WEFT_ERROR_ARGUMENT, "a plan needs at least one output");
    for (size_t i = 0; i < outputs.count; i++)
        if (!outputs.items[i] || outputs.items[i]->node->graph != executor->graph)
            return wf_fail(WEFT_ERROR_ARGUMENT, "output %zu %s", i,
                           outputs.items[i] ? "belongs to another graph" : "is NULL");
    for (size_t i = 0; i < outputs.count; i++)
        WF_TRY(wf_check_outside_loops(outputs.items[i], "an output"));
    return WEFT_OK;
}

wf_port *wf_port_of(const weft_plan *plan, const weft_value *value) {
    enum { FEW = 8 }; /* which are quicker to look through than the subgraph is to search */
    for (size_t i = 0; plan->port_count <= FEW && i < plan->port_count; i++)
        if (plan->ports[i].value == value)
            return &plan->ports[i];
    const int32_t number = wf_value_number(&plan->subgraph, value);
    return number < 0 ? NULL : plan->port_by_value[number];
}

weft_status wf_reserve_ports(weft_plan *plan, size_t most) {
    wf_region *region = &plan->whole->region;
    plan->ports = wf_region_allocate(region, most, sizeof *plan->ports);
    plan->port_by_value = wf_region_allocate(region, plan->subgraph.value_count, sizeof(wf_port *));
    return plan->ports && plan->port_by_value ? WEFT_OK : WEFT_ERROR_MEMORY;
}

wf_port *wf_add_port(weft_plan *plan, const weft_value *value) {
    wf_port **port = &plan->port_by_value[wf_value_number(&plan->subgraph, value)];
    if (!*port) {
        *port = &plan->ports[plan->port_count++];
        (*port)->value = value;
        (*port)->tensor = value->tensor;
    }
    return *port;
}

static weft_status add_ports(weft_plan *plan, weft_values outputs) {
    const wf_subgraph *subgraph = &plan->subgraph;
    size_t most = outputs.count;
    for (size_t i = 0; i < subgraph->node_count; i++)
        most += subgraph->nodes[i]->op == &wf_input_op;
    WF_TRY(wf_reserve_ports(plan, most));
    for (size_t i = 0; i < subgraph->node_count; i++) {
        if (subgraph->nodes[i]->op == &wf_input_op) {
            wf_port *port = wf_add_port(plan, subgraph->nodes[i]->outputs[0]);
            port->is_input = true;
            port->has_shape = wf_shape_is_known(&port->tensor.shape);
        }
    }
    for (size_t i = 0; i < outputs.count; i++)
        wf_add_port(plan, outputs.items[i])->is_output = true;
    plan->by_address = wf_region_allocate(&plan->region, plan->port_count, sizeof(wf_port *));
    return plan->by_address ? WEFT_OK : WEFT_ERROR_MEMORY;
}

static bool trains(const weft_plan *plan) {
    for (size_t i = 0; i < plan->subgraph.node_count; i++)
        if (wf_updates_variables(plan->subgraph.nodes[i]))
            return true;
    return plan->mode == WEFT_TRAIN;
}

/* Tells later loads which training state to read, and refuses state that a load has left out. */
static weft_status claim_training_state(const weft_plan *plan, bool claims) {
    for (size_t i = 0; i < plan->subgraph.node_count; i++) {
        const weft_value *value = plan->subgraph.nodes[i]->outputs[0];
        if (weft_value_role(value) != WEFT_TRAINING_STATE)
            continue;
        /* A load under way may have decided to skip it. One that starts later needs the mutex
         * before it decides, and so sees the claim. */
        if (!claims && plan->executor->users == WF_WRITING_CALL)
            return wf_fail(WEFT_ERROR_BUSY,
                           "the executor is busy: the plan needs %s, which a load or a write "
                           "under way may change",
                           value->name);
        wf_slot *slot = wf_slot_named(&plan->executor->state, value->name, WEFT_TRAINING_STATE);
        if (!slot)
            return WEFT_ERROR_MEMORY;
        if (slot->skipped)
            return wf_fail(WEFT_ERROR_STATE,
                           "the plan needs %s, which the last load skipped: load after compiling, "
                           "or have the load's options ask for training state or for weights only",
                           value->name);
        slot->in_a_plan |= claims;
    }
    return WEFT_OK;
}

static weft_status claim_state(const weft_plan *plan) {
    if (!trains(plan))
        return WEFT_OK;
    wf_lock(&plan->executor->mutex);
    weft_status status = claim_training_state(plan, false);
    if (status == WEFT_OK)
        status = claim_training_state(plan, true);
    wf_unlock(&plan->executor->mutex);
    return status;
}

static const wf_port *input_without_shape(const weft_plan *plan) {
    for (const wf_port *port = plan->ports; port < plan->ports + plan->port_count; port++)
        if (port->is_input && !port->has_shape)
            return port;
    return NULL;
}

static weft_status keep_outputs(weft_plan *plan, weft_values outputs) {
    weft_value **kept = wf_region_allocate(&plan->region, outputs.count, sizeof(weft_value *));
    if (!kept)
        return WEFT_ERROR_MEMORY;
    memcpy(kept, outputs.items, outputs.count * sizeof(weft_value *));
    plan->outputs = (weft_values){kept, outputs.count};
    return WEFT_OK;
}

static weft_status hash_structure(weft_plan *plan) {
    if (plan->has_structure)
        return WEFT_OK;
    uint64_t hash;
    WF_TRY(wf_hash_subgraph(&plan->subgraph, plan->outputs, &plan->executor->allocator, &hash));
    plan->structure = wf_random_bits(hash, plan->mode);
    plan->has_structure = true;
    return WEFT_OK;
}

static weft_status set_up(weft_plan *plan, weft_values outputs) {
    weft_executor *executor = plan->executor;
    WF_TRY(keep_outputs(plan, outputs));
    WF_TRY(wf_find_subgraph(executor->graph, outputs, &plan->region, &plan->subgraph));
    WF_TRY(wf_check_updates(plan->subgraph.nodes, plan->subgraph.node_count, &executor->allocator));
    WF_TRY(add_ports(plan, outputs));
    WF_TRY(wf_find_states(plan));
    WF_TRY(wf_find_peers(plan));
    if (plan->collective)
        WF_TRY(hash_structure(plan));
    plan->cpu =
        (wf_cpu){.isa = executor->isa, .threads = executor->threads, .pool = executor->pool};
    plan->queue = executor->device->functions->open_queue(executor->device);
    if (!plan->queue)
        return weft_last_status();
    plan->queue->cpu = &plan->cpu;
    /* If every input's shape is known, compiling now reports errors early. It fails with
     * WEFT_ERROR_STATE if a shape depends on the elements of a feed, which must come first. */
    weft_status status = input_without_shape(plan) ? WEFT_OK : wf_choose_program(plan);
    if (plan->stages)
        status = wf_choose_first_program(plan);
    if (status && status != WEFT_ERROR_STATE)
        return status;
    return claim_state(plan);
}

static void link_plan(weft_plan *plan) {
    weft_executor *executor = plan->executor;
    wf_lock(&executor->mutex);
    plan->next = executor->plans;
    if (plan->next)
        plan->next->previous = plan;
    executor->plans = plan;
    wf_unlock(&executor->mutex);
}

static void unlink_plan(weft_plan *plan) {
    weft_executor *executor = plan->executor;
    wf_lock(&executor->mutex);
    *(plan->previous ? &plan->previous->next : &executor->plans) = plan->next;
    if (plan->next)
        plan->next->previous = plan->previous;
    wf_unlock(&executor->mutex);
}

weft_plan *weft_compile(weft_executor *executor, weft_mode mode, weft_values outputs,
                        const weft_plan_options *given) {
    if (!executor) {
        wf_note_null("executor");
        return NULL;
    }
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    if (WF_READ_OPTIONS(&options, given) || check_request(executor, mode, outputs, &options))
        return NULL;
    weft_plan *plan = wf_allocate(&executor->allocator, sizeof *plan);
    if (!plan)
        return NULL;
    *plan = (weft_plan){.executor = executor,
                        .whole = plan,
                        .mode = mode,
                        .options = options,
                        .region = {.allocator = &executor->allocator},
                        .layouts_changed = true,
                        .state = {.region = {.allocator = &executor->allocator}}};
    link_plan(plan);
    if (set_up(plan, outputs)) {
        weft_plan_free(plan);
        return NULL;
    }
    return plan;
}

void wf_drop_programs(weft_plan *plan) {
    while (plan->programs) {
        wf_program *program = plan->programs;
        plan->programs = program->next;
        wf_program_free(program);
    }
    wf_drop_preparation(plan);
    plan->current = plan->finished = NULL;
}

static void free_programs_and_arena(weft_plan *plan) {
    wf_device *device = plan->executor->device;
    wf_drop_programs(plan);
    device->functions->release(device, plan->arena.tensor.data);
    wf_release(&plan->executor->allocator, plan->guard_image);
}

void weft_plan_free(weft_plan *plan) {
    if (!plan)
        return;
    wf_device *device = plan->executor->device;
    const weft_allocator *allocator = &plan->executor->allocator;
    wf_stop_runner(plan);
    unlink_plan(plan);
    for (size_t i = 0; i < plan->stage_count; i++)
        free_programs_and_arena(&plan->stages[i]);
    free_programs_and_arena(plan);
    if (plan->queue)
        device->functions->close_queue(plan->queue);
    for (size_t i = 0; i < plan->port_count; i++)
        device->functions->release(device, plan->ports[i].feed.tensor.data);
    wf_release_slots(device, &plan->state);
    wf_release(allocator, plan->cpu.scratch);
    wf_region_release(&plan->region);
    wf_release(allocator, plan);
}

weft_status wf_check_idle(const weft_plan *plan) {
    if (!plan)
        return wf_fail_null("plan");
    if (plan->running)
        return wf_fail(WEFT_ERROR_BUSY, "the plan is running: call weft_wait first");
    return WEFT_OK;
}

size_t wf_granted_scratch(size_t asked) {
    const int64_t wanted = wf_min((int64_t)asked, WF_SCRATCH_BYTES);
    return wf_allocated_bytes((size_t)wf_max(wanted, WF_LEAST_SCRATCH_BYTES));
}

weft_status wf_reserve_scratch(weft_plan *plan, size_t asked) {
    const size_t bytes = wf_granted_scratch(asked);
    if (bytes <= plan->cpu.scratch_bytes)
        return WEFT_OK;
    char *grown = wf_allocate(&plan->executor->allocator, bytes);
    if (!grown)
        return WEFT_ERROR_MEMORY;
    wf_release(&plan->executor->allocator, plan->cpu.scratch);
    plan->whole->cpu.scratch = plan->cpu.scratch = grown;
    plan->whole->cpu.scratch_bytes = plan->cpu.scratch_bytes = bytes;
    return WEFT_OK;
}

static wf_program *take_fitting_program(weft_plan *plan) {
    const uint64_t key = wf_hash_inputs(0, plan);
    for (wf_program **link = &plan->programs; *link; link = &(*link)->next) {
        wf_program *program = *link;
        if (wf_program_fits(program, key)) {
            *link = program->next;
            return program;
        }
    }
    return NULL;
}

/* Drops the least recently used program, though never the one that holds the results. */
static void trim_cache(weft_plan *plan) {
    wf_program **oldest = NULL;
    int32_t count = 0;
    for (wf_program **link = &plan->programs; *link; link = &(*link)->next, count++)
        if (*link != plan->finished)
            oldest = link;
    if (count > plan->options.cached_shapes && oldest) {
        wf_program *dropped = *oldest;
        *oldest = dropped->next;
        wf_program_free(dropped);
    }
}

static weft_status choose_from_cache(weft_plan *plan) {
    wf_program *program = take_fitting_program(plan);
    plan->first_cut = NULL;
    if (!program)
        program = wf_program_new(plan, &plan->executor->allocator);
    if (!program)
        return plan->first_cut && plan == plan->whole ? wf_cut_plan(plan) : weft_last_status();
    program->next = plan->programs;
    plan->programs = plan->current = program;
    trim_cache(plan);
    return WEFT_OK;
}

weft_status wf_fail_unfed(const wf_port *port) {
    return wf_fail(WEFT_ERROR_STATE, "input %s has not been fed",
                   wf_node_label(port->value->node).text);
}

static weft_status check_shapes_known(const weft_plan *plan) {
    const wf_port *missing = input_without_shape(plan);
    return missing ? wf_fail_unfed(missing) : WEFT_OK;
}

weft_status wf_choose_program(weft_plan *plan) {
    if (!plan->layouts_changed)
        return WEFT_OK;
    plan->is_state_placed = false;
    WF_TRY(check_shapes_known(plan));
    if (plan->stages)
        return WEFT_OK;
    for (size_t i = 0; i < plan->port_count; i++)
        if (plan->ports[i].decides_shapes)
            WF_TRY(wf_read_key_elements(plan, &plan->ports[i]));
    WF_TRY(plan->preparation ? wf_choose_prepared_program(plan) : choose_from_cache(plan));
    /* The elements of a bound input may change without a call, so they are read for each run. */
    plan->layouts_changed = plan->elements_decide_shapes;
    return WEFT_OK;
}

weft_status weft_plan_signature(weft_plan *plan, uint64_t *signature) {
    WF_TRY(wf_check_idle(plan));
    WF_TRY(check_shapes_known(plan));
    if (!signature)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the signature to set is NULL");
    WF_TRY(hash_structure(plan));
    *signature = wf_hash_inputs(plan->structure, plan);
    return WEFT_OK;
}

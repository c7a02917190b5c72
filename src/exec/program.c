/* Compiling a plan for its present inputs: bind, rewrite, select, schedule, plan memory. */
#include "exec/program.h"

#include <string.h>

#include "exec/profile.h"
#include "exec/serving/derived.h"
#include "graph/leaf.h"
#include "graph/loops/gates.h"
#include "graph/rewrite.h"
#include "graph/signature.h"
#include "graph/subgraph.h"

static const weft_tensor *layout_of(const void *opaque, const weft_value *value) {
    const weft_plan *plan = opaque;
    const bool is_input = value->node->op == &wf_input_op;
    const wf_port *port = is_input || plan != plan->whole ? wf_port_of(plan, value) : NULL;
    return port && (is_input || port->replaces_node) ? &port->tensor : NULL;
}

static bool has_kernel(const void *opaque, const wf_node *node) {
    const wf_device *device = opaque;
    return (node->op->compute && (node->op->flags & WF_OP_ANY_DEVICE)) ||
           device->functions->has_kernel(device, node);
}

static bool is_bound_output(const wf_port *port) {
    return port->is_bound && !port->is_input;
}

static weft_tensor layout_to_record(const wf_port *port, const weft_value *bound) {
    if (!bound)
        return (weft_tensor){0};
    weft_tensor layout = port->is_input
                             ? port->tensor
                             : weft_tensor_view(NULL, wf_dtype_of(bound), *wf_shape_of(bound), 0);
    layout.data = port->is_input ? bound->tensor.data : NULL;
    return layout;
}

static bool is_callers_output(const weft_plan *plan, const weft_value *value) {
    const wf_port *port = wf_port_of(plan->whole, value);
    return port && port->is_output;
}

static weft_status record_ports(wf_program *program, const wf_binding *binding) {
    const weft_plan *plan = program->plan;
    program->layouts = wf_program_allocate(program, plan->port_count, sizeof *program->layouts);
    program->bound = wf_program_allocate(program, plan->port_count, sizeof *program->bound);
    program->results = wf_program_allocate(program, plan->port_count, sizeof(weft_value *));
    if (!program->layouts || !program->bound || !program->results)
        return WEFT_ERROR_MEMORY;
    for (size_t i = 0; i < plan->port_count; i++) {
        const wf_port *port = &plan->ports[i];
        weft_value *bound = wf_bound_value(binding, port->value);
        program->layouts[i] = layout_to_record(port, bound);
        program->bound[i] = is_bound_output(port);
        program->results[i] = port->is_output ? bound : NULL;
        if (!bound && is_callers_output(plan, port->value))
            return wf_fail_not_taken(port->value->node);
    }
    program->key = wf_hash_inputs(0, plan);
    return WEFT_OK;
}

uint64_t wf_hash_inputs(uint64_t hash, const weft_plan *plan) {
    for (size_t i = 0; i < plan->port_count; i++)
        if (plan->ports[i].is_input)
            hash = wf_hash_type(hash, &plan->ports[i].tensor);
    return hash;
}

static bool input_fits(const weft_tensor *key, const wf_port *port) {
    const weft_tensor *elements = &port->key_elements;
    return wf_layouts_equal(key, &port->tensor) &&
           (!key->data || (wf_shapes_equal(&key->shape, &elements->shape) &&
                           memcmp(key->data, elements->data, (size_t)wf_tensor_bytes(key)) == 0));
}

bool wf_program_fits(const wf_program *program, uint64_t key) {
    if (program->key != key)
        return false;
    for (size_t i = 0; i < program->plan->port_count; i++) {
        const wf_port *port = &program->plan->ports[i];
        if (program->bound[i] != is_bound_output(port) ||
            (port->is_input && !input_fits(&program->layouts[i], port)))
            return false;
    }
    return true;
}

static weft_status allocate_timings(wf_program *program) {
    program->timings = wf_program_allocate(program, (size_t)program->step_count, sizeof(wf_timing));
    return program->timings ? WEFT_OK : WEFT_ERROR_MEMORY;
}

/* One allocation, for the step on the host that needs the most. */
static weft_status reserve_scratch(const wf_program *program) {
    int64_t most = WF_NONE;
    for (int32_t i = 0; i < program->step_count; i++) {
        const wf_kernel *kernel = &program->steps[i].kernel;
        if (kernel->launch && (kernel->on_host || wf_is_host(program->plan->executor->device)))
            most = wf_max(most, (int64_t)kernel->scratch_bytes);
    }
    return most == WF_NONE ? WEFT_OK : wf_reserve_scratch(program->plan, (size_t)most);
}

/* Refuses an impossibly large plan before any of it is allocated. This also keeps the sums in the
 * plan's report from overflowing. */
static weft_status check_total_bytes(const wf_program *program) {
    size_t bytes = program->arena_bytes;
    for (size_t i = 0; bytes <= WF_MAX_BYTES && i < program->externals.count; i++) {
        const wf_external *external = &program->externals.items[i];
        if (external->slot || !external->port->is_bound)
            bytes += (size_t)wf_tensor_bytes(&external->value->tensor);
    }
    if (bytes > WF_MAX_BYTES)
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "the plan's arena, variables and feeds add up to over 2^48 bytes");
    return WEFT_OK;
}

/* The rewrites that wait in each round. A general rewrite would take nodes out of the patterns that
 * a more particular one looks for, so the most general wait longest. */
static const uint64_t rounds[] = {WEFT_REWRITE_ELEMENTWISE_CHAINS | WEFT_REWRITE_EPILOGUES |
                                      WEFT_REWRITE_ADD_INTO_NORM | WEFT_REWRITE_NORM_ACTIVATION,
                                  WEFT_REWRITE_ELEMENTWISE_CHAINS | WEFT_REWRITE_EPILOGUES,
                                  WEFT_REWRITE_ELEMENTWISE_CHAINS, 0};

static weft_status compile(wf_program *program, wf_binding *binding) {
    const weft_plan *plan = program->plan;
    const weft_status status = wf_bind(&plan->subgraph, program->allocator, binding);
    program->graph = binding->graph;
    WF_TRY(status);
    if (binding->kept) /* the user's own updates were checked when the plan was made */
        WF_TRY(wf_check_updates((const wf_node *const *)program->graph->nodes.items,
                                program->graph->nodes.count, &plan->executor->allocator));
    WF_TRY(record_ports(program, binding));
    WF_TRY(wf_optimize(binding, rounds, program->results, plan->port_count));
    if (plan->options.recompute)
        WF_TRY(wf_recompute(binding, program->results, plan->port_count));
    WF_TRY(wf_order_loops(binding, program->results, plan->port_count));
    WF_TRY(wf_select_nodes(program, binding));
    program->graph->binding = NULL;
    WF_TRY(wf_schedule(program));
    WF_TRY(wf_find_routines(program, binding));
    WF_TRY(reserve_scratch(program));
    if (plan->options.profile)
        WF_TRY(allocate_timings(program));
    WF_TRY(wf_plan_buffers(program));
    WF_TRY(wf_pack_buffers(program));
    return check_total_bytes(program);
}

/* A plan that checks its values must name the node that went wrong, so it keeps the nodes apart. */
static uint64_t disabled_rewrites(const weft_plan_options *options) {
    const uint64_t joining = WEFT_REWRITE_ADD_INTO_NORM | WEFT_REWRITE_EPILOGUES |
                             WEFT_REWRITE_ELEMENTWISE_CHAINS | WEFT_REWRITE_NORM_ACTIVATION |
                             WEFT_REWRITE_NORM_INTO_CONV | WEFT_REWRITE_RECOGNITION |
                             WEFT_REWRITE_LOOPS;
    return options->disabled_rewrites | (options->check_finite ? joining : 0);
}

wf_program *wf_program_new(weft_plan *plan, const weft_allocator *allocator) {
    if (wf_check_no_attempt(plan->executor->graph))
        return NULL;
    wf_program *program = wf_allocate_zeroed(allocator, 1, sizeof *program);
    if (!program)
        return NULL;
    program->plan = plan;
    program->allocator = allocator;
    wf_binding binding = {.mode = plan->mode,
                          .options = &plan->options,
                          .disabled_rewrites = disabled_rewrites(&plan->options),
                          .layout_of = layout_of,
                          .evaluate = wf_evaluate_early,
                          .plan = plan,
                          .has_kernel = has_kernel,
                          .device = plan->executor->device};
    if (compile(program, &binding)) {
        wf_program_free(program);
        return NULL;
    }
    return program;
}

void wf_program_free(wf_program *program) {
    const weft_allocator *allocator = program->allocator;
    wf_device *device = program->plan->executor->device;
    if (program->plan->last_folded == program)
        program->plan->last_folded = NULL;
    if (program->recording)
        device->functions->release_recording(device, program->recording);
    device->functions->release(device, program->constants.tensor.data);
    for (int32_t i = 0; i < program->step_count; i++)
        if (program->steps[i].loaded_routine.memory)
            device->functions->release(device, program->steps[i].loaded_routine.memory);
    wf_release_derived_of(program);
    wf_release(allocator, program->externals.items);
    wf_release(allocator, program->views.items);
    weft_graph_free(program->graph);
    wf_release(allocator, program);
}

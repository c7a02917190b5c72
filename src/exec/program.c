/* Compiling a plan for its present inputs: bind, select, schedule, plan memory. */
#include "exec/program.h"

static const weft_tensor *layout_of(const void *plan, const weft_value *input) {
    return &((const weft_plan *)plan)->port_by_value[input->id]->tensor;
}

static bool has_kernel(const void *opaque, const wf_node *node) {
    const wf_device *device = opaque;
    return (node->op->flags & WF_OP_ANY_DEVICE) || device->functions->has_kernel(device, node);
}

static bool is_bound_output(const wf_port *port) {
    return port->is_bound && !port->is_input;
}

static weft_status record_key(wf_program *program) {
    const weft_plan *plan = program->plan;
    program->layouts = wf_program_allocate(program, plan->port_count, sizeof *program->layouts);
    program->bound = wf_program_allocate(program, plan->port_count, sizeof *program->bound);
    if (!program->layouts || !program->bound)
        return WEFT_ERROR_MEMORY;
    for (size_t i = 0; i < plan->port_count; i++) {
        program->layouts[i] = plan->ports[i].tensor;
        program->bound[i] = is_bound_output(&plan->ports[i]);
    }
    return WEFT_OK;
}

bool wf_program_fits(const wf_program *program) {
    for (size_t i = 0; i < program->plan->port_count; i++) {
        const wf_port *port = &program->plan->ports[i];
        if (program->bound[i] != is_bound_output(port) ||
            (port->is_input && !wf_layouts_equal(&program->layouts[i], &port->tensor)))
            return false;
    }
    return true;
}

static weft_status compile(wf_program *program, wf_binding *binding) {
    const weft_plan *plan = program->plan;
    const weft_status status = wf_bind(&plan->subgraph, &plan->executor->allocator, binding);
    program->graph = binding->graph;
    WF_TRY(status);
    WF_TRY(record_key(program));
    WF_TRY(wf_select_nodes(program, binding));
    program->graph->binding = NULL;
    WF_TRY(wf_schedule(program));
    WF_TRY(wf_plan_buffers(program));
    return wf_pack_buffers(program);
}

wf_program *wf_program_new(weft_plan *plan) {
    wf_program *program = wf_allocate_zeroed(&plan->executor->allocator, 1, sizeof *program);
    if (!program)
        return NULL;
    program->plan = plan;
    wf_binding binding = {.mode = plan->mode,
                          .saves_statistics =
                              plan->mode == WEFT_TRAIN ||
                              (plan->mode == WEFT_INFER && plan->options.save_statistics),
                          .layout_of = layout_of,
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
    const weft_allocator *allocator = &program->plan->executor->allocator;
    wf_device *device = program->plan->executor->device;
    if (program->recording)
        device->functions->release_recording(device, program->recording);
    for (int32_t i = 0; device->functions->release_kernel && i < program->step_count; i++)
        device->functions->release_kernel(device, &program->steps[i].kernel);
    device->functions->release(device, program->constants.tensor.data);
    wf_release(allocator, program->externals.items);
    wf_release(allocator, program->views.items);
    weft_graph_free(program->graph);
    wf_release(allocator, program);
}

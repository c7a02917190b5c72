/* For one step, each kernel's launcher is replaced by a wrapper that calls the watcher. */
#include "census/watch.h"

#include <stdlib.h>
#include <string.h>

#include "graph/node.h"

/* The wrappers have no argument to find these by. */
static const wf_program *program;
static const wf_device_functions *device;
static wf_kernel *kernels; /* for each step, as the device chose it */
static watcher watching;

static int32_t step_of(const weft_compute_context *context) {
    return (int32_t)((const wf_step *)context - program->steps);
}

static weft_status launch_watched(weft_compute_context *context) {
    const int32_t step = step_of(context);
    WF_TRY(watching.before(step, context->stream));
    WF_TRY(kernels[step].launch(context));
    return watching.after(step, context->stream, (int64_t)wf_least_bytes(context));
}

static weft_status launch_together_watched(const weft_compute_context *const *contexts, int count) {
    const int32_t step = step_of(contexts[0]);
    int64_t bytes = 0;
    for (int i = 0; i < count; i++)
        bytes += (int64_t)wf_least_bytes(contexts[i]);
    WF_TRY(watching.before(step, contexts[0]->stream));
    WF_TRY(kernels[step].launch_together(contexts, count));
    return watching.after(step, contexts[0]->stream, bytes);
}

/* A routine must read what its steps take from outside it, and write what a loop collects. */
static int64_t least_bytes_of_routine(int32_t first) {
    const int32_t end = wf_next_step(program, first);
    int64_t bytes = 0;
    for (const wf_step *step = &program->steps[first]; step < program->steps + end; step++) {
        const wf_node *node = step->context.node;
        if (!step->is_joined && step->within != program->steps[first].within)
            continue;
        for (int i = 0; i < node->input_count; i++)
            if (wf_reads_input(node, i) &&
                wf_place_of(program, wf_root_of(node->inputs[i]))->step < first)
                bytes += wf_min(wf_tensor_bytes(&node->inputs[i]->tensor),
                                wf_tensor_bytes(&wf_root_of(node->inputs[i])->tensor));
        if (wf_loop_role_of(node) == WF_LOOP_COLLECTOR)
            bytes += wf_tensor_bytes(step->context.outputs[0]);
    }
    return bytes;
}

static weft_status launch_routine_watched(const weft_compute_context *context,
                                          const wf_routine *routine, const void *loaded,
                                          const wf_trips *trips) {
    const int32_t step = step_of(context);
    WF_TRY(watching.before(step, context->stream));
    WF_TRY(device->launch_routine(context, routine, loaded, trips));
    return watching.after(step, context->stream, least_bytes_of_routine(step));
}

weft_status take_watched_step(workload *w, watcher functions) {
    program = w->plan->current;
    device = w->executor->device->functions;
    watching = functions;
    kernels = calloc((size_t)program->step_count, sizeof *kernels);
    if (!kernels)
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory");
    wf_device_functions wrapped = *device;
    wrapped.launch_routine = launch_routine_watched;
    w->executor->device->functions = &wrapped;
    for (int32_t i = 0; i < program->step_count; i++) {
        kernels[i] = program->steps[i].kernel;
        program->steps[i].kernel.launch_together = launch_together_watched;
        program->steps[i].kernel.launch = launch_watched;
    }
    const weft_status status = w->step(w, 1);
    for (int32_t i = 0; i < program->step_count; i++)
        program->steps[i].kernel = kernels[i];
    w->executor->device->functions = device;
    free(kernels);
    return status;
}

bool set_up_watched(workload *w, const char *name, const char *precision, const char *device_name) {
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.device = device_name;
    options.threads = 1;
    options.disable_cuda_graphs = 1;
    *w = (workload){.g = weft_graph_new(), .plan_options = WEFT_PLAN_DEFAULTS};
    if (!choose_precision(w->g, &options, precision)) {
        wf_set_error(WEFT_ERROR_ARGUMENT, "the precision is f32, tf32, bf16 or f16");
        return false;
    }
    w->executor = weft_executor_new(w->g, &options);
    if (w->executor && !set_up_training(w, name) && !set_up_norm(w, name) &&
        !set_up_recurrent(w, name) && !set_up_stream_conv(w, name))
        wf_set_error(WEFT_ERROR_ARGUMENT, "there is no such workload");
    return w->plan;
}

void tear_down_watched(workload *w) {
    weft_executor_free(w->executor);
    weft_graph_free(w->g);
    for (int i = 0; i < w->array_count; i++)
        weft_array_free(w->arrays[i]);
}

/* The first half of the memory planner, which gives each computed value a buffer and finds when
 * that buffer is in use. pack.c then gives the buffers their offsets in the arena.
 *
 * Invariants:
 *
 * 1. Each value that a step computes has one buffer, unless it is external. A view has none, and
 *    using it counts as using the value that it looks into.
 * 2. A buffer is in use from the start of `first_step` until every step in `last_uses` has ended.
 *    Buffers are numbered in the order of their first steps.
 * 3. A result, and a fixed value that is read after the folded steps, is in use for good, because
 *    it must still be there after the run.
 * 4. An output takes over an input's buffer only if the op allows that, their elements have the
 *    same addresses, and every other step that uses the buffer is sure to have ended.
 * 5. A kernel's workspace is a buffer that only its own step uses.
 * 6. A buffer that is filled before a loop's first trip, and used in its trips, is in use until the
 *    loop's exit. */
#include "exec/program.h"
#include "graph/node.h"

/* The step up to which a use by `step` keeps the value's memory: see invariant 6. */
static int32_t end_of_use(const wf_program *program, int32_t step, const weft_value *value) {
    const int32_t filled = wf_place_of(program, value)->step;
    for (const wf_loop_steps *loop = program->steps[step].within;
         loop && filled < loop->first_repeated; loop = loop->outer)
        step = loop->exit;
    return step;
}

/* Fills `uses`, by value id, with the last steps that touch each value's memory. */
static void find_last_uses(const wf_program *program, wf_clock *uses) {
    for (int32_t step = 0; step < program->step_count; step++) {
        const wf_node *node = program->steps[step].context.node;
        for (int i = 0; node && i < node->input_count; i++) {
            const weft_value *read = wf_reads_input(node, i) ? wf_root_of(node->inputs[i]) : NULL;
            if (read)
                wf_clock_add(&uses[read->id], program, end_of_use(program, step, read));
        }
        const bool lasts = node && wf_internals_of(node->op).before_trips;
        const int32_t last_write = lasts ? program->steps[step].within->exit : step;
        for (int i = 0; node && i < node->op->output_count; i++)
            if (node->outputs[i])
                wf_clock_add(&uses[node->outputs[i]->id], program, last_write);
    }
    const wf_clock folding = {{program->folded_steps}};
    for (int32_t id = 0; id < program->graph->value_count; id++) {
        const wf_place *place = &program->places[id];
        if (place->results > 0 || (place->is_fixed && !wf_clock_covers(&folding, &uses[id])))
            uses[id].streams[0] = WF_FOREVER;
    }
}

static int32_t add_buffer(wf_program *program, size_t bytes, int32_t step) {
    wf_buffer *buffer = &program->buffers[program->buffer_count];
    *buffer = (wf_buffer){.bytes = bytes, .first_step = step};
    wf_clock_add(&buffer->last_uses, program, step);
    return program->buffer_count++;
}

/* Element i of the input and element i of the output would have one address. */
static bool lines_up(const weft_value *input, const weft_value *output) {
    return input->offset == 0 && wf_is_dense(&input->tensor) &&
           wf_dtype_bytes(wf_dtype_of(input)) == wf_dtype_bytes(wf_dtype_of(output)) &&
           wf_tensor_bytes(&input->tensor) == wf_tensor_bytes(&output->tensor) &&
           wf_tensor_bytes(&wf_root_of(input)->tensor) == wf_tensor_bytes(&output->tensor);
}

static bool may_overwrite(const weft_value *output, int input) {
    return input < 64 && (output->in_place >> input & 1);
}

/* The op must allow it for every way in which the node reads that memory. */
static bool node_allows(const wf_program *program, const weft_value *output, int32_t buffer) {
    const wf_node *node = output->node;
    for (int i = 0; i < node->input_count; i++)
        if (wf_reads_input(node, i) &&
            wf_place_of(program, wf_root_of(node->inputs[i]))->buffer == buffer &&
            !(may_overwrite(output, i) && lines_up(node->inputs[i], output)))
            return false;
    for (int i = 0; i < node->op->output_count; i++)
        if (node->outputs[i] && wf_place_of(program, node->outputs[i])->buffer == buffer)
            return false;
    return true;
}

/* The buffer of an input that the output can take over, or WF_NONE. */
static int32_t buffer_to_overwrite(const wf_program *program, const weft_value *output,
                                   int32_t step) {
    wf_clock by_its_end = program->steps[step].after;
    wf_clock_add(&by_its_end, program, step);
    for (int i = 0; output->in_place && i < output->node->input_count; i++) {
        if (!may_overwrite(output, i) || !wf_reads_input(output->node, i))
            continue;
        const int32_t buffer = wf_place_of(program, wf_root_of(output->node->inputs[i]))->buffer;
        if (buffer != WF_NONE &&
            wf_clock_covers(&by_its_end, &program->buffers[buffer].last_uses) &&
            node_allows(program, output, buffer))
            return buffer;
    }
    return WF_NONE;
}

static void give_buffers(wf_program *program, int32_t index, const wf_clock *uses) {
    wf_step *step = &program->steps[index];
    const wf_node *node = step->context.node;
    for (int i = 0; i < node->op->output_count; i++) {
        const weft_value *output = node->outputs[i];
        if (!wf_is_computed(program, output) || wf_place_of(program, output)->is_external ||
            wf_place_of(program, output)->buffer != WF_NONE) /* a collector has two steps */
            continue;
        const size_t bytes = (size_t)wf_tensor_bytes(&output->tensor);
        int32_t buffer =
            wf_reuses_buffers(program) ? buffer_to_overwrite(program, output, index) : WF_NONE;
        if (buffer == WF_NONE)
            buffer = add_buffer(program, bytes, index);
        wf_clock_merge(&program->buffers[buffer].last_uses, &uses[output->id]);
        wf_place_of(program, output)->buffer = buffer;
        program->unshared_bytes += wf_padded_bytes(program, bytes);
    }
    if (step->kernel.workspace_bytes) {
        step->workspace = add_buffer(program, step->kernel.workspace_bytes, index);
        program->unshared_bytes += wf_padded_bytes(program, step->kernel.workspace_bytes);
    }
}

weft_status wf_plan_buffers(wf_program *program) {
    const weft_allocator *allocator = &program->plan->executor->allocator;
    size_t most = 0;
    for (int32_t i = 0; i < program->step_count; i++)
        if (program->steps[i].context.node)
            most += (size_t)program->steps[i].context.node->op->output_count + 1;
    program->buffers = wf_program_allocate(program, most, sizeof *program->buffers);
    wf_clock *uses =
        wf_allocate_zeroed(allocator, (size_t)program->graph->value_count, sizeof *uses);
    weft_status status = program->buffers && uses ? WEFT_OK : WEFT_ERROR_MEMORY;
    if (status == WEFT_OK)
        find_last_uses(program, uses);
    for (int32_t i = 0; status == WEFT_OK && i < program->step_count; i++) {
        if (program->steps[i].context.node)
            give_buffers(program, i, uses);
        if (program->unshared_bytes > (size_t)WF_MAX_BYTES << 12) /* long before a sum overflows */
            status = wf_fail(WEFT_ERROR_UNSUPPORTED, "the plan's values add up to over 2^60 bytes");
    }
    wf_release(allocator, uses);
    return status;
}

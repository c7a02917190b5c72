/* The test option guard_buffers: the whole arena starts as bytes that are NaN in every float type,
 * and those between the buffers must still be there after the run. */
#include <string.h>

#include "exec/program.h"

enum { PATTERN = 0xff };

static weft_tensor host_image(const wf_program *program) {
    return weft_tensor_view(program->plan->guard_image, WEFT_U8,
                            WEFT_SHAPE((int64_t)program->arena_bytes), 0);
}

weft_status wf_set_guards(const wf_program *program) {
    weft_plan *plan = program->plan;
    wf_release(&plan->executor->allocator, plan->guard_image);
    plan->guard_image = wf_allocate(&plan->executor->allocator, program->arena_bytes);
    if (!plan->guard_image)
        return WEFT_ERROR_MEMORY;
    const weft_tensor image = host_image(program);
    memset(image.data, PATTERN, program->arena_bytes);
    return wf_copy_in(plan->executor->device, NULL, plan->arena.tensor.data, &image);
}

static bool is_intact(const unsigned char *bytes, size_t begin, size_t end) {
    while (begin < end && bytes[begin] == PATTERN)
        begin++;
    return begin == end;
}

static weft_status find_damage(const wf_program *program, const unsigned char *bytes) {
    for (int32_t i = 0; i < program->buffer_count; i++) {
        const wf_buffer *buffer = &program->buffers[i];
        const size_t end =
            buffer->offset + wf_padded_bytes(program, buffer->bytes) + WF_GUARD_BYTES;
        const bool before = !is_intact(bytes, buffer->offset - WF_GUARD_BYTES, buffer->offset);
        if (before || !is_intact(bytes, buffer->offset + buffer->bytes, end)) {
            wf_set_error(WEFT_ERROR_DATA, "the op wrote %s a buffer of %zu bytes",
                         before ? "before" : "past the end of", buffer->bytes);
            return wf_fail_at(program->steps[buffer->first_step].context.node);
        }
    }
    return WEFT_OK;
}

weft_status wf_check_guards(const wf_program *program) {
    const weft_plan *plan = program->plan;
    const weft_tensor image = host_image(program);
    WF_TRY(wf_copy_out(plan->executor->device, &image, plan->arena.tensor.data));
    return find_damage(program, image.data);
}

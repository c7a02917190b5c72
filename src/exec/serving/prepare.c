/* Preparing a plan for real time: a program for every size of block, and all the memory that any of
 * them will touch.
 *
 * Invariants:
 *
 * 1. Each size gets the program that an ordinary plan would compile for it, so results are the same
 *    bits. They are kept as variants, and plan->current is the one that is shown.
 * 2. A program that is kept owns nothing outside the variants' block. The preparation is the user
 *    of their derived weights.
 * 3. A prepared plan has no other programs, and no thread pool, since waking a worker takes a lock
 *    and a system call.
 * 4. Until the last step that can fail, the plan runs as it did before. */
#include "exec/serving/prepare.h"

#include <inttypes.h>
#include <string.h>

#include "base/random.h"
#include "exec/cuts/cuts.h"
#include "exec/serving/derived.h"
#include "platform/memory.h"

enum { MOST_BLOCK = 1 << 16, MOST_PROGRAM_MIB = 256, FIRST_BLOCK_BYTES = 128 << 10 };

/* ---- The inputs ---- */

static weft_status find_block_axes(weft_plan *plan, wf_preparation *p, const char *dimension) {
    for (wf_port *port = plan->ports; port < plan->ports + plan->port_count; port++) {
        for (int64_t axis = 0; port->is_input && axis < wf_rank_of(port->value); axis++) {
            if (wf_length_of(port->value, axis) != WEFT_ANY)
                continue;
            if (!dimension || strcmp(dimension, weft_value_dimension_name(port->value, axis)) == 0)
                WF_TRY(
                    WF_APPEND(&plan->executor->allocator, &p->axes, ((wf_block_axis){port, axis})));
            else if (!port->has_shape)
                return wf_fail(WEFT_ERROR_STATE,
                               "axis %" PRId64 " of input %s is unknown, and is not named %s: "
                               "first give the input a feed or a shape",
                               axis, port->value->name, dimension);
        }
    }
    if (dimension && !p->axes.count)
        return wf_fail(WEFT_ERROR_ARGUMENT,
                       "no input of the plan has an unknown dimension that is named %s", dimension);
    return WEFT_OK;
}

static weft_status set_block_size(const wf_preparation *p, int64_t size) {
    for (const wf_block_axis *each = p->axes.items; each < p->axes.items + p->axes.count; each++)
        each->port->tensor.shape.dims[each->axis] = size;
    for (const wf_block_axis *each = p->axes.items; each < p->axes.items + p->axes.count; each++) {
        wf_port *port = each->port;
        WF_TRY(wf_check_shape(&port->tensor.shape));
        port->tensor = weft_tensor_view(NULL, port->tensor.dtype, port->tensor.shape, 0);
        port->has_data = false;
    }
    return WEFT_OK;
}

/* ---- Compiling every size ---- */

/* What must be equal for one program to take another's place without being copied whole. */
static uint64_t structure_of(const wf_program *program) {
    uint64_t hash = wf_scramble((uintptr_t)program->steps + (uint64_t)program->step_count);
    for (size_t id = 0; id < program->graph->nodes.count; id++) {
        const wf_node *node = program->graph->nodes.items[id];
        if (program->live[id])
            hash = wf_random_bits(hash ^ (uintptr_t)node->op,
                                  (uintptr_t)node ^ (uintptr_t)node->outputs[0] << 20);
    }
    return wf_random_bits(hash, program->graph->region.used);
}

static weft_status add_weight(const weft_plan *plan, wf_preparation *p, wf_weight weight) {
    weft_executor *executor = plan->executor;
    wf_weights *weights = &p->subscriber.weights;
    for (size_t i = 0; i < weights->count; i++)
        if (weights->items[i].slot == weight.slot)
            return WEFT_OK;
    WF_TRY(WF_APPEND(&executor->allocator, weights, weight));
    if (weight.variable)
        return WEFT_OK;
    if (plan->sharing == WF_SHARE_WHAT_EXISTS)
        p->late_weight_bytes += wf_weight_bytes(&weight);
    wf_lock(&executor->weights_mutex);
    wf_derived_of(weight.slot)->users++;
    wf_unlock(&executor->weights_mutex);
    return WEFT_OK;
}

static weft_status add_room(const weft_plan *plan, wf_preparation *p, wf_room room) {
    for (size_t i = 0; i < p->statistics.count; i++) {
        wf_room *known = &p->statistics.items[i];
        if (known->slot == room.slot) {
            known->bytes = room.bytes > known->bytes ? room.bytes : known->bytes;
            return WEFT_OK;
        }
    }
    return WF_APPEND(&plan->executor->allocator, &p->statistics, room);
}

static weft_status note_weight(const weft_plan *plan, wf_preparation *p,
                               const wf_external *external) {
    const weft_value *value = external->value;
    p->uses_executor_state |= external->is_written || external->slot->role == WEFT_STATISTICS;
    if (external->slot->role == WEFT_STATISTICS)
        return add_room(plan, p,
                        (wf_room){external->slot, (size_t)wf_tensor_bytes(&value->tensor)});
    const weft_value *variable = external->kind == WF_STATE ? value->node->leaf->origin : NULL;
    return add_weight(plan, p, (wf_weight){external->slot, variable});
}

/* Notes the memory that the program needs, and allocates the state that the plan owns. */
static weft_status note_needs(wf_preparation *p, const wf_program *program) {
    if (program->arena_bytes > p->arena_bytes)
        p->arena_bytes = program->arena_bytes;
    for (size_t i = 0; i < program->externals.count; i++)
        if (wf_is_weight(&program->externals.items[i]))
            WF_TRY(note_weight(program->plan, p, &program->externals.items[i]));
    return wf_reserve_own_state(program);
}

static weft_status fail_too_much_memory(void) {
    return wf_fail(WEFT_ERROR_UNSUPPORTED,
                   "the programs for all these sizes would take over %d MiB: prepare the plan for "
                   "smaller blocks",
                   MOST_PROGRAM_MIB);
}

/* The graph may refuse sizes below the largest, such as 0, or one that a reshape cannot divide.
 * Those get no program. */
static weft_status compile_size(weft_plan *plan, wf_preparation *p, int64_t size, bool keeps) {
    WF_TRY(set_block_size(p, size));
    wf_begin_variant(&p->programs);
    plan->first_cut = NULL;
    wf_program *program = wf_program_new(plan, &p->programs.in_block);
    if (plan->first_cut)
        return wf_fail_for_cuts(plan, "run in real time");
    if (!program && (size == p->most || weft_last_status() == WEFT_ERROR_MEMORY))
        return weft_last_status();
    if (!program)
        return WEFT_OK;
    p->shown = program;
    weft_status status = note_needs(p, program);
    if (keeps && !status)
        status = wf_keep_variant(&p->programs, (size_t)size, structure_of(program));
    wf_program_free(program);
    const size_t bytes = wf_variants_bytes(&p->programs) + p->late_weight_bytes;
    return !status && bytes > (size_t)MOST_PROGRAM_MIB << 20 ? fail_too_much_memory() : status;
}

/* Fixed values that do not depend on the size should be shared, so that no run computes them. Those
 * that do must not be, or there would be one for each size. To tell them apart, a few sample sizes
 * share all of theirs, and the other sizes only use what the samples have left. */
static weft_status compile_all_sizes(weft_plan *plan, wf_preparation *p) {
    plan->sharing = WF_SHARE_EVERYTHING;
    WF_TRY(compile_size(plan, p, p->most, false));
    for (int64_t size = 1; size < p->most; size += size < 8 ? 1 : size)
        WF_TRY(compile_size(plan, p, size, false));
    plan->sharing = WF_SHARE_WHAT_EXISTS;
    for (int64_t size = 0; size <= p->most; size++)
        WF_TRY(compile_size(plan, p, size, true));
    return WEFT_OK;
}

/* The programs point into the block, so it cannot grow. If it is too small, all starts again. */
static weft_status compile_in_a_block(weft_plan *plan, wf_preparation *p) {
    for (size_t bytes = FIRST_BLOCK_BYTES; bytes < (size_t)MOST_PROGRAM_MIB << 20; bytes *= 2) {
        wf_close_variants(&p->programs);
        WF_TRY(
            wf_open_variants(&p->programs, &plan->executor->allocator, (size_t)p->most + 1, bytes));
        const weft_status status = compile_all_sizes(plan, p);
        if (!status || !p->programs.has_overflowed)
            return status;
    }
    return fail_too_much_memory();
}

/* Leaves each feed as it was, but with room for the largest block. */
static weft_status compile_and_reserve_feeds(weft_plan *plan, wf_preparation *p) {
    const size_t bytes = plan->port_count * sizeof *plan->ports;
    wf_port *before = wf_allocate(&plan->executor->allocator, bytes);
    if (!before)
        return WEFT_ERROR_MEMORY;
    memcpy(before, plan->ports, bytes);
    weft_status status = compile_in_a_block(plan, p);
    plan->sharing = WF_SHARE_WEIGHTS;
    for (size_t i = 0; i < plan->port_count; i++) {
        wf_port *port = &plan->ports[i];
        if (port->is_input && !status)
            status = wf_reserve_slot(plan->executor->device, &port->feed,
                                     (size_t)wf_tensor_bytes(&port->tensor), true);
        port->tensor = before[i].tensor;
        port->has_data = before[i].has_data;
        if (port->has_data && !port->is_bound)
            port->tensor.data = port->feed.tensor.data;
    }
    wf_release(&plan->executor->allocator, before);
    return status;
}

/* ---- Weights and memory ---- */

static void touch_slot(const wf_slot *slot) {
    if (slot->tensor.data)
        wf_touch_pages(slot->tensor.data, slot->capacity);
}

static weft_status fill_executor_state(weft_plan *plan, const wf_preparation *p) {
    for (size_t i = 0; i < p->subscriber.weights.count; i++) {
        const wf_weight *weight = &p->subscriber.weights.items[i];
        WF_TRY(weight->variable ? wf_make_writable(plan->executor, weight->slot, weight->variable)
                                : wf_refresh_derived(plan, wf_derived_of(weight->slot)));
    }
    for (size_t i = 0; i < p->statistics.count; i++) {
        const wf_room *room = &p->statistics.items[i];
        WF_TRY(wf_reserve_slot(plan->executor->device, room->slot, room->bytes, true));
        touch_slot(room->slot);
    }
    return WEFT_OK;
}

/* For a plan that cannot read published weights. Saved statistics may move, so it is a writer. */
static weft_status make_executor_state(weft_plan *plan, const wf_preparation *p) {
    WF_TRY(wf_acquire_state(plan->executor, true));
    const weft_status status = fill_executor_state(plan, p);
    wf_release_state(plan->executor, true);
    return status;
}

/* The system gives a page its memory when it is first used, which would be in a run. */
static void touch_memory(const weft_plan *plan) {
    touch_slot(&plan->arena);
    for (size_t i = 0; i < plan->port_count; i++)
        touch_slot(&plan->ports[i].feed);
    for (size_t i = 0; i < plan->state.all.count; i++)
        touch_slot(plan->state.all.items[i]);
    wf_touch_pages(plan->cpu.scratch, plan->cpu.scratch_bytes);
    wf_touch_code();
}

/* ---- A preparation's life ---- */

static void free_preparation(weft_executor *executor, wf_preparation *p) {
    const wf_weights *weights = &p->subscriber.weights;
    wf_lock(&executor->weights_mutex);
    for (size_t i = 0; i < weights->count; i++)
        if (!weights->items[i].variable)
            wf_release_derived(executor, wf_derived_of(weights->items[i].slot));
    wf_unlock(&executor->weights_mutex);
    wf_close_variants(&p->programs);
    wf_release(&executor->allocator, weights->items);
    wf_release(&executor->allocator, p->statistics.items);
    wf_release(&executor->allocator, p->axes.items);
    wf_release(&executor->allocator, p);
}

void wf_drop_preparation(weft_plan *plan) {
    if (plan->subscriber)
        wf_unsubscribe(plan->executor, plan->subscriber);
    if (plan->preparation)
        free_preparation(plan->executor, plan->preparation);
    plan->subscriber = NULL;
    plan->preparation = NULL;
}

static weft_status check_request(const weft_plan *plan, int64_t most) {
    const weft_plan_options *options = &plan->options;
    if (most < 1)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the largest block is %" PRId64 ", which is below 1",
                       most);
    if (most > MOST_BLOCK)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "the largest block is %" PRId64 ", which is over %d",
                       most, MOST_BLOCK);
    if (!wf_is_host(plan->executor->device))
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "only a plan on the CPU can run in real time");
    if (plan->stages)
        return wf_fail_for_cuts(plan, "run in real time");
    if (plan->collective)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "a plan with peers cannot run in real time");
    if (options->guard_buffers || options->check_finite || options->profile)
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "a plan with the option guard_buffers, check_finite or profile cannot run "
                       "in real time");
    return WEFT_OK;
}

static weft_status build(weft_plan *plan, wf_preparation *p, const char *dimension, int64_t most) {
    WF_TRY(find_block_axes(plan, p, dimension));
    p->most = p->axes.count ? most : 0;
    WF_TRY(compile_and_reserve_feeds(plan, p));
    plan->last_folded = plan->finished = NULL; /* since the arena may move */
    WF_TRY(wf_reserve_slot(plan->executor->device, &plan->arena, p->arena_bytes, false));
    return p->uses_executor_state ? make_executor_state(plan, p)
                                  : wf_subscribe(plan->executor, &p->subscriber);
}

static void show_program(weft_plan *plan, int64_t size) {
    if (!wf_show_variant(&plan->preparation->programs, (size_t)size))
        return;
    plan->current = plan->preparation->shown;
    plan->current->arena = NULL; /* so that every address is worked out again */
    plan->current->versions = plan->current->placed_at = 0;
    plan->last_folded = plan->finished = NULL;
}

weft_status weft_prepare(weft_plan *plan, const char *dimension, int64_t most) {
    WF_TRY(wf_check_idle(plan));
    WF_TRY(check_request(plan, most));
    wf_preparation *p = wf_allocate_zeroed(&plan->executor->allocator, 1, sizeof *p);
    if (!p)
        return WEFT_ERROR_MEMORY;
    const weft_status status = build(plan, p, dimension, most);
    if (status) {
        free_preparation(plan->executor, p);
        return status;
    }
    wf_drop_programs(plan);
    plan->preparation = p;
    plan->subscriber = p->uses_executor_state ? NULL : &p->subscriber;
    plan->cpu.pool = NULL;
    plan->cpu.threads = 1;
    plan->layouts_changed = true;
    show_program(plan, p->most);
    touch_memory(plan);
    return WEFT_OK;
}

/* ---- Choosing ---- */

weft_status wf_fail_unprepared(const weft_plan *plan, const weft_tensor *tensor) {
    return wf_fail(WEFT_ERROR_SHAPE,
                   "shape %s is more than the plan was prepared for, which is blocks of up to "
                   "%" PRId64,
                   WF_SHAPE_TEXT(&tensor->shape), plan->preparation->most);
}

static weft_status read_block_size(const weft_plan *plan, int64_t *size) {
    const wf_preparation *p = plan->preparation;
    *size = 0;
    for (size_t i = 0; i < p->axes.count; i++) {
        const wf_port *port = p->axes.items[i].port;
        const int64_t length = port->tensor.shape.dims[p->axes.items[i].axis];
        if (length > p->most) {
            (void)wf_fail_unprepared(plan, &port->tensor);
            return wf_fail_at(port->value->node);
        }
        if (length != *size && i > 0 && port == p->axes.items[0].port)
            return wf_fail(
                WEFT_ERROR_SHAPE,
                "input %s is %s, but each of its WEFT_ANY axes was prepared as the block: "
                "name one with weft_name_dimension, and prepare for that name",
                port->value->name, WF_SHAPE_TEXT(&port->tensor.shape));
        if (i > 0 && length != *size)
            return wf_fail(WEFT_ERROR_SHAPE,
                           "input %s has a block of %" PRId64 ", but input %s has one of %" PRId64,
                           port->value->name, length, p->axes.items[0].port->value->name, *size);
        *size = length;
    }
    return WEFT_OK;
}

weft_status wf_choose_prepared_program(weft_plan *plan) {
    int64_t size;
    WF_TRY(read_block_size(plan, &size));
    if (!wf_has_variant(&plan->preparation->programs, (size_t)size))
        return wf_fail(WEFT_ERROR_SHAPE,
                       "the graph does not take a block of %" PRId64 ": a plan that is not "
                       "prepared says why",
                       size);
    show_program(plan, size);
    if (!wf_program_fits(plan->current, plan->current->key))
        return wf_fail(WEFT_ERROR_STATE,
                       "the plan was prepared for other shapes or strides of its inputs, other "
                       "bound outputs, or other elements of a feed that decides a shape: call "
                       "weft_prepare again");
    return WEFT_OK;
}

/* Where tensors live in the generated code. Each array there has a range of made-up addresses, so
 * views and slices work on a tensor as they do on any device, and its address still tells which
 * array it is in. A function's body is written before its buffers are packed, since templates ask
 * for workspace as they go. So the body has gaps, which are filled with addresses at the end. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/address_range.h"
#include "base/random.h"
#include "generate/generator.h"

static const weft_dtype arena_types[WF_ARENA_TYPES] = {WEFT_F64, WEFT_I64, WEFT_F32,
                                                       WEFT_I32, WEFT_I8,  WEFT_U8};

static size_t bytes_of(const wf_storage *storage) {
    return (size_t)wf_tensor_bytes(&storage->tensor);
}

/* ---- Made-up addresses ---- */

wf_storage *wf_add_storage(wf_generator *out, wf_storage_kind kind, weft_dtype dtype,
                           weft_shape shape, const char *label) {
    const uint64_t bytes = (uint64_t)(wf_count(&shape) * wf_dtype_bytes(dtype));
    if (wf_count(&shape) > INT32_MAX || bytes > UINTPTR_MAX / 2 - out->next_address)
        wf_refuse_step(out, "%s is too large: generated code takes fewer than 2^31 elements",
                       WF_SHAPE_TEXT(&shape));
    wf_storage *storage = wf_generator_allocate(out, 1, sizeof *storage);
    if (!storage || !WF_ADD(out, &out->storages, storage))
        return NULL;
    out->next_address += WF_ALIGNMENT; /* so that even an empty one has an address of its own */
    *storage = (wf_storage){kind, .label = label};
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it is never followed
    storage->tensor = weft_tensor_view((void *)out->next_address, dtype, shape, 0);
    out->next_address += wf_allocated_bytes((size_t)bytes);
    return storage;
}

wf_storage *wf_storage_at(const wf_generator *out, const void *address) {
    size_t low = 0, high = out->storages.count;
    while (high - low > 1) {
        const size_t middle = (low + high) / 2;
        if ((uintptr_t)out->storages.items[middle]->tensor.data <= (uintptr_t)address)
            low = middle;
        else
            high = middle;
    }
    return out->storages.items[low];
}

static ptrdiff_t bytes_into(const wf_storage *storage, const void *address) {
    return (ptrdiff_t)((uintptr_t)address - (uintptr_t)storage->tensor.data);
}

const weft_tensor *wf_workspace(wf_generator *out, weft_dtype dtype, int64_t count) {
    wf_storage *storage = wf_add_storage(out, WF_IN_ARENA, dtype, WEFT_SHAPE(count), NULL);
    if (!storage)
        return &out->nothing;
    storage->buffer = (wf_buffer){.bytes = bytes_of(storage), .first_step = out->step};
    wf_clock_add(&storage->buffer.last_uses, out->entry->program, out->step);
    return &storage->tensor;
}

const weft_tensor *wf_table(wf_generator *out, const weft_tensor *elements) {
    wf_storage *storage = wf_add_storage(out, WF_IN_FLASH, elements->dtype, elements->shape, NULL);
    void *copy = wf_generator_allocate(out, (size_t)wf_tensor_bytes(elements), 1);
    if (!storage || !copy)
        return &out->nothing;
    const weft_tensor dense = weft_tensor_view(copy, elements->dtype, elements->shape, 0);
    wf_copy_elements(&dense, elements);
    storage->elements = copy;
    return &storage->tensor;
}

bool wf_is_known(const wf_generator *out, const weft_tensor *tensor, weft_tensor *elements) {
    const wf_storage *storage =
        out->status || wf_count(&tensor->shape) == 0 ? NULL : wf_storage_at(out, tensor->data);
    if (!storage || storage->kind != WF_IN_FLASH)
        return false;
    *elements = *tensor;
    elements->device = (weft_device){WEFT_DEVICE_CPU, 0};
    elements->data = (char *)storage->elements + bytes_into(storage, tensor->data);
    return true;
}

const weft_tensor *wf_moving(wf_generator *out, const weft_tensor *row, const char *counter,
                             int64_t stride) {
    const wf_byte_span span = wf_byte_span_of(row);
    const weft_shape extent = WEFT_SHAPE(span.bytes / (int64_t)weft_dtype_size(row->dtype));
    wf_storage *storage = wf_add_storage(out, WF_IN_ROW, row->dtype, extent, NULL);
    weft_tensor *moving = wf_generator_allocate(out, 1, sizeof *moving);
    if (!storage || !moving)
        return &out->nothing;
    storage->origin = (const char *)row->data + span.start;
    storage->motion = stride == 0   ? ""
                      : stride == 1 ? wf_format(out, " + %s", counter)
                                    : wf_format(out, " + %s * %" PRId64, counter, stride);
    *moving = *row;
    moving->data = (char *)storage->tensor.data - span.start;
    return moving;
}

/* ---- Addresses in C ---- */

void wf_print_address(wf_generator *out, const weft_tensor *tensor) {
    (void)WF_ADD(out, &out->gaps, ((wf_gap){out->body.count, tensor->data}));
}

static uint64_t hash_elements(const wf_storage *storage) {
    uint64_t hash = 0;
    for (size_t at = 0, bytes = bytes_of(storage); at < bytes; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, (const char *)storage->elements + at,
               bytes - at < sizeof word ? bytes - at : sizeof word);
        hash = wf_random_bits(hash, word);
    }
    return hash;
}

/* Only the arrays that get a name are written. Those that the model does not name are shared
 * wherever they are equal, such as between two functions. */
static const char *name_in_flash(wf_generator *out, wf_storage *storage) {
    if (!storage->name && !storage->same_as && !storage->role) {
        const char *key = wf_format(out, "%d %zu %" PRIx64, storage->tensor.dtype,
                                    bytes_of(storage), hash_elements(storage));
        wf_storage *earlier = wf_name_map_get(&out->tables, key);
        if (!earlier)
            wf_remember(out, &out->tables, key, storage);
        else if (memcmp(earlier->elements, storage->elements, bytes_of(storage)) == 0)
            storage->same_as = earlier;
    }
    if (!storage->name && !storage->same_as)
        storage->name = wf_new_identifier(
            out, &out->identifiers,
            storage->label ? wf_format(out, "frozen_%s", storage->label) : "constant");
    return storage->same_as ? storage->same_as->name : storage->name;
}

static void print_place(wf_generator *out, wf_text *to, const void *address) {
    wf_storage *storage = wf_storage_at(out, address);
    const char *motion = "";
    while (storage->kind == WF_IN_ROW) {
        motion = wf_format(out, "%s%s", storage->motion, motion);
        address = (const char *)storage->origin + bytes_into(storage, address);
        storage = wf_storage_at(out, address);
    }
    const bool is_member = storage->kind == WF_IN_STRUCT || storage->kind == WF_IN_ARENA;
    const int64_t bytes = bytes_into(storage, address) +
                          (storage->kind == WF_IN_ARENA ? (int64_t)storage->offset : 0);
    wf_print(out, to, "%s%s", is_member ? "model->" : "",
             storage->kind == WF_IN_FLASH ? name_in_flash(out, storage) : storage->name);
    if (bytes)
        wf_print(out, to, " + %" PRId64, bytes / (int64_t)weft_dtype_size(storage->tensor.dtype));
    wf_print(out, to, "%s", motion);
    storage->is_used = true;
    out->entry->uses_model |= is_member;
}

/* ---- The arenas ---- */

static int starting_sooner_first(const void *first, const void *second) {
    const wf_storage *a = *(const wf_storage *const *)first,
                     *b = *(const wf_storage *const *)second;
    if (a->buffer.first_step != b->buffer.first_step)
        return a->buffer.first_step < b->buffer.first_step ? -1 : 1;
    return (uintptr_t)a->tensor.data < (uintptr_t)b->tensor.data ? -1 : 1;
}

/* The functions never run at the same time, so they share the arena. */
static void grow_arena(wf_generator *out, int type, size_t bytes) {
    const weft_dtype dtype = arena_types[type];
    const int64_t count = (int64_t)bytes / wf_dtype_bytes(dtype);
    if (count > INT32_MAX)
        wf_refuse_step(out,
                       "its arena is too large: generated code takes fewer than 2^31 elements");
    if (!out->arenas[type]) {
        out->arenas[type] = wf_add_storage(out, WF_IN_STRUCT, dtype, WEFT_SHAPE(0), NULL);
        if (!out->arenas[type])
            return;
        out->arenas[type]->name = wf_new_identifier(
            out, &out->identifiers, wf_format(out, "arena_%s", weft_dtype_name(dtype)));
        out->arenas[type]->is_arena = true;
    }
    int64_t *length = &out->arenas[type]->tensor.shape.dims[0];
    *length = wf_max(*length, wf_max(count, 1));
}

/* The executor's planner packs the buffers of one type, as if they were all that the program had.
 */
static void pack_arena(wf_generator *out, int type, wf_storages parts) {
    qsort((void *)parts.items, parts.count, sizeof(wf_storage *), starting_sooner_first);
    wf_program program = *out->entry->program;
    program.buffers = wf_generator_allocate(out, parts.count, sizeof *program.buffers);
    program.buffer_count = (int32_t)parts.count;
    program.arena_bytes = 0;
    if (!program.buffers)
        return;
    for (size_t i = 0; i < parts.count; i++)
        program.buffers[i] = parts.items[i]->buffer;
    if (wf_goes_on(out, wf_pack_buffers(&program)))
        grow_arena(out, type, program.arena_bytes);
    for (size_t i = 0; i < parts.count && !out->status; i++) {
        parts.items[i]->offset = program.buffers[i].offset;
        parts.items[i]->name = out->arenas[type]->name;
    }
}

void wf_finish_body(wf_generator *out, size_t first_storage, wf_text *to) {
    for (int type = 0; type < WF_ARENA_TYPES; type++) {
        wf_storages parts = {0};
        for (size_t i = first_storage; i < out->storages.count; i++) {
            wf_storage *storage = out->storages.items[i];
            const weft_dtype dtype = storage->tensor.dtype;
            if (storage->kind == WF_IN_ARENA &&
                (dtype == WEFT_BOOL ? WEFT_U8 : dtype) == arena_types[type])
                (void)WF_ADD(out, &parts, storage);
        }
        if (parts.count)
            pack_arena(out, type, parts);
        wf_release(out->region.allocator, (void *)parts.items);
    }
    size_t done = 0;
    for (size_t i = 0; i < out->gaps.count && !out->status; i++) {
        const wf_gap *gap = &out->gaps.items[i];
        wf_append(out, to, out->body.items + done, gap->position - done);
        print_place(out, to, gap->address);
        done = gap->position;
    }
    wf_print(out, to, "%s", wf_characters(&out->body) + done);
    wf_release_text(out, &out->body);
    out->gaps.count = 0;
}

/* ---- The struct ---- */

/* What the size of a member keeps the next one aligned to. */
static size_t alignment_after(const wf_storage *member) {
    return bytes_of(member) % WF_VECTOR_BYTES == 0 ? WF_VECTOR_BYTES
                                                   : (size_t)wf_dtype_bytes(member->tensor.dtype);
}

/* Members go by falling alignment, so no compiler pads between them, and the offsets are the same
 * on every processor. The header pads the end. */
void wf_lay_out_struct(wf_generator *out) {
    size_t offset = 0;
    for (size_t alignment = WF_VECTOR_BYTES; alignment > 0; alignment /= 2) {
        for (size_t i = 0; i < out->storages.count; i++) {
            wf_storage *member = out->storages.items[i];
            if (member->kind != WF_IN_STRUCT || alignment_after(member) != alignment ||
                !WF_ADD(out, &out->members, member))
                continue;
            member->offset = offset;
            offset += bytes_of(member);
        }
    }
    out->ram_bytes = (uint64_t)wf_round_up(wf_max((int64_t)offset, 1), sizeof(int64_t));
    out->padding_bytes = (size_t)out->ram_bytes - offset;
}

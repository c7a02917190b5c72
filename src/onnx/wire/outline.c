/* A message of a protocol buffer is a row of fields. Each starts with a tag, which is 8 times its
 * number plus its kind. A delimited field goes on with a length, and then that many bytes.
 *
 * Invariants:
 *
 * 1. The outline is the file, but for the fields on the way to a large tensor's raw bytes.
 * 2. The file is walked twice: to count the outline's bytes, and to write them. It may change in
 *    between, so the second walk checks its room too.
 * 3. Only fields of at least LEAST_BYTES are opened, and only along `paths`, which has no cycle.
 *    That bounds the recursion, and the outline's size. */
#include "onnx/wire/outline.h"

#include <inttypes.h>

#include "base/arithmetic.h"
#include "base/memory.h"
#include "io/file_kind.h"

enum { VARINT = 0, FIXED_64 = 1, DELIMITED = 2, FIXED_32 = 5 };
enum { LEAST_BYTES = 4096, MOST_VARINT_BYTES = 10 };

/* ---- Reading fields ---- */

typedef struct reader {
    const wf_source *source;
    uint64_t start, end; /* of the window, in the file */
    uint8_t window[1024];
    weft_status status; /* of reading the file */
} reader;

/* False if it does not end before `end`, or the file cannot be read. */
static bool read_varint(reader *r, uint64_t *at, uint64_t end, uint64_t *number) {
    *number = 0;
    for (unsigned i = 0; i < MOST_VARINT_BYTES && *at < end && !r->status; i++) {
        if (*at < r->start || *at >= r->end) {
            r->start = *at;
            r->end = (uint64_t)wf_min((int64_t)(*at + sizeof r->window), (int64_t)r->source->size);
            r->status = wf_source_read(r->source, r->start, r->window, r->end - r->start);
        }
        const uint8_t byte = r->status ? 0x80 : r->window[(*at)++ - r->start];
        *number |= (uint64_t)(byte & 0x7f) << 7 * i;
        if (!(byte & 0x80))
            return true;
    }
    return false;
}

typedef struct field {
    uint64_t tag;
    uint64_t contents, length; /* of what follows the tag and any varint; it may pass the end */
} field;

/* False also for a kind that is unknown. */
static bool read_field(reader *r, uint64_t at, uint64_t end, field *f) {
    uint64_t number = 0;
    if (!read_varint(r, &at, end, &f->tag))
        return false;
    const uint64_t kind = f->tag % 8;
    const bool is_fixed = kind == FIXED_64 || kind == FIXED_32;
    if (!is_fixed && ((kind != VARINT && kind != DELIMITED) || !read_varint(r, &at, end, &number)))
        return false;
    f->contents = at;
    f->length = kind == DELIMITED ? number : kind == FIXED_64 ? 8 : kind == FIXED_32 ? 4 : 0;
    return true;
}

weft_status wf_onnx_explain_damage(const wf_source *source) {
    enum { VERSION_TAG = 8 };
    reader r = {.source = source};
    const uint64_t size = source->size;
    uint8_t first;
    WF_TRY(wf_source_read(source, 0, &first, 1));
    if (first != VERSION_TAG)
        return wf_fail_as_other_kind(source, "it is not an ONNX model");
    for (uint64_t at = 0; at < size;) {
        field f = {0};
        const bool is_read = read_field(&r, at, size, &f);
        WF_TRY(r.status);
        if (f.tag % 8 != VARINT && f.tag % 8 != DELIMITED)
            break;
        if (!is_read)
            return wf_fail(WEFT_ERROR_FORMAT, "truncated: it ends within a field, at byte %" PRIu64,
                           size);
        if (f.length > size - f.contents) /* the read then says that it is truncated */
            return wf_source_read(source, f.contents, NULL, f.length);
        at = f.contents + f.length;
    }
    return wf_fail(WEFT_ERROR_FORMAT, "it is damaged: its bytes are no valid protocol buffer");
}

/* ---- Writing the outline ---- */

typedef enum part { MODEL, GRAPH, NODE, ATTRIBUTE, TENSOR, RAW_BYTES, OTHER } part;

/* The numbers here are those of schema.proto. */
static const struct {
    uint8_t outer, number, inner;
} paths[] = {{MODEL, 7, GRAPH},    {GRAPH, 5, TENSOR},     {GRAPH, 1, NODE},
             {NODE, 5, ATTRIBUTE}, {ATTRIBUTE, 5, TENSOR}, {TENSOR, 9, RAW_BYTES}};
enum { RAW_OFFSET_FIELD = 100001, RAW_LENGTH_FIELD = 100002 };

static part part_in(part outer, const field *f) {
    for (size_t i = 0; f->length >= LEAST_BYTES && i < WF_LENGTH(paths); i++)
        if (paths[i].outer == outer && f->tag == 8u * paths[i].number + DELIMITED)
            return (part)paths[i].inner;
    return OTHER;
}

typedef struct outliner {
    reader file;
    uint8_t *bytes; /* NULL while they are counted */
    size_t size, capacity;
} outliner;

/* A file is under 2 GiB, so five bytes hold any of its lengths. A number always takes all five, so
 * that a length can be filled in once it is known. */
enum { NUMBER_BYTES = 5 };

static void set_number(const outliner *o, size_t at, uint64_t number) {
    for (unsigned i = 0; i < NUMBER_BYTES && at + i < o->capacity; i++)
        o->bytes[at + i] = (uint8_t)((number >> 7 * i & 0x7f) | (i + 1 < NUMBER_BYTES ? 0x80 : 0));
}

static void put_number(outliner *o, uint64_t number) {
    set_number(o, o->size, number);
    o->size += NUMBER_BYTES;
}

static void put_stretch(outliner *o, uint64_t begin, uint64_t end) {
    if (o->bytes && o->size + (end - begin) <= o->capacity && !o->file.status)
        o->file.status = wf_source_read(o->file.source, begin, o->bytes + o->size, end - begin);
    o->size += end - begin;
}

// NOLINTNEXTLINE(misc-no-recursion): see invariant 3
static void put_message(outliner *o, part kind, uint64_t begin, uint64_t end) {
    field f;
    for (uint64_t at = begin; read_field(&o->file, at, end, &f) && f.length <= end - f.contents;
         at = f.contents + f.length) {
        const part inner = part_in(kind, &f);
        if (inner == OTHER)
            continue;
        put_stretch(o, begin, at);
        begin = f.contents + f.length;
        if (inner == RAW_BYTES) {
            put_number(o, 8 * RAW_OFFSET_FIELD + VARINT);
            put_number(o, f.contents);
            put_number(o, 8 * RAW_LENGTH_FIELD + VARINT);
            put_number(o, f.length);
        } else {
            put_number(o, f.tag);
            const size_t start = o->size += NUMBER_BYTES;
            put_message(o, inner, f.contents, begin);
            set_number(o, start - NUMBER_BYTES, o->size - start);
        }
    }
    put_stretch(o, begin, end);
}

weft_status wf_onnx_outline(const wf_source *source, const weft_allocator *allocator,
                            uint8_t **bytes, size_t *size) {
    outliner o = {.file = {.source = source}};
    *bytes = NULL;
    put_message(&o, MODEL, 0, source->size);
    WF_TRY(o.file.status);
    *size = o.capacity = o.size;
    *bytes = o.bytes = wf_allocate(allocator, o.capacity);
    if (!o.bytes)
        return WEFT_ERROR_MEMORY;
    o.size = 0;
    put_message(&o, MODEL, 0, source->size);
    WF_TRY(o.file.status);
    return o.size == o.capacity
               ? WEFT_OK
               : wf_fail(WEFT_ERROR_IO, "the file changed while it was being read");
}

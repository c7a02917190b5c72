/* libFuzzer's hooks for fuzz_onnx.c. Nearly any change of bytes breaks the lengths around it, so
 * these change whole fields of the protocol buffer, and graft them from one model into another. */
#ifndef FUZZ_ONNX_MUTATOR_H
#define FUZZ_ONNX_MUTATOR_H

#include <ctype.h>
#include <math.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/random.h"

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t capacity, unsigned seed);
size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size, const uint8_t *second,
                                 size_t second_size, uint8_t *bytes, size_t capacity,
                                 unsigned seed);

/* Weak, since a replay has no libFuzzer. */
__attribute__((weak)) size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t capacity);

/* What a field holds: something plain, the name of a value, or one of schema.proto's messages. */
typedef enum content {
    PLAIN,
    NAME,
    ELEMENTS,
    MODEL,
    OPSET,
    GRAPH,
    FUNCTION,
    NODE,
    ATTRIBUTE,
    TENSOR,
    DECLARATION,
    TYPE,
    TENSOR_TYPE,
    SHAPE,
    DIMENSION
} content;

enum { GRAPH_INPUT = 11, TENSOR_DIMS = 1, TENSOR_ELEMENT_TYPE = 2 };

static const uint8_t contents[][32] = {
    [MODEL] = {[7] = GRAPH, [8] = OPSET, [25] = FUNCTION},
    [FUNCTION] = {[4] = NAME, [5] = NAME, [7] = NODE, [9] = OPSET, [11] = ATTRIBUTE},
    [GRAPH] = {[1] = NODE, [5] = TENSOR, [GRAPH_INPUT] = DECLARATION, [12] = DECLARATION},
    [NODE] = {[1] = NAME, [2] = NAME, [5] = ATTRIBUTE},
    [ATTRIBUTE] = {[5] = TENSOR, [6] = GRAPH},
    [TENSOR] = {[8] = NAME, [9] = ELEMENTS},
    [DECLARATION] = {[1] = NAME, [2] = TYPE},
    [TYPE] = {[1] = TENSOR_TYPE},
    [TENSOR_TYPE] = {[2] = SHAPE},
    [SHAPE] = {[1] = DIMENSION},
    [DIMENSION] = {0},
};

enum { VARINT = 0, FIXED64 = 1, DELIMITED = 2, FIXED32 = 5 };
enum { MOST_FILE_BYTES = 1 << 13, MOST_FIELDS = 2048, NO_FIELD = -1 };

typedef struct field {
    content within, holds;
    int parent;
    uint64_t tag, number;               /* `number` is a varint's value, or the length */
    size_t start, after_tag, data, end; /* offsets in the file */
} field;

typedef struct outline {
    uint8_t bytes[MOST_FILE_BYTES];
    size_t size;
    field fields[MOST_FIELDS];
    int count;
} outline;

static uint64_t dice_seed, dice_throws;

static size_t below(size_t bound) {
    return wf_random_bits(dice_seed, dice_throws++) % bound;
}

/* ---- Reading and editing ---- */

static uint64_t read_varint(const uint8_t *bytes, size_t *at, size_t end) {
    uint64_t number = 0;
    for (unsigned shift = 0; *at < end && shift < 64; shift += 7) {
        number |= (uint64_t)(bytes[*at] & 0x7f) << shift;
        if (!(bytes[(*at)++] & 0x80))
            break;
    }
    return number;
}

static size_t write_varint(uint8_t *bytes, uint64_t number) {
    size_t size = 0;
    for (; number > 0x7f; number >>= 7)
        bytes[size++] = (uint8_t)(number | 0x80);
    bytes[size] = (uint8_t)number;
    return size + 1;
}

static void list_fields(outline *o, size_t at, size_t end, content within, int parent) {
    while (at < end && o->count < MOST_FIELDS) {
        field f = {.within = within, .parent = parent, .start = at};
        f.tag = read_varint(o->bytes, &at, end);
        f.after_tag = at;
        const uint64_t wire = f.tag % 8;
        f.number = wire == FIXED32 ? 4 : wire == FIXED64 ? 8 : read_varint(o->bytes, &at, end);
        if (wire != VARINT && f.number > end - at)
            return;
        f.data = at;
        f.end = at += wire == VARINT ? 0 : f.number;
        f.holds = wire == DELIMITED && f.tag / 8 < 32 ? contents[within][f.tag / 8] : PLAIN;
        o->fields[o->count++] = f;
        if (f.holds >= MODEL)
            list_fields(o, f.data, f.end, f.holds, o->count - 1);
    }
}

static void list_again(outline *o) {
    o->count = 0;
    list_fields(o, 0, o->size, MODEL, NO_FIELD);
}

static bool read_outline(outline *o, const uint8_t *bytes, size_t size) {
    if (size > MOST_FILE_BYTES / 2)
        return false;
    memcpy(o->bytes, bytes, o->size = size);
    list_again(o);
    return o->count > 0;
}

static void overwrite(outline *o, size_t from, size_t to, const uint8_t *bytes, size_t size) {
    memmove(o->bytes + from + size, o->bytes + to, o->size - to);
    memcpy(o->bytes + from, bytes, size);
    o->size += size - (to - from);
}

/* Replaces bytes within the field `parent`, and mends the lengths from there outwards. */
static void splice(outline *o, int parent, size_t from, size_t to, const void *bytes, size_t size) {
    uint8_t copy[MOST_FILE_BYTES];
    const size_t before = o->size;
    if (before + size + 64 > MOST_FILE_BYTES) /* the lengths may grow too */
        return;
    overwrite(o, from, to, memcpy(copy, bytes, size), size);
    for (; parent != NO_FIELD; parent = o->fields[parent].parent) {
        const field *f = &o->fields[parent];
        overwrite(o, f->after_tag, f->data, copy, write_varint(copy, f->number + o->size - before));
    }
    list_again(o);
}

/* ---- Changes ---- */

static int64_t some_integer(void) {
    static const int64_t edges[] = {64,        65,        255,       4096,        1 << 16,
                                    1 << 24,   INT32_MAX, INT32_MIN, 1LL << 32,   1LL << 48,
                                    1LL << 62, INT64_MAX, INT64_MIN, -(1LL << 48)};
    const size_t kind = below(8);
    return kind == 0   ? edges[below(WF_LENGTH(edges))]
           : kind == 1 ? (int64_t)below(28) /* opsets and types */
                       : (int64_t)below(7) - 2;
}

static void change_element(uint8_t *data, size_t size) {
    static const float reals[] = {0, 0.5F, 1, 2, 3, -1, 1e-30F, 1e9F, 3e38F, INFINITY, NAN};
    if (size >= 8 && below(3))
        memcpy(data + 8 * below(size / 8), &(int64_t){some_integer()}, 8);
    else if (size >= 4)
        memcpy(data + 4 * below(size / 4), &reals[below(WF_LENGTH(reals))], 4);
}

static void change_value(outline *o, int index) {
    const field f = o->fields[index];
    uint8_t bytes[MOST_FILE_BYTES + 16];
    if (f.tag % 8 == VARINT) {
        splice(o, f.parent, f.after_tag, f.end, bytes,
               write_varint(bytes, (uint64_t)some_integer()));
    } else if (f.tag % 8 != DELIMITED || f.holds == ELEMENTS) {
        change_element(o->bytes + f.data, f.number);
    } else {
        memcpy(bytes, o->bytes + f.data, f.number);
        splice(o, index, f.data, f.end, bytes, LLVMFuzzerMutate(bytes, f.number, f.number + 16));
    }
}

/* Puts a like field of the donor's in the place of this one, or before it. */
static void graft(outline *o, int index, const outline *donor, bool replaces) {
    const field f = o->fields[index];
    for (int tries = 0; tries < 200; tries++) {
        const field *other = &donor->fields[below((size_t)donor->count)];
        if (replaces && f.holds == NAME && other->holds == NAME)
            splice(o, index, f.data, f.end, donor->bytes + other->data, other->number);
        else if (other->within == f.within && (!replaces || other->tag == f.tag))
            splice(o, f.parent, f.start, replaces ? f.end : f.start, donor->bytes + other->start,
                   other->end - other->start);
        else
            continue;
        return;
    }
}

/* Gives each tensor as many bytes as its shape and type now need, if that is few. */
static void refit_tensors(outline *o) {
    static const uint8_t sizes[] = {0, 4, 1, 1, 2, 2, 4, 8, 0, 1, 2, 8, 4, 8, 0, 0, 2};
    double needed = 1;
    for (int i = 0; i < o->count; i++) {
        const field f = o->fields[i];
        if (f.holds == TENSOR)
            needed = 1;
        else if (f.within == TENSOR && f.tag == TENSOR_DIMS << 3)
            needed *= (double)f.number;
        else if (f.within == TENSOR && f.tag == TENSOR_ELEMENT_TYPE << 3)
            needed *= f.number < sizeof sizes ? sizes[f.number] : 0;
        uint8_t bytes[1024];
        if (f.holds != ELEMENTS || needed == (double)f.number || !(needed <= sizeof bytes))
            continue;
        for (size_t at = 0; at < (size_t)needed; at++)
            bytes[at] = f.number ? o->bytes[f.data + at % f.number] : 0;
        splice(o, i, f.data, f.end, bytes, (size_t)needed);
    }
}

/* The corpus's models take "x" and give "y". Files that are joined parse as one graph, so this
 * appends the donor with its "x" read from our "y", and its other names in capitals. */
static void append_model(outline *o, outline *donor) {
    for (int i = 0; i < donor->count; i++) {
        const field *f = &donor->fields[i];
        uint8_t *first = donor->bytes + f->data;
        if (f->holds != NAME || f->number == 0)
            continue;
        const field *parent = &donor->fields[f->parent];
        const bool declares_input = parent->within == GRAPH && parent->tag / 8 == GRAPH_INPUT;
        *first = *first == 'x' && !declares_input ? 'y' : (uint8_t)toupper(*first);
    }
    splice(o, NO_FIELD, o->size, o->size, donor->bytes, donor->size);
}

static size_t write_out(outline *o, uint8_t *bytes, size_t capacity) {
    if (below(16))
        refit_tensors(o);
    const size_t size = o->size < capacity ? o->size : capacity;
    memcpy(bytes, o->bytes, size);
    return size;
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t capacity, unsigned seed) {
    static outline o;
    dice_seed = seed;
    if (below(16) == 0 || !read_outline(&o, bytes, size))
        return LLVMFuzzerMutate(bytes, size, capacity);
    int index = (int)below((size_t)o.count);
    /* Numbers most often leave a model that still imports. */
    for (int tries = 0;
         tries < 2 && o.fields[index].tag % 8 == DELIMITED && o.fields[index].holds != ELEMENTS;
         tries++)
        index = (int)below((size_t)o.count);
    const field *f = &o.fields[index];
    const size_t choice = below(8);
    if (choice == 0)
        splice(&o, f->parent, f->start, f->end, "", 0);
    else if (choice <= 2 || f->holds >= MODEL || (f->holds == NAME && choice < 7))
        graft(&o, index, &o, choice != 1);
    else
        change_value(&o, index);
    return write_out(&o, bytes, capacity);
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size, const uint8_t *second,
                                 size_t second_size, uint8_t *bytes, size_t capacity,
                                 unsigned seed) {
    static outline o, donor;
    dice_seed = seed;
    if (!read_outline(&o, first, first_size) || !read_outline(&donor, second, second_size))
        return 0;
    if (below(8) == 0)
        append_model(&o, &donor);
    else
        graft(&o, (int)below((size_t)o.count), &donor, below(3));
    return write_out(&o, bytes, capacity);
}

#endif

#include "onnx/export/encode.h"

#include <string.h>

enum { VARINT = 0, DELIMITED = 2, FOUR_BYTES = 5 }; /* how a field is stored */
enum { ATTRIBUTE_NAME = 1, ATTRIBUTE_KIND = 20 };
enum { DECLARED_NAME = 1, DECLARED_TYPE, TYPE_OF_TENSOR = 1, ELEMENT_TYPE = 1, SHAPE };
enum { DIMENSION = 1, DIMENSION_LENGTH = 1, DIMENSION_NAME };
enum { LONGEST_HEAD = 20 };

int64_t wf_onnx_type_number(weft_dtype dtype) {
    static const uint8_t numbers[] = {
        [WEFT_F32] = 1, [WEFT_F64] = 11, [WEFT_F16] = 10, [WEFT_BF16] = 16, [WEFT_I32] = 6,
        [WEFT_I64] = 7, [WEFT_U8] = 2,   [WEFT_BOOL] = 9, [WEFT_I8] = 3};
    return numbers[dtype];
}

static void insert(wf_exporter *e, wf_bytes *to, size_t at, const void *bytes, size_t count) {
    if (e->status || count == 0)
        return;
    if (count > INT32_MAX - to->count) {
        e->status = wf_fail(WEFT_ERROR_UNSUPPORTED, "the nodes would take over 2 GiB");
        return;
    }
    if (!wf_export_check(
            e, wf_reserve(e->allocator, (void *)&to->items, &to->capacity, to->count + count, 1)))
        return;
    memmove(to->items + at + count, to->items + at, to->count - at);
    memcpy(to->items + at, bytes, count);
    to->count += count;
}

static size_t store_varint(uint8_t *to, uint64_t number) {
    size_t count = 0;
    for (; number >= 128; number >>= 7)
        to[count++] = (uint8_t)(number | 128);
    to[count] = (uint8_t)number;
    return count + 1;
}

/* A field's key, and then its number or its length. */
static void insert_head(wf_exporter *e, wf_bytes *to, size_t at, int key, uint64_t number) {
    uint8_t head[LONGEST_HEAD];
    const size_t count = store_varint(head, (uint64_t)key);
    insert(e, to, at, head, count + store_varint(head + count, number));
}

void wf_encode_raw(wf_exporter *e, wf_bytes *to, const void *bytes, size_t count) {
    insert(e, to, to->count, bytes, count);
}

void wf_encode_integer(wf_exporter *e, wf_bytes *to, int field, int64_t number) {
    insert_head(e, to, to->count, field << 3 | VARINT, (uint64_t)number);
}

void wf_encode_real(wf_exporter *e, wf_bytes *to, int field, float number) {
    const uint8_t key = (uint8_t)(field << 3 | FOUR_BYTES);
    wf_encode_raw(e, to, &key, 1);
    wf_encode_raw(e, to, &number, sizeof number);
}

void wf_enclose(wf_exporter *e, wf_bytes *to, size_t start, int field, uint64_t more) {
    insert_head(e, to, start, field << 3 | DELIMITED, to->count - start + more);
}

void wf_encode_text(wf_exporter *e, wf_bytes *to, int field, const char *text) {
    if (e->status)
        return;
    wf_enclose(e, to, to->count, field, strlen(text));
    wf_encode_raw(e, to, text, strlen(text));
}

void wf_enclose_attribute(wf_exporter *e, wf_bytes *to, size_t start, const char *name,
                          wf_attribute_field holder) {
    if (holder >= WF_HOLDS_TEXT && holder <= WF_HOLDS_GRAPH)
        wf_enclose(e, to, start, (int)holder, 0);
    wf_encode_text(e, to, ATTRIBUTE_NAME, name);
    wf_encode_integer(e, to, ATTRIBUTE_KIND, holder - 1);
    wf_enclose(e, to, start, WF_NODE_ATTRIBUTE, 0);
}

void wf_add_integer_attribute(wf_exporter *e, const char *name, int64_t number) {
    const size_t start = e->scratch.count;
    wf_encode_integer(e, &e->scratch, WF_HOLDS_INTEGER, number);
    wf_enclose_attribute(e, &e->scratch, start, name, WF_HOLDS_INTEGER);
}

void wf_encode_layout(wf_exporter *e, wf_bytes *to, const weft_tensor *tensor) {
    for (int64_t axis = 0; axis < tensor->shape.rank; axis++)
        wf_encode_integer(e, to, WF_TENSOR_DIMS, tensor->shape.dims[axis]);
    wf_encode_integer(e, to, WF_TENSOR_TYPE, wf_onnx_type_number(tensor->dtype));
}

void wf_encode_declaration(wf_exporter *e, wf_bytes *to, int field, const wf_draft_value *value,
                           const char *const *dimension_names) {
    if (e->status)
        return;
    const size_t start = to->count;
    wf_encode_text(e, to, DECLARED_NAME, value->name);
    const size_t type = to->count;
    wf_encode_integer(e, to, ELEMENT_TYPE, wf_onnx_type_number(value->dtype));
    const size_t shape = to->count;
    for (int64_t axis = 0; axis < value->shape.rank; axis++) {
        const size_t dimension = to->count;
        if (value->shape.dims[axis] != WEFT_ANY)
            wf_encode_integer(e, to, DIMENSION_LENGTH, value->shape.dims[axis]);
        else if (dimension_names && dimension_names[axis])
            wf_encode_text(e, to, DIMENSION_NAME, dimension_names[axis]);
        wf_enclose(e, to, dimension, DIMENSION, 0);
    }
    if (value->has_shape)
        wf_enclose(e, to, shape, SHAPE, 0);
    wf_enclose(e, to, type, TYPE_OF_TENSOR, 0);
    wf_enclose(e, to, type, DECLARED_TYPE, 0);
    wf_enclose(e, to, start, field, 0);
}

/* The nodes and constants of the draft. */
#include <string.h>

#include "onnx/export/encode.h"

enum { MOST_SHARED_BYTES = 128 }; /* equal constants up to this size are stored once */
enum { MOST_OUTPUTS = 3 };

bool wf_export_check(wf_exporter *e, weft_status status) {
    if (!e->status)
        e->status = status;
    return !e->status;
}

void *wf_export_allocate(wf_exporter *e, size_t count, size_t item_size) {
    void *memory = e->status ? NULL : wf_region_allocate(&e->region, count, item_size);
    wf_export_check(e, memory ? WEFT_OK : WEFT_ERROR_MEMORY);
    return memory;
}

wf_draft_values wf_new_draft_values(wf_exporter *e, size_t count) {
    wf_draft_value **items = (wf_draft_value **)wf_export_allocate(e, count, sizeof(void *));
    return (wf_draft_values){items, items ? count : 0};
}

wf_draft_value *wf_new_draft_value(wf_exporter *e, wf_draft_node *node, weft_dtype dtype) {
    wf_draft_value *value = wf_export_allocate(e, 1, sizeof *value);
    if (value) {
        value->node = node;
        value->dtype = dtype;
    }
    return value;
}

wf_draft_value *wf_draft_op(wf_exporter *e, const char *op, wf_draft_value *const *inputs,
                            size_t count, weft_dtype dtype) {
    while (count > 0 && !inputs[count - 1])
        count--;
    const size_t bytes = e->scratch.count;
    e->scratch.count = 0;
    wf_draft_node *node = wf_export_allocate(e, 1, sizeof *node + bytes);
    const wf_draft_values all = wf_new_draft_values(e, count + MOST_OUTPUTS);
    wf_draft_value *value = wf_new_draft_value(e, node, dtype);
    if (!node || !all.items || !value)
        return NULL;
    for (size_t i = 0; i < count; i++)
        all.items[i] = inputs[i];
    all.items[count] = value;
    node->op = op;
    node->inputs = (wf_draft_values){all.items, count};
    node->outputs = (wf_draft_values){all.items + count, 1};
    node->attributes = bytes ? memcpy(node + 1, e->scratch.items, bytes) : NULL;
    node->attribute_bytes = bytes;
    return value;
}

wf_draft_value *wf_next_output(wf_exporter *e, wf_draft_value *earlier) {
    if (e->status)
        return NULL;
    wf_draft_values *outputs = &earlier->node->outputs;
    return outputs->items[outputs->count++] = wf_new_draft_value(e, earlier->node, WEFT_I64);
}

static wf_draft_value *shaped_like(wf_draft_value *y, const wf_draft_value *x) {
    if (y) {
        y->has_shape = x->has_shape;
        y->shape = x->shape;
        y->lengths = x->lengths;
    }
    return y;
}

wf_draft_value *wf_draft_copy(wf_exporter *e, wf_draft_value *x, const wf_block *block) {
    wf_draft_value *y = e->status ? NULL : wf_draft_op(e, "Identity", &x, 1, x->dtype);
    if (y)
        y->node->anchor = block;
    return shaped_like(y, x);
}

wf_draft_value *wf_draft_cast(wf_exporter *e, wf_draft_value *x, weft_dtype dtype) {
    if (!x || x->dtype == dtype)
        return x;
    wf_add_integer_attribute(e, "to", wf_onnx_type_number(dtype));
    return shaped_like(wf_draft_op(e, "Cast", &x, 1, dtype), x);
}

/* What e->scratch holds, as text. */
static const char *scratch_as_key(wf_exporter *e) {
    char *key = wf_export_allocate(e, 2 * e->scratch.count + 1, 1);
    for (size_t i = 0; key && i < 2 * e->scratch.count; i++)
        key[i] = (char)('a' + ((uint8_t)e->scratch.items[i / 2] >> (i % 2 * 4) & 15));
    return key;
}

wf_draft_value *wf_draft_constant(wf_exporter *e, const weft_tensor *elements) {
    const size_t bytes = (size_t)wf_tensor_bytes(elements);
    wf_encode_layout(e, &e->scratch, elements);
    wf_enclose(e, &e->scratch, e->scratch.count, WF_TENSOR_RAW, bytes);
    wf_encode_raw(e, &e->scratch, elements->data, bytes);
    const char *key = bytes <= MOST_SHARED_BYTES ? scratch_as_key(e) : NULL;
    wf_draft_value *value = key ? wf_name_map_get(&e->constants, key) : NULL;
    if (value) {
        e->scratch.count = 0;
        return value;
    }
    wf_enclose_attribute(e, &e->scratch, 0, "value", WF_HOLDS_TENSOR);
    if (!(value = wf_draft_op(e, "Constant", NULL, 0, elements->dtype)))
        return NULL;
    value->has_shape = true;
    value->shape = elements->shape;
    if (key)
        wf_export_check(e, wf_name_map_put(&e->constants, e->allocator, key, value));
    return value;
}

wf_draft_value *wf_draft_scalar(wf_exporter *e, weft_dtype dtype, double number) {
    int64_t element;
    wf_store_double(&element, dtype, 0, number);
    return wf_draft_constant(e, &(weft_tensor){.data = &element, .dtype = dtype});
}

wf_draft_value *wf_draft_integers(wf_exporter *e, const int64_t *items, int64_t count) {
    return wf_draft_constant(
        e, &(weft_tensor){.data = (void *)items, .dtype = WEFT_I64, .shape = {1, {count}}});
}

wf_draft_value *wf_draft_lengths(wf_exporter *e, wf_draft_value *x, int64_t begin, int64_t end) {
    if (e->status)
        return NULL;
    bool is_known = x->has_shape;
    for (int64_t axis = begin; is_known && axis < end; axis++)
        is_known = x->shape.dims[axis] != WEFT_ANY;
    if (is_known)
        return wf_draft_integers(e, x->shape.dims + begin, end - begin);
    const bool is_whole = begin == 0 && (!x->has_shape || end == x->shape.rank);
    if (x->lengths) {
        wf_draft_value *bounded[] = {x->lengths, wf_draft_integers(e, &begin, 1),
                                     wf_draft_integers(e, &end, 1)};
        return is_whole ? x->lengths : wf_draft_op(e, "Slice", bounded, 3, WEFT_I64);
    }
    if (!is_whole) {
        wf_add_integer_attribute(e, "start", begin);
        wf_add_integer_attribute(e, "end", end);
    }
    return wf_draft_op(e, "Shape", &x, 1, WEFT_I64);
}

wf_draft_value *wf_draft_concat(wf_exporter *e, wf_draft_value *const *parts, size_t count,
                                int64_t axis) {
    if (e->status || count == 0)
        return wf_draft_integers(e, NULL, 0);
    wf_add_integer_attribute(e, "axis", axis);
    return wf_draft_op(e, "Concat", parts, count, parts[0]->dtype);
}

wf_draft_value *wf_refuse_export(wf_exporter *e, const char *what) {
    wf_draft_value *value = wf_draft_op(e, NULL, NULL, 0, e->dtype);
    if (!value)
        return NULL;
    value->node->refusal = wf_region_format(&e->region, "%s (%s): ONNX export has no form for %s",
                                            wf_node_label(e->node).text, e->node->op->name, what);
    return wf_export_check(e, value->node->refusal ? WEFT_OK : WEFT_ERROR_MEMORY) ? value : NULL;
}

#include <weft/quantize.h>

#include "ops/quantize/quantize.h"
#include "ops/registry.h"
#include "support/op_case.h"

/* In every row, ints[0] is the axis. */
static weft_value *build_quantize(op_build *b) {
    return weft_quantize(b->graph, b->in[0], b->in[1], b->in[2], b->row->ints[0]);
}

static weft_value *build_as_float(op_build *b) {
    return wf_apply(b->graph, wf_find_builtin_op("quantize_as_float"),
                    WEFT_VALUES(b->in[0], b->in[1], b->in[2]),
                    &(wf_axis_attributes){b->row->ints[0]}, NULL);
}

static weft_value *build_dequantize(op_build *b) {
    return weft_dequantize(b->graph, b->in[0], b->in[1], b->in[2], b->row->ints[0]);
}

static weft_value *build_lookup(op_build *b) {
    return weft_embedding(b->graph, build_dequantize(b), b->in[3]);
}

/* The scale or the zero point of element i. */
static double item_for(const op_reference *r, int input, int64_t i) {
    const weft_shape *shape = &r->in[0].shape;
    const int64_t axis = r->row->ints[0] + (r->row->ints[0] < 0 ? shape->rank : 0);
    if (!r->in[input].data)
        return 0;
    for (int64_t later = axis + 1; later < shape->rank; later++)
        i /= shape->dims[later];
    return r->in[input].data[i % r->in[input].count];
}

static void as_float_reference(op_reference *r) {
    const double least = r->in[2].dtype == WEFT_I8 ? -128 : 0;
    double *q = op_output(r, 0, r->in[0].shape);
    for (int64_t i = 0; i < r->in[0].count; i++) {
        const double level = rint(r->in[0].data[i] / item_for(r, 1, i)) + item_for(r, 2, i);
        q[i] = isnan(level) ? 0 : fmin(fmax(level, least), least + 255);
    }
}

static void quantize_reference(op_reference *r) {
    as_float_reference(r);
    r->out[0].dtype = r->in[2].dtype;
}

static double dequantized(const op_reference *r, int64_t i) {
    return (r->in[0].data[i] - item_for(r, 2, i)) * item_for(r, 1, i);
}

static void dequantize_reference(op_reference *r) {
    double *y = op_output(r, 0, r->in[0].shape);
    for (int64_t i = 0; i < r->in[0].count; i++)
        y[i] = dequantized(r, i);
}

static void lookup_reference(op_reference *r) {
    const int64_t width = r->in[0].shape.dims[1];
    double *y = op_output(r, 0, WEFT_SHAPE(r->in[3].shape.dims[0], r->in[3].shape.dims[1], width));
    for (int64_t i = 0; i < r->in[3].count * width; i++)
        y[i] = dequantized(r, (int64_t)r->in[3].data[i / width] * width + i % width);
}

/* clang-format off */
#define QUANTIZE(name) name, build_quantize, quantize_reference, .flags = OP_EXACT | OP_NO_GRADIENT, .inputs =
#define DEQUANTIZE(name) name, build_dequantize, dequantize_reference, .inputs =
#define LOOKUP(name) name, build_lookup, lookup_reference, .dtypes = OP_TYPE(WEFT_F32) | OP_TYPE(WEFT_F16), .inputs =
#define WIDE .low = -40, .high = 40
#define I8 .dtype = WEFT_I8, .low = -128, .high = 128
#define U8 .dtype = WEFT_U8, .low = 0, .high = 256
#define IDS {DIMS(2, 3), .dtype = WEFT_I64, .low = 0, .high = 5, .flags = IN_FIXED}
/* Dividing by these is exact, so a quotient is a tie in every type or in none. */
#define SCALES ELEMENTS(0.25, 2, 0.125, -0.5, 1), .flags = IN_CONSTANT
#define ONLY_F32 .dtypes = OP_TYPE(WEFT_F32)

static const op_case rows[] = {
    {QUANTIZE("to_i8") {{DIMS(3, 50), WIDE}, {NO_DIMS, SCALES}, {NO_DIMS, .dtype = WEFT_I8}}},
    {QUANTIZE("to_u8_by_rows") {{DIMS(2, 5, 70), WIDE}, {DIMS(5), SCALES}, {DIMS(5), U8}}, .ints = {1}},
    {QUANTIZE("to_i8_by_columns") {{DIMS(3, 71), WIDE}, {DIMS(71), SCALES}, {DIMS(71), I8}}, .ints = {-1}, ONLY_F32},
    {QUANTIZE("ties_and_nan") {{DIMS(80), ELEMENTS(0.125, 0.375, -0.125, -0.375, NAN, 1e7, -1e7)}, {NO_DIMS, SCALES}, {NO_DIMS, I8}}, ONLY_F32},
    {"as_float", build_as_float, as_float_reference, {{DIMS(5, 3), WIDE}, {DIMS(5), SCALES}, {DIMS(5), U8}}, .flags = OP_EXACT | OP_NO_GRADIENT, ONLY_F32},
    {DEQUANTIZE("from_i8") {{DIMS(3, 50), I8}, {NO_DIMS}, {NO_DIMS, I8}}, .flags = OP_SECOND_DERIVATIVE},
    {DEQUANTIZE("from_u8_by_rows") {{DIMS(2, 5, 70), U8}, {DIMS(5)}, {DIMS(5), U8}}, .ints = {1}},
    {DEQUANTIZE("from_i8_by_columns") {{DIMS(2, 300), I8}, {DIMS(300)}}, .ints = {1}, ONLY_F32},
    {DEQUANTIZE("from_i32") {{DIMS(4, 3), .dtype = WEFT_I32, .low = 1 << 30, .high = (1 << 30) + 99}, {DIMS(4)}, {DIMS(4), .dtype = WEFT_I32, ELEMENTS(1 << 30)}}, ONLY_F32},
    {DEQUANTIZE("on_threads") {{DIMS(7, 5003), I8}, {DIMS(7)}}, .flags = OP_NO_GRADIENT, ONLY_F32},
    {LOOKUP("lookup_by_rows") {{DIMS(5, 7), I8}, {DIMS(5)}, {DIMS(5), I8}, IDS}},
    {LOOKUP("lookup_by_columns") {{DIMS(5, 7), U8}, {DIMS(7)}, ABSENT, IDS}, .ints = {1}},
};
/* clang-format on */
OP_CASES(quantize, rows)

/* The lengths, bounds and axes are fed, so each op is resolved when the plan is bound. */
#include "ops/dynamic/dynamic.h"
#include "support/op_case.h"

#define INTEGERS(...)                                                                              \
    {                                                                                              \
        DIMS(WEFT_COUNT_OF(double, __VA_ARGS__)), .dtype = WEFT_I64, ELEMENTS(__VA_ARGS__),        \
                                                  .flags = IN_FIXED                                \
    }
#define INTEGER(number)                                                                            \
    { NO_DIMS, .dtype = WEFT_I64, ELEMENTS(number) }

static weft_value *build_dimensions(op_build *b) {
    return wf_dimensions(b->graph, b->in[0]);
}

static void dimensions_reference(op_reference *r) {
    double *y = op_output(r, 0, WEFT_SHAPE(r->in[0].shape.rank));
    for (int64_t axis = 0; axis < r->in[0].shape.rank; axis++)
        y[axis] = (double)r->in[0].shape.dims[axis];
    r->out[0].dtype = WEFT_I64;
}

/* ints: the rule, and then the result's rank and dimensions. */
static weft_value *build_shaped(op_build *b) {
    weft_ints expected = {weft_value_shape(b->in[1]).dims[0], {0}};
    for (int64_t i = 0; i < expected.count; i++)
        expected.items[i] = WF_UNKNOWN_LENGTH;
    const wf_shape_rule rule = (wf_shape_rule)b->row->ints[0];
    weft_value *like = wf_shape_from(b->graph, b->in[1], expected, rule, b->in[0]);
    return (rule >= WF_SHAPE_RESHAPE ? weft_reshape_like : weft_expand_like)(b->graph, b->in[0],
                                                                             like);
}

static void shaped_reference(op_reference *r) {
    weft_shape shape = {r->row->ints[1], {0}};
    for (int64_t axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = r->row->ints[2 + axis];
    double *y = op_output(r, 0, shape);
    for (int64_t i = 0; i < weft_shape_count(shape); i++)
        y[i] = r->row->ints[0] >= WF_SHAPE_RESHAPE ? r->in[0].data[i]
                                                   : op_broadcast_at(&r->in[0], shape, i);
}

static weft_value *build_range(op_build *b) {
    return wf_range(b->graph, b->in[0], b->in[1], b->in[2]);
}

static weft_value *build_arange_to(op_build *b) {
    return weft_arange_to(b->graph, b->in[0]);
}

static void arange_to_reference(op_reference *r) {
    double *y = op_output(r, 0, WEFT_SHAPE(r->row->ints[0]));
    for (int64_t i = 0; i < r->row->ints[0]; i++)
        y[i] = (double)i;
}

/* ints: the length. */
static void range_reference(op_reference *r) {
    double *y = op_output(r, 0, WEFT_SHAPE(r->row->ints[0]));
    for (int64_t i = 0; i < r->row->ints[0]; i++)
        y[i] = r->in[0].data[0] + (double)i * r->in[2].data[0];
}

static weft_value *build_slice(op_build *b) {
    return wf_slice_by(b->graph, b->in[0], -1, b->in[1], b->in[2], b->in[3]);
}

/* Of a matrix. ints: the first column, and how many there are. */
static void slice_reference(op_reference *r) {
    const int64_t height = r->in[0].shape.dims[0], width = r->in[0].shape.dims[1];
    const int64_t first = r->row->ints[0], count = r->row->ints[1],
                  step = (int64_t)r->in[3].data[0];
    double *y = op_output(r, 0, WEFT_SHAPE(height, count));
    for (int64_t i = 0; i < height * count; i++)
        y[i] = r->in[0].data[i / count * width + first + i % count * step];
}

/* ints: whether it goes back, and then the permutation of three axes that it comes to. */
static weft_value *build_move(op_build *b) {
    return wf_move_axes(b->graph, b->in[0], b->in[1], b->row->ints[0]);
}

static void move_reference(op_reference *r) {
    const int64_t *order = r->row->ints + 1, *dims = r->in[0].shape.dims;
    const int64_t strides[] = {dims[1] * dims[2], dims[2], 1};
    double *y = op_output(r, 0, WEFT_SHAPE(dims[order[0]], dims[order[1]], dims[order[2]]));
    for (int64_t i = 0; i < dims[order[0]]; i++)
        for (int64_t j = 0; j < dims[order[1]]; j++)
            for (int64_t k = 0; k < dims[order[2]]; k++)
                *y++ = r->in[0].data[i * strides[order[0]] + j * strides[order[1]] +
                                     k * strides[order[2]]];
}

static const op_excuse range_excuses[] = {
    {"The inputs decide the length, which the row fixes.", OP_AT_EVERY_EDGE}, {0}};

#define MOVES                                                                                      \
    .dtypes = OP_TYPE(WEFT_F32) | OP_TYPE(WEFT_I64), .flags = OP_EXACT | OP_SECOND_DERIVATIVE
#define BOUND(number)                                                                              \
    { NO_DIMS, ELEMENTS(number) }

/* clang-format off */
static const op_case rows[] = {
    {"dimensions", build_dimensions, dimensions_reference, {{DIMS(2, 0, 5)}},
     .flags = OP_NO_GRADIENT},
    {"exact_shape", build_shaped, shaped_reference, {{DIMS(3)}, INTEGERS(2, 3)},
     .ints = {WF_SHAPE_EXACT, 2, 2, 3}, MOVES},
    {"broadcast", build_shaped, shaped_reference, {{DIMS(3, 1)}, INTEGERS(2, 1, 4)},
     .ints = {WF_SHAPE_BROADCAST, 3, 2, 3, 4}, MOVES},
    {"reshape", build_shaped, shaped_reference, {{DIMS(2, 6)}, INTEGERS(-1, 4)},
     .ints = {WF_SHAPE_RESHAPE, 2, 3, 4}, MOVES},
    {"reshape_to_nothing", build_shaped, shaped_reference, {{DIMS(2, 0)}, INTEGERS(0, 4)},
     .ints = {WF_SHAPE_RESHAPE, 2, 0, 4}, MOVES},
    {"reshape_keeping", build_shaped, shaped_reference, {{DIMS(2, 6)}, INTEGERS(0, 3, -1)},
     .ints = {WF_SHAPE_RESHAPE_OR_KEEP, 3, 2, 3, 2}, MOVES},
    {"range", build_range, range_reference, {BOUND(9), BOUND(-2), BOUND(-3)}, .ints = {4},
     .dtypes = OP_FLOATS | OP_INTEGERS, .flags = OP_EXACT | OP_NO_GRADIENT, .excuses = range_excuses},
    {"arange_to", build_arange_to, arange_to_reference, {BOUND(5)}, .ints = {5},
     .dtypes = OP_FLOATS | OP_INTEGERS, .flags = OP_EXACT | OP_NO_GRADIENT, .excuses = range_excuses},
    {"empty_range", build_range, range_reference, {BOUND(4), BOUND(1), BOUND(1)}, .ints = {0},
     .flags = OP_NO_GRADIENT, .excuses = range_excuses},
    {"slice", build_slice, slice_reference, {{DIMS(3, 7)}, INTEGER(1), INTEGER(99), INTEGER(2)},
     .ints = {1, 3}, MOVES},
    {"slice_backwards", build_slice, slice_reference,
     {{DIMS(3, 7)}, INTEGER(-2), INTEGER(1), INTEGER(-1)}, .ints = {5, 4}, MOVES},
    {"move_axes", build_move, move_reference, {{DIMS(2, 3, 4)}, INTEGERS(-1, 0)},
     .ints = {0, 1, 2, 0}, MOVES},
    {"move_axes_back", build_move, move_reference, {{DIMS(2, 3, 4)}, INTEGERS(-1, 0)},
     .ints = {1, 2, 0, 1}, MOVES},
};
/* clang-format on */
OP_CASES(dynamic, rows)

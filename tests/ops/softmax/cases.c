#include "support/op_case.h"

/* ints: the axis, and whether the result is logarithmic. */
static weft_value *build(op_build *b) {
    return (b->row->ints[1] ? weft_log_softmax : weft_softmax)(b->graph, b->in[0], b->row->ints[0]);
}

static void reference(op_reference *r) {
    const op_array *x = &r->in[0];
    const int64_t axis = (r->row->ints[0] + x->shape.rank) % x->shape.rank;
    const int64_t length = x->shape.dims[axis];
    int64_t stride = 1;
    for (int64_t later = axis + 1; later < x->shape.rank; later++)
        stride *= x->shape.dims[later];
    double *y = op_output(r, 0, x->shape);
    for (int64_t first = 0; first < x->count; first++) {
        if (first / stride % length != 0)
            continue;
        const int64_t end = first + length * stride;
        double largest = -INFINITY, total = 0;
        for (int64_t i = first; i < end; i += stride)
            largest = fmax(largest, x->data[i]);
        for (int64_t i = first; i < end; i += stride)
            total += exp(x->data[i] - largest);
        for (int64_t i = first; i < end; i += stride) {
            const double logarithm = x->data[i] - largest - log(total);
            y[i] = r->row->ints[1] ? logarithm : exp(logarithm);
        }
    }
}

#define BOTH(name, axis, input, ...)                                                               \
    {"softmax_" name, build, reference, {input}, .ints = {(axis), 0}, __VA_ARGS__}, {              \
        "log_softmax_" name, build, reference, {input}, .ints = {(axis), 1}, __VA_ARGS__           \
    }
#define INPUT(...)                                                                                 \
    { __VA_ARGS__ }

static const op_case rows[] = {
    BOTH("short_rows", -1, INPUT(DIMS(5, 3)), .flags = OP_SECOND_DERIVATIVE),
    BOTH("rows", 1, INPUT(DIMS(3, 37)), .flags = 0),
    BOTH("whole_vectors", 0, INPUT(DIMS(32)), .flags = 0),
    BOTH("one_class", -1, INPUT(DIMS(4, 1)), .flags = 0),
    BOTH("first_axis", 0, INPUT(DIMS(5, 19)), .flags = OP_SECOND_DERIVATIVE),
    BOTH("middle_axis", -3, INPUT(DIMS(2, 7, 4, 9)), .flags = 0),
    BOTH("empty", -1, INPUT(DIMS(0, 5)), .flags = 0),
    BOTH("far_from_zero", -1, INPUT(DIMS(3, 21), .low = -9000, .high = -8990),
         .flags = OP_NO_GRADIENT),
    BOTH("wide_spread", -1, INPUT(DIMS(3, 21), .low = -500, .high = 500), .flags = OP_NO_GRADIENT),
    BOTH("threaded_rows", -1, INPUT(DIMS(17, 3001)), .flags = OP_NO_GRADIENT,
         .dtypes = OP_TYPE(WEFT_F32)),
    BOTH("threaded_columns", 0, INPUT(DIMS(700, 75)), .flags = OP_NO_GRADIENT,
         .dtypes = OP_TYPE(WEFT_F32)),
};
OP_CASES(softmax, rows)

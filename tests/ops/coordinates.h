/* Coordinates of elements, for references that are written as index formulas. */
#ifndef WF_TESTS_OPS_COORDINATES_H
#define WF_TESTS_OPS_COORDINATES_H

#include "support/op_case.h"

typedef struct coordinates {
    int64_t at[WEFT_MAX_RANK];
} coordinates;

static inline coordinates coordinates_of(weft_shape shape, int64_t index) {
    coordinates c = {{0}};
    for (int64_t axis = shape.rank - 1; axis >= 0; axis--) {
        c.at[axis] = index % shape.dims[axis];
        index /= shape.dims[axis];
    }
    return c;
}

static inline int64_t index_of(weft_shape shape, coordinates c) {
    int64_t index = 0;
    for (int64_t axis = 0; axis < shape.rank; axis++)
        index = index * shape.dims[axis] + c.at[axis];
    return index;
}

static inline double element_at(const op_array *array, coordinates c) {
    return array->data[index_of(array->shape, c)];
}

/* The row's first int, as an axis of input 0. */
static inline int64_t row_axis(const op_reference *r) {
    const int64_t axis = r->row->ints[0];
    return axis < 0 ? axis + r->in[0].shape.rank : axis;
}

/* `count` of the row's ints, from `first` on. */
static inline weft_ints row_ints(const op_case *row, int64_t first, int64_t count) {
    weft_ints ints = {count, {0}};
    for (int64_t i = 0; i < count; i++)
        ints.items[i] = row->ints[first + i];
    return ints;
}

/* Sets each element of an output to `formula` of its coordinates. */
static inline void fill_output(op_reference *r, int output, weft_shape shape,
                               double (*formula)(const op_reference *r, coordinates c)) {
    double *y = op_output(r, output, shape);
    const int64_t count = weft_shape_count(shape);
    for (int64_t i = 0; i < count; i++)
        y[i] = formula(r, coordinates_of(shape, i));
}

/* For ops that only move elements. */
#define MOVES .dtypes = OP_ALL_TYPES, .flags = OP_EXACT | OP_SECOND_DERIVATIVE
#define MOVES_F32 .dtypes = OP_TYPE(WEFT_F32), .flags = OP_EXACT | OP_SECOND_DERIVATIVE
#define LARGE_F32 .dtypes = OP_TYPE(WEFT_F32), .flags = OP_NO_GRADIENT

#endif

/* Operands for builders: earlier values where those suit, and otherwise new leaves that do. */
#ifndef FUZZ_OPERANDS_H
#define FUZZ_OPERANDS_H

#include "run_graph.h"

enum { MOST_VALUES = 192, MOST_LISTED = 12 };

typedef struct builder {
    weft_graph *g;
    choices *c;
    weft_value *stranger; /* of another graph */
    weft_value *values[MOST_VALUES];
    int count;
    int names;
    char name[16];
} builder;

static inline weft_value *keep(builder *b, weft_value *value) {
    if (value && b->count < MOST_VALUES)
        b->values[b->count++] = value;
    return value;
}

static inline int64_t rank_of(const weft_value *x) {
    return weft_value_shape(x).rank;
}

/* 1 for an axis that x lacks. */
static inline int64_t length_of(const weft_value *x, int64_t axis) {
    const weft_shape shape = weft_value_shape(x);
    if (axis < -shape.rank || axis >= shape.rank)
        return 1;
    return shape.dims[axis < 0 ? axis + shape.rank : axis];
}

/* x's shape with another length along the axis, if it has that. */
static inline weft_shape with_length(const weft_value *x, int64_t axis, int64_t length) {
    weft_shape shape = weft_value_shape(x);
    if (axis >= -shape.rank && axis < shape.rank)
        shape.dims[axis < 0 ? axis + shape.rank : axis] = length;
    return shape;
}

static inline int64_t an_axis(builder *b, const weft_value *x) {
    const int64_t rank = wf_max(rank_of(x), 1);
    return integer(b->c, -rank, rank - 1);
}

/* Valid until the next call. */
static inline const char *a_name(builder *b) {
    static const char *const odd[] = {NULL,
                                      "",
                                      "n0",
                                      "layer.saved_statistics",
                                      "n0.weight",
                                      "random_state",
                                      "optimizer.step",
                                      "\"\\\n%s",
                                      "\xff",
                                      "weft.constant.0",
                                      "__metadata__",
                                      "output_0"};
    (void)snprintf(b->name, sizeof b->name, "n%d", b->names++);
    return rarely(b->c) ? ONE_OF(b->c, odd) : b->name;
}

static inline weft_dtype a_float_dtype(builder *b) {
    static const weft_dtype floats[] = {WEFT_F32, WEFT_F32, WEFT_F32, WEFT_F32,
                                        WEFT_F32, WEFT_F64, WEFT_F16, WEFT_BF16};
    return ONE_OF(b->c, floats);
}

static inline weft_dtype a_dtype(builder *b) {
    return one_in(b->c, 3) ? (weft_dtype)option(b->c, WEFT_F32, WEFT_BOOL) : a_float_dtype(b);
}

static inline int64_t a_length(builder *b) {
    static const int64_t lengths[] = {2, 3, 4, 1, 2, 3, 4, 6,  2,  3,  4, 1,
                                      5, 8, 2, 3, 4, 1, 7, 16, 17, 33, 0, WEFT_ANY};
    return usually(b->c, ONE_OF(b->c, lengths));
}

static inline weft_shape a_shape(builder *b, int64_t least_rank, int64_t most_rank) {
    weft_shape shape = {least_rank + below(b->c, most_rank - least_rank + 1), {0}};
    for (int64_t axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = shape.rank > 4 ? integer(b->c, 1, 2) : a_length(b);
    return shape;
}

/* Rarely wrong in its rank or in a length. */
static inline weft_shape nearly(builder *b, weft_shape shape) {
    if (rarely(b->c))
        shape.rank = integer(b->c, 0, WEFT_MAX_RANK);
    if (rarely(b->c)) {
        const int64_t axis = below(b->c, 4);
        shape.dims[axis] = a_length(b);
    }
    return shape;
}

static inline weft_initializer an_initializer(builder *b) {
    weft_initializer initializer = {.kind =
                                        (weft_initializer_kind)option(b->c, 0, WEFT_INIT_NORMAL)};
    initializer.a = real(b->c, 0.25, 0.5);
    initializer.b = real(b->c, 1, 2);
    return initializer;
}

static inline weft_value *new_constant(builder *b, weft_dtype dtype, weft_shape shape) {
    const weft_tensor tensor = new_tensor(dtype, shape, (uint64_t)below(b->c, 256));
    weft_value *constant = weft_constant(b->g, tensor);
    free(tensor.data);
    return constant;
}

static inline weft_value *new_variable(builder *b, weft_dtype dtype, weft_shape shape) {
    const weft_role role =
        (weft_role)usually(b->c, wf_is_float(dtype) ? WEFT_PARAMETER : WEFT_BUFFER);
    const weft_initializer initializer = wf_is_float(dtype) ? an_initializer(b) : weft_init_fill(0);
    return keep(b, weft_variable(b->g, a_name(b), role, dtype, shape, initializer));
}

static inline weft_value *new_leaf(builder *b, weft_dtype dtype, weft_shape shape) {
    const int64_t kind = weft_shape_count(shape) < 0 ? 0 : below(b->c, 6);
    if (kind >= 3)
        return new_variable(b, dtype, shape);
    if (kind == 2)
        return keep(b, new_constant(b, dtype, shape));
    return keep(b, weft_input(b->g, a_name(b), dtype, shape));
}

/* Sometimes a view that is not dense. */
static inline weft_value *new_operand(builder *b, weft_dtype dtype, weft_shape shape) {
    shape = nearly(b, shape);
    dtype = rarely(b->c) ? a_dtype(b) : dtype;
    const int64_t view = shape.rank >= 2 && shape.rank <= WEFT_MAX_RANK ? below(b->c, 12) : 0;
    if (view < 9)
        return new_leaf(b, dtype, shape);
    const int64_t axis = below(b->c, shape.rank), last = shape.rank - 1;
    weft_shape stored = shape;
    if (view == 9)
        return weft_flip(b->g, new_leaf(b, dtype, shape), axis);
    if (view == 10 && weft_shape_count(shape) >= 0) {
        stored.dims[axis] = 1;
        return weft_expand(b->g, new_leaf(b, dtype, stored), shape);
    }
    stored.dims[axis] = shape.dims[last];
    stored.dims[last] = shape.dims[axis];
    return weft_transpose(b->g, new_leaf(b, dtype, stored), axis, last);
}

/* Where a search from the newest value back starts: mostly at the newest, so that graphs are deep.
 */
static inline int recent(builder *b) {
    return b->count - 1 - (one_in(b->c, 3) ? (int)below(b->c, b->count + 1) : 0);
}

static inline weft_value *unsuitable(builder *b) {
    const int64_t index = below(b->c, b->count + 2);
    return index < b->count ? b->values[index] : index == b->count ? b->stranger : NULL;
}

/* A value of that type, or with WEFT_NO_DTYPE of any float type, and of such a rank. */
static inline weft_value *ranked(builder *b, weft_dtype dtype, int64_t least, int64_t most) {
    if (rarely(b->c))
        return unsuitable(b);
    for (int i = recent(b); i >= 0; i--) {
        weft_value *x = b->values[i];
        if ((dtype ? weft_value_dtype(x) == dtype : wf_is_float(weft_value_dtype(x))) &&
            !x->is_update && rank_of(x) >= least && rank_of(x) <= most)
            return x;
    }
    const weft_shape shape = a_shape(b, least, one_in(b->c, 8) ? most : wf_min(most, least + 3));
    return new_operand(b, dtype ? dtype : a_float_dtype(b), shape);
}

static inline weft_value *floats(builder *b, int64_t least_rank, int64_t most_rank) {
    return ranked(b, WEFT_NO_DTYPE, least_rank, most_rank);
}

/* Mostly floats. */
static inline weft_value *anything(builder *b, int64_t least_rank) {
    return ranked(b, one_in(b->c, 4) ? a_dtype(b) : WEFT_NO_DTYPE, least_rank, WEFT_MAX_RANK);
}

static inline weft_value *shaped(builder *b, weft_dtype dtype, weft_shape shape) {
    if (rarely(b->c))
        return unsuitable(b);
    for (int i = (int)below(b->c, 2 * b->count + 1) - 1; i >= 0 && i < b->count; i--)
        if (weft_value_dtype(b->values[i]) == dtype &&
            wf_shapes_equal(wf_shape_of(b->values[i]), &shape))
            return b->values[i];
    return new_operand(b, dtype, shape);
}

static inline weft_value *optional(builder *b, weft_dtype dtype, weft_shape shape) {
    return one_in(b->c, 2) ? shaped(b, dtype, shape) : NULL;
}

static inline weft_value *like(builder *b, const weft_value *x) {
    return shaped(b, weft_value_dtype(x), weft_value_shape(x));
}

/* A shape that broadcasts to x's. */
static inline weft_shape shape_within(builder *b, const weft_value *x) {
    const int64_t form = below(b->c, 6);
    if (form == 3)
        return WEFT_SHAPE(length_of(x, -1));
    if (form == 4)
        return WEFT_SCALAR_SHAPE;
    return form == 5 ? with_length(x, an_axis(b, x), 1) : weft_value_shape(x);
}

static inline weft_value *within(builder *b, weft_dtype dtype, const weft_value *x) {
    return shaped(b, dtype, shape_within(b, x));
}

static inline weft_value *indices(builder *b, weft_shape shape) {
    return shaped(b, one_in(b->c, 2) ? WEFT_I32 : WEFT_I64, shape);
}

static inline weft_value *a_position(builder *b) {
    return indices(b, WEFT_SCALAR_SHAPE);
}

/* Rarely an options struct has a wrong size, or is left out. */
static inline const void *given(builder *b, void *options) {
    static const size_t sizes[] = {0, 4, 8, 16, SIZE_MAX};
    if (rarely(b->c))
        *(size_t *)options = ONE_OF(b->c, sizes);
    return one_in(b->c, 16) ? NULL : options;
}

#endif

/* Shapes, whose dimensions may be WEFT_ANY until a plan binds them. */
#ifndef WF_BASE_SHAPE_H
#define WF_BASE_SHAPE_H

#include <weft/tensor.h>

#include "base/arithmetic.h"

/* The product of dims[begin..end) of a checked shape: WEFT_ANY if one of them is unknown. */
WF_INLINE int64_t wf_count_between(const weft_shape *shape, int64_t begin, int64_t end) {
    int64_t count = 1;
    for (int64_t axis = begin; axis < end; axis++) {
        if (shape->dims[axis] == WEFT_ANY)
            return WEFT_ANY;
        count *= shape->dims[axis];
    }
    return count;
}

WF_INLINE int64_t wf_count(const weft_shape *shape) {
    return wf_count_between(shape, 0, shape->rank);
}

WF_INLINE bool wf_shape_is_known(const weft_shape *shape) {
    return wf_count(shape) != WEFT_ANY;
}

/* Whether two dimensions can turn out equal. */
WF_INLINE bool wf_dims_match(int64_t a, int64_t b) {
    return a == b || a == WEFT_ANY || b == WEFT_ANY;
}

/* Refuses a bad rank, a negative dimension other than WEFT_ANY, and too many elements. */
weft_status wf_check_shape(const weft_shape *shape);

bool wf_shapes_equal(const weft_shape *a, const weft_shape *b);
bool wf_shapes_match(const weft_shape *a, const weft_shape *b); /* can turn out equal */

/* NumPy's rule. `result` may be `a` or `b`. */
weft_status wf_broadcast_shapes(const weft_shape *a, const weft_shape *b, weft_shape *result);

WF_INLINE bool wf_lists_axis(const weft_ints *axes, int64_t axis) {
    for (int64_t i = 0; i < axes->count; i++)
        if (axes->items[i] == axis)
            return true;
    return false;
}

/* Turns an axis in [-rank, rank) into one in [0, rank). */
weft_status wf_resolve_axis(int64_t axis, int64_t rank, int64_t *resolved);

/* The positions first, first + step and so on, `length` in all, along one axis. */
typedef struct wf_axis_range {
    int64_t axis, first, length, step;
} wf_axis_range;

/* What Python's x[start:stop:step] takes along an axis. The length is WEFT_ANY if the axis's is. */
weft_status wf_resolve_slice(const weft_shape *shape, int64_t axis, int64_t start, int64_t stop,
                             int64_t step, wf_axis_range *taken);

typedef struct wf_shape_text {
    char text[WEFT_MAX_RANK * 22 + 4];
} wf_shape_text;

wf_shape_text wf_format_shape(const weft_shape *shape);

/* "[?, 64]", valid until the end of the enclosing expression. */
#define WF_SHAPE_TEXT(shape) (wf_format_shape(shape).text)

#endif

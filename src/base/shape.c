#include "base/shape.h"

#include <inttypes.h>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/writer.h"

static bool has_valid_rank(const weft_shape *shape) {
    return shape->rank >= 0 && shape->rank <= WEFT_MAX_RANK;
}

/* Empty and unknown dimensions count as 1, so that no partial product or stride overflows. */
static bool has_valid_dims(const weft_shape *shape) {
    int64_t bytes = sizeof(double);
    for (int64_t axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] < WEFT_ANY ||
            __builtin_mul_overflow(bytes, wf_max(shape->dims[axis], 1), &bytes))
            return false;
    return bytes <= WF_MAX_BYTES;
}

int64_t weft_shape_count(weft_shape shape) {
    return has_valid_rank(&shape) && has_valid_dims(&shape) ? wf_count(&shape) : -1;
}

weft_status wf_check_shape(const weft_shape *shape) {
    if (!has_valid_rank(shape))
        return wf_fail(WEFT_ERROR_SHAPE, "rank %" PRId64 " is outside 0 to %d", shape->rank,
                       WEFT_MAX_RANK);
    if (!has_valid_dims(shape))
        return wf_fail(WEFT_ERROR_SHAPE,
                       "shape %s has a negative dimension or more than 2^45 elements",
                       WF_SHAPE_TEXT(shape));
    return WEFT_OK;
}

bool wf_shapes_equal(const weft_shape *a, const weft_shape *b) {
    bool equal = a->rank == b->rank;
    for (int64_t axis = 0; equal && axis < a->rank; axis++)
        equal = a->dims[axis] == b->dims[axis];
    return equal;
}

bool wf_shapes_match(const weft_shape *a, const weft_shape *b) {
    bool match = a->rank == b->rank;
    for (int64_t axis = 0; match && axis < a->rank; axis++)
        match = wf_dims_match(a->dims[axis], b->dims[axis]);
    return match;
}

static int64_t dim_from_end(const weft_shape *shape, int64_t distance) {
    return distance <= shape->rank ? shape->dims[shape->rank - distance] : 1;
}

weft_status wf_broadcast_shapes(const weft_shape *a, const weft_shape *b, weft_shape *result) {
    weft_shape both = {wf_max(a->rank, b->rank), {0}};
    for (int64_t distance = 1; distance <= both.rank; distance++) {
        const int64_t left = dim_from_end(a, distance), right = dim_from_end(b, distance);
        if (left != 1 && right != 1 && !wf_dims_match(left, right))
            return wf_fail(WEFT_ERROR_SHAPE, "cannot broadcast %s with %s", WF_SHAPE_TEXT(a),
                           WF_SHAPE_TEXT(b));
        const bool right_decides = left == 1 || (left == WEFT_ANY && right != 1);
        both.dims[both.rank - distance] = right_decides ? right : left;
    }
    *result = both;
    return WEFT_OK;
}

weft_status wf_resolve_axis(int64_t axis, int64_t rank, int64_t *resolved) {
    if (axis < -rank || axis >= rank)
        return wf_fail(WEFT_ERROR_SHAPE, "axis %" PRId64 " is out of range for rank %" PRId64, axis,
                       rank);
    *resolved = axis < 0 ? axis + rank : axis;
    return WEFT_OK;
}

static int64_t clamp_bound(int64_t bound, int64_t length, bool backwards) {
    const int64_t position = bound < 0 ? bound + length : bound;
    return wf_min(wf_max(position, -backwards), length - backwards);
}

weft_status wf_resolve_slice(const weft_shape *shape, int64_t axis, int64_t start, int64_t stop,
                             int64_t step, wf_axis_range *taken) {
    *taken = (wf_axis_range){.length = WEFT_ANY, .step = 1};
    WF_TRY(wf_resolve_axis(axis, shape->rank, &taken->axis));
    if (step == 0)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the step is 0");
    const int64_t length = shape->dims[taken->axis];
    if (length == WEFT_ANY)
        return WEFT_OK;
    const bool backwards = step < 0;
    const int64_t first = clamp_bound(start, length, backwards);
    const int64_t span = clamp_bound(stop, length, backwards) - first;
    const bool empty = backwards ? span >= 0 : span <= 0;
    taken->length = empty ? 0 : (span + (backwards ? 1 : -1)) / step + 1;
    taken->first = empty ? 0 : first;
    taken->step = taken->length > 1 ? step : 1;
    return WEFT_OK;
}

wf_shape_text wf_format_shape(const weft_shape *shape) {
    wf_shape_text result = {"["};
    wf_writer out = {result.text, sizeof result.text, 1};
    for (int64_t axis = 0; axis < wf_min(shape->rank, WEFT_MAX_RANK); axis++)
        wf_write(&out, shape->dims[axis] == WEFT_ANY ? "%s?" : "%s%" PRId64, axis ? ", " : "",
                 shape->dims[axis]);
    wf_write(&out, "]");
    return result;
}

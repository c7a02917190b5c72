#include "nn/padding.h"

#include <math.h>

#include <weft/elementwise.h>
#include <weft/layout.h>
#include <weft/reduce.h>

#include "graph/graph.h"

/* A mask is [..., heads, queries, keys], and may lack leading axes. */
enum { HEADS = -3, QUERIES = -2, KEYS = -1 };

/* `axis` is negative. An axis that the value lacks has length 1, as in broadcasting. */
static int64_t length_from_end(const weft_value *value, int64_t axis) {
    const weft_shape *shape = wf_shape_of(value);
    return shape->rank + axis < 0 ? 1 : shape->dims[shape->rank + axis];
}

/* Whether there is a mask whose `axis` matches the sequence of x. A mask that does not fit is left
 * alone here, so that weft_attention() refuses it with its own message. */
static bool has_mask_along(const weft_value *x, const weft_value *mask, int64_t axis) {
    if (!x || !mask || !wf_is_float(wf_dtype_of(x)) || wf_shape_of(x)->rank < 2 ||
        wf_shape_of(mask)->rank > wf_shape_of(x)->rank + 1)
        return false;
    bool fits = length_from_end(mask, axis) == 1 ||
                wf_dims_match(length_from_end(mask, axis), length_from_end(x, -2));
    for (int64_t batch = HEADS - 1; batch >= -wf_shape_of(mask)->rank; batch--)
        fits = fits && (length_from_end(mask, batch) == 1 ||
                        wf_dims_match(length_from_end(mask, batch), length_from_end(x, batch + 1)));
    return fits;
}

/* [..., sequence, 1]: true for the queries, or the keys, that any head uses in any pair. */
static weft_value *in_use(weft_graph *g, weft_value *mask, int64_t axis) {
    weft_value *sees = wf_dtype_of(mask) == WEFT_BOOL
                           ? mask
                           : weft_not_equal(g, mask, weft_scalar(g, wf_dtype_of(mask), -INFINITY));
    for (int64_t rank = wf_shape_of(mask)->rank; rank < 3; rank++)
        sees = weft_unsqueeze(g, sees, 0);
    return weft_unsqueeze(g, weft_max(g, sees, WEFT_AXES(HEADS, axis == KEYS ? QUERIES : KEYS)),
                          -1);
}

/* Replaces by 0 each NaN or infinity in the rows of x that are not `used`. */
static weft_value *clean(weft_graph *g, weft_value *x, weft_value *used) {
    return weft_where(g, weft_logical_or(g, used, weft_isfinite(g, x)), x,
                      weft_scalar(g, wf_dtype_of(x), 0));
}

weft_value *wf_clean_keys(weft_graph *g, weft_value *x, weft_value *mask) {
    return has_mask_along(x, mask, KEYS) ? clean(g, x, in_use(g, mask, KEYS)) : x;
}

weft_value *wf_clean_queries(weft_graph *g, weft_value *x, weft_value *mask) {
    return has_mask_along(x, mask, QUERIES) ? clean(g, x, in_use(g, mask, QUERIES)) : x;
}

weft_value *wf_clean_sequence(weft_graph *g, weft_value *x, weft_value *mask) {
    if (!has_mask_along(x, mask, KEYS) || !has_mask_along(x, mask, QUERIES))
        return x;
    weft_value *used = in_use(g, mask, KEYS);
    if (length_from_end(mask, QUERIES) != 1)
        used = weft_logical_or(g, used, in_use(g, mask, QUERIES));
    return clean(g, x, used);
}

/* The shapes and types that a norm's operands must have. */
#include <inttypes.h>
#include <math.h>

#include "ops/norm/parts.h"

static weft_shape axes_between(const weft_shape *shape, int64_t begin, int64_t end) {
    weft_shape part = {end - begin, {0}};
    for (int64_t axis = begin; axis < end; axis++)
        part.dims[axis - begin] = shape->dims[axis];
    return part;
}

weft_shape wf_norm_parameter_shape(const wf_norm_attributes *attributes, const weft_shape *x) {
    if (wf_norm_has_channels(attributes))
        return WEFT_SHAPE(wf_norm_layout_of(attributes, x).channels);
    return axes_between(x, x->rank - attributes->axes, x->rank);
}

weft_shape wf_norm_mean_shape(const wf_norm_attributes *attributes, const weft_shape *x) {
    if (!wf_norm_has_channels(attributes))
        return axes_between(x, 0, x->rank - attributes->axes);
    const wf_norm_layout layout = wf_norm_layout_of(attributes, x);
    return attributes->kind == WEFT_BATCH_NORM ? WEFT_SHAPE(layout.groups)
                                               : WEFT_SHAPE(layout.samples, layout.groups);
}

weft_shape wf_norm_statistics_shape(const wf_norm_attributes *attributes, const weft_shape *x) {
    const weft_shape mean = wf_norm_mean_shape(attributes, x);
    weft_shape shape = {mean.rank + 1, {WF_NORM_PARTS}};
    for (int64_t axis = 0; axis < mean.rank; axis++)
        shape.dims[axis + 1] = mean.dims[axis];
    return shape;
}

static weft_status check_axes(const wf_norm_attributes *attributes, const weft_shape *x) {
    if (wf_norm_has_channels(attributes)) {
        if (x->rank < 2)
            return wf_fail(WEFT_ERROR_SHAPE, "x is %s, but needs a batch axis and a channel axis",
                           WF_SHAPE_TEXT(x));
    } else if (attributes->axes < 1 || attributes->axes > x->rank) {
        return wf_fail(WEFT_ERROR_SHAPE, "cannot normalise over the last %" PRId64 " axes of %s",
                       attributes->axes, WF_SHAPE_TEXT(x));
    }
    const wf_norm_layout layout = wf_norm_layout_of(attributes, x);
    const bool empty_sample =
        attributes->kind != WEFT_BATCH_NORM && !(layout.outer && layout.inner);
    if (layout.channels == 0 || empty_sample)
        return wf_fail(WEFT_ERROR_SHAPE, "cannot normalise %s over a width of 0", WF_SHAPE_TEXT(x));
    if (attributes->kind == WEFT_GROUP_NORM &&
        (layout.groups < 1 || (layout.channels != WEFT_ANY && layout.channels % layout.groups)))
        return wf_fail(
            WEFT_ERROR_SHAPE, "%" PRId64 " groups do not divide the channels, axis %d of %s",
            layout.groups, attributes->channels_last ? (int)x->rank - 1 : 1, WF_SHAPE_TEXT(x));
    return WEFT_OK;
}

weft_status wf_check_norm(const wf_norm_attributes *attributes, const weft_value *x) {
    if (attributes->kind < WEFT_LAYER_NORM || attributes->kind > WEFT_BATCH_NORM)
        return wf_fail(WEFT_ERROR_ARGUMENT, "%" PRId64 " is no kind of norm", attributes->kind);
    if ((uint64_t)attributes->fixed > WF_FIXED_ALWAYS)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the norm's rule for fixing its statistics is unknown");
    if (!(attributes->epsilon > 0) || isinf(attributes->epsilon))
        return wf_fail(WEFT_ERROR_ARGUMENT, "epsilon must be finite and positive, not %g",
                       attributes->epsilon);
    if (!wf_is_float(wf_dtype_of(x)))
        return wf_fail(WEFT_ERROR_DTYPE, "x is %s, but a norm needs floating point",
                       weft_dtype_name(wf_dtype_of(x)));
    return check_axes(attributes, wf_shape_of(x));
}

weft_status wf_check_norm_operand(const char *what, const weft_value *operand, const weft_value *x,
                                  weft_shape shape, weft_dtype dtype, weft_dtype other_dtype) {
    if (!operand)
        return WEFT_OK;
    const weft_dtype given = wf_dtype_of(operand);
    if (!dtype && !wf_is_float(given))
        return wf_fail(WEFT_ERROR_DTYPE, "%s is %s, but must be floating point", what,
                       weft_dtype_name(given));
    if (dtype && given != dtype && given != other_dtype)
        return wf_fail(WEFT_ERROR_DTYPE, "%s is %s, but for an x of %s it must be %s%s%s", what,
                       weft_dtype_name(given), weft_dtype_name(wf_dtype_of(x)),
                       weft_dtype_name(dtype), other_dtype != dtype ? " or " : "",
                       other_dtype != dtype ? weft_dtype_name(other_dtype) : "");
    if (!wf_shapes_match(wf_shape_of(operand), &shape))
        return wf_fail(WEFT_ERROR_SHAPE, "%s is %s, but for an x of %s it must be %s", what,
                       WF_SHAPE_TEXT(wf_shape_of(operand)), WF_SHAPE_TEXT(wf_shape_of(x)),
                       WF_SHAPE_TEXT(&shape));
    return WEFT_OK;
}

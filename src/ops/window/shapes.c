#include "ops/window/window.h"

#include <inttypes.h>

#include "graph/permute.h"

enum { MAX_NUMBER = 1 << 24 };
#define MAX_LENGTH (INT64_C(1) << 36)

weft_ints wf_per_axis(int64_t axes, const int64_t *option, int64_t unset, const int64_t *fallback) {
    weft_ints list = {wf_max(0, wf_min(axes, WEFT_MAX_SPATIAL_AXES)), {0}};
    for (int64_t i = 0; i < list.count; i++)
        list.items[i] = fallback && option[i] == unset ? fallback[i] : option[i];
    return list;
}

weft_status wf_check_window_number(const char *name, int64_t number, int64_t least) {
    if (number < least || number > MAX_NUMBER)
        return wf_fail(WEFT_ERROR_ARGUMENT, "%s must be from %" PRId64 " to %d, not %" PRId64, name,
                       least, MAX_NUMBER, number);
    return WEFT_OK;
}

static weft_status check_list(const char *name, const weft_ints *list, int64_t axes,
                              int64_t least) {
    if (list->count != axes)
        return wf_fail(WEFT_ERROR_SHAPE, "%s is for %" PRId64 " spatial axes, but x has %" PRId64,
                       name, list->count, axes);
    for (int64_t i = 0; i < axes; i++)
        WF_TRY(wf_check_window_number(name, list->items[i], least));
    return WEFT_OK;
}

weft_status wf_check_window(const wf_window_attributes *window, const weft_value *x) {
    const weft_shape *shape = wf_shape_of(x);
    const int64_t axes = shape->rank - 2;
    if (!wf_is_float(wf_dtype_of(x)))
        return wf_fail(WEFT_ERROR_DTYPE, "needs floats, not %s", weft_dtype_name(wf_dtype_of(x)));
    if (axes < 1 || axes > WEFT_MAX_SPATIAL_AXES)
        return wf_fail(WEFT_ERROR_SHAPE, "needs a batch, channels and 1 to 3 spatial axes, not %s",
                       WF_SHAPE_TEXT(shape));
    WF_TRY(check_list("stride", &window->stride, axes, 1));
    WF_TRY(check_list("padding", &window->padding, axes, 0));
    WF_TRY(check_list("padding_end", &window->padding_end, axes, 0));
    WF_TRY(check_list("dilation", &window->dilation, axes, 1));
    if (window->padding_rule == WEFT_PADDING_STREAM)
        return wf_fail(WEFT_ERROR_ARGUMENT,
                       "only weft_conv and its layer take WEFT_PADDING_STREAM");
    if (window->padding_rule < WEFT_PADDING_EXPLICIT ||
        window->padding_rule > WEFT_PADDING_SAME_LOWER)
        return wf_fail(WEFT_ERROR_ARGUMENT, "padding rule %" PRId64 " is unknown",
                       window->padding_rule);
    for (int64_t i = 0; i < axes; i++) {
        const int64_t length = shape->dims[wf_first_spatial_axis(window) + i];
        if (window->padding_rule && (window->padding.items[i] || window->padding_end.items[i]))
            return wf_fail(WEFT_ERROR_ARGUMENT, "takes a padding rule or padding, but not both");
        if (length == 0 || length > MAX_LENGTH)
            return wf_fail(WEFT_ERROR_SHAPE, "spatial axis %" PRId64 " of %s is %s", i,
                           WF_SHAPE_TEXT(shape), length ? "too long" : "empty");
    }
    return WEFT_OK;
}

weft_status wf_count_windows(const wf_window_attributes *window, int64_t index, int64_t kernel,
                             int64_t input, bool ceil_mode, int64_t *count) {
    *count = WEFT_ANY;
    if (kernel == WEFT_ANY || input == WEFT_ANY)
        return WEFT_OK;
    const wf_window_axis axis = wf_window_axis_of(window, index, kernel, input, 0);
    const int64_t padded = axis.before + input + axis.after;
    const int64_t travel = padded - wf_window_extent(&axis) + (ceil_mode ? axis.stride - 1 : 0);
    if (travel < 0)
        return wf_fail(WEFT_ERROR_SHAPE,
                       "the kernel spans %" PRId64 " on spatial axis %" PRId64
                       ", but the padded input only %" PRId64,
                       wf_window_extent(&axis), index, padded);
    *count = travel / axis.stride + 1;
    if (ceil_mode && wf_window_position(&axis, *count - 1, 0) >= input)
        --*count;
    return WEFT_OK;
}

weft_value *wf_to_channels_last(weft_graph *graph, weft_value *x) {
    const weft_ints order = wf_channels_last_order(wf_rank_of(x));
    return wf_permute(graph, x, &order);
}

weft_value *wf_to_channels_first(weft_graph *graph, weft_value *x) {
    const weft_ints order = wf_channels_last_order(wf_rank_of(x));
    return wf_unpermute(graph, x, &order);
}

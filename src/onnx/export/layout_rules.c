/* The rules for ops that move elements or deal in shapes. forms.c explains the notation. */
#include <string.h>

#include <weft/indexing.h>

#include "onnx/export/exporter.h"
#include "ops/dynamic/dynamic.h"

static const weft_shape *input_shape(const wf_exporter *e, int index) {
    return wf_shape_of(e->node->inputs[index]);
}

static int axis_of(const wf_exporter *e, int input) {
    const int64_t axis = wf_integer_attribute(e, "axis");
    return (int)(axis < 0 ? axis + input_shape(e, input)->rank : axis);
}

/* ---- Shapes ---- */

static bool is_made_by(const wf_draft_value *value, const char *op) {
    return value->node->op && strcmp(value->node->op, op) == 0;
}

/* Reshapes a to the node's shape, if that can be a constant with at most one -1. */
static wf_draft_value *reshape_to_known(wf_exporter *e) {
    const weft_shape *to = wf_shape_of(e->node->outputs[0]);
    int unknown = 0, zeros = 0;
    for (int64_t axis = 0; axis < to->rank; axis++) {
        unknown += to->dims[axis] == WEFT_ANY;
        zeros |= to->dims[axis] == 0;
    }
    return unknown + zeros > 1 ? NULL
                               : wf_form(e, "Reshape<allowzero=%d>(a, [%s])", zeros,
                                         wf_list(e, to->dims, to->rank));
}

static wf_draft_value *reshape(wf_exporter *e, const char *form) {
    const weft_shape *to = wf_shape_of(e->node->outputs[0]);
    const int64_t begin = wf_integer_attribute(e, "begin"), end = wf_integer_attribute(e, "end");
    const int64_t count = wf_list_attribute(e, "lengths")->count;
    if (end == begin && count == 1)
        return wf_form(e, "Unsqueeze(a, [$begin])");
    if (end == begin + 1 && count == 0)
        return wf_form(e, "Squeeze(a, [$begin])");
    wf_draft_value *lengths[WEFT_MAX_RANK], *known = reshape_to_known(e);
    if (known)
        return known;
    for (int64_t axis = 0; axis < to->rank; axis++) {
        const bool is_new = axis >= begin && axis < begin + count;
        const int64_t own = axis < begin + count ? axis : axis - count + end - begin;
        lengths[axis] = is_new && !wf_reshape_keeps(e->node, axis)
                            ? wf_draft_integers(e, &to->dims[axis], 1)
                            : wf_draft_lengths(e, WF_SLOT(e, 'a'), own, own + 1);
    }
    WF_SLOT(e, 's') = wf_draft_concat(e, lengths, (size_t)to->rank, 0);
    return wf_form(e, "%s", form);
}

/* Where b's shape was found by applying that op to a, its result serves. Otherwise NULL. */
static wf_draft_value *already_applied(const wf_exporter *e, const char *op) {
    const wf_draft_value *lengths = WF_SLOT(e, 'b')->lengths;
    if (!lengths || !is_made_by(lengths, "Shape"))
        return NULL;
    wf_draft_value *y = lengths->node->inputs.items[0];
    const bool is_whole = lengths->node->attribute_bytes == 0;
    return is_whole && is_made_by(y, op) && y->node->inputs.items[0] == WF_SLOT(e, 'a') ? y : NULL;
}

static wf_draft_value *reshape_like(wf_exporter *e, const char *form) {
    wf_draft_value *y = reshape_to_known(e);
    y = y ? y : already_applied(e, "Reshape");
    return y ? y : wf_form(e, "%s", form);
}

static wf_draft_value *expand_like(wf_exporter *e, const char *form) {
    wf_draft_value *y = already_applied(e, "Expand");
    return y ? y : wf_form(e, "%s", form);
}

static wf_draft_value *shape_from(wf_exporter *e, const char *form) {
    static const char *const lengths[] = {[WF_SHAPE_EXACT] = "s=a",
                                          [WF_SHAPE_BROADCAST] = "x=Expand(b, a); s=@x",
                                          [WF_SHAPE_RESHAPE] = "x=Reshape<allowzero=1>(b, a); s=@x",
                                          [WF_SHAPE_RESHAPE_OR_KEEP] = "x=Reshape(b, a); s=@x"};
    wf_draft_value *y = wf_form(e, "%s; %s", lengths[wf_integer_attribute(e, "rule")], form);
    if (y)
        y->lengths = WF_SLOT(e, 's');
    return y;
}

static wf_draft_value *expand(wf_exporter *e, const char *form) {
    weft_ints lengths = *wf_list_attribute(e, "lengths");
    for (int64_t axis = 0; axis < lengths.count; axis++)
        if (lengths.items[axis] == WEFT_KEEP)
            lengths.items[axis] = 1;
    WF_SLOT(e, 's') = wf_draft_integers(e, lengths.items, lengths.count);
    return wf_form(e, "%s", form);
}

static wf_draft_value *permute(wf_exporter *e, const char *form) {
    return wf_form(e, "%s", input_shape(e, 0)->rank > 1 ? form : "a");
}

/* ---- Parts ---- */

/* Going backwards from before the start, ONNX takes one element and Weft none. */
static wf_draft_value *slice_along(wf_exporter *e, int input, int axis) {
    const int64_t start = wf_integer_attribute(e, "start"), stop = wf_integer_attribute(e, "stop");
    const bool is_reversed = wf_integer_attribute(e, "step") < 0;
    wf_form(e, "t=[%lld]", (long long)(is_reversed ? wf_min(stop, WF_MAX_LENGTH) : stop));
    if (is_reversed && start < -1)
        wf_form(e, "t=Where(Less(Add(@%c{%d}, #$start), #0), [0], t)", 'a' + input,
                axis_of(e, input));
    return wf_form(e, "x=Slice(x, [$start], t, [%d], [$step])", axis);
}

static wf_draft_value *slice(wf_exporter *e, const char *form) {
    wf_form(e, "%s", form);
    return slice_along(e, 0, axis_of(e, 0));
}

/* Adds to a the slices c at the positions b along the axis, or with "none" assigns them. */
static wf_draft_value *scatter_slices(wf_exporter *e, int axis, int64_t rank,
                                      const char *reduction) {
    static const int64_t ones[WEFT_MAX_RANK] = {1, 1, 1, 1, 1, 1, 1, 1};
    return wf_form(e,
                   "b=Reshape(b:l, [-1]); n=@b;"
                   "s=Concat<axis=0>(@x{0,%d}, n, @x{%d,%d}); c=Reshape<allowzero=1>(c, s);"
                   "b=Expand(Reshape<allowzero=1>(b, Concat<axis=0>(n, [%s])), s);"
                   "ScatterElements<axis=%d, reduction='%s'>(a, b, c)",
                   axis, axis + 1, (int)rank, wf_list(e, ones, rank - axis - 1), axis, reduction);
}

static wf_draft_value *index_add(wf_exporter *e, const char *form) {
    wf_form(e, "%s", form);
    return scatter_slices(e, axis_of(e, 0), input_shape(e, 0)->rank, "add");
}

static wf_draft_value *slice_backward(wf_exporter *e, const char *form) {
    wf_form(e, "x=Range(#0, Squeeze(@b{%d}), #1)", axis_of(e, 1));
    slice_along(e, 1, 0);
    wf_form(e, "%s", form);
    return scatter_slices(e, axis_of(e, 1), input_shape(e, 1)->rank, "none");
}

/* The positions [windows, size] that the windows over x cover. */
#define WINDOWS                                                                                    \
    "w=Range(#0, Sub(Squeeze(@x{$axis}), Sub(#$size, #1)), #$step);"                               \
    "w=Add(Unsqueeze(w, [1]), Range(#0, #$size, #1));"

static wf_draft_value *unfold_backward(wf_exporter *e, const char *form) {
    wf_form(e, "%s", form);
    return scatter_slices(e, axis_of(e, 1), input_shape(e, 1)->rank, "add");
}

static wf_draft_value *concat(wf_exporter *e, const char *form) {
    (void)form;
    const wf_draft_values parts = wf_new_draft_values(e, (size_t)e->node->input_count);
    for (size_t i = 0; i < parts.count; i++)
        parts.items[i] = e->translation->values[e->node->inputs[i]->id];
    return wf_draft_concat(e, parts.items, parts.count, axis_of(e, 0));
}

/* Each part is a slice, from s to t. n is the length of the axis, and r what the parts leave. */
static wf_draft_value *split(wf_exporter *e, const char *form) {
    const weft_ints *given = wf_list_attribute(e, "lengths");
    const int axis = axis_of(e, 0);
    wf_draft_value *lengths[WF_MAX_OUTPUTS] = {0};
    wf_form(e, "n=@a{%d}; r=n; t=[0]", axis);
    for (int i = 0; i < given->count; i++) {
        const int64_t known = wf_length_of(e->node->outputs[i], axis);
        if (known != WEFT_ANY)
            lengths[i] = wf_form(e, "l=[%lld]", (long long)known);
        else if (e->slots[1 + i])
            lengths[i] = wf_form(e, "l=@%c{%d}", 'b' + i, axis);
        else if (wf_integer_attribute(e, "shares"))
            lengths[i] = wf_form(e, "l=Mul(Div(n, #$shares), #%lld)", (long long)given->items[i]);
        if (lengths[i])
            wf_form(e, "r=Sub(r, l)");
    }
    for (int i = 0; i < given->count; i++) {
        WF_SLOT(e, 'l') = lengths[i] ? lengths[i] : WF_SLOT(e, 'r');
        e->outputs[i] = wf_form(e, "%s", form);
    }
    return e->outputs[0];
}

/* ---- Padding and resizing ---- */

/* ONNX's runtimes cannot crop more than there is, so this pads first. */
static wf_draft_value *pad(wf_exporter *e, const char *form) {
    const weft_ints *before = wf_list_attribute(e, "before"),
                    *after = wf_list_attribute(e, "after");
    const int64_t rank = input_shape(e, 0)->rank, first = rank - before->count;
    int64_t added[2 * WEFT_MAX_RANK] = {0};
    for (int64_t i = 0; i < before->count; i++) {
        added[first + i] = wf_max(before->items[i], 0);
        added[rank + first + i] = wf_max(after->items[i], 0);
    }
    WF_SLOT(e, 'p') = wf_draft_integers(e, added, 2 * rank);
    wf_form(e, "%s", rank ? form : "a");
    for (int64_t i = 0; i < before->count; i++)
        if (before->items[i] < 0 || after->items[i] < 0)
            wf_form(e, "a=Slice(a, [%lld], [%lld], [%d])", (long long)wf_max(-before->items[i], 0),
                    (long long)(after->items[i] < 0 ? after->items[i] : WEFT_END),
                    (int)(first + i));
    return WF_SLOT(e, 'a');
}

/* p is each element's position along the axis before padding, which has the length n. */
static wf_draft_value *pad_indices(wf_exporter *e, const char *form) {
    static const char *const sources[] = {
        [WEFT_PAD_REFLECT] = "q=Max(Mul(Sub(n, #1), #2), #1); p=Mod(p, q); Min(p, Sub(q, p))",
        [WEFT_PAD_EDGE] = "Clip(p, #0, Sub(n, #1))",
        [WEFT_PAD_WRAP] = "s=Max(Neg(#$before), #0); n=Add(Sub(n, s), Min(#$after, #0));"
                          "Add(Mod(Sub(p, s), Max(n, #1)), s)"};
    return wf_form(e, "%s; %s", form, sources[wf_integer_attribute(e, "mode")]);
}

/* Sets x to the coordinates that the result's elements have in an axis of length n. This follows
 * ops/indexing/resize.c, in f64. */
static void find_coordinates(wf_exporter *e, int64_t mode) {
    int64_t coordinates = wf_integer_attribute(e, "coordinates");
    const bool has_scale = wf_real_attribute(e, "scale") > 0;
    const bool may_ignore_scale =
        coordinates == WEFT_COORDINATES_DEFAULT && mode != WEFT_RESIZE_CUBIC;
    if (coordinates == WEFT_COORDINATES_DEFAULT)
        coordinates =
            mode == WEFT_RESIZE_NEAREST ? WEFT_COORDINATES_ASYMMETRIC : WEFT_COORDINATES_HALF_PIXEL;
    wf_form(e, "n=Squeeze(@a{$axis}):d; m=%s; i=Range(#0, m:l, #1):d",
            has_scale ? "Floor(Mul(n, $scale))" : "#$length:d");
    if (coordinates == WEFT_COORDINATES_ALIGN_CORNERS) {
        wf_form(e, "x=Div(Mul(i, Sub(n, 1)), Max(Sub(m, 1), 1))");
        return;
    }
    const bool is_centred = coordinates == WEFT_COORDINATES_HALF_PIXEL;
    wf_form(e, "%s y=Div(Mul(i, n), m); x=%s", is_centred ? "i=Add(i, 0.5);" : "",
            has_scale ? "Div(i, $scale)" : "y");
    if (has_scale && may_ignore_scale)
        wf_form(e, "x=Where(Or(Equal(m, n), Equal(m, Mul(n, %d))), y, x)",
                mode == WEFT_RESIZE_NEAREST ? 2 : 1);
    if (is_centred)
        wf_form(e, "x=Sub(x, 0.5)");
}

static wf_draft_value *resize_table(wf_exporter *e, const char *form) {
    static const char *const roundings[] = {[WEFT_ROUND_DOWN] = "Floor(x)",
                                            [WEFT_ROUND_UP] = "Ceil(x)",
                                            [WEFT_ROUND_HALF_DOWN] = "Ceil(Sub(x, 0.5))",
                                            [WEFT_ROUND_HALF_UP] = "Floor(Add(x, 0.5))"};
    const int64_t mode = wf_integer_attribute(e, "mode");
    e->dtype = WEFT_F64;
    find_coordinates(e, mode);
    if (mode == WEFT_RESIZE_CUBIC)
        return WF_SLOT(e, 'x');
    wf_form(e, "%s", form);
    if (mode == WEFT_RESIZE_NEAREST)
        return wf_form(e, "%s", roundings[wf_integer_attribute(e, "rounding")]);
    e->outputs[1] = wf_form(e, "l=Floor(x); w=Where(Equal(x, l), 0.5, Sub(x, l)); Ceil(x)");
    e->outputs[2] = wf_form(e, "Sub(1, w)");
    e->outputs[3] = WF_SLOT(e, 'w');
    return WF_SLOT(e, 'l');
}

/* clang-format off */
const wf_export_rule wf_layout_export_rules[] = {
    {"identity", "a", NULL, 0},
    {"stop_gradient", "a", NULL, 0},
    {"with_gradient_of", "a", NULL, 0},
    {"copy", "a", NULL, 0},
    {"plain_or_fused", "a", NULL, 0},
    {"dropout", "b", NULL, 0},
    {"zeros_like", "Expand(b, @a)", NULL, 2},
    {"dimensions", "@a", NULL, 0},
    {"shape_from", "Expand(0, s)", shape_from, 0},
    {"range", "Range(a, b, c)", NULL, WF_WIDEN_ALL},
    {"positions", "Range(#0, Squeeze(@a{$axis}), #1)", NULL, 0},
    {"reshape", "Reshape<allowzero=1>(a, s)", reshape, 0},
    {"reshape_like", "Reshape<allowzero=1>(a, @b)", reshape_like, 0},
    {"permute", "Transpose<perm=[$order]>(a)", permute, 0},
    {"expand", "Expand(a, s)", expand, 1},
    {"expand_like", "Expand(a, @b)", expand_like, 1},
    {"slice", "x=a", slice, 0},
    {"slice_backward", "p=x; x=b; y=a; a=Expand(c, @b); b=p; c=y", slice_backward, 5},
    {"slice_by", "Slice(a, Unsqueeze(b, [0]), Unsqueeze(c, [0]), [$axis], Unsqueeze(d, [0]))",
     NULL, 0},
    {"select", "Gather<axis=$axis>(a, #$index)", NULL, 0},
    {"split", "s=t; t=Add(s, l); Slice(a, s, t, [$axis])", split, 0},
    {"concat", NULL, concat, 0},
    {"roll", "n=Squeeze(@a{$axis}); m=Max(n, #1);"
             "Gather<axis=$axis>(a, Mod(Sub(Range(#0, n, #1), Mod(#$shift, m)), m))", NULL, 0},
    {"pad", "a=Pad(a, p, b)", pad, 3},
    {"pad_indices", "n=Squeeze(@a{$axis}); p=Range(Neg(#$before), Add(n, #$after), #1)",
     pad_indices, 0},
    {"unfold", "x=a;" WINDOWS "Gather<axis=$axis>(a, w)", NULL, 0},
    {"unfold_backward", "x=b;" WINDOWS "c=a; a=Expand(0, @x); b=w", unfold_backward, 1},
    {"resize_table", "x=Clip(x, 0, Sub(n, 1))", resize_table, 0},
    {"index_select", "Gather<axis=$axis>(a, b)", NULL, 0},
    {"index_add", "x=a", index_add, 5},
    {"gather", "GatherElements<axis=$axis>(a, b)", NULL, 0},
    {"scatter", "ScatterElements<axis=$axis>(a, b, c)", NULL, 5},
    {"scatter_add", "ScatterElements<axis=$axis, reduction='add'>(a, b, c)", NULL, 5},
    {0},
};
/* clang-format on */

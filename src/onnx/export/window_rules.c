/* The rules for convolution and pooling, and for their gradients. ONNX has images only with their
 * channels first. forms.c explains the notation, and ops/window/window.h the geometry. */
#include "onnx/export/exporter.h"
#include "onnx/ops/integer_product.h"
#include "ops/conv/conv.h"
#include "ops/integer_product/integer_product.h"
#include "ops/pooling/pooling.h"

typedef struct window {
    int axes;
    const weft_shape *x, *y; /* the image that the window slides over, and the one that it gives */
    wf_window_axis along[WEFT_MAX_RANK];
    bool has_padding; /* false if the padding follows from a dynamic length */
    bool has_lengths; /* all the spatial lengths are known */
} window;

static const wf_window_attributes *attributes_of(const wf_exporter *e) {
    return e->node->attributes;
}

static window window_of(const wf_exporter *e, const int64_t *kernel, const weft_value *x,
                        const weft_value *y) {
    const wf_window_attributes *a = attributes_of(e);
    window w = {(int)a->stride.count, wf_shape_of(x), wf_shape_of(y), .has_lengths = true};
    for (int i = 0; i < w.axes; i++) {
        const int64_t axis = wf_first_spatial_axis(a) + i;
        const int64_t input = w.x->dims[axis], output = w.y->dims[axis];
        w.has_lengths &= input != WEFT_ANY && output != WEFT_ANY && kernel[i] != WEFT_ANY;
        w.along[i] = wf_window_axis_of(a, i, kernel[i], input == WEFT_ANY ? 1 : input, output);
    }
    w.has_padding = w.has_lengths || a->padding_rule == WEFT_PADDING_EXPLICIT;
    bool has_unit_strides = true;
    for (int i = 0; i < w.axes; i++)
        has_unit_strides &= w.along[i].stride == 1 && kernel[i] != WEFT_ANY;
    w.has_padding |= has_unit_strides;
    return w;
}

#define LIST_OF(e, w, field) list_of((e), (w), offsetof(wf_window_axis, field))

static const char *list_of(wf_exporter *e, const window *w, size_t offset) {
    int64_t items[WEFT_MAX_RANK];
    for (int i = 0; i < w->axes; i++)
        items[i] = *(const int64_t *)((const char *)&w->along[i] + offset);
    return wf_list(e, items, w->axes);
}

/* `count` numbers that start at `first` and go up by `step`. */
static const char *sequence(wf_exporter *e, int first, int step, int count) {
    int64_t items[WEFT_MAX_RANK];
    for (int i = 0; i < count; i++)
        items[i] = first + i * step;
    return wf_list(e, items, count);
}

/* The attribute that gives the padding. */
static const char *padding(wf_exporter *e, const window *w) {
    if (!w->has_padding)
        return attributes_of(e)->padding_rule == WEFT_PADDING_SAME ? "auto_pad='SAME_UPPER'"
                                                                   : "auto_pad='SAME_LOWER'";
    const char *text =
        wf_region_format(&e->region, "pads=[%s%s]", LIST_OF(e, w, before), LIST_OF(e, w, after));
    return wf_export_check(e, text ? WEFT_OK : WEFT_ERROR_MEMORY) ? text : "";
}

/* Puts the channels first in each of these slots that holds an image. */
static void put_channels_first(wf_exporter *e, const char *slots) {
    const int axes = (int)attributes_of(e)->stride.count;
    for (; attributes_of(e)->channels_last && *slots; slots++) {
        const wf_draft_value *x = WF_SLOT(e, *slots);
        wf_draft_value *y = x ? wf_form(e, "%c=Transpose<perm=[0, %d, %s]>(%c)", *slots, axes + 1,
                                        sequence(e, 1, 1, axes), *slots)
                              : NULL;
        if (!y)
            continue;
        y->has_shape = true;
        y->shape = x->shape;
        for (int axis = 1; axis < axes + 2; axis++)
            y->shape.dims[axis] = x->shape.dims[axis == 1 ? axes + 1 : axis - 1];
    }
}

/* The result y, in the node's layout. */
static wf_draft_value *result(wf_exporter *e) {
    const int axes = (int)attributes_of(e)->stride.count;
    return attributes_of(e)->channels_last
               ? wf_form(e, "Transpose<perm=[0, %s 1]>(y)", sequence(e, 2, 1, axes))
               : WF_SLOT(e, 'y');
}

/* Cuts the spatial axes of y down to those of the image in that slot. */
static void crop_to(wf_exporter *e, const window *w, char slot) {
    wf_form(e, "y=Slice(y, [%s], @%c{2,%d}, [%s])", sequence(e, 0, 0, w->axes), slot, w->axes + 2,
            sequence(e, 2, 1, w->axes));
}

static wf_draft_value *refuse_padding(wf_exporter *e) {
    return wf_refuse_export(e, "\"same\" padding here, with a stride and a dynamic size");
}

/* ---- Convolution ---- */

static window window_of_conv(const wf_exporter *e, const weft_value *x, const weft_value *y) {
    return window_of(e, wf_shape_of(e->node->inputs[WF_CONV_WEIGHT])->dims + 2, x, y);
}

/* Whether the node is an f64 convolution of unscaled bytes, whose sums fit in i32. */
static bool is_conv_integer(const wf_exporter *e, wf_byte_layer *l) {
    const weft_shape *weight = wf_shape_of(e->node->inputs[WF_CONV_WEIGHT]);
    return e->dtype == WEFT_F64 && !attributes_of(e)->channels_last &&
           wf_match_unscaled_layer(e->node, l) && wf_dtype_of(l->q[0]) != WEFT_I32 &&
           wf_dtype_of(l->q[1]) != WEFT_I32 &&
           wf_count_between(weight, 1, weight->rank) <= WF_MOST_EXACT_DEPTH;
}

/* ONNX Runtime has no Conv for f64, which is what an imported ConvInteger has become. */
static wf_draft_value *conv_integer(wf_exporter *e, const window *w, const wf_byte_layer *l) {
    for (int i = 0; i < 2; i++) {
        e->slots[i] = e->translation->values[l->q[i]->id];
        e->slots[2 + i] = l->zero[i] ? e->translation->values[l->zero[i]->id] : NULL;
    }
    wf_draft_value *sums = wf_form(
        e, "ConvInteger<strides=[$stride], dilations=[$dilation], group=$groups, %s>(a, b, c, d)",
        padding(e, w));
    if (sums)
        sums->dtype = WEFT_I32;
    return sums;
}

static wf_draft_value *conv(wf_exporter *e, const char *form) {
    const window w = window_of_conv(e, e->node->inputs[0], e->node->outputs[0]);
    wf_byte_layer bytes;
    if (is_conv_integer(e, &bytes))
        return conv_integer(e, &w, &bytes);
    put_channels_first(e, form);
    wf_form(e, "y=Conv<strides=[$stride], dilations=[$dilation], group=$groups, %s>(a, b, c)",
            padding(e, &w));
    if (WF_SLOT(e, 'd'))
        crop_to(e, &w, 'd');
    return result(e);
}

/* y = a spread through the weights b, with the spatial lengths that the form `lengths` gives. The
 * whole of it is computed, with zeros after it, and that part is cut out. The form may use f, the
 * lengths of the whole, and s and u, the padding before and after. */
static void spread(wf_exporter *e, const window *w, int64_t groups, const char *lengths) {
    const int rank = w->axes + 2;
    wf_form(e,
            "y=ConvTranspose<strides=[%s], dilations=[%s], group=%lld>(a, b); s=[%s]; u=[%s];"
            "f=Slice(@y, [2], [%d]); t=Add(s, %s); p=Max(Sub(t, f), #0)",
            LIST_OF(e, w, stride), LIST_OF(e, w, dilation), (long long)groups,
            LIST_OF(e, w, before), LIST_OF(e, w, after), rank, lengths);
    wf_form(e, "y=Slice(Pad(y, Concat<axis=0>([%s 0, 0], p)), s, t, [%s])", sequence(e, 0, 0, rank),
            sequence(e, 2, 1, w->axes));
}

/* ONNX's runtimes take an output padding only if it is less than the stride. */
static wf_draft_value *conv_transpose(wf_exporter *e, const char *form) {
    const window w = window_of_conv(e, e->node->outputs[0], e->node->inputs[0]);
    if (!w.has_padding)
        return refuse_padding(e);
    put_channels_first(e, form);
    bool is_plain = !WF_SLOT(e, 'd');
    for (int i = 0; i < w.axes; i++)
        is_plain &= wf_list_attribute(e, "output_padding")->items[i] < w.along[i].stride;
    if (is_plain) {
        wf_form(e,
                "y=ConvTranspose<strides=[$stride], dilations=[$dilation], group=$groups, %s,"
                "output_padding=[$output_padding]>(a, b, c)",
                padding(e, &w));
        return result(e);
    }
    if (WF_SLOT(e, 'd'))
        wf_form(e, "l=@d{2,%d}", w.axes + 2);
    spread(e, &w, wf_integer_attribute(e, "groups"),
           WF_SLOT(e, 'd') ? "l" : "Sub(Add(f, [$output_padding]), Add(s, u))");
    if (WF_SLOT(e, 'c'))
        wf_form(e, "y=Add(y, Reshape(c, [-1, %s]))", sequence(e, 1, 0, w.axes));
    return result(e);
}

/* A convolution of x by y in which the batch and the channels change places, and so do the strides
 * and the dilations. */
static wf_draft_value *conv_weight_gradient(wf_exporter *e, const char *form) {
    window w = window_of_conv(e, e->node->inputs[0], e->node->inputs[WF_CONV_Y]);
    if (!w.has_padding)
        return refuse_padding(e);
    put_channels_first(e, form);
    const char *spatial = sequence(e, 2, 1, w.axes);
    wf_form(e, "s=@a{2,%d}; n=@a{0}", w.axes + 2);
    if (w.x->dims[0] <= 0) /* A sample of zeros keeps an empty batch from giving empty weights. */
        wf_form(e, "p=[%s 1, %s]; a=Pad(a, p); c=Pad(c, p); n=Add(n, #1)",
                sequence(e, 0, 0, w.axes + 2), sequence(e, 0, 0, w.axes + 1));
    wf_form(e,
            "x=Reshape<allowzero=1>(a, Concat<axis=0>(n, [$groups], @b{1}, s));"
            "x=Transpose<perm=[2, 1, 0, %s]>(x);"
            "x=Reshape<allowzero=1>(x, Concat<axis=0>(@b{1}, Mul(n, #$groups), s))",
            sequence(e, 3, 1, w.axes));
    wf_form(e,
            "y=Conv<strides=[$dilation], dilations=[$stride], group=$groups, %s>"
            "(x, Transpose<perm=[1, 0, %s]>(c))",
            padding(e, &w), spatial);
    crop_to(e, &w, 'b');
    return wf_form(e, "Transpose<perm=[1, 0, %s]>(y)", spatial);
}

/* ---- Pooling ---- */

static const wf_pooling_attributes *pooling_of(const wf_exporter *e) {
    return e->node->attributes;
}

static window window_of_pool(const wf_exporter *e, const weft_value *x, const weft_value *y) {
    return window_of(e, wf_pooling_kernel(pooling_of(e), wf_shape_of(x)), x, y);
}

static wf_draft_value *slide(wf_exporter *e, const window *w, const char *op) {
    return wf_form(e,
                   "y=%s kernel_shape=[$kernel], strides=[$stride], dilations=[$dilation],"
                   "ceil_mode=$ceil_mode, %s>(a)",
                   op, padding(e, w));
}

/* Weft's choices count within a window. MaxPool's indices count through all of x, and stand in for
 * them where a gradient reads them. */
static wf_draft_value *max_pool(wf_exporter *e, const char *form) {
    const window w = window_of_pool(e, e->node->inputs[0], e->node->outputs[0]);
    wf_draft_value *indices;
    put_channels_first(e, form);
    if (pooling_of(e)->kernel.count) {
        indices = wf_next_output(e, slide(e, &w, "MaxPool<"));
        slide(e, &w, "MaxPool<");
    } else {
        indices = wf_form(e, "y=GlobalMaxPool(a); x=Flatten<axis=2>(a); s=@x;"
                             "Add(ArgMax<axis=1, keepdims=0>(x),"
                             "Mul(Range(#0, Gather(s, #0), #1), Gather(s, #1)))");
    }
    wf_draft_value *choices = e->outputs[1] =
        wf_refuse_export(e, "this use of a pooling's choices");
    if (choices) {
        choices->dtype = WEFT_I32;
        choices->indices = indices;
    }
    return result(e);
}

static wf_draft_value *use_choices(wf_exporter *e, const char *form) {
    if (!(WF_SLOT(e, 'i') = WF_SLOT(e, 'b')->indices))
        return wf_refuse_export(e, "choices that do not come straight from their pooling");
    put_channels_first(e, "abc");
    wf_form(e, "a=Reshape(a, [-1]); i=Reshape(i, [-1]); %s", form);
    return result(e);
}

static wf_draft_value *avg_pool(wf_exporter *e, const char *form) {
    const window w = window_of_pool(e, e->node->inputs[0], e->node->outputs[0]);
    put_channels_first(e, form);
    if (pooling_of(e)->kernel.count)
        slide(e, &w, "AveragePool<count_include_pad=$count_include_pad,");
    else
        wf_form(e, "y=GlobalAveragePool(a)");
    return result(e);
}

/* Each element is divided by its window's count, which a convolution of ones gives, and is spread
 * through a kernel of ones. Every channel is an image of its own meanwhile. */
static wf_draft_value *avg_pool_spread(wf_exporter *e, const char *form) {
    const window w = window_of_pool(e, e->node->inputs[WF_POOL_LIKE], e->node->inputs[0]);
    const int rank = w.axes + 2;
    put_channels_first(e, form);
    if (!pooling_of(e)->kernel.count) {
        wf_form(e, "y=Expand(Div(a, ReduceProd(@c{2,%d}):t), @c)", rank);
        return result(e);
    }
    if (!w.has_padding)
        return refuse_padding(e);
    wf_form(e,
            "d=c; b=Expand(1, [1, 1, $kernel]); x=Expand(1, Concat<axis=0>([1, 1], @d{2,%d}));"
            "x=Pad(x, [0, 0, %s 0, 0, %s], #$count_include_pad:b:t)",
            rank, LIST_OF(e, &w, before), LIST_OF(e, &w, after));
    wf_form(e, "y=Conv<strides=[$stride], dilations=[$dilation], pads=[%s $stride]>(x, b)",
            sequence(e, 0, 0, w.axes));
    crop_to(e, &w, 'a');
    wf_form(e, "a=Reshape(Div(a, Max(y, 1)), Concat<axis=0>([-1, 1], @a{2,%d})); l=@d{2,%d}", rank,
            rank);
    spread(e, &w, 1, "l");
    wf_form(e, "y=Reshape<allowzero=1>(y, @d)");
    return result(e);
}

/* Where a form is only letters, those are the inputs that are images. */
const wf_export_rule wf_window_export_rules[] = {
    {"conv", "ad", conv, 7},
    {"conv_transpose", "ad", conv_transpose, 7},
    {"conv_weight_gradient", "ac", conv_weight_gradient, 5},
    {"max_pool", "a", max_pool, 1},
    {"max_pool_pick", "y=Reshape<allowzero=1>(Gather(a, i), @b)", use_choices, 1},
    {"max_pool_route",
     "y=ScatterElements<reduction='add'>(Expand(0, ReduceProd(@c)), i, a);"
     "y=Reshape<allowzero=1>(y, @c)",
     use_choices, 1},
    {"avg_pool", "a", avg_pool, 1},
    {"avg_pool_spread", "ac", avg_pool_spread, 1},
    {0},
};

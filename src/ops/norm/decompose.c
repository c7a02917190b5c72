/* The backward node in primitive ops, which is what gives every norm its higher derivatives. */
#include <weft/autodiff.h>
#include <weft/elementwise.h>
#include <weft/layout.h>
#include <weft/reduce.h>

#include "graph/batching/rules.h"
#include "ops/layout/layout.h"
#include "ops/norm/parts.h"

/* ---- norm_view(value, x): a reshape to [samples, outer, groups, group size, inner] ---- */

typedef struct view_attributes {
    wf_norm_attributes norm;
    int64_t extent; /* a wf_norm_extent */
} view_attributes;

static const weft_attribute view_fields[] = {
    WF_NORM_ATTRIBUTES, WEFT_ATTRIBUTE(view_attributes, extent), {0}};

static weft_status infer_view(weft_infer_context *context) {
    const view_attributes *view = context->attributes;
    WF_TRY(wf_check_norm(&view->norm, context->inputs[1]));
    if (view->extent < WF_PER_ELEMENT || view->extent > WF_PER_SET)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the extent is unknown");
    const wf_norm_layout layout = wf_norm_layout_of(&view->norm, wf_shape_of(context->inputs[1]));
    const int64_t size = layout.channels == WEFT_ANY ? WEFT_ANY : wf_norm_group_size(&layout);
    const weft_shape shapes[] = {[WF_PER_ELEMENT] = WEFT_SHAPE(layout.samples, layout.outer,
                                                               layout.groups, size, layout.inner),
                                 [WF_PER_CHANNEL] = WEFT_SHAPE(1, 1, layout.groups, size, 1),
                                 [WF_PER_SET] = WEFT_SHAPE(layout.samples, 1, layout.groups, 1, 1)};
    const weft_shape *given = wf_shape_of(context->inputs[0]), *wanted = &shapes[view->extent];
    if (context->bound && wf_count(given) != wf_count(wanted))
        return wf_fail(WEFT_ERROR_SHAPE, "cannot view %s as %s", WF_SHAPE_TEXT(given),
                       WF_SHAPE_TEXT(wanted));
    weft_infer_use(context, 1, WEFT_USE_SHAPE_ONLY);
    WF_TRY(weft_infer_output(context, 0, wf_dtype_of(context->inputs[0]), *wanted));
    wf_infer_view(context, 0, 0, NULL, 0);
    return WEFT_OK;
}

const weft_op wf_norm_view_op = {.name = "norm_view",
                                 WF_ONE_OUTPUT_FROM(2),
                                 .attributes = view_fields,
                                 .infer_shape = infer_view,
                                 .batch = wf_vmap_reshaping,
                                 .gradient = wf_reshape_gradient};

/* ---- norm_gate(value): the value, or zeros in a mode that fixes the statistics ---- */

static weft_status infer_gate(weft_infer_context *context) {
    return weft_infer_output(context, 0, wf_dtype_of(context->inputs[0]),
                             *wf_shape_of(context->inputs[0]));
}

static weft_status differentiate_gate(weft_gradient_context *context) {
    context->gradients[0] = wf_apply(context->graph, &wf_norm_gate_op,
                                     WEFT_VALUES(context->upstream[0]), context->attributes, NULL);
    return WEFT_OK;
}

static weft_status specialize_gate(weft_rewrite_context *context) {
    const wf_norm_attributes *attributes = context->attributes;
    context->outputs[0] = wf_norm_statistics_are_fixed(attributes->fixed, context->mode)
                              ? weft_zeros_like(context->graph, context->inputs[0])
                              : context->inputs[0];
    return WEFT_OK;
}

const weft_op wf_norm_gate_op = {.name = "norm_gate",
                                 WF_ONE_OUTPUT_FROM(1),
                                 .attributes = wf_norm_attribute_fields,
                                 .infer_shape = infer_gate,
                                 .batch = wf_vmap_leading_axes,
                                 .gradient = differentiate_gate,
                                 .specialize = specialize_gate};

/* ---- The decomposition ---- */

typedef struct formula {
    weft_graph *graph;
    const wf_norm_attributes *attributes;
    weft_value *const *inputs;
    bool centred;
} formula;

/* In five axes, and in the type of the arithmetic. */
static weft_value *view(const formula *f, weft_value *value, wf_norm_extent per) {
    weft_value *x = f->inputs[WF_NORM_X];
    const view_attributes attributes = {*f->attributes, per};
    weft_value *wide = weft_cast(f->graph, value, wf_compute_dtype(wf_dtype_of(x)));
    return wf_apply(f->graph, &wf_norm_view_op, WEFT_VALUES(wide, x), &attributes, NULL);
}

static weft_value *statistic(const formula *f, int part) {
    return view(f, weft_select(f->graph, f->inputs[WF_NORM_STATISTICS], 0, part), WF_PER_SET);
}

/* Each set's mean, where the statistics follow x, and otherwise zero. */
static weft_value *gated_mean(const formula *f, weft_value *value) {
    weft_value *mean = weft_mean(f->graph, value, WEFT_AXES_KEPT(1, 3, 4));
    return wf_apply(f->graph, &wf_norm_gate_op, WEFT_VALUES(mean), f->attributes, NULL);
}

/* A value that is zero, but has the derivatives of `value`. */
static weft_value *change_of(const formula *f, weft_value *value) {
    return weft_sub(f->graph, value, weft_stop_gradient(f->graph, value));
}

/* The statistics arrive as constants, but second derivatives need them as functions of x. So x is
 * normalised by them, which keeps their accuracy, and then again by how the result's own mean and
 * variance change with x. That alters no value, and makes every derivative exact. */
static weft_value *normalise(const formula *f, weft_value **inverse) {
    weft_graph *g = f->graph;
    weft_value *d =
        weft_sub(g, view(f, f->inputs[WF_NORM_X], WF_PER_ELEMENT), statistic(f, WF_NORM_MEAN));
    d = weft_sub(g, d, statistic(f, WF_NORM_REMAINDER));
    *inverse = statistic(f, WF_NORM_INVERSE);
    d = weft_mul(g, d, *inverse);
    if (f->centred)
        d = weft_sub(g, d, change_of(f, gated_mean(f, d)));
    weft_value *growth = change_of(f, gated_mean(f, weft_square(g, d)));
    weft_value *correction = weft_rsqrt(g, weft_add_scalar(g, growth, 1));
    *inverse = weft_mul(g, *inverse, correction);
    return weft_mul(g, d, correction);
}

static weft_value *scaled(const formula *f, weft_value *value) {
    weft_value *scale = f->inputs[WF_NORM_SCALE];
    return scale ? weft_mul(f->graph, value, view(f, scale, WF_PER_CHANNEL)) : value;
}

static weft_value *through_relu(const formula *f, weft_value *dy, weft_value *xhat) {
    weft_graph *g = f->graph;
    weft_value *y = scaled(f, xhat), *zero = weft_scalar(g, weft_value_dtype(dy), 0);
    if (f->inputs[WF_NORM_BIAS])
        y = weft_add(g, y, view(f, f->inputs[WF_NORM_BIAS], WF_PER_CHANNEL));
    return weft_where(g, weft_less_equal(g, y, zero), zero, dy);
}

/* Sums over all but the channels, into the type and shape of an output. */
static weft_value *per_parameter(const formula *f, weft_value *terms, const weft_value *output) {
    weft_graph *g = f->graph;
    weft_value *x = f->inputs[WF_NORM_X];
    if (wf_norm_has_channels(f->attributes))
        terms = weft_flatten(g, weft_sum(g, terms, WEFT_AXES(0, 1, 4)), 0, 1);
    else
        terms = weft_reshape_like(g, terms, x);
    weft_reduce_options leading = WEFT_REDUCE_DEFAULTS;
    leading.axis_count = weft_value_shape(terms).rank - wf_shape_of(output)->rank;
    for (int64_t axis = 0; axis < leading.axis_count; axis++)
        leading.axes[axis] = axis;
    return weft_cast(g, leading.axis_count ? weft_sum(g, terms, &leading) : terms,
                     wf_dtype_of(output));
}

weft_status wf_decompose_norm_backward(weft_rewrite_context *context) {
    const wf_norm_attributes *attributes = context->attributes;
    weft_graph *g = context->graph;
    const formula f = {g, attributes, context->inputs, attributes->kind != WEFT_RMS_NORM};
    weft_value *x = f.inputs[WF_NORM_X], *inverse;
    weft_value *xhat = normalise(&f, &inverse);
    weft_value *dy = view(&f, f.inputs[WF_NORM_DY], WF_PER_ELEMENT);
    if (attributes->rectified)
        dy = through_relu(&f, dy, xhat);

    weft_value *dxhat = scaled(&f, dy);
    weft_value *dx =
        weft_sub(g, dxhat, weft_mul(g, xhat, gated_mean(&f, weft_mul(g, dxhat, xhat))));
    if (f.centred)
        dx = weft_sub(g, dx, gated_mean(&f, dxhat));
    dx = weft_mul(g, dx, inverse);
    if (f.inputs[WF_NORM_ADDEND])
        dx = weft_add(g, dx, view(&f, f.inputs[WF_NORM_ADDEND], WF_PER_ELEMENT));

    weft_value *const *declared = context->node->outputs;
    context->outputs[WF_NORM_DX] = weft_cast(g, weft_reshape_like(g, dx, x), wf_dtype_of(x));
    context->outputs[WF_NORM_DSCALE] =
        per_parameter(&f, weft_mul(g, dy, xhat), declared[WF_NORM_DSCALE]);
    context->outputs[WF_NORM_DBIAS] = per_parameter(&f, dy, declared[WF_NORM_DBIAS]);
    return WEFT_OK;
}

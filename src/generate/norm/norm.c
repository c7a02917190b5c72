/* The norms as C. */
#include "ops/norm/norm.h"

#include <math.h>

#include "generate/template.h"

static wf_norm_layout layout_of(const weft_compute_context *context) {
    return wf_norm_layout_of(context->attributes, &context->inputs[WF_NORM_X]->shape);
}

/* For a parameter of the type norm_sizes. */
#define SIZES(layout)                                                                              \
    WF_LIST_OF((layout).samples, (layout).outer, (layout).channels, (layout).inner, (layout).groups)

static void emit_forward(wf_generator *out, const weft_compute_context *context) {
    const wf_norm_attributes *a = context->attributes;
    const weft_tensor *const *in = context->inputs, *const *outputs = context->outputs;
    const weft_tensor *x = in[WF_NORM_X], *statistics = in[WF_NORM_STATISTICS];
    const wf_norm_layout layout = layout_of(context);
    if (wf_count(&x->shape) == 0) {
        if (!statistics)
            wf_emit_fill(out, outputs[WF_NORM_MEASURED], 0);
        return;
    }
    if (in[WF_NORM_ADDEND]) {
        x = outputs[WF_NORM_SUM] ? outputs[WF_NORM_SUM] : outputs[WF_NORM_Y];
        wf_emit_formula(out, (wf_formula){.function = WF_FN_ADD}, x, in[WF_NORM_X],
                        in[WF_NORM_ADDEND]);
    }
    if (!statistics) {
        statistics = outputs[WF_NORM_MEASURED];
        WF_CALL(out, "norm_measure", x, statistics, SIZES(layout), a->kind != WEFT_RMS_NORM,
                a->epsilon, sqrt(a->epsilon));
    }
    WF_CALL(out, "norm_apply", x, statistics, in[WF_NORM_SCALE], in[WF_NORM_BIAS],
            outputs[WF_NORM_Y], SIZES(layout), a->rectified != 0);
}

static const weft_tensor *or_workspace(wf_generator *out, const weft_tensor *given,
                                       weft_dtype dtype, int64_t count) {
    return given ? given : wf_workspace(out, dtype, count);
}

/* Has dscale and dbias computed if they are wanted. Returns the means that dx needs, if any. For
 * BatchNorm those follow from the same two sums. */
static const weft_tensor *emit_sums(wf_generator *out, const weft_compute_context *context,
                                    const weft_tensor *bias) {
    const wf_norm_attributes *a = context->attributes;
    const weft_tensor *const *in = context->inputs, *x = in[WF_NORM_X], *scale = in[WF_NORM_SCALE];
    const weft_tensor *dscale = context->outputs[WF_NORM_DSCALE],
                      *dbias = context->outputs[WF_NORM_DBIAS];
    const wf_norm_layout layout = layout_of(context);
    const bool needs_means = context->outputs[WF_NORM_DX] && a->fixed != WF_FIXED_ALWAYS;
    const weft_tensor *means =
        needs_means ? wf_workspace(out, x->dtype, 2 * wf_norm_sets(&layout)) : NULL;
    if (means && a->kind == WEFT_BATCH_NORM) {
        dscale = or_workspace(out, dscale, x->dtype, layout.channels);
        dbias = or_workspace(out, dbias, x->dtype, layout.channels);
    }
    if (dscale || dbias)
        WF_CALL(out, "norm_parameter_gradients", x, in[WF_NORM_DY], in[WF_NORM_STATISTICS], scale,
                bias, dscale, dbias, wf_workspace(out, x->dtype, 2 * layout.channels),
                SIZES(layout), a->rectified != 0);
    if (means && a->kind == WEFT_BATCH_NORM)
        WF_CALL(out, "norm_means_of_channels", dscale, dbias, scale, means, layout.channels,
                wf_norm_set_size(&layout));
    else if (means)
        WF_CALL(out, "norm_gradient_means", x, in[WF_NORM_DY], in[WF_NORM_STATISTICS], scale, bias,
                means, SIZES(layout), a->rectified != 0, a->kind != WEFT_RMS_NORM);
    return means;
}

/* dx comes last, because it may overwrite x or dy. */
static void emit_backward(wf_generator *out, const weft_compute_context *context) {
    const wf_norm_attributes *a = context->attributes;
    const weft_tensor *const *in = context->inputs, *const *outputs = context->outputs;
    const weft_tensor *x = in[WF_NORM_X], *bias = a->rectified ? in[WF_NORM_BIAS] : NULL;
    const wf_norm_layout layout = layout_of(context);
    if (wf_count(&x->shape) == 0) {
        for (int i = WF_NORM_DSCALE; i <= WF_NORM_DBIAS; i++)
            if (outputs[i])
                wf_emit_fill(out, outputs[i], 0);
        return;
    }
    const weft_tensor *means = emit_sums(out, context, bias);
    if (outputs[WF_NORM_DX])
        WF_CALL(out, "norm_input_gradient", x, in[WF_NORM_DY], in[WF_NORM_STATISTICS], means,
                in[WF_NORM_SCALE], bias, in[WF_NORM_ADDEND], outputs[WF_NORM_DX], SIZES(layout),
                a->rectified != 0);
}

static void emit_statistics(wf_generator *out, const weft_compute_context *context) {
    const wf_norm_attributes *a = context->attributes;
    const weft_tensor *variance = context->inputs[WF_MOMENTS_VARIANCE];
    const wf_norm_layout layout = layout_of(context);
    const int64_t sets = wf_norm_sets(&layout), count = wf_count(&variance->shape);
    WF_CALL(out, "norm_adopt_mean", context->inputs[WF_MOMENTS_MEAN], context->outputs[0], sets,
            count, a->kind != WEFT_RMS_NORM);
    WF_CALL(out, "norm_adopt_variance", variance, context->outputs[0], sets, count, a->epsilon);
}

static void emit_track(wf_generator *out, const weft_compute_context *context) {
    const wf_norm_attributes *a = context->attributes;
    const weft_tensor *const *in = context->inputs;
    const weft_tensor *statistics = in[WF_TRACK_STATISTICS], *made = in[WF_TRACK_TRIPS];
    const weft_tensor *batches = a->momentum == WEFT_NORM_AVERAGE ? in[WF_TRACK_COUNT] : NULL;
    const wf_norm_layout layout = layout_of(context);
    const int64_t trips = made ? wf_count(&made->shape) : 1;
    const double count = (double)wf_norm_set_size(&layout);
    WF_CALL(out, "norm_track", statistics, made, batches, in[WF_MOMENTS_MEAN], trips,
            layout.samples, layout.groups, WF_NORM_MEAN, 1.0, a->momentum);
    WF_CALL(out, "norm_track", statistics, made, batches, in[WF_MOMENTS_VARIANCE], trips,
            layout.samples, layout.groups, WF_NORM_VARIANCE, count / (count - 1), a->momentum);
    if (in[WF_TRACK_COUNT])
        WF_CALL(out, "norm_count_batches", made, in[WF_TRACK_COUNT], trips);
}

const wf_template wf_norm_templates[] = {{"norm", emit_forward, NULL},
                                         {"norm_backward", emit_backward, NULL},
                                         {"norm_statistics", emit_statistics, NULL},
                                         {"norm_track", emit_track, NULL},
                                         {0}};

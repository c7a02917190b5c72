/* Pooling as C. */
#include "ops/pooling/pooling.h"

#include "generate/template.h"

/* For a parameter of the type wf_window_axis. */
#define AXIS(axis)                                                                                 \
    WF_LIST_OF((axis).input, (axis).output, (axis).kernel, (axis).stride, (axis).dilation,         \
               (axis).before, (axis).after)

static void emit_max(wf_generator *out, const weft_compute_context *context) {
    const wf_window window = wf_pooling_of(context, WF_POOL_MAX).window;
    WF_CALL(out, "max_pool", context->inputs[WF_POOL_SOURCE], context->outputs[0],
            context->outputs[1], window.batch, window.channels, AXIS(window.rows),
            AXIS(window.columns));
}

static void emit_shares(wf_generator *out, const weft_compute_context *context,
                        wf_pooling_kind kind) {
    const wf_pooling job = wf_pooling_of(context, kind);
    const bool has_choices = kind == WF_POOL_PICK || kind == WF_POOL_ROUTE;
    WF_CALL(out, "pool_shares", context->inputs[WF_POOL_SOURCE],
            has_choices ? context->inputs[WF_POOL_CHOICES] : NULL, context->outputs[0],
            job.window.batch, job.window.channels, AXIS(job.window.rows), AXIS(job.window.columns),
            job.count_padding, wf_pooling_writes_x(kind));
}

static void emit_pick(wf_generator *out, const weft_compute_context *context) {
    emit_shares(out, context, WF_POOL_PICK);
}

static void emit_average(wf_generator *out, const weft_compute_context *context) {
    emit_shares(out, context, WF_POOL_AVERAGE);
}

static void emit_route(wf_generator *out, const weft_compute_context *context) {
    emit_shares(out, context, WF_POOL_ROUTE);
}

static void emit_spread(wf_generator *out, const weft_compute_context *context) {
    emit_shares(out, context, WF_POOL_SPREAD);
}

const wf_template wf_pooling_templates[] = {
    {"max_pool", emit_max, NULL},           {"max_pool_pick", emit_pick, NULL},
    {"avg_pool", emit_average, NULL},       {"max_pool_route", emit_route, NULL},
    {"avg_pool_spread", emit_spread, NULL}, {0}};

/* Reductions, running sums and ranking as C. */
#include "ops/reduce/reduce.h"

#include <math.h>

#include "generate/template.h"

/* Columns up to this long are added in one go. */
enum { SHORT_COLUMN = 64 };

static void emit_sum(wf_generator *out, const weft_tensor *x, const weft_tensor *y, wf_lines lines,
                     double divisor) {
    if (lines.inner == 1) {
        WF_CALL(out, "sum_rows", x, y, lines.outer, lines.length, divisor);
        return;
    }
    const weft_tensor *part =
        lines.length > SHORT_COLUMN ? wf_workspace(out, x->dtype, lines.inner) : NULL;
    WF_CALL(out, "sum_columns", x, y, part, lines.outer, lines.length, lines.inner, divisor);
}

static void emit_reduction(wf_generator *out, const weft_compute_context *context) {
    static const double of_nothing[] = {[WF_REDUCE_SUM] = 0,
                                        [WF_REDUCE_MEAN] = NAN,
                                        [WF_REDUCE_PROD] = 1,
                                        [WF_REDUCE_MAX] = -INFINITY,
                                        [WF_REDUCE_MIN] = INFINITY};
    const wf_reduction reduction = *(const wf_reduction *)context->node->op->user_data;
    const weft_tensor *x = context->inputs[0], *y = context->outputs[0];
    const wf_lines lines = wf_reduced_lines(&x->shape, context->attributes);
    if (lines.length == 0)
        wf_emit_fill(out, y,
                     x->dtype == WEFT_BOOL ? reduction == WF_REDUCE_MIN : of_nothing[reduction]);
    else if (reduction == WF_REDUCE_MAX || reduction == WF_REDUCE_MIN)
        WF_CALL(out, "extreme_of_lines", x, y, lines.outer, lines.length, lines.inner,
                reduction == WF_REDUCE_MIN);
    else if (!wf_is_float(x->dtype))
        WF_CALL(out, "reduce_integers", x, y, lines.outer, lines.length, lines.inner,
                reduction == WF_REDUCE_PROD);
    else if (reduction == WF_REDUCE_PROD)
        WF_CALL(out, "multiply_lines", x, y, lines.outer, lines.length, lines.inner);
    else
        emit_sum(out, x, y, lines, reduction == WF_REDUCE_MEAN ? (double)lines.length : 1);
}

static void emit_cumsum(wf_generator *out, const weft_compute_context *context) {
    const wf_cumsum_attributes *a = context->attributes;
    const weft_tensor *x = context->inputs[0];
    const wf_lines lines = wf_lines_between(&x->shape, a->axis, a->axis + 1);
    WF_CALL(out, wf_is_float(x->dtype) ? "running_sum" : "running_integer_sum", x,
            context->outputs[0], lines.outer, lines.length, lines.inner, a->reverse != 0);
}

static void emit_topk(wf_generator *out, const weft_compute_context *context) {
    const wf_topk_attributes *a = context->attributes;
    const weft_tensor *x = context->inputs[0];
    const wf_lines lines = wf_lines_between(&x->shape, a->axis, a->axis + 1);
    const int64_t ranking[] = {a->count, a->smallest, a->nan_first};
    WF_CALL(out, "rank_lines", x, context->outputs[0], lines.outer, lines.length, lines.inner,
            wf_list(ranking, WF_LENGTH(ranking)));
}

const wf_template wf_reduce_templates[] = {
    {"sum", emit_reduction, NULL},     {"mean", emit_reduction, NULL},
    {"prod", emit_reduction, NULL},    {"max", emit_reduction, NULL},
    {"min", emit_reduction, NULL},     {"cumsum", emit_cumsum, NULL},
    {"topk_indices", emit_topk, NULL}, {0}};

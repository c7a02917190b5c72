/* The loop ops that depend on the trip's row. The others only copy and add, and steps.c writes the
 * loops themselves. */
#include <inttypes.h>

#include "generate/generator.h"
#include "ops/loop/loop.h"

static const wf_counter *counter_of(const wf_generator *out, const weft_compute_context *context) {
    return &out->counters[context->node->body->depth];
}

/* stack[index], where the index is an expression in C. */
static const weft_tensor *row_at(wf_generator *out, const weft_tensor *stack, const char *index) {
    const weft_tensor first = wf_row_of(stack, 0);
    return wf_moving(out, &first, index, stack->strides[0]);
}

/* A loop over an empty sequence makes no trips, and there is no row to point at. */
static void emit_slice(wf_generator *out, const weft_compute_context *context) {
    const weft_tensor *sequence = context->inputs[WF_LOOP_VALUE];
    if (wf_count(&sequence->shape) > 0)
        wf_emit_copy(out, context->outputs[0],
                     row_at(out, sequence, counter_of(out, context)->row));
}

static void emit_stacked(wf_generator *out, const weft_compute_context *context) {
    wf_emit_copy(out, row_at(out, context->outputs[0], counter_of(out, context)->row),
                 context->inputs[WF_LOOP_VALUE]);
}

/* ---- The short stacks of ops/loop/replay.c ---- */

static const weft_tensor *place_in(wf_generator *out, const weft_tensor *stack,
                                   const weft_compute_context *context) {
    const wf_short_stack *layout = context->attributes;
    return row_at(out, stack,
                  wf_format(out, "(%s / %" PRId64 " %% %" PRId64 ")", counter_of(out, context)->row,
                            layout->rows_per_place, layout->places));
}

/* Of the rows that share a place, the one that the loop comes to first is kept. */
static void emit_keep(wf_generator *out, const weft_compute_context *context) {
    const int64_t rows = ((const wf_short_stack *)context->attributes)->rows_per_place;
    const wf_counter *counter = counter_of(out, context);
    if (context->node->body->is_reversed)
        wf_start_line(out, "if ((%s + 1) %% %" PRId64 " == 0 || %s + 1 == %s) {\n", counter->row,
                      rows, counter->row, counter->trips);
    else
        wf_start_line(out, "if (%s %% %" PRId64 " == 0) {\n", counter->row, rows);
    out->indent++;
    wf_emit_copy(out, place_in(out, context->outputs[0], context), context->inputs[WF_LOOP_VALUE]);
    wf_close_block(out);
}

static void emit_take(wf_generator *out, const weft_compute_context *context) {
    wf_emit_copy(out, context->outputs[0], place_in(out, context->inputs[WF_LOOP_VALUE], context));
}

const wf_template wf_loop_templates[] = {{"loop_slice", emit_slice, NULL},
                                         {"loop_stacked", emit_stacked, NULL},
                                         {"loop_keep", emit_keep, NULL},
                                         {"loop_take", emit_take, NULL},
                                         {0}};

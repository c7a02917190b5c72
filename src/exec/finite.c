/* The plan option `check_finite`, which names the first node that makes a NaN, or an infinity that
 * the user did not intend. No NaN is ever intended. An infinity is, if it comes from a constant or
 * an attribute, or if it is a negative one in a feed or a variable, as in an attention mask. A node
 * that reads an intended infinity may produce more of them. */
#include <math.h>
#include <string.h>

#include "base/address_range.h"
#include "base/loop.h"
#include "exec/program.h"
#include "graph/leaf.h"
#include "graph/node.h"

/* What a value holds. */
enum {
    HAS_NAN = 1,
    HAS_PLUS_INFINITY = 2,
    HAS_MINUS_INFINITY = 4,
    HAS_INFINITY = HAS_PLUS_INFINITY | HAS_MINUS_INFINITY,
    /* A gradient under loss scaling, or made from one. The optimizer deals with its overflow. */
    MAY_OVERFLOW = 8
};

static int kind_of(double number) {
    if (isfinite(number))
        return 0;
    return isnan(number) ? HAS_NAN : number > 0 ? HAS_PLUS_INFINITY : HAS_MINUS_INFINITY;
}

/* `data` stands in for the tensor's own. */
static int scan_on_host(const weft_tensor *tensor, const void *data) {
    const wf_loop loop = wf_loop_over(&tensor->shape, &tensor, 1);
    const int64_t step = wf_run_stride(&loop, 0);
    int kinds = 0;
    for (wf_run run = wf_first_run(&loop, 0, loop.count); run.length; wf_next_run(&loop, &run))
        for (int64_t i = 0; i < run.length; i++)
            kinds |= kind_of(wf_load_double(data, tensor->dtype, run.offsets[0] + i * step));
    return kinds;
}

static weft_status scan(const wf_program *program, const weft_tensor *tensor, int *kinds) {
    const weft_executor *executor = program->plan->executor;
    *kinds = 0;
    if (!wf_is_float(tensor->dtype) || wf_count(&tensor->shape) == 0)
        return WEFT_OK;
    if (wf_is_host(executor->device)) {
        *kinds = scan_on_host(tensor, tensor->data);
        return WEFT_OK;
    }
    const wf_byte_span span = wf_byte_span_of(tensor);
    char *bytes = wf_allocate(&executor->allocator, (size_t)span.bytes);
    if (!bytes)
        return WEFT_ERROR_MEMORY;
    const weft_tensor copy = weft_tensor_view(bytes, WEFT_U8, WEFT_SHAPE(span.bytes), 0);
    const weft_status status =
        wf_copy_out(executor->device, &copy, (char *)tensor->data + span.start);
    if (status == WEFT_OK)
        *kinds = scan_on_host(tensor, bytes - span.start);
    wf_release(&executor->allocator, bytes);
    return status;
}

static bool has_infinite_attribute(const wf_node *node) {
    for (const weft_attribute *field = node->op->attributes; field && field->name; field++) {
        double number = 0;
        if (field->type == WEFT_ATTRIBUTE_FLOAT)
            memcpy(&number, (const char *)node->attributes + field->offset, sizeof number);
        if (isinf(number))
            return true;
    }
    return false;
}

static uint8_t *findings_of(const wf_program *program, const weft_value *value) {
    return &wf_place_of(program, wf_root_of(value))->findings;
}

static bool may_overflow(const wf_program *program, const wf_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (wf_reads_input(node, i) && (*findings_of(program, node->inputs[i]) & MAY_OVERFLOW))
            return true;
    return node->is_gradient && program->graph->source->scales_loss;
}

/* Fails unless the node's inputs or attributes account for the `kinds` in one of its outputs. */
static weft_status explain(const wf_program *program, const weft_value *output, int kinds) {
    const wf_node *node = output->node;
    const char *what = kinds & HAS_NAN ? "a NaN" : "an infinity";
    const weft_value *origin = NULL; /* a feed, variable or constant that already had it */
    bool is_intended = has_infinite_attribute(node);
    for (int i = 0; i < node->input_count; i++) {
        if (!wf_reads_input(node, i))
            continue;
        const weft_value *root = wf_root_of(node->inputs[i]);
        int found = *findings_of(program, root);
        if (root->node->leaf)
            WF_TRY(scan(program, &node->inputs[i]->tensor, &found));
        const bool is_data = root->node->leaf && root->node->op != &wf_constant_op;
        is_intended |= (found & (is_data ? HAS_MINUS_INFINITY : HAS_INFINITY)) != 0;
        if (root->node->leaf && (found & (kinds & HAS_NAN ? HAS_NAN : HAS_INFINITY)))
            origin = root;
    }
    if (is_intended && !(kinds & HAS_NAN))
        return WEFT_OK;
    if (origin)
        wf_set_error(WEFT_ERROR_DATA, "was given %s by %s", what,
                     origin->name ? origin->name : "a constant");
    else
        wf_set_error(WEFT_ERROR_DATA, "%s %s in %s %s",
                     node->is_gradient ? "its gradient has" : "produced", what,
                     weft_dtype_name(wf_dtype_of(output)), WF_SHAPE_TEXT(wf_shape_of(output)));
    return wf_fail_at(node);
}

/* Notes that the elements of `from` are now in `to` as well. Of a feed's or a variable's, only
 * minus infinity can be intended, as in explain(). */
static weft_status pass_on(const wf_program *program, const weft_value *from,
                           const weft_value *to) {
    const wf_node *source = wf_root_of(from)->node;
    int kinds = *findings_of(program, from);
    if (source->leaf)
        WF_TRY(scan(program, &from->tensor, &kinds));
    if (source->leaf && source->op != &wf_constant_op)
        kinds &= HAS_MINUS_INFINITY;
    *findings_of(program, to) |= (uint8_t)kinds;
    return WEFT_OK;
}

static weft_status check_outputs(const wf_program *program, const weft_compute_context *step) {
    const wf_node *node = step->node;
    /* Once variables have changed, it is too late to fail. */
    const bool is_excused = may_overflow(program, node) || node->follows_update;
    for (int i = 0; i < node->op->output_count; i++) {
        if (!step->outputs[i])
            continue;
        int kinds = MAY_OVERFLOW;
        if (!is_excused)
            WF_TRY(scan(program, step->outputs[i], &kinds));
        *findings_of(program, node->outputs[i]) = (uint8_t)kinds;
        if (kinds && !is_excused)
            WF_TRY(explain(program, node->outputs[i], kinds));
    }
    return WEFT_OK;
}

/* A loop's stack is not full until its last trip, and packed weights have gaps. So these are not
 * scanned, and get the findings of what is put into them. So do the carries at the end of a trip.
 */
weft_status wf_check_finite(const wf_program *program, int32_t index) {
    const wf_step *step = &program->steps[index];
    const wf_node *node = step->context.node;
    const wf_loop_role role = wf_loop_role_of(node);
    for (int i = WF_END_CARRIES; role == WF_LOOP_END && i < node->input_count; i += 2)
        WF_TRY(pass_on(program, node->inputs[i + 1], node->inputs[i]));
    const bool packs = node->op->flags & WF_OP_PACKS;
    if (!packs && role != WF_LOOP_COLLECTOR)
        return check_outputs(program, &step->context);
    const bool is_before_trips = !packs && index < step->within->first_repeated;
    if (packs || is_before_trips)
        *findings_of(program, node->outputs[0]) = 0;
    return is_before_trips ? WEFT_OK : pass_on(program, node->inputs[0], node->outputs[0]);
}

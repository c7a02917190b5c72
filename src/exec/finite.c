/* No NaN is meant. An infinity is meant if it comes from a constant or an attribute, or is a feed's
 * or a variable's negative one, as masks are; a node that reads one may pass infinities on. */
#include "exec/finite.h"

#include <math.h>
#include <string.h>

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

/* The offsets of a strided tensor's lowest and highest element. */
static void find_span(const weft_tensor *tensor, int64_t *lowest, int64_t *highest) {
    *lowest = *highest = 0;
    for (int64_t axis = 0; axis < tensor->shape.rank; axis++) {
        const int64_t reach = (tensor->shape.dims[axis] - 1) * tensor->strides[axis];
        *(reach < 0 ? lowest : highest) += reach;
    }
}

static int64_t offset_of(const weft_tensor *tensor, int64_t position) {
    int64_t offset = 0;
    for (int64_t axis = tensor->shape.rank; axis-- > 0; position /= tensor->shape.dims[axis])
        offset += position % tensor->shape.dims[axis] * tensor->strides[axis];
    return offset;
}

static int scan_on_host(const weft_tensor *tensor, const void *data) {
    const int64_t count = wf_count(&tensor->shape);
    const bool is_dense = wf_is_dense(tensor);
    int kinds = 0;
    for (int64_t i = 0; i < count; i++)
        kinds |= kind_of(wf_load_double(data, tensor->dtype, is_dense ? i : offset_of(tensor, i)));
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
    int64_t lowest, highest;
    find_span(tensor, &lowest, &highest);
    weft_tensor span = weft_tensor_view(NULL, tensor->dtype, WEFT_SHAPE(highest - lowest + 1), 0);
    span.data = wf_allocate(&executor->allocator, (size_t)wf_tensor_bytes(&span));
    if (!span.data)
        return WEFT_ERROR_MEMORY;
    const weft_status status =
        wf_copy_out(executor->device, &span, wf_element(tensor->data, tensor->dtype, lowest));
    if (status == WEFT_OK)
        *kinds = scan_on_host(tensor, wf_element(span.data, tensor->dtype, -lowest));
    wf_release(&executor->allocator, span.data);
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
    const weft_value *carrier = NULL;
    bool is_meant = has_infinite_attribute(node);
    for (int i = 0; i < node->input_count; i++) {
        if (!wf_reads_input(node, i))
            continue;
        const weft_value *root = wf_root_of(node->inputs[i]);
        int held = *findings_of(program, root);
        if (root->node->leaf)
            WF_TRY(scan(program, &node->inputs[i]->tensor, &held));
        const bool is_data = root->node->leaf && root->node->op != &wf_constant_op;
        is_meant |= (held & (is_data ? HAS_MINUS_INFINITY : HAS_INFINITY)) != 0;
        if (root->node->leaf && (held & (kinds & HAS_NAN ? HAS_NAN : HAS_INFINITY)))
            carrier = root;
    }
    if (is_meant && !(kinds & HAS_NAN))
        return WEFT_OK;
    if (carrier)
        wf_set_error(WEFT_ERROR_DATA, "was given %s by %s", what,
                     carrier->name ? carrier->name : "a constant");
    else
        wf_set_error(WEFT_ERROR_DATA, "%s %s in %s %s",
                     node->is_gradient ? "its gradient has" : "produced", what,
                     weft_dtype_name(wf_dtype_of(output)), WF_SHAPE_TEXT(wf_shape_of(output)));
    return wf_fail_at(node);
}

weft_status wf_check_finite(const wf_program *program, const weft_compute_context *step) {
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

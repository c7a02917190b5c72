/* Computing small values on the host while a graph is bound, for shapes that depend on them. The
 * feeds that this reads become part of the program's cache key. For any other value it fails, and
 * asks for the plan to be cut. */
#include "base/address_range.h"
#include "base/loop.h"
#include "exec/program.h"
#include "graph/leaf.h"
#include "graph/node.h"
#include "graph/signature.h"
#include "graph/state.h"
#include "platform/float_state.h"

enum { MOST_ELEMENTS = 1 << 16 };

static weft_status ask_for_cut(weft_plan *plan, const wf_node *node) {
    plan->first_cut = node->graph->binding->source;
    return wf_fail(WEFT_ERROR_UNSUPPORTED, "%s cannot depend on the elements of %s (%s)",
                   plan->first_cut->body ? "in a loop or a branch, a shape" : "this shape",
                   wf_node_label(node).text, node->owner->op->name);
}

/* The memory fits the value's strides, which for a bound input are the caller's. */
static weft_status give_memory(weft_plan *plan, weft_value *value) {
    weft_tensor *tensor = &value->tensor;
    const wf_byte_span span = wf_byte_span_of(tensor);
    if (span.bytes > MOST_ELEMENTS * wf_dtype_bytes(tensor->dtype))
        return ask_for_cut(plan, value->node);
    char *memory = wf_region_allocate(&value->node->graph->region, (size_t)span.bytes, 1);
    tensor->data = memory ? memory - span.start : NULL;
    return memory ? WEFT_OK : WEFT_ERROR_MEMORY;
}

static weft_status read_port(weft_plan *plan, wf_port *port, weft_value *input) {
    if (wf_count(&port->tensor.shape) > WF_MOST_KEY_ELEMENTS) {
        plan->first_cut = input->node->graph->binding->source;
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "a shape depends on the elements of %s, so it may have at most %d",
                       wf_node_label(port->value->node).text, WF_MOST_KEY_ELEMENTS);
    }
    if (!port->has_data)
        return wf_fail_unfed(port);
    WF_TRY(give_memory(plan, input));
    input->follows_feed = true;
    plan->elements_decide_shapes = port->decides_shapes = true;
    WF_TRY(wf_read_key_elements(plan, port));
    wf_copy_elements(&input->tensor, &port->key_elements);
    return WEFT_OK;
}

static weft_status copy_one_by_one(wf_device *device, const weft_tensor *to,
                                   const weft_tensor *from) {
    const wf_loop loop = wf_loop_over(&from->shape, &from, 1);
    for (int64_t i = 0; i < loop.count; i++) {
        const int64_t offset = wf_first_run(&loop, i, i + 1).offsets[0];
        const weft_tensor element =
            weft_tensor_view(wf_element(to->data, to->dtype, i), to->dtype, WEFT_SCALAR_SHAPE, 0);
        WF_TRY(wf_copy_out(device, &element, wf_element(from->data, from->dtype, offset)));
    }
    return WEFT_OK;
}

weft_status wf_read_key_elements(weft_plan *plan, wf_port *port) {
    void *memory = port->key_elements.data;
    if (!memory)
        memory = wf_region_allocate(&plan->whole->region, WF_MOST_KEY_ELEMENTS, sizeof(int64_t));
    if (!memory)
        return WEFT_ERROR_MEMORY;
    const bool readable = port->has_data && wf_count(&port->tensor.shape) <= WF_MOST_KEY_ELEMENTS;
    port->key_elements = weft_tensor_view(memory, port->tensor.dtype,
                                          readable ? port->tensor.shape : WEFT_SHAPE(0, 0), 0);
    if (!readable)
        return WEFT_OK; /* it then fits no program, and compiling says why */
    wf_device *device = plan->executor->device;
    WF_TRY(device->functions->finish(plan->queue, &(wf_fault){0})); /* an upload may be under way */
    return wf_is_dense(&port->tensor) ? wf_copy_out(device, &port->key_elements, port->tensor.data)
                                      : copy_one_by_one(device, &port->key_elements, &port->tensor);
}

static weft_status compute_on_host(weft_plan *plan, const wf_node *node) {
    const wf_cpu_memory memory = wf_cpu_memory_of(node);
    WF_TRY(wf_reserve_scratch(plan, memory.scratch_bytes));
    wf_region *region = &node->graph->region;
    const size_t count = (size_t)node->input_count;
    const weft_tensor **tensors =
        wf_region_allocate(region, count + WF_MAX_OUTPUTS, sizeof(weft_tensor *));
    char *workspace = wf_region_allocate(region, memory.workspace_bytes + WF_ALIGNMENT, 1);
    if (!tensors || !workspace)
        return WEFT_ERROR_MEMORY;
    bool has_elements = false;
    for (size_t i = 0; i < count; i++)
        tensors[i] = node->inputs[i] ? &node->inputs[i]->tensor : NULL;
    for (int i = 0; i < node->op->output_count; i++) {
        if (node->outputs[i]) {
            WF_TRY(give_memory(plan, node->outputs[i]));
            tensors[count + (size_t)i] = &node->outputs[i]->tensor;
            has_elements |= wf_count(wf_shape_of(node->outputs[i])) > 0;
        }
    }
    weft_compute_context context = {.node = node,
                                    .attributes = node->attributes,
                                    .input_count = node->input_count,
                                    .inputs = tensors,
                                    .outputs = tensors + count,
                                    .workspace = workspace + -(uintptr_t)workspace % WF_ALIGNMENT,
                                    .cpu = &plan->cpu,
                                    .fault = &(wf_fault){0},
                                    .primitives = &wf_cpu_primitives};
    const wf_float_state callers = wf_enter_kernel_float_state();
    const weft_status status = has_elements ? node->op->compute(&context) : WEFT_OK;
    wf_restore_float_state(callers);
    return status;
}

/* A stage has a port for a variable or a state too, if that decides a shape. */
static wf_port *input_port_of(const weft_plan *plan, const wf_node *node) {
    const weft_value *origin = node->leaf               ? node->leaf->origin
                               : wf_is_state_node(node) ? node->owner->outputs[0]
                                                        : NULL;
    wf_port *port = origin ? wf_port_of(plan, origin) : NULL;
    return port && port->is_input ? port : NULL;
}

static bool counts_data(const wf_node *node) {
    return wf_internals_of(node->owner->op).counts_data;
}

static bool can_compute_early(const wf_node *node) {
    bool follows_feed = false;
    for (int i = 0; i < node->input_count; i++)
        follows_feed |= wf_reads_input(node, i) && node->inputs[i]->follows_feed;
    for (int i = 0; i < node->op->output_count; i++)
        if (node->outputs[i])
            node->outputs[i]->follows_feed = follows_feed;
    return wf_is_pure(node) && (node->op->compute || wf_is_view_node(node)) &&
           !(follows_feed && counts_data(node));
}

static weft_status evaluate_node(weft_plan *plan, const wf_node *node) {
    wf_port *port = input_port_of(plan, node);
    if (port)
        return read_port(plan, port, node->outputs[0]);
    if (node->op == &wf_constant_op) {
        node->outputs[0]->tensor.data = node->leaf->initializer.tensor->data;
        return WEFT_OK;
    }
    if (!can_compute_early(node))
        return ask_for_cut(plan, node);
    if (!wf_is_view_node(node))
        return compute_on_host(plan, node);
    for (int i = 0; i < node->op->output_count; i++) {
        weft_value *view = node->outputs[i];
        if (view)
            view->tensor.data =
                wf_element(view->base->tensor.data, wf_dtype_of(view), view->offset);
    }
    return WEFT_OK;
}

static weft_value *unknown_input(const wf_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (wf_reads_input(node, i) && !node->inputs[i]->tensor.data)
            return node->inputs[i];
    return NULL;
}

weft_status wf_evaluate_early(void *opaque, weft_value *value) {
    weft_plan *plan = opaque;
    const weft_allocator *allocator = &plan->executor->allocator;
    wf_value_list waiting = {0};
    weft_status status = value->tensor.data ? WEFT_OK : WF_APPEND(allocator, &waiting, value);
    while (status == WEFT_OK && waiting.count > 0) {
        const wf_node *node = waiting.items[waiting.count - 1]->node;
        weft_value *needed = unknown_input(node);
        waiting.count -= !needed;
        status = needed ? WF_APPEND(allocator, &waiting, needed) : evaluate_node(plan, node);
    }
    /* A count of an input needs a cut whatever is going to be fed. */
    for (size_t i = 0; status == WEFT_ERROR_STATE && i < waiting.count; i++)
        if (counts_data(waiting.items[i]->node))
            status = ask_for_cut(plan, waiting.items[i]->node);
    wf_release(allocator, waiting.items);
    return status;
}

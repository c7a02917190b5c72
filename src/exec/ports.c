/* Getting tensors into a plan and results out of it. */
#include <string.h>

#include "base/address_range.h"
#include "exec/cuts/cuts.h"
#include "exec/peers.h"
#include "exec/serving/prepare.h"
#include "graph/leaf.h"

static weft_status check_call(const weft_plan *plan, const weft_value *value) {
    WF_TRY(wf_check_idle(plan));
    if (!value)
        return wf_fail_null_value(plan->executor, "value");
    if (value->node->graph != plan->executor->graph)
        return wf_fail(WEFT_ERROR_ARGUMENT, "%s belongs to another graph",
                       wf_node_label(value->node).text);
    return WEFT_OK;
}

/* Returns `status`. A failure's message gets the name of the value in front. */
static weft_status with_name(const weft_value *value, weft_status status) {
    return status ? wf_fail_at(value->node) : WEFT_OK;
}

static weft_status check_input(const weft_value *value) {
    const bool is_input = value->node->op == &wf_input_op;
    return is_input ? WEFT_OK : wf_fail(WEFT_ERROR_ARGUMENT, "it is not an input");
}

static weft_status check_output(const wf_port *port) {
    if (!port || !port->is_output)
        return wf_fail(WEFT_ERROR_ARGUMENT, "it is not among the plan's outputs");
    if (port->value->is_update)
        return wf_fail(WEFT_ERROR_ARGUMENT, "it is an update, which has no elements");
    return WEFT_OK;
}

static void set_input(weft_plan *plan, wf_port *port, const weft_tensor *tensor, bool is_bound) {
    if (!port->has_shape || !wf_layouts_equal(&port->tensor, tensor))
        plan->layouts_changed = true;
    plan->are_ports_placed = false;
    port->tensor = *tensor;
    port->has_shape = port->has_data = true;
    port->is_bound = is_bound;
}

/* A stream passes tensors of one layout in call after call, and they are often so small that the
 * checks would take longer than the run. So this returns the size in bytes of a tensor that is on
 * the host and just like `own`, a dense one of the plan's. It returns 0 for any other. */
static size_t bytes_if_alike(const weft_tensor *given, const weft_tensor *own, uint32_t flags) {
    if (given->dtype != own->dtype || given->shape.rank != own->shape.rank || !given->data ||
        given->device.kind != WEFT_DEVICE_CPU || own->device.kind != WEFT_DEVICE_CPU ||
        (given->flags & ~flags) || given->reserved[0] || given->reserved[1])
        return 0;
    int64_t count = 1;
    for (int64_t axis = own->shape.rank - 1; axis >= 0; axis--) {
        if (given->shape.dims[axis] != own->shape.dims[axis] || given->strides[axis] != count)
            return 0;
        count *= own->shape.dims[axis];
    }
    const int64_t element_bytes = wf_dtype_bytes(own->dtype);
    return (uintptr_t)given->data & (uintptr_t)(element_bytes - 1)
               ? 0
               : (size_t)(count * element_bytes);
}

static bool feed_again(wf_port *port, const weft_tensor *from) {
    const bool was_fed = port && port->is_input && port->has_data && !port->is_bound;
    const size_t bytes = was_fed ? bytes_if_alike(from, &port->tensor, WEFT_TENSOR_READ_ONLY) : 0;
    if (bytes)
        memmove(port->tensor.data, from->data, bytes);
    return bytes > 0;
}

static weft_status feed(weft_plan *plan, const weft_value *input, const weft_tensor *from) {
    wf_device *device = plan->executor->device;
    wf_port *port = wf_port_of(plan, input);
    if (feed_again(port, from))
        return WEFT_OK;
    plan->are_ports_placed = false;
    WF_TRY(check_input(input));
    WF_TRY(wf_check_transfer(plan->executor, from));
    WF_TRY(wf_check_fits(from, &input->tensor));
    if (!port)
        return WEFT_OK;
    const size_t bytes = (size_t)wf_tensor_bytes(from);
    if (plan->preparation && bytes > port->feed.capacity)
        return wf_fail_unprepared(plan, from);
    WF_TRY(wf_reserve_slot(device, &port->feed, bytes, true));
    if (!port->is_bound)
        port->tensor.data = port->feed.tensor.data; /* the earlier feed may have moved */
    WF_TRY(wf_copy_in(device, plan->queue, port->feed.tensor.data, from));
    wf_note_written(device, &port->feed, from);
    set_input(plan, port, &port->feed.tensor, false);
    return WEFT_OK;
}

weft_status weft_feed(weft_plan *plan, const weft_value *input, weft_tensor from) {
    const weft_status status = check_call(plan, input);
    return wf_tell_peers(plan, status ? status : with_name(input, feed(plan, input, &from)));
}

static weft_status feed_shape(weft_plan *plan, const weft_value *input, const weft_shape *shape) {
    WF_TRY(check_input(input));
    WF_TRY(wf_check_shape(shape));
    if (!wf_shape_is_known(shape))
        return wf_fail(WEFT_ERROR_SHAPE, "%s has an unknown dimension", WF_SHAPE_TEXT(shape));
    const weft_tensor layout = weft_tensor_view(NULL, wf_dtype_of(input), *shape, 0);
    WF_TRY(wf_check_fits(&layout, &input->tensor));
    wf_port *port = wf_port_of(plan, input);
    if (port) {
        set_input(plan, port, &layout, false);
        port->has_data = false;
    }
    return WEFT_OK;
}

weft_status weft_feed_shape(weft_plan *plan, const weft_value *input, weft_shape shape) {
    WF_TRY(check_call(plan, input));
    return with_name(input, feed_shape(plan, input, &shape));
}

static weft_status check_bindable(weft_plan *plan, const weft_tensor *tensor) {
    WF_TRY(wf_check_transfer(plan->executor, tensor));
    if (tensor->device.kind != plan->executor->device->id.kind)
        return wf_fail(WEFT_ERROR_DEVICE, "host memory can be fed to a GPU, but not bound");
    for (const weft_plan *part = wf_first_part(plan); part < wf_end_of_parts(plan); part++) {
        const weft_tensor arena = weft_tensor_view(part->arena.tensor.data, WEFT_U8,
                                                   WEFT_SHAPE((int64_t)part->arena.capacity), 0);
        if (wf_tensors_overlap(tensor, &arena))
            return wf_fail(WEFT_ERROR_ARGUMENT,
                           "the next run overwrites that result: feed it instead");
    }
    return WEFT_OK;
}

static weft_status bind_output(weft_plan *plan, wf_port *port, const weft_tensor *tensor) {
    WF_TRY(check_output(port));
    WF_TRY(wf_check_writable(tensor));
    if (!wf_is_dense(tensor))
        return wf_fail(WEFT_ERROR_ARGUMENT, "a bound output must be dense");
    plan->layouts_changed |= !port->is_bound;
    port->tensor = *tensor;
    port->is_bound = true;
    port->was_rebound = true;
    return WEFT_OK;
}

static weft_status bind_value(weft_plan *plan, const weft_value *value, const weft_tensor *tensor) {
    WF_TRY(check_bindable(plan, tensor));
    WF_TRY(wf_check_fits(tensor, &value->tensor));
    wf_port *port = wf_port_of(plan, value);
    plan->bindings_changed = true;
    plan->are_ports_placed = false;
    if (value->node->op != &wf_input_op)
        return bind_output(plan, port, tensor);
    if (port)
        set_input(plan, port, tensor, true);
    return WEFT_OK;
}

weft_status weft_bind(weft_plan *plan, const weft_value *value, weft_tensor tensor) {
    const weft_status status = check_call(plan, value);
    return wf_tell_peers(plan,
                         status ? status : with_name(value, bind_value(plan, value, &tensor)));
}

weft_status weft_unbind(weft_plan *plan, const weft_value *value) {
    WF_TRY(check_call(plan, value));
    wf_port *port = wf_port_of(plan, value);
    if (port && port->is_bound) {
        port->is_bound = port->has_data = false;
        port->was_rebound = true;
        plan->layouts_changed = true;
    }
    return WEFT_OK;
}

/* Shell's sort, because qsort() may allocate, which a repeated run must not. */
static void sort_by_address(const wf_port **ports, size_t count) {
    size_t gap = 1;
    while (gap < count / 3)
        gap = 3 * gap + 1;
    for (; gap > 0; gap /= 3) {
        for (size_t i = gap; i < count; i++) {
            const wf_port *port = ports[i];
            const uintptr_t address = wf_range_of(&port->tensor).begin;
            size_t at = i;
            for (; at >= gap && wf_range_of(&ports[at - gap]->tensor).begin > address; at -= gap)
                ports[at] = ports[at - gap];
            ports[at] = port;
        }
    }
}

weft_status wf_check_bound_outputs_apart(weft_plan *plan) {
    if (!plan->bindings_changed)
        return WEFT_OK;
    size_t count = 0;
    for (size_t i = 0; i < plan->port_count; i++)
        if (plan->ports[i].is_bound && wf_count(&plan->ports[i].tensor.shape) > 0)
            plan->by_address[count++] = &plan->ports[i];
    sort_by_address(plan->by_address, count);
    /* Until there is a conflict, only the earlier tensor that reaches furthest can cause one. */
    const wf_port *furthest = count ? plan->by_address[0] : NULL;
    for (size_t i = 1; i < count; i++) {
        const wf_port *port = plan->by_address[i];
        const wf_address_range earlier = wf_range_of(&furthest->tensor),
                               span = wf_range_of(&port->tensor);
        if (span.begin < earlier.end && !(port->is_input && furthest->is_input))
            return wf_fail(WEFT_ERROR_ARGUMENT, "the memory bound to %s overlaps that of %s",
                           wf_node_label(port->value->node).text,
                           wf_node_label(furthest->value->node).text);
        if (span.end > earlier.end)
            furthest = port;
    }
    plan->bindings_changed = false;
    return WEFT_OK;
}

static weft_status find_result(const weft_plan *plan, const weft_value *output,
                               const weft_tensor **result) {
    const wf_port *port = wf_port_of(plan, output);
    WF_TRY(check_output(port));
    if (!plan->finished)
        return wf_fail(WEFT_ERROR_STATE, "there is no result until a run succeeds");
    const weft_plan *maker = plan->stages ? port->maker : plan;
    const size_t index = (size_t)((plan->stages ? wf_port_of(maker, output) : port) - maker->ports);
    if (maker->finished->bound[index] && port->was_rebound)
        return wf_fail(WEFT_ERROR_STATE, "its result went to memory that is no longer bound");
    *result = &maker->finished->results[index]->tensor;
    return WEFT_OK;
}

static weft_status fetch(const weft_plan *plan, const weft_value *output, const weft_tensor *to) {
    const weft_tensor *result;
    WF_TRY(find_result(plan, output, &result));
    const size_t bytes = bytes_if_alike(to, result, 0);
    if (bytes && to->data != result->data) {
        memmove(to->data, result->data, bytes);
        return WEFT_OK;
    }
    WF_TRY(wf_check_transfer(plan->executor, to));
    WF_TRY(wf_check_fits(to, result));
    return wf_copy_out(plan->executor->device, to, result->data);
}

weft_status weft_fetch(weft_plan *plan, const weft_value *output, weft_tensor to) {
    WF_TRY(check_call(plan, output));
    return with_name(output, fetch(plan, output, &to));
}

weft_status weft_result(weft_plan *plan, const weft_value *output, weft_tensor *view) {
    WF_TRY(check_call(plan, output));
    if (!view)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the view to set is NULL");
    const weft_tensor *result;
    if (find_result(plan, output, &result))
        return wf_fail_at(output->node);
    *view = weft_tensor_view(result->data, result->dtype, result->shape, WEFT_TENSOR_READ_ONLY);
    view->device = plan->executor->device->id;
    return WEFT_OK;
}

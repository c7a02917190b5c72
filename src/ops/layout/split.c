/* Cutting a value into parts, which are views. */
#include <inttypes.h>

#include "graph/batching/rules.h"
#include "ops/layout/slice.h"

/* One node makes at most WF_MAX_OUTPUTS parts, and further nodes split those again. Part i is as
 * long as input 1 + i if there is one, and otherwise lengths[i], where WEFT_ANY is the remainder.
 */
typedef struct split_attributes {
    int64_t axis;
    weft_ints lengths;
    int64_t shares; /* if not 0, lengths count in this many equal shares of the axis */
} split_attributes;

static weft_status scale_shares(weft_ints *lengths, int64_t shares, int64_t total) {
    if (shares < 0 || (total != WEFT_ANY && total % shares))
        return wf_fail(WEFT_ERROR_SHAPE,
                       "cannot split a length of %" PRId64 " into %" PRId64 " equal parts", total,
                       shares);
    for (int64_t i = 0; i < lengths->count; i++)
        lengths->items[i] =
            total == WEFT_ANY ? WEFT_ANY : wf_min(lengths->items[i], shares) * (total / shares);
    return WEFT_OK;
}

/* Gives a length to the remainder, if everything else has one. */
static weft_status settle_lengths(weft_ints *lengths, int64_t total, bool bound) {
    int64_t sum = 0, unknown_count = 0, unknown = 0;
    for (int64_t i = 0; i < lengths->count; i++) {
        if (lengths->items[i] >= 0) {
            sum += lengths->items[i];
            continue;
        }
        unknown_count++;
        unknown = i;
    }
    if (total == WEFT_ANY || (unknown_count > 1 && !bound))
        return WEFT_OK;
    if (unknown_count > 1 || (unknown_count ? sum > total : sum != total))
        return wf_fail(WEFT_ERROR_SHAPE,
                       "the parts add up to %" PRId64 ", but the axis has length %" PRId64, sum,
                       total);
    if (unknown_count)
        lengths->items[unknown] = total - sum;
    return WEFT_OK;
}

static weft_status infer_split(weft_infer_context *context) {
    const split_attributes *a = context->attributes;
    const weft_shape *shape = wf_shape_of(context->inputs[0]);
    wf_axis_range part = {.step = 1};
    WF_TRY(wf_resolve_axis(a->axis, shape->rank, &part.axis));
    WF_TRY(wf_check_ints(&a->lengths, "lengths", WF_MAX_OUTPUTS, WEFT_ANY));
    weft_ints lengths = a->lengths;
    if (a->shares)
        WF_TRY(scale_shares(&lengths, a->shares, shape->dims[part.axis]));
    for (int i = 1; i < context->input_count && context->inputs[i]; i++) {
        lengths.items[i - 1] = wf_shape_of(context->inputs[i])->dims[part.axis];
        wf_infer_like(context, i);
    }
    WF_TRY(settle_lengths(&lengths, shape->dims[part.axis], context->bound));
    for (int i = 0; i < lengths.count; i++) {
        part.length = lengths.items[i];
        WF_TRY(wf_infer_part(context, i, part));
        part.first += part.length;
    }
    return WEFT_OK;
}

static weft_status split_gradient(weft_gradient_context *context) {
    const split_attributes *a = context->attributes;
    weft_value *parts[WF_MAX_OUTPUTS];
    for (int i = 0; i < a->lengths.count; i++)
        parts[i] = weft_gradient_upstream(context, i);
    const weft_values all = {parts, (size_t)a->lengths.count};
    return wf_pass_back(context, weft_concat(context->graph, all, a->axis));
}

const weft_op wf_split_op = {
    .name = "split",
    .min_inputs = 1,
    .max_inputs = 1 + WF_MAX_OUTPUTS,
    .output_count = WF_MAX_OUTPUTS,
    .flags = WF_OP_MOVES_ELEMENTS,
    .attributes = WF_ATTRIBUTES(split_attributes, axis, lengths, shares),
    .infer_shape = infer_split,
    .batch = wf_vmap_along_axis,
    .gradient = split_gradient,
};

static int64_t total_length(const int64_t *lengths, int64_t count) {
    int64_t total = 0;
    for (int64_t i = 0; i < count; i++) {
        if (lengths[i] == WEFT_ANY)
            return WEFT_ANY;
        total = wf_min(total + lengths[i], WF_MAX_LENGTH);
    }
    return total;
}

static void split_in_groups(weft_graph *graph, weft_value *x, int64_t axis, int64_t count,
                            const int64_t *lengths, weft_value **parts) {
    const int64_t group_size = wf_divide_up(count, WF_MAX_OUTPUTS);
    split_attributes a = {axis, {wf_divide_up(count, group_size), {0}}, lengths ? 0 : count};
    for (int64_t group = 0, first = 0; first < count; group++, first += group_size) {
        const int64_t size = wf_min(group_size, count - first);
        a.lengths.items[group] = lengths ? total_length(lengths + first, size) : size;
    }
    weft_value *groups[WF_MAX_OUTPUTS];
    if (!wf_apply(graph, &wf_split_op, WEFT_VALUES(x), &a, groups))
        return;
    for (int64_t group = 0, first = 0; first < count; group++, first += group_size) {
        const int64_t size = wf_min(group_size, count - first);
        if (size == 1)
            parts[first] = groups[group];
        else
            split_in_groups(graph, groups[group], axis, size, lengths ? lengths + first : NULL,
                            parts + first);
    }
}

static bool are_part_lengths(const int64_t *lengths, size_t count) {
    size_t unknown_count = 0;
    for (size_t i = 0; lengths && i < count; i++) {
        if (lengths[i] < WEFT_ANY || lengths[i] > WF_MAX_LENGTH)
            return false;
        unknown_count += lengths[i] == WEFT_ANY;
    }
    return unknown_count <= 1;
}

weft_status weft_split(weft_graph *graph, weft_value *x, int64_t axis, size_t count,
                       const int64_t *lengths, weft_value **parts) {
    if (count == 0 || !parts) {
        (void)wf_graph_fail(graph, WEFT_ERROR_ARGUMENT, "split: needs room for one part or more");
        return weft_graph_status(graph);
    }
    if (count > WF_MAX_INPUTS) { /* such a count is surely wrong, so do not write to `parts` */
        (void)wf_graph_fail(graph, WEFT_ERROR_UNSUPPORTED, "split: gives at most %d parts, not %zu",
                            WF_MAX_INPUTS, count);
        return weft_graph_status(graph);
    }
    if (are_part_lengths(lengths, count))
        split_in_groups(graph, x, axis, (int64_t)count, lengths, parts);
    else
        (void)wf_graph_fail(graph, WEFT_ERROR_SHAPE,
                            "split: a length is out of range, or more than one is WEFT_ANY");
    const weft_status status = weft_graph_status(graph);
    for (size_t i = 0; status && i < count; i++)
        parts[i] = NULL;
    return status;
}

weft_status wf_split_like(weft_graph *graph, weft_value *x, int64_t axis, weft_values likes,
                          weft_value **parts) {
    for (size_t done = 0; done < likes.count;) {
        /* Where more parts follow, the node's last output is the remainder. */
        const bool more = likes.count - done > WF_MAX_OUTPUTS;
        const size_t count = more ? WF_MAX_OUTPUTS - 1 : likes.count - done;
        split_attributes a = {.axis = axis, .lengths.count = (int64_t)count + more};
        a.lengths.items[count] = more ? WEFT_ANY : 0;
        weft_value *inputs[1 + WF_MAX_OUTPUTS] = {x}, *outputs[WF_MAX_OUTPUTS];
        for (size_t i = 0; i < count; i++)
            inputs[1 + i] = likes.items[done + i];
        if (!wf_apply(graph, &wf_split_op, (weft_values){inputs, 1 + count}, &a, outputs))
            break;
        for (size_t i = 0; i < count; i++)
            parts[done++] = outputs[i];
        x = outputs[WF_MAX_OUTPUTS - 1];
    }
    return weft_graph_status(graph);
}

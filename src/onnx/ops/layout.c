/* Constants, shapes, and the ops that rearrange elements. */
#include <inttypes.h>
#include <math.h>

#include "onnx/ops.h"

/* ---- Constants and shapes ---- */

static weft_value *stored_constant(const wf_onnx_node *node, const WfOnnx__Tensor *stored) {
    weft_tensor tensor;
    weft_value *value = wf_onnx_read_tensor(node->importer, stored, &tensor)
                            ? wf_graph_failed(node->graph)
                            : weft_constant(node->graph, tensor);
    wf_release(&node->graph->allocator, tensor.data);
    return value;
}

static weft_value *constant(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    if (node->proto->n_attributes > 1)
        return wf_onnx_invalid(node, "it has more than one value");
    const WfOnnx__Attribute *given = wf_onnx_attribute(node, "value", WF_ONNX_TENSOR);
    if (given)
        return stored_constant(node, given->tensor);
    given = wf_onnx_attribute(node, "value_float", WF_ONNX_REAL);
    if (given)
        return weft_scalar(g, WEFT_F32, given->real);
    given = wf_onnx_attribute(node, "value_floats", WF_ONNX_REALS);
    if (given)
        return weft_constant(g, WEFT_TENSOR(given->reals, (int64_t)given->n_reals));
    given = wf_onnx_attribute(node, "value_int", WF_ONNX_INTEGER);
    if (given)
        return wf_onnx_integer(g, given->integer);
    weft_value *list = wf_onnx_list(node, 0, "value_ints");
    return list ? list : wf_onnx_invalid(node, "it has no value");
}

static weft_value *constant_of_shape(wf_onnx_node *node) {
    const WfOnnx__Attribute *given = wf_onnx_attribute(node, "value", WF_ONNX_TENSOR);
    weft_value *fill = given ? as_scalar(node->graph, stored_constant(node, given->tensor))
                             : weft_scalar(node->graph, WEFT_F32, 0);
    return wf_onnx_expand(node, fill, wf_onnx_list(node, 0, NULL));
}

/* 0.3f / 0.1f is a little over 3, so ONNX gives that range four elements, and PyTorch three. */
static weft_value *range(wf_onnx_node *node) {
    weft_value *written[3];
    for (size_t i = 0; i < WF_LENGTH(written); i++) {
        written[i] = wf_onnx_before_export(node, node->in[i]);
        if (!written[i])
            return wf_onnx_range(node, node->in[0], node->in[1], node->in[2]);
    }
    return weft_cast(node->graph, wf_onnx_range(node, written[0], written[1], written[2]),
                     WEFT_F32);
}

static weft_value *shape(wf_onnx_node *node) {
    weft_value *all = wf_dimensions(node->graph, node->in[0]);
    if (node->proto->n_attributes == 0)
        return all;
    return weft_slice(node->graph, all, 0, wf_onnx_int(node, "start", 0),
                      wf_onnx_int(node, "end", WEFT_END), 1);
}

static weft_value *size(wf_onnx_node *node) {
    return weft_count(node->graph, node->in[0], WEFT_I64, NULL);
}

static weft_value *identity(wf_onnx_node *node) {
    return node->in[0];
}

/* ---- Views ---- */

static weft_value *reshape(wf_onnx_node *node) {
    return wf_onnx_reshape(node, node->in[0], wf_onnx_list(node, 1, NULL),
                           wf_onnx_int(node, "allowzero", 0) ? WF_SHAPE_RESHAPE
                                                             : WF_SHAPE_RESHAPE_OR_KEEP);
}

static weft_value *flatten(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *x = node->in[0];
    const int64_t rank = wf_rank_of(x);
    const int64_t axis = wf_onnx_int(node, "axis", 1) == rank ? rank : wf_onnx_axis(node, 1, rank);
    x = axis == rank ? weft_unsqueeze(g, x, rank) : weft_flatten(g, x, axis, -1);
    return axis == 0 ? weft_unsqueeze(g, x, 0) : axis == 1 ? x : weft_flatten(g, x, 0, axis - 1);
}

static weft_value *squeeze(wf_onnx_node *node) {
    weft_value *axes = wf_onnx_list(node, 1, "axes");
    const int64_t count = wf_onnx_list_length(node, axes, WEFT_MAX_RANK);
    if (count == 0 && !wf_shape_is_known(wf_shape_of(node->in[0])))
        return wf_onnx_refuse(node, "Squeeze without axes of a dynamic shape, %s",
                              WF_SHAPE_TEXT(wf_shape_of(node->in[0])));
    weft_ints places;
    weft_value *x = wf_onnx_locate_axes(node, node->in[0], axes, count, &places);
    for (int64_t axis = wf_rank_of(x) - 1; axis >= 0; axis--)
        if (count ? wf_lists_axis(&places, axis) : wf_length_of(x, axis) == 1)
            x = weft_squeeze(node->graph, x, axis);
    return x;
}

static weft_value *unsqueeze(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *x = node->in[0], *axes = wf_onnx_list(node, 1, "axes");
    const int64_t count = wf_onnx_list_length(node, axes, WEFT_MAX_RANK);
    const int64_t rank = wf_rank_of(x) + count;
    weft_ints places;
    if (!axes)
        return wf_onnx_invalid(node, "it has no axes");
    if (!wf_onnx_known_ints(node->importer, axes, &places)) {
        for (int64_t i = 0; i < count; i++)
            x = weft_unsqueeze(g, x, -1);
        return wf_move_axes(g, x, axes, true);
    }
    for (int64_t axis = 0; axis < rank; axis++)
        if (wf_lists_axis(&places, axis) || wf_lists_axis(&places, axis - rank))
            x = weft_unsqueeze(g, x, axis);
    return wf_rank_of(x) == rank ? x : wf_onnx_invalid(node, "an axis is repeated or out of range");
}

static weft_value *transpose(wf_onnx_node *node) {
    weft_ints order = wf_onnx_ints(node, "perm");
    const int64_t rank = wf_rank_of(node->in[0]);
    for (const bool reverses = order.count == 0; reverses && order.count < rank; order.count++)
        order.items[order.count] = rank - 1 - order.count;
    return weft_permute(node->graph, node->in[0], order);
}

static weft_value *expand(wf_onnx_node *node) {
    return wf_onnx_expand(node, node->in[0], wf_onnx_list(node, 1, NULL));
}

static weft_value *item(weft_graph *graph, weft_value *list, int64_t i) {
    return list ? weft_select(graph, list, 0, i) : NULL;
}

static weft_value *slice(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *starts = wf_onnx_list(node, 1, "starts"), *ends = wf_onnx_list(node, 2, "ends");
    weft_value *axes = wf_onnx_list(node, 3, "axes"), *steps = wf_onnx_list(node, 4, NULL);
    const int64_t count = wf_onnx_list_length(node, starts, WEFT_MAX_RANK);
    if (!starts || !ends || wf_length_of(ends, 0) != count ||
        (steps && wf_length_of(steps, 0) != count))
        return wf_onnx_invalid(node, "it needs equally many starts, ends and steps");
    weft_ints places;
    weft_value *x = wf_onnx_locate_axes(node, node->in[0], axes, count, &places);
    for (int64_t i = 0; i < places.count; i++)
        x = wf_onnx_slice(node, x, places.items[i], item(g, starts, i), item(g, ends, i),
                          item(g, steps, i));
    return wf_onnx_restore_axes(node, x, axes);
}

/* ---- Splitting and joining ---- */

/* Each part is as long as `share`, but the last has what remains. */
static void split_by_share(wf_onnx_node *node, int64_t axis, weft_value *share) {
    weft_graph *g = node->graph;
    weft_value *start = wf_onnx_integer(g, 0);
    for (size_t i = 0; i < node->out_count; i++) {
        weft_value *stop = weft_add(g, start, share);
        node->out[i] = wf_onnx_slice(node, node->in[0], axis, start, stop, NULL);
        start = stop;
    }
}

/* This makes a value as long as each part and splits like those, so that a plan checks the lengths
 * and their sum. */
static void split_by_lengths(wf_onnx_node *node, int64_t axis, weft_value *lengths) {
    weft_graph *g = node->graph;
    weft_value **likes =
        wf_region_allocate(&node->importer->region, node->out_count, sizeof(weft_value *));
    if (!likes) {
        wf_graph_failed(g);
        return;
    }
    weft_value *point = weft_scalar(g, WEFT_BOOL, 0);
    for (size_t i = 0; i < node->out_count; i++) {
        weft_value *length = weft_slice(g, lengths, 0, (int64_t)i, (int64_t)i + 1, 1);
        likes[i] = wf_onnx_expand(node, point, length);
        for (int64_t before = 0; before < axis; before++)
            likes[i] = weft_unsqueeze(g, likes[i], 0);
    }
    wf_split_like(g, node->in[0], axis, (weft_values){likes, node->out_count}, node->out);
}

static weft_value *split(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *x = node->in[0], *lengths = wf_onnx_list(node, 1, "split");
    const int64_t axis = wf_onnx_axis(node, 0, wf_rank_of(x)), count = (int64_t)node->out_count;
    const int64_t total = wf_length_of(x, axis);
    if ((lengths ? wf_length_of(lengths, 0) : wf_onnx_int(node, "num_outputs", count)) != count)
        return wf_onnx_invalid(node, "it needs a length for each of its %" PRId64 " outputs",
                               count);
    lengths = wf_onnx_fold(node->importer, lengths);
    weft_tensor known;
    if (wf_onnx_is_within(node->importer, lengths, 0, INFINITY) &&
        wf_read_elements(lengths, &known) == WEFT_OK)
        weft_split(g, x, axis, node->out_count, known.data, node->out);
    else if (!lengths && (node->importer->opset < 18 || (total != WEFT_ANY && total % count == 0)))
        weft_split(g, x, axis, node->out_count, NULL, node->out);
    else if (wf_onnx_check_room(node, (3 + axis) * count))
        return NULL;
    else if (lengths)
        split_by_lengths(node, axis, lengths);
    else
        split_by_share(
            node, axis,
            weft_div(g, weft_add_scalar(g, wf_onnx_length(node, x, axis), (double)count - 1),
                     wf_onnx_integer(g, count)));
    return node->out[0];
}

static weft_value *concat(wf_onnx_node *node) {
    if (node->importer->opset >= 4 && !wf_onnx_has(node, "axis"))
        return wf_onnx_invalid(node, "it has no axis");
    return weft_concat(node->graph, (weft_values){node->in, node->in_count},
                       wf_onnx_int(node, "axis", 1));
}

static weft_value *tile(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *x = node->in[0], *repeats = wf_onnx_list(node, 1, NULL);
    const int64_t rank = wf_rank_of(x);
    weft_ints known;
    if (wf_length_of(repeats, 0) != rank)
        return wf_onnx_invalid(node, "it needs a count for each of %" PRId64 " axes", rank);
    if (wf_onnx_known_ints(node->importer, repeats, &known))
        return weft_tile(g, x, known);
    for (int64_t axis = rank - 1; axis >= 0; axis--) {
        weft_value *ones = weft_expand(g, wf_onnx_integer(g, 1), WEFT_SHAPE(rank - axis));
        weft_value *count = weft_slice(g, repeats, 0, axis, axis + 1, 1);
        weft_value *copies = wf_onnx_expand(node, weft_unsqueeze(g, x, axis),
                                            weft_concat(g, WEFT_VALUES(count, ones), 0));
        x = weft_flatten(g, copies, axis, axis + 1);
    }
    return x;
}

/* ---- Padding ---- */

static weft_value *pad(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *x = node->in[0], *amounts = wf_onnx_list(node, 1, "pads");
    weft_value *axes = wf_onnx_list(node, 3, NULL), *fill = as_scalar(g, node->in[2]);
    const int64_t count = axes ? wf_onnx_list_length(node, axes, WEFT_MAX_RANK) : wf_rank_of(x);
    if (wf_length_of(amounts, 0) != 2 * count)
        return wf_onnx_invalid(node, "it needs %" PRId64 " pads", 2 * count);
    weft_pad_options options = WEFT_PAD_DEFAULTS;
    options.mode = (weft_pad_mode)wf_onnx_choice(node, "mode", "constant reflect edge wrap");
    options.value = wf_onnx_real(node, "value", 0);
    weft_ints places, known, before = {wf_rank_of(x), {0}}, after = before;
    x = wf_onnx_locate_axes(node, x, axes, count, &places);
    if (wf_onnx_known_ints(node->importer, amounts, &known) &&
        wf_onnx_known_fill(node, fill, &options.value)) {
        for (int64_t i = 0; i < places.count; i++) {
            before.items[places.items[i]] = known.items[i];
            after.items[places.items[i]] = known.items[count + i];
        }
        return wf_onnx_restore_axes(node, weft_pad(g, x, before, after, &options), axes);
    }
    for (int64_t i = 0; i < places.count; i++)
        x = wf_onnx_pad(node, x, places.items[i], item(g, amounts, i), item(g, amounts, count + i),
                        options.mode, fill);
    return wf_onnx_restore_axes(node, x, axes);
}

static weft_value *center_crop_pad(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    weft_value *lengths = wf_onnx_list(node, 1, NULL), *axes = wf_onnx_list(node, 2, "axes");
    if (!axes && !wf_dims_match(wf_length_of(lengths, 0), wf_rank_of(node->in[0])))
        return wf_onnx_invalid(node, "without axes it needs a length for every axis");
    weft_ints places;
    weft_value *x = wf_onnx_locate_axes(node, node->in[0], axes,
                                        wf_onnx_list_length(node, lengths, WEFT_MAX_RANK), &places);
    for (int64_t i = 0; i < places.count; i++) {
        const int64_t axis = places.items[i];
        weft_value *growth = weft_sub(g, item(g, lengths, i), wf_onnx_length(node, x, axis));
        weft_value *before = weft_div(g, growth, wf_onnx_integer(g, 2));
        x = wf_onnx_pad(node, x, axis, before, weft_sub(g, growth, before), WEFT_PAD_CONSTANT,
                        NULL);
    }
    return x;
}

/* ---- Between channels and space ---- */

static int64_t block_size(const wf_onnx_node *node) {
    const int64_t block = wf_onnx_int(node, "blocksize", 0);
    if (block < 1 || wf_rank_of(node->in[0]) != 4)
        (void)wf_onnx_invalid(node, "it needs an input of rank 4, and a positive blocksize");
    return block;
}

static weft_value *depth_to_space(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    const int64_t block = block_size(node);
    const bool channels_first = wf_onnx_choice(node, "mode", "DCR CRD");
    weft_value *x = weft_unflatten(g, node->in[0], 1,
                                   channels_first ? WEFT_SHAPE(WEFT_ANY, block, block)
                                                  : WEFT_SHAPE(block, block, WEFT_ANY));
    x = weft_permute(g, x,
                     channels_first ? WEFT_INTS(0, 1, 4, 2, 5, 3) : WEFT_INTS(0, 3, 4, 1, 5, 2));
    return weft_flatten(g, weft_flatten(g, x, 4, 5), 2, 3);
}

static weft_value *space_to_depth(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    const weft_shape blocks = WEFT_SHAPE(WEFT_ANY, block_size(node));
    weft_value *x = weft_unflatten(g, weft_unflatten(g, node->in[0], 3, blocks), 2, blocks);
    const bool channels_first = wf_onnx_choice(node, "mode", "DCR CRD");
    x = weft_permute(g, x,
                     channels_first ? WEFT_INTS(0, 1, 3, 5, 2, 4) : WEFT_INTS(0, 3, 5, 1, 2, 4));
    return weft_flatten(g, x, 1, 3);
}

const wf_onnx_op wf_onnx_layout_ops[] = {
    {"Constant", "", constant, "value value_float value_floats value_int value_ints"},
    {"ConstantOfShape", "S", constant_of_shape, "value"},
    {"Range", "SSS", range, "stash_type"},
    {"Shape", "X", shape, "start end"},
    {"Size", "X", size},
    {"Identity", "X", identity},
    {"Reshape", "XS", reshape, "allowzero", .since = 5},
    {"Flatten", "X", flatten, "axis"},
    {"Squeeze", "Xs", squeeze, "axes"},
    {"Unsqueeze", "Xs", unsqueeze, "axes"},
    {"Transpose", "X", transpose, "perm"},
    {"Expand", "XS", expand},
    {"Slice", "Xssss", slice, "starts ends axes"},
    {"Split", "Xs", split, "axis split num_outputs", .since = 2, .more_outputs = WF_ANY_OUTPUTS},
    {"Concat", "X*", concat, "axis"},
    {"Tile", "XS", tile, .since = 6},
    {"Pad", "Xsss", pad, "mode pads value", .since = 2},
    {"CenterCropPad", "XS", center_crop_pad, "axes"},
    {"DepthToSpace", "X", depth_to_space, "blocksize mode"},
    {"SpaceToDepth", "X", space_to_depth, "blocksize mode"},
    {0},
};

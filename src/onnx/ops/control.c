/* Loop and Scan, on Weft's loops. If is in branches.c. */
#include <string.h>

#include "onnx/build.h"
#include "ops/loop/open_loop.h"

bool wf_onnx_needs_result(const wf_onnx_node *node, const WfOnnx__Graph *subgraph, size_t index) {
    if (strcmp(node->proto->op, "Loop") == 0) /* the condition and the carries come first */
        return index + 1 < subgraph->n_inputs || wf_onnx_wants(node, index - 1);
    const uint64_t sequences = (uint64_t)wf_onnx_int(node, "num_scan_inputs", 0);
    return index + sequences < subgraph->n_inputs || wf_onnx_wants(node, index);
}

static void start_carries(weft_loop *loop, weft_value *const *firsts, size_t count,
                          weft_value **carries) {
    for (size_t i = 0; i < count; i++)
        carries[i] = weft_loop_carry(loop, firsts[i]);
}

static void advance_carries(const wf_onnx_node *node, weft_loop *loop, weft_value *const *carries,
                            size_t count, weft_value *const *nexts) {
    for (size_t i = 0; i < count && !node->graph->status; i++) {
        if (!wf_shapes_match(wf_shape_of(carries[i]), wf_shape_of(nexts[i])))
            (void)wf_onnx_refuse(node, "a carried value that changes its shape, from %s to %s",
                                 WF_SHAPE_TEXT(wf_shape_of(carries[i])),
                                 WF_SHAPE_TEXT(wf_shape_of(nexts[i])));
        weft_loop_next(loop, carries[i], nexts[i]);
    }
}

/* ---- Loop ---- */

/* Of the node and of its body. The body's outputs are the condition, and then the node's. */
enum { TRIPS, CONDITION, CARRIES };

/* A body may declare its trip number and its condition as vectors of one element. */
static weft_value *as_declared(weft_graph *g, weft_value *scalar,
                               const WfOnnx__Declaration *input) {
    const WfOnnx__TensorType *tensor = input->type ? input->type->tensor : NULL;
    return tensor && tensor->shape && tensor->shape->n_dims == 1 ? weft_unsqueeze(g, scalar, 0)
                                                                 : scalar;
}

static weft_value *trip_number(weft_graph *g, weft_loop *loop) {
    weft_value *number = weft_loop_carry(loop, wf_onnx_integer(g, 0));
    weft_loop_next(loop, number, weft_add(g, number, wf_onnx_integer(g, 1)));
    return number;
}

static weft_value *loop(wf_onnx_node *node) {
    weft_graph *g = node->graph;
    const WfOnnx__Graph *body = wf_onnx_subgraph(node, "body");
    const size_t carried = node->in_count > CARRIES ? node->in_count - CARRIES : 0;
    if (!body || body->n_inputs != CARRIES + carried || body->n_outputs <= carried ||
        body->n_outputs <= node->out_count)
        return wf_onnx_invalid(node, "its body's inputs and outputs do not fit its own");
    if (node->in[CONDITION] && wf_dtype_of(node->in[CONDITION]) != WEFT_BOOL)
        return wf_onnx_invalid(node, "its condition must be a bool");
    bool stacks = false;
    for (size_t i = carried; i < node->out_count; i++)
        stacks = stacks || wf_onnx_wants(node, i);
    weft_value **inputs = wf_onnx_new_values(node->importer, body->n_inputs);
    const wf_onnx_trips t = wf_onnx_begin_trips(node, node->in[TRIPS], node->in[CONDITION], stacks);
    weft_loop *open = t.loop;
    if (!open)
        return NULL;

    start_carries(open, node->in + CARRIES, carried, inputs + CARRIES);
    if (wf_onnx_symbol_named(node->importer, body->inputs[TRIPS]->name)->uses)
        inputs[TRIPS] = as_declared(g, trip_number(g, open), body->inputs[TRIPS]);
    /* A trip is made only if its condition is true. */
    inputs[CONDITION] = as_declared(g, weft_scalar(g, WEFT_BOOL, 1), body->inputs[CONDITION]);
    weft_value **results = wf_onnx_build_subgraph(node, "body", inputs);
    if (!results)
        return NULL;
    advance_carries(node, open, inputs + CARRIES, carried, results + 1);
    if (weft_value_dtype(results[0]) != WEFT_BOOL && t.condition)
        return wf_onnx_invalid(node, "its body's condition must be a bool");
    if (!wf_onnx_end_trips(node, &t, results[0]) && stacks)
        return wf_onnx_refuse(node,
                              "a Loop with scan outputs whose length depends on computed data");

    for (size_t i = 0; i < node->out_count; i++)
        if (wf_onnx_wants(node, i))
            node->out[i] = i < carried ? weft_loop_final(open, inputs[CARRIES + i])
                                       : weft_loop_stacked(open, results[1 + i], 0);
    return node->out[0];
}

/* ---- Scan ---- */

/* The inputs are the states and then the sequences. The outputs are the states and then stacks. */
typedef struct scan_counts {
    size_t states, sequences, stacks;
} scan_counts;

/* That item of a list that has `count`, or 0 if the list is absent. */
static int64_t item_of(const wf_onnx_node *node, const char *name, size_t index, size_t count) {
    const WfOnnx__Attribute *list = wf_onnx_attribute(node, name, WF_ONNX_INTEGERS);
    if (list && list->n_integers != count)
        (void)wf_onnx_invalid(node, "its %s must have %zu items", name, count);
    return list && list->n_integers == count ? list->integers[index] : 0;
}

static weft_value *in_direction(weft_graph *g, weft_value *x, int64_t axis, int64_t direction) {
    if (direction != 0 && direction != 1)
        return wf_graph_fail(g, WEFT_ERROR_FORMAT, "a direction must be 0 or 1");
    return direction ? weft_flip(g, x, axis) : x;
}

/* `length` is how many of the sequences' steps to take, or NULL for all. */
static void scan_sequences(const wf_onnx_node *node, scan_counts n, weft_value *const *in,
                           weft_value *length, weft_value **out) {
    weft_graph *g = node->graph;
    const char *directions = node->importer->opset < 9 ? "directions" : "scan_input_directions";
    weft_value **inputs = wf_onnx_new_values(node->importer, n.states + n.sequences);
    for (size_t i = 0; inputs && i < n.sequences; i++) {
        const int64_t direction = item_of(node, directions, i, n.sequences);
        if (direction && length)
            (void)wf_onnx_refuse(node, "a reversed Scan with sequence_lens");
        inputs[n.states + i] = in_direction(
            g, in[n.states + i], item_of(node, "scan_input_axes", i, n.sequences), direction);
    }
    weft_loop *loop = wf_open_loop(g, &(wf_loop_attributes){.most_trips = WEFT_ANY}, length);
    if (!loop || !inputs)
        return;
    start_carries(loop, in, n.states, inputs);
    for (size_t i = 0; i < n.sequences; i++)
        inputs[n.states + i] = weft_loop_slice(loop, inputs[n.states + i],
                                               item_of(node, "scan_input_axes", i, n.sequences));
    weft_value **results = wf_onnx_build_subgraph(node, "body", inputs);
    if (!results)
        return;
    advance_carries(node, loop, inputs, n.states, results);
    weft_loop_end(loop);
    for (size_t i = 0; i < n.states; i++)
        out[i] = wf_onnx_wants(node, i) ? weft_loop_final(loop, inputs[i]) : NULL;
    for (size_t i = 0; i < n.stacks; i++) {
        const int64_t axis = item_of(node, "scan_output_axes", i, n.stacks);
        if (wf_onnx_wants(node, n.states + i))
            out[n.states + i] =
                in_direction(g, weft_loop_stacked(loop, results[n.states + i], axis), axis,
                             item_of(node, "scan_output_directions", i, n.stacks));
    }
}

/* In opset 8 every input and output has a batch axis first, and the first input holds lengths. */
static void scan_each_of_batch(const wf_onnx_node *node, scan_counts n, weft_value **out) {
    weft_value **rows = wf_onnx_new_values(node->importer, node->in_count);
    weft_loop *batch = weft_loop_begin(node->graph, NULL);
    if (!batch || !rows)
        return;
    for (size_t i = 0; i < node->in_count; i++)
        rows[i] = node->in[i] ? weft_loop_slice(batch, node->in[i], 0) : NULL;
    scan_sequences(node, n, rows + 1, rows[0], out);
    weft_loop_end(batch);
    for (size_t i = 0; i < n.states + n.stacks; i++)
        out[i] = out[i] ? weft_loop_stacked(batch, out[i], 0) : NULL;
}

static weft_value *scan(wf_onnx_node *node) {
    const WfOnnx__Graph *body = wf_onnx_subgraph(node, "body");
    const bool has_batch = node->importer->opset < 9;
    const int64_t sequences = wf_onnx_int(node, "num_scan_inputs", 0);
    const int64_t inputs = (int64_t)node->in_count - has_batch;
    if (sequences < 1 || sequences > inputs || (!has_batch && !node->in[0]))
        return wf_onnx_invalid(node, "its num_scan_inputs does not fit its inputs");
    const size_t states = (size_t)(inputs - sequences);
    if (!body || body->n_inputs != (size_t)inputs || body->n_outputs < states ||
        body->n_outputs < node->out_count)
        return wf_onnx_invalid(node, "its body's inputs and outputs do not fit its own");
    const scan_counts n = {states, (size_t)sequences, body->n_outputs - states};
    weft_value **out = wf_onnx_new_values(node->importer, body->n_outputs);
    if (!out)
        return NULL;
    if (has_batch)
        scan_each_of_batch(node, n, out);
    else
        scan_sequences(node, n, node->in, NULL, out);
    for (size_t i = 0; i < node->out_count; i++)
        node->out[i] = out[i];
    return node->out[0];
}

const wf_onnx_op wf_onnx_control_ops[] = {
    {"If", "S", wf_onnx_if, "then_branch else_branch", .more_outputs = WF_ANY_OUTPUTS},
    {"Loop", "ss*", loop, "body", .more_outputs = WF_ANY_OUTPUTS},
    {"Scan", "x*", scan,
     "body num_scan_inputs directions scan_input_axes scan_input_directions scan_output_axes "
     "scan_output_directions",
     .since = 8, .more_outputs = WF_ANY_OUTPUTS},
    {0},
};

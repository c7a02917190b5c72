/* LSTM, GRU and RNN. */
#include <string.h>

#include "base/text.h"
#include "nn/recurrence.h"
#include "onnx/ops.h"

enum { X, INPUT_WEIGHT, HIDDEN_WEIGHT, BIASES, LENGTHS, FIRST_HIDDEN, FIRST_CELL, PEEPHOLES };
enum { FORWARD, REVERSE, BIDIRECTIONAL };

/* Gate i of the result is ONNX's gate order[i]. */
static weft_value *reorder_gates(weft_graph *g, weft_value *x, const char *order) {
    weft_value *gates[4] = {0}, *sorted[4];
    const size_t count = strlen(order);
    if (!x || count == 1)
        return x;
    weft_split(g, x, 0, count, NULL, gates);
    for (size_t i = 0; i < count; i++)
        sorted[i] = gates[order[i] - '0'];
    return weft_concat(g, (weft_values){sorted, count}, 0);
}

static weft_value *of_direction(const wf_onnx_node *node, size_t input, int64_t direction) {
    return node->in[input] ? weft_select(node->graph, node->in[input], 0, direction) : NULL;
}

static wf_recurrence read_layer(const wf_onnx_node *node, wf_cell_kind kind, int64_t direction) {
    weft_graph *g = node->graph;
    const char *order = kind == WF_LSTM_CELL ? "0231" : wf_gate_count(kind) == 3 ? "102" : "0";
    weft_value *biases[2] = {0};
    if (node->in[BIASES])
        weft_split(g, of_direction(node, BIASES, direction), 0, 2, NULL, biases);
    wf_recurrence layer = {.kind = kind, .lengths = node->in[LENGTHS]};
    layer.input_weight = reorder_gates(g, of_direction(node, INPUT_WEIGHT, direction), order);
    layer.hidden_weight = reorder_gates(g, of_direction(node, HIDDEN_WEIGHT, direction), order);
    layer.input_bias = reorder_gates(g, biases[0], order);
    layer.hidden_bias = reorder_gates(g, biases[1], order);
    layer.peepholes = reorder_gates(g, of_direction(node, PEEPHOLES, direction), "021");
    return layer;
}

/* Converts between the node's layout and the one with the batch second, in either direction. */
static weft_value *swap_batch(const wf_onnx_node *node, weft_value *x) {
    return wf_onnx_int(node, "layout", 0) ? weft_transpose(node->graph, x, 0, 1) : x;
}

static weft_value *first_state(const wf_onnx_node *node, size_t input, int64_t direction) {
    if (!node->in[input])
        return NULL;
    if (wf_rank_of(node->in[input]) != 3)
        return wf_onnx_invalid(node, "its initial states must have rank 3");
    return weft_slice(node->graph, swap_batch(node, node->in[input]), 0, direction, direction + 1,
                      1);
}

static weft_value *recur(wf_onnx_node *node, wf_cell_kind kind) {
    weft_graph *g = node->graph;
    const int way = wf_onnx_choice(node, "direction", "forward reverse bidirectional");
    const size_t count = way == BIDIRECTIONAL ? 2 : 1;
    weft_value *x = swap_batch(node, node->in[X]), *steps[2], *hidden[2], *cells[2];
    const int64_t width = wf_length_of(node->in[HIDDEN_WEIGHT], 2);
    if (!wf_shape_is_known(wf_shape_of(node->in[HIDDEN_WEIGHT])))
        return wf_onnx_refuse(node, "weights of a dynamic shape");
    if (wf_rank_of(node->in[HIDDEN_WEIGHT]) != 3 ||
        width != wf_onnx_int(node, "hidden_size", width) ||
        wf_length_of(node->in[HIDDEN_WEIGHT], 0) != (int64_t)count)
        return wf_onnx_invalid(node, "its weights do not fit its hidden_size and direction");
    for (size_t i = 0; i < count; i++) {
        wf_recurrence layer = read_layer(node, kind, (int64_t)i);
        layer.reverse = way == REVERSE || i == 1;
        wf_recurrent_state state = {first_state(node, FIRST_HIDDEN, (int64_t)i),
                                    first_state(node, FIRST_CELL, (int64_t)i)};
        steps[i] = wf_recur(g, &layer, x, &state);
        hidden[i] = state.hidden;
        cells[i] = state.cell;
    }
    node->out[1] = swap_batch(node, weft_concat(g, (weft_values){hidden, count}, 0));
    if (kind == WF_LSTM_CELL)
        node->out[2] = swap_batch(node, weft_concat(g, (weft_values){cells, count}, 0));
    weft_value *y = weft_stack(g, (weft_values){steps, count}, 1);
    return wf_onnx_int(node, "layout", 0) ? weft_permute(g, y, WEFT_INTS(2, 0, 1, 3)) : y;
}

/* Whether each direction has the first `count` of `usual`. */
static bool has_activations(const wf_onnx_node *node, size_t count, const char *const *usual) {
    const WfOnnx__Attribute *given = wf_onnx_attribute(node, "activations", WF_ONNX_TEXTS);
    for (size_t i = 0; given && i < given->n_texts; i++)
        if (!wf_equal_in_any_case(given->texts[i], usual[i % count]))
            return false;
    return true;
}

static const char *const gated[] = {"Sigmoid", "Tanh", "Tanh"};

static weft_value *lstm(wf_onnx_node *node) {
    if (!has_activations(node, 3, gated) || wf_onnx_int(node, "input_forget", 0))
        return wf_onnx_refuse(node, "input_forget, or activations other than the default ones");
    return recur(node, WF_LSTM_CELL);
}

static weft_value *gru(wf_onnx_node *node) {
    if (!has_activations(node, 2, gated))
        return wf_onnx_refuse(node, "activations other than the default ones");
    return recur(node, wf_onnx_int(node, "linear_before_reset", 0) ? WF_GRU_CELL
                                                                   : WF_GRU_RESET_FIRST_CELL);
}

static weft_value *rnn(wf_onnx_node *node) {
    if (has_activations(node, 1, (const char *[]){"Tanh"}))
        return recur(node, WF_TANH_CELL);
    if (has_activations(node, 1, (const char *[]){"Relu"}))
        return recur(node, WF_RELU_CELL);
    return wf_onnx_refuse(node, "activations other than Tanh or Relu");
}

/* None of the activations that are supported has an alpha or a beta. */
#define RECURRENT "activation_alpha activation_beta activations direction hidden_size layout "

const wf_onnx_op wf_onnx_recurrent_ops[] = {
    {"LSTM", "XWWwxaaw", lstm, RECURRENT "input_forget", .since = 7, .more_outputs = 2},
    {"GRU", "XWWwxa", gru, RECURRENT "linear_before_reset", .since = 7, .more_outputs = 1},
    {"RNN", "XWWwxa", rnn, RECURRENT, .since = 7, .more_outputs = 1},
    {0},
};

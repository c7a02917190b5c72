/* One layer of a recurrent network in one direction, on given weights. */
#ifndef WF_NN_RECURRENCE_H
#define WF_NN_RECURRENCE_H

#include "graph/graph.h"

/* Weights and biases stack their gates in PyTorch's order. */
typedef enum wf_cell_kind {
    WF_LSTM_CELL,            /* input, forget, candidate, output */
    WF_GRU_CELL,             /* reset, update, candidate */
    WF_GRU_RESET_FIRST_CELL, /* the same, but resets the state before it is multiplied */
    WF_TANH_CELL,            /* one gate: the plain RNN */
    WF_RELU_CELL
} wf_cell_kind;

WF_INLINE int64_t wf_gate_count(wf_cell_kind kind) {
    if (kind == WF_TANH_CELL || kind == WF_RELU_CELL)
        return 1;
    return kind == WF_LSTM_CELL ? 4 : 3;
}

typedef struct wf_recurrence {
    wf_cell_kind kind;
    bool reverse;                         /* from the last step to the first */
    weft_value *input_weight;             /* [gates * width, features] */
    weft_value *hidden_weight;            /* [gates * width, width] */
    weft_value *input_bias, *hidden_bias; /* [gates * width], or NULL */
    weft_value *peepholes; /* an LSTM's [3 * width], for input, forget and output; or NULL */
    weft_value *lengths;   /* [batch] or NULL: see weft_recurrent_options */
} wf_recurrence;

/* Each is [1, batch, width]. Only an LSTM has a cell. */
typedef struct wf_recurrent_state {
    weft_value *hidden, *cell;
} wf_recurrent_state;

/* A builder. x is [steps, batch, features], and the result is each step's hidden
 * state, [steps, batch, width]. `state` goes from the initial one, where NULL is zeros, to the
 * final one. */
weft_value *wf_recur(weft_graph *graph, const wf_recurrence *layer, weft_value *x,
                     wf_recurrent_state *state);

#endif

#include "nn/recurrence.h"

#include <weft/control.h>
#include <weft/elementwise.h>
#include <weft/indexing.h>
#include <weft/layout.h>
#include <weft/matmul.h>
#include <weft/reduce.h>

/* In each step function, `input` is the step's x times the input weight, plus the input bias. */

static weft_value *from_hidden(weft_graph *g, const wf_recurrence *layer, weft_value *hidden) {
    return weft_linear(g, hidden, layer->hidden_weight, layer->hidden_bias);
}

static weft_value *lstm_gate(weft_graph *g, weft_value *sum, weft_value *peephole,
                             weft_value *cell) {
    return weft_sigmoid(g, peephole ? weft_add(g, sum, weft_mul(g, peephole, cell)) : sum);
}

/* i, f, g, o = the four parts of input + hidden W^T + b, each [batch, width]
 * cell'      = sigmoid(f + p_f cell) cell + sigmoid(i + p_i cell) tanh(g)
 * hidden'    = sigmoid(o + p_o cell') tanh(cell')
 *
 * The peepholes p are optional. A function is fused with its first operand, so that is the one
 * whose argument is ready last. */
static wf_recurrent_state lstm_step(weft_graph *g, const wf_recurrence *layer, weft_value *input,
                                    wf_recurrent_state state) {
    weft_value *sums[4] = {0}, *peepholes[3] = {0};
    weft_split(g, weft_add(g, input, from_hidden(g, layer, state.hidden)), -1, 4, NULL, sums);
    if (layer->peepholes)
        weft_split(g, layer->peepholes, 0, 3, NULL, peepholes);
    weft_value *input_gate = lstm_gate(g, sums[0], peepholes[0], state.cell);
    weft_value *kept = weft_mul(g, lstm_gate(g, sums[1], peepholes[1], state.cell), state.cell);
    weft_value *cell = weft_add(g, weft_mul(g, weft_tanh(g, sums[2]), input_gate), kept);
    weft_value *output_gate = lstm_gate(g, sums[3], peepholes[2], cell);
    return (wf_recurrent_state){weft_mul(g, weft_tanh(g, cell), output_gate), cell};
}

/* reset     = sigmoid(input_r + hidden W_r^T + b_r)
 * update    = sigmoid(input_u + hidden W_u^T + b_u)
 * candidate = tanh(input_c + reset (hidden W_c^T + b_c))
 * hidden'   = candidate + update (hidden - candidate)
 *
 * A cell that resets first has candidate = tanh(input_c + (reset hidden) W_c^T + b_c). */
static weft_value *gru_step(weft_graph *g, const wf_recurrence *layer, weft_value *input,
                            weft_value *hidden) {
    enum { RESET, UPDATE, CANDIDATE, GATES };
    const bool reset_first = layer->kind == WF_GRU_RESET_FIRST_CELL;
    weft_value *x[GATES] = {0}, *h[GATES] = {0}, *weights[GATES] = {0}, *biases[GATES] = {0};
    weft_split(g, input, -1, GATES, NULL, x);
    if (reset_first) {
        weft_split(g, layer->hidden_weight, 0, GATES, NULL, weights);
        if (layer->hidden_bias)
            weft_split(g, layer->hidden_bias, 0, GATES, NULL, biases);
        for (int gate = RESET; gate <= UPDATE; gate++)
            h[gate] = weft_linear(g, hidden, weights[gate], biases[gate]);
    } else {
        weft_split(g, from_hidden(g, layer, hidden), -1, GATES, NULL, h);
    }
    weft_value *reset = weft_sigmoid(g, weft_add(g, x[RESET], h[RESET]));
    weft_value *update = weft_sigmoid(g, weft_add(g, x[UPDATE], h[UPDATE]));
    weft_value *recalled = reset_first ? weft_linear(g, weft_mul(g, reset, hidden),
                                                     weights[CANDIDATE], biases[CANDIDATE])
                                       : weft_mul(g, reset, h[CANDIDATE]);
    weft_value *candidate = weft_tanh(g, weft_add(g, x[CANDIDATE], recalled));
    return weft_add(g, candidate, weft_mul(g, update, weft_sub(g, hidden, candidate)));
}

/* A plain cell has hidden' = tanh(input + hidden W^T + b), or the same with a ReLU. */
static wf_recurrent_state step(weft_graph *g, const wf_recurrence *layer, weft_value *input,
                               wf_recurrent_state state) {
    if (layer->kind == WF_LSTM_CELL)
        return lstm_step(g, layer, input, state);
    if (wf_gate_count(layer->kind) > 1)
        return (wf_recurrent_state){gru_step(g, layer, input, state.hidden), NULL};
    weft_value *sum = weft_add(g, input, from_hidden(g, layer, state.hidden));
    return (wf_recurrent_state){layer->kind == WF_TANH_CELL ? weft_tanh(g, sum) : weft_relu(g, sum),
                                NULL};
}

/* The steps past a sequence's end leave its state as it is, and give zeros. */
static weft_value *advance(weft_loop *loop, weft_graph *g, weft_value *active,
                           wf_recurrent_state state, wf_recurrent_state next) {
    weft_loop_next(loop, state.hidden,
                   active ? weft_where(g, active, next.hidden, state.hidden) : next.hidden);
    if (state.cell)
        weft_loop_next(loop, state.cell,
                       active ? weft_where(g, active, next.cell, state.cell) : next.cell);
    if (!active)
        return next.hidden;
    return weft_where(g, active, next.hidden, weft_scalar(g, weft_value_dtype(next.hidden), 0));
}

/* [steps, batch, 1]: whether each sequence reaches each step. */
static weft_value *active_steps(weft_graph *g, weft_value *x, weft_value *lengths) {
    weft_value *steps = weft_unsqueeze(g, weft_positions(g, x, 0, wf_dtype_of(lengths)), 1);
    return weft_unsqueeze(g, weft_less(g, steps, lengths), 2);
}

static weft_status check_sequences(const weft_value *x, const weft_value *lengths) {
    const weft_shape *shape = wf_shape_of(x);
    if (shape->rank != 3)
        return wf_fail(WEFT_ERROR_SHAPE, "takes [steps, batch, features], not %s",
                       WF_SHAPE_TEXT(shape));
    if (!lengths)
        return WEFT_OK;
    if (wf_dtype_of(lengths) != WEFT_I32 && wf_dtype_of(lengths) != WEFT_I64)
        return wf_fail(WEFT_ERROR_DTYPE, "the lengths must be i32 or i64, not %s",
                       weft_dtype_name(wf_dtype_of(lengths)));
    const weft_shape batch = WEFT_SHAPE(shape->dims[1]);
    if (!wf_shapes_match(wf_shape_of(lengths), &batch))
        return wf_fail(WEFT_ERROR_SHAPE, "the lengths must have shape %s, not %s",
                       WF_SHAPE_TEXT(&batch), WF_SHAPE_TEXT(wf_shape_of(lengths)));
    return WEFT_OK;
}

/* Carries a state of [1, batch, width] as [batch, width]. NULL stands for `zeros`. */
static weft_value *first_state(weft_graph *g, weft_value *given, weft_value *zeros) {
    return given ? weft_squeeze(g, given, 0) : zeros;
}

/* Zeros of [batch, width], in the type that the products give. Nothing but the shape of the product
 * here is used. It takes a sum over the steps, since there may be no first step. */
static weft_value *zero_state(weft_graph *g, const wf_recurrence *layer, weft_value *x) {
    const int64_t width = wf_shape_of(layer->hidden_weight)->dims[1];
    weft_value *gates = weft_linear(g, weft_sum(g, x, WEFT_AXES(0)), layer->input_weight, NULL);
    return weft_zeros_like(g, weft_slice(g, gates, -1, 0, width, 1));
}

/* `active` may be NULL. A plan moves the product of x out of the loop, as it would a user's. */
static weft_value *scan(weft_graph *g, const wf_recurrence *layer, weft_value *x,
                        weft_value *active, wf_recurrent_state *state) {
    weft_loop_options options = WEFT_LOOP_DEFAULTS;
    options.reverse = layer->reverse;
    weft_loop *loop = weft_loop_begin(g, &options);
    const wf_recurrent_state carried = {weft_loop_carry(loop, state->hidden),
                                        state->cell ? weft_loop_carry(loop, state->cell) : NULL};
    weft_value *input =
        weft_linear(g, weft_loop_slice(loop, x, 0), layer->input_weight, layer->input_bias);
    const wf_recurrent_state next = step(g, layer, input, carried);
    weft_value *output =
        advance(loop, g, active ? weft_loop_slice(loop, active, 0) : NULL, carried, next);
    weft_loop_end(loop);
    state->hidden = weft_unsqueeze(g, weft_loop_final(loop, carried.hidden), 0);
    if (state->cell)
        state->cell = weft_unsqueeze(g, weft_loop_final(loop, carried.cell), 0);
    return weft_loop_stacked(loop, output, 0);
}

weft_value *wf_recur(weft_graph *g, const wf_recurrence *layer, weft_value *x,
                     wf_recurrent_state *state) {
    if (!wf_graph_accepts(g, x, "x of a recurrent layer") ||
        !wf_graph_accepts(g, layer->hidden_weight, "the hidden weight of a recurrent layer"))
        return NULL;
    if (check_sequences(x, layer->lengths)) {
        if (wf_graph_scope(g))
            wf_fail_within("%s (recurrent)", wf_graph_scope(g));
        return wf_graph_failed(g);
    }
    /* The steps past a sequence's end are computed and then dropped. Their gradient is 0, but 0
     * times a NaN in the padding would still spoil the weights' gradients. */
    weft_value *active = layer->lengths ? active_steps(g, x, layer->lengths) : NULL;
    if (active)
        x = weft_where(g, active, x, weft_scalar(g, wf_dtype_of(x), 0));
    weft_value *zeros = zero_state(g, layer, x);
    state->hidden = first_state(g, state->hidden, zeros);
    state->cell = layer->kind == WF_LSTM_CELL ? first_state(g, state->cell, zeros) : NULL;
    return scan(g, layer, x, active, state);
}

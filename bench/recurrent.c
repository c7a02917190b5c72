/* Small recurrent models with one input and one output, named TASK-CELL-WIDTH[-BLOCK]:
 *
 *     stream-lstm-32-64   gives a plan 64 samples a call
 *     hand-lstm-32-64     does the same with the loop of by_hand_cells.c
 *     train-lstm-32       takes a step of AdamW on 8 sequences of 2,048 samples
 *
 * The cell is lstm, gru or custom, which is an LSTM written with the loop builders. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "by_hand_cells.h"
#include "workload.h"

enum { SEQUENCES = 8, SEQUENCE_LENGTH = 2048 };

/* The states are [1, batch, width]. A GRU has no `cell`. */
typedef struct states {
    weft_value *hidden, *cell;
} states;

static weft_value *custom_lstm(weft_graph *g, weft_value *x, int64_t width, states *s) {
    const states first = {weft_squeeze(g, s->hidden, 0), weft_squeeze(g, s->cell, 0)};
    weft_loop *loop = weft_loop_begin(g, NULL);
    weft_value *hidden = weft_loop_carry(loop, first.hidden);
    weft_value *cell = weft_loop_carry(loop, first.cell);
    weft_value *both = weft_concat(g, WEFT_VALUES(weft_loop_slice(loop, x, 0), hidden), 1);
    weft_value *input = weft_sigmoid(g, weft_nn_linear(g, "input", both, width, NULL));
    weft_value *forget = weft_sigmoid(g, weft_nn_linear(g, "forget", both, width, NULL));
    weft_value *output = weft_sigmoid(g, weft_nn_linear(g, "output", both, width, NULL));
    weft_value *candidate = weft_tanh(g, weft_nn_linear(g, "candidate", both, width, NULL));
    weft_value *next_cell = weft_add(g, weft_mul(g, forget, cell), weft_mul(g, input, candidate));
    weft_value *next_hidden = weft_mul(g, output, weft_tanh(g, next_cell));
    weft_loop_next(loop, hidden, next_hidden);
    weft_loop_next(loop, cell, next_cell);
    weft_loop_end(loop);
    s->hidden = weft_unsqueeze(g, weft_loop_final(loop, hidden), 0);
    s->cell = weft_unsqueeze(g, weft_loop_final(loop, cell), 0);
    return weft_loop_stacked(loop, next_hidden, 0);
}

/* x and the result are [steps, batch, 1]. The plan carries the states from one run to the next. */
static weft_value *build_model(weft_graph *g, const char *kind, int64_t width, weft_value *x) {
    const bool is_gru = strcmp(kind, "gru") == 0;
    const weft_shape shape = WEFT_SHAPE(1, WEFT_ANY, width);
    const states first = {weft_state(g, "hidden", WEFT_F32, shape, x),
                          is_gru ? NULL : weft_state(g, "cell", WEFT_F32, shape, x)};
    states last = first;
    weft_recurrent_options options = WEFT_RECURRENT_DEFAULTS;
    options.initial_hidden = first.hidden;
    options.initial_cell = first.cell;
    weft_value *hidden = NULL;
    if (is_gru)
        hidden = weft_nn_gru(g, "rnn", x, width, &last.hidden, &options);
    else if (strcmp(kind, "lstm") == 0)
        hidden = weft_nn_lstm(g, "rnn", x, width, &last.hidden, &last.cell, &options);
    else
        hidden = custom_lstm(g, x, width, &last);
    weft_state_next(g, first.hidden, last.hidden);
    if (first.cell)
        weft_state_next(g, first.cell, last.cell);
    return weft_cast(g, weft_nn_linear(g, "head", hidden, 1, NULL), WEFT_F32);
}

static void set_up_stream(workload *w, int64_t block) {
    for (int i = 0; i < BATCHES; i++)
        w->inputs[i] = random_tensor(w, WEFT_F32, WEFT_SHAPE(block, 1, 1), 0);
    w->targets[0] = random_tensor(w, WEFT_F32, WEFT_SHAPE(block, 1, 1), 0);
    start_stream(w, block);
}

static void set_up_learning(workload *w) {
    const weft_shape shape = WEFT_SHAPE(SEQUENCE_LENGTH, SEQUENCES, 1);
    w->labels = weft_input(w->g, "target", WEFT_F32, weft_value_shape(w->input));
    w->result = weft_mse_loss(w->g, w->result, w->labels, NULL);
    for (int i = 0; i < BATCHES; i++) {
        w->inputs[i] = random_tensor(w, WEFT_F32, shape, 0);
        w->targets[i] = random_tensor(w, WEFT_F32, shape, 0);
    }
    w->plan =
        weft_compile(w->executor, WEFT_TRAIN,
                     WEFT_VALUES(w->result, weft_adamw(w->g, w->result, NULL)), &w->plan_options);
    w->step = training_step;
}

/* ---- The baseline ---- */

static hand_cell by_hand;
static hand_stream *hand_loop;

static weft_status hand_step(workload *w, int64_t index) {
    (void)index;
    for (int64_t call = 0; call < SAMPLES_A_STEP / w->block; call++)
        hand_loop(&by_hand, w->inputs[call % BATCHES].data, w->targets[0].data, w->block);
    return WEFT_OK;
}

static weft_status read_weight(const workload *w, const char *name, weft_tensor to) {
    return weft_read_variable(w->executor, weft_find(w->g, name), to);
}

static bool copy_weights(const workload *w, int64_t width) {
    const int64_t sums = weft_value_shape(weft_find(w->g, "rnn.bias_ih_l0")).dims[0];
    weft_tensor transposed = WEFT_TENSOR(by_hand.hidden_weight, sums, width);
    transposed.strides[0] = 1;
    transposed.strides[1] = sums;
    return !(read_weight(w, "rnn.weight_hh_l0", transposed) ||
             read_weight(w, "rnn.weight_ih_l0", WEFT_TENSOR(by_hand.input_weight, sums, 1)) ||
             read_weight(w, "rnn.bias_ih_l0", WEFT_TENSOR(by_hand.input_bias, sums)) ||
             read_weight(w, "rnn.bias_hh_l0", WEFT_TENSOR(by_hand.hidden_bias, sums)) ||
             read_weight(w, "head.weight", WEFT_TENSOR(by_hand.output_weight, 1, width)) ||
             read_weight(w, "head.bias", WEFT_TENSOR(&by_hand.output_bias, 1)));
}

/* Takes the plan's weights, and exits unless the two then end a step with the same output. */
static void set_up_by_hand(workload *w, hand_stream *loop, int64_t width) {
    hand_loop = loop;
    if (!w->plan || !copy_weights(w, width) || stream_step(w, 0))
        return;
    const float *last = (const float *)w->targets[0].data + w->block - 1, from_weft = *last;
    (void)hand_step(w, 0);
    if (!(fabsf(*last - from_weft) < 1e-5F)) {
        (void)fprintf(stderr, "the loop gives %g, but Weft gives %g\n", *last, from_weft);
        exit(1);
    }
    w->step = hand_step;
}

/* ---- Names ---- */

bool set_up_recurrent(workload *w, const char *name) {
    char task[8], kind[8];
    int length = 0;
    if (sscanf(name, "%7[a-z]-%7[a-z]-%n", task, kind, &length) != 2 || !length ||
        (strcmp(kind, "lstm") != 0 && strcmp(kind, "gru") != 0 && strcmp(kind, "custom") != 0))
        return false;
    char *end = NULL;
    const int64_t width = strtol(name + length, &end, 10);
    const int64_t block = *end == '-' ? strtol(end + 1, &end, 10) : 0;
    hand_stream *loop = strcmp(task, "hand") == 0 ? hand_stream_for(kind, width) : NULL;
    const bool trains = strcmp(task, "train") == 0 && block == 0;
    const bool streams =
        (loop || strcmp(task, "stream") == 0) && block > 0 && SAMPLES_A_STEP % block == 0;
    if (*end || width < 1 || !(trains || streams))
        return false;
    w->input = weft_input(w->g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, trains ? SEQUENCES : 1, 1));
    w->result = build_model(w->g, kind, width, w->input);
    if (trains)
        set_up_learning(w);
    else
        set_up_stream(w, block);
    if (loop)
        set_up_by_hand(w, loop, width);
    return true;
}

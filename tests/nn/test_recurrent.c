/* Recurrent layers against plain loops. tests/peers/layers.py compares them with PyTorch's. */
#include "nn/recurrence.h"
#include "support/fixtures.h"

enum { STEPS = 10, BATCH = 3, FEATURES = 2, WIDTH = 3, MOST_ROWS = 4 * WIDTH };

typedef struct problem {
    wf_cell_kind kind;
    const double *input_weight, *hidden_weight, *input_bias, *hidden_bias, *peepholes;
} problem;

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static void affine(const double *weight, const double *bias, const double *x, int count, int rows,
                   double *y) {
    for (int row = 0; row < rows; row++) {
        y[row] = bias[row];
        for (int i = 0; i < count; i++)
            y[row] += weight[row * count + i] * x[i];
    }
}

static void reference_step(const problem *p, const double *x, double *h, double *c) {
    const int rows = (int)wf_gate_count(p->kind) * WIDTH;
    double from_x[MOST_ROWS], from_h[MOST_ROWS], from_reset[MOST_ROWS], reset[WIDTH];
    double sum[MOST_ROWS] = {0};
    affine(p->input_weight, p->input_bias, x, FEATURES, rows, from_x);
    affine(p->hidden_weight, p->hidden_bias, h, WIDTH, rows, from_h);
    for (int row = 0; row < rows; row++)
        sum[row] = from_x[row] + from_h[row];
    for (int i = 0; i < WIDTH; i++)
        reset[i] = sigmoid(sum[i]) * h[i];
    affine(p->hidden_weight, p->hidden_bias, reset, WIDTH, rows, from_reset);
    for (int i = 0; i < WIDTH; i++) {
        const int second = WIDTH + i, third = 2 * WIDTH + i, fourth = 3 * WIDTH + i;
        if (p->kind == WF_LSTM_CELL) {
            c[i] = sigmoid(sum[second] + p->peepholes[second] * c[i]) * c[i] +
                   sigmoid(sum[i] + p->peepholes[i] * c[i]) * tanh(sum[third]);
            h[i] = sigmoid(sum[fourth] + p->peepholes[third] * c[i]) * tanh(c[i]);
        } else if (rows == WIDTH) {
            h[i] = p->kind == WF_TANH_CELL ? tanh(sum[i]) : fmax(sum[i], 0);
        } else {
            const double recalled =
                p->kind == WF_GRU_CELL ? sigmoid(sum[i]) * from_h[third] : from_reset[third];
            const double update = sigmoid(sum[second]);
            h[i] = (1 - update) * tanh(from_x[third] + recalled) + update * h[i];
        }
    }
}

static weft_value *random_constant(weft_graph *g, weft_shape shape, int seed, const double **data) {
    const weft_tensor tensor = test_random(WEFT_F64, shape, -1, 1, (uint64_t)seed);
    *data = tensor.data;
    return weft_constant(g, tensor);
}

/* Each kind of cell: forwards over whole sequences, and both ways over ragged ones. */
REPEATED_TEST(cells_follow_their_formulas, 3 * (WF_RELU_CELL + 1)) {
    const bool ragged = _i % 3 > 0;
    const int32_t lengths[BATCH] = {STEPS, ragged ? 4 : STEPS, ragged ? 0 : STEPS};
    problem p = {(wf_cell_kind)(_i / 3)};
    const int64_t rows = wf_gate_count(p.kind) * WIDTH;
    weft_graph *g = weft_graph_new();
    const wf_recurrence layer = {
        .kind = p.kind,
        .reverse = _i % 3 == 2,
        .input_weight = random_constant(g, WEFT_SHAPE(rows, FEATURES), 1, &p.input_weight),
        .hidden_weight = random_constant(g, WEFT_SHAPE(rows, WIDTH), 2, &p.hidden_weight),
        .input_bias = random_constant(g, WEFT_SHAPE(rows), 3, &p.input_bias),
        .hidden_bias = random_constant(g, WEFT_SHAPE(rows), 4, &p.hidden_bias),
        .peepholes = random_constant(g, WEFT_SHAPE(3 * (int64_t)WIDTH), 5, &p.peepholes),
        .lengths = ragged ? weft_constant(g, WEFT_TENSOR(lengths, BATCH)) : NULL};
    const double *x = NULL, *first = NULL;
    wf_recurrent_state state = {random_constant(g, WEFT_SHAPE(1, BATCH, WIDTH), 6, &first)};
    weft_value *y =
        wf_recur(g, &layer, random_constant(g, WEFT_SHAPE(STEPS, BATCH, FEATURES), 7, &x), &state);

    double outputs[STEPS][BATCH][WIDTH] = {0}, h[BATCH][WIDTH], c[BATCH][WIDTH] = {0};
    memcpy(h, first, sizeof h);
    for (int b = 0; b < BATCH; b++) {
        for (int i = 0; i < lengths[b]; i++) {
            const int t = layer.reverse ? lengths[b] - 1 - i : i;
            reference_step(&p, x + (ptrdiff_t)(t * BATCH + b) * FEATURES, h[b], c[b]);
            memcpy(outputs[t][b], h[b], sizeof h[b]);
        }
    }
    const weft_tensor *results = test_evaluate_all(
        g, WEFT_INFER, WEFT_VALUES(y, state.hidden, state.cell ? state.cell : y), NULL);
    ASSERT_CLOSE(results[0], WEFT_TENSOR(outputs[0][0], STEPS, BATCH, WIDTH), 1e-11);
    ASSERT_CLOSE(results[1], WEFT_TENSOR(h[0], 1, BATCH, WIDTH), 1e-11);
    if (p.kind == WF_LSTM_CELL)
        ASSERT_CLOSE(results[2], WEFT_TENSOR(c[0], 1, BATCH, WIDTH), 1e-11);
    weft_graph_free(g);
}

TEST(a_sequence_can_be_cut_and_carried_on) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 6, FEATURES)), *halves[2];
    weft_split(g, x, 1, 2, NULL, halves);
    weft_recurrent_options options = WEFT_RECURRENT_DEFAULTS;
    options.layers = 2;
    options.batch_first = 1;
    weft_sharing_begin(g);
    weft_value *whole = weft_nn_lstm(g, "rnn", x, WIDTH, NULL, NULL, &options), *hidden, *cell;
    halves[0] = weft_nn_lstm(g, "rnn", halves[0], WIDTH, &hidden, &cell, &options);
    options.initial_hidden = hidden;
    options.initial_cell = cell;
    halves[1] = weft_nn_lstm(g, "rnn", halves[1], WIDTH, NULL, NULL, &options);
    weft_value *joined = weft_concat(g, (weft_values){halves, 2}, 1);
    const weft_tensor *results =
        test_evaluate_all(g, WEFT_INFER, WEFT_VALUES(whole, joined),
                          FEEDS({x, test_random(WEFT_F32, WEFT_SHAPE(5, 6, FEATURES), -1, 1, 1)}));
    ASSERT_CLOSE(results[1], results[0], 1e-5);
    weft_graph_free(g);
}

TEST(lengths_outside_the_steps_count_as_the_nearer_end) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, test_random(WEFT_F32, WEFT_SHAPE(4, 2, 3), -1, 1, 1));
    weft_recurrent_options options = WEFT_RECURRENT_DEFAULTS;
    options.bidirectional = 1;
    options.lengths = weft_input(g, "lengths", WEFT_I32, WEFT_SHAPE(2));
    weft_value *y = weft_nn_lstm(g, "lstm", x, 2, NULL, NULL, &options);
    const weft_tensor outside = TENSOR_OF(WEFT_I32, WEFT_SHAPE(2), 9, -1);
    const weft_tensor ends = TENSOR_OF(WEFT_I32, WEFT_SHAPE(2), 4, 0);
    ASSERT_SAME_BITS(test_evaluate(g, y, FEEDS({options.lengths, outside})),
                     test_evaluate(g, y, FEEDS({options.lengths, ends})));
    weft_graph_free(g);
}

TEST(parameters_have_pytorchs_names) {
    weft_graph *g = weft_graph_new();
    weft_recurrent_options options = WEFT_RECURRENT_DEFAULTS;
    options.layers = 2;
    options.bidirectional = 1;
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(4, WEFT_ANY, FEATURES)), *hidden;
    ASSERT_BUILT(weft_nn_gru(g, "rnn", x, 5, &hidden, &options));
    ck_assert_uint_eq(weft_graph_variables(g).count, 16);
    const weft_shape weight = weft_value_shape(weft_find(g, "rnn.weight_ih_l1_reverse"));
    ck_assert(weight.dims[0] == 15 && weight.dims[1] == 10);
    ck_assert_int_eq(weft_value_shape(hidden).dims[0], 4);
    weft_graph_free(g);
}

REPEATED_TEST(mistakes_are_named, 4) {
    static const char *const messages[] = {
        "rnn (gru): takes [steps, batch, features] (or set batch_first)",
        "an initial state must have shape [1, 3, 5], not [3, 5]", "only an LSTM has a cell state",
        "the lengths must be i32 or i64, not f32"};
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(4, 3, _i ? 2 : WEFT_ANY));
    weft_value *wrong = weft_input(g, "wrong", WEFT_F32, WEFT_SHAPE(3, 5)), *hidden = x;
    weft_recurrent_options options = WEFT_RECURRENT_DEFAULTS;
    options.initial_hidden = _i == 1 ? wrong : NULL;
    options.initial_cell = _i == 2 ? wrong : NULL;
    options.lengths = _i == 3 ? wrong : NULL;
    ck_assert_ptr_null(weft_nn_gru(g, "rnn", x, 5, &hidden, &options));
    ck_assert_ptr_null(hidden);
    ASSERT_MESSAGE(messages[_i]);
    weft_graph_free(g);
}

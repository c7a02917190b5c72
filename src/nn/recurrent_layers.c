/* LSTM and GRU layers that own their parameters, under PyTorch's names. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include <weft/init.h>
#include <weft/layout.h>
#include <weft/nn.h>
#include <weft/random.h>
#include <weft/state.h>

#include "base/options.h"
#include "nn/layer.h"
#include "nn/recurrence.h"
#include "ops/state/state.h"

typedef struct network {
    wf_cell_kind kind;
    int64_t width, directions;
    weft_recurrent_options options;
    weft_value **hidden, **cell; /* per layer and direction: the initial states, then the final */
} network;

static weft_status check_state(const weft_value *state, const weft_shape *expected) {
    if (state && !wf_shapes_match(wf_shape_of(state), expected))
        return wf_fail(WEFT_ERROR_SHAPE, "an initial state must have shape %s, not %s",
                       WF_SHAPE_TEXT(expected), WF_SHAPE_TEXT(wf_shape_of(state)));
    return WEFT_OK;
}

static weft_status check_network(const network *n, const weft_shape *x) {
    const weft_recurrent_options *options = &n->options;
    WF_TRY(wf_check_reserved(options->reserved));
    if (x->rank != 3 || x->dims[2] < 1)
        return wf_fail(WEFT_ERROR_SHAPE, "takes %s with known, positive features, not %s",
                       options->batch_first ? "[batch, steps, features]"
                                            : "[steps, batch, features] (or set batch_first)",
                       WF_SHAPE_TEXT(x));
    if (n->width < 1 || n->width > INT32_MAX)
        return wf_fail(WEFT_ERROR_SHAPE, "cannot have a width of %" PRId64, n->width);
    if (options->layers < 1)
        return wf_fail(WEFT_ERROR_ARGUMENT, "cannot have %" PRId64 " layers", options->layers);
    if (options->layers > WF_MAX_RECURRENT_LAYERS)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "has at most %d layers, not %" PRId64,
                       WF_MAX_RECURRENT_LAYERS, options->layers);
    if (!(options->dropout >= 0 && options->dropout <= 1))
        return wf_fail(WEFT_ERROR_ARGUMENT, "the dropout probability must be from 0 to 1, not %g",
                       options->dropout);
    if (options->initial_cell && n->kind != WF_LSTM_CELL)
        return wf_fail(WEFT_ERROR_ARGUMENT, "only an LSTM has a cell state");
    if (options->stateful &&
        (options->bidirectional || options->initial_hidden || options->initial_cell))
        return wf_fail(WEFT_ERROR_ARGUMENT,
                       "a stateful layer cannot be bidirectional, or be given initial states");
    const weft_shape state =
        WEFT_SHAPE(options->layers * n->directions, x->dims[!options->batch_first], n->width);
    WF_TRY(check_state(options->initial_hidden, &state));
    return check_state(options->initial_cell, &state);
}

/* `index` is layer * directions + direction. A name is "weight_ih_l1_reverse", for example. */
static weft_value *parameter(weft_graph *g, const network *n, const char *stem, int64_t index,
                             weft_dtype dtype, weft_shape shape) {
    char name[64];
    (void)snprintf(name, sizeof name, "%s_l%" PRId64 "%s", stem, index / n->directions,
                   index % n->directions ? "_reverse" : "");
    const double bound = 1 / sqrt((double)n->width);
    return weft_parameter(g, name, dtype, shape, weft_init_uniform(-bound, bound));
}

static weft_value *one_direction(weft_graph *g, const network *n, int64_t index, weft_value *x) {
    const weft_dtype dtype = x ? wf_master_dtype(x) : WEFT_NO_DTYPE;
    const int64_t rows = wf_gate_count(n->kind) * n->width, features = weft_value_shape(x).dims[2];
    wf_recurrence layer = {n->kind, index % n->directions != 0, .lengths = n->options.lengths};
    layer.input_weight = parameter(g, n, "weight_ih", index, dtype, WEFT_SHAPE(rows, features));
    layer.hidden_weight = parameter(g, n, "weight_hh", index, dtype, WEFT_SHAPE(rows, n->width));
    if (n->options.bias) {
        layer.input_bias = parameter(g, n, "bias_ih", index, dtype, WEFT_SHAPE(rows));
        layer.hidden_bias = parameter(g, n, "bias_hh", index, dtype, WEFT_SHAPE(rows));
    }
    wf_recurrent_state state = {n->hidden[index], n->cell[index]};
    weft_value *y = wf_recur(g, &layer, x, &state);
    n->hidden[index] = state.hidden;
    n->cell[index] = state.cell;
    return y;
}

static weft_value *all_layers(weft_graph *g, const network *n, weft_value *x) {
    if (n->options.batch_first)
        x = weft_transpose(g, x, 0, 1);
    for (int64_t layer = 0; layer < n->options.layers; layer++) {
        if (layer > 0 && n->options.dropout > 0)
            x = weft_dropout(g, x, n->options.dropout);
        weft_value *forward = one_direction(g, n, layer * n->directions, x);
        x = n->directions == 1
                ? forward
                : weft_concat(g, WEFT_VALUES(forward, one_direction(g, n, 2 * layer + 1, x)), -1);
    }
    return n->options.batch_first ? weft_transpose(g, x, 0, 1) : x;
}

/* State of the plan's, in the shape of an initial state. */
static weft_value *carried(weft_graph *g, const network *n, const char *name, weft_value *x) {
    weft_value *batch_second = n->options.batch_first ? weft_transpose(g, x, 0, 1) : x;
    return weft_state(g, wf_state_name(g, name), wf_master_dtype(x),
                      WEFT_SHAPE(n->options.layers, WEFT_ANY, n->width), batch_second);
}

static weft_value *build(weft_graph *g, const char *name, wf_cell_kind kind, weft_value *x,
                         int64_t width, const weft_recurrent_options *given,
                         wf_recurrent_state *last) {
    if (weft_scope_begin(g, name) || !wf_graph_accepts(g, x, "x of a recurrent layer"))
        return NULL;
    network n = {kind, width, .options = WEFT_RECURRENT_DEFAULTS};
    const weft_status read = WF_READ_OPTIONS(&n.options, given);
    n.directions = n.options.bidirectional ? 2 : 1;
    if (read || check_network(&n, wf_shape_of(x)))
        return wf_layer_failed(g, kind == WF_LSTM_CELL ? "lstm" : "gru");

    const size_t count = (size_t)(n.options.layers * n.directions);
    n.hidden = wf_region_allocate(&g->region, 2 * count, sizeof(weft_value *));
    if (!n.hidden)
        return wf_graph_failed(g);
    n.cell = n.hidden + count;
    if (n.options.stateful) {
        n.options.initial_hidden = carried(g, &n, "hidden", x);
        n.options.initial_cell = kind == WF_LSTM_CELL ? carried(g, &n, "cell", x) : NULL;
    }
    if (n.options.initial_hidden)
        weft_split(g, n.options.initial_hidden, 0, count, NULL, n.hidden);
    if (n.options.initial_cell)
        weft_split(g, n.options.initial_cell, 0, count, NULL, n.cell);
    weft_value *y = all_layers(g, &n, x);
    weft_value *hidden = weft_concat(g, (weft_values){n.hidden, count}, 0);
    weft_value *cell = n.cell[0] ? weft_concat(g, (weft_values){n.cell, count}, 0) : NULL;
    if (n.options.stateful)
        weft_state_next(g, n.options.initial_hidden, hidden);
    if (n.options.stateful && cell)
        weft_state_next(g, n.options.initial_cell, cell);
    if (weft_scope_end(g))
        return NULL;
    *last = (wf_recurrent_state){hidden, cell};
    return y;
}

weft_value *weft_nn_lstm(weft_graph *graph, const char *name, weft_value *x, int64_t width,
                         weft_value **hidden, weft_value **cell,
                         const weft_recurrent_options *options) {
    wf_recurrent_state last = {0};
    weft_value *y = build(graph, name, WF_LSTM_CELL, x, width, options, &last);
    if (hidden)
        *hidden = last.hidden;
    if (cell)
        *cell = last.cell;
    return y;
}

weft_value *weft_nn_gru(weft_graph *graph, const char *name, weft_value *x, int64_t width,
                        weft_value **hidden, const weft_recurrent_options *options) {
    wf_recurrent_state last = {0};
    weft_value *y = build(graph, name, WF_GRU_CELL, x, width, options, &last);
    if (hidden)
        *hidden = last.hidden;
    return y;
}

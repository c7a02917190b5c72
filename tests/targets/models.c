#include "models.h"

#include <stdio.h>
#include <string.h>

#include "common/small_gpt.h"
#include "networks.h"

static weft_value *tiny(weft_graph *g, weft_value *x) {
    return mlp_of_width(g, x, 64);
}

static weft_value *mlp(weft_graph *g, weft_value *x) {
    return mlp_of_width(g, x, 256);
}

static weft_value *cnn(weft_graph *g, weft_value *x) {
    return cnn_of_width(g, x, 16);
}

static weft_value *gpt(weft_graph *g, weft_value *tokens) {
    return weft_flatten(g, small_gpt(g, tokens, VOCABULARY), 0, 1);
}

static weft_value *lstm(weft_graph *g, weft_value *x) {
    weft_recurrent_options options = WEFT_RECURRENT_DEFAULTS;
    options.stateful = options.batch_first = 1;
    return weft_nn_linear(g, "head", weft_nn_lstm(g, "rnn", x, 32, NULL, NULL, &options), 1, NULL);
}

/* export_model.py wrote the file. Its input is called "x", and so is the graph's. */
static weft_value *imported(weft_graph *g, weft_value *x) {
    (void)x;
    const weft_model *file = weft_import_onnx(g, IMPORTED_MODEL, NULL);
    return file ? file->outputs.items[0] : NULL;
}

/* "Same" padding, BatchNorm and ReLU. */
static weft_value *conv_layer(weft_graph *g, const char *name, weft_value *x, weft_shape kernel,
                              int64_t stride, int64_t groups) {
    weft_conv_options conv = WEFT_CONV_DEFAULTS;
    conv.padding_rule = WEFT_PADDING_SAME;
    conv.stride[0] = conv.stride[1] = stride;
    conv.groups = groups;
    weft_scope_begin(g, name);
    x = weft_nn_batch_norm(g, "norm", weft_nn_conv(g, "conv", x, 64, kernel, &conv), NULL);
    weft_scope_end(g);
    return weft_relu(g, x);
}

/* The small depthwise-separable network for keyword spotting, DS-CNN-S: 23,756 parameters. */
static weft_value *keywords(weft_graph *g, weft_value *x) {
    x = conv_layer(g, "first", x, WEFT_SHAPE(10, 4), 2, 1);
    for (int block = 0; block < 4; block++) {
        char name[32];
        (void)snprintf(name, sizeof name, "block%d", block);
        weft_scope_begin(g, name);
        x = conv_layer(g, "depthwise", x, WEFT_SHAPE(3, 3), 1, 64);
        x = conv_layer(g, "pointwise", x, WEFT_SHAPE(1, 1), 1, 1);
        weft_scope_end(g);
    }
    return weft_nn_linear(g, "head", weft_flatten(g, weft_global_avg_pool(g, x, NULL), 1, -1), 12,
                          NULL);
}

static weft_value *tanh_network(weft_graph *g, weft_value *x) {
    x = weft_tanh(g, weft_nn_linear(g, "fc1", x, 16, NULL));
    x = weft_tanh(g, weft_nn_linear(g, "fc2", x, 16, NULL));
    return weft_nn_linear(g, "head", x, 6, NULL);
}

static weft_value *jacobian(weft_graph *g, weft_value *x) {
    return weft_jacobian(g, tanh_network(g, x), x);
}

/* The Hessian of the network's squared length, for each row of x. */
static weft_value *vmapped(weft_graph *g, weft_value *x) {
    weft_value *row = weft_select(g, x, 0, 0), *each = NULL;
    weft_value *energy = weft_sum(g, weft_square(g, tanh_network(g, row)), NULL);
    weft_vmap(g, WEFT_VALUES(weft_hessian(g, energy, row)), WEFT_VALUES(row), WEFT_VALUES(x), &each,
              NULL);
    return each;
}

/* Solves (F F' + I) y = x by Cholesky's factor, where a layer makes F from x. */
static weft_value *cholesky(weft_graph *g, weft_value *x) {
    static const float identity[4][4] = {{1}, {0, 1}, {0, 0, 1}, {0, 0, 0, 1}};
    weft_value *f = weft_nn_linear(g, "fc", x, 6, NULL);
    weft_value *gram = weft_matmul(g, f, weft_transpose(g, f, -1, -2));
    weft_value *lower =
        weft_cholesky(g, weft_add(g, gram, weft_constant(g, WEFT_TENSOR(identity[0], 4, 4))));
    weft_value *halfway = weft_solve_triangular(g, lower, x, WEFT_LOWER_TRIANGLE);
    return weft_solve_triangular(g, weft_transpose(g, lower, -1, -2), halfway, WEFT_UPPER_TRIANGLE);
}

/* The first three have the benchmark's batches, and gpt a smaller one. */
static const model models[] = {
    {"tiny", tiny, {2, {32, 32}}, WEFT_F32, 1, ADAMW},
    {"mlp", mlp, {2, {128, 784}}, WEFT_F32, 1, ADAMW},
    {"cnn", cnn, {4, {64, 1, 28, 28}}, WEFT_F32, 1, ADAMW},
    {"gpt", gpt, {2, {2, 16}}, WEFT_I64, 1, ADAMW},
    {"lstm", lstm, {3, {1, 16, 1}}, WEFT_F32, 0, ADAMW},
    {"imported", imported, {3, {4, 3, 12}}, WEFT_F32, 1, ADAMW},
    {"keywords", keywords, {4, {1, 1, 49, 10}}, WEFT_F32, 1, SGD_IN_LITTLE_MEMORY},
    {"jacobian", jacobian, {1, {12}}, WEFT_F32, 0, ADAMW},
    {"vmap", vmapped, {2, {5, 3}}, WEFT_F32, 0, ADAMW},
    {"cholesky", cholesky, {3, {3, 4, 5}}, WEFT_F32, 0, ADAMW},
    {"lbfgs", tanh_network, {2, {32, 3}}, WEFT_F64, 0, LBFGS}};

const model *find_model(const char *name) {
    for (size_t i = 0; i < sizeof models / sizeof *models; i++)
        if (strcmp(models[i].name, name) == 0)
            return &models[i];
    return NULL;
}

/* The benchmark's classifiers of ten classes. Tests train narrow ones on each device. */
#ifndef BENCH_NETWORKS_H
#define BENCH_NETWORKS_H

#include <weft/weft.h>

static inline weft_value *mlp_of_width(weft_graph *g, weft_value *x, int64_t width) {
    x = weft_nn_linear(g, "fc1", x, width, NULL);
    x = weft_gelu(g, weft_nn_layer_norm(g, "norm1", x, NULL));
    x = weft_nn_linear(g, "fc2", x, width, NULL);
    x = weft_gelu(g, weft_nn_layer_norm(g, "norm2", x, NULL));
    return weft_nn_linear(g, "head", x, 10, NULL);
}

static inline weft_value *cnn_of_width(weft_graph *g, weft_value *x, int64_t channels) {
    weft_conv_options conv = WEFT_CONV_DEFAULTS;
    conv.padding[0] = conv.padding[1] = 1;
    conv.bias = 0;
    for (int stage = 0; stage < 2; stage++) {
        weft_scope_begin(g, stage ? "stage2" : "stage1");
        x = weft_nn_conv(g, "conv", x, channels << stage, WEFT_SHAPE(3, 3), &conv);
        x = weft_relu(g, weft_nn_batch_norm(g, "norm", x, NULL));
        x = weft_max_pool(g, x, WEFT_SHAPE(2, 2), NULL);
        weft_scope_end(g);
    }
    return weft_nn_linear(g, "head", weft_flatten(g, x, 1, -1), 10, NULL);
}

#endif

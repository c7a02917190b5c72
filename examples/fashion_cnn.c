/* A convolutional network with BatchNorm on Fashion-MNIST. It trains on each batch's statistics and
 * is tested on the running ones. common/fashion.c has the training loop. */
#include "common/fashion.h"

static weft_value *stage(weft_graph *g, weft_communicator *ranks, const char *name, weft_value *x,
                         int64_t channels) {
    weft_conv_options conv = WEFT_CONV_DEFAULTS;
    conv.padding[0] = conv.padding[1] = 1;
    conv.bias = 0; /* the norm would cancel it */
    weft_scope_begin(g, name);
    x = weft_nn_conv(g, "conv", x, channels, WEFT_SHAPE(3, 3), &conv);
    x = weft_relu(g,
                  weft_nn_sync_batch_norm(g, ranks, "norm", x, NULL)); /* alone, it is BatchNorm */
    x = weft_max_pool(g, x, WEFT_SHAPE(2, 2), NULL);
    weft_scope_end(g);
    return x;
}

static weft_value *cnn(weft_graph *g, weft_communicator *ranks, weft_value *images) {
    weft_value *features = stage(g, ranks, "stage2", stage(g, ranks, "stage1", images, 16), 32);
    return weft_nn_linear(g, "head", weft_flatten(g, features, 1, -1), FASHION_CLASSES, NULL);
}

int main(int argc, char **argv) {
    const fashion_recipe recipe = {.summary = "Trains a BatchNorm convnet on Fashion-MNIST.",
                                   .model_path = "fashion_cnn.safetensors",
                                   .images = WEFT_SHAPE(WEFT_ANY, 1, 28, 28),
                                   .batch_size = 64,
                                   .epochs = 3,
                                   .logits = cnn};
    return fashion_main(argc, argv, recipe);
}

/* A LayerNorm network on Fashion-MNIST. common/fashion.c has the training loop. */
#include "common/fashion.h"

static weft_value *mlp(weft_graph *g, weft_communicator *ranks, weft_value *pixels) {
    (void)ranks; /* LayerNorm needs no other sample */
    weft_value *h = weft_nn_linear(g, "fc1", pixels, 256, NULL);
    h = weft_gelu(g, weft_nn_layer_norm(g, "norm1", h, NULL));
    h = weft_nn_linear(g, "fc2", h, 256, NULL);
    h = weft_gelu(g, weft_nn_layer_norm(g, "norm2", h, NULL));
    return weft_nn_linear(g, "head", h, FASHION_CLASSES, NULL);
}

int main(int argc, char **argv) {
    const fashion_recipe recipe = {.summary = "Trains a LayerNorm network on Fashion-MNIST.",
                                   .model_path = "fashion_mlp.safetensors",
                                   .images = WEFT_SHAPE(WEFT_ANY, 784),
                                   .batch_size = 128,
                                   .epochs = 5,
                                   .logits = mlp};
    return fashion_main(argc, argv, recipe);
}

/* Layers: builders that own parameters, with PyTorch's names, layouts and initialisers. A layer
 * called NAME creates NAME.weight and so on, so each needs a name of its own. Norm and convolution
 * layers are in weft/norm.h and weft/conv.h. */
#ifndef WEFT_NN_H
#define WEFT_NN_H

#include <weft/graph.h>

typedef struct weft_linear_options {
    size_t size;
    /* NULL: uniform within 1 / sqrt(inputs). */
    const weft_initializer *weight_initializer, *bias_initializer;
    int32_t bias;     /* 0 leaves it out */
    int32_t reserved; /* zero */
} weft_linear_options;

#define WEFT_LINEAR_DEFAULTS                                                                       \
    { sizeof(weft_linear_options), NULL, NULL, 1, 0 }

/* Maps the last axis of x, whose length must be known, to `outputs` features. Owns NAME.weight,
 * [outputs, inputs], and NAME.bias, of x's type. */
WEFT_API weft_value *weft_nn_linear(weft_graph *graph, const char *name, weft_value *x,
                                    int64_t outputs, const weft_linear_options *options);

#endif

#include "small_gpt.h"

#include <math.h>
#include <stdio.h>

weft_value *small_gpt(weft_graph *g, weft_value *tokens, int64_t vocabulary) {
    const gpt_size size = {.blocks = 4, .heads = 4, .width = 128, .context = SMALL_GPT_CONTEXT};
    return gpt_of_size(g, tokens, vocabulary, size);
}

weft_value *gpt_of_size(weft_graph *g, weft_value *tokens, int64_t vocabulary, gpt_size size) {
    const weft_initializer usual = weft_init_normal(0, 0.02);
    /* The residual stream sums two projections a block, so these start smaller. */
    const weft_initializer residual = weft_init_normal(0, 0.02 / sqrt(2 * size.blocks));

    weft_embedding_options embedding = WEFT_EMBEDDING_DEFAULTS;
    embedding.weight_initializer = &usual;
    weft_value *x = weft_nn_embedding(g, "tokens", tokens, vocabulary, size.width, &embedding);
    weft_value *places = weft_positions(g, tokens, 1, WEFT_I64);
    x = weft_add(g, x,
                 weft_nn_embedding(g, "positions", places, size.context, size.width, &embedding));

    weft_transformer_options block = WEFT_TRANSFORMER_DEFAULTS;
    block.causal = block.norm_first = 1;
    block.bias = 0;
    block.dropout = 0;
    block.activation = weft_gelu;
    block.input_initializer = &usual;
    block.output_initializer = &residual;
    for (int i = 0; i < size.blocks; i++) {
        char name[32];
        (void)snprintf(name, sizeof name, "blocks.%d", i);
        x = weft_nn_transformer_block(g, name, x, size.heads, 4 * (int64_t)size.width, &block);
    }

    weft_norm_options norm = WEFT_NORM_DEFAULTS;
    norm.bias = 0;
    x = weft_nn_layer_norm(g, "norm", x, &norm);
    return weft_linear(g, x, weft_find(g, "tokens.weight"), NULL);
}

#include "gpt2_model.h"

#include <stdio.h>

/* A linear layer, but GPT-2 stores its weight as [inputs, outputs]. */
static weft_value *project(weft_graph *g, const char *name, weft_value *x, int64_t outputs) {
    const weft_shape shape = WEFT_SHAPE(weft_value_shape(x).dims[2], outputs);
    weft_scope_begin(g, name);
    weft_value *weight = weft_parameter(g, "weight", WEFT_F32, shape, weft_init_normal(0, 0.02));
    weft_value *bias = weft_parameter(g, "bias", WEFT_F32, WEFT_SHAPE(outputs), weft_init_fill(0));
    x = weft_linear(g, x, weft_transpose(g, weight, 0, 1), bias);
    weft_scope_end(g);
    return x;
}

static weft_value *normalize(weft_graph *g, const gpt2_config *c, const char *name, weft_value *x) {
    weft_norm_options options = WEFT_NORM_DEFAULTS;
    options.epsilon = c->epsilon;
    return weft_nn_layer_norm(g, name, x, &options);
}

static weft_value *attend(weft_graph *g, const gpt2_config *c, weft_value *x,
                          weft_value *position) {
    enum { QUERY, KEY, VALUE, PARTS };
    weft_value *parts[PARTS];
    weft_split(g, project(g, "attn.c_attn", x, PARTS * c->width), -1, PARTS, NULL, parts);
    for (int i = 0; i < PARTS; i++) {
        parts[i] = weft_unflatten(g, parts[i], -1, WEFT_SHAPE(c->heads, WEFT_ANY));
        /* With heads first, each head's part of the cache is one stretch of memory. */
        parts[i] = weft_transpose(g, parts[i], 1, 2);
        if (position && i != QUERY)
            parts[i] = weft_kv_cache(g, parts[i], 2, c->cache_capacity, position);
    }
    weft_attention_options options = WEFT_ATTENTION_DEFAULTS;
    options.causal = 1;
    options.dropout = c->dropout;
    options.position = position;
    x = weft_attention(g, parts[QUERY], parts[KEY], parts[VALUE], NULL, &options);
    return project(g, "attn.c_proj", weft_flatten(g, weft_transpose(g, x, 1, 2), 2, 3), c->width);
}

static weft_value *block(weft_graph *g, const gpt2_config *c, weft_value *x, weft_value *position) {
    weft_value *y = attend(g, c, normalize(g, c, "ln_1", x), position);
    x = weft_add(g, x, weft_dropout(g, y, c->dropout));
    y = weft_gelu_tanh(g, project(g, "mlp.c_fc", normalize(g, c, "ln_2", x), c->hidden));
    y = project(g, "mlp.c_proj", y, c->width);
    return weft_add(g, x, weft_dropout(g, y, c->dropout));
}

weft_value *gpt2_features(weft_graph *g, const gpt2_config *c, weft_value *tokens,
                          weft_value *position) {
    weft_sharing_begin(g);
    weft_value *places = weft_positions(g, tokens, 1, WEFT_I64);
    if (position)
        places = weft_add(g, places, position);
    weft_value *x = weft_nn_embedding(g, "wte", tokens, c->vocabulary, c->width, NULL);
    x = weft_add(g, x, weft_nn_embedding(g, "wpe", places, c->context, c->width, NULL));
    x = weft_dropout(g, x, c->dropout);
    for (int i = 0; i < c->blocks && x; i++) {
        char name[32];
        (void)snprintf(name, sizeof name, "h.%d", i);
        weft_scope_begin(g, name);
        x = block(g, c, x, position);
        weft_scope_end(g);
    }
    x = normalize(g, c, "ln_f", x);
    weft_sharing_end(g);
    return x;
}

weft_value *gpt2_logits(weft_graph *g, weft_value *features) {
    return weft_linear(g, features, weft_find(g, "wte.weight"), NULL);
}

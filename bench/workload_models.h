/* The models of the training workloads, from an input to logits. */
#ifndef BENCH_WORKLOAD_MODELS_H
#define BENCH_WORKLOAD_MODELS_H

#include "common/small_gpt.h"
#include "networks.h"

enum { GPT_VOCABULARY = 65 };

static inline weft_value *tiny(weft_graph *g, weft_value *x) {
    return mlp_of_width(g, x, 64);
}

static inline weft_value *mlp(weft_graph *g, weft_value *x) {
    return mlp_of_width(g, x, 256);
}

static inline weft_value *cnn(weft_graph *g, weft_value *x) {
    return cnn_of_width(g, x, 16);
}

static inline weft_value *gpt(weft_graph *g, weft_value *tokens) {
    return weft_flatten(g, small_gpt(g, tokens, GPT_VOCABULARY), 0, 1);
}

#endif

/* GPT-2, with the parameter names and layouts of its Hugging Face checkpoints. */
#ifndef EXAMPLES_GPT2_MODEL_H
#define EXAMPLES_GPT2_MODEL_H

#include <weft/weft.h>

typedef struct gpt2_config {
    int64_t vocabulary, context, width, hidden, heads, blocks;
    double epsilon;
    double dropout; /* in training */
    int64_t cache_capacity;
} gpt2_config;

/* From tokens [batch, sequence] to features [batch, sequence, width]. With a `position`, that of
 * the first token, earlier tokens come from a key-value cache. It may be called several times on
 * one graph: the calls share their parameters. */
weft_value *gpt2_features(weft_graph *g, const gpt2_config *config, weft_value *tokens,
                          weft_value *position);

/* From features to logits over the vocabulary. */
weft_value *gpt2_logits(weft_graph *g, weft_value *features);

#endif

/* The model of char_gpt and of the gpt benchmark: four pre-norm blocks of width 128 with four
 * heads, a head that is tied to the token embedding, and no biases. */
#ifndef EXAMPLES_SMALL_GPT_H
#define EXAMPLES_SMALL_GPT_H

#include <weft/weft.h>

enum { SMALL_GPT_CONTEXT = 64 };

/* From tokens [batch, sequence] to logits [batch, sequence, vocabulary]. */
weft_value *small_gpt(weft_graph *g, weft_value *tokens, int64_t vocabulary);

typedef struct gpt_size {
    int blocks, heads, width, context;
} gpt_size;

/* The same model at another size. */
weft_value *gpt_of_size(weft_graph *g, weft_value *tokens, int64_t vocabulary, gpt_size size);

#endif

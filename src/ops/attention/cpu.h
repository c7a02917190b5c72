/* Scaled dot-product attention of f32, f16 or bf16, a block of scores at a time, and rotary
 * embeddings. */
#ifndef WF_OPS_ATTENTION_CPU_H
#define WF_OPS_ATTENTION_CPU_H

#include <weft/tensor.h>

#include "base/random_words.h"
#include "cpu/cpu.h"
#include "ops/attention/attention.h"

/* A block of results must fit in the scratch. */
enum { WF_MAX_VALUE_WIDTH = 960 };

/* Tensors are [..., sequence, heads, width], with any strides. */
typedef struct wf_attention {
    const weft_tensor *query, *key, *value;
    const weft_tensor *mask; /* NULL, or broadcasts to [..., heads, queries, keys] */
    const weft_tensor *result;
    /* [..., heads, queries, 2]: each row's largest score, and the reciprocal of the sum of its
     * exponentials. A single logarithm would lose the sum beside a huge mask. */
    float *statistics;
    float scale;
    bool causal, drops;
    int64_t position;        /* of the first query among the keys */
    int64_t filled;          /* keys from here on are not read */
    wf_dropout_mask dropout; /* if `drops`; counts through [..., heads, queries, keys] */
} wf_attention;

/* Computes the formula of attention.h. Fills `result`, which is dense, and `statistics` unless that
 * is NULL.
 *
 * Requires f32, f16 or bf16, values no wider than WF_MAX_VALUE_WIDTH, a number of query heads that
 * is a multiple of the keys', and `filled` within the keys. */
void wf_attend(const wf_cpu *cpu, const wf_attention *attention);

/* Each gradient is dense f32, or NULL. The mask's is [..., heads, queries, keys]. */
typedef struct wf_attention_gradients {
    const weft_tensor *upstream;
    const weft_tensor *query, *key, *value, *mask;
} wf_attention_gradients;

/* With p = softmax(scores), and `kept` as dropout's factor for each score:
 *
 *     d_value  = (p * kept)' upstream
 *     d_scores = p * (kept * (upstream value') - each row's upstream . result), which is d_mask
 *     d_query  = scale * d_scores key
 *     d_key    = scale * d_scores' query
 *
 * Requires what wf_attend() does, and the result and the statistics that it gave. */
void wf_attend_backward(const wf_cpu *cpu, const wf_attention *attention,
                        const wf_attention_gradients *gradients);

/* x has dense rows, and y is dense. The tables have `pairs` floats for each place in the sequence.
 */
typedef struct wf_rotation {
    const weft_tensor *x, *y;
    const float *cosines, *sines;
    int64_t pairs;
    bool interleaved;
} wf_rotation;

/* Turns each pair (a, b) of a row into (a * cos - b * sin, b * cos + a * sin). Pair i is elements
 * 2i and 2i + 1 if interleaved, and otherwise i and pairs + i. The rest of the row is copied.
 *
 * Requires f32, f16 or bf16 of [..., sequence, heads, width], with 2 * pairs at most the width. */
void wf_rotate_pairs(const wf_cpu *cpu, const wf_rotation *rotation);

#endif

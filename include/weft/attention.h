/* Attention and rotary position embeddings, on floats. These are builders: see weft/graph.h. */
#ifndef WEFT_ATTENTION_H
#define WEFT_ATTENTION_H

#include <weft/graph.h>

typedef enum weft_head_layout {
    WEFT_HEADS_FIRST = 0,   /* [..., heads, sequence, width], or just [sequence, width] */
    WEFT_SEQUENCE_FIRST = 1 /* [..., sequence, heads, width] */
} weft_head_layout;

typedef struct weft_attention_options {
    size_t size;
    weft_head_layout layout; /* of the queries, keys, values and result */
    int32_t causal;          /* non-zero: query i sees only keys 0 to position + i */
    double scale;            /* of the scores; 0 means 1 / sqrt(width) */
    double dropout;          /* the probability of dropping a weight, in WEFT_TRAIN alone */
    /* NULL, or an i32 or i64 with one element: how many keys come before the first query's own.
     * The keys and values are then a cache that is filled up to the last query, and the rest is
     * never read. A position that puts a query outside the cache fails the run with
     * WEFT_ERROR_DATA. */
    weft_value *position;
} weft_attention_options;

#define WEFT_ATTENTION_DEFAULTS                                                                    \
    { sizeof(weft_attention_options), WEFT_HEADS_FIRST, 0, 0.0, 0.0, NULL }

/* softmax(scale * query key' + mask) value, in memory that grows linearly with the sequences.
 *
 * The three have one type and the same leading axes, and may be strided views. Keys have the
 * queries' width; the result has the values'. Keys and values may have fewer heads than the
 * queries: each then serves an equal group of neighbouring query heads.
 *
 * `mask` is NULL, or broadcasts to [..., heads, queries, keys] in either layout. A bool one is true
 * where a query may see a key. One of the queries' type or of f32 is added to the scores, and has
 * a gradient. It combines with `causal`. A query that sees no key gives zeros. What false,
 * -infinity or `causal` hides from a query may hold anything, NaN included.
 *
 * Fails for shapes or types that do not fit, a scale that is not finite, or a dropout probability
 * outside [0, 1]. */
WEFT_API weft_value *weft_attention(weft_graph *graph, weft_value *query, weft_value *key,
                                    weft_value *value, weft_value *mask,
                                    const weft_attention_options *options);

typedef struct weft_rotary_options {
    size_t size;
    weft_head_layout layout;
    int32_t interleaved; /* non-zero: pair i is elements 2i and 2i + 1; else i and i + pairs */
    int64_t pairs;       /* how many turn; elements after them pass through. 0: half the width */
    double base;         /* pair i turns by base^(-i / pairs) radians a position */
    const double *frequencies; /* NULL, or those radians for each pair, in place of `base` */
    weft_value *position;      /* NULL, or the first row's: an i32 or i64 with one element */
} weft_rotary_options;

#define WEFT_ROTARY_DEFAULTS                                                                       \
    { sizeof(weft_rotary_options), WEFT_HEADS_FIRST, 0, 0, 10000.0, NULL, NULL }

/* Turns pairs (a, b) of each row of x into (a cos t - b sin t, a sin t + b cos t), where t is the
 * row's position times the pair's frequency, computed in f64. Fails if the pairs do not fit the
 * width, if `pairs` is 0 and the width is odd or WEFT_ANY, or if `base` is not positive. */
WEFT_API weft_value *weft_rotary(weft_graph *graph, weft_value *x,
                                 const weft_rotary_options *options);

#endif

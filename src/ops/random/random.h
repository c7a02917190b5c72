/* Dropout and random values. A number is a function of a key and of its element's index alone, so
 * threads and devices draw the same ones, and a backward op can draw a mask again. The key comes
 * from the graph's random state, which changes with each run, and from the node's stream, a number
 * that no other node has.
 *
 * random.c has the ops and their builders, and cpu.c and simd.c the CPU's kernels.
 * base/random_words.h is the generator.
 *
 * Any op that draws numbers:
 * - takes wf_random_state() as an input, and wf_new_random_stream() as an attribute, and passes
 *   both on to its backward op;
 * - calls wf_advance_random_state() from `specialize` if it is going to draw;
 * - has its kernel make a key with wf_stream_key(). */
#ifndef WF_OPS_RANDOM_RANDOM_H
#define WF_OPS_RANDOM_RANDOM_H

#include <weft/op.h>

#include "base/random_words.h"

/* The inputs of "dropout" and "random". The second gives "random" only its type and shape. */
enum { WF_RANDOM_STATE, WF_RANDOM_X };

typedef struct wf_dropout_attributes {
    int64_t stream;
    double probability;
} wf_dropout_attributes;

typedef struct wf_random_attributes {
    int64_t stream;
    int64_t distribution; /* WEFT_INIT_UNIFORM or WEFT_INIT_NORMAL */
    double offset, scale; /* of the standard distribution */
    double largest;       /* keeps rounding from reaching a uniform range's upper end */
} wf_random_attributes;

/* The graph's i64 scalar, created on first use. A builder. */
weft_value *wf_random_state(weft_graph *graph);

/* A number that no node built so far has as its stream. */
int64_t wf_new_random_stream(const weft_graph *graph);

/* Has each successful run of the plan advance `state`, once, however many nodes ask. */
weft_status wf_advance_random_state(weft_rewrite_context *context, weft_value *state);

/* weft_dropout() on a given stream, for gradients and decompositions. An element's index is its
 * row-major position in x. */
weft_value *wf_dropout_on_stream(weft_graph *graph, weft_value *state, weft_value *x,
                                 const wf_dropout_attributes *attributes);

extern const weft_op wf_dropout_op;

#endif

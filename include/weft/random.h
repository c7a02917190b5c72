/* Dropout and random values. These are builders: see weft/graph.h.
 *
 * Each number depends only on the executor's seed, the node, the element, and how many runs have
 * drawn numbers before. That count is in the graph's variable "random_state", which checkpoints
 * hold. A plan that draws numbers advances it, and so is a writer: see weft/executor.h.
 *
 * An op's `decompose` and `specialize` cannot call these, because they run more than once and the
 * draws would differ. Give such an op its random values as an input. */
#ifndef WEFT_RANDOM_H
#define WEFT_RANDOM_H

#include <weft/graph.h>

/* In WEFT_TRAIN, zeroes each element of the float x with a probability from 0 to 1, and divides the
 * others by 1 - probability. In other modes it is x, at no cost. */
WEFT_API weft_value *weft_dropout(weft_graph *graph, weft_value *x, double probability);

/* Floats that are new on each run, in every mode. Every dimension must be known. Uniform values lie
 * in [low, high). */
WEFT_API weft_value *weft_random_uniform(weft_graph *graph, weft_dtype dtype, weft_shape shape,
                                         double low, double high);
WEFT_API weft_value *weft_random_normal(weft_graph *graph, weft_dtype dtype, weft_shape shape,
                                        double mean, double deviation);

/* The same in the type and shape of `like`, whose elements are never computed for this. */
WEFT_API weft_value *weft_random_uniform_like(weft_graph *graph, weft_value *like, double low,
                                              double high);
WEFT_API weft_value *weft_random_normal_like(weft_graph *graph, weft_value *like, double mean,
                                             double deviation);

/* For each row along the last axis, a class drawn with the probabilities softmax(logits), as i64.
 * A class whose logit is -inf is never drawn. A row that has a NaN or +inf, or only -inf, fails the
 * run with WEFT_ERROR_DATA, and a message that gives its position and the index -1. */
WEFT_API weft_value *weft_random_categorical(weft_graph *graph, weft_value *logits);

#endif

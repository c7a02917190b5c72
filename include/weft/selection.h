/* Ops that pick by value, so that the data decides how long a result is. These are builders: see
 * weft/graph.h.
 *
 * That length is WEFT_ANY in the graph. A run computes it first, and then compiles the rest of the
 * plan for it, so prefer weft_where() or weft_topk() where a fixed shape will do. A negative axis
 * counts from the end. */
#ifndef WEFT_SELECTION_H
#define WEFT_SELECTION_H

#include <weft/graph.h>

/* The vector 0, 1, ... that ends before the scalar `stop`, in its type. This makes an axis of a
 * length that the graph computes. Give other values that length with weft_index_select(), or by
 * broadcasting. No gradient flows to `stop`. */
WEFT_API weft_value *weft_arange_to(weft_graph *graph, weft_value *stop);

/* The i64 coordinates of the elements of x that are not zero, as [count, rank of x], in row-major
 * order. NaN is not zero. */
WEFT_API weft_value *weft_nonzero(weft_graph *graph, weft_value *x);

/* The slices of x where a bool `mask` is true, in row-major order. The mask lines up with the axes
 * of x from `axis` on, and must broadcast to those. In the result one axis takes their place. So
 * with an axis of 0 this is NumPy's x[mask], and with a vector for a mask it is numpy.compress. */
WEFT_API weft_value *weft_masked_select(weft_graph *graph, weft_value *x, int64_t axis,
                                        weft_value *mask);

/* The distinct slices of x along an axis, in rising order, as a dictionary orders words. Flatten x
 * for its distinct elements. -0 equals 0, and all NaNs are one value, which comes last. Of equal
 * slices the result has the first, which also gets the gradient.
 *
 * Each pointer that is not NULL receives an i64 vector:
 *
 *     firsts   for each slice of the result, its position in x
 *     inverse  for each slice of x, its position in the result
 *     counts   for each slice of the result, how often x has it */
WEFT_API weft_value *weft_unique(weft_graph *graph, weft_value *x, int64_t axis,
                                 weft_value **firsts, weft_value **inverse, weft_value **counts);

/* Picks among the overlapping boxes that a detector finds. `boxes` is [batch, n, 4], with two
 * opposite corners of each, and `scores` is [batch, classes, n]. Both are floats, and are rounded
 * to f32.
 *
 * For each sample and class, it goes through the boxes that score above `score_threshold`, from the
 * best down, and through equal ones in their order. It keeps a box unless its intersection over
 * union with a kept one is above `iou_threshold`, which is from 0 to 1. It stops once it has kept
 * `most_per_class`, which may be INT64_MAX.
 *
 * The result is i64, with a row of (sample, class, box) for each kept box, in that order of work.
 */
WEFT_API weft_value *weft_non_max_suppression(weft_graph *graph, weft_value *boxes,
                                              weft_value *scores, double iou_threshold,
                                              double score_threshold, int64_t most_per_class);

#endif

/* Loops and branches. A body is built between a begin and an end, and may use any outer value:
 *
 *     weft_loop *loop = weft_loop_begin(g, NULL);
 *     weft_value *h = weft_loop_carry(loop, first_h);
 *     weft_value *x = weft_loop_slice(loop, sequence, 0);
 *     weft_value *next = weft_tanh(g, weft_add(g, weft_nn_linear(g, "in", x, 32, NULL),
 *                                                 weft_nn_linear(g, "again", h, 32, NULL)));
 *     weft_loop_next(loop, h, next);
 *     weft_loop_end(loop);
 *     weft_value *last = weft_loop_final(loop, h), *all = weft_loop_stacked(loop, next, 0);
 *
 * A trip is one pass through the body. Whatever is built in a body belongs to it, apart from
 * inputs, constants and variables, and can leave only through the functions below. A body cannot
 * update a variable. Loops and branches nest, and have derivatives of every order.
 *
 * These are builders (see weft/graph.h): a failure becomes the graph's error, and a NULL loop or
 * branch gives NULL. The graph owns the handles. */
#ifndef WEFT_CONTROL_H
#define WEFT_CONTROL_H

#include <weft/graph.h>

/* ---- Loops ---- */

typedef struct weft_loop weft_loop;

typedef struct weft_loop_options {
    size_t size;
    /* How many trips the loop makes, unless its condition stops it sooner. WEFT_ANY takes the
     * length of its slices, and any other number must equal that. A loop with no slices needs a
     * number. Stacked values and gradients take memory in proportion to it. */
    int64_t most_trips;
    int64_t reverse; /* 1 takes the slices, and stacks values, from the last place to the first */
} weft_loop_options;

#define WEFT_LOOP_DEFAULTS                                                                         \
    { sizeof(weft_loop_options), WEFT_ANY, 0 }

/* Opens a body. `options` may be NULL. */
WEFT_API weft_loop *weft_loop_begin(weft_graph *graph, const weft_loop_options *options);

/* A value that is `first`, an outer value, in the first trip. In each later trip it is what
 * weft_loop_next() was given in the trip before, which must have the same type and shape. */
WEFT_API weft_value *weft_loop_carry(weft_loop *loop, weft_value *first);
WEFT_API weft_status weft_loop_next(weft_loop *loop, weft_value *carry, weft_value *next);

/* In each trip, the next slice of an outer value, without that axis. All of a loop's sequences must
 * have one length, which may be WEFT_ANY. */
WEFT_API weft_value *weft_loop_slice(weft_loop *loop, weft_value *sequence, int64_t axis);

/* Makes it a while-loop. `condition`, a bool with one element, is computed at the start of each
 * trip. If it is false, the loop stops and the rest of that trip is not run. A reversed loop cannot
 * have one. A GPU waits for the host in each trip. */
WEFT_API weft_status weft_loop_while(weft_loop *loop, weft_value *condition);

/* Closes the innermost open body. Each carry must have its next value by now. */
WEFT_API weft_status weft_loop_end(weft_loop *loop);

/* After the end: the carry once the loop has stopped. With no trips, that is its first value. */
WEFT_API weft_value *weft_loop_final(weft_loop *loop, weft_value *carry);

/* After the end: what a value was in every trip, along a new axis as long as the most trips. Places
 * for trips that were not made hold zeros. */
WEFT_API weft_value *weft_loop_stacked(weft_loop *loop, weft_value *value, int64_t axis);

/* After the end: how many trips were made, as an i64 scalar. */
WEFT_API weft_value *weft_loop_trips(weft_loop *loop);

/* ---- Branches ----
 *
 * Only the side that is taken runs, so the other can neither fail nor put a NaN in a gradient:
 *
 *     weft_if *branch = weft_if_begin(g, is_positive);
 *     weft_value *a = weft_log(g, x);
 *     weft_if_else(branch);
 *     weft_value *b = weft_neg(g, x);
 *     weft_if_end(branch);
 *     weft_value *y = weft_if_result(branch, a, b); */

typedef struct weft_if weft_if;

/* Opens the side that runs if `condition`, a bool with one element, is true. A GPU waits for the
 * host to read it. */
WEFT_API weft_if *weft_if_begin(weft_graph *graph, weft_value *condition);

/* Closes that side and opens the other. It may be left out if the other side builds nothing. */
WEFT_API weft_status weft_if_else(weft_if *branch);

/* Closes the side that is open. */
WEFT_API weft_status weft_if_end(weft_if *branch);

/* After the end: the value of the side that was taken. The two must have one type and shape, and
 * either may be an outer value. */
WEFT_API weft_value *weft_if_result(weft_if *branch, weft_value *if_true, weft_value *if_false);

#endif

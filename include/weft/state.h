/* State that a plan carries from one run to the next, so that a long sequence can be given to it in
 * blocks. This is a running sum of blocks [batch, time]:
 *
 *     weft_value *total = weft_state(g, "total", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 1), x);
 *     weft_value *y = weft_add(g, total, weft_cumsum(g, x, 1));
 *     weft_state_next(g, total, weft_slice(g, y, 1, -1, WEFT_END, 1));
 *
 * Each plan has its own copy of the state that its outputs depend on, and advances it in every run
 * that succeeds. So plans that share an executor's weights can run at the same time. No gradient
 * flows from one run into an earlier one. A saved graph holds the declarations, but neither it nor
 * a checkpoint holds the elements.
 *
 * State starts as zeros. Its shape may depend on the feeds, as a batch size does. Once a run or a
 * write has given it elements, a run that needs another shape is WEFT_ERROR_SHAPE until
 * weft_reset_state(). The length of a block may change freely. */
#ifndef WEFT_STATE_H
#define WEFT_STATE_H

#include <weft/executor.h>

/* ---- Builders: see weft/graph.h ---- */

/* The value that a run starts from. Each WEFT_ANY in `shape` takes the length of the same axis of
 * `like`, whose elements are never read, and which may otherwise be NULL. `name` may be NULL. */
WEFT_API weft_value *weft_state(weft_graph *graph, const char *name, weft_dtype dtype,
                                weft_shape shape, weft_value *like);

/* Declares what the next run starts from: a value of the state's type and shape. Call it at most
 * once for a state, and before compiling. A state with no such value changes only when it is reset
 * or written. State cannot be declared or advanced in the body of a loop or branch: give it to
 * weft_loop_carry(), and the result of weft_loop_final() to this. */
WEFT_API weft_status weft_state_next(weft_graph *graph, weft_value *state, weft_value *next);

/* A delay line: y[t] = x[t - length] along `axis`, where x continues the x of earlier runs. A run
 * takes time in proportion to its block, whatever the length. The gradient flows within a block.
 *
 * `name`, which may be NULL, names the line's state for weft_find(). That state is the last
 * `length` positions of x, oldest first, with `axis` moved to the front. It is for the functions
 * below, and not for builders. */
WEFT_API weft_value *weft_delay(weft_graph *graph, const char *name, weft_value *x, int64_t axis,
                                int64_t length);

/* ---- A plan's state ----
 *
 * On the CPU these do not allocate, lock or call the system, once the plan has run or been prepared
 * with state of that shape. */

/* The plan's states and delay lines, in the order built. The list lasts as long as the plan. */
WEFT_API weft_values weft_plan_states(const weft_plan *plan);

/* Sets all of the plan's state to zeros, as it was before the first run. */
WEFT_API weft_status weft_reset_state(weft_plan *plan);

/* Copy one of weft_plan_states() to or from a tensor of its type and shape. A write may give a
 * WEFT_ANY dimension any length. */
WEFT_API weft_status weft_read_state(weft_plan *plan, const weft_value *state, weft_tensor to);
WEFT_API weft_status weft_write_state(weft_plan *plan, const weft_value *state, weft_tensor from);

#endif

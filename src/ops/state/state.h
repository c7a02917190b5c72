/* State that a plan carries between runs. graph/state.h says what the executor knows of it.
 *
 *     state.c         "state" and "state_next": a value that each run replaces
 *     ring.c          "delay_line", a ring of the latest rows of a stream, with "ring_push", which
 *                     adds a block to it, and "ring_read", which copies old rows out of it
 *     delay.c         "delay", which reads a ring at one lag
 *     conv.c          "stream_conv", a causal convolution whose padding is a ring
 *     cpu_conv.c      "ring_conv", the CPU's way to compute that for a small block; simd.c has its
 *                     kernel
 *
 * A ring is [length, ...], and its rows are the stream's positions in time. Its position is in the
 * device's memory, so a recorded run can be replayed. Age 0 is its oldest row:
 *
 *     the row of age a = ring[(position + a) % length] */
#ifndef WF_OPS_STATE_STATE_H
#define WF_OPS_STATE_STATE_H

#include "graph/state.h"

/* The first inputs of every op that reads or writes a ring. A block of the stream follows, in all
 * but "ring_read". */
enum { WF_RING, WF_RING_POSITION, WF_RING_BLOCK };

/* "ring_read" gives `runs` runs of `rows` rows each. Run k starts at the age k * spacing. */
typedef struct wf_ring_read_attributes {
    int64_t runs, rows, spacing;
} wf_ring_read_attributes;

/* Where the row of that age lies, for a position below the length and an age up to it. */
WF_INLINE int64_t wf_ring_row(int64_t position, int64_t age, int64_t length) {
    return position + age < length ? position + age : position + age - length;
}

WF_INLINE int64_t wf_ring_row_elements(const weft_tensor *ring) {
    return wf_count_between(&ring->shape, 1, ring->shape.rank);
}

typedef struct wf_ring {
    weft_value *elements, *position;
} wf_ring;

/* For builders: refuses a name that is taken, and state that a rewrite declares. Returns `state`,
 * or NULL with the graph failed. */
weft_value *wf_declare_state(weft_graph *graph, weft_value *state, const char *name);

/* For a layer: `name`, or NULL if the current scope has it already. A layer that is applied again
 * to share its parameters needs state of its own, which then goes without a name. */
const char *wf_state_name(weft_graph *graph, const char *name);

/* For infer_shape: makes an output the plan's own memory. */
weft_status wf_infer_state(weft_infer_context *context, int output, weft_dtype dtype,
                           weft_shape shape);

/* A ring of the last `length` positions of x along a non-negative axis. */
wf_ring wf_add_delay_line(weft_graph *graph, const char *name, weft_value *x, int64_t axis,
                          int64_t length);

/* For infer_shape: checks and declares the first three inputs, where the block's time is `axis`. */
weft_status wf_infer_ring(weft_infer_context *context, int64_t axis);

/* Those rows of the ring that an op has as its first inputs, with their time at `axis`. */
weft_value *wf_read_ring(const weft_rewrite_context *context, wf_ring_read_attributes rows,
                         int64_t axis);

#endif

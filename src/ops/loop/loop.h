/* The ops that loops and branches are made of. graph/loops/body.h says how they fit together.
 *
 *     loop_begin(outer token?, count?)                      a token
 *     loop_carry(first, token)                              first, then each next value
 *     loop_slice(sequence, token)                           sequence[row]
 *     loop_capture(value, token)                            the value itself, but inside the loop
 *     loop_end(token, condition?, sequence?, carry, next...)  the end's token
 *     loop_final(carry, end)                                the carry after the last trip
 *     loop_stacked(value, end, zero)                        result[row] = value
 *     loop_sum(value, end, zero)                            the sum of the value over the trips */
#ifndef WF_OPS_LOOP_LOOP_H
#define WF_OPS_LOOP_LOOP_H

#include "graph/loops/body.h"

typedef struct wf_loop_attributes {
    int64_t most_trips, reverse; /* as in weft_loop_options */
} wf_loop_attributes;

/* A node that reads only outer values would be outside the loop, and so would run even in a branch
 * that is not taken. A capture of one of its inputs keeps it inside. */
typedef struct wf_capture_attributes {
    /* 1 if the reader must run in every trip. Otherwise a loop that is sure to run drops it. */
    int64_t every_trip;
} wf_capture_attributes;

/* The attributes of "loop_keep" and "loop_take", which replay.c adds. Row r of the loop has the
 * place r / rows_per_place % places in a short stack. */
typedef struct wf_short_stack {
    int64_t places, rows_per_place;
} wf_short_stack;

extern const weft_op wf_loop_begin_op, wf_loop_carry_op, wf_loop_slice_op, wf_loop_capture_op,
    wf_loop_end_op, wf_loop_final_op, wf_loop_stacked_op, wf_loop_sum_op;

/* What the ops share. The two shapes are those of a slice, and of a stack of that many rows. */
weft_tensor wf_row_of(const weft_tensor *sequence, int64_t index);
weft_status wf_infer_row(weft_infer_context *context);
weft_status wf_infer_stack(weft_infer_context *context, int64_t rows);
weft_status wf_compute_nothing(weft_compute_context *context);

/* Builders of single nodes, for a loop that `body` names. They slice and stack along axis 0. */
weft_value *wf_loop_carry(weft_graph *graph, const wf_body *body, weft_value *first);
weft_value *wf_loop_slice(weft_graph *graph, const wf_body *body, weft_value *sequence);
weft_value *wf_loop_capture(weft_graph *graph, const wf_body *body, weft_value *value,
                            bool every_trip);
weft_value *wf_loop_final(weft_graph *graph, const wf_body *body, weft_value *carry);
weft_value *wf_loop_stacked(weft_graph *graph, const wf_body *body, weft_value *value);
weft_value *wf_loop_sum(weft_graph *graph, const wf_body *body, weft_value *value);

/* How many trips a loop that has ended makes, as an f64 scalar. */
weft_value *wf_count_trips(weft_graph *graph, const wf_body *body);

/* In an open body: a value that stands for the random state, and differs in every trip. Outside
 * any, `state` itself. */
weft_value *wf_random_state_of_trip(weft_graph *graph, weft_value *state);

#endif

/* What the files of the layout family share. Most of its ops are views, or copy through the
 * device's primitives, and so need no kernel on any device. */
#ifndef WF_OPS_LAYOUT_LAYOUT_H
#define WF_OPS_LAYOUT_LAYOUT_H

#include <weft/layout.h>

#include "base/narrow.h"
#include "graph/op.h"

extern const weft_op wf_reshape_op, wf_reshape_like_op;
extern const weft_op wf_slice_op, wf_slice_backward_op, wf_select_op, wf_split_op;
extern const weft_op wf_concat_op, wf_roll_op, wf_pad_op, wf_pad_indices_op;

/* Amounts that are added to lengths stay within this, so that the sums cannot overflow. */
#define WF_MAX_LENGTH (INT64_C(1) << 48)

/* For the builder `name`: puts that name before the last error, fails the graph, returns NULL. */
weft_value *wf_builder_failed(weft_graph *graph, const char *name);

/* Checks x with wf_graph_accepts(), and makes `*axis` non-negative. The axis counts in a shape that
 * has `added` more axes than x. On failure this fails the graph and returns false. */
bool wf_accept_axis(weft_graph *graph, const weft_value *x, const char *name, int64_t added,
                    int64_t *axis);

/* For an attribute that wf_accept_axis() should have resolved. */
weft_status wf_check_axis(int64_t axis, const weft_shape *shape);

/* Refuses a count outside 0 to `limit`, and an item outside `low` to WF_MAX_LENGTH. */
weft_status wf_check_ints(const weft_ints *ints, const char *what, int64_t limit, int64_t low);

/* Refuses unless broadcasting can turn `from` into exactly `to`. */
weft_status wf_check_expands(const weft_shape *from, const weft_shape *to);

/* Sets output 0 of a rewrite, and returns the graph's status. */
weft_status wf_replace_with(weft_rewrite_context *context, weft_value *value);

/* Sets the gradient of input 0, and returns the graph's status. */
weft_status wf_pass_back(weft_gradient_context *context, weft_value *gradient);

/* Declares an input of which only the shape matters. */
void wf_infer_like(weft_infer_context *context, int input);

/* Checks and declares an input that fills gaps: a scalar of the type of input 0. */
weft_status wf_infer_fill(weft_infer_context *context, int input);

/* Refuses an operand that is NULL, or has another type or shape. `what` names it in the message. */
weft_status wf_check_operand(const char *what, const weft_value *value, weft_dtype dtype,
                             weft_shape shape);

/* The `specialize` of an op whose kernels do not take f64, which goes by the type of input 0. */
weft_status wf_decompose_f64(weft_rewrite_context *context);

/* The `gradient` of an op that only changes the shape of input 0. */
weft_status wf_reshape_gradient(weft_gradient_context *context);

/* Refuses two values of different types. */
weft_status wf_check_same_dtype(const weft_value *a, const weft_value *b);

/* A scalar zero of x's type. */
weft_value *wf_zero_for(weft_graph *graph, const weft_value *x);

/* A constant vector whose element i is `element(argument, i)`. */
weft_value *wf_tabulate(weft_graph *graph, weft_dtype dtype, int64_t length,
                        double (*element)(const void *argument, int64_t i), const void *argument);

/* For a node of the op "reshape": whether it was given WEFT_KEEP for that axis. */
bool wf_reshape_keeps(const wf_node *node, int64_t axis);

/* Cuts x into parts as long as each of `likes` is along the axis. */
weft_status wf_split_like(weft_graph *graph, weft_value *x, int64_t axis, weft_values likes,
                          weft_value **parts);

/* The device's copy, skipped if there is nothing to write. */
static inline weft_status wf_copy_into(const weft_compute_context *context, const weft_tensor *to,
                                       const weft_tensor *from) {
    return wf_count(&to->shape) ? context->primitives->copy(context, to, from) : WEFT_OK;
}

#endif

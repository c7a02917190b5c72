/* For an op's optional `tangent` callback, which weft_jvp() calls. A value's tangent is how fast it
 * changes as the sources move along theirs, and has its type and shape. For y = exp(x):
 *
 *     static weft_status exp_tangent(weft_tangent_context *context) {
 *         weft_value *y = weft_tangent_output(context, 0), *dx = weft_tangent_incoming(context, 0);
 *         return weft_tangent_set(context, 0, weft_mul(weft_tangent_graph(context), y, dx));
 *     }
 *
 * The rules for contexts are in weft/op.h. */
#ifndef WEFT_TANGENT_H
#define WEFT_TANGENT_H

#include <weft/op.h>

/* The graph to build in; the node's inputs, outputs and attributes; and the descriptor's
 * `user_data`. */
WEFT_API weft_graph *weft_tangent_graph(const weft_tangent_context *context);
WEFT_API int weft_tangent_input_count(const weft_tangent_context *context);
WEFT_API weft_value *weft_tangent_input(const weft_tangent_context *context, int index);
WEFT_API weft_value *weft_tangent_output(const weft_tangent_context *context, int index);
WEFT_API const void *weft_tangent_attributes(const weft_tangent_context *context);
WEFT_API void *weft_tangent_user_data(const weft_tangent_context *context);
/* The tangent of an input, or NULL if that input does not change. At least one input has one. */
WEFT_API weft_value *weft_tangent_incoming(const weft_tangent_context *context, int input);
/* Gives an output its tangent. It is an error to leave out an output of floats whose tangent is
 * needed: give weft_zeros_like() for one that does not change. */
WEFT_API weft_status weft_tangent_set(weft_tangent_context *context, int output,
                                      weft_value *tangent);

#endif

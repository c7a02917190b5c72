/* Derivatives. They are ordinary values of the same graph, so they can be computed with, saved, and
 * differentiated again. These are builders: see weft/graph.h. */
#ifndef WEFT_AUTODIFF_H
#define WEFT_AUTODIFF_H

#include <weft/graph.h>

/* ---- Reverse mode ---- */

/* Sets gradients[i] to the gradient of the scalar `loss` with respect to sources.items[i]: zeros
 * if the loss does not depend on it, NULL on failure. Only the nodes that these need are built.
 * An op with no gradient on the way is an error that names it. */
WEFT_API weft_status weft_gradients(weft_graph *graph, weft_value *loss, weft_values sources,
                                    weft_value **gradients);

/* The same for outputs of any shape, given the gradient that arrives at each: `upstream` has one
 * value per output, of its type and shape. */
WEFT_API weft_status weft_gradients_from(weft_graph *graph, weft_values outputs,
                                         weft_values upstream, weft_values sources,
                                         weft_value **gradients);

/* ---- Forward mode ---- */

/* Jacobian-vector products. `directions` has one value per source, of its type and shape. Sets
 * tangents[i] to how fast outputs.items[i] changes as the sources move in those directions: zeros
 * if it depends on none of them, NULL on failure. */
WEFT_API weft_status weft_jvp(weft_graph *graph, weft_values outputs, weft_values sources,
                              weft_values directions, weft_value **tangents);

/* Hessian-vector products of the scalar `loss`, without the Hessian. Sets products[i] to how fast
 * the gradient of sources.items[i] changes as the sources move in those directions. */
WEFT_API weft_status weft_hvp(weft_graph *graph, weft_value *loss, weft_values sources,
                              weft_values directions, weft_value **products);

/* ---- Jacobians and Hessians ----
 *
 * Any dimension may be WEFT_ANY, and the graph's size does not depend on the dimensions. */

/* The derivative of each element of y by each element of x. Its shape is y's, then x's, and its
 * type is x's. It takes one pass for each element of the smaller of the two, all in one batch. */
WEFT_API weft_value *weft_jacobian(weft_graph *graph, weft_value *y, weft_value *x);

/* The second derivatives. Its shape is y's, then x's twice. */
WEFT_API weft_value *weft_hessian(weft_graph *graph, weft_value *y, weft_value *x);

/* A Jacobian for each sample of y [N, ...] and x [N, ...]. Its shape is y's, then x's without N.
 * Each sample of y must depend only on the same sample of x. */
WEFT_API weft_value *weft_batch_jacobian(weft_graph *graph, weft_value *y, weft_value *x);

/* The sum of the second derivatives of y by each coordinate along the last axis of x. It has y's
 * shape. Any other axes of x list points, and each element of y must depend on only one point. */
WEFT_API weft_value *weft_laplacian(weft_graph *graph, weft_value *y, weft_value *x);

/* ---- Changing derivatives ---- */

/* Has the elements of x, but its derivatives are zero in both modes. */
WEFT_API weft_value *weft_stop_gradient(weft_graph *graph, weft_value *x);

/* Has the elements of `value`, and the derivatives of `surrogate`, in both modes and of every
 * order. The two have one float type and shape. The surrogate is computed only as far as its
 * derivatives need. This is a straight-through estimator:
 *
 *     weft_value *y = weft_with_gradient_of(g, weft_round(g, x), x); */
WEFT_API weft_value *weft_with_gradient_of(weft_graph *graph, weft_value *value,
                                           weft_value *surrogate);

#endif

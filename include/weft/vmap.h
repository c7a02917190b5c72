/* Batching. Build a computation for one sample, and weft_vmap() builds it for a batch of them. This
 * gives each sample's own gradient of the weights:
 *
 *     weft_value *xs = weft_input(g, "xs", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 12));
 *     weft_value *ys = weft_input(g, "ys", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 3));
 *
 *     // Any value of the right type and shape can stand for a sample.
 *     weft_value *x = weft_select(g, xs, 0, 0), *y = weft_select(g, ys, 0, 0);
 *     weft_value *loss = weft_mse_loss(g, weft_linear(g, x, w, NULL), y, NULL);
 *     weft_value *dw, *each_dw; // [3, 12] and [?, 3, 12]
 *     weft_gradients(g, loss, WEFT_VALUES(w), &dw);
 *     weft_vmap(g, WEFT_VALUES(dw), WEFT_VALUES(x, y), WEFT_VALUES(xs, ys), &each_dw, NULL);
 *
 * The results are ordinary values, so they can be differentiated, saved and batched again. */
#ifndef WEFT_VMAP_H
#define WEFT_VMAP_H

#include <weft/op.h>

typedef struct weft_vmap_options {
    size_t size;
    /* Which axis lists the samples: of each batch, and of each result. A negative axis counts from
     * the end. NULL means axis 0 for all. */
    const int64_t *batch_axes, *result_axes;
} weft_vmap_options;

#define WEFT_VMAP_DEFAULTS                                                                         \
    { sizeof(weft_vmap_options), NULL, NULL }

/* Sets results[i] to what outputs.items[i] is for every sample, along a new axis; NULL on failure.
 * batches.items[k] has the type and shape of samples.items[k], and one more axis. There must be at
 * least one batch, and all must have one length, which may be WEFT_ANY. `options` may be NULL.
 *
 * What follows from `samples` is built again, and the results do not depend on `samples` itself.
 * All other values are shared by the whole batch. The number of new nodes does not depend on the
 * batch's length. This is a builder: see weft/graph.h.
 *
 * Each sample gets what a run of its own would have given it. So each makes its own trips of a
 * while-loop and takes its own side of a branch, and all get the same random numbers. For noise
 * that differs, draw it for the whole batch and pass it as one more batch.
 *
 * It is WEFT_ERROR_UNSUPPORTED if a sample would update a variable or state that a plan carries
 * between runs, and WEFT_ERROR_SHAPE if a value that follows from one has no room for another axis.
 * A BatchNorm with running statistics must be frozen, or else run outside WEFT_TRAIN. */
WEFT_API weft_status weft_vmap(weft_graph *graph, weft_values outputs, weft_values samples,
                               weft_values batches, weft_value **results,
                               const weft_vmap_options *options);

/* ---- An op's `batch` callback ----
 *
 * It builds the op for a whole batch, which is always along axis 0. The rules for contexts are in
 * weft/op.h. This serves an op that treats all its leading axes alike:
 *
 *     static weft_status batch(weft_batch_context *context) {
 *         weft_graph *g = weft_batch_graph(context);
 *         weft_value *x = weft_batch_input(context, 0);
 *         return weft_batch_set(context, 0, my_op(g, x));
 *     } */

/* The graph to build in; the node's attributes; and the descriptor's `user_data`. */
WEFT_API weft_graph *weft_batch_graph(const weft_batch_context *context);
WEFT_API int weft_batch_input_count(const weft_batch_context *context);
WEFT_API const void *weft_batch_attributes(const weft_batch_context *context);
WEFT_API void *weft_batch_user_data(const weft_batch_context *context);
/* An input with the batch's axis in front. For one that all samples share, this is a view that
 * repeats it. */
WEFT_API weft_value *weft_batch_input(const weft_batch_context *context, int index);
/* An input that all samples share, without that axis. NULL if it differs between them, as at least
 * one input does. */
WEFT_API weft_value *weft_batch_shared_input(const weft_batch_context *context, int index);
/* Gives an output its value, with the batch's axis in front. Set every output, or set none to have
 * the op run once for each sample. */
WEFT_API weft_status weft_batch_set(weft_batch_context *context, int output, weft_value *value);

#endif

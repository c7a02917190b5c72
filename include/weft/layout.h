/* Ops that rearrange elements, of any type. These are builders: see weft/graph.h.
 *
 * A negative axis counts from the end. Shapes that do not fit are a shape error: when the node is
 * built if they are known then, and otherwise when a plan binds them. The elements of a `like`
 * argument are never read. */
#ifndef WEFT_LAYOUT_H
#define WEFT_LAYOUT_H

#include <weft/graph.h>

/* ---- Views: they copy nothing unless a reader cannot follow their strides ---- */

/* In the shape given to weft_reshape() or weft_expand(): the length that x has there. */
#define WEFT_KEEP (-2)

/* The same elements in row-major order. One dimension may be WEFT_ANY, and is inferred; WEFT_KEEP
 * takes the length of the same axis of x. WEFT_SHAPE(WEFT_KEEP, WEFT_KEEP, 4, 32) splits
 * [?, ?, 128] into heads. */
WEFT_API weft_value *weft_reshape(weft_graph *graph, weft_value *x, weft_shape shape);

/* Reshapes x to the shape that `like` has when a plan runs. */
WEFT_API weft_value *weft_reshape_like(weft_graph *graph, weft_value *x, weft_value *like);

/* Merges the axes from `first` to `last`, both included. */
WEFT_API weft_value *weft_flatten(weft_graph *graph, weft_value *x, int64_t first, int64_t last);

/* Splits one axis into `lengths`, of which one may be WEFT_ANY. */
WEFT_API weft_value *weft_unflatten(weft_graph *graph, weft_value *x, int64_t axis,
                                    weft_shape lengths);

/* Removes an axis, whose length must be 1; and inserts one, where `axis` is that of the result. */
WEFT_API weft_value *weft_squeeze(weft_graph *graph, weft_value *x, int64_t axis);
WEFT_API weft_value *weft_unsqueeze(weft_graph *graph, weft_value *x, int64_t axis);

/* Swaps two axes. */
WEFT_API weft_value *weft_transpose(weft_graph *graph, weft_value *x, int64_t first,
                                    int64_t second);

/* Axis i of the result is axis order.items[i] of x. */
WEFT_API weft_value *weft_permute(weft_graph *graph, weft_value *x, weft_ints order);

/* Repeats axes of length 1, and adds leading ones, to reach exactly that shape. As in
 * broadcasting, shapes line up at their last axes, and so does WEFT_KEEP. */
WEFT_API weft_value *weft_expand(weft_graph *graph, weft_value *x, weft_shape shape);

/* Expands x to the shape that `like` has when a plan runs. */
WEFT_API weft_value *weft_expand_like(weft_graph *graph, weft_value *x, weft_value *like);

/* Bounds past either end of any axis. */
#define WEFT_END INT64_MAX
#define WEFT_BEFORE_START INT64_MIN

/* Python's x[start:stop:step] along one axis: negative bounds count from the end, bounds are
 * clamped, and the step is not 0. (-1, WEFT_BEFORE_START, -1) walks the whole axis backwards. */
WEFT_API weft_value *weft_slice(weft_graph *graph, weft_value *x, int64_t axis, int64_t start,
                                int64_t stop, int64_t step);

/* x at one position of an axis, without that axis. A negative index counts from the end. */
WEFT_API weft_value *weft_select(weft_graph *graph, weft_value *x, int64_t axis, int64_t index);

/* Reverses an axis. */
WEFT_API weft_value *weft_flip(weft_graph *graph, weft_value *x, int64_t axis);

/* Windows of `size` elements along an axis, each `step` after the one before, as PyTorch's
 * Tensor.unfold. The axis becomes the windows, of which there are (length - size) / step + 1, and a
 * new last axis holds each window's elements. The size is from 0 to the length, and the step at
 * least 1. Unfolding axis 1 of [?, 7, 2] by 3 and 2 gives [?, 3, 2, 3]. */
WEFT_API weft_value *weft_unfold(weft_graph *graph, weft_value *x, int64_t axis, int64_t size,
                                 int64_t step);

/* Cuts an axis into `count` consecutive parts, and sets parts[i]: NULL on failure. `lengths` add
 * up to the axis, and one may be WEFT_ANY; NULL asks for equal parts. Prefer this to several
 * slices: its gradient is one concatenation. */
WEFT_API weft_status weft_split(weft_graph *graph, weft_value *x, int64_t axis, size_t count,
                                const int64_t *lengths, weft_value **parts);

/* ---- Copies ---- */

/* Joins one or more values of one type: along an axis that they have, or along a new one. */
WEFT_API weft_value *weft_concat(weft_graph *graph, weft_values parts, int64_t axis);
WEFT_API weft_value *weft_stack(weft_graph *graph, weft_values parts, int64_t axis);

/* Repeats the whole of x along each axis. `repeats` lines up with the last axes. */
WEFT_API weft_value *weft_tile(weft_graph *graph, weft_value *x, weft_ints repeats);

/* Moves each element `shift` places up an axis, wrapping round. */
WEFT_API weft_value *weft_roll(weft_graph *graph, weft_value *x, int64_t axis, int64_t shift);

/* How padding is filled. Each remark shows the two elements that are added before 1 2 3. */
typedef enum weft_pad_mode {
    WEFT_PAD_CONSTANT = 0, /* value value */
    WEFT_PAD_REFLECT = 1,  /* 3 2 */
    WEFT_PAD_EDGE = 2,     /* 1 1 */
    WEFT_PAD_WRAP = 3      /* 2 3 */
} weft_pad_mode;

typedef struct weft_pad_options {
    size_t size;
    weft_pad_mode mode;
    int32_t reserved; /* zero */
    double value;
} weft_pad_options;

#define WEFT_PAD_DEFAULTS                                                                          \
    { sizeof(weft_pad_options), WEFT_PAD_CONSTANT, 0, 0.0 }

/* Adds elements before and after each axis; a negative amount crops. The two lists are equally
 * long, in axis order, and line up with the last axes. WEFT_PAD_WRAP crops first, and
 * fails if that leaves nothing to repeat. */
WEFT_API weft_value *weft_pad(weft_graph *graph, weft_value *x, weft_ints before, weft_ints after,
                              const weft_pad_options *options);

#endif

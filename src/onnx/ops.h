/* The table from ONNX ops to Weft builders, and what its builders share.
 *
 * As with all builders, a failure sticks to the graph and later calls do nothing. So these check
 * for one only where they would otherwise read through NULL or loop on a bad count. */
#ifndef WF_ONNX_OPS_H
#define WF_ONNX_OPS_H

#include <weft/elementwise.h>
#include <weft/indexing.h>
#include <weft/reduce.h>

#include "onnx/known.h"
#include "ops/dynamic/dynamic.h"
#include "ops/widened.h"

enum { WF_MOST_LISTED_INPUTS = 8, WF_ANY_OUTPUTS = UINT8_MAX };

typedef struct wf_onnx_node {
    wf_onnx_importer *importer;
    weft_graph *graph;
    const WfOnnx__Node *proto;
    const struct wf_onnx_op *op;
    weft_value **in; /* NULL for an absent one, also past the count */
    size_t in_count;
    weft_value **out; /* for a builder to set the wanted outputs after the first */
    size_t out_count;
    const struct wf_onnx_sides *fork; /* what an If sets in place of outputs: see branches.c */
} wf_onnx_node;

typedef struct wf_onnx_op {
    const char *name;
    /* A letter per input, a capital if it is required: x for an operand, w a weight, s a setting, r
     * a running statistic and a for WF_AS_AFFINE; see wf_onnx_use. A last * allows more operands.
     */
    const char *inputs;
    /* Returns the first output. Without it, `unary` or `binary` takes the inputs as they are. */
    weft_value *(*build)(wf_onnx_node *node);
    /* Those that the builder reads or that do not change the result, as "name", or as "name=text"
     * for each text that is supported. Any other is refused. */
    const char *attributes;
    /* A `build` that serves several ops finds here the builder that sets this one apart. */
    weft_value *(*unary)(weft_graph *, weft_value *);
    weft_value *(*binary)(weft_graph *, weft_value *, weft_value *);
    weft_value *(*reduce)(weft_graph *, weft_value *, const weft_reduce_options *);
    weft_value *(*along)(weft_graph *, weft_value *, int64_t axis);
    uint8_t since;        /* before this opset the op meant something else */
    uint8_t more_outputs; /* than one; or WF_ANY_OUTPUTS */
} wf_onnx_op;

/* Rows leave most of their fields zero. */
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

/* Each ends with a row that has no name. */
extern const wf_onnx_op wf_onnx_attention_ops[], wf_onnx_control_ops[], wf_onnx_elementwise_ops[],
    wf_onnx_grid_ops[], wf_onnx_indexing_ops[], wf_onnx_random_ops[], wf_onnx_running_ops[],
    wf_onnx_layout_ops[], wf_onnx_norm_ops[], wf_onnx_product_ops[], wf_onnx_quantize_ops[],
    wf_onnx_recurrent_ops[], wf_onnx_reduce_ops[], wf_onnx_resize_ops[], wf_onnx_selection_ops[],
    wf_onnx_signal_ops[], wf_onnx_window_ops[];

/* All of those, and then NULL. */
extern const wf_onnx_op *const wf_onnx_families[];

/* NULL if there is no row for it. */
const wf_onnx_op *wf_onnx_find_op(const WfOnnx__Node *node);

/* ---- ops.c: attributes. One of the wrong kind fails the graph. ---- */

typedef enum wf_onnx_kind {
    WF_ONNX_REAL = 1,
    WF_ONNX_INTEGER = 2,
    WF_ONNX_TEXT = 3,
    WF_ONNX_TENSOR = 4,
    WF_ONNX_GRAPH = 5,
    WF_ONNX_REALS = 6,
    WF_ONNX_INTEGERS = 7,
    WF_ONNX_TEXTS = 8
} wf_onnx_kind;

/* NULL if it is absent. */
const WfOnnx__Attribute *wf_onnx_attribute(const wf_onnx_node *node, const char *name,
                                           wf_onnx_kind kind);
int64_t wf_onnx_int(const wf_onnx_node *node, const char *name, int64_t fallback);
double wf_onnx_real(const wf_onnx_node *node, const char *name, double fallback);
weft_ints wf_onnx_ints(const wf_onnx_node *node, const char *name); /* empty if absent */

/* Whether the node has the attribute, of any kind. */
bool wf_onnx_has(const wf_onnx_node *node, const char *name);

/* The place of a word among words that spaces separate, or -1. `words` may be NULL. */
int wf_onnx_find_word(const char *words, const char *word);

/* The place of the attribute's text among the words of `choices`, or 0 if it is absent. */
int wf_onnx_choice(const wf_onnx_node *node, const char *name, const char *choices);

/* The attribute "axis", made non-negative for that rank. 0 after a failure. */
int64_t wf_onnx_axis(const wf_onnx_node *node, int64_t fallback, int64_t rank);

/* An i64 vector from an input, or from the attribute that older opsets have instead; or NULL. */
weft_value *wf_onnx_list(const wf_onnx_node *node, size_t input, const char *attribute);

/* The length of a list: 0 for NULL, and after failing if it is unknown or over `most`. */
int64_t wf_onnx_list_length(const wf_onnx_node *node, const weft_value *list, int64_t most);

/* Whether anything needs that output of the node. */
bool wf_onnx_wants(const wf_onnx_node *node, size_t output);

/* Fails the graph if about `more` nodes would take the import past its limit. A builder whose loop
 * the file's numbers decide calls this first. */
weft_status wf_onnx_check_room(const wf_onnx_node *node, int64_t more);

/* These fail the graph and yield NULL. */
#define wf_onnx_refuse(node, ...)                                                                  \
    wf_graph_fail((node)->graph, WEFT_ERROR_UNSUPPORTED, "Weft does not support " __VA_ARGS__)
#define wf_onnx_invalid(node, ...) wf_graph_fail((node)->graph, WEFT_ERROR_FORMAT, __VA_ARGS__)

/* ---- lengths.c: builders that take lengths, bounds and axes as i64 values. They give the static
 * op if those are known. ---- */

/* An i64 scalar: a number, or the length of an axis of x. */
weft_value *wf_onnx_integer(weft_graph *graph, int64_t number);
weft_value *wf_onnx_length(const wf_onnx_node *node, weft_value *x, int64_t axis);

weft_value *wf_onnx_reshape(const wf_onnx_node *node, weft_value *x, weft_value *lengths,
                            wf_shape_rule rule);
weft_value *wf_onnx_expand(const wf_onnx_node *node, weft_value *x, weft_value *lengths);
weft_value *wf_onnx_range(const wf_onnx_node *node, weft_value *start, weft_value *stop,
                          weft_value *step);

/* PyTorch computes a length from the double that its user wrote, such as a scale of 0.7, but stores
 * that as an f32. For a known f32 in a file from PyTorch this gives the double again, as an f64
 * scalar: the simplest fraction that rounds to the f32. Otherwise it gives NULL. */
weft_value *wf_onnx_before_export(const wf_onnx_node *node, const weft_value *number);

/* 0, 1, ... up to before `count`, an i64 of one element. Unlike a range, a negative one fails. */
weft_value *wf_onnx_count_to(const wf_onnx_node *node, weft_value *count);

/* Returns x, or fails if it is known that broadcasting with x would enlarge `like`. */
weft_value *wf_onnx_within_shape(const wf_onnx_node *node, weft_value *x, weft_value *like);

/* A NULL start is 0, and a NULL step 1. */
weft_value *wf_onnx_slice(const wf_onnx_node *node, weft_value *x, int64_t axis, weft_value *start,
                          weft_value *stop, weft_value *step);

/* Whether `fill` is NULL, or is known and fits a double exactly, which `number` is then set to. */
bool wf_onnx_known_fill(const wf_onnx_node *node, const weft_value *fill, double *number);

/* `fill` is a scalar of x's type, or NULL for zero. */
weft_value *wf_onnx_pad(const wf_onnx_node *node, weft_value *x, int64_t axis, weft_value *before,
                        weft_value *after, weft_pad_mode mode, weft_value *fill);

/* For an op along a list of `axes`, or along the first `count` if that is NULL. Returns x, and sets
 * `places` to those axes, distinct and non-negative. If the list's elements are not known yet, it
 * returns x with those axes moved to the end, `places` are the last ones, and
 * wf_onnx_restore_axes() moves them back. */
weft_value *wf_onnx_locate_axes(const wf_onnx_node *node, weft_value *x, weft_value *axes,
                                int64_t count, weft_ints *places);
weft_value *wf_onnx_restore_axes(const wf_onnx_node *node, weft_value *y, weft_value *axes);

/* Makes indices that count from the end of an axis of x count from its start. */
weft_value *wf_onnx_wrap(const wf_onnx_node *node, weft_value *indices, weft_value *x,
                         int64_t axis);

/* ---- ops/control.c ---- */

/* Whether an If, Loop or Scan needs that output of its subgraph. */
bool wf_onnx_needs_result(const wf_onnx_node *node, const WfOnnx__Graph *subgraph, size_t index);

/* ---- ops/running.c ---- */

typedef weft_value *wf_onnx_binary(weft_graph *, weft_value *, weft_value *);

/* Each element combined with all before it along the axis. With `groups`, which is sorted along
 * that axis and broadcasts to x, only those with the same number are combined. */
weft_value *wf_onnx_running(const wf_onnx_node *node, weft_value *x, int64_t axis,
                            weft_value *groups, wf_onnx_binary *combine);

/* ---- ops/reduce.c and ops/norm.c ---- */

/* A reduction over the axes from `first` on, but for `skipped`. They stay, with length 1. */
weft_reduce_options wf_onnx_axes_from(int64_t first, int64_t rank, int64_t skipped);

/* The GroupNorm of x, if the value is an InstanceNorm of x as [batch, groups, rest] that was put
 * back in x's shape; otherwise NULL. Proving that takes what the import knows of shapes. */
weft_value *wf_onnx_group_norm_of(wf_onnx_importer *importer, weft_value *value);

/* ---- Shorthands, which accept NULL ---- */

static inline weft_value *scalar_like(weft_graph *graph, const weft_value *x, double number) {
    return weft_scalar(graph, weft_value_dtype(x), number);
}

/* A value with one element, whatever its rank, as a scalar. */
static inline weft_value *as_scalar(weft_graph *graph, weft_value *x) {
    return wf_rank_of(x) ? weft_reshape(graph, x, WEFT_SCALAR_SHAPE) : x;
}

#endif

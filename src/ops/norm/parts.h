/* What the norm family's files share, and what layers and rewrites build on. */
#ifndef WF_OPS_NORM_PARTS_H
#define WF_OPS_NORM_PARTS_H

#include "graph/op.h"
#include "ops/norm/cpu.h"
#include "ops/norm/norm.h"

/* The fields of a wf_norm_attributes that begins an op's attributes. */
#define WF_NORM_ATTRIBUTES                                                                         \
    WF_FIELDS(wf_norm_attributes, kind, axes, groups, channels_last, rectified, fixed, epsilon,    \
              momentum)

extern const weft_attribute wf_norm_attribute_fields[];

extern const weft_op wf_norm_op, wf_norm_backward_op;         /* norm.c */
extern const weft_op wf_norm_statistics_op, wf_norm_track_op; /* running.c */
extern const weft_op wf_norm_view_op, wf_norm_gate_op;        /* decompose.c */

weft_status wf_decompose_norm_backward(weft_rewrite_context *context);

static inline bool wf_norm_statistics_are_fixed(int64_t fixed, weft_mode mode) {
    return fixed == WF_FIXED_ALWAYS || (fixed == WF_FIXED_IN_INFERENCE && mode != WEFT_TRAIN) ||
           (fixed == WF_FIXED_WHEN_CACHED && mode == WEFT_INFER_CACHED);
}

/* The part of a kernel's description that follows from the attributes and x. */
wf_norm wf_describe_norm(const wf_norm_attributes *attributes, const weft_tensor *x);

static inline wf_norm_array wf_norm_array_of(const weft_tensor *tensor) {
    return tensor ? (wf_norm_array){tensor->data, tensor->dtype} : (wf_norm_array){0};
}

/* ---- shapes.c ---- */

/* Checks the attributes, and x against them. The other functions assume that. */
weft_status wf_check_norm(const wf_norm_attributes *attributes, const weft_value *x);

weft_shape wf_norm_parameter_shape(const wf_norm_attributes *attributes, const weft_shape *x);
weft_shape wf_norm_mean_shape(const wf_norm_attributes *attributes, const weft_shape *x);
weft_shape wf_norm_statistics_shape(const wf_norm_attributes *attributes, const weft_shape *x);

/* An absent operand passes. It must have one of the two types, or with none any float type. */
weft_status wf_check_norm_operand(const char *what, const weft_value *operand, const weft_value *x,
                                  weft_shape shape, weft_dtype dtype, weft_dtype other_dtype);

/* ---- fusion.c ---- */

/* For specialize: replaces a channels-first node whose x lies channels-last, and says if it did. */
bool wf_keep_channels_last(weft_rewrite_context *context);

weft_status wf_fuse_norm(weft_rewrite_context *context);
weft_status wf_fuse_norm_backward(weft_rewrite_context *context);

/* ---- builders.c ---- */

/* Reads the options into `options` and `attributes`; false, with the graph failed, if they or the
 * inputs are unusable. `inputs` are those of the norm op. */
bool wf_read_norm(weft_graph *graph, weft_norm_kind kind, int64_t groups,
                  weft_value *const inputs[WF_NORM_INPUTS], const weft_norm_options *given,
                  weft_norm_options *options, wf_norm_attributes *attributes);

/* Any norm, from the inputs of the norm op. `sum` may be NULL. */
weft_value *wf_build_norm(weft_graph *graph, weft_norm_kind kind, int64_t groups,
                          weft_value *inputs[WF_NORM_INPUTS], weft_value **sum,
                          const weft_norm_options *given);

/* ---- saved.c: for specialize alone ---- */

/* Has each run store `statistics` in the executor, under a name made from the node's, if the mode
 * or the plan's options ask for that. */
weft_status wf_save_statistics(weft_rewrite_context *context, weft_value *statistics);

/* What was last stored for this node. A run fails if nothing was, or it has another shape. */
weft_value *wf_saved_statistics(weft_rewrite_context *context, weft_dtype dtype, weft_shape shape);

#endif

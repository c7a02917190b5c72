/* Normalisation: y = (x - mean) / sqrt(variance + epsilon) * scale + bias. The five norms differ in
 * which elements share a mean and a (biased) variance. docs/normalization.md has the details.
 *
 * x is f32, f64, f16 or bf16. `scale` and `bias` may each be NULL. They have x's type, or f32 if
 * that is f16 or bf16. Their shape is that of the normalised axes for LayerNorm and RMSNorm, and
 * [channels] for the others.
 *
 * These are builders: see weft/graph.h. Errors are a wrong type or shape, nothing to normalise
 * over, an epsilon that is not finite and positive, and groups that do not divide the channels. */
#ifndef WEFT_NORM_H
#define WEFT_NORM_H

#include <weft/graph.h>

/* With x of shape [N, C, ...], or [N, ..., C] for channels last. */
typedef enum weft_norm_kind {
    WEFT_LAYER_NORM = 1,    /* over the last axes. Statistics have the shape of the other axes */
    WEFT_RMS_NORM = 2,      /* the same, with the mean taken as zero */
    WEFT_GROUP_NORM = 3,    /* over each sample's groups of channels. Statistics are [N, groups] */
    WEFT_INSTANCE_NORM = 4, /* over each sample's channels. Statistics are [N, C] */
    WEFT_BATCH_NORM = 5     /* over each channel of the whole batch. Statistics are [C] */
} weft_norm_kind;

/* For a layer's options: whatever PyTorch's layer of that kind has by default. */
#define WEFT_NORM_USUAL (-1)

/* As a momentum: the running statistics are the plain average of all batches. For layers alone. */
#define WEFT_NORM_AVERAGE (-1.0)

/* A norm ignores the fields that do not concern it. */
typedef struct weft_norm_options {
    size_t size;
    double epsilon;
    double momentum; /* the weight of each batch in the running statistics, from 0 to 1 */
    /* How many trailing axes LayerNorm and RMSNorm cover. 0: the rank of scale or bias, or 1. */
    int32_t axes;
    int32_t channels_last;
    /* 1 uses the running statistics in training too, as constants, and never updates them. */
    int32_t frozen;

    /* Whether a layer has each of these: 1, 0 or WEFT_NORM_USUAL. */
    int32_t scale;              /* usual for all but InstanceNorm */
    int32_t bias;               /* usual for all but InstanceNorm and RMSNorm */
    int32_t running_statistics; /* usual for BatchNorm, and possible for InstanceNorm */
    /* Of a layer's scale and bias. WEFT_NO_DTYPE: f64 for an f64 input, otherwise f32. */
    weft_dtype parameter_dtype;
    int32_t reserved; /* zero */
} weft_norm_options;

#define WEFT_NORM_DEFAULTS                                                                         \
    {                                                                                              \
        sizeof(weft_norm_options), 1e-5, 0.1, 0, 0, 0, WEFT_NORM_USUAL, WEFT_NORM_USUAL,           \
            WEFT_NORM_USUAL, WEFT_NO_DTYPE, 0                                                      \
    }

/* ---- Functions of a given scale and bias ---- */

WEFT_API weft_value *weft_layer_norm(weft_graph *graph, weft_value *x, weft_value *scale,
                                     weft_value *bias, const weft_norm_options *options);
WEFT_API weft_value *weft_rms_norm(weft_graph *graph, weft_value *x, weft_value *scale,
                                   weft_value *bias, const weft_norm_options *options);
WEFT_API weft_value *weft_group_norm(weft_graph *graph, weft_value *x, int64_t groups,
                                     weft_value *scale, weft_value *bias,
                                     const weft_norm_options *options);

/* The running statistics, of shape [channels], are both given or both NULL. Inference plans
 * normalise with them. Training plans update them, so for those they must be variables, unless the
 * norm is frozen. Taking a batch's statistics from one value per channel is an error. */
WEFT_API weft_value *weft_batch_norm(weft_graph *graph, weft_value *x, weft_value *scale,
                                     weft_value *bias, weft_value *running_mean,
                                     weft_value *running_variance,
                                     const weft_norm_options *options);
WEFT_API weft_value *weft_instance_norm(weft_graph *graph, weft_value *x, weft_value *scale,
                                        weft_value *bias, weft_value *running_mean,
                                        weft_value *running_variance,
                                        const weft_norm_options *options);

/* The norm of x + residual, which have one type and shape, as one node. If `sum` is not NULL it
 * receives x + residual, or NULL on failure. */
WEFT_API weft_value *weft_add_layer_norm(weft_graph *graph, weft_value *x, weft_value *residual,
                                         weft_value *scale, weft_value *bias, weft_value **sum,
                                         const weft_norm_options *options);
WEFT_API weft_value *weft_add_rms_norm(weft_graph *graph, weft_value *x, weft_value *residual,
                                       weft_value *scale, weft_value *bias, weft_value **sum,
                                       const weft_norm_options *options);

/* ---- Layers ----
 * They own the parameters NAME.weight (ones) and NAME.bias (zeros), and the buffers
 * NAME.running_mean, NAME.running_var and NAME.num_batches_tracked, as far as the options ask for
 * them. The dimensions that give those their shapes cannot be WEFT_ANY. */

WEFT_API weft_value *weft_nn_layer_norm(weft_graph *graph, const char *name, weft_value *x,
                                        const weft_norm_options *options);
WEFT_API weft_value *weft_nn_rms_norm(weft_graph *graph, const char *name, weft_value *x,
                                      const weft_norm_options *options);
WEFT_API weft_value *weft_nn_group_norm(weft_graph *graph, const char *name, weft_value *x,
                                        int64_t groups, const weft_norm_options *options);
WEFT_API weft_value *weft_nn_instance_norm(weft_graph *graph, const char *name, weft_value *x,
                                           const weft_norm_options *options);
WEFT_API weft_value *weft_nn_batch_norm(weft_graph *graph, const char *name, weft_value *x,
                                        const weft_norm_options *options);

/* ---- Statistics ---- */

/* The statistics that the norm whose result is `y` uses in a run: the batch's, the running or the
 * saved ones, by the plan's mode. They are f32, or f64 for an f64 input, and constants to
 * differentiation. For RMSNorm they are zero and the mean square. */
WEFT_API weft_value *weft_norm_mean(weft_graph *graph, weft_value *y);
WEFT_API weft_value *weft_norm_variance(weft_graph *graph, weft_value *y);

/* Normalises with the caller's statistics, in every mode, and treats them as constants. They have
 * any floating-point type, and the shape given at weft_norm_kind, from which GroupNorm takes its
 * groups. RMSNorm ignores `mean`, which may then be NULL. */
WEFT_API weft_value *weft_norm_forward(weft_graph *graph, weft_norm_kind kind, weft_value *x,
                                       weft_value *scale, weft_value *bias, weft_value *mean,
                                       weft_value *variance, const weft_norm_options *options);

/* The backward node, given the gradient `dy` that arrives at the result. The statistics are taken
 * to be those of x, or constants if the options say `frozen`. Sets `gradients` to those of x, the
 * scale and the bias, or to NULLs on failure; a plan computes only those that it needs. The last
 * two have the type of `scale`, or with none that of the statistics that a norm of x gives. */
WEFT_API weft_status weft_norm_backward(weft_graph *graph, weft_norm_kind kind, weft_value *dy,
                                        weft_value *x, weft_value *scale, weft_value *mean,
                                        weft_value *variance, weft_value *gradients[3],
                                        const weft_norm_options *options);

#endif

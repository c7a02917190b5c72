/* Optimizers and learning-rate schedules, with PyTorch's formulas and defaults.
 *
 * An optimizer is a builder (see weft/graph.h) that differentiates the scalar `loss` and returns an
 * update. Each run of a plan that has the update among its outputs takes one step. The optimizer's
 * state is in variables with the role WEFT_TRAINING_STATE, so checkpoints hold it. An f16 or bf16
 * parameter is trained through an f32 master copy. docs/ops/optimizers.md has the formulas. */
#ifndef WEFT_OPTIM_H
#define WEFT_OPTIM_H

#include <weft/executor.h>

/* ---- Schedules ---- */

typedef enum weft_schedule_kind {
    WEFT_SCHEDULE_CONSTANT = 0,
    WEFT_SCHEDULE_STEP = 1,        /* times `gamma` after every `period` steps */
    WEFT_SCHEDULE_EXPONENTIAL = 2, /* times `gamma` per `period` steps, smoothly */
    WEFT_SCHEDULE_COSINE = 3,      /* half a cosine, down to `min_factor` at `total_steps` */
    WEFT_SCHEDULE_PLATEAU = 4      /* times `gamma` when weft_report_metric() sees no progress */
} weft_schedule_kind;

/* A factor on the learning rate, which the optimizer works out from its own count of steps. */
typedef struct weft_schedule {
    size_t size;
    weft_schedule_kind kind;
    int32_t maximize; /* plateau: 1 if a higher metric is better */
    /* Step i, from 0, of these has the factor (i + 1) / warmup_steps. The decay starts after. */
    int64_t warmup_steps;
    int64_t total_steps; /* cosine: the warm-up included */
    int64_t period;
    double gamma;
    double min_factor; /* no decay goes below it */
    int64_t patience;  /* plateau: how many reports in a row may show no progress */
    int64_t cooldown;  /* plateau: how many reports after a cut are not held against the patience */
    double threshold;  /* plateau: progress beats the best metric by this fraction of its size */
} weft_schedule;

#define WEFT_SCHEDULE_DEFAULTS                                                                     \
    { sizeof(weft_schedule), WEFT_SCHEDULE_CONSTANT, 0, 0, 0, 1, 0.1, 0, 10, 0, 1e-4 }

/* ---- What every optimizer can do ---- */

/* Parameters that are trained differently from the rest. */
typedef struct weft_parameter_group {
    size_t size;
    weft_values parameters;
    double learning_rate_factor; /* on the optimizer's rate, so that schedules still apply */
    double weight_decay;         /* -1: the optimizer's */
} weft_parameter_group;

#define WEFT_PARAMETER_GROUP_DEFAULTS                                                              \
    { sizeof(weft_parameter_group), {NULL, 0}, 1, -1 }

/* Dynamic loss scaling keeps f16 gradients from rounding to zero. The loss is multiplied by a scale
 * before it is differentiated, and a step whose gradients are not all finite is skipped. */
typedef struct weft_loss_scaling {
    size_t size;
    double initial_scale;
    double growth_factor;    /* at least 1 */
    double backoff_factor;   /* for each skipped step; above 0 and at most 1 */
    int64_t growth_interval; /* the scale grows after this many steps with none skipped */
} weft_loss_scaling;

#define WEFT_LOSS_SCALING_DEFAULTS                                                                 \
    { sizeof(weft_loss_scaling), 65536, 2, 0.5, 2000 }

/* The library's struct, valid until the callback returns. */
typedef struct weft_gradient_transform {
    size_t size;
    weft_graph *graph;
    void *user_data;
    weft_values parameters;
    weft_value **gradients;   /* one per parameter, times the loss scale. Replace any of them */
    weft_value *batch_weight; /* an f32 scalar or NULL, which may be replaced too */
    weft_value *loss;         /* NULL if the options give the gradients */
} weft_gradient_transform;

/* Gradients are transformed, accumulated, checked for overflow and clipped, in that order. */
typedef struct weft_training_options {
    size_t size;
    /* The scope of the state, as in "optimizer.fc1.weight.exp_avg". NULL: "optimizer", or if that
     * is taken "optimizer_2" and so on. */
    const char *name;
    /* What to train, each listed once. Empty: every parameter built so far. Those that the
     * loss does not depend on are left alone, and so are the frozen ones. */
    weft_values parameters;
    weft_values frozen;
    /* In place of a loss, which is then NULL: the gradient of each of `parameters`, in its shape
     * and its type, or f32 for f16 and bf16. */
    weft_values gradients;
    const weft_parameter_group *groups; /* an array; no parameter may be in two */
    size_t group_count;
    const weft_schedule *schedule; /* NULL: a constant rate */
    double max_gradient_norm;      /* clips the norm of all gradients together; 0 does not */
    /* A step is taken once per this many runs, with the mean of their gradients. `batch_weight`, a
     * scalar such as the batch's number of samples, weights that mean; NULL is 1. A batch of
     * weight 0 adds nothing, even if its loss is a sum divided by a count of 0. A step whose
     * weights add up to 0 is skipped. */
    int64_t accumulation_steps;
    weft_value *batch_weight;
    /* It needs a loss. NULL: none, or the defaults after weft_mixed_precision() with f16. */
    const weft_loss_scaling *loss_scaling;
    /* Optional, and called once, while the optimizer is built: a place to add nodes that change the
     * gradients, to average them over processes, say. Report a failure with weft_op_fail(). */
    weft_status (*transform_gradients)(weft_gradient_transform *transform);
    void *user_data;
    /* The same before the loss is scaled and differentiated, if there is one. It may replace the
     * loss and the batch weight, and has no gradients. */
    weft_status (*transform_loss)(weft_gradient_transform *transform);
} weft_training_options;

/* clang-format off */
#define WEFT_TRAINING_DEFAULTS                                                                     \
    { sizeof(weft_training_options), NULL, {NULL, 0}, {NULL, 0}, {NULL, 0}, NULL, 0, NULL, 0, 1,   \
      NULL, NULL, NULL, NULL, NULL }
/* clang-format on */

/* ---- Optimizers ----
 *
 * Numbers must be finite and not negative, and the betas and alpha below 1. */

typedef struct weft_sgd_options {
    size_t size;
    const weft_training_options *training;
    double learning_rate, weight_decay;
    double momentum, dampening;
    int32_t nesterov; /* needs momentum, and no dampening */
    int32_t reserved; /* zero */
} weft_sgd_options;

#define WEFT_SGD_DEFAULTS                                                                          \
    { sizeof(weft_sgd_options), NULL, 1e-3, 0, 0, 0, 0, 0 }

WEFT_API weft_value *weft_sgd(weft_graph *graph, weft_value *loss, const weft_sgd_options *options);

typedef struct weft_adam_options {
    size_t size;
    const weft_training_options *training;
    double learning_rate, weight_decay;
    double beta1, beta2, epsilon;
    int32_t amsgrad;  /* 1 divides by the largest second moment so far */
    int32_t reserved; /* zero */
    /* With 1, a step leaves alone the rows of an embedding that it did not read, and their moments,
     * as PyTorch's SparseAdam does. Other parameters are trained as usual. It needs a parameter
     * that is read only by rows, and no accumulation. */
    int64_t lazy;
} weft_adam_options;

typedef weft_adam_options weft_adamw_options;

#define WEFT_ADAM_DEFAULTS                                                                         \
    { sizeof(weft_adam_options), NULL, 1e-3, 0, 0.9, 0.999, 1e-8, 0, 0, 0 }
#define WEFT_ADAMW_DEFAULTS                                                                        \
    { sizeof(weft_adamw_options), NULL, 1e-3, 0.01, 0.9, 0.999, 1e-8, 0, 0, 0 }

/* Adam adds the weight decay to the gradient. AdamW takes it off the weights directly. */
WEFT_API weft_value *weft_adam(weft_graph *graph, weft_value *loss,
                               const weft_adam_options *options);
WEFT_API weft_value *weft_adamw(weft_graph *graph, weft_value *loss,
                                const weft_adamw_options *options);

typedef struct weft_adagrad_options {
    size_t size;
    const weft_training_options *training;
    double learning_rate, weight_decay;
    double learning_rate_decay, initial_accumulator, epsilon;
    int64_t lazy; /* as Adam's */
} weft_adagrad_options;

#define WEFT_ADAGRAD_DEFAULTS                                                                      \
    { sizeof(weft_adagrad_options), NULL, 1e-2, 0, 0, 0, 1e-10, 0 }

WEFT_API weft_value *weft_adagrad(weft_graph *graph, weft_value *loss,
                                  const weft_adagrad_options *options);

typedef struct weft_rmsprop_options {
    size_t size;
    const weft_training_options *training;
    double learning_rate, weight_decay;
    double alpha, epsilon, momentum;
    int32_t centered; /* 1 divides by the gradient's deviation, not its root mean square */
    int32_t reserved; /* zero */
} weft_rmsprop_options;

#define WEFT_RMSPROP_DEFAULTS                                                                      \
    { sizeof(weft_rmsprop_options), NULL, 1e-2, 0, 0.99, 1e-8, 0, 0, 0 }

WEFT_API weft_value *weft_rmsprop(weft_graph *graph, weft_value *loss,
                                  const weft_rmsprop_options *options);

typedef struct weft_lamb_options {
    size_t size;
    const weft_training_options *training;
    double learning_rate, weight_decay;
    double beta1, beta2, epsilon;
} weft_lamb_options;

#define WEFT_LAMB_DEFAULTS                                                                         \
    { sizeof(weft_lamb_options), NULL, 1e-3, 0.01, 0.9, 0.999, 1e-6 }

/* AdamW's direction, scaled for each parameter to that parameter's own norm. */
WEFT_API weft_value *weft_lamb(weft_graph *graph, weft_value *loss,
                               const weft_lamb_options *options);

/* A builder: the Euclidean norm of all elements of one or more float values, as an f64 scalar. It
 * is what clipping measures, and a constant to differentiation. */
WEFT_API weft_value *weft_global_norm(weft_graph *graph, weft_values values);

/* ---- L-BFGS ---- */

typedef struct weft_lbfgs_options {
    size_t size;
    const char *name; /* the scope of the state. NULL: "lbfgs", then "lbfgs_2" and so on */
    /* What to train, all f32 or all f64. Empty: every parameter that the loss depends on. */
    weft_values parameters;
    int64_t iterations; /* the most in one run */
    int64_t history;    /* how many iterations are remembered, at two numbers for each element */
    /* A run ends early once no element of the gradient is above the first, or once an iteration
     * changes the loss, or every element, by no more than the second. */
    double gradient_tolerance, change_tolerance;
} weft_lbfgs_options;

#define WEFT_LBFGS_DEFAULTS                                                                        \
    { sizeof(weft_lbfgs_options), NULL, {NULL, 0}, 20, 100, 1e-7, 1e-9 }

/* A quasi-Newton method with a strong Wolfe line search, for a smooth loss over all the data. One
 * run makes several iterations, each of which computes the loss once or more. `loss` itself is the
 * one before them, and is never raised. There is no learning rate, so the calls under "Between
 * runs" do not take this update. */
WEFT_API weft_value *weft_lbfgs(weft_graph *graph, weft_value *loss,
                                const weft_lbfgs_options *options);

/* ---- Moving averages ---- */

/* An update that carries out `update`, and then moves an average of each parameter and buffer in
 * the scope `from` towards its new value:
 *
 *     average = decay * average + (1 - decay) * variable
 *
 * The average of "from.name" is the variable "to.name", which is made if there is none. Both scopes
 * are given in full, and `from` may be "" for the whole graph. The first step is copied, as is
 * every run at a decay of 0, and integers are always copied. If `update` has optimizers, a run in
 * which none of them takes a step leaves the averages as they are. `update` may be NULL. */
WEFT_API weft_value *weft_moving_average(weft_graph *graph, weft_value *update, const char *from,
                                         const char *to, double decay);

/* ---- Between runs ----
 *
 * `update` is what an optimizer returned. These read or write the executor's variables, and fail as
 * weft_read_variable() and weft_write_variable() do. Nothing is recompiled. */

/* Sets the rate that the schedule and the groups' factors multiply. */
WEFT_API weft_status weft_set_learning_rate(weft_executor *executor, const weft_value *update,
                                            double learning_rate);

/* Tells a WEFT_SCHEDULE_PLATEAU how training is going: the validation loss of an epoch, say. */
WEFT_API weft_status weft_report_metric(weft_executor *executor, const weft_value *update,
                                        double metric);

typedef struct weft_optimizer_state {
    size_t size;
    int64_t steps;        /* taken so far; skipped ones do not count */
    double learning_rate; /* of the next step, with the schedule's factor */
    double loss_scale;    /* 1 with no loss scaling */
} weft_optimizer_state;

#define WEFT_OPTIMIZER_STATE_DEFAULTS                                                              \
    { sizeof(weft_optimizer_state), 0, 0, 0 }

WEFT_API weft_status weft_read_optimizer(weft_executor *executor, const weft_value *update,
                                         weft_optimizer_state *state);

#endif

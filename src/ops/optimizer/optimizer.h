/* "optimizer_step" is the update that every optimizer builds. For each element of each parameter:
 *
 *     gradient = the raw gradient, clipped, and with loss scaling and accumulation undone
 *     weight  -= learning rate * direction(gradient, moments, weight)
 *
 * Moments are the running averages that an algorithm keeps for each element. The step's scalars are
 * in device memory, so a kernel calls wf_decide_step(), goes over the parameters, and then calls
 * wf_finish_step().
 *
 * A parameter may have a sparse gradient, and then only the rows that it lists take the step. A
 * rewrite arranges that where the other rows would not move. "lazy_optimizer_step" is the same op
 * with sparse gradients from the start, which only its stored form has room for.
 *
 * "global_norm" takes any number of floats, and gives the root of the sum of all their squares, as
 * an f64 scalar.
 *
 *     formulas.h      each algorithm's direction, for every device
 *     optimizer.c     the ops; src/nn has the public optimizers that build them
 *     cpu.c, simd.c   the CPU's kernels */
#ifndef WF_OPS_OPTIMIZER_OPTIMIZER_H
#define WF_OPS_OPTIMIZER_OPTIMIZER_H

#include <float.h>
#include <math.h>

#include <weft/op.h>
#include <weft/optim.h>

#include "base/tensor.h"

/* Beside each algorithm is what it keeps in moments 0, 1 and 2. A feature such as momentum is on if
 * its optional moment is present. */
typedef enum wf_algorithm {
    WF_SGD,     /* 0: momentum, optional */
    WF_ADAM,    /* 0: mean. 1: mean square. 2: its maximum, for AMSGrad */
    WF_ADAMW,   /* as Adam */
    WF_ADAGRAD, /* 1: sum of squares */
    WF_RMSPROP, /* 0: momentum, optional. 1: mean square. 2: mean, if centered */
    WF_LAMB,    /* 0: mean. 1: mean square */
    WF_ALGORITHMS
} wf_algorithm;

enum { WF_MOMENTS = 3 };

/* The numbers of one step that are the same for every parameter. formulas.h applies them. */
typedef struct wf_update_rule {
    wf_algorithm algorithm;
    bool nesterov;
    double learning_rate;
    /* Their product clips, and undoes loss scaling and accumulation. The second is 1, unless one
     * factor would be too small for f32. */
    double gradient_scales[2];
    /* Moment i becomes keep[i] * itself + take[i] * its new term. Moment 2 moves as 1 does. */
    double keep[2], take[2];
    /* Undo the zeros that the moments started from: for moment 0, and for the root of moment 1. */
    double correction[2];
    double epsilon;
} wf_update_rule;

/* The tensors of one parameter, of which the first two are required. Master, accumulator and
 * moments have the type that the parameter is computed in. The gradient has either type. */
enum {
    WF_SLOT_PARAMETER,
    WF_SLOT_GRADIENT,
    /* The f32 copy of an f16 or bf16 parameter, in which small updates add up. Where an element
     * does not round to the parameter's, as at first or after a write, the parameter's replaces it.
     */
    WF_SLOT_MASTER,
    WF_SLOT_ACCUMULATOR,
    WF_SLOT_MOMENTS, /* WF_MOMENTS of them */
    /* With these i64 [n], the gradient is [n, ...], and its row i is that of the parameter's row
     * rows[i]. No row is listed twice, and an entry that is no row is passed over. */
    WF_SLOT_ROWS = WF_SLOT_MOMENTS + WF_MOMENTS,
    WF_SLOTS
};

/* What may differ from one parameter to the next. */
typedef struct wf_parameter_setting {
    double learning_rate_factor, weight_decay;
} wf_parameter_setting;

/* The first inputs, of which three are required. WF_SLOTS for each parameter follow them. */
enum {
    WF_STEP_LEARNING_RATE,      /* f64 variable */
    WF_STEP_COUNT,              /* i64 variable */
    WF_STEP_SETTINGS,           /* f64 [parameters, 2]: a wf_parameter_setting for each */
    WF_STEP_GRADIENT_NORM,      /* f64, of the gradient slots as they are */
    WF_STEP_PLATEAU,            /* f64 [4] variable: a wf_plateau */
    WF_STEP_LOSS_SCALE,         /* f32 variable */
    WF_STEP_CLEAN_STEPS,        /* i64 variable: steps since the loss scale changed */
    WF_STEP_BATCH_WEIGHT,       /* f32 */
    WF_STEP_ACCUMULATED_RUNS,   /* i64 variable */
    WF_STEP_ACCUMULATED_WEIGHT, /* f64 variable */
    WF_STEP_CONTROLS
};

typedef struct wf_plateau {
    double factor, best, bad_reports, cooldown_left;
} wf_plateau;

typedef struct wf_step_attributes {
    int64_t algorithm;   /* a wf_algorithm */
    double beta1, beta2; /* momentum is beta1, and RMSprop's alpha is beta2 */
    double dampening, epsilon, learning_rate_decay;
    int64_t nesterov;

    double max_gradient_norm;
    /* With accumulators, each gradient slot holds the weighted sum so far, this run included. */
    int64_t accumulation_steps;
    double growth_factor, backoff_factor;
    int64_t growth_interval;

    /* As in weft_schedule. */
    int64_t schedule, maximize, warmup_steps, total_steps, period, patience, cooldown;
    double gamma, min_factor, threshold;
} wf_step_attributes;

/* The data of the first inputs; NULL where absent. */
typedef struct wf_step_controls {
    void *data[WF_STEP_CONTROLS];
} wf_step_controls;

typedef enum wf_step_action {
    WF_ACCUMULATE, /* store the gradient slots in the accumulators */
    WF_APPLY,      /* update the parameters, and zero the accumulators */
    WF_OVERFLOWED, /* a scaled gradient is not finite: only zero the accumulators */
    WF_WEIGHTLESS  /* the batches' weights add up to 0: likewise */
} wf_step_action;

/* What the schedule multiplies the learning rate by, that many steps after the warm-up. */
WF_INLINE double wf_decay_factor(const wf_step_attributes *a, int64_t steps_decayed,
                                 double plateau_factor) {
    const double half_turn = 3.14159265358979323846;
    const int64_t periods = steps_decayed / a->period, span = a->total_steps - a->warmup_steps;
    switch (a->schedule) {
    case WEFT_SCHEDULE_STEP:
        return fmax(a->min_factor, pow(a->gamma, (double)periods));
    case WEFT_SCHEDULE_EXPONENTIAL:
        return fmax(a->min_factor, pow(a->gamma, (double)steps_decayed / (double)a->period));
    case WEFT_SCHEDULE_COSINE: {
        const double angle = half_turn * (double)wf_min(steps_decayed, span) / (double)span;
        return a->min_factor + (1 - a->min_factor) * (1 + cos(angle)) / 2;
    }
    default:
        return plateau_factor;
    }
}

/* The rate of the step that follows `steps` others. `plateau` may be NULL. */
WF_INLINE double wf_scheduled_rate(const wf_step_attributes *a, double rate, int64_t steps,
                                   const wf_plateau *plateau) {
    const int64_t steps_decayed = wf_max(steps, a->warmup_steps) - a->warmup_steps;
    if (steps < a->warmup_steps)
        rate *= (double)(steps + 1) / (double)a->warmup_steps;
    return rate * wf_decay_factor(a, steps_decayed, plateau ? plateau->factor : 1) /
           (1 + (double)steps * a->learning_rate_decay);
}

/* The rule of the step that follows `steps` others, without its rate and its gradient scales. */
WF_INLINE wf_update_rule wf_rule_after(const wf_step_attributes *a, int64_t steps) {
    wf_update_rule rule = {
        (wf_algorithm)a->algorithm,   a->nesterov != 0, 0,         {1, 1}, {a->beta1, a->beta2},
        {1 - a->beta1, 1 - a->beta2}, {1, 1},           a->epsilon};
    if (rule.algorithm == WF_SGD || rule.algorithm == WF_RMSPROP) {
        rule.take[0] = steps == 0 ? 1 : 1 - a->dampening;
    } else if (rule.algorithm == WF_ADAGRAD) {
        rule.keep[1] = rule.take[1] = 1;
    } else {
        rule.correction[0] = 1 / (1 - pow(a->beta1, (double)steps + 1));
        rule.correction[1] = 1 / sqrt(1 - pow(a->beta2, (double)steps + 1));
    }
    return rule;
}

/* The rule for a sparse gradient. PyTorch's SparseAdam, unlike its Adam, adds epsilon to the root
 * before correcting it. */
WF_INLINE wf_update_rule wf_rule_for_rows(wf_update_rule rule) {
    rule.epsilon *= rule.correction[1];
    return rule;
}

/* The total weight of the batches whose gradients are in the gradient slots. */
WF_INLINE double wf_total_batch_weight(const wf_step_controls *controls) {
    const float *batch = (const float *)controls->data[WF_STEP_BATCH_WEIGHT];
    const double *earlier = (const double *)controls->data[WF_STEP_ACCUMULATED_WEIGHT];
    return (earlier ? *earlier : 0) + (batch ? *batch : 1);
}

/* `norm` is that of the gradients before they are scaled. A factor that would be flushed to zero is
 * applied as its square root, twice. */
WF_INLINE void wf_clip_gradients(double scales[2], double norm, double max_norm) {
    const double scaled_norm = norm * fabs(scales[0]) + 1e-6;
    double factor = fmin(1.0, max_norm / scaled_norm);
    if (factor < 1 && factor * fabs(scales[0]) < FLT_MIN)
        scales[1] = factor = sqrt(max_norm) / sqrt(scaled_norm);
    scales[0] *= factor;
}

/* Sets `rule` if the action is WF_APPLY. Changes no variable. */
WF_INLINE wf_step_action wf_decide_step(const wf_step_attributes *a,
                                        const wf_step_controls *controls, wf_update_rule *rule) {
    const int64_t *runs = (const int64_t *)controls->data[WF_STEP_ACCUMULATED_RUNS];
    const float *loss_scale = (const float *)controls->data[WF_STEP_LOSS_SCALE];
    const double *norm = (const double *)controls->data[WF_STEP_GRADIENT_NORM];
    const double weight = wf_total_batch_weight(controls);
    if (runs && *runs < a->accumulation_steps - 1)
        return WF_ACCUMULATE;
    if (weight == 0)
        return WF_WEIGHTLESS;
    if (loss_scale && norm && !(*norm <= DBL_MAX))
        return WF_OVERFLOWED;

    const int64_t steps = *(const int64_t *)controls->data[WF_STEP_COUNT];
    *rule = wf_rule_after(a, steps);
    rule->learning_rate =
        wf_scheduled_rate(a, *(const double *)controls->data[WF_STEP_LEARNING_RATE], steps,
                          (const wf_plateau *)controls->data[WF_STEP_PLATEAU]);
    rule->gradient_scales[0] = 1 / ((runs ? weight : 1) * (loss_scale ? *loss_scale : 1));
    if (norm && a->max_gradient_norm > 0)
        wf_clip_gradients(rule->gradient_scales, *norm, a->max_gradient_norm);
    return WF_APPLY;
}

/* Lowers the scale after an overflow, and raises it after `growth_interval` steps without one. */
WF_INLINE void wf_adjust_loss_scale(const wf_step_attributes *a, bool overflowed, float *scale,
                                    int64_t *clean_steps) {
    if (!overflowed && *clean_steps < INT64_MAX && ++*clean_steps < a->growth_interval)
        return;
    *clean_steps = 0;
    /* From 0 or infinity the scale could never come back. */
    const double next = *scale * (overflowed ? a->backoff_factor : a->growth_factor);
    if (next >= FLT_MIN && next <= FLT_MAX)
        *scale = (float)next;
}

/* Updates the counters and the loss scale, once the parameters have been dealt with. */
WF_INLINE void wf_finish_step(const wf_step_attributes *a, const wf_step_controls *controls,
                              wf_step_action action) {
    int64_t *runs = (int64_t *)controls->data[WF_STEP_ACCUMULATED_RUNS];
    float *loss_scale = (float *)controls->data[WF_STEP_LOSS_SCALE];
    if (runs) {
        *(double *)controls->data[WF_STEP_ACCUMULATED_WEIGHT] =
            action == WF_ACCUMULATE ? wf_total_batch_weight(controls) : 0;
        *runs = action == WF_ACCUMULATE ? *runs + 1 : 0;
    }
    if (loss_scale && (action == WF_APPLY || action == WF_OVERFLOWED))
        wf_adjust_loss_scale(a, action == WF_OVERFLOWED, loss_scale,
                             (int64_t *)controls->data[WF_STEP_CLEAN_STEPS]);
    int64_t *steps = (int64_t *)controls->data[WF_STEP_COUNT];
    *steps += action == WF_APPLY && *steps < INT64_MAX;
}

extern const weft_op wf_optimizer_step_op, wf_lazy_optimizer_step_op;

weft_status wf_check_parameter_gradient(const weft_value *parameter, const weft_value *gradient);

#endif

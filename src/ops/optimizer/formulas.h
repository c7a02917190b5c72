/* What each optimizer does to one element, written once for vectors and GPU threads.
 * Before including this, define the types `real` (a number or a vector of them) and `real_scalar`,
 * the functions real_sqrt() and real_max(), and WF_FORMULA as the functions' specifiers. */
#ifndef WF_OPS_OPTIMIZER_FORMULAS_H
#define WF_OPS_OPTIMIZER_FORMULAS_H

#include <float.h>
#include <stddef.h>

#include "ops/optimizer/optimizer.h"

/* A wf_update_rule for one parameter, in the working precision. */
typedef struct coefficients {
    real_scalar rate, decay, gradient_scales[2], keep[2], take[2], correction[2], epsilon;
    bool nesterov, has_moment[WF_MOMENTS];
} coefficients;

typedef struct element {
    real weight, moments[WF_MOMENTS];
} element;

WF_FORMULA coefficients coefficients_of(const wf_update_rule *rule, double rate, double decay,
                                        void *const moments[WF_MOMENTS]) {
    /* With an epsilon of 0, an element that has had no gradient would move by 0 / 0. */
    const double least = sizeof(real_scalar) == sizeof(float) ? FLT_MIN : DBL_MIN;
    const coefficients c = {
        (real_scalar)rate,
        (real_scalar)decay,
        {(real_scalar)rule->gradient_scales[0], (real_scalar)rule->gradient_scales[1]},
        {(real_scalar)rule->keep[0], (real_scalar)rule->keep[1]},
        {(real_scalar)rule->take[0], (real_scalar)rule->take[1]},
        {(real_scalar)rule->correction[0], (real_scalar)rule->correction[1]},
        (real_scalar)(rule->epsilon > least ? rule->epsilon : least),
        rule->nesterov,
        {moments[0] != NULL, moments[1] != NULL, moments[2] != NULL}};
    return c;
}

/* keep * moment + take * term */
WF_FORMULA real blend(const coefficients *c, int which, real moment, real term) {
    return c->keep[which] * moment + c->take[which] * term;
}

/* blend() of moment 1 and the gradient's square. The factor is applied first, since the square
 * alone may overflow. */
WF_FORMULA real blend_square(const coefficients *c, real moment, real gradient) {
    return c->keep[1] * moment + c->take[1] * gradient * gradient;
}

/* direction + decay * weight. With no decay an infinite weight, such as a mask's, stays
 * infinite. */
WF_FORMULA real with_decay(const coefficients *c, const element *e, real direction) {
    return c->decay == 0 ? direction : direction + c->decay * e->weight;
}

/* ---- Each direction function updates the moments, and returns what the rate multiplies ---- */

/* m = keep * m + take * gradient. The direction is m, or gradient + keep * m for Nesterov. */
WF_FORMULA real sgd_direction(const coefficients *c, element *e, real gradient) {
    if (!c->has_moment[0])
        return gradient;
    e->moments[0] = blend(c, 0, e->moments[0], gradient);
    return c->nesterov ? gradient + c->keep[0] * e->moments[0] : e->moments[0];
}

/* mean / (sqrt(mean_square) + epsilon), with both corrected for having started at zero. */
WF_FORMULA real adam_ratio(const coefficients *c, real mean, real mean_square) {
    return c->correction[0] * mean / (c->correction[1] * real_sqrt(mean_square) + c->epsilon);
}

/* Updates the averages of the gradient and of its square. AMSGrad divides by the largest mean
 * square so far. */
WF_FORMULA real adam_direction(const coefficients *c, element *e, real gradient) {
    e->moments[0] = blend(c, 0, e->moments[0], gradient);
    e->moments[1] = blend_square(c, e->moments[1], gradient);
    if (!c->has_moment[2])
        return adam_ratio(c, e->moments[0], e->moments[1]);
    e->moments[2] = real_max(e->moments[2], e->moments[1]);
    return adam_ratio(c, e->moments[0], e->moments[2]);
}

/* gradient / (sqrt(spread) + epsilon), then through momentum. The spread is the mean square, less
 * the mean's square if centered. This is AdaGrad too, whose moment 1 is a plain sum. */
WF_FORMULA real rmsprop_direction(const coefficients *c, element *e, real gradient) {
    e->moments[1] = blend_square(c, e->moments[1], gradient);
    real spread = e->moments[1];
    if (c->has_moment[2]) {
        const real zero = {0};
        e->moments[2] = blend(c, 1, e->moments[2], gradient);
        /* Rounding takes a steady gradient's variance below zero. */
        spread = real_max(zero, spread - e->moments[2] * e->moments[2]);
    }
    return sgd_direction(c, e, gradient / (real_sqrt(spread) + c->epsilon));
}

/* AdamW and LAMB add the weight decay to the direction, and the others to the gradient. For LAMB
 * this is the first of two passes. */
WF_FORMULA real next_direction(wf_algorithm algorithm, const coefficients *c, element *e,
                               real raw_gradient) {
    const real gradient = c->gradient_scales[1] * (c->gradient_scales[0] * raw_gradient);
    if (algorithm == WF_ADAMW || algorithm == WF_LAMB)
        return with_decay(c, e, adam_direction(c, e, gradient));
    const real decayed = with_decay(c, e, gradient);
    if (algorithm == WF_ADAM)
        return adam_direction(c, e, decayed);
    return algorithm == WF_SGD ? sgd_direction(c, e, decayed) : rmsprop_direction(c, e, decayed);
}

/* weight -= rate * direction. For LAMB this is the second pass, with the trust ratio in the
 * rate. */
WF_FORMULA void take_step(wf_algorithm algorithm, const coefficients *c, element *e,
                          real raw_gradient) {
    const real direction = algorithm == WF_LAMB
                               ? with_decay(c, e, adam_ratio(c, e->moments[0], e->moments[1]))
                               : next_direction(algorithm, c, e, raw_gradient);
    e->weight -= c->rate * direction;
}

#endif

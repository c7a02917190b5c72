/* An optimizer's step. The formulas, the schedules and the clipping are the library's own. */
#include <weft/optim.h>

#include "base/arithmetic.h"
#include "ops/optimizer/formulas.h"
#include "ops/optimizer/optimizer.h"

static inline real real_sqrt(real x) {
    return sqrt(x);
}

static inline real real_max(real a, real b) {
    return a > b ? a : b;
}

/* What all the parameters share in one step. It is passed on in an array of 16 doubles. */
typedef struct step_decision {
    wf_update_rule rule;
    wf_step_action action;
} step_decision;

/* Works out this step's rate and scales, and counts the step. */
static void begin_update(double *shared, const double *rate, int64_t *steps, const double *norm,
                         const double *plateau_state, float *loss_scale, int64_t *clean_steps,
                         const float *batch_weight, int64_t *runs, double *total_weight,
                         wf_step_attributes attributes) {
    const wf_plateau plateau = {plateau_state ? plateau_state[0] : 1, 0, 0, 0};
    const wf_step_controls controls = {{(void *)rate, steps, NULL, (void *)norm, (void *)&plateau,
                                        loss_scale, clean_steps, (void *)batch_weight, runs,
                                        total_weight}};
    step_decision decision;
    memset(&decision, 0, sizeof decision);
    decision.action = wf_decide_step(&attributes, &controls, &decision.rule);
    wf_finish_step(&attributes, &controls, decision.action);
    memcpy(shared, &decision, sizeof decision);
}

/* Bit i of `moments` says that the parameter has moment i. */
WF_ALWAYS_INLINE element read_element(long i, int moments, const real *weights, const real *moment0,
                                      const real *moment1, const real *moment2) {
    const element e = {
        weights[i],
        {moments & 1 ? moment0[i] : 0, moments & 2 ? moment1[i] : 0, moments & 4 ? moment2[i] : 0}};
    return e;
}

WF_ALWAYS_INLINE void write_element(const element *e, long i, int moments, real *weights,
                                    real *moment0, real *moment1, real *moment2) {
    weights[i] = e->weight;
    if (moments & 1)
        moment0[i] = e->moments[0];
    if (moments & 2)
        moment1[i] = e->moments[1];
    if (moments & 4)
        moment2[i] = e->moments[2];
}

/* The flags are set from constants, so that the loops over the elements have no branches. */
WF_ALWAYS_INLINE coefficients coefficients_for(const wf_update_rule *rule, double rate_factor,
                                               double decay, int moments, bool nesterov) {
    void *const none[3] = {NULL, NULL, NULL};
    coefficients c = coefficients_of(rule, rule->learning_rate * rate_factor, decay, none);
    c.nesterov = nesterov;
    for (int i = 0; i < 3; i++)
        c.has_moment[i] = moments >> i & 1;
    return c;
}

/* weights -= rate * direction(gradients, moments), for `count` rows of `width`. With `rows`, row r
 * of the gradients is for the row rows[r] of the weights, which have `limit` of them. */
static void update(real *weights, const real *gradients, real *moment0, real *moment1,
                   real *moment2, const int64_t *rows, const double *shared, long count, long width,
                   long limit, int algorithm, int moments, bool nesterov, double rate_factor,
                   double decay) {
    step_decision decision;
    memcpy(&decision, shared, sizeof decision);
    if (decision.action != WF_APPLY)
        return;
    if (rows)
        decision.rule = wf_rule_for_rows(decision.rule);
    const coefficients c = coefficients_for(&decision.rule, rate_factor, decay, moments, nesterov);
    for (long r = 0; r < count; r++) {
        if (rows && (rows[r] < 0 || rows[r] >= limit))
            continue;
        const long first = (rows ? (long)rows[r] : r) * width;
        for (long i = 0; i < width; i++) {
            element e = read_element(first + i, moments, weights, moment0, moment1, moment2);
            take_step((wf_algorithm)algorithm, &c, &e, gradients[r * width + i]);
            write_element(&e, first + i, moments, weights, moment0, moment1, moment2);
        }
    }
}

/* weights -= rate * trust * direction, where trust = norm(weights) / norm(direction), or 1 if
 * either is 0. The first pass updates the moments and takes the norms. */
static void update_by_lamb(real *weights, const real *gradients, real *moment0, real *moment1,
                           real *moment2, const double *shared, long count, int moments,
                           double rate_factor, double decay) {
    step_decision decision;
    memcpy(&decision, shared, sizeof decision);
    if (decision.action != WF_APPLY)
        return;
    coefficients c = coefficients_for(&decision.rule, rate_factor, decay, moments, false);
    double weight_squares = 0, direction_squares = 0;
    for (long i = 0; i < count; i++) {
        element e = read_element(i, moments, weights, moment0, moment1, moment2);
        const double direction = next_direction(WF_LAMB, &c, &e, gradients[i]);
        write_element(&e, i, moments, weights, moment0, moment1, moment2);
        weight_squares += (double)e.weight * e.weight;
        direction_squares += direction * direction;
    }
    if (weight_squares > 0 && direction_squares > 0)
        c.rate = (real)(c.rate * (sqrt)(weight_squares / direction_squares));
    for (long i = 0; i < count; i++) {
        element e = read_element(i, moments, weights, moment0, moment1, moment2);
        take_step(WF_LAMB, &c, &e, gradients[i]);
        weights[i] = e.weight;
    }
}

/* Keeps the gradients' sums for the next call, or clears them once a step has used them. */
static void keep_gradients(real *accumulator, const real *sums, const double *shared, long count) {
    step_decision decision;
    memcpy(&decision, shared, sizeof decision);
    for (long i = 0; i < count; i++)
        accumulator[i] = decision.action == WF_ACCUMULATE ? sums[i] : 0;
}

/* norm = sqrt(norm^2 + sum(x^2)). If the squares overflow, or are so small that some may have been
 * lost, they are summed again after a scaling by `leap`, which is a power of two. */
static void add_to_norm(double *norm, const real *x, long count, real leap, double too_small) {
    real zoom = 1;
    for (int pass = 0; pass < 2; pass++) {
        double sum = 0;
        for (long start = 0; start < count; start += 512) {
            const long length = count - start < 512 ? count - start : 512, whole = length / 8 * 8;
            real parts[8] = {0};
            for (long i = start; i < start + whole; i += 8)
                for (long lane = 0; lane < 8; lane++)
                    parts[lane] += (zoom * x[i + lane]) * (zoom * x[i + lane]);
            for (long i = start + whole; i < start + length; i++)
                sum += (zoom * x[i]) * (zoom * x[i]);
            for (long lane = 0; lane < 8; lane++)
                sum += parts[lane];
        }
        if (pass == 1 || !(isinf(sum) || sum < too_small)) {
            *norm = (hypot)(*norm, (sqrt)(sum) / zoom);
            return;
        }
        zoom = isinf(sum) ? 1 / leap : leap;
    }
}

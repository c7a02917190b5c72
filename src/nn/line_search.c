/* Each trip tries one step. The search keeps two earlier ones: `best` has the lowest loss, and
 * `other` is at first the one before it. Steps grow until one is too long, or the slope has turned
 * upwards. From then on a minimum is bracketed between the two, and each trip narrows the gap. */
#include "nn/line_search.h"

#include <weft/control.h>
#include <weft/elementwise.h>
#include <weft/layout.h>
#include <weft/reduce.h>

#define SUFFICIENT_DECREASE 1e-4 /* the share of the decrease that the first slope promises */
#define FLAT_ENOUGH 0.9          /* the share of the first slope that may be left */

enum { MOST_TRIALS = 26 };

weft_value *wf_dot(weft_graph *g, weft_value *a, weft_value *b) {
    return weft_sum(g, weft_mul(g, a, b), NULL);
}

static weft_value *number_like(weft_graph *g, weft_value *like, double number) {
    return weft_scalar(g, weft_value_dtype(like), number);
}

weft_value *wf_exceeds(weft_graph *g, weft_value *vector, double magnitude) {
    return weft_greater(g, weft_max(g, weft_abs(g, vector), NULL),
                        number_like(g, vector, magnitude));
}

/* A step, with the loss there and its slope along the line. All are scalars. */
typedef struct point {
    weft_value *step, *loss, *slope;
} point;

static point choose_point(weft_graph *g, weft_value *condition, point if_true, point if_false) {
    return (point){weft_where(g, condition, if_true.step, if_false.step),
                   weft_where(g, condition, if_true.loss, if_false.loss),
                   weft_where(g, condition, if_true.slope, if_false.slope)};
}

/* A search neither starts from nor moves to a point that is not. */
static weft_value *is_finite(weft_graph *g, point p) {
    return weft_logical_and(g, weft_isfinite(g, p.loss), weft_isfinite(g, p.slope));
}

/* ---- The next step to try ---- */

/* The minimum of the cubic that has the losses and slopes of a and b, kept within [low, high]. If
 * it has none, or a loss is not finite, this is the middle of that range.
 *
 *     d1 = a' + b' - 3 (f(b) - f(a)) / (b - a)        d2 = sign(b - a) sqrt(d1^2 - a' b')
 *     minimum = b - (b - a) (b' + d2 - d1) / (b' - a' + 2 d2) */
static weft_value *interpolate(weft_graph *g, point a, point b, weft_value *low, weft_value *high) {
    weft_value *gap = weft_sub(g, b.step, a.step);
    weft_value *chord = weft_div(g, weft_sub(g, b.loss, a.loss), gap);
    weft_value *d1 = weft_sub(g, weft_add(g, a.slope, b.slope), weft_mul_scalar(g, chord, 3));
    weft_value *root = weft_sqrt(g, weft_sub(g, weft_square(g, d1), weft_mul(g, a.slope, b.slope)));
    weft_value *d2 = weft_mul(g, weft_sign(g, gap), root);
    weft_value *share =
        weft_div(g, weft_sub(g, weft_add(g, b.slope, d2), d1),
                 weft_add(g, weft_sub(g, b.slope, a.slope), weft_mul_scalar(g, d2, 2)));
    weft_value *minimum = weft_sub(g, b.step, weft_mul(g, gap, share));
    return weft_where(g, weft_isnan(g, minimum), weft_mul_scalar(g, weft_add(g, low, high), 0.5),
                      weft_minimum(g, weft_maximum(g, minimum, low), high));
}

/* What passes from one trip to the next. */
typedef struct search {
    point best, other;
    weft_value *best_gradient;
    weft_value *next_step, *trials;
    weft_value *is_bracketed, *was_near_end, *goes_on;
} search;

/* Within a bracket, a step in its outer tenths narrows it little. One such step is allowed, unless
 * it is at the very end. A second in a row is moved inwards. */
static void choose_next_step(weft_graph *g, search *s) {
    weft_value *gap = weft_sub(g, s->best.step, s->other.step);
    weft_value *low = weft_where(g, s->is_bracketed, weft_minimum(g, s->best.step, s->other.step),
                                 weft_add(g, s->best.step, weft_mul_scalar(g, gap, 0.01)));
    weft_value *high = weft_where(g, s->is_bracketed, weft_maximum(g, s->best.step, s->other.step),
                                  weft_mul_scalar(g, s->best.step, 10));
    weft_value *step = interpolate(g, s->other, s->best, low, high);

    weft_value *tenth = weft_mul_scalar(g, weft_abs(g, gap), 0.1);
    weft_value *to_end = weft_minimum(g, weft_sub(g, high, step), weft_sub(g, step, low));
    weft_value *is_near_end = weft_logical_and(g, s->is_bracketed, weft_less(g, to_end, tenth));
    weft_value *is_at_end = weft_less_equal(g, to_end, number_like(g, step, 0));
    weft_value *moves =
        weft_logical_and(g, is_near_end, weft_logical_or(g, s->was_near_end, is_at_end));
    weft_value *inner =
        weft_minimum(g, weft_maximum(g, step, weft_add(g, low, tenth)), weft_sub(g, high, tenth));
    s->next_step = weft_where(g, moves, inner, step);
    s->was_near_end = weft_logical_xor(g, is_near_end, moves);
}

/* ---- One trial ---- */

/* The loss has not fallen enough, or is not below the best. NaN counts as too high. */
static weft_value *is_too_long(weft_graph *g, const search *s, point start, point tried) {
    weft_value *promised =
        weft_mul(g, weft_mul_scalar(g, tried.step, SUFFICIENT_DECREASE), start.slope);
    weft_value *falls = weft_less_equal(g, tried.loss, weft_add(g, start.loss, promised));
    weft_value *must_improve = weft_logical_or(
        g, s->is_bracketed, weft_greater(g, s->trials, number_like(g, s->trials, 1)));
    weft_value *is_no_better = weft_greater_equal(g, tried.loss, s->best.loss);
    return weft_logical_or(g, weft_logical_not(g, falls),
                           weft_logical_and(g, must_improve, is_no_better));
}

/* Updates the two points that are kept, and returns whether the tried one meets the conditions. */
static weft_value *keep_points(weft_graph *g, search *s, point start, point tried,
                               weft_value *gradient) {
    weft_value *too_long = is_too_long(g, s, start, tried);
    weft_value *is_flat =
        weft_less_equal(g, weft_abs(g, tried.slope), weft_mul_scalar(g, start.slope, -FLAT_ENOUGH));
    weft_value *is_found = weft_logical_and(g, weft_logical_not(g, too_long), is_flat);
    weft_value *rise = weft_mul(g, tried.slope, weft_sub(g, tried.step, s->best.step));
    weft_value *is_past_minimum =
        weft_logical_or(g, too_long, weft_greater_equal(g, rise, number_like(g, rise, 0)));
    weft_value *keeps_other =
        weft_logical_and(g, s->is_bracketed, weft_logical_not(g, is_past_minimum));
    s->is_bracketed = weft_logical_or(g, s->is_bracketed, is_past_minimum);

    weft_value *is_best =
        weft_logical_or(g, weft_less(g, tried.loss, s->best.loss),
                        weft_logical_or(g, is_found, weft_logical_not(g, s->is_bracketed)));
    s->other = choose_point(g, is_best, choose_point(g, keeps_other, s->other, s->best), tried);
    s->best = choose_point(g, is_best, tried, s->best);
    s->best_gradient = weft_where(g, is_best, gradient, s->best_gradient);
    return is_found;
}

static search try_step(const wf_line *line, point start, search s) {
    weft_graph *g = line->objective->graph;
    const wf_evaluation there = wf_evaluate_at(
        line->objective, weft_add(g, line->origin, weft_mul(g, line->direction, s.next_step)));
    point tried = {s.next_step, there.loss, wf_dot(g, there.gradient, line->direction)};
    tried.loss =
        weft_where(g, is_finite(g, tried), tried.loss, number_like(g, tried.loss, INFINITY));
    weft_value *is_found = keep_points(g, &s, start, tried, there.gradient);
    choose_next_step(g, &s);
    weft_value *span = weft_mul(g, line->direction, weft_sub(g, s.best.step, s.other.step));
    weft_value *has_room = weft_logical_or(g, weft_logical_not(g, s.is_bracketed),
                                           wf_exceeds(g, span, line->tolerance));
    s.goes_on = weft_logical_and(g, weft_logical_not(g, is_found), has_room);
    s.trials = weft_add_scalar(g, s.trials, 1);
    return s;
}

/* ---- The loop ---- */

enum { CARRIES = sizeof(search) / sizeof(weft_value *) };

typedef union search_values {
    search named;
    weft_value *all[CARRIES];
} search_values;

weft_value *wf_search_line(const wf_line *line, wf_evaluation *at_step) {
    weft_graph *g = line->objective->graph;
    weft_value *zero = number_like(g, line->origin, 0), *no = weft_scalar(g, WEFT_BOOL, 0);
    const point start = {zero, line->at_origin.loss,
                         wf_dot(g, line->at_origin.gradient, line->direction)};
    weft_value *descends = weft_less_equal(g, start.slope, number_like(g, zero, -line->tolerance));
    search_values carried = {{.best = start,
                              .other = start,
                              .best_gradient = line->at_origin.gradient,
                              .next_step = line->first_step,
                              .trials = zero,
                              .is_bracketed = no,
                              .was_near_end = no,
                              .goes_on = weft_logical_and(g, is_finite(g, start), descends)}};
    weft_loop_options options = WEFT_LOOP_DEFAULTS;
    options.most_trips = MOST_TRIALS;
    weft_loop *loop = weft_loop_begin(g, &options);
    for (int i = 0; i < CARRIES; i++)
        carried.all[i] = weft_loop_carry(loop, carried.all[i]);
    weft_loop_while(loop, carried.named.goes_on);
    const search_values next = {try_step(line, start, carried.named)};
    for (int i = 0; i < CARRIES; i++)
        weft_loop_next(loop, carried.all[i], next.all[i]);
    weft_loop_end(loop);
    at_step->loss = weft_loop_final(loop, carried.named.best.loss);
    at_step->gradient = weft_loop_final(loop, carried.named.best_gradient);
    /* An infinite gradient gives a direction of NaNs, which a step of 0 would not cancel. */
    weft_value *step = weft_loop_final(loop, carried.named.best.step);
    return weft_where(g, weft_equal(g, step, zero), zero, weft_mul(g, line->direction, step));
}

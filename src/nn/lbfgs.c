/* L-BFGS, built from loops and ordinary ops, so that it runs and is saved wherever they are.
 *
 * An iteration takes a direction from the last few steps s and the changes y that they made to the
 * gradient, searches along it, and adds the new pair to that history. */
#include <float.h>

#include <weft/control.h>
#include <weft/elementwise.h>
#include <weft/layout.h>
#include <weft/reduce.h>

#include "base/options.h"
#include "graph/loops/body.h"
#include "nn/line_search.h"
#include "ops/layout/layout.h"

/* A pair with a smaller y . s says nothing reliable about the curvature. */
#define LEAST_CURVATURE 1e-10

/* The history has the newest pair last, and zeros in the places that are not yet used. STEPS and
 * CHANGES are [history, elements], and WEIGHTS has 1 / (y . s) for each pair. */
enum { STEPS, CHANGES, WEIGHTS, HISTORY, POSITION = HISTORY, LOSS, GRADIENT, GOES_ON, CARRIES };

/* One of the two passes over the history. For each pair, with `along` and `across` from it:
 *
 *     share = weight * along . direction        direction += (offset - share) * across */
static weft_value *correct(weft_graph *g, weft_value *direction, weft_value *weights,
                           weft_value *along, weft_value *across, weft_value **shares) {
    weft_value *offsets = *shares;
    weft_loop_options options = WEFT_LOOP_DEFAULTS;
    options.reverse = !offsets;
    weft_loop *loop = weft_loop_begin(g, &options);
    weft_value *carry = weft_loop_carry(loop, direction);
    weft_value *share = weft_mul(g, wf_dot(g, weft_loop_slice(loop, along, 0), carry),
                                 weft_loop_slice(loop, weights, 0));
    weft_value *amount =
        offsets ? weft_sub(g, weft_loop_slice(loop, offsets, 0), share) : weft_neg(g, share);
    weft_loop_next(loop, carry,
                   weft_add(g, carry, weft_mul(g, amount, weft_loop_slice(loop, across, 0))));
    weft_loop_end(loop);
    *shares = weft_loop_stacked(loop, share, 0);
    return weft_loop_final(loop, carry);
}

/* The direction is minus the estimated inverse Hessian times the gradient. The first pass goes from
 * the newest pair to the oldest, and the second goes back with the first one's shares as offsets.
 * With no history it is minus the gradient, and the first step to try is a short one. */
static void choose_direction(weft_graph *g, weft_value *const *now, wf_line *line) {
    weft_value *one = weft_scalar(g, weft_value_dtype(now[LOSS]), 1), *shares = NULL;
    weft_value *y = weft_select(g, now[CHANGES], 0, -1);
    weft_value *weight = weft_select(g, now[WEIGHTS], 0, -1);
    weft_value *has_history = weft_cast(g, weight, WEFT_BOOL);
    weft_value *curvature = weft_where(g, has_history, weft_mul(g, weight, wf_dot(g, y, y)), one);
    weft_value *d = weft_neg(g, now[GRADIENT]);
    d = correct(g, d, now[WEIGHTS], now[STEPS], now[CHANGES], &shares);
    d = weft_div(g, d, curvature);
    line->direction = correct(g, d, now[WEIGHTS], now[CHANGES], now[STEPS], &shares);
    weft_value *length = weft_sum(g, weft_abs(g, now[GRADIENT]), NULL);
    line->first_step =
        weft_where(g, has_history, one, weft_minimum(g, one, weft_reciprocal(g, length)));
}

static void add_to_history(weft_graph *g, weft_value *const *now, weft_value *s, weft_value *y,
                           weft_value **next) {
    weft_value *curvature = wf_dot(g, y, s);
    weft_value *is_usable =
        weft_greater(g, curvature, weft_scalar(g, weft_value_dtype(s), LEAST_CURVATURE));
    weft_value *const newest[HISTORY] = {s, y, weft_reciprocal(g, curvature)};
    for (int i = 0; i < HISTORY; i++) {
        const weft_values rows =
            WEFT_VALUES(weft_slice(g, now[i], 0, 1, INT64_MAX, 1), weft_unsqueeze(g, newest[i], 0));
        next[i] = weft_where(g, is_usable, weft_concat(g, rows, 0), now[i]);
    }
}

static void iterate(const wf_objective *objective, const weft_lbfgs_options *options,
                    weft_value *const *now, weft_value **next) {
    weft_graph *g = objective->graph;
    wf_line line = {objective, now[POSITION], .at_origin = {now[LOSS], now[GRADIENT]},
                    .tolerance = options->change_tolerance};
    choose_direction(g, now, &line);
    wf_evaluation there;
    weft_value *step = wf_search_line(&line, &there);
    add_to_history(g, now, step, weft_sub(g, there.gradient, now[GRADIENT]), next);
    next[POSITION] = weft_add(g, now[POSITION], step);
    next[LOSS] = there.loss;
    next[GRADIENT] = there.gradient;
    weft_value *has_progressed = weft_logical_and(
        g, wf_exceeds(g, step, options->change_tolerance),
        wf_exceeds(g, weft_sub(g, there.loss, now[LOSS]), options->change_tolerance));
    next[GOES_ON] = weft_logical_and(g, has_progressed,
                                     wf_exceeds(g, there.gradient, options->gradient_tolerance));
}

static void add_history(const wf_objective *objective, const weft_lbfgs_options *options,
                        weft_value **history) {
    static const char *const names[HISTORY] = {"steps", "gradient_changes", "weights"};
    weft_graph *g = objective->graph;
    const weft_shape pairs = WEFT_SHAPE(options->history, wf_length_of(objective->position, 0));
    for (int i = 0; i < HISTORY; i++) {
        const char *name = wf_region_format(objective->scratch, "%s.%s", options->name, names[i]);
        history[i] =
            name ? weft_variable(g, name, WEFT_TRAINING_STATE, wf_dtype_of(objective->position),
                                 i == WEIGHTS ? WEFT_SHAPE(options->history) : pairs,
                                 (weft_initializer){.kind = WEFT_INIT_FILL})
                 : wf_graph_failed(g);
    }
}

static weft_value *add_update(const wf_objective *objective, const weft_lbfgs_options *options) {
    weft_graph *g = objective->graph;
    const wf_evaluation start = objective->at_start;
    weft_value *first[CARRIES] = {[POSITION] = objective->position,
                                  [LOSS] = start.loss,
                                  [GRADIENT] = start.gradient,
                                  [GOES_ON] =
                                      wf_exceeds(g, start.gradient, options->gradient_tolerance)};
    add_history(objective, options, first);

    weft_value *now[CARRIES], *next[CARRIES], *updates[HISTORY + 1];
    weft_loop_options trips = WEFT_LOOP_DEFAULTS;
    trips.most_trips = options->iterations;
    weft_loop *loop = weft_loop_begin(g, &trips);
    for (int i = 0; i < CARRIES; i++)
        now[i] = weft_loop_carry(loop, first[i]);
    weft_loop_while(loop, now[GOES_ON]);
    iterate(objective, options, now, next);
    for (int i = 0; i < CARRIES; i++)
        weft_loop_next(loop, now[i], next[i]);
    weft_loop_end(loop);

    for (int i = 0; i < HISTORY; i++)
        updates[i] = weft_assign(g, first[i], weft_loop_final(loop, now[i]));
    updates[HISTORY] = wf_move_to(objective, weft_loop_final(loop, now[POSITION]));
    return weft_group(g, (weft_values){updates, HISTORY + 1});
}

static weft_status build(weft_graph *graph, wf_region *scratch, weft_value *loss,
                         const weft_lbfgs_options *given, weft_value **update) {
    weft_lbfgs_options options = WEFT_LBFGS_DEFAULTS;
    if (graph->open_loop)
        return wf_fail_update_in_loop();
    WF_TRY(WF_READ_OPTIONS(&options, given));
    WF_TRY(WF_CHECK_AT_LEAST_ONE(options, iterations));
    WF_TRY(WF_CHECK_AT_LEAST_ONE(options, history));
    WF_TRY(WF_CHECK_NOT_NEGATIVE(options, gradient_tolerance));
    WF_TRY(WF_CHECK_NOT_NEGATIVE(options, change_tolerance));
    WF_TRY(wf_name_optimizer(graph, scratch, "lbfgs", "steps", &(int32_t){0}, &options.name));
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.parameters = options.parameters;
    wf_trained trained;
    wf_objective objective;
    WF_TRY(wf_choose_parameters(graph, scratch, &training, 0, &trained));
    WF_TRY(wf_make_objective(graph, scratch, loss, &trained, &objective));
    *update = add_update(&objective, &options);
    return weft_graph_status(graph);
}

weft_value *weft_lbfgs(weft_graph *graph, weft_value *loss, const weft_lbfgs_options *options) {
    if (!wf_graph_accepts(graph, loss, "the loss of lbfgs"))
        return NULL;
    wf_region scratch = {.allocator = &graph->allocator};
    weft_value *update = NULL;
    const weft_status status = build(graph, &scratch, loss, options, &update);
    wf_region_release(&scratch);
    return status && !graph->status ? wf_builder_failed(graph, "lbfgs") : update;
}

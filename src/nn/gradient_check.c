/* Checks a function's gradients against finite differences.
 *
 * The output may have many elements, so it is reduced to one number, L = sum(weights * output), for
 * random weights. Autodiff gives dL/dx for every input and parameter x. A sample of the elements of
 * each x is then moved a little both ways, and the slope of L must agree with that gradient.
 *
 * The gradients then vouch for forward mode. Along a random direction v, the slope of L is both
 * sum(weights * tangent) and the sum of dL/dx * v over every x. */
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include <weft/autodiff.h>
#include <weft/gradient_check.h>
#include <weft/state.h>

#include "base/options.h"
#include "base/random.h"
#include "graph/autodiff.h"
#include "graph/op.h"

/* An input or a parameter. */
typedef struct source {
    weft_value *value;
    weft_tensor elements; /* a dense copy, whose elements are moved one at a time */
    weft_tensor gradient; /* from autodiff; its data is NULL if the source holds integers */
} source;

typedef struct checker {
    weft_gradient_check_options options;
    weft_graph *graph;
    wf_region region;
    source *sources;
    size_t source_count;
    weft_values floats; /* the sources that have a gradient */
    weft_value *output;
    weft_tensor weights;               /* of the output's type and shape */
    weft_tensor center, behind, ahead; /* the output at x, at x - step and at x + step */
    double epsilon;                    /* the machine epsilon of the least precise type in use */
    weft_executor *executor;
    weft_plan *plan;
    bool is_repeatable; /* false if a run changes state that the next one reads, as dropout does */
} checker;

static weft_status allocate_like(checker *c, const weft_value *value, weft_tensor *tensor) {
    if (wf_is_half(wf_dtype_of(value)))
        return wf_fail(WEFT_ERROR_DTYPE, "finite differences need f64 or f32, not %s",
                       weft_dtype_name(wf_dtype_of(value)));
    if (wf_dtype_of(value) == WEFT_F32)
        c->epsilon = FLT_EPSILON;
    *tensor = weft_tensor_view(NULL, wf_dtype_of(value), *wf_shape_of(value), 0);
    tensor->data = wf_region_allocate(&c->region, (size_t)wf_tensor_bytes(tensor), 1);
    return tensor->data ? WEFT_OK : WEFT_ERROR_MEMORY;
}

static weft_status start_executor(checker *c) {
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.seed = c->options.seed;
    options.threads = 1;
    weft_executor_free(c->executor);
    c->executor = weft_executor_new(c->graph, &options);
    return c->executor ? WEFT_OK : weft_last_status();
}

/* It takes a new executor, so that random and running state start from their first values. */
static weft_status start_plan(checker *c, weft_values outputs) {
    WF_TRY(start_executor(c));
    weft_plan_options options = WEFT_PLAN_DEFAULTS;
    options.guard_buffers = 1;
    c->plan = weft_compile(c->executor, c->options.mode, outputs, &options);
    return c->plan ? WEFT_OK : weft_last_status();
}

static weft_status run(checker *c) {
    for (const source *s = c->sources; s < c->sources + c->source_count; s++)
        WF_TRY(weft_value_role(s->value) ? weft_write_variable(c->executor, s->value, s->elements)
                                         : weft_feed(c->plan, s->value, s->elements));
    WF_TRY(weft_reset_state(c->plan));
    return weft_run(c->plan);
}

static weft_status evaluate(checker *c, weft_tensor output) {
    if (!c->is_repeatable)
        WF_TRY(start_plan(c, WEFT_VALUES(c->output)));
    WF_TRY(run(c));
    return weft_fetch(c->plan, c->output, output);
}

static weft_status build_function(checker *c, weft_checked_function *function, void *argument,
                                  const weft_tensor *tensors, size_t count) {
    weft_value **inputs = wf_region_allocate(&c->region, count, sizeof *inputs);
    if (!inputs)
        return WEFT_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++) {
        char name[32];
        (void)snprintf(name, sizeof name, "tensor %zu", i);
        if (wf_check_host_tensor(&tensors[i]))
            return wf_fail_within("%s", name);
        inputs[i] = weft_input(c->graph, name, tensors[i].dtype, tensors[i].shape);
    }
    WF_TRY(weft_graph_status(c->graph));
    c->output = function(c->graph, (weft_values){inputs, count}, argument);
    if (!wf_graph_accepts(c->graph, c->output, "the checked function's output"))
        return weft_graph_status(c->graph);
    if (!wf_is_float(wf_dtype_of(c->output)) || !wf_shape_is_known(wf_shape_of(c->output)))
        return wf_fail(WEFT_ERROR_ARGUMENT, "the function must give floats of a known shape");
    return WEFT_OK;
}

static weft_status collect_sources(checker *c, const weft_tensor *tensors, size_t count) {
    const weft_values inputs = weft_graph_inputs(c->graph);
    const weft_values variables = weft_graph_variables(c->graph);
    c->sources = wf_region_allocate(&c->region, count + variables.count, sizeof *c->sources);
    if (!c->sources)
        return WEFT_ERROR_MEMORY;
    WF_TRY(start_executor(c));
    for (size_t i = 0; i < count + variables.count; i++) {
        weft_value *value = i < count ? inputs.items[i] : variables.items[i - count];
        if (i >= count && weft_value_role(value) != WEFT_PARAMETER)
            continue;
        source *s = &c->sources[c->source_count++];
        s->value = value;
        WF_TRY(allocate_like(c, value, &s->elements));
        WF_TRY(i < count ? weft_tensor_copy(s->elements, tensors[i])
                         : weft_read_variable(c->executor, value, s->elements));
        if (wf_is_float(s->elements.dtype))
            WF_TRY(allocate_like(c, value, &s->gradient));
    }
    return WEFT_OK;
}

/* Each element has a magnitude from 0.5 to 1.5, so that none is ignored. */
static void randomize(const weft_tensor *tensor, uint64_t seed) {
    for (int64_t i = 0; i < wf_count(&tensor->shape); i++) {
        const double unit = 2 * wf_random_unit(seed, (uint64_t)i) - 1;
        wf_store_double(tensor->data, tensor->dtype, i, unit + copysign(0.5, unit));
    }
}

static weft_status choose_weights(checker *c) {
    weft_tensor *const like_output[] = {&c->weights, &c->center, &c->behind, &c->ahead};
    for (size_t i = 0; i < WF_LENGTH(like_output); i++)
        WF_TRY(allocate_like(c, c->output, like_output[i]));
    randomize(&c->weights, c->options.seed);
    return WEFT_OK;
}

static weft_status find_gradients(checker *c) {
    weft_value **floats = wf_region_allocate(&c->region, 2 * c->source_count, sizeof *floats);
    if (!floats)
        return WEFT_ERROR_MEMORY;
    weft_value **gradients = floats + c->source_count;
    size_t count = 0;
    for (const source *s = c->sources; s < c->sources + c->source_count; s++)
        if (s->gradient.data)
            floats[count++] = s->value;
    if (count == 0)
        return wf_fail(WEFT_ERROR_ARGUMENT, "there is no float tensor or parameter to check");
    c->floats = (weft_values){floats, count};
    WF_TRY(weft_gradients_from(c->graph, WEFT_VALUES(c->output),
                               WEFT_VALUES(weft_constant(c->graph, c->weights)), c->floats,
                               gradients));
    WF_TRY(start_plan(c, (weft_values){gradients, count}));
    WF_TRY(run(c));
    for (const source *s = c->sources; s < c->sources + c->source_count; s++)
        if (s->gradient.data)
            WF_TRY(weft_fetch(c->plan, *gradients++, s->gradient));
    return WEFT_OK;
}

/* It runs twice. If the results agree, later evaluations can reuse the plan. */
static weft_status evaluate_center(checker *c) {
    WF_TRY(evaluate(c, c->center));
    c->is_repeatable = true;
    WF_TRY(evaluate(c, c->ahead));
    c->is_repeatable =
        memcmp(c->center.data, c->ahead.data, (size_t)wf_tensor_bytes(&c->center)) == 0;
    return WEFT_OK;
}

static double element_of(const weft_tensor *tensor, int64_t index) {
    return wf_load_double(tensor->data, tensor->dtype, index);
}

/* Evaluates with one element moved, and sets `step` to how far it really went once rounded. */
static weft_status evaluate_moved(checker *c, const source *s, int64_t index, double *step,
                                  weft_tensor output) {
    const double x = element_of(&s->elements, index);
    wf_store_double(s->elements.data, s->elements.dtype, index, x + *step);
    *step = element_of(&s->elements, index) - x;
    const weft_status status = evaluate(c, output);
    wf_store_double(s->elements.data, s->elements.dtype, index, x);
    return status;
}

/* Each output element i has a slope on either side of x:
 *
 *     left[i]  = weights[i] * (behind[i] - center[i]) / backwards
 *     right[i] = weights[i] * (ahead[i] - center[i]) / forwards
 *     slope    = sum over i of (left[i] + right[i]) / 2
 *
 * The gradient may differ from the slope by the tolerance, relative to the norm of those terms. It
 * may also differ by what finite differences cannot know: half the gap between the two sides, which
 * is large at a kink, and the rounding of the outputs. */
static weft_status check_element(checker *c, const source *s, int64_t index) {
    double forwards = c->options.step * fmax(1, fabs(element_of(&s->elements, index)));
    double backwards = -forwards;
    WF_TRY(evaluate_moved(c, s, index, &forwards, c->ahead));
    WF_TRY(evaluate_moved(c, s, index, &backwards, c->behind));

    double slope = 0, size = 0, uncertainty = 0;
    for (int64_t i = 0; i < wf_count(&c->center.shape); i++) {
        const double y = element_of(&c->center, i), weight = element_of(&c->weights, i);
        const double behind = element_of(&c->behind, i), ahead = element_of(&c->ahead, i);
        if (behind == y && ahead == y && wf_count(&c->center.shape) > 1)
            continue;
        const double left = weight * (behind - y) / backwards;
        const double right = weight * (ahead - y) / forwards;
        slope += (left + right) / 2;
        size = hypot(size, (left + right) / 2);
        uncertainty += fabs(right - left) / 2 + 2 * c->epsilon * fabs(weight * y) / forwards;
    }
    const double gradient = element_of(&s->gradient, index);
    const double unseen = c->epsilon / forwards; /* a slope too small to move an output near 1 */
    if (isfinite(slope) &&
        fabs(gradient - slope) <= c->options.tolerance * size + uncertainty + unseen)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_DATA,
                   "the gradient of %s at element %" PRId64
                   " is %.9g, but finite differences give %.9g",
                   weft_value_name(s->value), index, gradient, slope);
}

/* Cuts the elements into equal stretches and checks a random one in each. The first and the last
 * element are always checked, since the ends of a loop are where mistakes are most common. */
static weft_status check_source(checker *c, const source *s) {
    const int64_t count = wf_count(&s->elements.shape);
    const int64_t samples = wf_min(count, c->options.elements);
    for (int64_t sample = 0; sample < samples; sample++) {
        const double within = sample == 0 ? 0 : wf_random_unit(~c->options.seed, (uint64_t)sample);
        const int64_t index =
            (int64_t)(((double)sample + within) * (double)count / (double)samples);
        WF_TRY(check_element(c, s, sample + 1 == samples ? count - 1 : index));
    }
    return WEFT_OK;
}

/* ---- Forward mode ---- */

typedef struct slope_sum {
    double slope, size; /* the size is the norm of the terms */
} slope_sum;

static void add_products(slope_sum *sum, const weft_tensor *a, const weft_tensor *b) {
    for (int64_t i = 0; i < wf_count(&a->shape); i++) {
        const double term = element_of(a, i) * element_of(b, i);
        sum->slope += term;
        sum->size = hypot(sum->size, term);
    }
}

/* Makes a constant for each source of floats, and finds the gradients' slope along them all. */
static weft_status choose_directions(checker *c, weft_value **directions, slope_sum *reverse) {
    for (size_t i = 0; i < c->source_count; i++) {
        const source *s = &c->sources[i];
        weft_tensor direction;
        if (!s->gradient.data)
            continue;
        WF_TRY(allocate_like(c, s->value, &direction));
        randomize(&direction, wf_random_bits(c->options.seed, i));
        add_products(reverse, &s->gradient, &direction);
        *directions++ = weft_constant(c->graph, direction);
    }
    return weft_graph_status(c->graph);
}

static bool has_users_tangent_rule(const weft_graph *graph) {
    for (size_t i = 0; i < graph->nodes.count; i++)
        if (graph->nodes.items[i]->op->tangent &&
            (graph->nodes.items[i]->op->flags & WF_OP_FROM_USER))
            return true;
    return false;
}

/* Leaves `tangent` NULL if it would be found row by row and no user has written a rule. It would
 * then take long, and only repeat the gradients that were checked. */
static weft_status build_tangent(checker *c, weft_values directions, weft_value **tangent) {
    if (has_users_tangent_rule(c->graph))
        return weft_jvp(c->graph, WEFT_VALUES(c->output), c->floats, directions, tangent);
    weft_attempt_begin(c->graph);
    wf_quick_jvp(c->graph, WEFT_VALUES(c->output), c->floats, directions, tangent);
    const weft_status status = weft_attempt_end(c->graph);
    return status == WEFT_ERROR_UNSUPPORTED ? WEFT_OK : status;
}

static weft_status check_forward_mode(checker *c) {
    weft_value **directions = wf_region_allocate(&c->region, c->floats.count, sizeof *directions);
    if (!directions)
        return WEFT_ERROR_MEMORY;
    slope_sum forward = {0}, reverse = {0};
    weft_value *tangent = NULL;
    WF_TRY(choose_directions(c, directions, &reverse));
    WF_TRY(build_tangent(c, (weft_values){directions, c->floats.count}, &tangent));
    if (!tangent || !isfinite(reverse.slope)) /* an element that was not sampled has no slope */
        return WEFT_OK;
    WF_TRY(start_plan(c, WEFT_VALUES(tangent)));
    WF_TRY(run(c));
    WF_TRY(weft_fetch(c->plan, tangent, c->ahead));
    add_products(&forward, &c->weights, &c->ahead);
    const double unseen = c->epsilon / c->options.step; /* as in check_element() */
    if (fabs(forward.slope - reverse.slope) <=
            c->options.tolerance * fmax(reverse.size, forward.size) + unseen &&
        isfinite(forward.slope))
        return WEFT_OK;
    return wf_fail(
        WEFT_ERROR_DATA,
        "along a random direction, forward mode gives the slope %.9g, but the gradients give %.9g",
        forward.slope, reverse.slope);
}

/* ---- The whole check ---- */

static weft_status check_all(checker *c) {
    WF_TRY(choose_weights(c));
    const double usual = c->epsilon == DBL_EPSILON ? 1e-6 : 2e-3;
    c->options.step = c->options.step == 0 ? usual : c->options.step;
    c->options.tolerance = c->options.tolerance == 0 ? usual : c->options.tolerance;
    WF_TRY(find_gradients(c));
    WF_TRY(evaluate_center(c));
    for (const source *s = c->sources; s < c->sources + c->source_count; s++)
        if (s->gradient.data)
            WF_TRY(check_source(c, s));
    return check_forward_mode(c);
}

weft_status weft_check_gradients(weft_checked_function *function, void *argument,
                                 const weft_tensor *tensors, size_t count,
                                 const weft_gradient_check_options *options) {
    checker c = {.options = WEFT_GRADIENT_CHECK_DEFAULTS, .epsilon = DBL_EPSILON};
    WF_TRY(WF_READ_OPTIONS(&c.options, options));
    if (!function || (!tensors && count > 0))
        return wf_fail(WEFT_ERROR_ARGUMENT, "the function or the tensors to check are NULL");
    if (c.options.elements < 1 || !(c.options.step >= 0) || !(c.options.tolerance >= 0))
        return wf_fail(WEFT_ERROR_ARGUMENT,
                       "elements must be at least 1, and the step and tolerance at least 0");
    weft_graph_options graph_options = WEFT_GRAPH_DEFAULTS;
    graph_options.allocator = c.options.allocator;
    c.graph = weft_graph_new_with(&graph_options);
    if (!c.graph)
        return weft_last_status();
    c.region.allocator = &c.graph->allocator;
    weft_status status = build_function(&c, function, argument, tensors, count);
    if (status == WEFT_OK)
        status = collect_sources(&c, tensors, count);
    if (status == WEFT_OK)
        status = check_all(&c);
    weft_executor_free(c.executor);
    wf_region_release(&c.region);
    weft_graph_free(c.graph);
    return status;
}

/* Finite differences, in float64, of a row's reference. */
#include "support/op_trial.h"

#include <float.h>
#include <inttypes.h>

#include "base/random.h"

#define STEP 0x1p-18

/* Where the slope of sum(upstream * outputs) may lie. Each output adds the span between its slopes
 * to the left and to the right, so that at a kink any subgradient passes. */
typedef struct slope {
    double low, high;
    double size; /* the root of the sum of the outputs' squared shares */
} slope;

typedef struct prober {
    const op_problem *problem;
    int input;
    double spread; /* of the input's elements */
    op_reference sides[2];
} prober;

static double spread_of(const op_array *x) {
    double lowest = INFINITY, highest = -INFINITY;
    for (int64_t i = 0; i < x->count; i++) {
        if (isfinite(x->data[i])) {
            lowest = fmin(lowest, x->data[i]);
            highest = fmax(highest, x->data[i]);
        }
    }
    return highest > lowest ? highest - lowest : 1;
}

/* Small against the element, as log(x) needs, and against the spread, as norms of 40000 + i need.
 * A power of two, so that adding it is exact. */
static double step_at(double x, double spread) {
    return STEP * exp2(floor(log2(fmin(fmax(fabs(x), spread / 256), spread))));
}

/* Moves elements [begin, end) of the input by `step`, times their directions if given. */
static slope probe(prober *p, int64_t begin, int64_t end, double step, const double *directions) {
    const op_reference *center = &p->problem->reference;
    const double *x = center->in[p->input].data;
    for (int side = 0; side < 2; side++) {
        double *moved = p->sides[side].in[p->input].data;
        for (int64_t i = begin; i < end; i++)
            moved[i] += (side ? step : -step) * (directions ? directions[i] : 1);
        center->row->reference(&p->sides[side]);
        memcpy(moved + begin, x + begin, (size_t)(end - begin) * sizeof *x);
    }
    slope sum = {0};
    for (int k = 0; k < OP_MAX_OUTPUTS; k++) {
        const op_array *weights = &p->problem->upstream[k];
        for (int64_t i = 0; i < weights->count; i++) {
            const double y = center->out[k].data[i], weight = weights->data[i] / step;
            const double left = weight * (y - p->sides[0].out[k].data[i]);
            const double right = weight * (p->sides[1].out[k].data[i] - y);
            if (!isfinite(y) || (left == 0 && right == 0))
                continue;
            if (!isfinite(left) || !isfinite(right)) /* the edge of the op's domain */
                return (slope){-INFINITY, INFINITY, 0};
            const double rounding = 8 * DBL_EPSILON * fabs(weight * y);
            sum.low += fmin(left, right) - rounding;
            sum.high += fmax(left, right) + rounding;
            sum.size = hypot(sum.size, fmin(fabs(left), fabs(right)));
        }
    }
    return sum;
}

static bool admits(slope s, double gradient, double slack) {
    return (isinf(s.low) && isinf(s.high)) ||
           (gradient >= s.low - slack && gradient <= s.high + slack);
}

/* Across a jump, as of sign(x) at 0, the apparent slope grows as the step shrinks. */
static bool is_jump(slope wide, slope narrow) {
    return fabs(narrow.low) + fabs(narrow.high) > 3 * (fabs(wide.low) + fabs(wide.high));
}

static int64_t sample_at(int64_t sample, int64_t samples, int64_t count) {
    if (samples == count || sample == 0)
        return sample;
    return sample == 1 ? count - 1
                       : (int64_t)(wf_random_bits(7, (uint64_t)sample) % (uint64_t)count);
}

static void report(const prober *p, const char *where, int64_t index, double gradient, slope s) {
    op_fail("%s: the gradient of input %d %s %" PRId64
            " is %.10g, but finite differences give %.10g to %.10g",
            weft_dtype_name(p->problem->reference.dtype), p->input, where, index, gradient, s.low,
            s.high);
}

/* Returns the size that the gradient's elements would have with no cancellation. */
static double check_elements(prober *p, const op_array *gradient, double tolerance,
                             int64_t samples) {
    const double *x = p->problem->reference.in[p->input].data;
    slope *slopes = test_allocate((size_t)samples, sizeof *slopes);
    double scale = 0;
    for (int64_t s = 0; s < samples; s++) {
        const int64_t i = sample_at(s, samples, gradient->count);
        slopes[s] = isfinite(x[i]) ? probe(p, i, i + 1, step_at(x[i], p->spread), NULL)
                                   : (slope){-INFINITY, INFINITY, 0};
        if (!admits(slopes[s], gradient->data[i], tolerance * slopes[s].size) &&
            is_jump(slopes[s], probe(p, i, i + 1, step_at(x[i], p->spread) / 8, NULL)))
            slopes[s] = (slope){-INFINITY, INFINITY, 0};
        scale = hypot(scale, slopes[s].size / sqrt((double)samples));
    }
    const double typical = fmax(scale, op_root_mean_square(gradient));
    for (int64_t s = 0; s < samples; s++) {
        const int64_t i = sample_at(s, samples, gradient->count);
        if (!admits(slopes[s], gradient->data[i], tolerance * (slopes[s].size + typical)))
            report(p, "at element", i, gradient->data[i], slopes[s]);
    }
    return scale;
}

static void check_direction(prober *p, const op_array *gradient, double tolerance, double scale) {
    const op_array *x = &p->problem->reference.in[p->input];
    const op_array directions = op_copy_array(&p->problem->directions[p->input]);
    double along = 0, size = 0;
    for (int64_t i = 0; i < x->count; i++) {
        const bool movable = isfinite(x->data[i]) && isfinite(gradient->data[i]);
        directions.data[i] *= movable ? step_at(x->data[i], p->spread) / STEP : 0;
        if (movable) {
            along += gradient->data[i] * directions.data[i];
            size = hypot(size, (fabs(gradient->data[i]) + scale) * directions.data[i]);
        }
    }
    const slope s = probe(p, 0, x->count, STEP, directions.data);
    if (!admits(s, along, tolerance * size) &&
        !is_jump(s, probe(p, 0, x->count, STEP / 8, directions.data)))
        report(p, "along a direction through all", x->count, along, s);
}

void op_check_differences(const op_problem *problem, op_results *results, double tolerance,
                          int64_t samples) {
    const op_reference *r = &problem->reference;
    prober p = {.problem = problem, .sides = {op_fork_reference(r), op_fork_reference(r)}};
    for (p.input = 0; p.input < OP_MAX_INPUTS; p.input++) {
        const op_array *gradient = &results->slots[OP_GRADIENTS + p.input];
        if (gradient->count == 0)
            continue;
        ck_assert_msg(gradient->count == r->in[p.input].count,
                      "the gradient of input %d has the wrong size", p.input);
        p.spread = spread_of(&r->in[p.input]);
        const double scale =
            check_elements(&p, gradient, tolerance, wf_min(samples, gradient->count));
        if (gradient->count > samples)
            check_direction(&p, gradient, tolerance, scale);
        results->scales[OP_GRADIENTS + p.input] = scale;
    }
}

static op_array central_difference(const op_array *behind, const op_array *ahead, double step) {
    const op_array difference = op_copy_array(ahead);
    for (int64_t i = 0; i < difference.count; i++)
        difference.data[i] = (ahead->data[i] - behind->data[i]) / (2 * step);
    return difference;
}

/* The Hessian is symmetric, so its product with the directions is the change of the gradients
 * along them. */
void op_estimate_second_derivatives(const op_problem *problem, op_results *expected) {
    const double step = STEP / 4;
    op_problem sides[2] = {*problem, *problem};
    op_results moved[2];
    for (int side = 0; side < 2; side++) {
        op_reference *r = &sides[side].reference;
        *r = op_fork_reference(r);
        for (int k = 0; k < OP_MAX_INPUTS; k++)
            for (int64_t i = 0; i < problem->directions[k].count; i++)
                r->in[k].data[i] += (side ? step : -step) * problem->directions[k].data[i];
        r->row->reference(r);
        const op_variant variant = {.order = 1, .widened = true};
        ASSERT_OK(op_run_trial(&sides[side], &variant, &moved[side]));
    }
    for (int k = 0; k < OP_MAX_INPUTS; k++) {
        const op_array *ahead = &moved[1].slots[OP_GRADIENTS + k];
        expected->slots[OP_CURVATURES + k] =
            central_difference(&moved[0].slots[OP_GRADIENTS + k], ahead, step);
        expected->scales[OP_CURVATURES + k] = op_root_mean_square(ahead);
    }
    for (int k = 0; k < OP_MAX_OUTPUTS; k++) {
        if (!problem->upstream[k].data)
            continue;
        const op_array *ahead = &sides[1].reference.out[k];
        expected->slots[OP_TANGENTS + k] =
            central_difference(&sides[0].reference.out[k], ahead, step);
        expected->scales[OP_TANGENTS + k] = op_root_mean_square(ahead);
    }
}

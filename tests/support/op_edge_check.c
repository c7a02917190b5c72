/* Judges a row whose inputs are at an edge.
 *
 * 1. Its outputs must match the reference, wherever that is finite and fits in the type.
 * 2. Its derivatives must match those of the same graph in f64 on the CPU, where they and
 *    everything below them fit. The edges of the narrow types are ordinary numbers to f64.
 * 3. Zeros and infinities are edges in f64 too. So where the outputs are all finite, no gradient
 *    may be NaN. Where the gradients are too, no second derivative may be. */
#include "support/op_trial.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/random.h"
#include "base/tensor.h"
#include "cpu/isa.h"

enum { SHAKES = 2 };

typedef struct judge {
    const op_problem *problem;
    const char *name;
    op_results expected;
    /* The same for inputs that are off by a rounding. They are found when first needed. */
    op_results shaken[SHAKES];
    bool has_shaken;
} judge;

static int order_of(int slot) {
    return slot >= OP_CURVATURES ? 2 : slot >= OP_GRADIENTS;
}

static op_results run(const judge *j, const op_problem *problem, op_variant variant) {
    op_results results;
    variant.order = problem->order;
    if (op_run_kept_trial(problem, &variant, &results) != WEFT_OK)
        op_fail("%s, %s: %s", weft_dtype_name(problem->reference.dtype), j->name,
                weft_last_error());
    return results;
}

/* A random op has no reference, and draws the same numbers in f64. */
static op_results find_expected(const judge *j, op_problem *problem) {
    op_reference *r = &problem->reference;
    op_results expected = {0};
    if (problem->order > 0 || !r->row->reference)
        expected = run(j, problem, (op_variant){.widened = true, .on_cpu = true});
    if (r->row->reference) {
        r->row->reference(r);
        op_expect_outputs(r, &expected);
    }
    return expected;
}

static void shake_array(op_array *array, double amount, uint64_t seed) {
    *array = op_copy_array(array);
    for (int64_t i = 0; wf_is_float(array->dtype) && i < array->count; i++)
        array->data[i] *= 1 + amount * (2 * wf_random_unit(seed, (uint64_t)i) - 1);
}

/* A sum that cancels, or a softmax of huge scores, magnifies the roundings within any kernel. It
 * magnifies a rounding of the inputs as much, so shaking them shows what error to allow. */
static void shake(judge *j) {
    const double amount = test_tolerance(j->problem->reference.dtype) / 4;
    uint64_t seed = 0;
    for (int k = 0; k < SHAKES; k++) {
        op_problem problem = *j->problem;
        problem.reference = op_fork_reference(&problem.reference);
        for (int i = 0; i < OP_MAX_INPUTS; i++) {
            shake_array(&problem.reference.in[i], amount, seed++);
            shake_array(&problem.directions[i], amount, seed++);
        }
        for (int i = 0; i < OP_MAX_OUTPUTS; i++)
            shake_array(&problem.upstream[i], amount, seed++);
        j->shaken[k] = find_expected(j, &problem);
    }
    j->has_shaken = true;
}

/* The most that shaking moves any finite element of the slot. */
static double sensitivity(judge *j, int slot) {
    if (!j->has_shaken)
        shake(j);
    const op_array *expected = &j->expected.slots[slot];
    double most = 0;
    for (int k = 0; k < SHAKES; k++) {
        for (int64_t i = 0; i < expected->count; i++) {
            const double change = fabs(j->shaken[k].slots[slot].data[i] - expected->data[i]);
            most = fmax(most, isfinite(change) ? change : 0);
        }
    }
    return most;
}

/* An error within the tolerance must not be enough to overflow. */
static bool fits(weft_dtype dtype, double number) {
    return wf_is_float(dtype) ? fabs(number) <= 0.9 * op_largest(dtype) : !isnan(number);
}

/* Whether everything of a lower order than `order` fits in `dtype`. */
static bool all_fit_below(const judge *j, int order, weft_dtype dtype) {
    for (int slot = 0; slot < OP_SLOTS && order_of(slot) < order; slot++)
        for (int64_t i = 0; i < j->expected.slots[slot].count; i++)
            if (!fits(dtype, j->expected.slots[slot].data[i]))
                return false;
    return true;
}

static void report(const judge *j, const char *isa, int slot, int64_t i, double found,
                   double allowed) {
    op_fail("%s, %s, %s: %s, element %" PRId64 ", is %.9g, not %.9g within %.3g",
            weft_dtype_name(j->problem->reference.dtype), j->name, isa, op_slot_name(slot).text, i,
            found, j->expected.slots[slot].data[i], allowed);
}

/* Results this small have lost their bits to underflow, or were made from others that had. */
static double underflow_allowance(weft_dtype dtype) {
    if (!wf_is_float(dtype))
        return 0;
    return dtype == WEFT_F16 ? 0x1p-22 : 0x1p12 * op_smallest(dtype);
}

static void compare(judge *j, const char *isa, const op_results *results, int slot) {
    const op_array *actual = &results->slots[slot], *expected = &j->expected.slots[slot];
    const weft_dtype dtype = j->problem->reference.dtype;
    const double tolerance = op_tolerance(j->problem, results, slot);
    const double underflow = fmax(underflow_allowance(dtype), underflow_allowance(actual->dtype));
    const double scale = op_root_mean_square(expected);
    for (int64_t i = 0; i < expected->count; i++) {
        const double error = fabs(actual->data[i] - expected->data[i]);
        double allowed = tolerance * (fabs(expected->data[i]) + scale) + underflow;
        if (error <= allowed || !fits(actual->dtype, expected->data[i]))
            continue;
        allowed += 4 * sensitivity(j, slot);
        if (!(error <= allowed))
            report(j, isa, slot, i, actual->data[i], allowed);
    }
}

static void refuse_nan(const judge *j, int slot) {
    const op_array *array = &j->expected.slots[slot];
    for (int64_t i = 0; i < array->count; i++)
        if (isnan(array->data[i]))
            op_fail("f64, %s: %s, element %" PRId64 ", is NaN where the function is finite",
                    j->name, op_slot_name(slot).text, i);
}

void op_check_edge(op_problem *problem, const char *name, unsigned kind) {
    judge j = {problem, name};
    j.expected = find_expected(&j, problem);
    const weft_dtype dtype = problem->reference.dtype;
    for (int slot = OP_GRADIENTS; kind & OP_EDGES_OF_F64 && slot < OP_SLOTS; slot++)
        if (j.expected.slots[slot].data && all_fit_below(&j, order_of(slot), WEFT_F64))
            refuse_nan(&j, slot);

    while (problem->order > 0 && !all_fit_below(&j, problem->order, dtype))
        problem->order--;
    /* The other types have no vector kernels of their own. */
    const int best = (int)op_best_isa();
    const bool tries_each = dtype == WEFT_F32 && !op_kernels_only() && !problem->runner;
    for (int isa = tries_each ? 0 : best; isa <= best; isa++) {
        const op_variant variant = {.isa = wf_isa_name((wf_isa)isa), .runner = problem->runner};
        const op_results results = run(&j, problem, variant);
        for (int slot = 0; slot < OP_SLOTS; slot++)
            if (results.slots[slot].data)
                compare(&j, variant.isa, &results, slot);
    }
}

/* The checks that each row of the op table goes through. */
#include "support/op_trial.h"

#include <float.h>
#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/tensor.h"
#include "cpu/isa.h"

enum { GRADIENT_ALLOWANCE = 4, LARGE_INPUT = 4096 };
#define DIFFERENCE_TOLERANCE 1e-6

typedef struct checker {
    op_problem problem;
    const op_case *row;
    op_results expected;
} checker;

op_text op_slot_name(int slot) {
    static const struct {
        int first;
        const char *name;
    } kinds[] = {{OP_TANGENTS, "the tangent of output"},
                 {OP_CURVATURES, "the second derivative of input"},
                 {OP_GRADIENTS, "the gradient of input"},
                 {OP_VARIABLES, "variable"},
                 {OP_OUTPUTS, "output"}};
    int kind = 0;
    while (slot < kinds[kind].first)
        kind++;
    op_text name;
    (void)snprintf(name.text, sizeof name.text, "%s %d", kinds[kind].name,
                   slot - kinds[kind].first);
    return name;
}

static op_text describe(const checker *c, const op_variant *variant, int slot) {
    op_text place;
    (void)snprintf(place.text, sizeof place.text, "%s, %s, %s: %.64s",
                   weft_dtype_name(c->problem.reference.dtype), variant->name,
                   variant->isa ? variant->isa : "default ISA", op_slot_name(slot).text);
    return place;
}

/* That of the coarsest type that the numbers pass through on their way to `slot`. */
double op_tolerance(const op_problem *problem, const op_results *results, int slot) {
    double tolerance = test_tolerance(results->slots[slot].dtype);
    if (tolerance == 0)
        return 0;
    tolerance = fmax(tolerance, test_tolerance(problem->reference.dtype));
    if (slot >= OP_GRADIENTS)
        for (int k = 0; k < OP_MAX_OUTPUTS; k++)
            tolerance = fmax(tolerance, test_tolerance(results->slots[OP_OUTPUTS + k].dtype));
    if (slot >= OP_CURVATURES)
        tolerance = fmax(tolerance, DIFFERENCE_TOLERANCE);
    const double factor = problem->reference.row->tolerance;
    return tolerance * (slot >= OP_GRADIENTS ? GRADIENT_ALLOWANCE : 1) * (factor != 0 ? factor : 1);
}

static bool matches(weft_dtype dtype, double actual, double expected, double allowed) {
    const double smallest_normal = dtype == WEFT_F64 ? DBL_MIN : FLT_MIN;
    if (allowed > 0 && dtype == WEFT_F16)
        allowed += 0x1p-24; /* the spacing of its subnormals */
    return (isfinite(expected) && fabs(actual - expected) <= allowed) ||
           actual == op_round(dtype, expected) || (isnan(actual) && isnan(expected)) ||
           (actual == 0 && fabs(expected) < smallest_normal);
}

static weft_dtype expected_dtype(const checker *c, int slot) {
    const op_reference *r = &c->problem.reference;
    if (slot >= OP_TANGENTS || slot < OP_VARIABLES)
        return r->out[slot >= OP_TANGENTS ? slot - OP_TANGENTS : slot].dtype;
    return r->in[(slot - OP_VARIABLES) % OP_MAX_INPUTS].dtype;
}

static void compare(const checker *c, const op_variant *variant, const op_results *results,
                    int slot) {
    const op_array *actual = &results->slots[slot], *expected = &c->expected.slots[slot];
    const weft_dtype dtype = expected_dtype(c, slot);
    if (actual->dtype != dtype || !wf_shapes_equal(&actual->shape, &expected->shape))
        op_fail("%s is %s %s, not %s %s", describe(c, variant, slot).text,
                weft_dtype_name(actual->dtype), WF_SHAPE_TEXT(&actual->shape),
                weft_dtype_name(dtype), WF_SHAPE_TEXT(&expected->shape));
    const bool forward = slot < OP_GRADIENTS;
    const bool untouched =
        forward && slot >= OP_VARIABLES && !c->problem.reference.updated[slot - OP_VARIABLES].data;
    const bool exact = untouched || (forward && c->row->flags & OP_EXACT);
    const double tolerance = exact ? 0 : op_tolerance(&c->problem, results, slot);
    const double scale = forward && c->row->flags & OP_RELATIVE
                             ? 0
                             : fmax(op_root_mean_square(expected), c->expected.scales[slot]);
    for (int64_t i = 0; i < actual->count; i++) {
        const double allowed = tolerance * (fabs(expected->data[i]) + scale);
        if (!matches(dtype, actual->data[i], expected->data[i], allowed))
            op_fail("%s, element %" PRId64 " of %s, is %.12g, not %.12g within %.3g",
                    describe(c, variant, slot).text, i, WF_SHAPE_TEXT(&actual->shape),
                    actual->data[i], expected->data[i], allowed);
    }
}

static op_results run(const checker *c, const op_variant *variant) {
    op_results results;
    if (op_run_trial(&c->problem, variant, &results) != WEFT_OK)
        op_fail("%s, %s: %s", weft_dtype_name(c->problem.reference.dtype), variant->name,
                weft_last_error());
    return results;
}

static op_results check(const checker *c, const op_variant *variant) {
    const op_results results = run(c, variant);
    if (c->row->verify) {
        c->row->verify(&c->problem.reference, results.slots);
        return results;
    }
    for (int slot = 0; slot < OP_SLOTS; slot++)
        if (results.slots[slot].data || (slot < OP_GRADIENTS && c->expected.slots[slot].data))
            compare(c, variant, &results, slot);
    return results;
}

/* The first slot that differs, or -1. The sign and payload of a NaN may. */
static int first_difference(const op_results *a, const op_results *b) {
    for (int slot = 0; slot < OP_SLOTS; slot++) {
        for (int64_t i = 0; i < a->slots[slot].count; i++) {
            const double x = a->slots[slot].data[i], y = b->slots[slot].data[i];
            if (isnan(x) ? !isnan(y) : x != y || !signbit(x) != !signbit(y))
                return slot;
        }
    }
    return -1;
}

static void check_instruction_set(const checker *c, const char *isa, int order) {
    op_variant variant = {"guard bytes",    isa,
                          .order = order,   .guarded = true,
                          .unshared = true, .temporary_inputs = true};
    const op_results alone = check(c, &variant);
    variant = (op_variant){"three threads", isa, 3, order, .temporary_inputs = true};
    op_results other = run(c, &variant);
    const int slot = first_difference(&alone, &other);
    if (slot < 0)
        return;
    variant.threads = 1;
    other = run(c, &variant);
    if (first_difference(&alone, &other) >= 0)
        variant.name = "buffer reuse";
    op_fail("%s changes its bits", describe(c, &variant, slot).text);
}

static bool is_large(const op_reference *r) {
    int64_t elements = 0;
    for (int i = 0; i < OP_MAX_INPUTS; i++)
        elements += r->in[i].count;
    return elements > LARGE_INPUT;
}

typedef struct dot_product {
    double sum, size; /* the size is the root of the sum of the terms' squares */
} dot_product;

static dot_product dot(const op_array *a, const op_array *b, int arrays) {
    dot_product product = {0};
    for (int k = 0; k < arrays; k++) {
        for (int64_t i = 0; i < a[k].count; i++) {
            product.sum += a[k].data[i] * b[k].data[i];
            product.size = hypot(product.size, a[k].data[i] * b[k].data[i]);
        }
    }
    return product;
}

/* The gradients vouch for the tangents, since <u, J v> = <J' u, v> for the random u and v. */
static void check_modes_agree(const checker *c, const op_results *found, double tolerance) {
    const dot_product forward =
        dot(c->problem.upstream, found->slots + OP_TANGENTS, OP_MAX_OUTPUTS);
    const dot_product reverse =
        dot(c->problem.directions, found->slots + OP_GRADIENTS, OP_MAX_INPUTS);
    const double allowed = tolerance * (forward.size + reverse.size);
    if (!(fabs(forward.sum - reverse.sum) <= allowed))
        op_fail("%s: forward mode gives the slope %.12g, and reverse mode %.12g",
                weft_dtype_name(c->problem.reference.dtype), forward.sum, reverse.sum);
}

/* Finite differences vouch for the gradients of the same graph in f64, and those for every element
 * in the type under test. Where there is no such graph, the differences check that type directly.
 */
static void find_expected_derivatives(checker *c) {
    const op_reference *r = &c->problem.reference;
    int64_t samples = is_large(r) ? 4 : 16;

    op_results found;
    op_variant variant = {"gradients", .order = 1, .forward_mode = true, .widened = true};
    if (op_run_trial(&c->problem, &variant, &found) != WEFT_OK) {
        variant.widened = false;
        found = run(c, &variant);
        samples *= 3;
    }
    double tolerance = 0;
    for (int slot = 0; slot < OP_SLOTS; slot++)
        tolerance = fmax(tolerance, test_tolerance(found.slots[slot].dtype));
    const double allowance = GRADIENT_ALLOWANCE * fmax(c->row->tolerance, 1);
    op_check_differences(&c->problem, &found, allowance * fmax(tolerance, DIFFERENCE_TOLERANCE),
                         samples);
    check_modes_agree(c, &found, allowance * tolerance);
    for (int slot = OP_TANGENTS; slot < OP_TANGENTS + OP_MAX_OUTPUTS; slot++)
        c->expected.slots[slot] = found.slots[slot];
    for (int i = 0; i < OP_MAX_INPUTS; i++) {
        c->expected.slots[OP_GRADIENTS + i] = found.slots[OP_GRADIENTS + i];
        c->expected.slots[OP_GRADIENTS + i].shape = r->in[i].shape;
        c->expected.scales[OP_GRADIENTS + i] = found.scales[OP_GRADIENTS + i];
    }
    if (c->problem.order == 2)
        op_estimate_second_derivatives(&c->problem, &c->expected);
}

/* A fused backward op skips the gradients that nobody asks for. */
static void check_single_gradients(const checker *c) {
    unsigned sources = 0;
    for (int i = 0; i < OP_MAX_INPUTS; i++)
        sources |= c->problem.directions[i].data ? 1U << i : 0;
    for (unsigned one = 1; one < sources; one *= 2)
        if (sources & one)
            check(c, &(op_variant){"one gradient alone", .order = 1, .skipped_gradients = ~one,
                                   .guarded = true});
}

bool op_kernels_only(void) {
    return getenv("WEFT_TEST_KERNELS_ONLY") != NULL;
}

wf_isa op_best_isa(void) {
    wf_isa best = WF_ISA_BASELINE;
    if (test_device_is_cpu())
        ASSERT_OK(wf_choose_isa(NULL, &best));
    return best;
}

static void check_dtype(const op_case *row, weft_dtype dtype, bool is_first) {
    checker c = {op_make_problem(row, dtype), row};
    op_expect_outputs(&c.problem.reference, &c.expected);

    const int order = c.problem.order > 0;
    /* With no gradient to keep them, inputs are overwritten and saved outputs skipped. */
    if (order && !op_kernels_only())
        check_instruction_set(&c, NULL, 0);
    if (order)
        find_expected_derivatives(&c);
    const wf_isa best = op_best_isa();
    if (op_kernels_only()) {
        check(&c, &(op_variant){"guard bytes", wf_isa_name(best), .order = order, .guarded = true});
        return;
    }
    for (int isa = (int)best; isa >= 0; isa--)
        check_instruction_set(&c, wf_isa_name((wf_isa)isa), c.problem.order);
    check(&c, &(op_variant){"WEFT_ANY", .order = c.problem.order, .any_leading = true,
                            .forward_mode = true});
    check(&c, &(op_variant){"transposed inputs", .order = order, .layout = OP_TRANSPOSED,
                            .forward_mode = true});
    check(&c, &(op_variant){"padded inputs", .order = order, .layout = OP_PADDED});
    if (is_first)
        check(&c, &(op_variant){"spaced and reversed inputs", .order = order, .layout = OP_SPACED});
    if (is_first && order)
        check_single_gradients(&c);
}

/* For speed, a large row is swept in its first dtype only, and a small row has each input swept
 * alone in its first dtype only. */
static void sweep_dtype(const op_case *row, weft_dtype dtype, bool is_first) {
    const op_problem problem = op_make_problem(row, dtype);
    const bool large = is_large(&problem.reference);
    if (is_first || !large)
        op_sweep_edges(&problem,
                       dtype == WEFT_F64 && !is_first ? OP_EDGES_OF_F64 : OP_AT_EVERY_EDGE,
                       is_first && !large && !op_kernels_only());
    op_close_kept_trials();
}

/* The short form of f64's checks, for emulators. The checks of a row's other types have already run
 * its gradients in f64. AVX-512 has no kernels for f64, so only the baseline needs this. */
static void check_f64_kernels(const op_case *row) {
    if (op_best_isa() != WF_ISA_BASELINE)
        return;
    checker c = {op_make_problem(row, WEFT_F64), row};
    op_expect_outputs(&c.problem.reference, &c.expected);
    check(&c, &(op_variant){"guard bytes", .guarded = true});
}

static void check_each_dtype(const op_case *row) {
    ck_assert_msg(row->build && !row->reference != !row->verify,
                  "a row needs a builder, and either a reference or verify");
    bool is_first = true;
    for (int dtype = WEFT_F32; dtype <= WF_LAST_DTYPE; dtype++) {
        if (!op_row_has_dtype(row, (weft_dtype)dtype))
            continue;
        if (dtype == WEFT_F64 && op_kernels_only()) {
            check_f64_kernels(row);
        } else {
            check_dtype(row, (weft_dtype)dtype, is_first);
            sweep_dtype(row, (weft_dtype)dtype, is_first);
            is_first = false;
        }
    }
}

static jmp_buf end_of_check;
static char fault[4096];

void op_fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(fault, sizeof fault, format, arguments);
    va_end(arguments);
    longjmp(end_of_check, 1);
}

const char *op_find_fault(const op_case *row) {
    *fault = '\0';
    if (setjmp(end_of_check) == 0)
        check_each_dtype(row);
    op_close_kept_trials(); /* those of a sweep that failed */
    return fault;
}

/* The row's own checks vouch for the library's derivatives in f64, and for its random numbers. So
 * those are what a runner must give. */
static void check_runner(const op_case *row, weft_dtype dtype, op_runner *runner, unsigned edges) {
    checker c = {op_make_problem(row, dtype), row};
    c.problem.runner = runner;
    c.problem.order = edges ? c.problem.order : c.problem.order > 0;
    const op_variant variant = {"the runner", wf_isa_name(op_best_isa()), .order = c.problem.order,
                                .runner = runner};
    op_results found;
    if (op_run_kept_trial(&c.problem, &variant, &found) != WEFT_OK)
        op_fail("%s", weft_last_error());
    const op_variant in_f64 = {.order = c.problem.order, .widened = true};
    if (row->verify || op_run_kept_trial(&c.problem, &in_f64, &c.expected) != WEFT_OK)
        c.expected = run(&c, &(op_variant){"the library", .order = c.problem.order});
    if (row->reference)
        op_expect_outputs(&c.problem.reference, &c.expected);
    for (int k = 0; k < OP_MAX_OUTPUTS && row->verify; k++)
        c.problem.reference.out[k].dtype = c.expected.slots[k].dtype;
    for (int slot = 0; slot < OP_SLOTS; slot++)
        if (found.slots[slot].data || c.expected.slots[slot].data)
            compare(&c, &variant, &found, slot);
    op_sweep_edges(&c.problem, edges, !is_large(&c.problem.reference));
}

const char *op_find_fault_of_runner(const op_case *row, weft_dtype dtype, op_runner *runner,
                                    unsigned edges) {
    *fault = '\0';
    if (setjmp(end_of_check) == 0)
        check_runner(row, dtype, runner, edges);
    op_close_kept_trials();
    return fault;
}

void op_check_row(const op_case *row) {
    ck_assert_msg(*op_find_fault(row) == '\0', "%s", fault);
}

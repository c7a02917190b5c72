/* What a loss leaves out must reach neither it nor its derivatives, and a loss that fits its type
 * must not overflow on the way. */
#include "support/scales.h"

typedef struct class_problem {
    weft_graph *g;
    weft_dtype dtype;
    bool by_columns; /* which takes log-softmax and the NLL, as f64 does, and not the fused op */
    weft_cross_entropy_options options;
} class_problem;

enum { CLASS_PROBLEMS = 2 * FLOAT_TYPES };

static class_problem new_problem(int index) {
    return (class_problem){weft_graph_new(), float_type(index), index >= FLOAT_TYPES,
                           WEFT_CROSS_ENTROPY_DEFAULTS};
}

#define FLOATS(p, shape, ...) weft_constant((p).g, TENSOR_OF((p).dtype, (shape), __VA_ARGS__))
#define LABELS(p, ...) weft_constant((p).g, TENSOR_OF(WEFT_I32, WEFT_SHAPE(2), __VA_ARGS__))

/* Of [samples, classes] logits. */
static weft_value *loss_of(class_problem p, weft_value *logits, weft_value *targets) {
    if (p.by_columns) {
        p.options.class_axis = 0;
        logits = weft_transpose(p.g, logits, 0, 1);
        targets = weft_transpose(p.g, targets, 0, -1);
    }
    return weft_cross_entropy(p.g, logits, targets, &p.options);
}

static weft_tensor evaluate(weft_graph *g, weft_value *value) {
    return test_evaluate(g, value, NULL);
}

REPEATED_TEST(a_soft_label_of_zero_masks_its_class, CLASS_PROBLEMS) {
    const class_problem p = new_problem(_i);
    weft_value *x = FLOATS(p, WEFT_SHAPE(1, 3), 1, -INFINITY, 1);
    weft_value *targets = FLOATS(p, WEFT_SHAPE(1, 3), 0.25, 0, 0.75);
    weft_value *loss = loss_of(p, x, targets), *dx = GRADIENT_FROM(p.g, loss, x, 1);
    ASSERT_IN_UNITS(evaluate(p.g, loss), 1, 0.693147180559945);
    ASSERT_IN_UNITS(evaluate(p.g, dx), 1, 0.25, 0, -0.25);
    ASSERT_IN_UNITS(evaluate(p.g, GRADIENT_FROM(p.g, dx, x, 1, 1, 0)), 1, 0.25, 0, -0.25);
    ASSERT_IN_UNITS(evaluate(p.g, GRADIENT_FROM(p.g, loss, targets, 1)), M_LN2, 1, 0, 1);
    weft_graph_free(p.g);
}

REPEATED_TEST(a_soft_label_of_zero_keeps_its_own_gradient, CLASS_PROBLEMS) {
    const class_problem p = new_problem(_i);
    weft_value *targets = FLOATS(p, WEFT_SHAPE(1, 2), 1, 0);
    weft_value *loss = loss_of(p, FLOATS(p, WEFT_SHAPE(1, 2), 3), targets);
    ASSERT_IN_UNITS(evaluate(p.g, GRADIENT_FROM(p.g, loss, targets, 1)), M_LN2, 1);
    weft_graph_free(p.g);
}

enum { BY_IGNORED_LABEL, BY_CLASS_WEIGHT, BY_UPSTREAM, BY_SOFT_LABELS, MASKS };

REPEATED_TEST(a_masked_sample_may_hold_anything, MASKS *CLASS_PROBLEMS) {
    class_problem p = new_problem(_i % CLASS_PROBLEMS);
    const int mask = _i / CLASS_PROBLEMS;
    p.options.reduction = WEFT_LOSS_NONE;
    p.options.class_weights = mask == BY_CLASS_WEIGHT ? FLOATS(p, WEFT_SHAPE(2), 1, 0) : NULL;
    weft_value *targets = mask == BY_SOFT_LABELS
                              ? FLOATS(p, WEFT_SHAPE(2, 2), 1, 0, 0, 0)
                              : LABELS(p, 0, mask == BY_IGNORED_LABEL ? -100 : 1);
    weft_value *x = FLOATS(p, WEFT_SHAPE(2, 2), 3, 3, NAN, -INFINITY);
    weft_value *losses = loss_of(p, x, targets);
    weft_value *dx = GRADIENT_FROM(p.g, losses, x, 1, mask == BY_UPSTREAM ? 0 : 1);
    ASSERT_IN_UNITS(evaluate(p.g, losses), 1, M_LN2, mask == BY_UPSTREAM ? NAN : 0);
    ASSERT_IN_UNITS(evaluate(p.g, dx), 1, -0.5, 0.5, 0, 0);
    ASSERT_IN_UNITS(evaluate(p.g, GRADIENT_FROM(p.g, dx, x, 1, 0)), 1, 0.25, -0.25, 0, 0);
    weft_graph_free(p.g);
}

REPEATED_TEST(smoothing_passes_over_a_class_of_no_weight, 2 * CLASS_PROBLEMS) {
    class_problem p = new_problem(_i % CLASS_PROBLEMS);
    p.options.label_smoothing = 0.75;
    p.options.reduction = WEFT_LOSS_SUM;
    p.options.class_weights = FLOATS(p, WEFT_SHAPE(3), 1, 0, 1);
    weft_value *x = FLOATS(p, WEFT_SHAPE(2, 3), 1, -INFINITY, 1);
    weft_value *loss = loss_of(p, x,
                               _i < CLASS_PROBLEMS ? LABELS(p, 0, 1)
                                                   : FLOATS(p, WEFT_SHAPE(2, 3), 1, 0, 0, 0, 1, 0));
    ASSERT_IN_UNITS(evaluate(p.g, loss), M_LN2, 1.25);
    ASSERT_IN_UNITS(evaluate(p.g, GRADIENT_FROM(p.g, loss, x, 1)), 0.125, -1, 0, 1, 0, 0, 0);
    weft_graph_free(p.g);
}

REPEATED_TEST(a_mean_of_no_weight_is_zero_beside_an_infinite_term, CLASS_PROBLEMS) {
    class_problem p = new_problem(_i);
    p.options.label_smoothing = 0.5;
    p.options.class_weights = FLOATS(p, WEFT_SHAPE(2), 0, 1);
    weft_value *x = FLOATS(p, WEFT_SHAPE(2, 2), 1, -INFINITY);
    ASSERT_ELEMENTS(evaluate(p.g, loss_of(p, x, LABELS(p, 0))), 0, 0);
    weft_graph_free(p.g);
}

REPEATED_TEST(a_confident_sample_keeps_its_derivatives, CLASS_PROBLEMS) {
    const class_problem p = new_problem(_i);
    const double gap = p.dtype == WEFT_F16 ? 9 : 40;
    weft_value *x = FLOATS(p, WEFT_SHAPE(2, 2), gap, 0);
    weft_value *dx = GRADIENT_FROM(p.g, loss_of(p, x, LABELS(p, 0, 1)), x, 2);
    ASSERT_IN_UNITS(evaluate(p.g, weft_select(p.g, dx, 0, 0)), exp(-gap), -1, 1);
    ASSERT_IN_UNITS(evaluate(p.g, weft_select(p.g, dx, 0, 1)), 1, 1, -1);
    ASSERT_IN_UNITS(evaluate(p.g, GRADIENT_FROM(p.g, dx, x, 1, 0)), exp(-gap), 1, -1);
    weft_graph_free(p.g);
}

/* Models mask classes with the type's lowest number as often as with -infinity. */
REPEATED_TEST(sums_over_classes_and_samples_do_not_overflow, CLASS_PROBLEMS) {
    class_problem p = new_problem(_i);
    const double top = scale_of(p.dtype, 1);
    weft_value *x = weft_constant(p.g, IN_UNITS(top, p.dtype, WEFT_SHAPE(2, 4), 0, -3, -3, -3));
    ASSERT_IN_UNITS(evaluate(p.g, loss_of(p, x, LABELS(p, 1))), top, 3);
    p.options.label_smoothing = 0.5;
    ASSERT_IN_UNITS(evaluate(p.g, loss_of(p, x, LABELS(p, 0))), top, 1.125);
    ASSERT_IN_UNITS(evaluate(p.g, weft_l1_loss(p.g, x, weft_zeros_like(p.g, x), NULL)), top, 2.25);
    weft_graph_free(p.g);
}

REPEATED_TEST(a_certain_and_right_logit_costs_nothing, FLOAT_TYPES) {
    const class_problem p = new_problem(_i);
    weft_value *x = FLOATS(p, WEFT_SHAPE(3), INFINITY, -INFINITY, 0);
    weft_value *loss = weft_bce_with_logits(p.g, x, FLOATS(p, WEFT_SHAPE(3), 1, 0, 1), NULL);
    weft_value *dx = GRADIENT_FROM(p.g, loss, x, 3);
    ASSERT_IN_UNITS(evaluate(p.g, loss), 1, M_LN2 / 3);
    ASSERT_IN_UNITS(evaluate(p.g, dx), 1, 0, 0, -0.5);
    ASSERT_IN_UNITS(evaluate(p.g, GRADIENT_FROM(p.g, dx, x, 1)), 1, 0, 0, 0.25);
    weft_graph_free(p.g);
}

REPEATED_TEST(a_binary_weight_of_zero_masks_its_element, FLOAT_TYPES) {
    const class_problem p = new_problem(_i);
    weft_bce_with_logits_options options = WEFT_BCE_WITH_LOGITS_DEFAULTS;
    options.reduction = WEFT_LOSS_SUM;
    options.weights = FLOATS(p, WEFT_SHAPE(5), 0, 0, 0, 1, 1);
    options.positive_weights = FLOATS(p, WEFT_SHAPE(5), 1, 1, 1, 0, 1);
    weft_value *x = FLOATS(p, WEFT_SHAPE(5), NAN, INFINITY, 2, -INFINITY, 0);
    weft_value *loss =
        weft_bce_with_logits(p.g, x, FLOATS(p, WEFT_SHAPE(5), 1, 0, NAN, 1, 1), &options);
    ASSERT_IN_UNITS(evaluate(p.g, loss), 1, M_LN2);
    ASSERT_IN_UNITS(evaluate(p.g, GRADIENT_FROM(p.g, loss, x, 1)), 1, 0, 0, 0, 0, -0.5);
    weft_graph_free(p.g);
}

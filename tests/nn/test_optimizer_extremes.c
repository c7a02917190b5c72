/* Steps whose squares leave the type's range. */
#include "support/scales.h"

/* More than one chunk, on every device. */
enum { PAIRS = 10000 };

REPEATED_TEST(the_global_norm_outlasts_its_squares, 2 * FLOAT_TYPES) {
    const weft_dtype dtype = float_type(_i);
    const double unit = scale_of(dtype, _i < FLOAT_TYPES ? 0.9 : -0.9);
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, IN_UNITS(unit, dtype, WEFT_SHAPE(PAIRS, 2), 3, -4));
    const weft_tensor norm =
        test_evaluate(g, weft_global_norm(g, WEFT_VALUES(x, weft_zeros_like(g, x))), NULL);
    ck_assert_double_eq_tol(test_at(norm, 0) / unit, 5 * sqrt(PAIRS), 1e-4);
    weft_graph_free(g);
}

typedef weft_value *update_builder(weft_graph *g, const weft_training_options *training);

static weft_tensor after_one_step(update_builder *build, weft_tensor weights,
                                  weft_tensor gradient) {
    weft_graph *g = weft_graph_new();
    weft_value *w = weft_parameter(g, "w", weights.dtype, weights.shape, weft_init_fill(0));
    weft_training_options training = WEFT_TRAINING_DEFAULTS;
    training.parameters = WEFT_VALUES(w);
    training.gradients = WEFT_VALUES(weft_constant(g, gradient));
    weft_value *update = build(g, &training);
    weft_executor *executor = test_executor(g, NULL);
    ASSERT_OK(weft_write_variable(executor, w, weights));
    ASSERT_OK(test_run(weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(update), NULL), NULL));
    const weft_tensor result = test_variable(executor, w);
    weft_executor_free(executor);
    weft_graph_free(g);
    return result;
}

static weft_value *lamb(weft_graph *g, const weft_training_options *training) {
    weft_lamb_options options = WEFT_LAMB_DEFAULTS;
    options.training = training;
    options.learning_rate = 0.5;
    options.weight_decay = 0;
    return weft_lamb(g, NULL, &options);
}

/* The direction is [1, 0], and the step is half as long as the weights. */
REPEATED_TEST(lambs_norms_outlast_their_squares, 2 * FLOAT_TYPES) {
    const weft_dtype dtype = float_type(_i);
    const double unit = scale_of(dtype, _i < FLOAT_TYPES ? 0.75 : -0.75);
    const weft_shape shape = WEFT_SHAPE(PAIRS, 2);
    ASSERT_IN_UNITS(
        after_one_step(lamb, IN_UNITS(unit, dtype, shape, 3, 4), TENSOR_OF(dtype, shape, 1, 0)),
        unit, 0.5, 4);
}

static weft_value *adam_without_epsilon(weft_graph *g, const weft_training_options *training) {
    weft_adam_options options = WEFT_ADAM_DEFAULTS;
    options.training = training;
    options.learning_rate = 0.5;
    options.epsilon = 0;
    return weft_adam(g, NULL, &options);
}

/* The first gradient's square overflows, though the thousandth of it that Adam keeps does not. */
REPEATED_TEST(adam_takes_a_huge_gradient_and_none, FLOAT_TYPES) {
    const weft_dtype dtype = float_type(_i);
    const weft_tensor gradient = IN_UNITS(scale_of(dtype, 0.5), dtype, WEFT_SHAPE(2), 8, 0);
    ASSERT_IN_UNITS(
        after_one_step(adam_without_epsilon, TENSOR_OF(dtype, WEFT_SHAPE(2), 1), gradient), 1, 0.5,
        1);
}

static weft_value *clipped_sgd(weft_graph *g, const weft_training_options *training) {
    weft_training_options clipped = *training;
    clipped.max_gradient_norm = 1;
    weft_sgd_options options = WEFT_SGD_DEFAULTS;
    options.training = &clipped;
    options.learning_rate = 500;
    return weft_sgd(g, NULL, &options);
}

/* In f32 and f64, one over the norm is below the least normal number. */
REPEATED_TEST(clipping_outlasts_its_factor, FLOAT_TYPES) {
    const weft_dtype dtype = float_type(_i);
    const weft_shape shape = WEFT_SHAPE(2);
    const weft_tensor gradient = IN_UNITS(scale_of(dtype, 1) / 2, dtype, shape, 3, -4);
    ASSERT_IN_UNITS(after_one_step(clipped_sgd, TENSOR_OF(dtype, shape, 0), gradient), 100, -3, 4);
}

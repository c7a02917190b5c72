/* Inputs that break naive norms. A row of numbers is tried as one set of every norm and layout. */
#include "base/arithmetic.h"
#include "ops/norm/reference.h"

#define Z -1.341635, -0.447212, 0.447212, 1.341635

typedef struct outcome {
    weft_tensor y, dx;
} outcome;

static outcome run(norm_spec spec, weft_tensor x, weft_tensor dy, double bias) {
    weft_graph *g = weft_graph_new();
    weft_value *input = weft_input(g, "x", x.dtype, x.shape), *dx;
    weft_value *biases =
        weft_constant(g, TENSOR_OF(x.dtype, norm_parameter_shape(&spec, x.shape), bias));
    weft_value *y = norm_build(g, &spec, input, NULL, biases, NULL);
    weft_gradients_from(g, WEFT_VALUES(y), WEFT_VALUES(weft_constant(g, dy)), WEFT_VALUES(input),
                        &dx);
    const weft_tensor *results =
        test_evaluate_all(g, WEFT_TRAIN, WEFT_VALUES(y, dx), FEEDS({input, x}));
    weft_graph_free(g);
    return (outcome){results[0], results[1]};
}

/* Shapes in which all the elements are one set; WEFT_ANY stands for their number. */
static const struct {
    norm_spec spec;
    weft_shape shape;
} one_set[] = {
    {{WEFT_LAYER_NORM, .axes = 1}, {2, {1, WEFT_ANY}}},
    {{WEFT_GROUP_NORM, .groups = 1}, {3, {1, 1, WEFT_ANY}}},
    {{WEFT_GROUP_NORM, .groups = 1, .channels_last = true}, {3, {1, WEFT_ANY, 1}}},
    {{WEFT_INSTANCE_NORM, .channels_last = false}, {3, {1, 1, WEFT_ANY}}},
    {{WEFT_BATCH_NORM, .channels_last = false}, {2, {WEFT_ANY, 1}}},
    {{WEFT_BATCH_NORM, .channels_last = false}, {3, {1, 1, WEFT_ANY}}},
};
enum { FORMS = WF_LENGTH(one_set) };

static weft_shape shape_of(int form, int64_t count) {
    weft_shape shape = one_set[form].shape;
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] == WEFT_ANY)
            shape.dims[axis] = count;
    return shape;
}

static const norm_spec layer = {WEFT_LAYER_NORM, .axes = 1}, rms = {WEFT_RMS_NORM, .axes = 1};

REPEATED_TEST(mean_far_above_the_spread, FORMS) {
    const weft_shape shape = shape_of(_i, 4);
    const outcome got =
        run(one_set[_i].spec, TENSOR_OF(WEFT_F32, shape, 40000, 40001, 40002, 40003),
            TENSOR_OF(WEFT_F32, shape, 1, 0, 0, 0), 0);
    ASSERT_ELEMENTS(got.y, 1e-6, Z);
    ASSERT_ELEMENTS(got.dx, 1e-6, 0.268330, -0.357768, -0.089443, 0.178882);
}

REPEATED_TEST(the_means_own_rounding, FORMS) {
    const weft_shape shape = shape_of(_i, 16);
    const weft_tensor x = test_zeros(WEFT_F32, shape), dy = test_random(WEFT_F32, shape, -1, 1, 1);
    double wide_x[16], wide_dy[16], dx[16], unused[2][16] = {{0}}, mean, variance;
    for (int i = 0; i < 16; i++) {
        wide_x[i] = ((float *)x.data)[i] = (float)(10000 + 0.001 * i);
        wide_dy[i] = test_at(dy, i);
    }
    const outcome got = run(one_set[_i].spec, x, dy, 0);
    ck_assert_double_eq_tol(test_at(got.y, 0), -1.331333, 1e-6);
    ck_assert_double_eq_tol(test_at(got.y, 15), 1.331333, 1e-6);
    const norm_problem p = {one_set[_i].spec, shape, wide_x, NULL, NULL, &mean, &variance};
    norm_measure(&p);
    norm_backward(&p, wide_dy, dx, unused[0], unused[1]);
    for (int i = 0; i < 16; i++)
        ck_assert_double_eq_tol(test_at(got.dx, i), dx[i], 1e-6 / sqrt(variance + NORM_EPSILON));
}

TEST(far_mean_with_channels_last) {
    const weft_tensor x = TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, 2, 2, 2), 40000, 40000, 40001, 40001,
                                    40002, 40002, 40003, 40003);
    const outcome got =
        run((norm_spec){WEFT_GROUP_NORM, .groups = 1, .channels_last = true}, x, x, 0);
    ASSERT_ELEMENTS(got.y, 1e-6, -1.341635, -1.341635, -0.447212, -0.447212, 0.447212, 0.447212,
                    1.341635, 1.341635);
}

REPEATED_TEST(constant_data_gives_exactly_the_bias, FORMS) {
    static const int64_t counts[] = {3, 49, 1000, 20011};
    static const double numbers[] = {1234.5678, -0.0123, 3.3e15, 2.9e38};
    for (size_t i = 0; i < 2 * WF_LENGTH(counts) * WF_LENGTH(numbers); i++) {
        const weft_shape shape = shape_of(_i, counts[i % 4]);
        const weft_dtype dtype = i < 16 ? WEFT_F32 : WEFT_F64;
        const weft_tensor x = TENSOR_OF(dtype, shape, numbers[i / 4 % 4]),
                          dy = test_zeros(dtype, shape);
        ASSERT_OK(weft_tensor_copy(weft_tensor_view(dy.data, dtype, WEFT_SCALAR_SHAPE, 0),
                                   WEFT_SCALAR(&(double){1})));
        const outcome got = run(one_set[_i].spec, x, dy, 0.25);
        ASSERT_ELEMENTS(got.y, 0, 0.25);
        const double expected = (1 - 1 / (double)counts[i % 4]) / sqrt(NORM_EPSILON);
        ck_assert_double_eq_tol(test_at(got.dx, 0), expected, 1e-6 * expected);
    }
}

TEST(squares_overflow_half_precision) {
    const weft_tensor x = TENSOR_OF(WEFT_F16, WEFT_SHAPE(1, 4), 300, -300, 400, -400);
    ASSERT_ELEMENTS(run(rms, x, x, 0).y, 0x1p-11, 0.848528, -0.848528, 1.131371, -1.131371);
}

REPEATED_TEST(squares_overflow_the_type, FORMS + 1) {
    const norm_spec spec = _i < FORMS ? one_set[_i].spec : rms;
    const weft_shape shape = shape_of(_i % FORMS, 4);
    for (weft_dtype dtype = WEFT_F32; dtype <= WEFT_F64; dtype++) {
        const double unit = dtype == WEFT_F32 ? 1e30 : 1e300;
        const outcome got = run(spec, TENSOR_OF(dtype, shape, unit, -unit, 2 * unit, -2 * unit),
                                TENSOR_OF(dtype, shape, 1, 0, 0, 0), 0);
        ASSERT_ELEMENTS(got.y, 1e-6, 0.632456, -0.632456, 1.264911, -1.264911);
        ck_assert_double_eq_tol(test_at(got.dx, 0) * unit, (_i < FORMS ? 0.65 : 0.9) * 0.632456,
                                1e-6);
    }
}

REPEATED_TEST(the_sum_overflows_f64, FORMS) {
    const weft_tensor x = TENSOR_OF(WEFT_F64, shape_of(_i, 4), 1.5e308, 1.5e308, 1e308, 1e308);
    ASSERT_ELEMENTS(run(one_set[_i].spec, x, x, 0).y, 1e-11, 1, 1, -1, -1);
}

TEST(squares_underflow_beside_a_tiny_epsilon) {
    weft_graph *g = weft_graph_new();
    weft_norm_options options = WEFT_NORM_DEFAULTS;
    options.epsilon = 1e-70;
    weft_value *x = weft_constant(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 2), 1e-25, -1e-25, 7, 7));
    ASSERT_ELEMENTS(test_evaluate(g, weft_layer_norm(g, x, NULL, NULL, &options), NULL), 1e-6, 1,
                    -1, 0, 0);
    weft_graph_free(g);
}

TEST(a_bad_row_spoils_no_other) {
    const weft_tensor x =
        TENSOR_OF(WEFT_F32, WEFT_SHAPE(4, 2), 1, NAN, 0, 2000, INFINITY, 1, 1e30, 0);
    ASSERT_ELEMENTS(run(layer, x, x, 0).y, 1e-6, NAN, NAN, -1, 1, NAN, NAN, 1, -1);
}

TEST(awkward_widths) {
    const weft_tensor single = TENSOR_OF(WEFT_F32, WEFT_SHAPE(3, 1), 5, -7, 1e9);
    const outcome one = run(layer, single, single, 0.5);
    ASSERT_ELEMENTS(one.y, 0, 0.5);
    ASSERT_ELEMENTS(one.dx, 0, 0);

    const outcome nine = run(layer, TENSOR_OF(WEFT_F32, WEFT_SHAPE(9), 0, 0, 0, 0, 0, 0, 0, 0, 1),
                             TENSOR_OF(WEFT_F32, WEFT_SHAPE(9), 0, 0, 0, 0, 0, 0, 0, 1, 0), 0);
    ck_assert_double_eq_tol(test_at(nine.y, 8), 2.828284, 2e-6);
    ck_assert_double_eq_tol(test_at(nine.dx, 7), 2.784096, 2e-6);

    const weft_tensor wide = TENSOR_OF(WEFT_F32, WEFT_SHAPE(3, 1600), 1, 2, 3, 4);
    ASSERT_ELEMENTS(run(layer, wide, wide, 0).y, 1e-6, Z);
}

TEST(many_rows) {
    const weft_tensor x = TENSOR_OF(WEFT_F32, WEFT_SHAPE(65537, 4), 1, 2, 3, 4);
    ASSERT_ELEMENTS(run(layer, x, x, 0).y, 1e-6, Z);
}

TEST(gradient_stays_intact_while_it_is_live) {
    weft_graph *g = weft_graph_new();
    weft_value *a = weft_input(g, "a", WEFT_F32, WEFT_SHAPE(2));
    weft_value *r = weft_input(g, "r", WEFT_F32, WEFT_SHAPE(2));
    weft_value *seed = weft_input(g, "seed", WEFT_F32, WEFT_SHAPE(2)), *gradients[2];
    weft_value *y = weft_add(g, weft_rms_norm(g, a, NULL, NULL, NULL), r);
    /* Computed, so that its memory is the plan's to reuse. */
    weft_value *dy = weft_neg(g, seed);
    weft_gradients_from(g, WEFT_VALUES(y), WEFT_VALUES(dy), WEFT_VALUES(a, r), gradients);
    weft_executor *executor = test_executor(g, NULL);
    weft_tensor da[2];
    for (int reuse = 0; reuse < 2; reuse++) {
        weft_plan_options options = WEFT_PLAN_DEFAULTS;
        options.reuse_buffers = reuse;
        weft_plan *plan = weft_compile(executor, WEFT_TRAIN, (weft_values){gradients, 2}, &options);
        const weft_tensor numbers = TENSOR_OF(WEFT_F32, WEFT_SHAPE(2), 1, 2);
        ASSERT_OK(test_run(plan, FEEDS({a, numbers}, {r, numbers},
                                       {seed, TENSOR_OF(WEFT_F32, WEFT_SHAPE(2), -1, 0)})));
        da[reuse] = test_fetch(plan, gradients[0]);
        ASSERT_ELEMENTS(da[reuse], 1e-6, 0.505964, -0.252981);
        ASSERT_ELEMENTS(test_fetch(plan, gradients[1]), 0, 1, 0);
    }
    ASSERT_SAME_BITS(da[0], da[1]);
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* Needs 17 GB of address space but half that of memory, so it runs only with WEFT_SLOW_TESTS set.
 * All of x but its last row is zeros that are never written. */
REPEATED_TEST(past_two_to_the_31_and_32_elements, getenv("WEFT_SLOW_TESTS") ? 2 : 0) {
    enum { WIDTH = 4096 };
    const int64_t rows = (INT64_C(524288) << _i) + 1;
    weft_f16 *x = calloc((size_t)rows * WIDTH, sizeof *x);
    ck_assert(x);
    ASSERT_OK(weft_tensor_copy(WEFT_TENSOR(x + (rows - 1) * WIDTH, WIDTH),
                               TENSOR_OF(WEFT_F16, WEFT_SHAPE(WIDTH), 1, 2, 3, 4)));
    weft_graph *g = weft_graph_new();
    weft_value *input = weft_input(g, "x", WEFT_F16, WEFT_SHAPE(WEFT_ANY, WIDTH));
    weft_value *last = weft_select(g, weft_layer_norm(g, input, NULL, NULL, NULL), 0, -1);
    weft_executor *executor = weft_executor_new(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(last), NULL);
    ASSERT_OK(weft_bind(plan, input, WEFT_TENSOR(x, rows, WIDTH)));
    ASSERT_OK(weft_run(plan));
    ASSERT_ELEMENTS(test_fetch(plan, last), 0x1p-11, Z);
    weft_executor_free(executor);
    weft_graph_free(g);
    free(x);
}

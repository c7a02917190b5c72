/* Imported ops at zero, and on numbers whose sums and powers leave their type's range. */
#include "onnx/model_file.h"
#include "support/scales.h"

typedef struct outcome {
    weft_tensor y, dx, second; /* the derivatives of y's sum, and of dx's */
} outcome;

/* The nodes may use "eighth", a scalar of x's type. */
static outcome run(const char *nodes, weft_tensor x) {
    model_file *file = new_file(26);
    add_input(file, "x", x.dtype, x.shape);
    add_initializer(file, "eighth", TENSOR_OF(x.dtype, WEFT_SCALAR_SHAPE, 0.125));
    add_nodes(file, nodes);
    add_output(file, "y");
    weft_graph *g;
    const weft_model *model = import_file(file, NULL, &g);
    weft_value *input = model->inputs.items[0], *y = model->outputs.items[0];
    weft_value *dx = GRADIENT_FROM(g, y, input, 1), *second = GRADIENT_FROM(g, dx, input, 1);
    const weft_tensor *results =
        test_evaluate_all(g, WEFT_TRAIN, WEFT_VALUES(y, dx, second), FEEDS({input, x}));
    weft_graph_free(g);
    return (outcome){results[0], results[1], results[2]};
}

/* Each is the Euclidean norm of [1, 1, 2] elements. */
static const char *const norms[] = {"y = ReduceL2 x", "y = GlobalLpPool x",
                                    "y = LpPool x kernel_shape=[2]"};

/* As exporters write a norm, a deviation and the divisor of a cosine similarity. */
static const char *const written_out[] = {
    "s = ReduceSumSquare x\ny = Sqrt s",
    "a = Abs x\np = Pow a 3.0\ns = ReduceSum p\ny = Pow s 0.33333334",
    "m = ReduceMean x\nd = Sub x m\np = Mul d d\ns = ReduceMean p\nv = Div s eighth\ny = Sqrt v",
    "p = Mul x x\ns = ReduceSum p\nt = Mul s s\ny = Sqrt t"};

REPEATED_TEST(a_norm_of_zeros_has_no_derivatives, FLOAT_TYPES *(3 + 4)) {
    const int which = _i / FLOAT_TYPES;
    const outcome got = run(which < 3 ? norms[which] : written_out[which - 3],
                            test_zeros(float_type(_i), WEFT_SHAPE(1, 1, 2)));
    ASSERT_ELEMENTS(got.y, 0, 0);
    ASSERT_ELEMENTS(got.dx, 0, 0);
    ASSERT_ELEMENTS(got.second, 0, 0);
}

REPEATED_TEST(a_zero_beside_a_number_has_its_second_derivative, FLOAT_TYPES * 3) {
    const outcome got =
        run(norms[_i / FLOAT_TYPES], TENSOR_OF(float_type(_i), WEFT_SHAPE(1, 1, 2), 2, 0));
    ASSERT_IN_UNITS(got.second, 1, 0, 0.5);
}

TEST(any_other_root_keeps_its_infinite_slope) {
    ASSERT_ELEMENTS(
        run("s = ReduceSum x\ny = Sqrt s", TENSOR_OF(WEFT_F32, WEFT_SHAPE(2), 1, -1)).dx, 0,
        INFINITY);
}

/* F.normalize(linear(x)) from PyTorch's TorchScript exporter, and from its dynamo exporter. */
REPEATED_TEST(normalising_a_zero_row_leaves_finite_weight_gradients, 2) {
    model_file *file = new_file(20);
    add_input(file, "x", WEFT_F32, WEFT_SHAPE(2, 2));
    add_initializer(file, "w", TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 2), 1, 0, 0, 1));
    add_initializer(file, "least", TENSOR_OF(WEFT_F32, WEFT_SCALAR_SHAPE, 1e-12));
    add_nodes(file, _i == 0 ? "h = MatMul x w\nn = ReduceL2 h [1] keepdims=1\nc = Clip n least -\n"
                              "s = Shape h\ne = Expand c s\ny = Div h e"
                            : "h = Gemm x w transB=1\nn = ReduceL2 h [1] keepdims=1\n"
                              "c = Clip n least\ne = Expand c [2,2]\ny = Div h e");
    add_output(file, "y");
    weft_graph *g;
    const weft_model *model = import_file(file, NULL, &g);
    weft_value *dw = GRADIENT_FROM(g, model->outputs.items[0], weft_find(g, "w"), 1);
    const weft_tensor x = TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 2), 0, 0, 3, 4);
    ASSERT_IN_UNITS(test_evaluate(g, dw, FEEDS({model->inputs.items[0], x})), 0.008, 12,
                    _i == 0 ? -9 : 16, _i == 0 ? 16 : -9, -12);
    weft_graph_free(g);
}

TEST(a_norm_of_5e20_fits_f32) {
    ASSERT_ELEMENTS(run(norms[0], TENSOR_OF(WEFT_F32, WEFT_SHAPE(2), 3e20, 4e20)).y, 2e-7, 5e20);
}

REPEATED_TEST(norms_outlast_their_squares, 2 * FLOAT_TYPES) {
    const weft_dtype dtype = float_type(_i);
    const double unit = scale_of(dtype, _i < FLOAT_TYPES ? 0.9 : -0.9);
    const weft_tensor x = IN_UNITS(unit, dtype, WEFT_SHAPE(1, 1, 2), 3, -4);
    /* LpPool computes in f64, so it has no more range than that. */
    for (int i = 0; i < (dtype == WEFT_F64 ? 2 : 3); i++) {
        const outcome got = run(norms[i], x);
        ASSERT_IN_UNITS(got.y, unit, 5);
        ASSERT_IN_UNITS(got.dx, 1, 0.6, -0.8);
    }
    const outcome got = run("y = LpNormalization x", x);
    ASSERT_IN_UNITS(got.y, 1, 0.6, -0.8);
    ASSERT_IN_UNITS(got.dx, 0.008 / unit, 28, 21);
    ASSERT_IN_UNITS(run("y = GlobalLpPool x p=5", x).y, unit, pow(243 + 1024, 0.2));
}

/* With these attributes a channel is divided by the norm of 1, itself and its neighbours. */
REPEATED_TEST(a_local_response_outlasts_its_squares, FLOAT_TYPES) {
    const weft_dtype dtype = float_type(_i);
    const double unit = scale_of(dtype, 0.75);
    const outcome got = run("y = LRN x size=3 alpha=3.0 beta=0.5",
                            TENSOR_OF(dtype, WEFT_SHAPE(1, 4, 1), 3 * unit, 4 * unit, 0, 0.75));
    ASSERT_IN_UNITS(got.y, 1, 0.6, 0.8, 0, 0.6);
    ck_assert_double_eq_tol(test_at(got.dx, 0) * unit, 0.032, test_tolerance(dtype));
}

TEST(each_line_and_window_has_a_scale_of_its_own) {
    const weft_tensor x = TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, 1, 4), 3e30, 4e30, 3e-30, 4e-30);
    const weft_tensor results[] = {run("r = Reshape x [2,2]\ny = ReduceL2 r [1] keepdims=0", x).y,
                                   run("y = LpPool x kernel_shape=[2] strides=[2]", x).y};
    for (int i = 0; i < 2; i++) {
        ck_assert_double_eq_tol(test_at(results[i], 0) / 1e30, 5, 1e-5);
        ck_assert_double_eq_tol(test_at(results[i], 1) / 1e-30, 5, 1e-5);
    }
}

/* In f16, the mean is that of 32768 and 49152. */
REPEATED_TEST(sums_outlast_their_partial_sums, FLOAT_TYPES) {
    const weft_dtype dtype = float_type(_i);
    const double top = scale_of(dtype, 1);
    const weft_tensor x = IN_UNITS(top, dtype, WEFT_SHAPE(2), 2, 3);
    const outcome mean = run("a b = Split x num_outputs=2\ny = Mean a b", x);
    ASSERT_ELEMENTS(mean.y, 0, 2.5 * top);
    ASSERT_ELEMENTS(mean.dx, 0, 0.5);
    ASSERT_IN_UNITS(run("n = Neg x\ny = Sum x x n", x).y, top, 2, 3);
    ASSERT_IN_UNITS(run("y = ReduceMean x", x).y, top, 2.5);
    ASSERT_IN_UNITS(run("y = ReduceLogSum x", x).y, 1, log(5) + log(top));
    ASSERT_IN_UNITS(run("y = LpNormalization x p=1", x).y, 1, 0.4, 0.6);
    ASSERT_IN_UNITS(run("y = MeanVarianceNormalization x axes=[0]", x).y, 1, -1, 1);
}

TEST(a_mean_keeps_the_least_numbers) {
    ASSERT_IN_UNITS(run("y = Mean x x x x", TENSOR_OF(WEFT_F32, WEFT_SHAPE(1), 0x1p-126)).y,
                    0x1p-126, 1);
}

REPEATED_TEST(a_running_product_outlasts_its_middle, FLOAT_TYPES - 1) {
    const weft_dtype dtype = float_type(_i + 2); /* all but f64 */
    const double far = scale_of(dtype, 0.75);
    const weft_tensor y =
        run("y = CumProd x 0", TENSOR_OF(dtype, WEFT_SHAPE(3), 1 / far, far, far)).y;
    ASSERT_ELEMENTS(y, 0, 1 / far, 1, far);
}

/* The rounding error of their mean is far above the op's epsilon. */
REPEATED_TEST(equal_elements_normalise_to_zeros, FLOAT_TYPES) {
    const weft_tensor x = TENSOR_OF(float_type(_i), WEFT_SHAPE(49), 1234.5678);
    ASSERT_ELEMENTS(run("y = MeanVarianceNormalization x axes=[0]", x).y, 0, 0);
}

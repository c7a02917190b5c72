/* An op has one gradient at its corners, whichever way it is imported. */
#include "onnx/model_file.h"

enum { POINTS = 5 };

/* The gradient of the sum of y by the input `source`, where low is -3 and high is 3. */
static weft_tensor gradient_of(const char *nodes, const char *source) {
    model_file *file = new_file(17);
    add_input(file, "x", WEFT_F32, WEFT_SHAPE(POINTS));
    add_input(file, "low", WEFT_F32, WEFT_SCALAR_SHAPE);
    add_input(file, "high", WEFT_F32, WEFT_SCALAR_SHAPE);
    add_nodes(file, nodes);
    add_output(file, "y");
    weft_graph *g;
    import_file(file, NULL, &g);
    weft_value *gradient = NULL;
    ASSERT_OK(weft_gradients(g, weft_sum(g, weft_find(g, "y"), NULL),
                             WEFT_VALUES(weft_find(g, source)), &gradient));
    const weft_tensor result = test_evaluate(
        g, gradient,
        FEEDS({weft_find(g, "x"), TENSOR_OF(WEFT_F32, WEFT_SHAPE(POINTS), -4, -3, 0, 3, 4)},
              {weft_find(g, "low"), TENSOR_OF(WEFT_F32, WEFT_SCALAR_SHAPE, -3)},
              {weft_find(g, "high"), TENSOR_OF(WEFT_F32, WEFT_SCALAR_SHAPE, 3)}));
    weft_graph_free(g);
    return result;
}

TEST(clip_passes_the_gradient_at_constant_and_fed_bounds) {
    ASSERT_ELEMENTS(gradient_of("y = Clip x -3.0 3.0", "x"), 0, 0, 1, 1, 1, 0);
    ASSERT_ELEMENTS(gradient_of("y = Clip x low high", "x"), 0, 0, 1, 1, 1, 0);
    ASSERT_ELEMENTS(gradient_of("y = Clip x -3.0 high", "x"), 0, 0, 1, 1, 1, 0);
    ASSERT_ELEMENTS(gradient_of("y = Clip x low", "x"), 0, 0, 1, 1, 1, 1);
    ASSERT_ELEMENTS(gradient_of("y = Clip x high low", "x"), 0, 0);
}

TEST(a_fed_bound_gets_the_gradient_of_what_it_cuts_off) {
    ASSERT_ELEMENTS(gradient_of("y = Clip x low high", "low"), 0, 1);
    ASSERT_ELEMENTS(gradient_of("y = Clip x low high", "high"), 0, 1);
}

TEST(hard_sigmoid_has_no_gradient_at_its_corners_for_any_slope) {
    const double sixth = 1.0 / 6;
    ASSERT_ELEMENTS(gradient_of("y = HardSigmoid x alpha=0.16666667", "x"), 1e-6, 0, 0, sixth, 0,
                    0);
    ASSERT_ELEMENTS(gradient_of("y = HardSigmoid x alpha=0.125", "x"), 0, 0, 0.125, 0.125, 0.125,
                    0);
}

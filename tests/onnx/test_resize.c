/* Lengths and positions that follow from an f32, such as a scale of 0.7. */
#include <stdio.h>

#include "base/arithmetic.h"
#include "onnx/examples.h"

/* Of the nodes on x = [0, 1, ...], whose length is hidden if `dynamic`. */
static weft_tensor result_of(const char *producer, const char *nodes, int64_t length,
                             bool dynamic) {
    model_file *file = example_file(19, nodes, WEFT_SHAPE(dynamic ? WEFT_ANY : length));
    file->producer = producer;
    const weft_tensor x = test_zeros(WEFT_F32, WEFT_SHAPE(length));
    for (int64_t i = 0; i < length; i++)
        ((float *)x.data)[i] = (float)i;
    weft_graph *g;
    const weft_model *model = import_file(file, NULL, &g);
    const weft_tensor y =
        test_evaluate(g, model->outputs.items[0], FEEDS({model->inputs.items[0], x}));
    weft_graph_free(g);
    return y;
}

/* The lengths are PyTorch's for its own files, and ONNX Runtime's for others. */
static const struct {
    const char *scale;
    int64_t length, from_pytorch, from_others;
} scalings[] = {{"0.7", 100, 70, 70},    {"0.9", 100, 90, 90}, {"1.3", 100, 130, 130},
                {"0.83333333", 6, 5, 5}, {"1.05", 60, 63, 62}, {"0.29", 100, 28, 29}};

REPEATED_TEST(a_scale_gives_the_length_that_was_meant, 2 * WF_LENGTH(scalings)) {
    char nodes[64];
    (void)snprintf(nodes, sizeof nodes, "y = Resize x - [%s] mode=linear", scalings[_i / 2].scale);
    ck_assert_int_eq(result_of("pytorch", nodes, scalings[_i / 2].length, _i % 2).shape.dims[0],
                     scalings[_i / 2].from_pytorch);
    ck_assert_int_eq(result_of(NULL, nodes, scalings[_i / 2].length, _i % 2).shape.dims[0],
                     scalings[_i / 2].from_others);
}

#define MODE " coordinate_transformation_mode="

REPEATED_TEST(nearest_takes_the_element_that_was_meant, 2) {
    const weft_tensor y =
        result_of(_i ? "pytorch" : NULL,
                  "y = Resize x - [1.1] nearest_mode=floor" MODE "asymmetric", 40, false);
    ck_assert(test_at(y, 11) == 10 && test_at(y, 33) == 30);
}

REPEATED_TEST(coordinates_follow_the_whole_length, 2) {
    const char *corners = "a = Add x 1.0\ny = Resize a - [0.6] mode=linear" MODE "align_corners";
    const char *half = "a = Add x 1.0\ny = Resize a - [0.6] mode=linear" MODE "pytorch_half_pixel";
    ASSERT_CLOSE(result_of(NULL, corners, 4, _i), TENSOR_OF(WEFT_F32, WEFT_SHAPE(2), 1, 4), 1e-6);
    ASSERT_CLOSE(result_of(NULL, half, 3, _i), TENSOR_OF(WEFT_F32, WEFT_SHAPE(1), 1), 1e-6);
}

TEST(pytorch_copies_an_axis_whose_length_stays) {
    const char *nodes = "y = Resize x - [1.25] mode=linear";
    ASSERT_ELEMENTS(result_of("pytorch", nodes, 3, true), 1e-6, 0, 1, 2);
    ASSERT_ELEMENTS(result_of(NULL, nodes, 3, true), 1e-6, 0, 0.7, 1.5);
}

TEST(a_range_has_the_length_that_was_meant) {
    const char *nodes = "y = Range 0.0 0.3 0.1";
    ASSERT_CLOSE(result_of("pytorch", nodes, 1, false),
                 TENSOR_OF(WEFT_F32, WEFT_SHAPE(3), 0, 0.1, 0.2), 1e-6);
    ck_assert_int_eq(result_of(NULL, nodes, 1, false).shape.dims[0], 4);
}

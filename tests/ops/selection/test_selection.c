/* What the family's rows do not show. */
#include <weft/vmap.h>

#include "support/fixtures.h"

static weft_value *floats(weft_graph *g, const char *name, weft_shape shape) {
    return weft_input(g, name, WEFT_F32, shape);
}

TEST(of_equal_elements_the_first_gets_the_gradient) {
    weft_graph *g = weft_graph_new();
    weft_value *x = floats(g, "x", WEFT_SHAPE(5)), *gradient;
    weft_value *y = weft_square(g, weft_unique(g, x, 0, NULL, NULL, NULL));
    ASSERT_OK(weft_gradients(g, weft_sum(g, y, NULL), WEFT_VALUES(x), &gradient));
    const weft_tensor elements = TENSOR_OF(WEFT_F32, WEFT_SHAPE(5), 3, 1, 3, 2, 1);
    ASSERT_ELEMENTS(test_evaluate(g, gradient, FEEDS({x, elements})), 0, 6, 2, 0, 4, 0);
    weft_graph_free(g);
}

TEST(what_is_masked_out_cannot_spoil_a_gradient) {
    weft_graph *g = weft_graph_new();
    weft_value *x = floats(g, "x", WEFT_SHAPE(4)), *gradient;
    weft_value *is_positive = weft_greater(g, x, weft_scalar(g, WEFT_F32, 0));
    weft_value *y = weft_log(g, weft_masked_select(g, x, 0, is_positive));
    ASSERT_OK(weft_gradients(g, weft_sum(g, y, NULL), WEFT_VALUES(x), &gradient));
    const weft_tensor elements = TENSOR_OF(WEFT_F32, WEFT_SHAPE(4), 0, 2, NAN, -1);
    ASSERT_ELEMENTS(test_evaluate(g, gradient, FEEDS({x, elements})), 0, 0, 0.5, 0, 0);
    weft_graph_free(g);
}

TEST(a_box_with_a_nan_overlaps_no_other) {
    for (int spoilt = 0; spoilt < 8; spoilt++) {
        const weft_tensor corners = TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, 2, 4), 0, 0, 2, 2);
        ((float *)corners.data)[spoilt] = NAN;
        weft_graph *g = weft_graph_new();
        weft_value *boxes = floats(g, "boxes", corners.shape);
        weft_value *scores = weft_constant(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, 1, 2), 1, 2));
        weft_value *kept = weft_non_max_suppression(g, boxes, scores, 0, 0, 9);
        ASSERT_CLOSE(test_evaluate(g, kept, FEEDS({boxes, corners})),
                     TENSOR_OF(WEFT_I64, WEFT_SHAPE(2, 3), 0, 0, 1, 0, 0, 0), 0);
        weft_graph_free(g);
    }
}

TEST(a_dynamic_mask_must_fit_when_it_is_fed) {
    weft_graph *g = weft_graph_new();
    weft_value *x = floats(g, "x", WEFT_SHAPE(WEFT_ANY));
    weft_value *mask = weft_input(g, "mask", WEFT_BOOL, WEFT_SHAPE(WEFT_ANY));
    weft_value *y = weft_masked_select(g, x, 0, mask);
    for (int64_t length = 2; length <= 4; length += 2)
        ASSERT_FAILS(test_try(g, y,
                              FEEDS({x, test_zeros(WEFT_F32, WEFT_SHAPE(3))},
                                    {mask, test_zeros(WEFT_BOOL, WEFT_SHAPE(length))})),
                     WEFT_ERROR_SHAPE, "[3]");
    weft_graph_free(g);
}

#define ASSERT_REFUSED(call, status, part)                                                         \
    do {                                                                                           \
        weft_attempt_begin(g);                                                                     \
        ck_assert_ptr_null(call);                                                                  \
        ASSERT_FAILS(weft_attempt_end(g), (status), (part));                                       \
    } while (0)

TEST(bad_arguments_are_named) {
    weft_graph *g = weft_graph_new();
    weft_value *boxes = floats(g, "boxes", WEFT_SHAPE(1, 5, 4));
    weft_value *scores = floats(g, "scores", WEFT_SHAPE(1, 2, 5)), *counts = scores;
    weft_value *mask = weft_input(g, "mask", WEFT_BOOL, WEFT_SHAPE(5, 4));
    weft_value *whole = weft_cast(g, boxes, WEFT_I32);
    ASSERT_REFUSED(weft_masked_select(g, boxes, 0, boxes), WEFT_ERROR_DTYPE, "must be bool");
    ASSERT_REFUSED(weft_masked_select(g, boxes, 0, mask), WEFT_ERROR_SHAPE, "does not fit");
    ASSERT_REFUSED(weft_masked_select(g, boxes, 2, mask), WEFT_ERROR_SHAPE, "does not fit");
    ASSERT_REFUSED(weft_unique(g, boxes, 3, NULL, NULL, &counts), WEFT_ERROR_SHAPE, "axis 3");
    ck_assert_ptr_null(counts);
    ASSERT_REFUSED(weft_non_max_suppression(g, scores, boxes, 0.5, 0, 1), WEFT_ERROR_SHAPE,
                   "needs boxes [batch, n, 4]");
    ASSERT_REFUSED(weft_non_max_suppression(g, whole, scores, 0.5, 0, 1), WEFT_ERROR_DTYPE,
                   "must be floats");
    ASSERT_REFUSED(weft_non_max_suppression(g, boxes, scores, 1.5, 0, 1), WEFT_ERROR_ARGUMENT,
                   "not 1.5");
    ASSERT_REFUSED(weft_non_max_suppression(g, boxes, scores, 0.5, NAN, 1), WEFT_ERROR_ARGUMENT,
                   "not NaN");
    ASSERT_REFUSED(weft_non_max_suppression(g, boxes, scores, 0.5, 0, -1), WEFT_ERROR_ARGUMENT,
                   "and -1");
    weft_graph_free(g);
}

TEST(samples_of_a_batch_cannot_differ_in_length) {
    weft_graph *g = weft_graph_new();
    weft_value *x = floats(g, "x", WEFT_SHAPE(3)), *batch = floats(g, "batch", WEFT_SHAPE(2, 3));
    weft_value *y = weft_nonzero(g, x), *result;
    ASSERT_FAILS(weft_vmap(g, WEFT_VALUES(y), WEFT_VALUES(x), WEFT_VALUES(batch), &result, NULL),
                 WEFT_ERROR_UNSUPPORTED, "all samples to have one shape");
    weft_graph_free(g);
}

#include "support/fixtures.h"

/* The offset leaves f32 no room for noise, unless it is taken off first. */
TEST(classes_come_as_often_as_the_softmax_says) {
    enum { DRAWS = 4000, CLASSES = 4 };
    const double offset = 0x1p23, total = 1 + exp(1) + exp(2);
    const double expected[CLASSES] = {0, 1 / total, exp(2) / total, exp(1) / total};
    weft_graph *g = weft_graph_new();
    weft_value *logits = weft_constant(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(DRAWS, CLASSES), -INFINITY,
                                                    offset, offset + 2, offset + 1));
    const weft_tensor drawn = test_evaluate(g, weft_random_categorical(g, logits), NULL);
    double counts[CLASSES] = {0};
    for (int64_t i = 0; i < DRAWS; i++)
        counts[(int)test_at(drawn, i)]++;
    for (int i = 0; i < CLASSES; i++)
        ck_assert_double_le(fabs(counts[i] / DRAWS - expected[i]),
                            4 * sqrt(expected[i] * (1 - expected[i]) / DRAWS));
    weft_graph_free(g);
}

REPEATED_TEST(a_row_that_is_no_distribution_fails, 3) {
    const double bad[] = {NAN, INFINITY, -INFINITY};
    weft_graph *g = weft_graph_new();
    weft_value *logits =
        weft_constant(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 2), 0, 0, -INFINITY, bad[_i]));
    ASSERT_FAILS(test_try(g, weft_random_categorical(g, logits), NULL), WEFT_ERROR_DATA,
                 "index -1 at position 1");
    weft_graph_free(g);
}

/* The forms of QuantizeLinear and DequantizeLinear that ONNX's node tests leave out. */
#include "onnx/model_file.h"

/* x is [2, 5], so with blocks of 2 the last of each row is short. */
static model_file *file_with_blocks(const char *nodes) {
    model_file *file = new_file(21);
    add_input(file, "x", WEFT_F32, WEFT_SHAPE(2, 5));
    add_initializer(file, "s", TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 3), 1, 2, 4, 8, 16, 0.125));
    add_initializer(file, "z", TENSOR_OF(WEFT_I8, WEFT_SHAPE(2, 3), 0, 1, -2, 3, 4, 5));
    add_nodes(file, nodes);
    add_output(file, "y");
    return file;
}

TEST(the_last_block_may_be_short) {
    weft_graph *g;
    import_file(file_with_blocks("q = QuantizeLinear x s z block_size=2\n"
                                 "y = DequantizeLinear q s z block_size=2"),
                NULL, &g);
    const weft_tensor x = TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 5), 32);
    const test_feed *feeds = FEEDS({weft_find(g, "x"), x});
    ASSERT_ELEMENTS(test_evaluate(g, weft_find(g, "q"), feeds), 0, 32, 32, 17, 17, 6, 7, 7, 6, 6,
                    127);
    ASSERT_ELEMENTS(test_evaluate(g, weft_find(g, "y"), feeds), 0, 32, 32, 32, 32, 32, 32, 32, 32,
                    32, 15.25);
    weft_graph_free(g);
}

TEST(blocks_that_do_not_suit_their_scales_are_refused) {
    assert_refused(file_with_blocks("y = QuantizeLinear x s z block_size=3"), WEFT_ERROR_FORMAT,
                   "must be [2, 2]");
    assert_refused(file_with_blocks("y = QuantizeLinear x s z block_size=-1"), WEFT_ERROR_FORMAT,
                   "block_size is -1");
    assert_refused(file_with_blocks("y = QuantizeLinear x s output_dtype=5"),
                   WEFT_ERROR_UNSUPPORTED, "int16");
}

/* y = (x rounded to a multiple of 2) times a weight in bytes, with a bias that trains. */
TEST(a_model_in_qdq_form_trains_around_its_bytes) {
    model_file *file = new_file(13);
    add_input(file, "x", WEFT_F32, WEFT_SHAPE(1, 2));
    add_initializer(file, "w", TENSOR_OF(WEFT_I8, WEFT_SHAPE(2, 2), 1, -2, 3, -128));
    add_initializer(file, "scales", TENSOR_OF(WEFT_F32, WEFT_SHAPE(2), 2, 0.5));
    add_initializer(file, "bias", TENSOR_OF(WEFT_F32, WEFT_SHAPE(2), 1, 2));
    add_nodes(file, "q = QuantizeLinear x 2.0\na = DequantizeLinear q 2.0\n"
                    "b = DequantizeLinear w scales\ny = Gemm a b bias");
    add_output(file, "y");
    weft_graph *g;
    import_file(file, NULL, &g);
    ck_assert_int_eq(weft_value_role(weft_find(g, "w")), WEFT_BUFFER);
    ck_assert_int_ne(weft_value_role(weft_find(g, "scales")), WEFT_PARAMETER);
    ck_assert_int_eq(weft_value_role(weft_find(g, "bias")), WEFT_PARAMETER);
    weft_value *x = weft_find(g, "x"), *y = weft_find(g, "y"), *dx;
    ASSERT_OK(weft_gradients(g, weft_sum(g, y, NULL), WEFT_VALUES(x), &dx));
    const weft_tensor fed = TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, 2), 3.5, -9);
    ASSERT_ELEMENTS(test_evaluate(g, y, FEEDS({x, fed})), 0, 9, -2);
    ASSERT_ELEMENTS(test_evaluate(g, dx, FEEDS({x, fed})), 0, 1, 0);
    weft_graph_free(g);
}

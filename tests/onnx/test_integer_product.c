/* Layers as ONNX Runtime's tools quantise them. */
#include <string.h>

#include "exec/program.h"
#include "graph/structural.h"
#include "onnx/model_file.h"
#include "ops/integer_product/integer_product.h"

/* x spans 255 halves, so quantising it is exact. Both layers multiply its three channels by
 * [1, -2, 3] * 0.5 and by [100, 127, -128] * 0.25, and add 1. */
static model_file *dynamic_layer(bool is_conv, const char *scaling) {
    model_file *file = new_file(13);
    add_input(file, "x", WEFT_F32, is_conv ? WEFT_SHAPE(1, 3, 1) : WEFT_SHAPE(1, 3));
    add_initializer(file, "w",
                    is_conv ? TENSOR_OF(WEFT_I8, WEFT_SHAPE(2, 3, 1), 1, -2, 3, 100, 127, -128)
                            : TENSOR_OF(WEFT_I8, WEFT_SHAPE(3, 2), 1, 100, -2, 127, 3, -128));
    add_initializer(file, "w_zero", test_zeros(WEFT_I8, WEFT_SHAPE(2)));
    add_initializer(file, "w_scale",
                    TENSOR_OF(WEFT_F32, is_conv ? WEFT_SHAPE(2, 1) : WEFT_SHAPE(2), 0.5, 0.25));
    add_nodes(file, "q scale zero = DynamicQuantizeLinear x");
    add_nodes(file, is_conv ? "sums = ConvInteger q w zero w_zero"
                            : "sums = MatMulInteger q w zero w_zero");
    add_nodes(file, "floats = Cast sums to=1");
    add_nodes(file, scaling);
    add_nodes(file, "y = Add product 1.0");
    add_output(file, "y");
    return file;
}

static const char *const scalings[] = {"scales = Mul scale w_scale\nproduct = Mul floats scales",
                                       "half = Mul floats scale\nproduct = Mul w_scale half"};

static int count_steps(const weft_plan *plan, const weft_op *op) {
    const wf_program *program = plan->current;
    int count = 0;
    for (size_t i = 0; i < program->graph->nodes.count; i++)
        count += program->live[i] && program->graph->nodes.items[i]->op == op;
    return count;
}

REPEATED_TEST(gradients_go_straight_through_a_dynamic_layer, 4) {
    weft_graph *g;
    const weft_model *model = import_file(dynamic_layer(_i % 2, scalings[_i / 2]), NULL, &g);
    weft_value *x = model->inputs.items[0], *y = model->outputs.items[0];
    weft_value *dx = NULL;
    ASSERT_OK(weft_gradients(g, weft_sum(g, y, NULL), WEFT_VALUES(x), &dx));
    weft_executor *executor = weft_executor_new(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(y, dx), NULL);
    ASSERT_OK(test_run(plan, FEEDS({x, TENSOR_OF(WEFT_F32, weft_value_shape(x), -27.5, 100, 2)})));
    ASSERT_ELEMENTS(test_fetch(plan, y), 0, -109.75, 2424.5);
    ASSERT_ELEMENTS(test_fetch(plan, dx), 0, 25.5, 30.75, -30.5);
    ck_assert_int_eq(count_steps(plan, &wf_packed_integer_matmul_op), 1);
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(quantised_weights_and_their_scales_do_not_train) {
    weft_graph *g;
    import_file(dynamic_layer(false, scalings[0]), NULL, &g);
    const weft_values variables = weft_graph_variables(g);
    ck_assert_uint_eq(variables.count, 1);
    ck_assert_int_eq(weft_value_role(variables.items[0]), WEFT_BUFFER);
    weft_graph_free(g);
}

TEST(a_dynamic_layer_takes_zeros) {
    weft_graph *g;
    const weft_model *model = import_file(dynamic_layer(false, scalings[0]), NULL, &g);
    const test_feed *feeds =
        FEEDS({model->inputs.items[0], test_zeros(WEFT_F32, WEFT_SHAPE(1, 3))});
    ASSERT_ELEMENTS(test_evaluate(g, model->outputs.items[0], feeds), 0, 1);
    weft_graph_free(g);
}

/* Two layers, each of which doubles its two channels. The first leaves them last. */
REPEATED_TEST(no_copy_lies_between_quantised_convolutions, 2) {
    model_file *file = new_file(13);
    add_input(file, "x", WEFT_F32, WEFT_SHAPE(1, 2, 2, 2));
    add_initializer(file, "w", TENSOR_OF(WEFT_I8, WEFT_SHAPE(2, 2, 1, 1), 2, 0, 0, 2));
    add_nodes(file, "v = DequantizeLinear w 1.0\nfirst = QuantizeLinear x 1.0\n"
                    "a = DequantizeLinear first 1.0\nb = Conv a v");
    add_nodes(file, _i ? "q scale zero = DynamicQuantizeLinear b\nc = DequantizeLinear q scale zero"
                       : "q = QuantizeLinear b 2.0\nc = DequantizeLinear q 2.0");
    add_nodes(file, "y = Conv c v");
    add_output(file, "y");
    weft_graph *g;
    const weft_model *model = import_file(file, NULL, &g);
    weft_value *x = model->inputs.items[0], *y = model->outputs.items[0];
    weft_executor *executor = weft_executor_new(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y), NULL);
    ASSERT_OK(test_run(
        plan, FEEDS({x, TENSOR_OF(WEFT_F32, weft_value_shape(x), 0, 1, 2, 3, 4, 5, 6, 255)})));
    ASSERT_ELEMENTS(test_fetch(plan, y), 0, 0, 4, 8, 12, 16, 20, 24, 1020);
    ck_assert_int_eq(count_steps(plan, &wf_packed_integer_matmul_op), 2);
    ck_assert_int_eq(count_steps(plan, &wf_copy_op), 3); /* of x, the scales and y */
    weft_executor_free(executor);
    weft_graph_free(g);
}

static bool holds_text(const char *bytes, size_t size, const char *text) {
    for (size_t at = 0; at + strlen(text) <= size; at++)
        if (memcmp(bytes + at, text, strlen(text)) == 0)
            return true;
    return false;
}

/* The import computes it in f64, for which ONNX Runtime has no Conv. */
REPEATED_TEST(an_unscaled_conv_integer_is_exported_as_one, 3) {
    const char *const nodes[] = {"y = ConvInteger x w", "y = ConvInteger x w zero pads=[1,0]",
                                 "y = ConvInteger x w - zeros"};
    const weft_tensor expected[] = {TENSOR_OF(WEFT_I32, WEFT_SHAPE(1, 2, 1), -10, 110),
                                    TENSOR_OF(WEFT_I32, WEFT_SHAPE(1, 2, 2), -8, -10, 32, 96),
                                    TENSOR_OF(WEFT_I32, WEFT_SHAPE(1, 2, 1), -40, 50)};
    model_file *file = new_file(13);
    add_input(file, "x", WEFT_U8, WEFT_SHAPE(1, 1, 2));
    add_initializer(file, "w", TENSOR_OF(WEFT_I8, WEFT_SHAPE(2, 1, 2), 1, -1, 3, 4));
    add_initializer(file, "zero", TENSOR_OF(WEFT_U8, WEFT_SCALAR_SHAPE, 2));
    add_initializer(file, "zeros", TENSOR_OF(WEFT_I8, WEFT_SHAPE(2), 1, 2));
    add_nodes(file, nodes[_i]);
    add_output(file, "y");
    weft_graph *g, *again = weft_graph_new();
    const weft_model *model = import_file(file, NULL, &g);
    weft_executor *executor = weft_executor_new(g, NULL);
    char bytes[2048];
    size_t size;
    ASSERT_OK(weft_export_onnx_to_memory(executor, model, bytes, sizeof bytes, &size));
    ck_assert(holds_text(bytes, size,
                         "\x22\x0b"
                         "ConvInteger")); /* as a node's op_type */
    ASSERT_BUILT(model = weft_import_onnx_from_memory(again, bytes, size, NULL));
    const test_feed *feeds =
        FEEDS({model->inputs.items[0], TENSOR_OF(WEFT_U8, WEFT_SHAPE(1, 1, 2), 10, 20)});
    ASSERT_SAME_BITS(test_evaluate(again, model->outputs.items[0], feeds), expected[_i]);
    weft_executor_free(executor);
    weft_graph_free(g);
    weft_graph_free(again);
}

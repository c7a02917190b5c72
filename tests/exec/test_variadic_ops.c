/* A user's op that takes any number of inputs: the sum of some f32 scalars. */
#include "support/fixtures.h"

static weft_status infer_total(weft_infer_context *context) {
    for (int i = 0; i < weft_infer_input_count(context); i++)
        if (weft_value_shape(weft_infer_input(context, i)).rank != 0)
            return weft_op_fail(WEFT_ERROR_SHAPE, "input %d is no scalar", i);
    return weft_infer_output(context, 0, WEFT_F32, WEFT_SCALAR_SHAPE);
}

static weft_status compute_total(weft_compute_context *context) {
    float total = 0;
    for (int i = 0; i < weft_compute_input_count(context); i++)
        total += *(const float *)weft_compute_input(context, i)->data;
    *(float *)weft_compute_output(context, 0)->data = total;
    return WEFT_OK;
}

static weft_status differentiate_total(weft_gradient_context *context) {
    weft_status status = WEFT_OK;
    for (int i = 0; !status && i < weft_gradient_input_count(context); i++)
        if (weft_gradient_wanted(context, i))
            status = weft_gradient_set(context, i, weft_gradient_upstream(context, 0));
    return status;
}

TEST(each_callback_learns_how_many_inputs_there_are) {
    const weft_op descriptor = {.size = sizeof descriptor,
                                .name = "total",
                                .min_inputs = 1,
                                .max_inputs = WEFT_UNLIMITED,
                                .output_count = 1,
                                .infer_shape = infer_total,
                                .gradient = differentiate_total,
                                .compute = compute_total};
    weft_graph *g = weft_graph_new();
    const weft_op *op = weft_register_op(g, &descriptor);
    weft_value *w = weft_parameter(g, "w", WEFT_F32, WEFT_SCALAR_SHAPE, weft_init_fill(2));
    weft_value *total =
        weft_apply(g, op, WEFT_VALUES(w, weft_scalar(g, WEFT_F32, 5), w), NULL, NULL);
    weft_value *dw = NULL;
    ASSERT_OK(weft_gradients(g, total, WEFT_VALUES(w), &dw));
    ASSERT_ELEMENTS(test_evaluate(g, total, NULL), 0, 9);
    ASSERT_ELEMENTS(test_evaluate(g, dw, NULL), 0, 2);
    weft_apply(g, op, WEFT_VALUES(w, weft_unsqueeze(g, w, 0)), NULL, NULL);
    ASSERT_FAILS(weft_graph_status(g), WEFT_ERROR_SHAPE, "input 1 is no scalar");
    weft_graph_free(g);
}

#include "support/fixtures.h"

typedef struct settings {
    int64_t count;
    double rate;
    weft_ints axes;
} settings;

static weft_status infer_second_output(weft_infer_context *context) {
    return weft_infer_output(context, 1, WEFT_F32, WEFT_SHAPE(2));
}

static weft_status compute_nothing(weft_compute_context *context) {
    (void)context;
    return WEFT_OK;
}

TEST(a_user_op_shows_its_name_attributes_and_absent_values) {
    static const weft_attribute fields[] = {WEFT_ATTRIBUTE(settings, count),
                                            WEFT_ATTRIBUTE(settings, rate),
                                            WEFT_ATTRIBUTE(settings, axes),
                                            {0}};
    const weft_op op = {sizeof op,
                        "mine",
                        1,
                        2,
                        2,
                        .attributes = fields,
                        .infer_shape = infer_second_output,
                        .compute = compute_nothing};
    weft_graph *g = weft_graph_new();
    weft_value *constant = weft_constant(g, TENSOR_OF(WEFT_F32, WEFT_SHAPE(2), 3, 4)), *outputs[2];
    weft_scope_begin(g, "block");
    weft_apply(g, weft_register_op(g, &op), WEFT_VALUES(constant),
               &(settings){7, 0.5, WEFT_INTS(2, 0, 1)}, outputs);
    ASSERT_OK(weft_scope_end(g));

    const weft_node *node = weft_graph_node(g, 1);
    ck_assert(node == weft_value_node(outputs[1]) && !weft_graph_node(g, 2));
    ck_assert_str_eq(weft_node_op_name(node), "mine");
    ck_assert_str_eq(weft_node_scope(node), "block");
    const weft_values inputs = weft_node_inputs(node), results = weft_node_outputs(node);
    ck_assert(inputs.count == 2 && inputs.items[0] == constant && !inputs.items[1]);
    ck_assert(results.count == 2 && !results.items[0] && results.items[1] == outputs[1]);
    const weft_tensor expected[] = {TENSOR_OF(WEFT_I64, WEFT_SCALAR_SHAPE, 7),
                                    TENSOR_OF(WEFT_F64, WEFT_SCALAR_SHAPE, 0.5),
                                    TENSOR_OF(WEFT_I64, WEFT_SHAPE(3), 2, 0, 1)};
    weft_tensor view;
    for (size_t i = 0; i < 3; i++) {
        ck_assert_str_eq(weft_node_attribute(node, i, &view), fields[i].name);
        ASSERT_SAME_BITS(view, expected[i]);
        ck_assert(view.flags == WEFT_TENSOR_READ_ONLY && weft_node_attribute(node, i, NULL));
    }
    ck_assert(!weft_node_attribute(node, 3, &view) && !weft_node_attribute(node, SIZE_MAX, &view));

    node = weft_value_node(constant);
    ck_assert_str_eq(weft_node_op_name(node), "constant");
    ck_assert_str_eq(weft_node_attribute(node, 0, &view), "elements");
    ASSERT_ELEMENTS(view, 0, 3, 4);
    ck_assert(view.flags == WEFT_TENSOR_READ_ONLY && !weft_node_attribute(node, 1, &view));
    weft_graph_free(g);
}

TEST(a_training_graph_is_walked_in_order) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 3));
    weft_value *y = weft_nn_layer_norm(g, "norm", weft_nn_linear(g, "fc", x, 4, NULL), NULL);
    weft_value *update = weft_adam(g, weft_mean(g, y, NULL), NULL);
    ASSERT_BUILT(update);
    size_t index = 0, variables = 0, in_norm = 0;
    for (const weft_node *node; (node = weft_graph_node(g, index)); index++) {
        ck_assert_int_eq(weft_node_index(node), (int64_t)index);
        const weft_values inputs = weft_node_inputs(node);
        for (size_t i = 0; i < inputs.count; i++)
            ck_assert_int_lt(weft_node_index(weft_value_node(inputs.items[i])), (int64_t)index);
        weft_tensor view;
        for (size_t i = 0; weft_node_attribute(node, i, &view); i++)
            ASSERT_OK(weft_tensor_copy(test_zeros(WEFT_F64, view.shape), view));
        variables += strcmp(weft_node_op_name(node), "variable") == 0;
        in_norm += inputs.count > 0 && strcmp(weft_node_scope(node), "norm") == 0;
    }
    ck_assert_uint_eq(variables, weft_graph_variables(g).count);
    ck_assert_uint_ge(in_norm, 2); /* the norm and its gradient */
    ck_assert_ptr_eq(weft_graph_node(g, index - 1), weft_value_node(update));
    ck_assert_str_eq(weft_node_op_name(weft_value_node(x)), "input");
    weft_graph_free(g);
}

TEST(null_gives_nothing) {
    ck_assert(!weft_graph_node(NULL, 0) && !weft_value_node(NULL) && weft_node_index(NULL) == -1);
    ck_assert(!weft_node_inputs(NULL).count && !weft_node_outputs(NULL).count);
    ck_assert(!*weft_node_scope(NULL) && !*weft_node_op_name(NULL));
    ck_assert(!weft_node_attribute(NULL, 0, NULL) && !*weft_value_dimension_name(NULL, 0));
}

TEST(only_the_axes_of_an_input_take_names) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 3));
    weft_name_dimension(g, weft_name_dimension(g, x, 0, "rows"), -2, "batch");
    ck_assert_str_eq(weft_value_dimension_name(x, 0), "batch");
    ck_assert_str_eq(weft_value_dimension_name(x, -2), "batch");
    ck_assert(!*weft_value_dimension_name(x, 1) && !*weft_value_dimension_name(x, INT64_MIN));
    const struct {
        weft_value *value;
        int64_t axis;
        const char *name, *message;
    } refused[] = {{x, 2, "n", "axis 2"},
                   {x, 0, "", "name"},
                   {x, 0, NULL, "name"},
                   {NULL, 0, "n", "NULL"},
                   {weft_relu(g, x), 0, "n", "of an input"}};
    for (int i = 0; i < 5; i++) {
        weft_attempt_begin(g);
        ck_assert(!weft_name_dimension(g, refused[i].value, refused[i].axis, refused[i].name));
        ck_assert(weft_attempt_end(g) != WEFT_OK);
        ASSERT_MESSAGE(refused[i].message);
    }
    weft_graph_free(g);
}

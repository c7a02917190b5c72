/* What a program may rely on while its graph, or the API, grows. */
#include <stdio.h>

#include "support/fixtures.h"

TEST(a_list_of_variables_outlasts_later_builders) {
    weft_graph *g = weft_graph_new();
    weft_value *first = weft_parameter(g, "w", WEFT_F32, WEFT_SHAPE(1), weft_init_fill(0));
    const weft_values before = weft_graph_variables(g);
    for (int i = 0; i < 100; i++) {
        char name[32];
        (void)snprintf(name, sizeof name, "shadow%d", i);
        weft_variable(g, name, WEFT_BUFFER, WEFT_F32, WEFT_SHAPE(1), weft_init_fill(0));
        ck_assert_ptr_eq(before.items[0], first);
    }
    const weft_values after = weft_graph_variables(g);
    ck_assert_uint_eq(after.count, 101);
    ck_assert_ptr_eq(after.items[0], first);
    ck_assert_ptr_eq(after.items[100], weft_find(g, "shadow99"));
    weft_graph_free(g);
}

static weft_status infer_with_a_later_use(weft_infer_context *context) {
    weft_infer_use(context, 0, 2 * WEFT_USE_UPDATE);
    return weft_infer_output(context, 0, WEFT_F32, WEFT_SCALAR_SHAPE);
}

static weft_status decompose_to_input(weft_rewrite_context *context) {
    return weft_rewrite_set(context, 0, weft_rewrite_input(context, 0));
}

TEST(an_unknown_use_of_an_input_fails_the_node) {
    const weft_op op = {.size = sizeof op,
                        .name = "later",
                        .min_inputs = 1,
                        .max_inputs = 1,
                        .output_count = 1,
                        .infer_shape = infer_with_a_later_use,
                        .decompose = decompose_to_input};
    weft_graph *g = weft_graph_new();
    weft_apply(g, weft_register_op(g, &op), WEFT_VALUES(weft_scalar(g, WEFT_F32, 1)), NULL, NULL);
    ASSERT_FAILS(weft_graph_status(g), WEFT_ERROR_ARGUMENT, "unknown uses 0x10");
    weft_graph_free(g);
}

/* weft_replace(). Each result is compared with a model that was built that way from the start. */
#include "support/fixtures.h"

static const weft_model *replace_in(weft_graph *g, weft_value *output, weft_values values,
                                    weft_values replacements) {
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.outputs = WEFT_VALUES(output);
    return weft_replace(g, &model, values, replacements);
}

static weft_value *replaced(weft_graph *g, weft_value *output, weft_value *value,
                            weft_value *replacement) {
    const weft_model *model = replace_in(g, output, WEFT_VALUES(value), WEFT_VALUES(replacement));
    ASSERT_BUILT(model);
    return model->outputs.items[0];
}

static weft_value *numbers(weft_graph *g, weft_shape shape, uint64_t seed) {
    return weft_constant(g, test_random(WEFT_F64, shape, -1, 1, seed));
}

static void assert_equal(weft_graph *g, weft_value *actual, weft_value *expected) {
    ASSERT_CLOSE(test_evaluate(g, actual, NULL), test_evaluate(g, expected, NULL), 1e-12);
}

TEST(a_weight_is_replaced_by_a_function_of_itself) {
    weft_graph *g = weft_graph_new();
    weft_value *x = numbers(g, WEFT_SHAPE(2, 3), 1);
    weft_value *y = weft_tanh(g, weft_nn_linear(g, "fc", x, 4, NULL));
    weft_value *weight = weft_find(g, "fc.weight"), *bias = weft_find(g, "fc.bias");
    weft_value *pruned = weft_relu(g, weight), *changed = replaced(g, y, weight, pruned);
    assert_equal(g, changed, weft_tanh(g, weft_linear(g, x, pruned, bias)));
    assert_equal(g, y, weft_tanh(g, weft_linear(g, x, weight, bias)));
    ck_assert_ptr_eq(weft_find(g, "fc.weight"), weight);
    const weft_value *product = weft_node_inputs(weft_value_node(changed)).items[0];
    ck_assert_str_eq(weft_node_scope(weft_value_node(product)), "fc");
    weft_graph_free(g);
}

TEST(a_replacement_sees_those_of_older_values) {
    weft_graph *g = weft_graph_new();
    weft_value *x = numbers(g, WEFT_SHAPE(5), 1), *a = weft_sin(g, x), *b = weft_exp(g, a);
    const weft_model *model =
        replace_in(g, weft_cos(g, b), WEFT_VALUES(b, a),
                   WEFT_VALUES(weft_add(g, b, a), weft_name(g, weft_neg(g, a), "negated")));
    ASSERT_BUILT(model);
    weft_value *new_a = weft_find(g, "negated");
    assert_equal(g, model->outputs.items[0], weft_cos(g, weft_add(g, weft_exp(g, new_a), new_a)));
    weft_graph_free(g);
}

TEST(two_leaves_can_change_places) {
    weft_graph *g = weft_graph_new();
    weft_value *a = numbers(g, WEFT_SHAPE(5), 1), *b = numbers(g, WEFT_SHAPE(5), 2);
    const weft_model *model =
        replace_in(g, weft_sub(g, a, b), WEFT_VALUES(a, b), WEFT_VALUES(b, a));
    ASSERT_BUILT(model);
    assert_equal(g, model->outputs.items[0], weft_sub(g, b, a));
    weft_graph_free(g);
}

TEST(the_inputs_follow_what_the_outputs_need) {
    weft_graph *g = weft_graph_new();
    const weft_shape rows = WEFT_SHAPE(WEFT_ANY, 2);
    weft_value *a = weft_input(g, "a", WEFT_F64, rows), *b = weft_input(g, "b", WEFT_F64, rows);
    weft_value *unused = weft_input(g, "unused", WEFT_F64, rows);
    weft_value *c = weft_name_dimension(g, weft_input(g, "c", WEFT_F64, rows), 0, "batch");
    weft_value *d = weft_input(g, "d", WEFT_F64, rows), *hidden = weft_exp(g, b);
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.inputs = WEFT_VALUES(a, b, unused);
    model.outputs = WEFT_VALUES(weft_sub(g, weft_add(g, a, weft_zeros_like(g, a)), hidden));
    model.output_names = (const char *[]){"result"};
    const weft_model *changed = weft_replace(g, &model, WEFT_VALUES(a, hidden), WEFT_VALUES(d, c));
    ASSERT_BUILT(changed);
    ck_assert_uint_eq(changed->inputs.count, 3);
    ck_assert_str_eq(changed->input_names[0], "d");
    ck_assert_ptr_eq(changed->inputs.items[1], unused);
    ck_assert_ptr_eq(changed->inputs.items[2], c);
    ck_assert_str_eq(changed->dimension_names[(size_t)2 * WEFT_MAX_RANK], "batch");
    ck_assert_str_eq(changed->output_names[0], "result");
    ASSERT_ELEMENTS(test_evaluate(g, changed->outputs.items[0],
                                  FEEDS({d, TENSOR_OF(WEFT_F64, WEFT_SHAPE(3, 2), 5, 7)},
                                        {c, TENSOR_OF(WEFT_F64, WEFT_SHAPE(3, 2), 1, 2)})),
                    0, 4, 5);
    weft_graph_free(g);
}

TEST(names_move_to_the_new_model_unless_that_is_undone) {
    weft_graph *g = weft_graph_new();
    weft_value *x = numbers(g, WEFT_SHAPE(5), 1), *hidden = weft_name(g, weft_sin(g, x), "hidden");
    weft_value *y = weft_name(g, weft_name(g, weft_exp(g, hidden), "y"), "also y");
    weft_value *negated = weft_neg(g, hidden);
    weft_attempt_begin(g);
    replaced(g, y, hidden, negated);
    weft_neg(g, NULL);
    ck_assert_int_ne(weft_attempt_end(g), WEFT_OK);
    ck_assert(weft_find(g, "hidden") == hidden && weft_find(g, "also y") == y);
    ck_assert_str_eq(weft_value_name(y), "y");
    ck_assert_str_eq(weft_value_name(negated), "");

    weft_value *changed = replaced(g, y, hidden, negated);
    ck_assert(weft_find(g, "hidden") == negated && weft_find(g, "also y") == changed);
    ck_assert_str_eq(weft_value_name(changed), "y");
    ck_assert_str_eq(weft_value_name(y), "");
    weft_graph_free(g);
}

typedef struct recurrence {
    weft_value *carry, *step, *result;
} recurrence;

/* h = tanh(h weight' + x) for each row x. `fixed`, unless it is NULL, is read in place of h. */
static recurrence recur(weft_graph *g, weft_value *rows, weft_value *weight, weft_value *fixed) {
    weft_value *first = numbers(g, WEFT_SHAPE(3), 9);
    weft_loop *loop = weft_loop_begin(g, NULL);
    weft_value *h = weft_loop_carry(loop, first), *x = weft_loop_slice(loop, rows, 0);
    weft_value *step = weft_add(g, weft_linear(g, fixed ? fixed : h, weight, NULL), x);
    weft_loop_next(loop, h, weft_tanh(g, step));
    weft_loop_end(loop);
    return (recurrence){h, step,
                        weft_add(g, weft_loop_stacked(loop, x, 0), weft_loop_final(loop, h))};
}

TEST(loops_and_their_gradients_are_built_again) {
    weft_graph *g = weft_graph_new();
    weft_value *rows = numbers(g, WEFT_SHAPE(4, 3), 1), *w = numbers(g, WEFT_SHAPE(3, 3), 2);
    weft_value *other = numbers(g, WEFT_SHAPE(3, 3), 3), *fixed = numbers(g, WEFT_SHAPE(3), 4);
    weft_value *gradients[2], *weights[] = {w, other};
    for (int i = 0; i < 2; i++) {
        weft_value *y = recur(g, recur(g, rows, weights[i], NULL).result, other, NULL).result;
        weft_gradients(g, weft_sum(g, y, NULL), WEFT_VALUES(rows), &gradients[i]);
    }
    assert_equal(g, replaced(g, gradients[0], w, other), gradients[1]);

    const recurrence old = recur(g, rows, w, NULL);
    assert_equal(g, replaced(g, old.result, old.carry, fixed), recur(g, rows, w, fixed).result);
    assert_equal(g, replaced(g, old.result, old.step, fixed),
                 weft_add(g, rows, weft_tanh(g, fixed)));
    weft_graph_free(g);
}

TEST(a_loop_that_does_not_change_is_shared) {
    weft_graph *g = weft_graph_new();
    weft_value *a = numbers(g, WEFT_SHAPE(3), 1), *b = numbers(g, WEFT_SHAPE(3), 2);
    weft_value *looped =
        recur(g, numbers(g, WEFT_SHAPE(4, 3), 3), numbers(g, WEFT_SHAPE(3, 3), 4), NULL).result;
    weft_value *changed = replaced(g, weft_add(g, looped, a), a, b);
    ck_assert_ptr_eq(weft_node_inputs(weft_value_node(changed)).items[0], looped);
    weft_graph_free(g);
}

/* The replacement lies on the way from the state to its next value, and has state of its own. */
TEST(state_advances_through_the_replacement) {
    weft_graph *g = weft_graph_new();
    weft_value *total = weft_state(g, "total", WEFT_F64, WEFT_SHAPE(1), NULL);
    weft_value *sum = weft_add_scalar(g, total, 1);
    weft_state_next(g, total, sum);
    weft_value *y = weft_delay(g, NULL, sum, 0, 1);
    weft_value *last = weft_state(g, "last", WEFT_F64, WEFT_SHAPE(1), NULL);
    weft_state_next(g, last, sum);
    weft_value *changed = replaced(g, y, sum, weft_add(g, sum, last));
    weft_executor *executor = test_executor(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y, changed), NULL);
    static const double expected[] = {0, 1, 3, 6, 11, 19};
    for (int run = 0; run < 6; run++) {
        ASSERT_OK(test_run(plan, NULL));
        ASSERT_ELEMENTS(test_fetch(plan, y), 0, run);
        ASSERT_ELEMENTS(test_fetch(plan, changed), 0, expected[run]);
    }
    const weft_tensor state = test_zeros(WEFT_F64, WEFT_SHAPE(1));
    ASSERT_OK(weft_read_state(plan, weft_find(g, "total"), state));
    ASSERT_ELEMENTS(state, 0, 32);
    ASSERT_OK(weft_read_state(plan, weft_find(g, "last"), state));
    ASSERT_ELEMENTS(state, 0, 20);
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(random_ops_and_running_statistics_go_on_working) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_constant(g, TENSOR_OF(WEFT_F64, WEFT_SHAPE(64, 1), 1, 3));
    weft_value *dropped = weft_dropout(g, x, 0.5), *y = weft_nn_batch_norm(g, "norm", x, NULL);
    weft_value *doubled = weft_mul_scalar(g, x, 2);
    assert_equal(g, replaced(g, dropped, x, doubled), weft_mul_scalar(g, dropped, 2));
    weft_value *changed = replaced(g, y, x, doubled);
    weft_executor *executor = test_executor(g, NULL);
    ASSERT_OK(test_run(weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(changed), NULL), NULL));
    ASSERT_ELEMENTS(test_variable(executor, weft_find(g, "norm.running_mean")), 1e-12, 0.4);
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(mixed_precision_leaves_the_copies_as_they_were) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(2, 3));
    weft_value *y = weft_nn_linear(g, "fc", x, 4, NULL), *negated = weft_neg(g, x);
    weft_mixed_precision(g, WEFT_BF16);
    ck_assert_int_eq(weft_value_dtype(replaced(g, y, x, negated)), WEFT_F32);
    weft_graph_free(g);
}

TEST(a_misspelt_name_is_suspected) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F64, WEFT_SHAPE(2)), *y = weft_exp(g, x);
    ck_assert_ptr_null(replace_in(g, y, WEFT_VALUES(x, weft_find(g, "z")), WEFT_VALUES(x, x)));
    ASSERT_MESSAGE("value 1 to replace is NULL, as weft_find() gives");
    weft_graph_free(g);
}

REPEATED_TEST(mistakes_are_named, 6) {
    static const char *const messages[] = {
        "cannot replace x: it is f64 [2], but its replacement is f64 [3]",
        "cannot replace other: the model's outputs do not depend on it",
        "cannot replace x: it is listed twice",
        "2 values to replace, but 1 replacements",
        "a replacement is NULL",
        "the model is NULL"};
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F64, WEFT_SHAPE(2)), *y = weft_exp(g, x);
    weft_value *other = weft_input(g, "other", WEFT_F64, WEFT_SHAPE(3));
    const weft_values values[] = {WEFT_VALUES(x), WEFT_VALUES(other), WEFT_VALUES(x, x),
                                  WEFT_VALUES(x, y), WEFT_VALUES(x)};
    const weft_values replacements[] = {WEFT_VALUES(other), WEFT_VALUES(other), WEFT_VALUES(y, y),
                                        WEFT_VALUES(y), WEFT_VALUES(NULL)};
    ck_assert_ptr_null(_i < 5 ? replace_in(g, y, values[_i], replacements[_i])
                              : weft_replace(g, NULL, WEFT_VALUES(x), WEFT_VALUES(y)));
    ck_assert_int_ne(weft_graph_status(g), WEFT_OK);
    ASSERT_MESSAGE(messages[_i]);
    weft_graph_free(g);
}

#include "support/fixtures.h"

static weft_value *rows(weft_graph *g, const char *name, int64_t width) {
    return weft_input(g, name, WEFT_F32, WEFT_SHAPE(WEFT_ANY, width));
}

TEST(the_first_error_sticks_and_names_the_node) {
    weft_graph *g = weft_graph_new();
    weft_value *x = rows(g, "x", 64);
    weft_executor *executor = weft_executor_new(g, NULL);
    weft_plan *earlier = weft_compile(executor, WEFT_INFER, WEFT_VALUES(weft_relu(g, x)), NULL);
    weft_scope_begin(g, "fc2");
    weft_value *w = weft_parameter(g, "weight", WEFT_F32, WEFT_SHAPE(32, 10), weft_init_fill(0));
    ck_assert_ptr_null(weft_matmul(g, x, w));
    const char *expected = "fc2 (matmul): cannot multiply [?, 64] by [32, 10]";
    ck_assert_str_eq(weft_last_error(), expected);

    ck_assert_ptr_null(weft_relu(g, x));
    ck_assert_ptr_null(weft_nn_linear(g, "", NULL, -1, NULL));
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(x), NULL);
    ck_assert_ptr_null(plan);
    ck_assert_int_ne(weft_run(plan), WEFT_OK);
    ck_assert_str_eq(weft_last_error(), expected);
    ck_assert_int_eq(weft_graph_status(g), WEFT_ERROR_SHAPE);
    ASSERT_OK(test_run(earlier, FEEDS({x, test_zeros(WEFT_F32, WEFT_SHAPE(3, 64))})));
    weft_executor_free(executor);
    weft_graph_free(g);
}

REPEATED_TEST(bad_declarations, 8) {
    static const struct {
        const char *name;
        weft_dtype dtype;
        weft_shape shape;
        const char *message;
    } rows_of[] = {
        {"", WEFT_F32, {1, {1}}, "empty"},
        {NULL, WEFT_F32, {1, {1}}, "NULL"},
        {"caf\xe9", WEFT_F32, {1, {1}}, "not UTF-8"},
        {"taken", WEFT_F32, {1, {1}}, "\"taken\" is taken"},
        {"x", (weft_dtype)99, {1, {1}}, "x (input): dtype 99"},
        {"x", WEFT_F32, {9, {1}}, "rank 9"},
        {"x", WEFT_F32, {1, {-2}}, "negative"},
        {"x", WEFT_F32, {3, {INT64_C(1) << 32, 0, INT64_C(1) << 32}}, "2^45"},
    };
    weft_graph *g = weft_graph_new();
    rows(g, "taken", 1);
    ck_assert_ptr_null(weft_input(g, rows_of[_i].name, rows_of[_i].dtype, rows_of[_i].shape));
    ASSERT_MESSAGE(rows_of[_i].message);
    weft_graph_free(g);
}

TEST(values_of_another_graph_and_updates_are_refused_as_inputs) {
    weft_graph *g = weft_graph_new(), *other = weft_graph_new();
    ck_assert_ptr_null(weft_relu(g, rows(other, "x", 2)));
    ASSERT_MESSAGE("another graph");
    weft_value *w = weft_parameter(other, "w", WEFT_F32, WEFT_SHAPE(2), weft_init_fill(0));
    ck_assert_ptr_null(weft_neg(other, weft_assign(other, w, w)));
    ASSERT_MESSAGE("is an update");
    weft_graph_free(other);
    weft_graph_free(g);
}

TEST(ranks_0_to_8) {
    weft_graph *g = weft_graph_new();
    weft_value *one = weft_input(g, "one", WEFT_F32, WEFT_SCALAR_SHAPE);
    const weft_shape eight = WEFT_SHAPE(2, 1, 2, 1, 2, 1, 2, 1);
    weft_value *many = weft_input(g, "many", WEFT_F32, eight);
    ASSERT_ELEMENTS(test_evaluate(g, weft_sum(g, weft_mul(g, many, one), NULL),
                                  FEEDS({one, TENSOR_OF(WEFT_F32, WEFT_SCALAR_SHAPE, 3)},
                                        {many, TENSOR_OF(WEFT_F32, eight, 1, 2)})),
                    0, 72);
    weft_graph_free(g);
}

TEST(scopes_nest_and_must_match) {
    weft_graph *g = weft_graph_new();
    weft_value *x = rows(g, "x", 3);
    weft_scope_begin(g, "block");
    weft_nn_linear(g, "fc", x, 5, NULL);
    ASSERT_OK(weft_scope_end(g));
    const weft_value *weight = weft_find(g, "block.fc.weight");
    ck_assert_int_eq(weft_value_role(weight), WEFT_PARAMETER);
    ck_assert_int_eq(weft_value_shape(weight).dims[0], 5);
    ck_assert_ptr_eq(weft_graph_variables(g).items[0], weight);
    ck_assert_uint_eq(weft_graph_inputs(g).count, 1);
    ck_assert_ptr_null(weft_find(g, "fc.weight"));
    ASSERT_FAILS(weft_scope_end(g), WEFT_ERROR_STATE, "no weft_scope_begin");
    weft_graph_free(g);
}

TEST(options_from_older_and_newer_programs) {
    weft_graph_options old = {sizeof(size_t), (const weft_allocator *)"never read"};
    weft_graph *g = weft_graph_new_with(&old);
    ASSERT_BUILT(g);
    weft_graph_free(g);

    struct {
        weft_graph_options known;
        int64_t later;
    } newer = {{sizeof newer, NULL}, 0};
    g = weft_graph_new_with(&newer.known);
    ASSERT_BUILT(g);
    weft_graph_free(g);
    newer.later = 1;
    ck_assert_ptr_null(weft_graph_new_with(&newer.known));
    ASSERT_MESSAGE("does not know");
    ck_assert_ptr_null(weft_graph_new_with(&(weft_graph_options){0}));
    ASSERT_MESSAGE("DEFAULTS");
}

TEST(dot_keeps_names_as_text) {
    weft_graph *g = weft_graph_new();
    weft_relu(g, rows(g, "a\"];evil\\N&lt;\n", 2));
    const int64_t length = weft_graph_to_dot(g, NULL, 0);
    char *text = test_allocate((size_t)length + 1, 1), cut[8];
    ck_assert_int_eq(weft_graph_to_dot(g, text, (size_t)length + 1), length);
    ck_assert_ptr_nonnull(strstr(text, "\"a\\\"];evil\\\\N&amp;lt;\\\\x0a\\ninput\\nf32 [?, 2]\""));
    ck_assert_ptr_nonnull(strstr(text, "n0 -> n1;"));
    ck_assert_int_eq(weft_graph_to_dot(g, cut, sizeof cut), length);
    ck_assert_str_eq(cut, "digraph");
    weft_graph_free(g);
}

TEST(a_chain_of_100000_nodes) {
    enum { LINKS = 50000 };
    weft_graph *g = weft_graph_new();
    weft_value *x = rows(g, "x", 2), *y = x, *dx;
    for (int i = 0; i < LINKS; i++)
        y = weft_add_scalar(g, weft_relu(g, y), 1);
    ASSERT_OK(weft_gradients(g, weft_sum(g, y, NULL), WEFT_VALUES(x), &dx));
    weft_executor *executor = weft_executor_new(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(y, dx), NULL);
    ASSERT_OK(weft_feed(plan, x, TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, 2), 3, -3)));
    ASSERT_OK(weft_run(plan));
    ASSERT_ELEMENTS(test_fetch(plan, y), 0, LINKS + 3, LINKS);
    ASSERT_ELEMENTS(test_fetch(plan, dx), 0, 1, 0);
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* weft_attempt_begin() and weft_attempt_end(). They are tested here because a saved graph shows all
 * that a graph holds, and because a load is the usual thing to attempt. */
#include <stdio.h>

#include "support/byte_counter.h"
#include "support/fixtures.h"

static weft_graph *graph_on(const weft_allocator *allocator) {
    return weft_graph_new_with(&(weft_graph_options){sizeof(weft_graph_options), allocator});
}

static void fail_graph(weft_graph *g) {
    weft_relu(g, NULL);
}

static weft_status infer_same(weft_infer_context *context) {
    const weft_value *x = weft_infer_input(context, 0);
    return weft_infer_output(context, 0, weft_value_dtype(x), weft_value_shape(x));
}

static weft_status decompose_same(weft_rewrite_context *context) {
    return weft_rewrite_set(context, 0, weft_rewrite_input(context, 0));
}

static weft_op same_op(void) {
    return (weft_op){
        sizeof(weft_op), "same", 1, 1, 1, .infer_shape = infer_same, .decompose = decompose_same};
}

/* Leaves the scope "net" open. */
static weft_value *first_half(weft_graph *g) {
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 3));
    weft_name_dimension(g, x, 0, "batch");
    weft_scope_begin(g, "net");
    weft_value *h = weft_tanh(g, weft_nn_linear(g, "fc", x, 3, NULL));
    weft_name(g, weft_find(g, "net.fc.weight"), "first_tie");
    return h;
}

static weft_value *second_half(weft_graph *g, weft_value *h) {
    const weft_op op = same_op();
    h = weft_apply(g, weft_register_op(g, &op), WEFT_VALUES(weft_tanh(g, h)), NULL, NULL);
    h = weft_dropout(g, weft_nn_batch_norm(g, "norm", h, NULL), 0.5);
    h = weft_nn_linear(g, "head", h, 2, NULL);
    weft_scope_end(g);
    return weft_adam(g, weft_mean(g, weft_square(g, h), NULL), NULL);
}

/* Changes everything about the first half that a builder can change. */
static void meddle(weft_graph *g, weft_value *h) {
    weft_name(g, h, "hidden");
    weft_name(g, weft_find(g, "net.fc.weight"), "second_tie");
    weft_name(g, weft_find(g, "net.fc.bias"), "bias_tie");
    weft_name_dimension(g, weft_name_dimension(g, weft_find(g, "x"), 0, "rows"), 1, "columns");
    weft_input(g, "extra", WEFT_F32, WEFT_SHAPE(1));
    weft_sharing_begin(g);
    weft_mixed_precision(g, WEFT_F16);
    second_half(g, weft_nn_linear(g, "fc", h, 3, NULL));
    weft_scope_begin(g, "net");
    weft_scope_begin(g, "left_open");
}

/* The saved graph after three steps, as a tensor of bytes. */
static weft_tensor trained_bytes(weft_graph *g, weft_executor *executor, weft_value *update) {
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(update), NULL);
    const weft_tensor batch = test_random(WEFT_F32, WEFT_SHAPE(4, 3), -1, 1, 1);
    for (int i = 0; i < 3; i++)
        ASSERT_OK(test_run(plan, FEEDS({weft_find(g, "x"), batch})));
    weft_model model = WEFT_MODEL_DEFAULTS;
    model.outputs = WEFT_VALUES(update);
    weft_save_options options = WEFT_SAVE_DEFAULTS;
    options.statistics = 1;
    ASSERT_OK(weft_save_model(executor, &model, test_path("trained"), &options));
    size_t size;
    const char *bytes = test_read_file(test_path("trained"), &size);
    return weft_tensor_view(bytes, WEFT_U8, WEFT_SHAPE((int64_t)size), 0);
}

static void assert_as_if_never_tried(weft_graph *g, weft_executor *executor, weft_value *h) {
    weft_graph *plain = weft_graph_new();
    weft_executor *other = test_executor(plain, NULL);
    const weft_tensor expected = trained_bytes(plain, other, second_half(plain, first_half(plain)));
    ASSERT_SAME_BITS(trained_bytes(g, executor, second_half(g, h)), expected);
    ck_assert_uint_eq(weft_graph_inputs(g).count, 1);
    ck_assert_uint_eq(weft_graph_variables(g).count, weft_graph_variables(plain).count);
    ASSERT_FAILS(weft_sharing_end(g), WEFT_ERROR_STATE, "no weft_sharing_begin");
    weft_executor_free(other);
    weft_graph_free(plain);
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(an_undone_graph_trains_and_saves_as_one_that_never_tried) {
    weft_graph *g = weft_graph_new();
    weft_executor *executor = test_executor(g, NULL);
    weft_value *h = first_half(g);
    ASSERT_OK(weft_attempt_begin(g));
    meddle(g, h);
    const weft_tensor nines = TENSOR_OF(WEFT_F32, WEFT_SHAPE(2), 9);
    ASSERT_OK(weft_write_variable(executor, weft_find(g, "net.head.bias"), nines));
    ck_assert(!weft_load_model(g, executor, test_path("missing"), NULL));
    ASSERT_FAILS(weft_attempt_end(g), WEFT_ERROR_IO, "missing");
    assert_as_if_never_tried(g, executor, h);
}

TEST(an_attempt_that_succeeds_changes_nothing) {
    weft_graph *g = weft_graph_new();
    weft_attempt_begin(g);
    weft_value *h = first_half(g);
    ASSERT_OK(weft_attempt_end(g));
    assert_as_if_never_tried(g, test_executor(g, NULL), h);
}

/* A model with the names of the second half, but other shapes, and with saved statistics. */
static const char *saved_rival(void) {
    weft_graph *g = weft_graph_new();
    weft_executor *executor = test_executor(g, NULL);
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 3));
    weft_scope_begin(g, "net");
    weft_value *h = weft_nn_batch_norm(g, "norm", weft_nn_linear(g, "head", x, 7, NULL), NULL);
    weft_scope_end(g);
    h = weft_dropout(g, weft_nn_batch_norm(g, "rival", h, NULL), 0.5);
    const weft_tensor file = trained_bytes(g, executor, weft_sgd(g, weft_mean(g, h, NULL), NULL));
    weft_executor_free(executor);
    weft_graph_free(g);
    return test_write_file("rival", file.data, (size_t)file.shape.dims[0]);
}

TEST(an_executor_drops_what_an_undone_load_gave_it) {
    const char *path = saved_rival();
    weft_graph *g = weft_graph_new();
    weft_executor *executor = test_executor(g, NULL);
    weft_value *h = first_half(g);
    weft_attempt_begin(g);
    weft_scope_end(g);
    weft_attempt_begin(g);
    ASSERT_BUILT(weft_load_model(g, executor, path, NULL));
    weft_executor *freed_early = test_executor(g, NULL);
    test_variable(freed_early, weft_find(g, "net.head.bias"));
    weft_executor_free(freed_early);
    ASSERT_OK(weft_attempt_end(g));
    fail_graph(g);
    ASSERT_FAILS(weft_attempt_end(g), WEFT_ERROR_ARGUMENT, "NULL");
    assert_as_if_never_tried(g, executor, h);
}

static weft_value *filled(weft_graph *g, const char *name, int64_t length, double number) {
    return weft_parameter(g, name, WEFT_F32, WEFT_SHAPE(length), (weft_initializer){.a = number});
}

TEST(an_inner_undo_keeps_the_outer_attempt_and_what_was_written) {
    weft_graph *g = weft_graph_new();
    weft_executor *executor = test_executor(g, NULL);
    weft_value *oldest = filled(g, "oldest", 1, 1);
    const weft_tensor nine = TENSOR_OF(WEFT_F32, WEFT_SHAPE(1), 9);
    weft_attempt_begin(g);
    weft_value *outer = filled(g, "outer", 1, 2);
    weft_attempt_begin(g);
    ASSERT_OK(weft_write_variable(executor, filled(g, "inner", 1, 3), nine));
    ASSERT_OK(weft_write_variable(executor, oldest, nine));
    ASSERT_OK(weft_write_variable(executor, outer, nine));
    fail_graph(g);
    ck_assert(weft_attempt_end(g) && !weft_graph_status(g) && !weft_find(g, "inner"));
    ASSERT_ELEMENTS(test_variable(executor, outer), 0, 9);
    ASSERT_ELEMENTS(test_variable(executor, filled(g, "inner", 100, 4)), 0, 4);
    fail_graph(g);
    ck_assert(weft_attempt_end(g) && !weft_graph_status(g));
    ASSERT_ELEMENTS(test_variable(executor, filled(g, "outer", 100, 5)), 0, 5);
    ASSERT_ELEMENTS(test_variable(executor, oldest), 0, 9);
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(old_plans_run_but_nothing_is_compiled_during_an_attempt) {
    weft_graph *g = weft_graph_new();
    weft_executor *executor = test_executor(g, NULL);
    weft_value *h = first_half(g), *x = weft_find(g, "x");
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(h), NULL);
    const test_feed *one = FEEDS({x, TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, 3), 1)});
    const test_feed *two = FEEDS({x, TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 3), 1)});
    ASSERT_OK(test_run(plan, one));
    const weft_tensor expected = test_fetch(plan, h);
    weft_attempt_begin(g);
    meddle(g, h);
    ASSERT_OK(test_run(plan, one));
    ASSERT_FAILS(test_run(plan, two), WEFT_ERROR_STATE, "weft_attempt_end");
    ck_assert(!weft_compile(executor, WEFT_INFER, WEFT_VALUES(h), NULL));
    ASSERT_FAILS(weft_last_status(), WEFT_ERROR_STATE, "weft_attempt_end");
    fail_graph(g);
    ck_assert(weft_attempt_end(g));
    ASSERT_OK(test_run(plan, two));
    ASSERT_OK(test_run(plan, one));
    ASSERT_SAME_BITS(test_fetch(plan, h), expected);
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(retrying_takes_no_more_memory_and_loses_no_name) {
    const char *path = saved_rival();
    byte_counter *counter = byte_counter_new();
    weft_graph *g = graph_on(&counter->allocator);
    weft_executor *executor = test_executor(g, NULL);
    char name[32];
    for (int i = 0; i < 200; i++) {
        (void)snprintf(name, sizeof name, "kept%d", i);
        filled(g, name, 1, 0);
    }
    size_t after_first = 0;
    for (int i = 0; i < 100; i++) {
        (void)snprintf(name, sizeof name, "try%03d", i);
        weft_attempt_begin(g);
        weft_scope_begin(g, name);
        ASSERT_BUILT(weft_load_model(g, executor, path, NULL));
        fail_graph(g);
        ck_assert(weft_attempt_end(g));
        after_first = i ? after_first : counter->live;
        ck_assert_uint_eq(counter->live, after_first);
    }
    const weft_values kept = weft_graph_variables(g);
    ck_assert_uint_eq(kept.count, 200);
    for (size_t i = 0; i < kept.count; i++)
        ck_assert_ptr_eq(weft_find(g, weft_value_name(kept.items[i])), kept.items[i]);
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(an_earlier_failure_belongs_to_the_attempt_round_it) {
    weft_graph *g = weft_graph_new();
    weft_attempt_begin(g);
    fail_graph(g);
    ASSERT_FAILS(weft_attempt_begin(g), WEFT_ERROR_ARGUMENT, "NULL");
    ck_assert(weft_attempt_end(g) && weft_graph_status(g));
    ck_assert(weft_attempt_end(g) && !weft_graph_status(g));
    ASSERT_FAILS(weft_attempt_end(g), WEFT_ERROR_STATE, "no weft_attempt_begin");
    ck_assert(weft_attempt_begin(g) && weft_attempt_end(g) && weft_graph_status(g));
    ck_assert(weft_attempt_begin(NULL) && weft_attempt_end(NULL));
    weft_graph_free(g);
}

static weft_status end_the_attempt(weft_gradient_context *context) {
    return weft_attempt_end(weft_gradient_graph(context));
}

TEST(a_callback_cannot_end_an_attempt) {
    weft_graph *g = weft_graph_new();
    weft_op op = same_op();
    op.gradient = end_the_attempt;
    weft_attempt_begin(g);
    weft_value *y =
        weft_apply(g, weft_register_op(g, &op), WEFT_VALUES(filled(g, "w", 1, 1)), NULL, NULL);
    weft_sgd(g, weft_sum(g, y, NULL), NULL);
    ASSERT_FAILS(weft_attempt_end(g), WEFT_ERROR_UNSUPPORTED, "callback");
    ck_assert(!weft_graph_node(g, 0) && !weft_find_op(g, "same"));
    weft_attempt_begin(g); /* A graph may be freed with one open. */
    weft_graph_free(g);
}

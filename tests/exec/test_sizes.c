/* Plans that no machine could hold. */
#include <stdio.h>

#include "support/fixtures.h"

enum { LITTLE = 16 << 20 };

static const int64_t most_elements = INT64_C(1) << 45; /* as f64, the largest tensor there can be */

static void assert_refused(weft_graph *g, weft_values outputs, const char *message) {
    test_allocator *counter = test_allocator_new();
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.allocator = &counter->allocator;
    weft_executor *executor = weft_executor_new(g, &options);
    ASSERT_BUILT(executor);
    ck_assert_ptr_null(weft_compile(executor, WEFT_INFER, outputs, NULL));
    ASSERT_FAILS(weft_last_status(), WEFT_ERROR_UNSUPPORTED, message);
    ck_assert_uint_lt(counter->largest, LITTLE);
    weft_executor_free(executor);
    weft_graph_free(g);
}

static weft_value *zeros(weft_graph *g, int number, int64_t count) {
    char name[16];
    (void)snprintf(name, sizeof name, "w%d", number);
    return weft_parameter(g, name, WEFT_F64, WEFT_SHAPE(count), (weft_initializer){WEFT_INIT_FILL});
}

TEST(variables_that_are_too_many_together_are_refused_before_the_first) {
    weft_graph *g = weft_graph_new();
    weft_value *sums[] = {weft_sum(g, zeros(g, 0, LITTLE), NULL),
                          weft_sum(g, zeros(g, 1, most_elements / 2), NULL),
                          weft_sum(g, zeros(g, 2, most_elements / 2), NULL)};
    assert_refused(g, (weft_values){sums, 3}, "over 2^48 bytes");
}

REPEATED_TEST(an_arena_is_refused_before_its_size_could_overflow, 2) {
    const size_t count = _i ? 5000 : 2;
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F64, WEFT_SHAPE(most_elements));
    weft_value **outputs = test_allocate(count, sizeof(weft_value *));
    for (size_t i = 0; i < count; i++)
        outputs[i] = x = weft_exp(g, x);
    assert_refused(g, (weft_values){outputs, count}, _i ? "over 2^60 bytes" : "over 2^48 bytes");
}

TEST(an_impossible_batch_leaves_the_plan_usable) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F64, WEFT_SHAPE(WEFT_ANY));
    weft_value *y = weft_exp(g, x), *z = weft_neg(g, x);
    weft_executor *executor = weft_executor_new(g, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(y, z), NULL);
    weft_tensor repeated = TENSOR_OF(WEFT_F64, WEFT_SHAPE(1), 3);
    repeated.shape.dims[0] = most_elements;
    repeated.strides[0] = 0;
    ASSERT_OK(weft_bind(plan, x, repeated));
    ASSERT_FAILS(weft_run(plan), WEFT_ERROR_UNSUPPORTED, "over 2^48 bytes");
    repeated.shape.dims[0] = 2;
    ASSERT_OK(test_run(plan, FEEDS({x, repeated})));
    ASSERT_ELEMENTS(test_fetch(plan, z), 0, -3);
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* What the key-value cache keeps between runs. The op table covers a single run. */
#include "support/fixtures.h"

typedef struct rig {
    weft_graph *g;
    weft_executor *executor;
    weft_value *x, *position, *cache;
    weft_plan *plan;
} rig;

static rig open_rig(const weft_allocator *allocator, bool guarded) {
    weft_graph_options graph = WEFT_GRAPH_DEFAULTS;
    graph.allocator = allocator;
    weft_plan_options plan = WEFT_PLAN_DEFAULTS;
    plan.guard_buffers = guarded;
    plan.cached_shapes = 2;
    rig r = {weft_graph_new_with(&graph)};
    r.x = weft_input(r.g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, WEFT_ANY));
    r.position = weft_input(r.g, "position", WEFT_I64, WEFT_SCALAR_SHAPE);
    /* A reader that likes to work in place must leave the cache alone. */
    r.cache = weft_mul_scalar(r.g, weft_kv_cache(r.g, r.x, 1, 4, r.position), 10);
    r.executor = test_executor(r.g, NULL);
    r.plan = weft_compile(r.executor, WEFT_INFER, WEFT_VALUES(r.cache), &plan);
    return r;
}

static void close_rig(const rig *r) {
    weft_executor_free(r->executor);
    weft_graph_free(r->g);
}

static weft_status store(const rig *r, int64_t position, weft_tensor x) {
    return test_run(r->plan, FEEDS({r->x, x}, {r->position, WEFT_SCALAR(&position)}));
}

#define ROW(...) TENSOR_OF(WEFT_F32, WEFT_SHAPE(1, WEFT_COUNT_OF(double, __VA_ARGS__)), __VA_ARGS__)

REPEATED_TEST(rows_stay_while_the_number_of_new_ones_changes, 2) {
    const rig r = open_rig(NULL, _i);
    ASSERT_OK(store(&r, 0, ROW(1, 2)));
    ASSERT_OK(store(&r, 2, ROW(3)));
    ASSERT_ELEMENTS(test_fetch(r.plan, r.cache), 0, 10, 20, 30, 0);
    ASSERT_OK(store(&r, 1, ROW(4, 5, 6))); /* a third shape, which evicts the first */
    ASSERT_ELEMENTS(test_fetch(r.plan, r.cache), 0, 10, 40, 50, 60);
    ASSERT_OK(store(&r, 0, ROW(7, 8)));
    ASSERT_ELEMENTS(test_fetch(r.plan, r.cache), 0, 70, 80, 50, 60);
    close_rig(&r);
}

TEST(rows_stay_when_only_one_shape_needs_a_dense_copy) {
    rig r = open_rig(NULL, false);
    r.cache = weft_kv_cache(r.g, weft_flip(r.g, r.x, 1), 1, 4, r.position);
    r.plan = weft_compile(r.executor, WEFT_INFER, WEFT_VALUES(r.cache), NULL);
    ASSERT_OK(store(&r, 0, ROW(1, 2)));
    ASSERT_OK(store(&r, 2, ROW(3)));
    ASSERT_ELEMENTS(test_fetch(r.plan, r.cache), 0, 2, 1, 3, 0);
    close_rig(&r);
}

TEST(another_plan_or_batch_size_starts_from_zeros) {
    const rig r = open_rig(NULL, false);
    rig other = r;
    other.plan = weft_compile(r.executor, WEFT_INFER, WEFT_VALUES(r.cache), NULL);
    ASSERT_OK(store(&r, 0, ROW(1, 2)));
    ASSERT_OK(store(&other, 3, ROW(9)));
    ASSERT_ELEMENTS(test_fetch(other.plan, r.cache), 0, 0, 0, 0, 90);
    ASSERT_OK(store(&r, 2, TENSOR_OF(WEFT_F32, WEFT_SHAPE(2, 1), 3, 4)));
    ASSERT_ELEMENTS(test_fetch(r.plan, r.cache), 0, 0, 0, 30, 0, 0, 0, 40, 0);
    close_rig(&r);
}

TEST(rows_that_do_not_fit_are_refused) {
    const rig r = open_rig(NULL, false);
    ASSERT_OK(store(&r, 2, ROW(1, 2)));
    ASSERT_FAILS(store(&r, 3, ROW(8, 9)), WEFT_ERROR_DATA, "kv_cache");
    ASSERT_FAILS(store(&r, -1, ROW(9)), WEFT_ERROR_DATA, "-1");
    ASSERT_FAILS(store(&r, INT64_MAX, ROW(9)), WEFT_ERROR_DATA, "kv_cache");
    ASSERT_FAILS(store(&r, 0, ROW(9, 9, 9, 9, 9)), WEFT_ERROR_SHAPE,
                 "5 rows do not fit a capacity of 4");
    ASSERT_OK(store(&r, 0, ROW(3)));
    ASSERT_ELEMENTS(test_fetch(r.plan, r.cache), 0, 30, 0, 10, 20);
    close_rig(&r);
}

TEST(a_new_position_allocates_nothing) {
    test_allocator *counter = test_allocator_new();
    const rig r = open_rig(&counter->allocator, false);
    ASSERT_OK(store(&r, 0, ROW(1)));
    const long calls = counter->calls;
    for (int position = 1; position < 4; position++)
        ASSERT_OK(store(&r, position, ROW(1)));
    ck_assert_int_eq(counter->calls, calls);
    close_rig(&r);
}

TEST(it_has_no_gradient) {
    const rig r = open_rig(NULL, false);
    weft_value *gradient = NULL;
    ck_assert(weft_gradients(r.g, weft_sum(r.g, r.cache, NULL), WEFT_VALUES(r.x), &gradient));
    ASSERT_MESSAGE("kv_cache");
    close_rig(&r);
}

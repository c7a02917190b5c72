/* Each limit of base/limits.h holds what it says, and refuses more before it spends anything. */
#include "graph/graph.h"
#include "support/fixtures.h"

static test_allocator *counter;

static weft_graph *counted_graph(void) {
    counter = test_allocator_new();
    return weft_graph_new_with(
        &(weft_graph_options){sizeof(weft_graph_options), &counter->allocator});
}

/* Frees the graph. */
static void assert_refused_cheaply(weft_graph *g, weft_status status, const char *part) {
    ASSERT_FAILS(weft_graph_status(g), status, part);
    ck_assert_uint_le(counter->largest, 1 << 17);
    ck_assert_int_le(counter->calls, 32);
    weft_graph_free(g);
}

static weft_values repeated(weft_value *value, size_t count) {
    weft_value **items = test_allocate(count, sizeof(weft_value *));
    for (size_t i = 0; i < count; i++)
        items[i] = value;
    return (weft_values){items, count};
}

TEST(rank) {
    weft_graph *g = counted_graph();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(1, 1, 1, 1, 1, 1, 1, 1));
    ASSERT_BUILT(x);
    ck_assert_ptr_null(weft_input(g, "y", WEFT_F32, (weft_shape){WEFT_MAX_RANK + 1, {0}}));
    assert_refused_cheaply(g, WEFT_ERROR_SHAPE, "rank 9 is outside 0 to 8");
}

REPEATED_TEST(elements, 5) {
    const int64_t most = WF_MAX_BYTES / 8;
    weft_graph *g = counted_graph();
    weft_value *x = weft_input(g, "x", WEFT_F64, WEFT_SHAPE(most));
    ASSERT_BUILT(weft_neg(g, x));
    if (_i == 0)
        weft_input(g, "y", WEFT_U8, WEFT_SHAPE(most + 1));
    else if (_i == 1) /* the product wraps round to 0 */
        weft_parameter(g, "y", WEFT_F32, WEFT_SHAPE(INT64_C(1) << 32, INT64_C(1) << 32),
                       weft_init_fill(0));
    else if (_i == 2)
        weft_add(g, x, weft_unsqueeze(g, x, 1));
    else if (_i == 3)
        weft_concat(g, WEFT_VALUES(x, x), 0);
    else
        weft_matmul(g, weft_unsqueeze(g, x, 1), weft_unsqueeze(g, x, 0));
    assert_refused_cheaply(g, WEFT_ERROR_SHAPE, "2^45 elements");
}

TEST(bytes) {
    weft_graph *g = counted_graph();
    const long calls = counter->calls;
    ck_assert_ptr_null(wf_allocate(&g->allocator, WF_MAX_BYTES + 1));
    ck_assert_ptr_null(wf_allocate_zeroed(&g->allocator, SIZE_MAX / 8 + 2, 8));
    ck_assert_ptr_null(wf_region_allocate(&g->region, SIZE_MAX / 8 + 2, 8));
    ck_assert_int_eq(weft_last_status(), WEFT_ERROR_MEMORY);
    ck_assert_int_eq(counter->calls, calls);
    weft_graph_free(g);
}

REPEATED_TEST(name_length_with_and_without_a_scope, 2) {
    char *name = memset(test_allocate(WF_MAX_NAME_BYTES + 2, 1), 'n', WF_MAX_NAME_BYTES + 1);
    weft_graph *g = counted_graph();
    weft_value *x = weft_input(g, name + 1, WEFT_F32, WEFT_SCALAR_SHAPE);
    ASSERT_BUILT(x);
    if (_i)
        ASSERT_OK(weft_scope_begin(g, "s"));
    ck_assert_ptr_null(weft_name(g, x, _i ? name + 2 : name));
    assert_refused_cheaply(g, WEFT_ERROR_ARGUMENT, "longer than 4096 bytes");
}

TEST(scope_depth) {
    weft_graph *g = counted_graph();
    for (int i = 0; i < WF_MAX_SCOPE_DEPTH; i++)
        ASSERT_OK(weft_scope_begin(g, "s"));
    ASSERT_OK(weft_scope_end(g));
    ASSERT_OK(weft_scope_begin(g, "t"));
    ck_assert_int_eq(weft_scope_begin(g, "s"), WEFT_ERROR_UNSUPPORTED);
    assert_refused_cheaply(g, WEFT_ERROR_UNSUPPORTED, "weft_scope_begin nests at most 256 deep");
}

TEST(sharing_depth) {
    weft_graph *g = counted_graph();
    for (int i = 0; i < WF_MAX_SCOPE_DEPTH; i++)
        ASSERT_OK(weft_sharing_begin(g));
    ck_assert_int_eq(weft_sharing_begin(g), WEFT_ERROR_UNSUPPORTED);
    assert_refused_cheaply(g, WEFT_ERROR_UNSUPPORTED, "weft_sharing_begin nests at most 256 deep");
}

/* A full graph takes tens of gigabytes, so this one only counts as nearly full. */
TEST(nodes_and_values) {
    weft_graph *g = counted_graph();
    weft_value *x = weft_scalar(g, WEFT_F32, 1);
    g->value_count = WF_MAX_VALUES - 1;
    ASSERT_BUILT(weft_neg(g, x));
    ck_assert_ptr_null(weft_neg(g, x));
    assert_refused_cheaply(g, WEFT_ERROR_UNSUPPORTED, "at most 67108864 nodes and values");
}

TEST(a_node_takes_the_most_inputs) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(1));
    weft_value *joined = weft_concat(g, repeated(x, WF_MAX_INPUTS), 0);
    ck_assert_int_eq(weft_value_shape(joined).dims[0], WF_MAX_INPUTS);
    weft_graph_free(g);
}

REPEATED_TEST(inputs_and_parts, 4) {
    weft_graph *g = counted_graph();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WF_MAX_INPUTS + 1));
    const weft_values many = repeated(x, WF_MAX_INPUTS + 1);
    if (_i == 0)
        weft_concat(g, many, 0);
    else if (_i == 1)
        weft_stack(g, many, 0);
    else if (_i == 2)
        weft_global_norm(g, many);
    else
        weft_split(g, x, 0, many.count, NULL, test_allocate(many.count, sizeof(weft_value *)));
    assert_refused_cheaply(g, WEFT_ERROR_UNSUPPORTED, "at most 1048576");
}

TEST(recurrent_layers) {
    weft_graph *g = counted_graph();
    weft_recurrent_options options = WEFT_RECURRENT_DEFAULTS;
    options.layers = WF_MAX_RECURRENT_LAYERS + 1;
    options.bidirectional = 1;
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(1, 1, 1));
    ck_assert_ptr_null(weft_nn_lstm(g, "lstm", x, 1, NULL, NULL, &options));
    assert_refused_cheaply(g, WEFT_ERROR_UNSUPPORTED, "at most 4096 layers");
}

#include "support/fixtures.h"

/* Builds `call` on a new graph with x f32 [?, 4, 6] and ids i32 [3], and expects it to fail. */
#define ASSERT_REFUSED(call, status, part)                                                         \
    do {                                                                                           \
        weft_graph *g = weft_graph_new();                                                          \
        weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 4, 6));                  \
        weft_value *ids = weft_input(g, "ids", WEFT_I32, WEFT_SHAPE(3));                           \
        ck_assert(x &&ids);                                                                        \
        (void)(call);                                                                              \
        ASSERT_FAILS(weft_graph_status(g), WEFT_ERROR_##status, part);                             \
        weft_graph_free(g);                                                                        \
    } while (0)

TEST(bad_layouts_name_their_cause) {
    weft_value *parts[4];
    ASSERT_REFUSED(weft_reshape(g, ids, WEFT_SHAPE(2, WEFT_ANY)), SHAPE, "[3] to [2, ?]");
    ASSERT_REFUSED(weft_reshape(g, x, WEFT_SHAPE(WEFT_KEEP, 25)), SHAPE, "[?, 4, 6] to [?, 25]");
    ASSERT_REFUSED(weft_reshape(g, x, WEFT_SHAPE(WEFT_ANY, WEFT_ANY)), SHAPE, "only one");
    ASSERT_REFUSED(weft_reshape(g, ids, WEFT_SHAPE(3, WEFT_KEEP)), SHAPE, "no axis 1 to keep");
    ASSERT_REFUSED(weft_reshape(g, ids, ((weft_shape){9, {0}})), SHAPE, "at most 8");
    ASSERT_REFUSED(weft_squeeze(g, x, 1), SHAPE, "[?, 4, 6] to [?, 6]");
    ASSERT_REFUSED(weft_flatten(g, x, 2, 1), SHAPE, "axis 2 comes after");
    ASSERT_REFUSED(weft_transpose(g, x, 0, 3), SHAPE, "transpose of [?, 4, 6]: axis 3");
    ASSERT_REFUSED(weft_permute(g, x, WEFT_INTS(0, 2, -1)), SHAPE, "axis 2 is repeated");
    ASSERT_REFUSED(weft_expand(g, ids, WEFT_SHAPE(2, 6)), SHAPE, "broadcast [3] to [2, 6]");
    ASSERT_REFUSED(weft_slice(g, x, 0, 0, 1, 0), ARGUMENT, "step is 0");
    ASSERT_REFUSED(weft_unfold(g, x, 1, 5, 1), SHAPE, "a window of 5 is longer than axis 1");
    ASSERT_REFUSED(weft_unfold(g, x, 1, 2, 0), ARGUMENT, "not 2 and 0");
    ASSERT_REFUSED(weft_unfold(g, x, 0, -1, 1), ARGUMENT, "not -1 and 1");
    ASSERT_REFUSED(weft_unfold(g, x, 3, 1, 1), SHAPE, "unfold of [?, 4, 6]: axis 3");
    ASSERT_REFUSED(weft_unfold(g, weft_expand(g, ids, WEFT_SHAPE(1, 1, 1, 1, 1, 1, 1, 3)), 0, 1, 1),
                   SHAPE, "no room for another axis");
    ASSERT_REFUSED(weft_select(g, x, 1, 4), SHAPE, "index 4 is out of range");
    ASSERT_REFUSED(weft_split(g, x, 2, 4, NULL, parts), SHAPE, "6 into 4 equal parts");
    ASSERT_REFUSED(weft_split(g, x, 2, 2, (int64_t[]){2, 3}, parts), SHAPE, "add up to 5");
    ck_assert(!parts[0] && !parts[1]);
    ASSERT_REFUSED(weft_concat(g, WEFT_VALUES(x, ids), 0), DTYPE, "f32 with i32");
    ASSERT_REFUSED(weft_concat(g, WEFT_VALUES(x, weft_transpose(g, x, 1, 2)), 1), SHAPE,
                   "part 1, [?, 6, 4]");
    ASSERT_REFUSED(weft_concat(g, WEFT_VALUES(x, NULL), 0), ARGUMENT, "part 1 is NULL");
    ASSERT_REFUSED(weft_tile(g, x, WEFT_INTS(-1)), SHAPE, "-1 is out of range");
    ASSERT_REFUSED(weft_pad(g, x, WEFT_INTS(-4), WEFT_INTS(-3), NULL), SHAPE, "crop 7");
    ASSERT_REFUSED(weft_pad(g, x, WEFT_INTS(-6), WEFT_INTS(2),
                            &(weft_pad_options){sizeof(weft_pad_options), WEFT_PAD_WRAP}),
                   SHAPE, "once it is cropped");
}

TEST(bad_reductions_name_their_cause) {
    ASSERT_REFUSED(weft_sum(g, x, WEFT_AXES(3)), SHAPE, "sum of [?, 4, 6]: axis 3");
    ASSERT_REFUSED(weft_max(g, x, WEFT_AXES(2, -1)), SHAPE, "axis 2 is repeated");
    ASSERT_REFUSED(weft_mean(g, ids, NULL), DTYPE, "needs floats, not i32");
    ASSERT_REFUSED(weft_var(g, ids, 1, NULL), DTYPE, "needs floats, not i32");
    ASSERT_REFUSED(weft_sum(g, weft_isnan(g, x), NULL), DTYPE, "bool");
    ASSERT_REFUSED(weft_sum_like(g, x, ids), SHAPE, "[3] to [?, 4, 6]");
    ASSERT_REFUSED(weft_topk(g, x, 7, NULL, NULL), SHAPE, "cannot pick 7");
    ASSERT_REFUSED(weft_argmax(g, weft_slice(g, ids, 0, 0, 0, 1), NULL), SHAPE, "cannot pick 1");
}

TEST(bad_indexing_names_its_cause) {
    ASSERT_REFUSED(weft_embedding(g, x, ids), SHAPE, "[vocabulary, width]");
    ASSERT_REFUSED(weft_index_select(g, x, 0, x), DTYPE, "i32 or i64, not f32");
    ASSERT_REFUSED(weft_gather(g, x, 0, ids), SHAPE, "indices [3] must have the rank");
    ASSERT_REFUSED(weft_index_add(g, x, 1, ids, x), SHAPE, "[?, 3, 6], not [?, 4, 6]");
    ASSERT_REFUSED(weft_arange(g, WEFT_I32, 0, 2, 0.5), DTYPE, "0.5 cannot be given exactly");
    ASSERT_REFUSED(weft_arange(g, WEFT_F32, 0, 2, 0), ARGUMENT, "in steps of 0");
    ASSERT_REFUSED(weft_tril(g, ids, 0), SHAPE, "tril of [3]");
    ASSERT_REFUSED(weft_resize(g, ids, WEFT_INTS(2, 2), NULL), SHAPE, "2 axes of [3]");
    ASSERT_REFUSED(weft_resize_by(g, x, (double[]){0}, 1, NULL), ARGUMENT, "finite and positive");
}

TEST(unknown_lengths_are_checked_when_bound) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY));
    weft_value *pairs = weft_reshape(g, x, WEFT_SHAPE(WEFT_ANY, 2));
    ASSERT_FAILS(test_try(g, pairs, FEEDS({x, test_zeros(WEFT_F32, WEFT_SHAPE(5))})),
                 WEFT_ERROR_SHAPE, "cannot reshape [5] to [?, 2]");
    weft_graph_free(g);
}

/* One random view, and the same done to a tensor by its strides. */
static weft_value *random_view(weft_graph *g, weft_value *x, weft_tensor *expected,
                               int64_t choice) {
    const int64_t rank = expected->shape.rank, axis = choice / 5 % rank, next = (axis + 1) % rank;
    const weft_tensor before = *expected;
    const int64_t length = before.shape.dims[axis];
    switch (choice % 5) {
    case 0:
        expected->shape.dims[axis] = before.shape.dims[next];
        expected->shape.dims[next] = length;
        expected->strides[axis] = before.strides[next];
        expected->strides[next] = before.strides[axis];
        return weft_transpose(g, x, axis, next);
    case 1:
        expected->shape.dims[axis] = (length + 1) / 2;
        expected->strides[axis] *= 2;
        return weft_slice(g, x, axis, 0, WEFT_END, 2);
    case 2:
        expected->data = (float *)before.data + (length - 1) * before.strides[axis];
        expected->strides[axis] *= -1;
        return weft_flip(g, x, axis);
    default: {
        const weft_tensor dense = test_zeros(WEFT_F32, before.shape);
        ASSERT_OK(weft_tensor_copy(dense, before));
        weft_shape shape = before.shape;
        const int64_t factor = length % 2 == 0 ? 2 : length;
        shape.dims[axis] /= factor;
        shape.dims[next] *= factor;
        *expected = weft_tensor_view(dense.data, WEFT_F32, shape, 0);
        return weft_reshape(g, x, shape);
    }
    }
}

REPEATED_TEST(chains_of_views_compose, 40) {
    weft_graph *g = weft_graph_new();
    const weft_tensor fed = test_random(WEFT_F32, WEFT_SHAPE(4, 6, 1, 8), -1, 1, 1);
    const weft_tensor choices = test_random(WEFT_I32, WEFT_SHAPE(6), 0, 20, (uint64_t)_i);
    weft_value *x = weft_input(g, "x", WEFT_F32, fed.shape), *y = x;
    weft_tensor expected = fed;
    for (int64_t i = 0; i < choices.shape.dims[0]; i++)
        y = random_view(g, y, &expected, (int64_t)test_at(choices, i));
    const weft_tensor dense = test_zeros(WEFT_F32, expected.shape);
    ASSERT_OK(weft_tensor_copy(dense, expected));
    ASSERT_SAME_BITS(test_evaluate(g, y, FEEDS({x, fed})), dense);
    weft_graph_free(g);
}

static uint64_t count_steps(const weft_graph *g, weft_value *output) {
    weft_executor *executor = test_executor(g, NULL);
    weft_report report = WEFT_REPORT_DEFAULTS;
    ASSERT_OK(
        weft_plan_report(weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(output), NULL), &report));
    weft_executor_free(executor);
    return report.steps;
}

TEST(views_run_no_kernel) {
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(2, 5, 24)), *parts[3];
    ASSERT_OK(weft_split(g, weft_sum_like(g, x, x), -1, 3, NULL, parts));
    weft_value *heads = weft_transpose(g, weft_unflatten(g, parts[1], -1, WEFT_SHAPE(2, 4)), 1, 2);
    weft_value *view = weft_expand(g, weft_flip(g, heads, 2), WEFT_SHAPE(3, 2, 2, 5, 4));
    ck_assert_uint_eq(count_steps(g, weft_concat(g, WEFT_VALUES(view, view), 0)),
                      count_steps(g, weft_concat(g, WEFT_VALUES(x, x), 0)));
    weft_graph_free(g);
}

TEST(the_gradient_of_a_split_is_one_kernel) {
    enum { PARTS = 100 };
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(2, PARTS)), *parts[PARTS], *dx;
    ASSERT_OK(weft_split(g, x, 1, PARTS, NULL, parts));
    const weft_values all = {parts, PARTS};
    ASSERT_OK(weft_gradients_from(g, all, all, WEFT_VALUES(x), &dx));
    ck_assert_uint_eq(count_steps(g, dx), count_steps(g, weft_concat(g, WEFT_VALUES(x, x), 0)));
    weft_graph_free(g);
}

/* Stacking, merging concatenations and making tables each need temporary memory. */
static weft_status build_and_bind(const weft_allocator *allocator, void *argument) {
    (void)argument;
    weft_graph *g =
        weft_graph_new_with(&(weft_graph_options){sizeof(weft_graph_options), allocator});
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(2, 3)), *dx;
    weft_value *stacked = weft_stack(g, WEFT_VALUES(x, weft_tril(g, x, 0)), 0);
    weft_value *joined = weft_concat(g, WEFT_VALUES(stacked, stacked), 0);
    weft_value *y = weft_resize(g, joined, WEFT_INTS(4), NULL);
    weft_gradients(g, weft_var(g, y, 1, WEFT_AXES(0, 1, 2)), WEFT_VALUES(x), &dx);
    weft_executor_options options = WEFT_EXECUTOR_DEFAULTS;
    options.threads = 1;
    weft_executor *executor = weft_executor_new(g, &options);
    weft_plan *plan = weft_compile(executor, WEFT_TRAIN, WEFT_VALUES(dx), NULL);
    weft_report report = WEFT_REPORT_DEFAULTS;
    const weft_status status = plan ? weft_plan_report(plan, &report) : weft_last_status();
    weft_executor_free(executor);
    weft_graph_free(g);
    return status;
}

TEST(any_allocation_may_fail) {
    test_each_allocation_failing(build_and_bind, NULL);
}

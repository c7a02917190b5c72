#include "support/fixtures.h"

enum { ROWS = 10 };

typedef struct fixture {
    weft_graph *graph;
    weft_value *x, *y;
    weft_tensor pixels, labels; /* row i has pixels 4i to 4i + 3, and label i */
} fixture;

static fixture set_up(void) {
    fixture f = {weft_graph_new(), .pixels = test_zeros(WEFT_U8, WEFT_SHAPE(ROWS, 2, 2)),
                 .labels = TENSOR_OF(WEFT_U8, WEFT_SHAPE(ROWS), 0, 1, 2, 3, 4, 5, 6, 7, 8, 9)};
    f.x = weft_input(f.graph, "x", WEFT_F32, WEFT_SHAPE(WEFT_ANY, 4));
    f.y = weft_input(f.graph, "y", WEFT_I64, WEFT_SHAPE(WEFT_ANY));
    for (int i = 0; i < 4 * ROWS; i++)
        ((uint8_t *)f.pixels.data)[i] = (uint8_t)i;
    return f;
}

static weft_batcher *batches_of(const fixture *f, int64_t size,
                                const weft_batcher_options *options) {
    weft_batcher *batcher = weft_batcher_new(size, options);
    weft_batcher_add_scaled(batcher, f->x, f->pixels, 0.25, 100);
    ASSERT_OK(weft_batcher_add(batcher, f->y, f->labels));
    return batcher;
}

/* Appends the labels of the next `steps` batches as digits, checking the pixels that go with them.
 */
static char *take(const fixture *f, weft_batcher *batcher, int steps, char *digits) {
    for (int step = 0; step < steps; step++) {
        weft_tensor x, y;
        weft_batch batch = WEFT_BATCH_DEFAULTS;
        ASSERT_OK(weft_batcher_next(batcher));
        ASSERT_OK(weft_batcher_tensor(batcher, f->x, &x));
        ASSERT_OK(weft_batcher_tensor(batcher, f->y, &y));
        ck_assert_ptr_null(weft_batcher_new(0, NULL)); /* whose message must not stay */
        ASSERT_FAILS(weft_batcher_tensor(batcher, f->y, NULL), WEFT_ERROR_ARGUMENT, "view to set");
        ASSERT_OK(weft_batcher_current(batcher, &batch));
        ck_assert_int_eq(y.shape.dims[0], batch.rows);
        for (int64_t i = 0; i < batch.rows; i++) {
            ck_assert_double_eq(test_at(y, i), (double)batch.indices[i]);
            ck_assert_double_eq(test_at(x, 4 * i + 3), 100.75 + test_at(y, i));
            digits[strlen(digits)] = (char)('0' + test_at(y, i));
        }
    }
    return digits;
}

static char *no_digits(void) {
    return test_allocate(100, 1);
}

static const char *digits_of(const fixture *f, weft_batcher_options options, int first, int steps) {
    weft_batcher *batcher = batches_of(f, 4, &options);
    ASSERT_OK(weft_batcher_seek(batcher, first));
    const char *digits = take(f, batcher, steps, no_digits());
    weft_batcher_free(batcher);
    return digits;
}

TEST(the_last_batch_is_smaller_or_dropped) {
    const fixture f = set_up();
    weft_batcher_options options = WEFT_BATCHER_DEFAULTS;
    options.shuffle = 0;
    ck_assert_str_eq(digits_of(&f, options, 0, 4), "01234567890123");
    options.drop_last = 1;
    ck_assert_str_eq(digits_of(&f, options, 0, 3), "012345670123");
    weft_graph_free(f.graph);
}

TEST(each_epoch_and_seed_has_its_own_order_and_a_run_can_resume) {
    const fixture f = set_up();
    weft_batcher_options options = WEFT_BATCHER_DEFAULTS;
    const char *all = digits_of(&f, options, 0, 9);
    for (int epoch = 0; epoch < 3; epoch++)
        for (int digit = '0'; digit <= '9'; digit++)
            ck_assert_ptr_nonnull(memchr(all + ROWS * epoch, digit, ROWS));
    ck_assert_mem_ne(all, all + ROWS, ROWS);
    ck_assert_str_eq(digits_of(&f, options, 4, 5), all + ROWS + 4);
    options.seed = 1;
    ck_assert_str_ne(digits_of(&f, options, 0, 9), all);
    weft_graph_free(f.graph);
}

TEST(every_row_is_as_likely_to_come_first) {
    const fixture f = set_up();
    weft_batcher *batcher = batches_of(&f, ROWS, NULL);
    int firsts[ROWS] = {0};
    weft_batch batch = WEFT_BATCH_DEFAULTS;
    for (int epoch = 0; epoch < 5000; epoch++)
        if (!weft_batcher_next(batcher) && !weft_batcher_current(batcher, &batch))
            firsts[batch.indices[0]]++;
    ck_assert_int_eq(batch.epoch, 4999);
    for (int row = 0; row < ROWS; row++)
        ck_assert_int_lt(abs(firsts[row] - 500), 85); /* four standard deviations */
    weft_batcher_free(batcher);
    weft_graph_free(f.graph);
}

TEST(shards_together_give_the_whole_batch) {
    const fixture f = set_up();
    weft_batcher_options options = WEFT_BATCHER_DEFAULTS;
    const char *whole = digits_of(&f, options, 0, 6);
    weft_batcher *shards[3];
    options.shards = 3;
    for (options.shard = 0; options.shard < 3; options.shard++)
        shards[options.shard] = batches_of(&f, 4, &options);
    char *together = no_digits();
    for (int turn = 0; turn < 3 * 6; turn++)
        take(&f, shards[turn % 3], 1, together);
    ck_assert_str_eq(together, whole);
    for (int shard = 0; shard < 3; shard++)
        weft_batcher_free(shards[shard]);
    weft_graph_free(f.graph);
}

TEST(strided_data_is_scaled_converted_and_fed) {
    weft_graph *graph = weft_graph_new();
    weft_value *x = weft_input(graph, "x", WEFT_BF16, WEFT_SHAPE(WEFT_ANY, WEFT_ANY));
    weft_tensor columns = TENSOR_OF(WEFT_F64, WEFT_SHAPE(2, 3), 1, 2, 3, 4, 5, 6);
    columns.shape.dims[1] = 2;
    columns.strides[1] = 2;
    weft_batcher_options options = WEFT_BATCHER_DEFAULTS;
    options.shuffle = 0;
    weft_batcher *batcher = weft_batcher_new(128, &options);
    ASSERT_OK(weft_batcher_add_scaled(batcher, x, columns, 2, -1));
    ck_assert_int_eq(weft_batcher_steps_per_epoch(batcher), 1);
    weft_executor *executor = test_executor(graph, NULL);
    weft_plan *plan = weft_compile(executor, WEFT_INFER, WEFT_VALUES(x), NULL);
    ASSERT_FAILS(weft_batcher_feed(batcher, plan), WEFT_ERROR_STATE, "no batch yet");
    ASSERT_OK(weft_batcher_next(batcher));
    ASSERT_OK(weft_batcher_feed(batcher, plan));
    ASSERT_OK(weft_run(plan));
    ASSERT_SAME_BITS(test_fetch(plan, x), TENSOR_OF(WEFT_BF16, WEFT_SHAPE(2, 2), 1, 5, 7, 11));
    weft_batcher_free(batcher);
    weft_executor_free(executor);
    weft_graph_free(graph);
}

/* The status of the first batch, with the labels added last and unchecked. */
static weft_status with_labels(const fixture *f, weft_tensor labels, double scale) {
    weft_batcher *batcher = weft_batcher_new(4, NULL);
    ASSERT_OK(weft_batcher_add(batcher, f->x, f->pixels));
    weft_batcher_add_scaled(batcher, f->y, labels, scale, 0);
    const weft_status status = weft_batcher_next(batcher);
    weft_batcher_free(batcher);
    return status;
}

TEST(data_that_does_not_fit_is_refused) {
    const fixture f = set_up();
    ASSERT_OK(with_labels(&f, TENSOR_OF(WEFT_F32, WEFT_SHAPE(ROWS, 1), 1, 2), 1));
    ASSERT_FAILS(with_labels(&f, TENSOR_OF(WEFT_F32, WEFT_SHAPE(ROWS), 1, 2.5), 1), WEFT_ERROR_DATA,
                 "\"y\": row 1 has 2.5");
    ASSERT_FAILS(with_labels(&f, test_zeros(WEFT_U8, WEFT_SHAPE(9)), 1), WEFT_ERROR_SHAPE,
                 "9 rows");
    ASSERT_FAILS(with_labels(&f, f.pixels, 1), WEFT_ERROR_SHAPE, "[10, 2, 2] cannot supply");
    ASSERT_FAILS(with_labels(&f, f.labels, 2), WEFT_ERROR_DTYPE, "cannot be scaled");
    ASSERT_FAILS(with_labels(&f, weft_array_tensor(weft_read_idx(test_path("absent"), NULL)), 1),
                 WEFT_ERROR_ARGUMENT, "absent: cannot open");
    ck_assert_ptr_null(weft_batcher_new(0, NULL));
    ASSERT_MESSAGE("batch size of 0");
    weft_graph_free(f.graph);
}

static weft_status gather_one(const weft_allocator *allocator, void *argument) {
    const fixture *f = argument;
    weft_batcher_options options = WEFT_BATCHER_DEFAULTS;
    options.allocator = allocator;
    weft_batcher *batcher = weft_batcher_new(4, &options);
    weft_batcher_add(batcher, f->x, f->pixels);
    weft_batcher_add(batcher, f->y, f->labels);
    const weft_status status = weft_batcher_next(batcher);
    weft_batcher_free(batcher);
    return status;
}

TEST(any_allocation_may_fail) {
    fixture f = set_up();
    test_each_allocation_failing(gather_one, &f);
    weft_graph_free(f.graph);
}

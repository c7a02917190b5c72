/* Running out of memory while files are read and written, and data is batched, tokenized and
 * logged. Each call is retried, and gives what it would have. */
#include <zlib.h>

#include "support/small_model.h"
#include "support/sweep.h"

static void observe_tensor(weft_tensor tensor) {
    test_observe(tensor.data,
                 (size_t)weft_shape_count(tensor.shape) * weft_dtype_size(tensor.dtype));
}

static void observe_file(const char *path) {
    size_t size;
    const char *bytes = test_read_file(path, &size);
    test_observe(bytes, size);
}

static const char *gzipped(const char *name, const void *bytes, unsigned size) {
    const char *path = test_path(name);
    gzFile file = gzopen(path, "wb");
    ck_assert(gzwrite(file, bytes, size) == (int)size && gzclose(file) == Z_OK);
    return path;
}

static weft_status use_arrays(const weft_allocator *allocator, void *unused) {
    (void)unused;
    const weft_array_options options = {sizeof options, allocator};
    const char idx[] = "\0\0\x08\2\0\0\0\2\0\0\0\3\1\2\3\4\5\6";
    const char *idx_path = gzipped("idx", idx, sizeof idx - 1), *npy_path = test_path("npy");
    weft_array *first, *second;
    RETRIED(made(first = weft_read_idx(idx_path, &options)));
    RETRIED(weft_write_npy(npy_path, weft_array_tensor(first)));
    RETRIED(made(second = weft_read_npy(npy_path, &options)));
    observe_tensor(weft_array_tensor(second));
    weft_array_free(first);
    weft_array_free(second);
    return WEFT_OK;
}

/* A batcher that has failed stays so, and is made again. */
static weft_status make_batcher(weft_batcher **batcher, const weft_allocator *allocator,
                                const small_model *model, weft_tensor rows) {
    weft_batcher_options options = WEFT_BATCHER_DEFAULTS;
    options.allocator = allocator;
    weft_batcher_free(*batcher);
    *batcher = weft_batcher_new(7, &options);
    return *batcher ? weft_batcher_add_scaled(*batcher, model->x, rows, 0.5, 1)
                    : weft_last_status();
}

/* It has so many rows that qsort() would like memory for them. */
static weft_status batch_a_table(const weft_allocator *allocator, void *model) {
    char text[4096] = "size,weight,colour\n";
    for (int row = 0; row < 200; row++)
        strncat(text, row % 3 ? "1.5,2,red\n" : "3,4e-1,blue\n", 16);
    const char *path = gzipped("csv", text, (unsigned)strlen(text));
    weft_csv_options options = WEFT_CSV_DEFAULTS;
    options.allocator = allocator;
    weft_table *table;
    RETRIED(made(table = weft_read_csv(path, &options)));
    observe_tensor(weft_table_tensor(table));
    weft_batcher *batcher = NULL;
    weft_tensor batch;
    RETRIED(make_batcher(&batcher, allocator, model, weft_table_tensor(table)));
    RETRIED(weft_batcher_next(batcher));
    RETRIED(weft_batcher_tensor(batcher, ((small_model *)model)->x, &batch));
    observe_tensor(batch);
    weft_batcher_free(batcher);
    weft_table_free(table);
    return WEFT_OK;
}

static weft_status log_metrics(const weft_allocator *allocator, void *unused) {
    (void)unused;
    const weft_metrics_options options = {sizeof options, allocator};
    const char *path = test_path("metrics");
    weft_metrics *metrics;
    RETRIED(made(metrics = weft_metrics_new(&options)));
    for (int step = 0; step < 20; step++)
        RETRIED(
            weft_metrics_add(metrics, step % 2 ? "loss/train" : "rate", step, 1.0 / (step + 1)));
    RETRIED(weft_metrics_write_csv(metrics, path));
    observe_file(path);
    RETRIED(weft_metrics_write_svg(metrics, path));
    observe_file(path);
    weft_metrics_free(metrics);
    return WEFT_OK;
}

static weft_status tokenize(const weft_allocator *allocator, void *unused) {
    (void)unused;
    const char json[] = "{\"pre_tokenizer\":{\"type\":\"ByteLevel\"},\"added_tokens\":[{\"id\":3,"
                        "\"content\":\"<a special token>\",\"special\":true}],\"model\":{\"type\":"
                        "\"BPE\",\"vocab\":{\"a\":0,\"b\":1,\"ab\":2},\"merges\":[\"a b\"]}}";
    const char text[] = "baab<a special token>ab",
               *path = test_write_file("json", json, strlen(json));
    weft_tokenizer_options options = WEFT_TOKENIZER_DEFAULTS;
    options.allocator = allocator;
    weft_tokenizer *tokenizer;
    int64_t tokens[8] = {0};
    RETRIED(made(tokenizer = weft_tokenizer_open(path, &options)));
    RETRIED(weft_tokenize(tokenizer, text, strlen(text), tokens, 8) < 0 ? weft_last_status()
                                                                        : WEFT_OK);
    test_observe(tokens, sizeof tokens);
    weft_tokenizer_free(tokenizer);
    return WEFT_OK;
}

static weft_status use_a_tensor_file(const weft_allocator *allocator, void *unused) {
    (void)unused;
    float elements[] = {1, 2, 3};
    const weft_named_tensor named = {"fourteen_chars", WEFT_TENSOR(elements, 3)};
    const char *path = test_path("tensors");
    RETRIED(weft_write_tensors(path, &named, 1, NULL));
    observe_file(path);
    const weft_tensor_file_options options = {sizeof options, allocator};
    weft_tensor_file *file;
    double wide[3];
    RETRIED(made(file = weft_tensor_file_open(path, &options)));
    RETRIED(weft_tensor_file_read(file, named.name, WEFT_TENSOR(wide, 3)));
    test_observe(wide, sizeof wide);
    weft_tensor_file_free(file);
    return WEFT_OK;
}

REPEATED_TEST(any_allocation_may_fail, 5) {
    test_scenario *const scenarios[] = {use_arrays, batch_a_table, log_metrics, tokenize,
                                        use_a_tensor_file};
    const unsigned points = TEST_ALLOCATOR | TEST_JANSSON | TEST_PIECE | TEST_MALLOC;
    small_model model = small_model_new(NULL);
    ck_assert_int_gt(test_sweep(points, scenarios[_i], &model), 2);
    ck_assert_int_gt(test_sweep(points | TEST_LASTING, scenarios[_i], &model), 2);
    weft_graph_free(model.graph);
}

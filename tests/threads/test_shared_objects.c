/* What the other headers promise of threads. */
#include <stdio.h>

#include "threads/together.h"

enum { ROUNDS = 20, ELEMENTS = 5000 };

static weft_status tokenize(void *tokenizer, int index) {
    for (int round = 0; round < 10 * ROUNDS; round++) {
        const char *text = index % 2 ? "abab" : "baab";
        int64_t tokens[4];
        char decoded[8];
        const int64_t count = weft_tokenize(tokenizer, text, 4, tokens, 4);
        REQUIRE(count == (index % 2 ? 2 : 3));
        REQUIRE(weft_detokenize(tokenizer, tokens, (size_t)count, decoded, sizeof decoded) == 4);
        REQUIRE(strcmp(decoded, text) == 0);
    }
    return WEFT_OK;
}

TEST(threads_share_a_tokenizer) {
    const char json[] = "{\"pre_tokenizer\":{\"type\":\"ByteLevel\"},\"model\":{\"type\":\"BPE\","
                        "\"vocab\":{\"a\":0,\"b\":1,\"ab\":2},\"merges\":[\"a b\"]}}";
    weft_tokenizer *tokenizer = weft_tokenizer_open_from_memory(json, strlen(json), NULL);
    ASSERT_BUILT(tokenizer);
    run_together(tokenize, tokenizer);
    weft_tokenizer_free(tokenizer);
}

/* Two tensors whose elements are all `number`. */
static weft_status write_filled(const char *path, float number) {
    weft_tensor filled = WEFT_TENSOR(&number, ELEMENTS);
    filled.strides[0] = 0;
    const weft_named_tensor tensors[] = {{"a", filled}, {"b", filled}};
    return weft_write_tensors(path, tensors, 2, NULL);
}

static weft_status read_filled(const weft_tensor_file *file, double *number) {
    double a[ELEMENTS];
    float b[ELEMENTS];
    WF_TRY(weft_tensor_file_read(file, "a", WEFT_TENSOR(a, ELEMENTS)));
    WF_TRY(weft_tensor_file_read(file, "b", WEFT_TENSOR(b, ELEMENTS)));
    for (int i = 0; i < ELEMENTS; i++)
        REQUIRE(a[i] == a[0] && b[i] == a[0]);
    *number = a[0];
    return WEFT_OK;
}

static weft_status read_the_shared_file(void *file, int index) {
    char missing[16];
    (void)snprintf(missing, sizeof missing, "of_thread_%d", index);
    for (int round = 0; round < ROUNDS; round++) {
        double number;
        weft_tensor layout;
        REQUIRE(weft_tensor_file_describe(file, missing, &layout) != WEFT_OK);
        WF_TRY(read_filled(file, &number));
        REQUIRE(number == 7 && weft_tensor_file_metadata(file, "format"));
        REQUIRE(strstr(weft_last_error(), missing));
    }
    return WEFT_OK;
}

TEST(threads_share_a_tensor_file_and_each_has_its_own_last_error) {
    ASSERT_OK(write_filled(test_path("file"), 7));
    weft_tensor_file *file = weft_tensor_file_open(test_path("file"), NULL);
    run_together(read_the_shared_file, file);
    weft_tensor_file_free(file);
}

static weft_status save_and_read_back(void *path, int index) {
    for (int round = 0; round < ROUNDS / 2; round++) {
        WF_TRY(write_filled(path, (float)index));
        weft_tensor_file *file = weft_tensor_file_open(path, NULL);
        double number;
        const weft_status status = read_filled(file, &number);
        weft_tensor_file_free(file);
        WF_TRY(status);
        REQUIRE(number >= 0 && number < THREADS);
    }
    return WEFT_OK;
}

TEST(saves_to_one_path_all_succeed_and_a_reader_sees_one_of_them_whole) {
    run_together(save_and_read_back, (void *)test_path("file"));
    ck_assert_int_eq(test_file_count(), 1);
}

static weft_status build_and_read_data(void *shared, int index) {
    (void)shared;
    const char csv[] = "a,b\n1.5,x\n2.5,y\n";
    weft_table *table = weft_read_csv_from_memory(csv, strlen(csv), NULL);
    REQUIRE(weft_table_category_count(table, 1) == 2);
    weft_table_free(table);
    weft_graph *g = weft_graph_new();
    weft_value *x = weft_input(g, "x", WEFT_F32, WEFT_SHAPE(2, 3, 8));
    weft_value *y = weft_nn_transformer_block(g, "block", x, 2, 8 + index, NULL);
    REQUIRE(weft_adamw(g, weft_mean(g, y, NULL), NULL));
    weft_graph_free(g);
    return WEFT_OK;
}

TEST(calls_on_different_objects_share_nothing) {
    run_together(build_and_read_data, NULL);
}

static weft_value *squash(weft_graph *graph, weft_values inputs, void *user_data) {
    (void)user_data;
    return weft_tanh(graph, inputs.items[0]);
}

static weft_status check_gradients(void *tensor, int index) {
    (void)index;
    return weft_check_gradients(squash, NULL, tensor, 1, NULL);
}

TEST(threads_check_gradients_at_once) {
    weft_tensor tensor = test_random(WEFT_F64, WEFT_SHAPE(8), -1, 1, 1);
    run_together(check_gradients, &tensor);
}

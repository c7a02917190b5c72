/* Each limit of the readers: what is at it is read, and what is past it is refused by name before
 * much is allocated. Some files within them are shaped to show up quadratic time. */
#include <stdio.h>
#include <unistd.h>
#include <zlib.h>

#include "formats/safetensors.h"
#include "support/fixtures.h"

typedef struct text {
    char *bytes;
    size_t size, capacity;
} text;

static text text_new(size_t capacity) {
    return (text){test_allocate(capacity, 1), 0, capacity};
}

static void repeat(text *t, const char *part, size_t times) {
    const size_t length = strlen(part), total = length * times;
    ck_assert_uint_lt(t->size + total, t->capacity);
    char *start = t->bytes + t->size;
    for (size_t i = 0; i < length && times > 0; i++)
        start[i] = part[i];
    for (size_t done = length; done < total; done *= 2)
        memcpy(start + done, start, done < total - done ? done : total - done);
    t->size += total;
}

/* Extends the file with zeros that take no space on the disk. */
static const char *sparse_file(const char *name, const void *start, size_t count, off_t size) {
    const char *path = test_write_file(name, start, count);
    ck_assert_int_eq(truncate(path, size), 0);
    return path;
}

static void assert_refused(const void *result, const test_allocator *counter, size_t most_bytes,
                           const char *message) {
    ck_assert_ptr_null(result);
    ASSERT_FAILS(weft_last_status(), WEFT_ERROR_UNSUPPORTED, message);
    ck_assert_uint_le(counter->largest, most_bytes);
    ck_assert_int_eq(counter->live, 0);
}

/* ---- safetensors ---- */

static text header_new(size_t capacity) {
    text header = text_new(capacity);
    header.size = sizeof(uint64_t);
    return header;
}

static weft_tensor_file *open_header(text header, const test_allocator *counter) {
    const uint64_t length = header.size - sizeof length;
    memcpy(header.bytes, &length, sizeof length);
    return weft_tensor_file_open_from_memory(header.bytes, header.size,
                                             WF_FILE_OPTIONS(&counter->allocator));
}

TEST(header_bytes) {
    const uint64_t length = 100000001;
    test_allocator *counter = test_allocator_new();
    const char *path = sparse_file("f", &length, sizeof length, 200000000);
    assert_refused(weft_tensor_file_open(path, WF_FILE_OPTIONS(&counter->allocator)), counter, 4096,
                   "100000001 bytes; the limit is 100000000");
    ASSERT_OK(wf_check_json_size(length - 1));
}

TEST(json_values_are_counted_outside_strings) {
    static const char json[] = "{\"a,[\\\"\": [1, {}, [ ], [2, \"\\\\\"]], \"b\": {\"c\": 3}}";
    ck_assert_uint_eq(wf_count_json_values(json, strlen(json), 1), 2);
    ck_assert_uint_eq(wf_count_json_values(json, strlen(json), SIZE_MAX), 9);
}

TEST(json_values) {
    text header = header_new(17000000);
    repeat(&header, "[[", 1);
    repeat(&header, "0,", 7999998);
    repeat(&header, "0]]", 1);
    ASSERT_OK(wf_check_json_limits(header.bytes + 8, header.size - 8));
    header.size--;
    repeat(&header, ",0]", 1);
    test_allocator *counter = test_allocator_new();
    assert_refused(open_header(header, counter), counter, header.size + 64,
                   "8000001 values; the limit is 8000000");
}

REPEATED_TEST(json_depth, 2) {
    text header = header_new(1024);
    repeat(&header, "{\"__metadata__\":", 1);
    repeat(&header, "[", 127 + (size_t)_i);
    repeat(&header, "]", 127 + (size_t)_i);
    repeat(&header, "}", 1);
    test_allocator *counter = test_allocator_new();
    weft_tensor_file *file = open_header(header, counter);
    if (_i)
        assert_refused(file, counter, 4096, "more than 128 deep");
    else
        ASSERT_BUILT(file);
    weft_tensor_file_free(file);
}

TEST(tensor_count) {
    text header = header_new(4000000);
    repeat(&header, "{", 1);
    repeat(&header, "\"a\":0,", 500001);
    repeat(&header, "\"__metadata__\":{}}", 1);
    test_allocator *counter = test_allocator_new();
    assert_refused(open_header(header, counter), counter, header.size + 64, "limit of 500000");
    ASSERT_OK(wf_check_tensor_count(500000));

    wf_sink sink;
    wf_sink_to_memory(&sink, NULL, 0);
    const wf_tensors_to_write contents = {.count = 500001, .metadata = json_object()};
    ASSERT_FAILS(wf_write_safetensors(&sink, &contents), WEFT_ERROR_UNSUPPORTED, "limit of 500000");
    json_decref(contents.metadata);
}

REPEATED_TEST(tensor_rank, 2) {
    text header = header_new(1024);
    repeat(&header, "{\"a\":{\"dtype\":\"U8\",\"data_offsets\":[0,0],\"shape\":[0", 1);
    repeat(&header, ",1", 7 + (size_t)_i);
    repeat(&header, "]}}", 1);
    weft_tensor_file *file = open_header(header, test_allocator_new());
    weft_tensor layout;
    if (_i)
        ASSERT_FAILS(weft_tensor_file_describe(file, "a", &layout), WEFT_ERROR_UNSUPPORTED,
                     "a has rank 9; the limit is 8");
    else
        ASSERT_OK(weft_tensor_file_describe(file, "a", &layout));
    weft_tensor_file_free(file);
}

TEST(offsets_near_the_end_of_the_integers) {
    text header = header_new(1024);
    repeat(&header,
           "{\"a\":{\"dtype\":\"I16\",\"shape\":[1],\"data_offsets\":[0,9223372036854775807]}}", 1);
    ck_assert_ptr_null(open_header(header, test_allocator_new()));
    ASSERT_FAILS(weft_last_status(), WEFT_ERROR_FORMAT, "truncated");
}

REPEATED_TEST(one_tensor_cannot_be_loaded_as_many_statistics, 2) {
    text file = header_new(1024);
    repeat(&file,
           "{\"a\":{\"dtype\":\"U8\",\"shape\":[0],\"data_offsets\":[0,0]},"
           "\"__metadata__\":{\"tied\":\"a\",\"weft.statistics\":\"[\\\"a\\\",\\\"",
           1);
    repeat(&file, _i ? "a" : "tied", 1);
    repeat(&file, "\\\"]\"}}", 1);
    memcpy(file.bytes, &(uint64_t){file.size - sizeof(uint64_t)}, sizeof(uint64_t));
    weft_graph *g = weft_graph_new();
    weft_executor *executor = test_executor(g, NULL);
    ASSERT_FAILS(weft_load_from_memory(executor, file.bytes, file.size, NULL), WEFT_ERROR_FORMAT,
                 "lists the tensor a twice");
    weft_executor_free(executor);
    weft_graph_free(g);
}

/* ---- .npy, IDX and gzip ---- */

REPEATED_TEST(npy_header_bytes, 2) {
    const uint16_t length = (uint16_t)(10000 + _i);
    char file[10 + 10001 + 2] = "\x93NUMPY\1";
    memcpy(file + 8, &length, sizeof length);
    (void)snprintf(file + 10, sizeof file - 10, "%-*s\7", length,
                   "{'descr': '|u1', 'fortran_order': False, 'shape': ()}");
    test_allocator *counter = test_allocator_new();
    const weft_array_options options = {sizeof options, &counter->allocator};
    weft_array *array = weft_read_npy_from_memory(file, 10U + length + 1, &options);
    if (_i)
        assert_refused(array, counter, 0, "10001 bytes; the limit is 10000");
    else
        ASSERT_ELEMENTS(weft_array_tensor(array), 0, 7);
    weft_array_free(array);
}

static void add_gzip_member(text *to, const void *bytes, size_t size) {
    z_stream zlib = {.next_in = (unsigned char *)bytes,
                     .avail_in = (unsigned)size,
                     .next_out = (unsigned char *)to->bytes + to->size,
                     .avail_out = (unsigned)(to->capacity - to->size)};
    ck_assert_int_eq(deflateInit2(&zlib, 6, Z_DEFLATED, 16 + MAX_WBITS, 8, 0), Z_OK);
    ck_assert_int_eq(deflate(&zlib, Z_FINISH), Z_STREAM_END);
    to->size += zlib.total_out;
    deflateEnd(&zlib);
}

/* An IDX header that claims 257 MiB, and as many zeros, in under 300 KB. */
static text gzip_bomb(void) {
    text bomb = text_new(300000), mebibyte = text_new(2000);
    add_gzip_member(&bomb, "\0\0\x08\1\x10\x10\0\0", 8);
    add_gzip_member(&mebibyte, test_allocate(1 << 20, 1), 1 << 20);
    ck_assert_uint_le(bomb.size + 257 * mebibyte.size, bomb.capacity);
    for (int i = 0; i < 257; i++, bomb.size += mebibyte.size)
        memcpy(bomb.bytes + bomb.size, mebibyte.bytes, mebibyte.size);
    return bomb;
}

TEST(gzip_expansion) {
    const text bomb = gzip_bomb();
    test_allocator *counter = test_allocator_new();
    weft_csv_options csv = WEFT_CSV_DEFAULTS;
    csv.allocator = &counter->allocator;
    assert_refused(weft_read_csv_from_memory(bomb.bytes, bomb.size, &csv), counter, 65536,
                   "limit of 256 MiB or 100 times");

    const uint32_t recorded = 8 + (257 << 20); /* as if it were one member, which is believed */
    memcpy(bomb.bytes + bomb.size - sizeof recorded, &recorded, sizeof recorded);
    const weft_array_options idx = {sizeof idx, &counter->allocator};
    assert_refused(weft_read_idx_from_memory(bomb.bytes, bomb.size, &idx), counter, 65536,
                   "limit of 256 MiB or 100 times");
}

/* ---- CSV ---- */

TEST(csv_columns) {
    text csv = text_new(1000010);
    repeat(&csv, "7", 1);
    repeat(&csv, ",", 999999);
    weft_table *table = weft_read_csv_from_memory(csv.bytes, csv.size, NULL);
    ASSERT_SAME_BITS(weft_table_tensor(table), TENSOR_OF(WEFT_F64, WEFT_SHAPE(1, 1), 7));
    weft_table_free(table);
    repeat(&csv, ",", 1);
    ck_assert_ptr_null(weft_read_csv_from_memory(csv.bytes, csv.size, NULL));
    ASSERT_FAILS(weft_last_status(), WEFT_ERROR_UNSUPPORTED,
                 "more columns than the limit of 1000000");
}

TEST(csv_with_wide_rows_and_then_many_short_ones) {
    text csv = text_new(4000000);
    for (int row = 0; row < 33; row++) {
        repeat(&csv, "1", 1);
        repeat(&csv, ",", 50000);
        repeat(&csv, "\n", 1);
    }
    repeat(&csv, "1\n", 200000);
    weft_table *table = weft_read_csv_from_memory(csv.bytes, csv.size, NULL);
    ASSERT_SAME_BITS(weft_table_tensor(table), TENSOR_OF(WEFT_F64, WEFT_SHAPE(200033, 1), 1));
    weft_table_free(table);
}

/* ---- Tokenizers ---- */

static text tokenizer_start(size_t capacity) {
    text json = text_new(capacity);
    repeat(&json,
           "{\"pre_tokenizer\":{\"type\":\"ByteLevel\"},"
           "\"model\":{\"vocab\":{\"a\":0,\"aa\":1},\"merges\":[\"a a\"]},\"added_tokens\":[",
           1);
    return json;
}

TEST(tokenizer_bytes_and_merges) {
    test_allocator *counter = test_allocator_new();
    weft_tokenizer_options options = WEFT_TOKENIZER_DEFAULTS;
    options.allocator = &counter->allocator;
    assert_refused(weft_tokenizer_open(sparse_file("f", "{", 1, 100000001), &options), counter,
                   4096, "100000001 bytes; the limit is 100000000");

    text merges = text_new(16000003);
    repeat(&merges, "a\n", 8000001);
    test_write_file("old/vocab.json", "{\"a\":0}", 7);
    test_write_file("old/merges.txt", merges.bytes, merges.size);
    assert_refused(weft_tokenizer_open(test_path("old"), &options), counter, merges.size + 4096,
                   "more merges than the limit of 8000000");
}

REPEATED_TEST(added_token_bytes, 2) {
    text json = tokenizer_start(2048);
    repeat(&json, "{\"id\":2,\"content\":\"", 1);
    repeat(&json, "b", 1024 + (size_t)_i);
    repeat(&json, "\"}]}", 1);
    weft_tokenizer *tokenizer = weft_tokenizer_open_from_memory(json.bytes, json.size, NULL);
    if (_i)
        ASSERT_FAILS(weft_last_status(), WEFT_ERROR_UNSUPPORTED, "1025 bytes; the limit is 1024");
    ck_assert_int_eq(weft_tokenizer_vocabulary_size(tokenizer), _i ? -1 : 3);
    weft_tokenizer_free(tokenizer);
}

TEST(a_long_word_among_many_added_tokens) {
    text json = tokenizer_start(2000000), word = text_new(300000);
    for (int id = 2; id < 50000; id++)
        json.size +=
            (size_t)snprintf(json.bytes + json.size, json.capacity - json.size,
                             "%s{\"id\":%d,\"content\":\"a%d\"}", id > 2 ? "," : "", id, id);
    repeat(&json, "]}", 1);
    repeat(&word, "a", 200001);
    repeat(&word, "4321", 1);
    weft_tokenizer *tokenizer = weft_tokenizer_open_from_memory(json.bytes, json.size, NULL);
    int64_t *tokens = test_allocate(100001, sizeof *tokens);
    ck_assert_int_eq(weft_tokenize(tokenizer, word.bytes, word.size, tokens, 100001), 100001);
    ck_assert(tokens[99999] == 1 && tokens[100000] == 4321);
    weft_tokenizer_free(tokenizer);
}

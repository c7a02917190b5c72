/* safetensors and .npy files as other programs write them, and Weft never does. */
#include <stdio.h>

#include "support/fixtures.h"

/* The length takes `length_bytes`. Nothing is padded, so the data lies wherever the header ends. */
static const char *write_file(const char *magic, size_t magic_size, size_t length_bytes,
                              const char *header, const char *data, size_t data_size) {
    const uint64_t length = strlen(header);
    char bytes[2048], *end = mempcpy(bytes, magic, magic_size);
    end = mempcpy(mempcpy(mempcpy(end, &length, length_bytes), header, length), data, data_size);
    return test_write_file("f", bytes, (size_t)(end - bytes));
}

/* The header grows by `spaces`, which puts the data at each alignment. */
static const char *write_state_dict(int spaces) {
    static const char data[] = "\x81"                /* quantized */
                               "\0\x3c\0\xc0"        /* half: 1, -2 */
                               "\0\0\0\0\0\0\4\x40"  /* double: 2.5 */
                               "\x40\x40"            /* brain: 3 */
                               "\7\0\0\0\0\0\0\0"    /* count: 7 */
                               "\x11\x22\x33\x44\1"; /* packed, deep */
    char header[1024];
    (void)snprintf(
        header, sizeof header,
        "{\"count\": {\"dtype\": \"I64\", \"shape\": [], \"data_offsets\": [15, 23]},\n"
        "\"half\":{\"data_offsets\":[1,5],\"shape\":[2],\"dtype\":\"F16\",\"x\":{\"y\":[0.5]}},"
        "\"double\":{\"dtype\":\"F64\",\"shape\":[],\"data_offsets\":[5,13]},"
        "\"br\\u00e4in\":{\"dtype\":\"BF16\",\"shape\":[1,1],\"data_offsets\":[13,15]},"
        "\"empty\":{\"dtype\":\"F16\",\"shape\":[0,3],\"data_offsets\":[5,5]},"
        "\"quantized\":{\"dtype\":\"I8\",\"shape\":[1],\"data_offsets\":[0,1]},"
        "\"packed\":{\"dtype\":\"F4\",\"shape\":[8],\"data_offsets\":[23,27]},"
        "\"deep\":{\"dtype\":\"U8\",\"shape\":[1,1,1,1,1,1,1,1,1],\"data_offsets\":[27,28]},"
        "\"__metadata__\":%s}%*s",
        spaces % 2 ? "null" : "{\"format\":\"np\",\"epoch\":3}", spaces / 2, "");
    return write_file("", 0, 8, header, data, sizeof data - 1);
}

REPEATED_TEST(a_state_dict_loads_beside_what_weft_lacks, 16) {
    weft_graph *g = weft_graph_new();
    const weft_initializer zeros = weft_init_fill(0);
    weft_value *half = weft_parameter(g, "half", WEFT_F32, WEFT_SHAPE(2), zeros);
    weft_value *scalar = weft_parameter(g, "double", WEFT_F32, WEFT_SCALAR_SHAPE, zeros);
    weft_value *brain = weft_parameter(g, "bräin", WEFT_F16, WEFT_SHAPE(1, 1), zeros);
    weft_value *count = weft_variable(g, "count", WEFT_BUFFER, WEFT_I64, WEFT_SCALAR_SHAPE, zeros);
    weft_parameter(g, "empty", WEFT_F32, WEFT_SHAPE(0, 3), zeros);
    weft_executor *executor = test_executor(g, NULL);
    const char *path = write_state_dict(_i);
    size_t size;
    const char *bytes = test_read_file(path, &size);
    ASSERT_OK(weft_load(executor, path, NULL));
    ASSERT_OK(weft_load_from_memory(executor, bytes, size, NULL));
    ASSERT_ELEMENTS(test_variable(executor, half), 0, 1, -2);
    ASSERT_ELEMENTS(test_variable(executor, scalar), 0, 2.5);
    ASSERT_ELEMENTS(test_variable(executor, brain), 0, 3);
    ASSERT_ELEMENTS(test_variable(executor, count), 0, 7);

    weft_parameter(g, "quantized", WEFT_F32, WEFT_SHAPE(1), zeros);
    ASSERT_FAILS(weft_load(executor, path, NULL), WEFT_ERROR_FORMAT,
                 "quantized (I8 [1] in the file, F32 [1] in the graph)");
    weft_executor_free(executor);
    weft_graph_free(g);
}

TEST(a_norms_count_of_batches_may_be_missing_or_a_float) {
    weft_graph *g = weft_graph_new();
    const weft_initializer fives = weft_init_fill(5);
    weft_value *mean =
        weft_variable(g, "n.running_mean", WEFT_BUFFER, WEFT_F32, WEFT_SHAPE(1), fives);
    weft_value *count =
        weft_variable(g, "n.num_batches_tracked", WEFT_BUFFER, WEFT_I64, WEFT_SCALAR_SHAPE, fives);
    weft_executor *executor = test_executor(g, NULL);
    const weft_named_tensor tensors[] = {
        {"n.running_mean", TENSOR_OF(WEFT_F32, WEFT_SHAPE(1), 2)},
        {"n.num_batches_tracked", TENSOR_OF(WEFT_F16, WEFT_SHAPE(1), 9)}};
    for (size_t stored = 1; stored <= 2; stored++) {
        ASSERT_OK(weft_write_tensors(test_path("f"), tensors, stored, NULL));
        ASSERT_OK(weft_load(executor, test_path("f"), NULL));
        ASSERT_ELEMENTS(test_variable(executor, mean), 0, 2);
        ASSERT_ELEMENTS(test_variable(executor, count), 0, stored == 1 ? 5 : 9);
    }
    ASSERT_OK(weft_write_tensors(test_path("f"), tensors + 1, 1, NULL));
    ASSERT_FAILS(weft_load(executor, test_path("f"), NULL), WEFT_ERROR_FORMAT,
                 "1 missing: n.running_mean");
    weft_executor_free(executor);
    weft_graph_free(g);
}

#define OTHER_KIND(bytes, kind)                                                                    \
    { bytes, sizeof(bytes) - 1, kind }

static const struct {
    const char *bytes;
    size_t size;
    const char *kind;
} other_kinds[] = {
    OTHER_KIND("a,b\n1,2\n3,4\n", "it is text"),
    OTHER_KIND("\x89PNG\r\n\x1a\n\0\0\0\r", "it is a PNG image"),
    OTHER_KIND("PK\3\4\x14\0\0\0\0\0", ".npz"),
    OTHER_KIND("\x80\2\x8a\nl\xfc\x9c\x46", "it is a Python pickle"),
    OTHER_KIND("\x08\x0a\x12\x07pytorch", "it is an ONNX model"),
    OTHER_KIND("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    OTHER_KIND("\1\2\3\4\5\6\7\x08", "it is damaged, or"),
};

REPEATED_TEST(a_file_of_another_kind_is_named, sizeof other_kinds / sizeof *other_kinds) {
    const char *path = test_write_file("f", other_kinds[_i].bytes, other_kinds[_i].size);
    ck_assert_ptr_null(weft_tensor_file_open(path, NULL));
    ASSERT_FAILS(weft_last_status(), WEFT_ERROR_FORMAT, other_kinds[_i].kind);
    ck_assert_ptr_null(weft_read_npy(path, NULL));
    ASSERT_FAILS(weft_last_status(), WEFT_ERROR_FORMAT, other_kinds[_i].kind);
    ck_assert_ptr_null(weft_read_idx(path, NULL));
    ASSERT_FAILS(weft_last_status(), WEFT_ERROR_FORMAT, other_kinds[_i].kind);
}

/* Versions 1 to 3, in each byte order and each axis order. */
REPEATED_TEST(npy_of_float64, 12) {
    const bool big_endian = _i & 1, fortran = _i & 2;
    const char version = (char)(1 + _i / 4);
    const double by_rows[] = {0.1, 2, 3, 4, 5, -1e300}, by_columns[] = {0.1, 4, 2, 5, 3, -1e300};
    uint64_t elements[6];
    memcpy(elements, fortran ? by_columns : by_rows, sizeof elements);
    for (int i = 0; big_endian && i < 6; i++)
        elements[i] = __builtin_bswap64(elements[i]);
    char magic[8] = "\x93NUMPY", header[128];
    magic[6] = version;
    (void)snprintf(header, sizeof header,
                   "{'descr': '%cf8', 'fortran_order': %s, 'shape': (2, 3), }\n",
                   big_endian ? '>' : '<', fortran ? "True" : "False");
    weft_array *array = weft_read_npy(write_file(magic, sizeof magic, version == 1 ? 2 : 4, header,
                                                 (const char *)elements, sizeof elements),
                                      NULL);
    ASSERT_SAME_BITS(weft_array_tensor(array), WEFT_TENSOR(by_rows, 2, 3));
    weft_array_free(array);
}

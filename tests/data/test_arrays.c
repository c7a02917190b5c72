/* The IDX and .npy readers, and the .npy writer. */
#include <stdio.h>
#include <zlib.h>

#include "support/fixtures.h"

typedef struct bytes {
    unsigned char data[512];
    size_t size;
} bytes;

typedef weft_array *reader(const void *bytes, size_t size, const weft_array_options *options);

static bytes joined(bytes start, const void *more, size_t size) {
    memcpy(start.data + start.size, more, size);
    start.size += size;
    return start;
}

#define BYTES(literal) joined((bytes){0}, (literal), sizeof(literal) - 1)
#define SIX_PIXELS BYTES("\0\0\x08\2\0\0\0\2\0\0\0\3\1\2\3\4\5\xff")

static bytes gzipped(bytes plain) {
    bytes packed;
    z_stream zlib = {.next_in = plain.data,
                     .avail_in = (unsigned)plain.size,
                     .next_out = packed.data,
                     .avail_out = sizeof packed.data};
    ck_assert_int_eq(deflateInit2(&zlib, 6, Z_DEFLATED, 16 + MAX_WBITS, 8, 0), Z_OK);
    ck_assert_int_eq(deflate(&zlib, Z_FINISH), Z_STREAM_END);
    packed.size = zlib.total_out;
    deflateEnd(&zlib);
    return packed;
}

static bytes npy_with_header(const char *header, bytes elements) {
    const uint16_t length = (uint16_t)strlen(header);
    const bytes start = joined(joined(BYTES("\x93NUMPY\1\0"), &length, 2), header, length);
    return joined(start, elements.data, elements.size);
}

static bytes npy(const char *type, const char *order, const char *shape, bytes elements) {
    char header[200];
    (void)snprintf(header, sizeof header, "{'descr': %s, 'fortran_order': %s, 'shape': %s, }\n",
                   type, order, shape);
    return npy_with_header(header, elements);
}

static void expect(weft_array *array, weft_tensor expected) {
    ASSERT_BUILT(array);
    ASSERT_SAME_BITS(weft_array_tensor(array), expected);
    weft_array_free(array);
}

/* Whatever the file claims, nothing large may be asked for. */
static weft_status status_of(reader *read, bytes file) {
    test_allocator *counter = test_allocator_new();
    weft_array *array =
        read(file.data, file.size,
             &(weft_array_options){sizeof(weft_array_options), &counter->allocator});
    const weft_status status = array ? WEFT_OK : weft_last_status();
    weft_array_free(array);
    if (counter->live != 0 || counter->largest > 65536)
        ck_abort_msg("it leaked, or asked for %zu bytes", (size_t)counter->largest);
    return status;
}

static void expect_idx(bytes file, weft_tensor expected) {
    expect(weft_read_idx_from_memory(file.data, file.size, NULL), expected);
    expect(weft_read_idx(test_write_file("f", file.data, file.size), NULL), expected);
}

static void expect_npy(bytes file, weft_tensor expected) {
    expect(weft_read_npy_from_memory(file.data, file.size, NULL), expected);
}

TEST(a_new_array_is_zero) {
    expect(weft_array_new(WEFT_F64, WEFT_SHAPE(2, 3), NULL),
           test_zeros(WEFT_F64, WEFT_SHAPE(2, 3)));
    ck_assert_ptr_null(weft_array_new(WEFT_F32, WEFT_SHAPE(WEFT_ANY), NULL));
    ASSERT_MESSAGE("every dimension");
    ck_assert_ptr_null(weft_array_tensor(NULL).data);
}

TEST(idx_is_read_plain_gzipped_and_in_two_gzip_members) {
    const bytes plain = SIX_PIXELS;
    const weft_tensor expected = TENSOR_OF(WEFT_U8, WEFT_SHAPE(2, 3), 1, 2, 3, 4, 5, 255);
    expect_idx(plain, expected);
    expect_idx(gzipped(plain), expected);
    const bytes tail = gzipped(joined((bytes){0}, plain.data + 7, plain.size - 7));
    expect_idx(joined(gzipped(joined((bytes){0}, plain.data, 7)), tail.data, tail.size), expected);
}

TEST(idx_has_six_big_endian_types) {
    const weft_shape two = WEFT_SHAPE(2);
    expect_idx(BYTES("\0\0\x09\1\0\0\0\2\xff\x7f"), TENSOR_OF(WEFT_I32, two, -1, 127));
    expect_idx(BYTES("\0\0\x0b\1\0\0\0\2\xff\xfe\1\2"), TENSOR_OF(WEFT_I32, two, -2, 258));
    expect_idx(BYTES("\0\0\x0c\1\0\0\0\2\0\1\0\0\0\0\0\3"), TENSOR_OF(WEFT_I32, two, 65536, 3));
    expect_idx(BYTES("\0\0\x0d\0\xbf\xc0\0\0"), TENSOR_OF(WEFT_F32, WEFT_SCALAR_SHAPE, -1.5));
    expect_idx(BYTES("\0\0\x0e\0\x40\4\0\0\0\0\0\0"), TENSOR_OF(WEFT_F64, WEFT_SCALAR_SHAPE, 2.5));
}

TEST(damaged_idx_names_the_cause) {
    reader *read = weft_read_idx_from_memory;
    const bytes huge = BYTES("\0\0\x08\2\0\1\0\0\0\1\0\0\1");
    ASSERT_FAILS(status_of(read, huge), WEFT_ERROR_FORMAT, "[65536, 65536] takes 4294967296");
    ASSERT_FAILS(status_of(read, gzipped(huge)), WEFT_ERROR_FORMAT, "but there are 1");
    ASSERT_FAILS(status_of(read, BYTES("\0\0\x08\2\xff\xff\xff\xff\xff\xff\xff\xff")),
                 WEFT_ERROR_FORMAT, "too large");
    ASSERT_FAILS(status_of(read, BYTES("<html>")), WEFT_ERROR_FORMAT, "not an IDX file");
    ASSERT_FAILS(status_of(read, BYTES("\0\0\x08\x09")), WEFT_ERROR_UNSUPPORTED, "rank is 9");
    ASSERT_FAILS(status_of(read, joined(SIX_PIXELS, "x", 1)), WEFT_ERROR_FORMAT, "too long");
    bytes bad_checksum = gzipped(SIX_PIXELS);
    bad_checksum.data[bad_checksum.size - 6] ^= 1;
    ASSERT_FAILS(status_of(read, bad_checksum), WEFT_ERROR_FORMAT, "gzip data is damaged");
    ck_assert_ptr_null(weft_read_idx(test_path("absent.gz"), NULL));
    ASSERT_MESSAGE("absent.gz: cannot open");
}

TEST(npy_is_read_in_either_byte_order_and_axis_order) {
    const weft_shape two = WEFT_SHAPE(2);
    expect_npy(npy("'>f2'", "False", "(2,)", BYTES("\x3c\0\xc0\0")),
               TENSOR_OF(WEFT_F16, two, 1, -2));
    expect_npy(npy("'<i2'", "False", "(2,)", BYTES("\0\x80\1\0")),
               TENSOR_OF(WEFT_I32, two, -32768, 1));
    expect_npy(npy("'>u4'", "False", "(1L, )", BYTES("\xff\xff\xff\xfe")),
               TENSOR_OF(WEFT_I64, WEFT_SHAPE(1), 4294967294.0));
    expect_npy(npy("'|b1'", "False", "(2,)", BYTES("\7\0")), TENSOR_OF(WEFT_BOOL, two, 1, 0));
    expect_npy(npy("'|u1'", "True", "(2, 1, 3)", BYTES("\1\4\2\5\3\6")),
               TENSOR_OF(WEFT_U8, WEFT_SHAPE(2, 1, 3), 1, 2, 3, 4, 5, 6));
    expect_npy(
        npy_with_header("{\"shape\":(),\"fortran_order\":False,\"descr\":\"u1\"}", BYTES("\7")),
        TENSOR_OF(WEFT_U8, WEFT_SCALAR_SHAPE, 7));
}

TEST(damaged_npy_names_the_cause) {
    reader *read = weft_read_npy_from_memory;
    const bytes one = BYTES("\1");
    ASSERT_FAILS(status_of(read, npy("'<f4'", "False", "(1000000000,)", one)), WEFT_ERROR_FORMAT,
                 "truncated");
    ASSERT_FAILS(status_of(read, npy("'|u1'", "False", "(99999999999999999999, 2)", one)),
                 WEFT_ERROR_FORMAT, "too large");
    ASSERT_FAILS(status_of(read, npy("'|u1'", "False", "(-1,)", one)), WEFT_ERROR_FORMAT,
                 "a dimension");
    ASSERT_FAILS(status_of(read, npy("'|u1'", "False", "(1,1,1,1,1,1,1,1,1)", one)),
                 WEFT_ERROR_UNSUPPORTED, "rank");
    ASSERT_FAILS(status_of(read, npy("'|O'", "False", "()", one)), WEFT_ERROR_UNSUPPORTED, "'|O'");
    ASSERT_FAILS(status_of(read, npy("[('a', '|u1')]", "False", "()", one)), WEFT_ERROR_UNSUPPORTED,
                 "records");
    ASSERT_FAILS(status_of(read, npy_with_header("{'descr': '|u1', 'shape': ()}", one)),
                 WEFT_ERROR_FORMAT, "fortran_order");
    ASSERT_FAILS(status_of(read, BYTES("PK\3\4 and so on")), WEFT_ERROR_FORMAT, ".npz");
}

static const struct {
    reader *read;
} readers[] = {
    {weft_read_idx_from_memory}, {weft_read_idx_from_memory}, {weft_read_npy_from_memory}};

static bytes sample(int index) {
    if (index == 2)
        return npy("'>i2'", "True", "(1, 2)", BYTES("\0\1\0\2"));
    return index == 0 ? SIX_PIXELS : gzipped(SIX_PIXELS);
}

REPEATED_TEST(every_prefix_is_refused_and_no_flipped_bit_does_harm, 3) {
    const bytes good = sample(_i);
    for (size_t at = 0; at < good.size; at++) {
        bytes bad = good;
        for (int bit = 0; bit < 8; bit++) {
            bad.data[at] = good.data[at] ^ (1 << bit);
            ck_assert_int_ne(status_of(readers[_i].read, bad), WEFT_ERROR_MEMORY);
        }
        bad.size = at;
        ASSERT_FAILS(status_of(readers[_i].read, bad), WEFT_ERROR_FORMAT, "truncated");
    }
}

static weft_status read_sample(const weft_allocator *allocator, void *index) {
    const bytes file = sample(*(int *)index);
    const weft_array_options options = {sizeof options, allocator};
    weft_array *array = readers[*(int *)index].read(file.data, file.size, &options);
    const weft_status status = array ? WEFT_OK : weft_last_status();
    weft_array_free(array);
    return status;
}

REPEATED_TEST(any_allocation_may_fail, 3) {
    test_each_allocation_failing(read_sample, &_i);
}

TEST(written_npy_has_numpys_header) {
    ASSERT_OK(weft_write_npy(test_path("f"), TENSOR_OF(WEFT_U8, WEFT_SHAPE(2), 7, 9)));
    char expected[140];
    (void)snprintf(expected, sizeof expected, "%-117s\n\7\t",
                   "{'descr': '|u1', 'fortran_order': False, 'shape': (2,), }");
    const char *written = test_read_file(test_path("f"), NULL);
    ck_assert_mem_eq(written, "\x93NUMPY\1\0\x76\0", 10);
    ck_assert_str_eq(written + 10, expected);
}

REPEATED_TEST(every_dtype_and_layout_survives_a_round_trip, WEFT_BOOL) {
    const weft_dtype dtype = (weft_dtype)(_i + 1);
    weft_tensor transposed = test_random(dtype, WEFT_SHAPE(3, 2), 0, 3, 1);
    transposed.strides[0] = 1;
    transposed.strides[1] = 3;
    const weft_tensor tensors[] = {transposed, test_random(dtype, WEFT_SHAPE(70, 90), 0, 3, 2),
                                   test_zeros(dtype, WEFT_SHAPE(0, 2)),
                                   TENSOR_OF(dtype, WEFT_SCALAR_SHAPE, 1)};
    for (size_t i = 0; i < 4; i++) {
        ASSERT_OK(weft_write_npy(test_path("f"), tensors[i]));
        expect(weft_read_npy(test_path("f"), NULL), tensors[i]);
    }
}

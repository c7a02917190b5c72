/* What holds for files on every system. */
#include "io/saving.h"
#include "platform/pattern.h"
#include "support/fixtures.h"

REPEATED_TEST(a_source_reads_ranges_and_refuses_those_past_its_end, 2) {
    wf_source source;
    ASSERT_OK(_i ? wf_source_open(&source, test_write_file("f", "abcdef", 6))
                 : wf_source_from_memory(&source, "abcdef", 6));
    char text[8] = "";
    ASSERT_OK(wf_source_read(&source, 2, text, 4));
    ck_assert_str_eq(text, "cdef");
    ASSERT_OK(wf_source_read(&source, 6, NULL, 0));
    ASSERT_FAILS(wf_source_read(&source, 3, text, 4), WEFT_ERROR_FORMAT, "truncated");
    ASSERT_FAILS(wf_source_read(&source, UINT64_MAX, text, 2), WEFT_ERROR_FORMAT, "truncated");
    wf_source_close(&source);
}

TEST(only_regular_files_are_opened_or_replaced) {
    wf_source source;
    ASSERT_FAILS(wf_source_open(&source, test_path("absent")), WEFT_ERROR_IO, "No such file");
    ASSERT_FAILS(wf_source_open(&source, test_path("")), WEFT_ERROR_IO, "a folder");
    ASSERT_FAILS(wf_source_open(&source, NULL), WEFT_ERROR_ARGUMENT, "NULL");
    ASSERT_FAILS(save(test_path(""), "x", 1, WEFT_OK), WEFT_ERROR_IO, "a folder");
    ASSERT_FAILS(save(test_path("absent/f"), "x", 1, WEFT_OK), WEFT_ERROR_IO, "No such file");
    ck_assert_int_eq(test_file_count(), 0);
}

TEST(small_and_large_writes_arrive_in_order_and_only_at_the_finish) {
    const char *path = test_write_file("f", "old", 3);
    const weft_tensor bytes = test_random(WEFT_U8, WEFT_SHAPE(30000), 0, 256, 1);
    wf_sink sink;
    ASSERT_OK(wf_sink_open(&sink, path));
    size_t done = 0;
    for (size_t count = 1; done + count <= 30000; done += count, count = count * 3 % 6007)
        ASSERT_OK(wf_sink_write(&sink, (char *)bytes.data + done, count));
    ck_assert_str_eq(test_read_file(path, NULL), "old");
    ASSERT_OK(wf_sink_finish(&sink, WEFT_OK));
    size_t size;
    ck_assert_mem_eq(test_read_file(path, &size), bytes.data, done);
    ck_assert_uint_eq(size, done);
    ck_assert_int_eq(test_file_count(), 1);
}

TEST(two_files_of_one_folder_can_be_written_at_once) {
    wf_sink first, second;
    ASSERT_OK(wf_sink_open(&first, test_path("f")));
    ASSERT_OK(wf_sink_open(&second, test_path("g")));
    ASSERT_OK(wf_sink_finish(&first, wf_sink_write(&first, "one", 3)));
    ASSERT_OK(wf_sink_finish(&second, wf_sink_write(&second, "two", 3)));
    ck_assert_str_eq(test_read_file(test_path("f"), NULL), "one");
    ck_assert_str_eq(test_read_file(test_path("g"), NULL), "two");
    ck_assert_int_eq(test_file_count(), 2);
}

TEST(an_abandoned_write_leaves_the_old_file) {
    const char *path = test_write_file("f", "old", 3);
    ck_assert_int_eq(save(path, "new", 3, WEFT_ERROR_DATA), WEFT_ERROR_DATA);
    ck_assert_str_eq(test_read_file(path, NULL), "old");
    ck_assert_int_eq(test_file_count(), 1);
}

TEST(no_byte_is_taken_for_the_end_of_a_line_or_of_the_file) {
    static const char bytes[] = "a\nb\r\nc\x1a"
                                "d";
    ASSERT_OK(save(test_path("f"), bytes, sizeof bytes, WEFT_OK));
    wf_source source;
    char found[sizeof bytes];
    ASSERT_OK(wf_source_open(&source, test_path("f")));
    ck_assert_uint_eq(source.size, sizeof bytes);
    ASSERT_OK(wf_source_read(&source, 0, found, sizeof found));
    ck_assert_mem_eq(found, bytes, sizeof bytes);
    wf_source_close(&source);
}

TEST(names_fit_a_shells_patterns) {
    static const struct {
        const char *pattern, *fitting, *other;
    } cases[] = {{"", "", "a"},
                 {"fc?.weight", "fc1.weight", "fc.weight"},
                 {"*.bias", "a/b.bias.bias", "a.bias.weight"},
                 {"a*b*c**", "abxbc", "acb"},
                 {"h.[0-3x].*", "h.2.mlp", "h.4.mlp"},
                 {"[!a-c]", "d", "b"},
                 {"[]-]", "]", "a"},
                 {"[a-]", "-", "b"},
                 {"a\\*", "a*", "ab"},
                 {"a[b", "a[b", "ab"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        ck_assert_msg(wf_fits_pattern(cases[i].pattern, cases[i].fitting) &&
                          !wf_fits_pattern(cases[i].pattern, cases[i].other),
                      "%s", cases[i].pattern);
}

TEST(a_memory_sink_counts_what_does_not_fit) {
    char text[8] = "";
    wf_sink sink;
    wf_sink_to_memory(&sink, text, 5);
    wf_sink_write(&sink, "abc", 3);
    wf_sink_print(&sink, "%d", 1234);
    wf_sink_write(&sink, "z", 1);
    ASSERT_OK(wf_sink_finish(&sink, WEFT_OK));
    ck_assert_str_eq(text, "abc12");
    ck_assert_uint_eq(sink.size, 8);
}

TEST(tensors_that_no_disk_could_hold_are_refused_before_one_is_staged) {
    weft_tensor repeated = TENSOR_OF(WEFT_F64, WEFT_SHAPE(1), 3);
    repeated.shape.dims[0] = INT64_C(1) << 45;
    repeated.strides[0] = 0;
    const weft_named_tensor tensors[] = {{"a", repeated}, {"b", repeated}};
    ASSERT_FAILS(weft_write_tensors(test_path("f"), tensors, 2, NULL), WEFT_ERROR_UNSUPPORTED,
                 "over 2^48 bytes");
    ck_assert_int_eq(test_file_count(), 0);
}

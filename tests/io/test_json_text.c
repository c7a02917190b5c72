/* What Weft adds to Jansson: limits, statuses, and noticing failed allocations. */
#include <errno.h>
#include <stdio.h>

#include "io/json_text.h"
#include "support/fixtures.h"

static const char sample[] =
    "{\"fourteen_chars\": [0, -0, 123456789012345, -9223372036854775808, 1.5e-3, -0.0, 2E+2],\n"
    " \"\": {\"a\": true, \"b\": false, \"c\": null, \"d\": [], \"e\": {}},\r\n\t"
    "\"\\\"\\\\\\/\\b\\f\\n\\r\\t\": \"\\u0041\\u00e9\\u20AC\\ud83d\\ude00 "
    "\xc3\xa9\xf0\x9f\x98\x80\"} ";

static weft_status parse(const char *text, size_t size, json_t **json) {
    return wf_parse_json(text, size, JSON_REJECT_DUPLICATES, json);
}

TEST(integers_keep_all_64_bits) {
    json_t *json;
    errno = ENOMEM; /* left by some earlier call */
    ASSERT_OK(parse("9223372036854775807", 19, &json));
    ck_assert_int_eq(json_integer_value(json), INT64_MAX);
    json_decref(json);
}

TEST(a_refusal_names_its_cause) {
    static const char *const rows[][2] = {
        {"[1,\n\n2 3]", "line 3"},   {"[\"\\ud83d\"]", "invalid Unicode"},
        {"[\"\xff\"]", "byte 0xff"}, {"[9223372036854775808]", "too big"},
        {"[1e999]", "overflow"},     {"{\"a\":1,\"\\u0061\":2}", "duplicate"},
        {"{\"a\":", "end of file"},  {"{} x", "end of file expected"}};
    json_t *json;
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++)
        ASSERT_FAILS(parse(rows[i][0], strlen(rows[i][0]), &json), WEFT_ERROR_FORMAT, rows[i][1]);
    ASSERT_FAILS(parse("{}\0", 3, &json), WEFT_ERROR_FORMAT, "end of file expected");
    ASSERT_FAILS(parse("{\"\\u0000\":1}", 12, &json), WEFT_ERROR_UNSUPPORTED, "holds U+0000");
    ASSERT_FAILS(parse("\"\\u0000\"", 8, &json), WEFT_ERROR_UNSUPPORTED, "holds U+0000");
    ASSERT_FAILS(parse(memset(test_allocate(100000, 1), '[', 100000), 100000, &json),
                 WEFT_ERROR_UNSUPPORTED, "nested more than 128 deep");
}

static weft_status parse_and_write(const weft_allocator *allocator, void *expected) {
    json_t *json;
    WF_TRY(wf_parse_json(sample, sizeof sample - 1, 0, &json));
    json_t *text = wf_json_as_string(allocator, json);
    const weft_status status = text ? WEFT_OK : WF_JSON_MEMORY_FAILURE;
    if (text)
        ck_assert_str_eq(json_string_value(text), expected);
    json_decref(text);
    json_decref(json);
    return status;
}

TEST(any_allocation_may_fail) {
    json_t *json = json_loads(sample, 0, NULL);
    char expected[sizeof sample * 2] = "";
    json_dumpb(json, expected, sizeof expected, JSON_COMPACT);
    json_decref(json);
    test_each_allocation_failing(parse_and_write, expected);
}

static int refusals_left;

static void *refuse_to_grow(size_t bytes) {
    if (bytes != 64 || refusals_left == 0)
        return malloc(bytes);
    refusals_left--;
    errno = ENOMEM;
    return NULL;
}

static weft_status parse_with(void *(*allocate)(size_t), const char *text, json_t **json) {
    json_set_alloc_funcs(allocate, free);
    const weft_status status = parse(text, strlen(text), json);
    json_set_alloc_funcs(malloc, free);
    return status;
}

static void assert_is_parse_of(json_t *json, const char *text) {
    json_t *expected = json_loads(text, 0, NULL);
    ck_assert(json_equal(json, expected));
    json_decref(expected);
    json_decref(json);
}

/* Left to itself, Jansson would drop characters and succeed. The sweep spares this buffer. */
REPEATED_TEST(a_token_that_outgrows_memory_is_never_cut_short, 3) {
    const char *text =
        (const char *[]){"{\"a key that needs a buffer of sixty-four bytes\": 1}",
                         "[\"\\\\\", \"after \\\" the string goes on,,,,,,,,,,,,,,,\"]",
                         "[1000000000000000000000000000000000000000000.5]"}[_i];
    json_t *json;
    refusals_left = 1000;
    ASSERT_FAILS(parse_with(refuse_to_grow, text, &json), WEFT_ERROR_MEMORY, "out of memory");
    ck_assert_ptr_null(json);
    refusals_left = 1;
    ASSERT_OK(parse_with(refuse_to_grow, text, &json));
    ck_assert_int_eq(refusals_left, 0);
    assert_is_parse_of(json, text);
}

static size_t largest_buffer;

/* Always succeeds, but leaves ENOMEM for every value, and for each token buffer of a new size. */
static void *succeed_with_enomem(size_t bytes) {
    void *memory = malloc(bytes);
    const bool is_buffer = (bytes & (bytes - 1)) == 0;
    if (!is_buffer || bytes > largest_buffer)
        errno = ENOMEM;
    if (is_buffer && bytes > largest_buffer)
        largest_buffer = bytes;
    return memory;
}

TEST(enomem_from_a_malloc_that_succeeds_refuses_nothing) {
    char text[sizeof sample + 5010];
    (void)snprintf(text, sizeof text, "[%s, \"%05000d\"]", sample, 1);
    json_t *json;
    largest_buffer = 0;
    ASSERT_OK(parse_with(succeed_with_enomem, text, &json));
    ck_assert_uint_gt(largest_buffer, 5000);
    assert_is_parse_of(json, text);
}

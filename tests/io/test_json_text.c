/* The JSON parser, against Jansson's own, which is sound while memory lasts. */
#include "base/memory.h"
#include "base/random.h"
#include "io/json_text.h"
#include "support/fixtures.h"

static const char sample[] =
    "{\"fourteen_chars\": [0, -0, 123456789012345, -9223372036854775808, 1.5e-3, -0.0, 2E+2],\n"
    " \"\": {\"a\": true, \"b\": false, \"c\": null, \"d\": [], \"e\": {}},\r\n\t"
    "\"\\\"\\\\\\/\\b\\f\\n\\r\\t\": \"\\u0041\\u00e9\\u20AC\\ud83d\\ude00 "
    "\xc3\xa9\xf0\x9f\x98\x80\"} ";

static weft_status parse(const char *text, size_t size, json_t **json) {
    weft_allocator allocator;
    WF_TRY(wf_choose_allocator(&allocator, NULL, NULL));
    return wf_parse_json(&allocator, text, size, JSON_REJECT_DUPLICATES, json);
}

/* Tells whether both accept the text. */
static bool agree_on(const char *text, size_t size) {
    json_t *ours, *theirs = json_loadb(text, size, JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, NULL);
    const weft_status status = parse(text, size, &ours);
    if (theirs ? !json_equal(ours, theirs) : status != WEFT_ERROR_FORMAT || ours)
        ck_abort_msg("status %d (%s) for %.*s", status, weft_last_error(), (int)size, text);
    json_decref(ours);
    json_decref(theirs);
    return status == WEFT_OK;
}

TEST(it_agrees_with_jansson_on_sound_cut_and_damaged_text) {
    static const char letters[] = "\"\\,:[]{}01289.-+eEudDfc \n\x01\x7f\x80\xc3\xed\xff";
    const size_t size = sizeof sample - 1;
    for (size_t cut = 0; cut <= size; cut++)
        ck_assert(agree_on(sample, cut) == (cut >= size - 1));
    int accepted = 0;
    for (uint64_t seed = 0; seed < 20000; seed++) {
        char text[sizeof sample];
        memcpy(text, sample, sizeof text);
        for (uint64_t i = 0; i <= seed % 2; i++)
            text[wf_random_bits(seed, 2 * i) % size] =
                letters[wf_random_bits(seed, 2 * i + 1) % (sizeof letters - 1)];
        accepted += agree_on(text, size);
    }
    ck_assert_int_gt(accepted, 1000);
}

TEST(a_refusal_names_its_cause) {
    static const char *const rows[][2] = {
        {"[1,\n\n2 3]", "line 3 has something else where a comma"},
        {"[\"\\ud83d\"]", "bad escape"},
        {"[\"\xff\"]", "not UTF-8"},
        {"[9223372036854775808]", "too large"},
        {"[1e999]", "too large"},
        {"{\"a\":1,\"\\u0061\":2}", "duplicate key a"},
        {"{\"a\":", "early end"},
        {"{} x", "more after the end"}};
    json_t *json;
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++)
        ASSERT_FAILS(parse(rows[i][0], strlen(rows[i][0]), &json), WEFT_ERROR_FORMAT, rows[i][1]);
    ASSERT_FAILS(parse("{}\0", 3, &json), WEFT_ERROR_FORMAT, "more after the end");
    ASSERT_FAILS(parse("\"\\u0000\"", 8, &json), WEFT_ERROR_UNSUPPORTED, "holds U+0000");
    ASSERT_FAILS(parse(memset(test_allocate(100000, 1), '[', 100000), 100000, &json),
                 WEFT_ERROR_UNSUPPORTED, "nested more than 128 deep");
}

static weft_status parse_and_write(const weft_allocator *allocator, void *expected) {
    json_t *json;
    WF_TRY(wf_parse_json(allocator, sample, sizeof sample - 1, 0, &json));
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

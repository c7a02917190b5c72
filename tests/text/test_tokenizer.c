/* On a tiny vocabulary. tests/peers/tokenizer.py compares real ones with the tokenizers library. */
#include <stdio.h>

#include "support/fixtures.h"
#include "text/tokenizer.h"

/* Ġ spells a space, and Ã© the two bytes of é. */
#define VOCABULARY                                                                                    \
    "{\"a\":0,\"b\":1,\"Ġ\":2,\"Ã\":3,\"©\":4,\"aa\":5,\"ab\":6,\"Ġab\":7,\"Ã©\":8,\"aaaa\":9," \
    "\"<\":10,\">\":11,\"<|endoftext|>\":12}"
#define MERGES "[\"a b\",[\"a\",\"a\"],\"Ġ ab\",\"Ã ©\",\"aa aa\"]"
#define DESCRIPTION(extra, vocabulary, merges)                                                     \
    "{\"pre_tokenizer\":{\"type\":\"ByteLevel\"}," extra                                           \
    "\"model\":{\"type\":\"BPE\",\"vocab\":" vocabulary ",\"merges\":" merges "}}"
#define ADDED(id, content) "\"added_tokens\":[{\"id\":" #id ",\"content\":\"" content "\"}],"
#define SECOND_VERSION(pattern)                                                                    \
    "{\"pre_tokenizer\":{\"type\":\"Split\",\"pattern\":{\"Regex\":{\"pattern\":\"" pattern        \
    "\"}}},"                                                                                       \
    "\"model\":{\"byte_level\":true,\"vocab\":" VOCABULARY ",\"merges\":" MERGES "}}"
#define STEPS(steps)                                                                               \
    "{\"pre_tokenizer\":{\"type\":\"Sequence\",\"pretokenizers\":[" steps "]},"                    \
    "\"model\":{\"vocab\":{\"a\":0,\"1\":1,\"aa\":2,\"11\":3,\"a1\":4},"                           \
    "\"merges\":[\"a 1\",\"a a\",\"1 1\"]}}"
#define SPLIT(pattern) "{\"type\":\"Split\",\"pattern\":{\"Regex\":\"" pattern "\"}},"
#define DIGITS(one_by_one) "{\"type\":\"Digits\",\"individual_digits\":" #one_by_one "},"
#define BYTES "{\"type\":\"ByteLevel\",\"use_regex\":false}"

static const char description[] =
    DESCRIPTION("\"added_tokens\":[{\"id\":13,\"content\":\"<a>\",\"special\":true},"
                "{\"id\":14,\"content\":\"<a><a>\",\"special\":true}],",
                VOCABULARY, MERGES);

static weft_tokenizer *from_text(const char *json, const weft_tokenizer_options *options) {
    return weft_tokenizer_open_from_memory(json, strlen(json), options);
}

static void assert_tokens_of(const weft_tokenizer *tokenizer, const char *text,
                             const char *expected, const char *decodes_to) {
    int64_t tokens[32];
    char listed[128] = "", decoded[64];
    const int64_t count = weft_tokenize(tokenizer, text, strlen(text), tokens, 32);
    ck_assert_msg(count >= 0, "%s", weft_last_error());
    for (int64_t i = 0; i < count; i++)
        (void)snprintf(listed + strlen(listed), sizeof listed - strlen(listed), "%s%d",
                       i ? " " : "", (int)tokens[i]);
    ck_assert_str_eq(listed, expected);
    ck_assert_int_eq(weft_detokenize(tokenizer, tokens, (size_t)count, decoded, sizeof decoded),
                     strlen(decodes_to));
    ck_assert_str_eq(decoded, decodes_to);
}

static void assert_tokens(const weft_tokenizer *tokenizer, const char *text, const char *expected) {
    assert_tokens_of(tokenizer, text, expected, text);
}

TEST(merges_go_by_rank_and_then_from_the_left) {
    weft_tokenizer *tokenizer = from_text(description, NULL);
    ck_assert_int_eq(weft_tokenizer_vocabulary_size(tokenizer), 15);
    assert_tokens(tokenizer, "", "");
    assert_tokens(tokenizer, "aab", "0 6");
    assert_tokens(tokenizer, "aaaaaaa", "9 5 0");
    assert_tokens(tokenizer, "ab  ab é", "6 2 7 2 8");
    assert_tokens(tokenizer, "a\xc3", "0 3");
    weft_tokenizer_free(tokenizer);
}

TEST(special_tokens_can_stay_text) {
    weft_tokenizer_options plain = WEFT_TOKENIZER_DEFAULTS;
    plain.special_tokens = 0;
    weft_tokenizer *usual = from_text(description, NULL), *strict = from_text(description, &plain);
    assert_tokens(usual, "a<a>a<a><a>", "0 13 0 14");
    assert_tokens(strict, "a<a>", "0 10 0 11");
    weft_tokenizer_free(usual);
    weft_tokenizer_free(strict);
}

TEST(an_added_token_may_repeat_one_of_the_vocabulary) {
    weft_tokenizer *text = from_text(DESCRIPTION(ADDED(7, " ab"), VOCABULARY, MERGES), NULL);
    weft_tokenizer *spelling = from_text(DESCRIPTION(ADDED(7, "Ġab"), VOCABULARY, "[]"), NULL);
    assert_tokens(text, "a abb", "0 7 1");
    assert_tokens(spelling, "aĠab", "0 7");
    weft_tokenizer_free(text);
    weft_tokenizer_free(spelling);
}

TEST(the_second_version_of_the_format_writes_out_the_word_rule) {
    weft_tokenizer *tokenizer =
        from_text(SECOND_VERSION("'s|'t|'re|'ve|'m|'ll|'d| ?\\\\p{L}+| ?\\\\p{N}+| "
                                 "?[^\\\\s\\\\p{L}\\\\p{N}]+|\\\\s+(?!\\\\S)|\\\\s+"),
                  NULL);
    assert_tokens(tokenizer, "ab  ab é", "6 2 7 2 8");
    weft_tokenizer_free(tokenizer);
}

static const char *const word_rules[][2] = {
    {STEPS(BYTES), "2 4 3"},
    {STEPS(DIGITS(false) BYTES), "2 0 3 1"},
    {STEPS(DIGITS(true) BYTES), "2 0 1 1 1"},
    {STEPS(SPLIT("^a") DIGITS(true) BYTES), "0 2 1 1 1"},
    {STEPS(SPLIT("(?=1$)") BYTES), "2 4 1 1"},
};

REPEATED_TEST(the_file_says_how_words_are_split, WF_LENGTH(word_rules)) {
    weft_tokenizer *tokenizer = from_text(word_rules[_i][0], NULL);
    assert_tokens(tokenizer, "aaa111", word_rules[_i][1]);
    weft_tokenizer_free(tokenizer);
}

/* On a run of letters, these would take exponential or quadratic time. */
static const char *const costly_rules[] = {
    STEPS(SPLIT("(a|aa)+1") BYTES), STEPS(SPLIT("a++1|a") BYTES), STEPS(SPLIT("a(?=a*$)") BYTES)};

REPEATED_TEST(a_pattern_gets_work_in_proportion_to_the_text, WF_LENGTH(costly_rules)) {
    enum { SIZE = 20000 };
    const char *text = memset(test_allocate(SIZE, 1), 'a', SIZE);
    weft_tokenizer *costly = from_text(costly_rules[_i], NULL),
                   *usual = from_text(description, NULL);
    ck_assert_int_gt(weft_tokenize(costly, text, 4, NULL, 0), 0);
    ck_assert_int_eq(weft_tokenize(costly, text, SIZE, NULL, 0), -1);
    ASSERT_FAILS(weft_last_status(), WEFT_ERROR_UNSUPPORTED, "limit exceeded");
    ck_assert_int_eq(weft_tokenize(usual, text, SIZE, NULL, 0), SIZE / 4);
    weft_tokenizer_free(costly);
    weft_tokenizer_free(usual);
}

static const char *const splits[] = {"It|'s| 42|nd|,| we|'ll|'|S| '|s",
                                     "a|  | b|\n|\n|c| \t|\n|d|  ",
                                     " |\n|x| ",
                                     "naïve| 猫です|²٣|🐈!|e|\xcc\x81",
                                     "a|\xe3\x80\x80|\xc2\xa0|b|\xe2\x80\x8b\x1c",
                                     "a| \xe1\xa0\x8e!| \xff",
                                     "a|\xff\xe3\x80|b|\xe3"};

REPEATED_TEST(text_splits_into_words, WF_LENGTH(splits)) {
    size_t size = 0, length = 0;
    for (const char *c = splits[_i]; *c; c++)
        size += *c != '|';
    char *text = test_allocate(size, 1), found[128] = ""; /* the text has no terminator */
    for (const char *c = splits[_i]; *c; c++)
        if (*c != '|')
            text[length++] = *c;
    weft_tokenizer *tokenizer = from_text(description, NULL);
    wf_searcher searcher = {.allocator = &tokenizer->allocator};
    ASSERT_OK(wf_search_in(&searcher, text, size));
    for (wf_span word = {0}; word.end < size;) {
        ASSERT_OK(
            wf_search(&searcher, tokenizer->patterns[0], (wf_span){0, size}, word.end, &word));
        (void)snprintf(found + strlen(found), sizeof found - strlen(found), "%s%.*s",
                       word.begin ? "|" : "", (int)(word.end - word.begin), text + word.begin);
    }
    wf_searcher_release(&searcher);
    weft_tokenizer_free(tokenizer);
    ck_assert_str_eq(found, splits[_i]);
}

TEST(short_buffers_get_what_fits) {
    weft_tokenizer *tokenizer = from_text(description, NULL);
    int64_t tokens[2] = {-1, -1};
    char text[4];
    ck_assert_int_eq(weft_tokenize(tokenizer, "ab ab", 5, NULL, 0), 2);
    ck_assert_int_eq(weft_tokenize(tokenizer, "ab ab", 5, tokens, 1), 2);
    ck_assert(tokens[0] == 6 && tokens[1] == -1);
    ck_assert_int_eq(weft_detokenize(tokenizer, (int64_t[]){6, 7}, 2, text, sizeof text), 5);
    ck_assert_str_eq(text, "ab ");
    ck_assert_int_eq(weft_detokenize(tokenizer, tokens, 2, text, sizeof text), -1);
    ASSERT_MESSAGE("token -1 at position 1");
    ck_assert_int_eq(weft_tokenize(tokenizer, "z", 1, tokens, 2), -1);
    ASSERT_MESSAGE("lacks the byte 0x7a");
    weft_tokenizer_free(tokenizer);
}

static const char *write_older_files(void) {
    static const char merges[] = "#version: 0.2\r\na b\r\na a\r\nĠ ab";
    test_write_file("old/vocab.json", VOCABULARY, strlen(VOCABULARY));
    test_write_file("old/merges.txt", merges, strlen(merges));
    return test_path("old");
}

TEST(a_folder_has_either_kind_of_files) {
    test_write_file("new/tokenizer.json", description, strlen(description));
    weft_tokenizer *newer = weft_tokenizer_open(test_path("new"), NULL);
    weft_tokenizer *older = weft_tokenizer_open(write_older_files(), NULL);
    assert_tokens(newer, "aa ab<a>", "5 7 13");
    assert_tokens(older, "aaa ab<|endoftext|>", "5 0 7 12");
    ck_assert_int_eq(weft_tokenizer_vocabulary_size(older), 13);
    weft_tokenizer_free(newer);
    weft_tokenizer_free(older);
    ck_assert_ptr_null(weft_tokenizer_open(test_path(""), NULL));
    ASSERT_FAILS(weft_last_status(), WEFT_ERROR_IO, "neither tokenizer.json nor vocab.json");
    ck_assert_ptr_null(weft_tokenizer_open(NULL, NULL));
}

static void write_text(const char *name, const char *text) {
    test_write_file(name, text, strlen(text));
}

TEST(the_older_files_have_special_tokens_in_brackets) {
    write_text(
        "old/vocab.json",
        "{\"<s>\":0,\"</s>\":1,\"a\":2,\"Ġ\":3,\"<\":4,\">\":5,\"s\":6,\"<mask>\":7,\"<âĢ¦>\":8}");
    write_text("old/merges.txt", "");
    weft_tokenizer_options plain = WEFT_TOKENIZER_DEFAULTS;
    plain.special_tokens = 0;
    weft_tokenizer *usual = weft_tokenizer_open(test_path("old"), NULL);
    weft_tokenizer *strict = weft_tokenizer_open(test_path("old"), &plain);
    assert_tokens(usual, "<s>a</s><>", "0 2 1 4 5");
    assert_tokens_of(usual, "a a \u00a0<mask> a", "2 3 2 7 3 2", "a a<mask> a");
    ck_assert_int_eq(weft_detokenize(usual, (int64_t[]){8}, 1, NULL, 0), strlen("<\u2026>"));
    assert_tokens(strict, "<s>", "4 6 5");
    weft_tokenizer_free(usual);
    weft_tokenizer_free(strict);
}

static const char *write_added_tokens(void) {
    write_text("old/added_tokens.json", "{\"bab\":13,\"<b>\":14}");
    write_text("old/tokenizer_config.json",
               "{\"tokenizer_class\":\"GPT2Tokenizer\",\"added_tokens_decoder\":{"
               "\"14\":{\"content\":\"<b>\",\"rstrip\":true},\"15\":{\"content\":\"bb\"}}}");
    return write_older_files();
}

REPEATED_TEST(a_folder_may_add_tokens_to_either_kind, 2) {
    if (_i)
        write_text("old/tokenizer.json", DESCRIPTION("", VOCABULARY, MERGES));
    weft_tokenizer *tokenizer = weft_tokenizer_open(write_added_tokens(), NULL);
    ck_assert_int_eq(weft_tokenizer_vocabulary_size(tokenizer), 16);
    assert_tokens_of(tokenizer, "abab <b>  bb", "0 13 2 14 15", "abab <b>bb");
    weft_tokenizer_free(tokenizer);
}

static const char *const unusable_folders[][3] = {
    {"old/added_tokens.json", "{\"x\":5}", "added_tokens.json: the token \"x\" has the number of"},
    {"old/added_tokens.json", "[]", "added_tokens.json: it is not a JSON object"},
    {"old/tokenizer_config.json", "{\"added_tokens_decoder\":{\"x\":{\"content\":\"y\"}}}",
     "bad number"},
    {"old/tokenizer_config.json", "{\"add_prefix_space\":true}", "\"add_prefix_space\""},
    {"old/tokenizer_config.json", "{\"tokenizer_class\":\"Qwen2Tokenizer\"}", "Qwen2Tokenizer"},
    {"old/vocab.json", "{\"a\":0,\"a</w>\":1}", "the ends of words"},
};

REPEATED_TEST(a_folder_that_would_give_other_tokens_is_refused, WF_LENGTH(unusable_folders)) {
    const char *folder = write_older_files();
    write_text(unusable_folders[_i][0], unusable_folders[_i][1]);
    ck_assert_ptr_null(weft_tokenizer_open(folder, NULL));
    ASSERT_MESSAGE(unusable_folders[_i][2]);
}

static const struct {
    const char *json;
    weft_status status;
    const char *message;
} refusals[] = {
    {"{\n\"model\":", WEFT_ERROR_FORMAT, "line 2"},
    {VOCABULARY, WEFT_ERROR_FORMAT, "not a tokenizer.json"},
    {"{\"model\":{\"type\":\"WordPiece\"}}", WEFT_ERROR_UNSUPPORTED, "not byte-level BPE"},
    {DESCRIPTION("\"normalizer\":{\"type\":\"NFC\"},", VOCABULARY, MERGES), WEFT_ERROR_UNSUPPORTED,
     "\"normalizer\""},
    {DESCRIPTION("", "{}", "[]"), WEFT_ERROR_FORMAT, "no vocabulary"},
    {DESCRIPTION("", "{\"a\":4000000000}", "[]"), WEFT_ERROR_FORMAT, "bad number"},
    {DESCRIPTION("", VOCABULARY, "[\"a b\",\"b a\"]"), WEFT_ERROR_FORMAT, "merge 2 needs a token"},
    {DESCRIPTION("", VOCABULARY, "[7]"), WEFT_ERROR_FORMAT, "merge 1 is not a pair"},
    {DESCRIPTION("", "{\"a\":1,\"b\":1}", "[]"), WEFT_ERROR_FORMAT,
     "\"b\" has the number of another"},
    {DESCRIPTION(ADDED(5, "x"), VOCABULARY, "[]"), WEFT_ERROR_FORMAT, "\"x\" has the number"},
    {DESCRIPTION(ADDED(4, "©"), VOCABULARY, "[]"), WEFT_ERROR_FORMAT, "\"©\" has the number"},
    {DESCRIPTION(ADDED(7, "Ġab"), VOCABULARY, MERGES), WEFT_ERROR_FORMAT, "merge 3 would change"},
    {STEPS(BYTES "," BYTES), WEFT_ERROR_UNSUPPORTED, "not byte-level BPE"},
    {STEPS("{\"type\":\"Whitespace\"}," BYTES), WEFT_ERROR_UNSUPPORTED, "not byte-level BPE"},
    {STEPS(SPLIT("(a") BYTES), WEFT_ERROR_UNSUPPORTED, "missing closing parenthesis"},
    {STEPS(SPLIT("[a[b]]") BYTES), WEFT_ERROR_UNSUPPORTED, "not supported from \"[b]]\""},
    {STEPS(SPLIT("(a+)\\\\1") BYTES), WEFT_ERROR_UNSUPPORTED, "not supported from \"\\1\""},
    {STEPS(SPLIT("a{100}") BYTES), WEFT_ERROR_UNSUPPORTED, "not supported from \"{100}\""},
    {STEPS(SPLIT("a") SPLIT("a") SPLIT("a") SPLIT("a") SPLIT("a") SPLIT("a") SPLIT("a") SPLIT("a")
               SPLIT("a") BYTES),
     WEFT_ERROR_UNSUPPORTED, "limit of 8 patterns"},
};

REPEATED_TEST(other_files_are_refused, WF_LENGTH(refusals)) {
    ck_assert_ptr_null(from_text(refusals[_i].json, NULL));
    ASSERT_FAILS(weft_last_status(), refusals[_i].status, refusals[_i].message);
}

static weft_status open_and_encode(const weft_allocator *allocator, void *folder) {
    weft_tokenizer_options options = WEFT_TOKENIZER_DEFAULTS;
    options.allocator = allocator;
    weft_tokenizer *tokenizer =
        folder ? weft_tokenizer_open(folder, &options) : from_text(description, &options);
    const bool failed = !tokenizer || weft_tokenize(tokenizer, "ab aaaa", 7, NULL, 0) < 0;
    weft_tokenizer_free(tokenizer);
    return failed ? weft_last_status() : WEFT_OK;
}

TEST(any_allocation_may_fail) {
    test_each_allocation_failing(open_and_encode, NULL);
    test_each_allocation_failing(open_and_encode, (void *)write_added_tokens());
}

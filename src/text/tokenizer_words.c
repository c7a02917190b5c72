/* Reading the rule that splits a text into words, which merges never cross. A tokenizer.json calls
 * it the pre-tokenizer. Each of its steps becomes a regular expression. */
#include <string.h>

#include "text/tokenizer_read.h"

enum { MAX_PATTERN_BYTES = 4096 };

/* A ByteLevel step and the older files imply this pattern, and do not write it out. */
static const char gpt2_pattern[] =
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+";

static weft_status refuse_rule(void) {
    return wf_fail(WEFT_ERROR_UNSUPPORTED,
                   "it is not byte-level BPE whose words are split by ByteLevel, Digits and Split");
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

/* Patterns are written for the Oniguruma library, which reads a [ or && within a class otherwise
 * than PCRE2. The rest of what is refused here can do work that a search does not count:
 * backreferences, \X, verbs and counts from 100 up, or can hide one of those. */
static weft_status check_syntax(const char *pattern) {
    bool is_in_class = false;
    for (const char *at = pattern; *at; at += *at == '\\' ? 2 : 1) {
        const bool is_odd_escape = *at == '\\' && strchr("123456789cgkKQX", at[1]);
        const bool is_odd_class = is_in_class && (*at == '[' || starts_with(at, "&&"));
        const bool is_large_count =
            *at == '{' && at > pattern && at[-1] != 'x' && strspn(at + 1, "0123456789") > 2;
        if (is_odd_escape || is_odd_class || is_large_count || starts_with(at, "(*") ||
            starts_with(at, "(?P"))
            return wf_fail(WEFT_ERROR_UNSUPPORTED, "its pattern is not supported from \"%.20s\"",
                           at);
        is_in_class = *at == '[' || (is_in_class && *at != ']');
    }
    return WEFT_OK;
}

static weft_status add_pattern(weft_tokenizer *tokenizer, const char *pattern) {
    if (tokenizer->pattern_count == WF_MAX_PATTERNS || strlen(pattern) > MAX_PATTERN_BYTES)
        return wf_fail(WEFT_ERROR_UNSUPPORTED,
                       "its word rule passes the limit of %d patterns of %d bytes", WF_MAX_PATTERNS,
                       MAX_PATTERN_BYTES);
    WF_TRY(check_syntax(pattern));
    return wf_compile_pattern(&tokenizer->allocator, pattern,
                              &tokenizer->patterns[tokenizer->pattern_count++]);
}

static bool has_text(const json_t *object, const char *key, const char *text) {
    const char *found = json_string_value(json_object_get(object, key));
    return found && strcmp(found, text) == 0;
}

static weft_status add_step(weft_tokenizer *tokenizer, const json_t *step, bool is_last) {
    WF_TRY(wf_refuse_settings(step, (const char *[]){"add_prefix_space", "invert", NULL}));
    /* A step that followed ByteLevel would see the spellings of bytes, and not the text. */
    if (has_text(step, "type", "ByteLevel") && is_last)
        return json_is_false(json_object_get(step, "use_regex"))
                   ? WEFT_OK
                   : add_pattern(tokenizer, gpt2_pattern);
    if (has_text(step, "type", "Digits")) {
        const bool is_one_by_one = json_is_true(json_object_get(step, "individual_digits"));
        return add_pattern(tokenizer, is_one_by_one ? "\\p{N}" : "\\p{N}+");
    }
    /* Version 2.0 of the format puts the pattern in an object of its own. */
    const json_t *regex = json_object_get(json_object_get(step, "pattern"), "Regex");
    const char *pattern =
        json_string_value(json_is_object(regex) ? json_object_get(regex, "pattern") : regex);
    const bool keeps_matches_apart =
        !json_object_get(step, "behavior") || has_text(step, "behavior", "Isolated");
    return has_text(step, "type", "Split") && pattern && keeps_matches_apart
               ? add_pattern(tokenizer, pattern)
               : refuse_rule();
}

weft_status wf_read_word_rule(weft_tokenizer *tokenizer, const json_t *root) {
    if (!root)
        return add_pattern(tokenizer, gpt2_pattern);
    const json_t *model = json_object_get(root, "model");
    const json_t *last = json_object_get(root, "pre_tokenizer");
    const json_t *steps = json_object_get(last, "pretokenizers"); /* if it is a Sequence */
    const size_t count = json_array_size(steps);
    last = count > 0 ? json_array_get(steps, count - 1) : last;
    const bool is_byte_level =
        has_text(last, "type", "ByteLevel") || json_is_true(json_object_get(model, "byte_level"));
    if (!is_byte_level || !json_is_array(json_object_get(model, "merges")))
        return refuse_rule();
    for (size_t i = 0; i + 1 < count; i++)
        WF_TRY(add_step(tokenizer, json_array_get(steps, i), false));
    return add_step(tokenizer, last, true);
}

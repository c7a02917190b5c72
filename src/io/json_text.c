#include "io/json_text.h"

#include <errno.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "io/number_text.h"

#define DIGITS "0123456789"

typedef struct parser {
    char *at; /* in a terminated copy of the text, whose strings are decoded in place */
    bool refuses_duplicates;
    int depth;
    size_t line;
} parser;

static weft_status refuse(const parser *p, const char *what) {
    return wf_fail(WEFT_ERROR_FORMAT, "it is not JSON: line %zu has %s", p->line, what);
}

static void skip_spaces(parser *p) {
    for (; *p->at == ' ' || *p->at == '\n' || *p->at == '\r' || *p->at == '\t'; p->at++)
        p->line += *p->at == '\n';
}

static bool take(parser *p, const char *token) {
    skip_spaces(p);
    const size_t length = strlen(token);
    const bool is_next = strncmp(p->at, token, length) == 0;
    p->at += is_next ? length : 0;
    return is_next;
}

/* ---- Strings ---- */

/* The number in "\u00e9", or 0 if no such escape comes next. */
static uint32_t take_code_unit(parser *p) {
    if (p->at[0] != '\\' || p->at[1] != 'u')
        return 0;
    char digits[5] = "";
    memcpy(digits, p->at + 2, strnlen(p->at + 2, 4));
    if (strspn(digits, DIGITS "abcdefABCDEF") < 4)
        return 0;
    p->at += 6;
    return (uint32_t)strtoul(digits, NULL, 16);
}

/* The character that an escape stands for, or 0 if the escape is bad. */
static uint32_t take_escape(parser *p) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = memchr(letters, p->at[1], sizeof letters - 1);
    if (letter) {
        p->at += 2;
        return (uint32_t)meanings[letter - letters];
    }
    const uint32_t high = take_code_unit(p);
    if (high < 0xd800 || high > 0xdfff)
        return high;
    const uint32_t low = take_code_unit(p);
    const bool is_pair = high < 0xdc00 && low >= 0xdc00 && low <= 0xdfff;
    return is_pair ? 0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00) : 0;
}

static char *put_utf8(char *to, uint32_t code) {
    static const uint32_t marks[] = {0, 0xc0, 0xe0, 0xf0};
    int rest = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *to++ = (char)(marks[rest] | code >> 6 * rest);
    while (rest-- > 0)
        *to++ = (char)(0x80 | (code >> 6 * rest & 0x3f));
    return to;
}

/* Decodes the string whose opening quote has been taken. No escape is shorter than its meaning. */
static weft_status decode_string(parser *p) {
    char *to = p->at;
    while (*p->at != '"') {
        if (*p->at == '\\') {
            if (strncmp(p->at, "\\u0000", 6) == 0)
                return wf_fail(WEFT_ERROR_UNSUPPORTED,
                               "line %zu of its JSON has a string that holds U+0000", p->line);
            const uint32_t code = take_escape(p);
            if (!code)
                return refuse(p, "a bad escape in a string");
            to = put_utf8(to, code);
            continue;
        }
        if ((unsigned char)*p->at < ' ')
            return refuse(p, "a string that is not closed, or holds a control character");
        int length = wf_character_length(p->at);
        if (!length)
            return refuse(p, "a string that is not UTF-8");
        while (length-- > 0)
            *to++ = *p->at++;
    }
    *to = '\0';
    p->at++;
    return WEFT_OK;
}

/* ---- Numbers ---- */

/* Passes one digit or more. */
static bool take_digits(parser *p) {
    const char *first = p->at;
    while (*p->at >= '0' && *p->at <= '9')
        p->at++;
    return p->at > first;
}

static bool take_number(parser *p, bool *is_integer) {
    p->at += *p->at == '-';
    if (*p->at == '0')
        p->at++;
    else if (!take_digits(p))
        return false;
    const char *end_of_whole = p->at;
    if (*p->at == '.') {
        p->at++;
        if (!take_digits(p))
            return false;
    }
    if (*p->at == 'e' || *p->at == 'E') {
        p->at += p->at[1] == '-' || p->at[1] == '+' ? 2 : 1;
        if (!take_digits(p))
            return false;
    }
    *is_integer = p->at == end_of_whole;
    return true;
}

static weft_status parse_number(parser *p, json_t **json) {
    const char *text = p->at;
    bool is_integer;
    if (!take_number(p, &is_integer))
        return refuse(p, *p->at ? "something else where a value should be" : "an early end");
    const char next = *p->at;
    *p->at = '\0';
    errno = 0;
    const json_int_t integer = is_integer ? strtoll(text, NULL, 10) : 0;
    double real = 0;
    if (is_integer ? errno == ERANGE : !wf_parse_number(text, '.', &real))
        return refuse(p, "a number that is too large");
    *p->at = next;
    *json = is_integer ? json_integer(integer) : json_real(real);
    return WEFT_OK;
}

/* ---- Values. The depth of the recursion is limited ---- */

static weft_status parse_value(parser *p, json_t **json);

static weft_status parse_element(parser *p, json_t *array) {
    json_t *element;
    WF_TRY(parse_value(p, &element));
    return json_array_append_new(array, element) ? WF_JSON_MEMORY_FAILURE : WEFT_OK;
}

static weft_status parse_member(parser *p, json_t *object) {
    if (!take(p, "\""))
        return refuse(p, *p->at ? "something else where a key should be" : "an early end");
    const char *key = p->at;
    WF_TRY(decode_string(p));
    if (p->refuses_duplicates && json_object_get(object, key))
        return wf_fail(WEFT_ERROR_FORMAT, "its JSON has the duplicate key %s", key);
    if (!take(p, ":"))
        return refuse(p, "a key with no colon after it");
    json_t *member;
    WF_TRY(parse_value(p, &member));
    return json_object_set_new_nocheck(object, key, member) ? WF_JSON_MEMORY_FAILURE : WEFT_OK;
}

static weft_status fill(parser *p, json_t *container) {
    const char *closing = json_is_array(container) ? "]" : "}";
    if (p->depth > WF_MAX_JSON_DEPTH)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "its JSON is nested more than %d deep",
                       WF_MAX_JSON_DEPTH);
    if (take(p, closing))
        return WEFT_OK;
    do
        WF_TRY(json_is_array(container) ? parse_element(p, container) : parse_member(p, container));
    while (take(p, ","));
    if (!take(p, closing))
        return refuse(p, *p->at ? "something else where a comma should be" : "an early end");
    return WEFT_OK;
}

static weft_status parse_container(parser *p, json_t **json) {
    json_t *container = *p->at++ == '[' ? json_array() : json_object();
    p->depth++;
    const weft_status status = container ? fill(p, container) : WF_JSON_MEMORY_FAILURE;
    p->depth--;
    if (status)
        json_decref(container);
    else
        *json = container;
    return status;
}

static weft_status parse_value(parser *p, json_t **json) {
    *json = NULL;
    skip_spaces(p);
    if (*p->at == '[' || *p->at == '{')
        return parse_container(p, json);
    if (*p->at == '"') {
        const char *text = ++p->at;
        WF_TRY(decode_string(p));
        *json = json_string_nocheck(text);
    } else if (*p->at == 't' && take(p, "true")) {
        *json = json_true();
    } else if (*p->at == 'f' && take(p, "false")) {
        *json = json_false();
    } else if (*p->at == 'n' && take(p, "null")) {
        *json = json_null();
    } else {
        WF_TRY(parse_number(p, json));
    }
    return *json ? WEFT_OK : WF_JSON_MEMORY_FAILURE;
}

weft_status wf_parse_json(const weft_allocator *allocator, const char *text, size_t size,
                          size_t flags, json_t **json) {
    *json = NULL;
    WF_TRY(wf_check_json_limits(text, size));
    char *copy = wf_allocate(allocator, size + 1);
    if (!copy)
        return WEFT_ERROR_MEMORY;
    if (size)
        memcpy(copy, text, size);
    copy[size] = '\0';
    parser p = {.at = copy, .refuses_duplicates = flags & JSON_REJECT_DUPLICATES, .line = 1};
    weft_status status = parse_value(&p, json);
    skip_spaces(&p);
    if (status == WEFT_OK && p.at != copy + size) {
        status = refuse(&p, "more after the end");
        json_decref(*json);
        *json = NULL;
    }
    wf_release(allocator, copy);
    return status;
}

/* As json_dumpb(), which gives 0 if it fails. Jansson mends only one byte of a locale's decimal
 * mark, and some have two, so this thread alone is in the C locale meanwhile. */
static size_t write_out(const json_t *json, char *text, size_t capacity) {
    const locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return 0;
    const locale_t before = uselocale(plain);
    const size_t size = json_dumpb(json, text, capacity, JSON_COMPACT);
    uselocale(before);
    freelocale(plain);
    return size;
}

json_t *wf_json_as_string(const weft_allocator *allocator, const json_t *json) {
    const size_t size = write_out(json, NULL, 0);
    char *text = size ? wf_allocate(allocator, size) : NULL;
    const bool is_written = text && write_out(json, text, size) == size;
    json_t *string = is_written ? json_stringn_nocheck(text, size) : NULL;
    wf_release(allocator, text);
    return string;
}

/* Jansson does not say when it has run out of memory, so the parser watches errno.
 *
 * 1. If Jansson cannot allocate a value, the parse fails, often as if the text were damaged.
 * 2. If it cannot grow its buffer for a token (a string or a number), it drops a character and goes
 *    on. So it is given one byte at a time, and the text is cut short at ENOMEM within a token.
 * 3. glibc also leaves ENOMEM after a malloc that succeeds, when it had to move its heap elsewhere.
 *    So a parse that fails with ENOMEM is repeated, and believed when it stops at the same byte. */
#include "io/json_text.h"

#include <errno.h>
#include <stdbool.h>
#include <string.h>

#include "base/memory.h"
#include "platform/c_locale.h"

/* One for each time that the token buffer can double, and a few more. */
enum { MAX_PARSES = 32 };

typedef struct source {
    const char *text;
    size_t size, given;
    bool is_in_string, is_escaped, is_in_token; /* after the last byte given */
    bool saw_enomem, is_cut_short;
} source;

static size_t give_byte(void *buffer, size_t capacity, void *argument) {
    (void)capacity;
    source *from = argument;
    from->saw_enomem |= errno == ENOMEM;
    from->is_cut_short |= errno == ENOMEM && from->is_in_token;
    errno = 0;
    if (from->is_cut_short || from->given == from->size)
        return 0;
    const char byte = from->text[from->given++];
    from->is_in_string ^= byte == '"' && !from->is_escaped;
    from->is_escaped = byte == '\\' && !from->is_escaped;
    from->is_in_token = from->is_in_string || strchr("0123456789+-.eE", byte);
    *(char *)buffer = byte;
    return 1;
}

static json_t *parse_once(source *from, size_t flags, json_error_t *error) {
    errno = 0;
    json_t *parsed = json_load_callback(give_byte, from, flags | JSON_DECODE_ANY, error);
    from->saw_enomem |= errno == ENOMEM;
    if (!from->is_cut_short)
        return parsed;
    json_decref(parsed);
    return NULL;
}

static weft_status refuse(const json_error_t *error) {
    const enum json_error_code code = json_error_code(error);
    if (code == json_error_null_character || code == json_error_null_byte_in_key)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "line %d of its JSON has a string that holds U+0000",
                       error->line);
    return wf_fail(WEFT_ERROR_FORMAT, "it is not JSON: line %d: %s", error->line, error->text);
}

weft_status wf_parse_json(const char *text, size_t size, size_t flags, json_t **json) {
    *json = NULL;
    WF_TRY(wf_check_json_limits(text, size));
    void *host_locale = wf_enter_c_locale();
    if (!host_locale)
        return WF_JSON_MEMORY_FAILURE;
    source from = {.given = SIZE_MAX};
    json_error_t error;
    for (int count = 0; count < MAX_PARSES; count++) {
        const size_t earlier_stop = from.given;
        from = (source){.text = text, .size = size};
        *json = parse_once(&from, flags, &error);
        if (*json || !from.saw_enomem || from.given == earlier_stop)
            break;
    }
    wf_leave_c_locale(host_locale);
    if (*json)
        return WEFT_OK;
    return from.saw_enomem ? WF_JSON_MEMORY_FAILURE : refuse(&error);
}

/* json_dumps() would ignore a failure to grow its buffer, so the text is measured first and written
 * into one of Weft's. */
json_t *wf_json_as_string(const weft_allocator *allocator, const json_t *json) {
    void *host_locale = wf_enter_c_locale();
    const size_t size = host_locale ? json_dumpb(json, NULL, 0, JSON_COMPACT) : 0;
    char *text = size ? wf_allocate(allocator, size) : NULL;
    const bool is_written = text && json_dumpb(json, text, size, JSON_COMPACT) == size;
    wf_leave_c_locale(host_locale);
    json_t *string = is_written ? json_stringn_nocheck(text, size) : NULL;
    wf_release(allocator, text);
    return string;
}

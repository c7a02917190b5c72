#include "io/json_text.h"

#include <errno.h>
#include <stdbool.h>

#include "base/memory.h"
#include "platform/c_locale.h"

typedef struct source {
    const char *text;
    size_t size, given;
    bool lacks_memory;
} source;

/* When Jansson cannot grow the buffer for a token, it drops a character and goes on. Only malloc's
 * errno shows that, and Jansson clears errno at the next number. So it is given one byte at a time,
 * and the text ends as soon as an allocation has failed. */
static size_t give_byte(void *buffer, size_t capacity, void *argument) {
    (void)capacity;
    source *from = argument;
    from->lacks_memory |= errno == ENOMEM;
    if (from->lacks_memory || from->given == from->size)
        return 0;
    *(char *)buffer = from->text[from->given++];
    return 1;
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
    source from = {.text = text, .size = size};
    json_error_t error;
    errno = 0;
    json_t *parsed = json_load_callback(give_byte, &from, flags | JSON_DECODE_ANY, &error);
    from.lacks_memory |= errno == ENOMEM;
    wf_leave_c_locale(host_locale);
    if (from.lacks_memory) {
        json_decref(parsed);
        return WF_JSON_MEMORY_FAILURE;
    }
    *json = parsed;
    return parsed ? WEFT_OK : refuse(&error);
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

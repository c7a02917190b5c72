#include "io/json_limits.h"

#include <inttypes.h>
#include <stdbool.h>

/* The index of the closing quote, or one past the end. */
static size_t skip_string(const char *text, size_t size, size_t opening) {
    size_t at = opening + 1;
    while (at < size && text[at] != '"')
        at += text[at] == '\\' ? 2 : 1;
    return at;
}

size_t wf_count_json_values(const char *text, size_t size, size_t depth) {
    size_t count = 0, open = 0;
    bool value_may_start = false;
    for (size_t at = 0; at < size; at++) {
        const char c = text[at];
        if (c == ' ' || c == '\n' || c == '\r' || c == '\t')
            continue;
        const bool opens = c == '[' || c == '{', closes = c == ']' || c == '}';
        count += value_may_start && !closes && open <= depth;
        value_may_start = opens || c == ',';
        open += opens;
        open -= closes && open > 0;
        if (c == '"')
            at = skip_string(text, size, at);
    }
    return count;
}

static weft_status check_limit(uint64_t count, const char *what, int limit) {
    if (count <= (uint64_t)limit)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_UNSUPPORTED, "its JSON has %" PRIu64 " %s; the limit is %d", count,
                   what, limit);
}

weft_status wf_check_json_size(uint64_t size) {
    return check_limit(size, "bytes", WF_MAX_JSON_BYTES);
}

weft_status wf_check_json_limits(const char *text, size_t size) {
    WF_TRY(wf_check_json_size(size));
    if (size / 2 <= WF_MAX_JSON_VALUES) /* a value and its comma take two bytes or more */
        return WEFT_OK;
    return check_limit(wf_count_json_values(text, size, SIZE_MAX), "values", WF_MAX_JSON_VALUES);
}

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

typedef struct extent {
    size_t values, deepest;
} extent;

/* Counts the values that are at most `depth` deep, and finds how deep the nesting goes. */
static extent measure(const char *text, size_t size, size_t depth) {
    extent found = {0};
    size_t open = 0;
    bool value_may_start = false;
    for (size_t at = 0; at < size; at++) {
        const char c = text[at];
        if (c == ' ' || c == '\n' || c == '\r' || c == '\t')
            continue;
        const bool opens = c == '[' || c == '{', closes = c == ']' || c == '}';
        found.values += value_may_start && !closes && open <= depth;
        value_may_start = opens || c == ',';
        open += opens;
        found.deepest = open > found.deepest ? open : found.deepest;
        open -= closes && open > 0;
        if (c == '"')
            at = skip_string(text, size, at);
    }
    return found;
}

size_t wf_count_json_values(const char *text, size_t size, size_t depth) {
    return measure(text, size, depth).values;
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
    const extent found = measure(text, size, SIZE_MAX);
    if (found.deepest > WF_MAX_JSON_DEPTH)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "its JSON is nested more than %d deep",
                       WF_MAX_JSON_DEPTH);
    return check_limit(found.values, "values", WF_MAX_JSON_VALUES);
}

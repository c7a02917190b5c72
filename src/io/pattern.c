#include "io/pattern.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "platform/c_locale.h"

/* A unit of work is one item of a pattern that is tried, or one byte that is passed. */
enum { MAX_WORK_PER_BYTE = 1000, MAX_BACKTRACKING_KIB = 64 << 10 };

static void *allocate(size_t bytes, void *allocator) {
    return wf_allocate(allocator, bytes);
}

static void release(void *memory, void *allocator) {
    wf_release(allocator, memory);
}

static weft_status refuse(int code) {
    if (code == PCRE2_ERROR_HEAP_FAILED || code == PCRE2_ERROR_NOMEMORY)
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory for a regular expression");
    PCRE2_UCHAR reason[128];
    pcre2_get_error_message(code, reason, sizeof reason);
    return wf_fail(WEFT_ERROR_UNSUPPORTED, "a regular expression failed: %s", (char *)reason);
}

weft_status wf_compile_pattern(const weft_allocator *allocator, const char *source,
                               pcre2_code **pattern) {
    /* The last two make PCRE2 report all of its work to count_work(). */
    const uint32_t options = PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C |
                             PCRE2_AUTO_CALLOUT | PCRE2_NO_START_OPTIMIZE;
    void *host_locale = wf_enter_c_locale(); /* PCRE2 passes the L of \p{L} to tolower() */
    pcre2_general_context *memory =
        host_locale ? pcre2_general_context_create(allocate, release, (void *)allocator) : NULL;
    pcre2_compile_context *context = memory ? pcre2_compile_context_create(memory) : NULL;
    int code = PCRE2_ERROR_HEAP_FAILED;
    size_t offset;
    *pattern = context ? pcre2_compile((PCRE2_SPTR)source, strlen(source), options, &code, &offset,
                                       context)
                       : NULL;
    pcre2_compile_context_free(context);
    pcre2_general_context_free(memory);
    wf_leave_c_locale(host_locale);
    return *pattern ? WEFT_OK : refuse(code);
}

/* PCRE2 calls this before each item of a pattern. Its own limit starts anew with each match and
 * leaves out the bytes that a repeat passes, so it would allow quadratic time. */
static int count_work(pcre2_callout_block *step, void *argument) {
    wf_searcher *searcher = argument;
    const PCRE2_SPTR position = step->subject + step->current_position;
    searcher->work_left -= 1 + llabs(position - searcher->position);
    searcher->position = position;
    return searcher->work_left < 0 ? PCRE2_ERROR_MATCHLIMIT : 0;
}

static weft_status prepare(wf_searcher *searcher) {
    pcre2_general_context *memory =
        pcre2_general_context_create(allocate, release, (void *)searcher->allocator);
    if (!memory)
        return WEFT_ERROR_MEMORY;
    searcher->match = pcre2_match_data_create(1, memory);
    searcher->context = searcher->match ? pcre2_match_context_create(memory) : NULL;
    pcre2_general_context_free(memory);
    if (!searcher->context)
        return WEFT_ERROR_MEMORY;
    pcre2_set_callout(searcher->context, count_work, searcher);
    pcre2_set_match_limit(searcher->context, UINT32_MAX);
    pcre2_set_heap_limit(searcher->context, MAX_BACKTRACKING_KIB);
    return WEFT_OK;
}

weft_status wf_search_in(wf_searcher *searcher, const char *text, size_t size) {
    if (!searcher->match)
        WF_TRY(prepare(searcher));
    WF_TRY(wf_reserve(searcher->allocator, &searcher->text.items, &searcher->text.capacity,
                      size + 1, 1));
    char *copy = memcpy(searcher->text.items, text, size);
    copy[size] = '\0';
    for (size_t at = 0; at < size;) {
        const int length = wf_character_length(copy + at);
        if (!length)
            copy[at] = '%';
        /* PCRE2 takes U+180E for a space, unlike Unicode. U+200B has its class and its length. */
        if (length == 3 && memcmp(copy + at, "\xe1\xa0\x8e", 3) == 0)
            memcpy(copy + at, "\xe2\x80\x8b", 3);
        at += length ? (size_t)length : 1;
    }
    searcher->work_left = MAX_WORK_PER_BYTE * ((int64_t)size + 1);
    return WEFT_OK;
}

weft_status wf_search(wf_searcher *searcher, const pcre2_code *pattern, wf_span part, size_t from,
                      wf_span *found) {
    const PCRE2_SPTR text = (PCRE2_SPTR)searcher->text.items;
    searcher->position = text + from;
    const int code = pcre2_match(pattern, text + part.begin, part.end - part.begin,
                                 from - part.begin, PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY_ATSTART,
                                 searcher->match, searcher->context);
    const size_t *ends = pcre2_get_ovector_pointer(searcher->match);
    *found = code < 0 ? (wf_span){part.end, part.end}
                      : (wf_span){part.begin + ends[0], part.begin + ends[1]};
    return code >= 0 || code == PCRE2_ERROR_NOMATCH ? WEFT_OK : refuse(code);
}

void wf_searcher_release(wf_searcher *searcher) {
    pcre2_match_data_free(searcher->match);
    pcre2_match_context_free(searcher->context);
    wf_release(searcher->allocator, searcher->text.items);
}

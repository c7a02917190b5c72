/* Regular expressions over any bytes, through PCRE2. They use Weft's allocator, and the work that
 * all searches of one text may do is in proportion to its length. */
#ifndef WF_IO_PATTERN_H
#define WF_IO_PATTERN_H

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "base/error.h"
#include "base/memory.h"

/* The bytes of a text from `begin` up to `end`. */
typedef struct wf_span {
    size_t begin, end;
} wf_span;

/* The caller frees `pattern` with pcre2_code_free(), while `allocator` still exists. Classes such
 * as \s and \d are Unicode's. A source that PCRE2 refuses is WEFT_ERROR_UNSUPPORTED. */
weft_status wf_compile_pattern(const weft_allocator *allocator, const char *source,
                               pcre2_code **pattern);

/* One thread's means of searching. Start from {.allocator = ...}, and do not move it. */
typedef struct wf_searcher {
    const weft_allocator *allocator;
    pcre2_match_data *match;
    pcre2_match_context *context;
    WF_LIST(char) text; /* a copy that is valid UTF-8, with every byte in its place */
    int64_t work_left;
    PCRE2_SPTR position; /* where the last step of matching was */
} wf_searcher;

/* Sets the text to be searched. A byte that is not UTF-8 counts as the punctuation mark %. */
weft_status wf_search_in(wf_searcher *searcher, const char *text, size_t size);

/* Finds the first match that starts at or after `from` and ends after it. The pattern sees only
 * `part` of the text. If there is no match, `found` is the empty span at the end of the part. Too
 * much work is WEFT_ERROR_UNSUPPORTED. */
weft_status wf_search(wf_searcher *searcher, const pcre2_code *pattern, wf_span part, size_t from,
                      wf_span *found);

void wf_searcher_release(wf_searcher *searcher);

#endif

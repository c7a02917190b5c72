/* JSON text to Jansson's values and back.
 *
 * Jansson's own json_load*() and json_dumps() ignore a failure to grow their buffers. They then
 * drop characters unnoticed, read out of bounds or abort, so the library never calls them. */
#ifndef WF_IO_JSON_TEXT_H
#define WF_IO_JSON_TEXT_H

#include <jansson.h>

#include "io/json_limits.h"

enum { WF_MAX_JSON_DEPTH = 128 };

/* For a Jansson call that could only fail for lack of memory. */
#define WF_JSON_MEMORY_FAILURE wf_fail(WEFT_ERROR_MEMORY, "out of memory for the JSON header")

/* Sets `json` to a value that the caller releases, or to NULL with WEFT_ERROR_FORMAT,
 * WEFT_ERROR_MEMORY or, past a limit, WEFT_ERROR_UNSUPPORTED. `flags` is 0 or
 * JSON_REJECT_DUPLICATES. No string may hold a zero. */
weft_status wf_parse_json(const weft_allocator *allocator, const char *text, size_t size,
                          size_t flags, json_t **json);

/* A new JSON string that holds `json` written out, or NULL for lack of memory. */
json_t *wf_json_as_string(const weft_allocator *allocator, const json_t *json);

#endif

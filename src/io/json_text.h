/* JSON text to Jansson's values and back, within Weft's limits and the same in every locale. */
#ifndef WF_IO_JSON_TEXT_H
#define WF_IO_JSON_TEXT_H

#include <jansson.h>

#include "io/json_limits.h"

/* For a Jansson call that could only fail for lack of memory. */
#define WF_JSON_MEMORY_FAILURE wf_fail(WEFT_ERROR_MEMORY, "out of memory for the JSON header")

/* Sets `json` to a value that the caller releases, or to NULL with WEFT_ERROR_FORMAT,
 * WEFT_ERROR_MEMORY or, past a limit, WEFT_ERROR_UNSUPPORTED. `flags` is 0 or
 * JSON_REJECT_DUPLICATES. No string may hold a zero. */
weft_status wf_parse_json(const char *text, size_t size, size_t flags, json_t **json);

/* A new JSON string that holds `json` written out, or NULL for lack of memory. */
json_t *wf_json_as_string(const weft_allocator *allocator, const json_t *json);

#endif

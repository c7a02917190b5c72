/* Limits on JSON text. Jansson's values do not come from the caller's allocator, so these limits
 * are what bounds their memory. Past one, the status is WEFT_ERROR_UNSUPPORTED. */
#ifndef WF_IO_JSON_LIMITS_H
#define WF_IO_JSON_LIMITS_H

#include "base/error.h"

enum { WF_MAX_JSON_BYTES = 100000000, WF_MAX_JSON_VALUES = 8000000, WF_MAX_JSON_DEPTH = 128 };

/* The values in arrays and objects that are at most `depth` deep, where the outermost is 1 deep. It
 * allocates nothing. Of damaged text, it counts at least those that come before the damage. */
size_t wf_count_json_values(const char *text, size_t size, size_t depth);

/* Checks the size alone, so that a text can be refused before it is read. */
weft_status wf_check_json_size(uint64_t size);

weft_status wf_check_json_limits(const char *text, size_t size);

#endif

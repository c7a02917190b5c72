/* TEST_PIECE. Most requests to a region, a list or a map are served from spare room, so a failing
 * allocator reaches few of their callers. With another model it would be others. */
#include <stdio.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/name_map.h"
#include "faults/wrap.h"
#include "support/sweep.h"

static weft_status refusal(void) {
    return test_point_fails(TEST_PIECE) ? wf_fail(WEFT_ERROR_MEMORY, "out of memory") : WEFT_OK;
}

WRAP(void *, wf_region_allocate, (wf_region * region, size_t count, size_t item_size)) {
    return refusal() ? NULL : REAL(wf_region_allocate)(region, count, item_size);
}

WRAP(char *, wf_region_format, (wf_region * region, const char *format, ...)) {
    char text[1 << 16];
    va_list arguments;
    va_start(arguments, format);
    if (vsnprintf(text, sizeof text, format, arguments) >= (int)sizeof text)
        abort();
    va_end(arguments);
    return refusal() ? NULL : REAL(wf_region_format)(region, "%s", text);
}

WRAP(weft_status, wf_reserve,
     (const weft_allocator *allocator, void *items, size_t *capacity, size_t needed,
      size_t item_size)) {
    WF_TRY(refusal());
    return REAL(wf_reserve)(allocator, items, capacity, needed, item_size);
}

WRAP(weft_status, wf_name_map_put,
     (wf_name_map * map, const weft_allocator *allocator, const char *name, void *item)) {
    WF_TRY(refusal());
    return REAL(wf_name_map_put)(map, allocator, name, item);
}

#include "base/options.h"

#include <stdbool.h>
#include <string.h>

#include "base/error.h"

enum { HEADER = sizeof(size_t), LARGEST_PLAUSIBLE = 4096 };

static bool is_plausible(size_t size) {
    return size >= HEADER && size <= LARGEST_PLAUSIBLE && size % HEADER == 0;
}

static weft_status read_size(const void *given, size_t *size) {
    memcpy(size, given, HEADER);
    if (!is_plausible(*size))
        return wf_fail(WEFT_ERROR_ARGUMENT,
                       "a struct's size field is %zu: start it from its WEFT_..._DEFAULTS", *size);
    return WEFT_OK;
}

static void copy_shared_fields(void *to, const void *from, size_t size, size_t other_size) {
    const size_t shared = size < other_size ? size : other_size;
    memcpy((char *)to + HEADER, (const char *)from + HEADER, shared - HEADER);
}

weft_status wf_read_options(void *options, size_t size, const void *given) {
    if (!given)
        return WEFT_OK;
    size_t given_size;
    WF_TRY(read_size(given, &given_size));
    for (size_t i = size; i < given_size; i++)
        if (((const char *)given)[i] != 0)
            return wf_fail(WEFT_ERROR_UNSUPPORTED,
                           "the options set a field at byte %zu that Weft %s does not know", i,
                           weft_version());
    copy_shared_fields(options, given, size, given_size);
    return WEFT_OK;
}

weft_status wf_write_sized(void *given, const void *known, size_t size) {
    if (!given)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the struct to fill is NULL");
    size_t given_size;
    WF_TRY(read_size(given, &given_size));
    copy_shared_fields(given, known, size, given_size);
    return WEFT_OK;
}

weft_status wf_write_defaults(void *given, size_t given_size, const void *defaults, size_t size) {
    if (!given || !is_plausible(given_size))
        return wf_fail(WEFT_ERROR_ARGUMENT, "the struct to fill is NULL, or cannot have %zu bytes",
                       given_size);
    memset(given, 0, given_size);
    memcpy(given, &given_size, HEADER);
    copy_shared_fields(given, defaults, size, given_size);
    return WEFT_OK;
}

/* Reading structs that begin with their own size, from programs older or newer than the library. */
#ifndef WF_BASE_OPTIONS_H
#define WF_BASE_OPTIONS_H

#include <weft/base.h>

/* Overlays `given`, which may be NULL, on the defaults in `options`. Fields that the caller does
 * not know keep their defaults; fields that the library does not know must be zero. */
weft_status wf_read_options(void *options, size_t size, const void *given);

#define WF_READ_OPTIONS(options, given)                                                            \
    wf_read_options((options), sizeof *(options), 1 ? (given) : (options))

/* The other direction: fills as much of the caller's struct as both sides know. */
weft_status wf_write_sized(void *given, const void *known, size_t size);

/* Starts the caller's struct, of `given_size` bytes, from the library's defaults. */
weft_status wf_write_defaults(void *given, size_t given_size, const void *defaults, size_t size);

#endif

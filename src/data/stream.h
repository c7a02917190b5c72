/* A source's contents from start to end, decompressed if it is gzipped. */
#ifndef WF_DATA_STREAM_H
#define WF_DATA_STREAM_H

#include <zlib.h>

#include "io/file.h"

/* Gzip data may expand to this size, or to that many times its own, whichever is more. */
enum { WF_FREELY_EXPANDED_BYTES = 256 << 20, WF_MAX_EXPANSION = 100 };

/* It must not move while it is open. */
typedef struct wf_stream {
    const wf_source *source;
    uint64_t offset; /* in the source */
    bool is_gzip, within_member;
    z_stream zlib;
    unsigned char input[16384];
} wf_stream;

/* Borrows both arguments. Even if it fails, the stream may be closed. */
weft_status wf_stream_open(wf_stream *stream, const wf_source *source,
                           const weft_allocator *allocator);
void wf_stream_close(wf_stream *stream);
void wf_stream_rewind(wf_stream *stream);

/* Reads `capacity` bytes, or fewer at the end. Gzip's checksum is checked only at the end. */
weft_status wf_stream_read(wf_stream *stream, void *to, size_t capacity, size_t *count);

/* Finds the length of the contents, and rewinds. For gzip data that takes a pass over all of it,
 * unless its trailer records the length `likely` and that is plausible. Too great an expansion is
 * WEFT_ERROR_UNSUPPORTED. */
weft_status wf_stream_measure(wf_stream *stream, uint64_t likely, uint64_t *length);

/* All of a source's contents, terminated. The caller releases `text`, even after a failure. */
weft_status wf_read_text(const wf_source *source, const weft_allocator *allocator, char **text);

#endif

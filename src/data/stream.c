#include "data/stream.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/memory.h"
#include "io/file_kind.h"

enum { GZIP_WINDOW = 16 + MAX_WBITS, BEST_DEFLATE_RATIO = 1032 };

static void *allocate_for_zlib(void *allocator, unsigned count, unsigned item_size) {
    return wf_allocate(allocator, (size_t)count * item_size);
}

static void release_for_zlib(void *allocator, void *memory) {
    wf_release(allocator, memory);
}

static weft_status check_zlib(const wf_stream *stream, int result) {
    if (result == Z_OK || result == Z_STREAM_END)
        return WEFT_OK;
    if (result == Z_MEM_ERROR)
        return wf_fail(WEFT_ERROR_MEMORY, "out of memory: cannot decompress");
    if (result == Z_BUF_ERROR)
        return wf_fail(WEFT_ERROR_FORMAT, "truncated: the gzip data ends early");
    return wf_fail(WEFT_ERROR_FORMAT, "the gzip data is damaged: %s",
                   stream->zlib.msg ? stream->zlib.msg : zError(result));
}

weft_status wf_stream_open(wf_stream *stream, const wf_source *source,
                           const weft_allocator *allocator) {
    *stream = (wf_stream){.source = source};
    unsigned char magic[2] = {0};
    WF_TRY(wf_source_read(source, 0, magic, source->size < 2 ? 0 : 2));
    if (magic[0] != 0x1f || magic[1] != 0x8b)
        return WEFT_OK;
    stream->zlib = (z_stream){
        .zalloc = allocate_for_zlib, .zfree = release_for_zlib, .opaque = (void *)allocator};
    WF_TRY(check_zlib(stream, inflateInit2(&stream->zlib, GZIP_WINDOW)));
    stream->is_gzip = true;
    return WEFT_OK;
}

void wf_stream_close(wf_stream *stream) {
    if (stream->is_gzip)
        inflateEnd(&stream->zlib);
    stream->is_gzip = false;
}

void wf_stream_rewind(wf_stream *stream) {
    stream->offset = 0;
    stream->zlib.avail_in = 0;
    stream->within_member = false;
}

static weft_status read_raw(wf_stream *stream, void *to, size_t capacity, size_t *count) {
    const uint64_t left = stream->source->size - stream->offset;
    *count = left < capacity ? (size_t)left : capacity;
    stream->offset += *count;
    return wf_source_read(stream->source, stream->offset - *count, to, *count);
}

weft_status wf_stream_read(wf_stream *stream, void *to, size_t capacity, size_t *count) {
    if (!stream->is_gzip)
        return read_raw(stream, to, capacity, count);
    z_stream *zlib = &stream->zlib;
    for (*count = 0; *count < capacity;) {
        if (zlib->avail_in == 0) {
            size_t length;
            WF_TRY(read_raw(stream, stream->input, sizeof stream->input, &length));
            zlib->next_in = stream->input;
            zlib->avail_in = (unsigned)length;
        }
        if (!stream->within_member) { /* a gzip file is any number of members, end to end */
            if (zlib->avail_in == 0)
                break;
            WF_TRY(check_zlib(stream, inflateReset(zlib)));
        }
        zlib->next_out = (unsigned char *)to + *count;
        zlib->avail_out = (unsigned)wf_min((int64_t)(capacity - *count), INT_MAX);
        const int result = inflate(zlib, Z_NO_FLUSH);
        WF_TRY(check_zlib(stream, result));
        stream->within_member = result != Z_STREAM_END;
        *count = (size_t)(zlib->next_out - (unsigned char *)to);
    }
    return WEFT_OK;
}

/* Keeps a small file from claiming gigabytes, and puts no limit on real data, however large. */
static weft_status check_expansion(const wf_source *source, uint64_t length) {
    if (length <= WF_FREELY_EXPANDED_BYTES || (length - 1) / WF_MAX_EXPANSION < source->size)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_UNSUPPORTED,
                   "its %" PRIu64 " bytes of gzip data expand past the limit of %d MiB or %d times "
                   "that size, whichever is more: decompress it first",
                   source->size, WF_FREELY_EXPANDED_BYTES >> 20, WF_MAX_EXPANSION);
}

weft_status wf_stream_measure(wf_stream *stream, uint64_t likely, uint64_t *length) {
    const wf_source *source = stream->source;
    wf_stream_rewind(stream);
    *length = source->size;
    if (!stream->is_gzip)
        return WEFT_OK;
    uint32_t recorded = 0; /* the last member's length, modulo 2^32 */
    WF_TRY(wf_source_read(source, source->size < 4 ? 0 : source->size - 4, &recorded, 4));
    *length = likely;
    if (likely > 0 && (uint32_t)likely == recorded && likely / BEST_DEFLATE_RATIO <= source->size)
        return check_expansion(source, likely);
    unsigned char discarded[sizeof stream->input];
    *length = 0;
    for (size_t count = 1; count > 0;) {
        WF_TRY(wf_stream_read(stream, discarded, sizeof discarded, &count));
        *length += count;
        WF_TRY(check_expansion(source, *length));
    }
    wf_stream_rewind(stream);
    return WEFT_OK;
}

static weft_status read_all(wf_stream *stream, const weft_allocator *allocator, char **text) {
    uint64_t length;
    WF_TRY(wf_stream_measure(stream, 0, &length));
    *text = wf_allocate(allocator, length + 1);
    if (!*text)
        return WEFT_ERROR_MEMORY;
    size_t count;
    WF_TRY(wf_stream_read(stream, *text, length, &count));
    (*text)[count] = '\0';
    if (strlen(*text) == count)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_FORMAT, "it has zero bytes, and is %s: save it as CSV in UTF-8",
                   wf_kind_of_bytes(*text, count));
}

weft_status wf_read_text(const wf_source *source, const weft_allocator *allocator, char **text) {
    wf_stream stream;
    *text = NULL;
    weft_status status = wf_stream_open(&stream, source, allocator);
    if (status == WEFT_OK)
        status = read_all(&stream, allocator, text);
    wf_stream_close(&stream);
    return status;
}

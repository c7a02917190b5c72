/* IDX: two zero bytes, a type code, the rank, 32-bit dimensions and the elements, all big-endian.
 */
#include "base/tensor.h"
#include "data/array.h"
#include "data/stream.h"
#include "io/file_kind.h"

typedef struct header {
    wf_encoding encoding;
    weft_shape shape;
} header;

static weft_status read_exactly(wf_stream *stream, void *to, size_t wanted, const char *what) {
    size_t count;
    WF_TRY(wf_stream_read(stream, to, wanted, &count));
    return count == wanted ? WEFT_OK
                           : wf_fail(WEFT_ERROR_FORMAT, "truncated: it ends within the %s", what);
}

static weft_status read_header(wf_stream *stream, header *found) {
    static const wf_encoding encodings[] = {
        [0x08] = {WEFT_U8, 1, false, true}, [0x09] = {WEFT_I32, 1, true, true},
        [0x0b] = {WEFT_I32, 2, true, true}, [0x0c] = {WEFT_I32, 4, true, true},
        [0x0d] = {WEFT_F32, 4, true, true}, [0x0e] = {WEFT_F64, 8, true, true}};
    unsigned char magic[4];
    WF_TRY(read_exactly(stream, magic, sizeof magic, "header"));
    if (magic[0] || magic[1] || magic[2] >= WF_LENGTH(encodings) || !encodings[magic[2]].bytes)
        return stream->is_gzip ? wf_fail(WEFT_ERROR_FORMAT, "not an IDX file, once decompressed")
                               : wf_fail_as_other_kind(stream->source, "not an IDX file");
    if (magic[3] > WEFT_MAX_RANK)
        return wf_fail(WEFT_ERROR_UNSUPPORTED, "the rank is %d, and at most %d is supported",
                       magic[3], WEFT_MAX_RANK);
    *found = (header){encodings[magic[2]], {.rank = magic[3]}};
    for (int64_t axis = 0; axis < found->shape.rank; axis++) {
        uint32_t length;
        WF_TRY(read_exactly(stream, &length, sizeof length, "header"));
        found->shape.dims[axis] = __builtin_bswap32(length);
    }
    return wf_check_stored_shape(&found->shape);
}

static weft_status read_contents(wf_stream *stream, const weft_allocator *allocator,
                                 weft_array **array) {
    header found = {0};
    WF_TRY(read_header(stream, &found));
    unsigned char skipped[4 + 4 * WEFT_MAX_RANK];
    const size_t header_bytes = (size_t)(4 + 4 * found.shape.rank);
    const size_t data_bytes = (size_t)(wf_count(&found.shape) * found.encoding.bytes);
    uint64_t length;
    WF_TRY(wf_stream_measure(stream, header_bytes + data_bytes, &length));
    WF_TRY(wf_check_stored_size(&found.shape, found.encoding, length - header_bytes));

    WF_TRY(wf_array_new(allocator, found.encoding.dtype, &found.shape, array));
    WF_TRY(read_exactly(stream, skipped, header_bytes, "header"));
    WF_TRY(read_exactly(stream, (*array)->tensor.data, data_bytes, "elements"));
    size_t surplus;
    WF_TRY(wf_stream_read(stream, skipped, 1, &surplus));
    WF_TRY(wf_check_stored_size(&found.shape, found.encoding, data_bytes + surplus));
    wf_decode_elements(&(*array)->tensor, found.encoding);
    return WEFT_OK;
}

static weft_status parse_idx(const wf_source *source, const weft_allocator *allocator,
                             weft_array **array) {
    wf_stream stream;
    weft_status status = wf_stream_open(&stream, source, allocator);
    if (status == WEFT_OK)
        status = read_contents(&stream, allocator, array);
    wf_stream_close(&stream);
    return status;
}

weft_array *weft_read_idx(const char *path, const weft_array_options *options) {
    return wf_read_array(parse_idx, path, options);
}

weft_array *weft_read_idx_from_memory(const void *bytes, size_t size,
                                      const weft_array_options *options) {
    return wf_read_array_from_memory(parse_idx, bytes, size, options);
}

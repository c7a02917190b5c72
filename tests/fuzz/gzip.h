/* Mutation cannot keep a gzip checksum right, so targets also compress their input themselves. */
#ifndef GZIP_H
#define GZIP_H

#include <stdbool.h>
#include <zlib.h>

#include "fuzz.h"

static inline bool is_gzip(const uint8_t *bytes, size_t size) {
    return size >= 2 && bytes[0] == 0x1f && bytes[1] == 0x8b;
}

static inline size_t write_member(const uint8_t *bytes, size_t size, uint8_t *to, size_t capacity) {
    enum { SMALLEST_GZIP_WINDOW = 16 + 9 };
    z_stream zlib = {.next_in = (uint8_t *)bytes,
                     .avail_in = (unsigned)size,
                     .next_out = to,
                     .avail_out = (unsigned)capacity};
    REQUIRE(deflateInit2(&zlib, 1, Z_DEFLATED, SMALLEST_GZIP_WINDOW, 1, 0) == Z_OK);
    REQUIRE(deflate(&zlib, Z_FINISH) == Z_STREAM_END && deflateEnd(&zlib) == Z_OK);
    return capacity - zlib.avail_out;
}

/* One member if `size` is even, and otherwise two. The caller frees the result. */
static inline uint8_t *gzipped(const uint8_t *bytes, size_t size, size_t *packed_size) {
    const size_t capacity = 2 * size + 128, first = size % 2 ? size / 2 : size;
    uint8_t *packed = malloc(capacity);
    REQUIRE(packed != NULL);
    *packed_size = write_member(bytes, first, packed, capacity);
    if (first < size)
        *packed_size += write_member(bytes + first, size - first, packed + *packed_size,
                                     capacity - *packed_size);
    return packed;
}

#endif

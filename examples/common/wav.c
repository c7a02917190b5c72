/* A WAV file is "RIFF", a length and "WAVE", and then chunks. Each has a name of four letters, a
 * length, that many bytes, and one more if the length is odd. Numbers are little-endian. */
#include "wav.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "complain.h"
#include "text_file.h"

enum { PCM = 1, FLOATS = 3, EXTENSIBLE = 0xfffe };
enum { FILE_HEADER = 12, CHUNK_HEADER = 8, PLAIN_FORMAT = 16, EXTENSIBLE_FORMAT = 40 };

typedef struct bytes {
    const unsigned char *data;
    size_t size;
} bytes;

static uint64_t number_at(const unsigned char *at, int width) {
    uint64_t number = 0;
    for (int i = 0; i < width; i++)
        number |= (uint64_t)at[i] << 8 * i;
    return number;
}

bool allocate_sound(sound *s) {
    s->samples = calloc((size_t)(s->frames * s->channels), sizeof *s->samples);
    return s->samples || complain("out of memory for %" PRId64 " frames of sound", s->frames);
}

/* ---- Reading ---- */

/* The first chunk of that name, or no bytes. A program that writes to a pipe, or is stopped, leaves
 * a length of 0 or one that is too large, and then the chunk lasts to the end of the file. A 0 is
 * believed only if the file's own length is right. */
static bytes find_chunk(bytes file, const char *name) {
    const bool was_finished = number_at(file.data + 4, 4) + CHUNK_HEADER == file.size;
    for (size_t at = FILE_HEADER; at + CHUNK_HEADER <= file.size;) {
        const size_t size = number_at(file.data + at + 4, 4), rest = file.size - at - CHUNK_HEADER;
        const bool is_open = size > rest || (size == 0 && !was_finished);
        if (memcmp(file.data + at, name, 4) == 0)
            return (bytes){file.data + at + CHUNK_HEADER, is_open ? rest : size};
        at += CHUNK_HEADER + size;
        /* Some programs leave the padding out. It is a zero, which begins no name. */
        at += size % 2 && at < file.size && file.data[at] == 0;
    }
    return (bytes){0};
}

/* PCM of 8 bits is unsigned, and wider PCM is signed. Unused bits are the low ones. */
static double decode(const unsigned char *at, int encoding, int width) {
    const union {
        uint64_t bits;
        double number;
    } wide = {number_at(at, width)};
    const union {
        uint32_t bits;
        float number;
    } narrow = {(uint32_t)wide.bits};
    if (encoding == FLOATS)
        return width == 4 ? narrow.number : wide.number;
    const double level = (double)wide.bits / (double)(UINT64_C(1) << (8 * width - 1));
    return width == 1 ? level - 1 : level < 1 ? level : level - 2;
}

static bool read_samples(const char *path, bytes format, bytes data, sound *s) {
    int encoding = (int)number_at(format.data, 2);
    if (encoding == EXTENSIBLE && format.size >= EXTENSIBLE_FORMAT)
        encoding = (int)number_at(format.data + 24, 2);
    if (encoding != PCM && encoding != FLOATS)
        return complain("%s is compressed (format %#x): save it as PCM or floats", path, encoding);
    s->channels = (int64_t)number_at(format.data + 2, 2);
    s->rate = (int64_t)number_at(format.data + 4, 4);
    const int64_t frame_bytes = (int64_t)number_at(format.data + 12, 2);
    if (s->channels == 0 || s->rate == 0 || frame_bytes % s->channels)
        return complain("%s is damaged: it has %" PRId64 " channels at %" PRId64
                        " Hz, in frames of %" PRId64 " bytes",
                        path, s->channels, s->rate, frame_bytes);
    const int width = (int)(frame_bytes / s->channels);
    if (encoding == PCM ? width < 1 || width > 4 : width != 4 && width != 8)
        return complain("%s has samples of %d bits, which cannot be read", path, 8 * width);
    s->frames = (int64_t)data.size / frame_bytes;
    if (s->frames == 0)
        return complain("%s has no samples", path);
    if (!allocate_sound(s))
        return false;
    for (int64_t i = 0; i < s->frames * s->channels; i++) {
        s->samples[i] = (float)decode(data.data + i * width, encoding, width);
        if (!isfinite(s->samples[i]))
            return complain("%s has an infinity or a NaN in frame %" PRId64, path, i / s->channels);
    }
    return true;
}

static bool parse_wav(const char *path, bytes file, sound *s) {
    if (file.size < FILE_HEADER || memcmp(file.data + 8, "WAVE", 4) != 0)
        return complain("%s is not a WAV file", path);
    if (memcmp(file.data, "RIFF", 4) != 0)
        return complain("%s is a variant of WAV, such as RF64 or RIFX: save it as plain WAV", path);
    const bytes format = find_chunk(file, "fmt ");
    if (format.size < PLAIN_FORMAT)
        return complain("%s is damaged: it does not give its format", path);
    return read_samples(path, format, find_chunk(file, "data"), s);
}

bool read_wav(const char *path, sound *s) {
    size_t size = 0;
    char *contents = read_file(path, &size);
    const bool ok = contents && parse_wav(path, (bytes){(unsigned char *)contents, size}, s);
    free(contents);
    return ok;
}

/* ---- Writing. Errors stick to the FILE, and are checked at the end. ---- */

static void put_number(FILE *file, int64_t number, int width) {
    for (int i = 0; i < width; i++)
        (void)putc((int)(number >> 8 * i & 0xff), file);
}

static void put_chunk_header(FILE *file, const char *name, int64_t size) {
    (void)fputs(name, file);
    put_number(file, size, 4);
}

/* A format other than PCM ends with the size of its extension, and needs a chunk "fact". */
static void put_header(FILE *file, const sound *s, int64_t file_bytes, int64_t data_bytes) {
    put_chunk_header(file, "RIFF", file_bytes - CHUNK_HEADER);
    (void)fputs("WAVE", file);
    put_chunk_header(file, "fmt ", PLAIN_FORMAT + 2);
    put_number(file, FLOATS, 2);
    put_number(file, s->channels, 2);
    put_number(file, s->rate, 4);
    put_number(file, s->rate * s->channels * 4, 4); /* bytes per second */
    put_number(file, s->channels * 4, 2);           /* bytes per frame */
    put_number(file, 32, 2);                        /* bits per sample */
    put_number(file, 0, 2);
    put_chunk_header(file, "fact", 4);
    put_number(file, s->frames, 4);
    put_chunk_header(file, "data", data_bytes);
}

bool write_wav(const char *path, const sound *s) {
    const int64_t count = s->frames * s->channels;
    const int64_t file_bytes = FILE_HEADER + 3 * CHUNK_HEADER + PLAIN_FORMAT + 2 + 4 + 4 * count;
    if (file_bytes > UINT32_MAX)
        return complain("%s would be over 4 GiB, the limit of WAV", path);
    FILE *file = fopen(path, "wb");
    if (!file)
        return complain("%s: %s", path, strerror(errno));
    put_header(file, s, file_bytes, 4 * count);
    for (int64_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, &s->samples[i], sizeof bits);
        put_number(file, bits, 4);
    }
    const bool failed = ferror(file);
    return (fclose(file) == 0 && !failed) || complain("%s: %s", path, strerror(errno));
}

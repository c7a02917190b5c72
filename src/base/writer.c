#include "base/writer.h"

#include <stdbool.h>
#include <stdio.h>

wf_writer wf_writer_on(char *text, size_t capacity) {
    if (text && capacity)
        text[0] = '\0';
    return (wf_writer){text, text ? capacity : 0, 0};
}

void wf_write(wf_writer *out, const char *format, ...) {
    const bool has_room = out->length < out->capacity;
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(has_room ? out->text + out->length : NULL,
                                 has_room ? out->capacity - out->length : 0, format, arguments);
    va_end(arguments);
    out->length += length > 0 ? (size_t)length : 0;
}

char wf_byte_for_xml(const char *start, const char *at) {
    if (at - start >= 2 && at[-2] == '\xef' && at[-1] == '\xbf' && (unsigned char)*at >= 0xbe)
        return '\xbd';
    return *at;
}

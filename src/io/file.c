#include "io/file.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* For what a function of platform/files.h returned. */
static weft_status status_of(const char *problem) {
    if (!problem)
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_IO, "%s%s%s", problem, errno ? ": " : "",
                   errno ? strerror(errno) : "");
}

weft_status wf_source_open(wf_source *source, const char *path) {
    *source = (wf_source){.name = path ? path : "(no path)", .file = WF_NO_FILE};
    if (!path)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the path is NULL");
    const weft_status status = status_of(wf_open_file(path, &source->file, &source->size));
    if (status)
        wf_source_close(source);
    return status;
}

weft_status wf_source_from_memory(wf_source *source, const void *bytes, size_t size) {
    *source = (wf_source){"memory", bytes ? size : 0, bytes ? bytes : "", WF_NO_FILE};
    return bytes || size == 0 ? WEFT_OK : wf_fail(WEFT_ERROR_ARGUMENT, "the bytes are NULL");
}

void wf_source_close(wf_source *source) {
    wf_close_file(&source->file);
}

weft_status wf_source_read(const wf_source *source, uint64_t offset, void *to, size_t count) {
    if (offset > source->size || count > source->size - offset)
        return wf_fail(WEFT_ERROR_FORMAT,
                       "truncated: %zu bytes are needed at offset %" PRIu64
                       ", but it ends at %" PRIu64,
                       count, offset, source->size);
    if (!source->memory)
        return status_of(wf_read_file(source->file, offset, to, count));
    if (count > 0)
        memcpy(to, source->memory + offset, count);
    return WEFT_OK;
}

weft_status wf_source_map(const wf_source *source, wf_mapping *mapping) {
    return status_of(wf_map_file(source->file, source->size, mapping));
}

weft_status wf_sink_open(wf_sink *sink, const char *path) {
    *sink = (wf_sink){.name = path ? path : "(no path)", .draft.file = WF_NO_FILE};
    sink->status = path && *path ? status_of(wf_open_draft(&sink->draft, path))
                                 : wf_fail(WEFT_ERROR_ARGUMENT, "the path is NULL or empty");
    return sink->status;
}

void wf_sink_to_memory(wf_sink *sink, void *memory, size_t capacity) {
    *sink = (wf_sink){.name = "memory", .draft.file = WF_NO_FILE, .memory = memory};
    sink->capacity = memory ? capacity : 0;
}

weft_status wf_sink_flush(wf_sink *sink) {
    const size_t count = sink->buffered;
    sink->buffered = 0;
    return status_of(wf_write_draft(&sink->draft, sink->buffer, count));
}

static weft_status write_buffered(wf_sink *sink, const void *bytes, size_t count) {
    if (count > sink->draft.most_bytes - sink->size)
        return wf_fail(WEFT_ERROR_IO, "the file is too large: this process's limit is %zu bytes",
                       (size_t)sink->draft.most_bytes);
    if (count > sizeof sink->buffer - sink->buffered)
        WF_TRY(wf_sink_flush(sink));
    if (count > sizeof sink->buffer)
        return status_of(wf_write_draft(&sink->draft, bytes, count));
    memcpy(sink->buffer + sink->buffered, bytes, count);
    sink->buffered += count;
    return WEFT_OK;
}

weft_status wf_sink_write(wf_sink *sink, const void *bytes, size_t count) {
    if (sink->status != WEFT_OK || count == 0)
        return sink->status;
    if (sink->draft.file != WF_NO_FILE) {
        sink->status = write_buffered(sink, bytes, count);
    } else if (sink->size < sink->capacity) {
        const size_t room = sink->capacity - sink->size;
        memcpy(sink->memory + sink->size, bytes, count < room ? count : room);
    }
    sink->size += count;
    return sink->status;
}

weft_status wf_sink_print(wf_sink *sink, const char *format, ...) {
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (sink->status == WEFT_OK && (length < 0 || length >= (int)sizeof text))
        sink->status = wf_fail(WEFT_ERROR_ARGUMENT, "a text is too long to write");
    return wf_sink_write(sink, text, (size_t)length);
}

weft_status wf_sink_finish(wf_sink *sink, weft_status status) {
    status = status ? status : sink->status;
    if (sink->draft.file == WF_NO_FILE)
        return status;
    status = status ? status : wf_sink_flush(sink);
    status = status ? status : status_of(wf_publish_draft(&sink->draft));
    wf_close_draft(&sink->draft);
    return status;
}

#include "io/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static weft_status fail_with_errno(const char *action) {
    wf_set_error(WEFT_ERROR_IO, "cannot %s: %m", action);
    return WEFT_ERROR_IO;
}

static weft_status check_regular(const struct stat *status) {
    if (S_ISREG(status->st_mode))
        return WEFT_OK;
    return wf_fail(WEFT_ERROR_IO, "it is %s, not a file",
                   S_ISDIR(status->st_mode) ? "a folder" : "a device, pipe or socket");
}

weft_status wf_source_open(wf_source *source, const char *path) {
    *source = (wf_source){.name = path ? path : "(no path)", .file = -1};
    if (!path)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the path is NULL");
    /* Without O_NONBLOCK, opening a pipe would wait for a writer before it could be refused. */
    source->file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat status;
    const weft_status opened = source->file < 0 || fstat(source->file, &status) != 0
                                   ? fail_with_errno("open the file")
                                   : check_regular(&status);
    if (opened == WEFT_OK)
        source->size = (uint64_t)status.st_size;
    else
        wf_source_close(source);
    return opened;
}

weft_status wf_source_from_memory(wf_source *source, const void *bytes, size_t size) {
    *source = (wf_source){"memory", bytes ? size : 0, bytes ? bytes : "", -1};
    return bytes || size == 0 ? WEFT_OK : wf_fail(WEFT_ERROR_ARGUMENT, "the bytes are NULL");
}

void wf_source_close(wf_source *source) {
    if (source->file >= 0)
        close(source->file);
    source->file = -1;
}

weft_status wf_source_read(const wf_source *source, uint64_t offset, void *to, size_t count) {
    if (offset > source->size || count > source->size - offset)
        return wf_fail(WEFT_ERROR_FORMAT,
                       "truncated: %zu bytes are needed at offset %" PRIu64
                       ", but it ends at %" PRIu64,
                       count, offset, source->size);
    if (source->memory && count > 0) {
        memcpy(to, source->memory + offset, count);
        return WEFT_OK;
    }
    for (size_t done = 0; done < count;) {
        const ssize_t length =
            pread(source->file, (char *)to + done, count - done, (off_t)(offset + done));
        if (length == 0)
            return wf_fail(WEFT_ERROR_IO, "the file became shorter while it was being read");
        if (length < 0 && errno != EINTR)
            return fail_with_errno("read the file");
        done += length > 0 ? (size_t)length : 0;
    }
    return WEFT_OK;
}

static int folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash - path) + 1 : 0;
}

static weft_status create_temporary(wf_sink *sink, mode_t permissions) {
    for (int attempt = 0; attempt < 10000; attempt++) {
        if (snprintf(sink->temporary, PATH_MAX, "%.*s.weft-%ld-%d.tmp", folder_length(sink->target),
                     sink->target, (long)getpid(), attempt) >= PATH_MAX)
            return wf_fail(WEFT_ERROR_IO, "the path is too long");
        sink->file = open(sink->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, permissions);
        if (sink->file >= 0 || errno != EEXIST)
            break;
    }
    return sink->file < 0 ? fail_with_errno("create the file") : WEFT_OK;
}

static weft_status open_beside(wf_sink *sink, const char *path) {
    if (!path || !*path)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the path is NULL or empty");
    struct stat old;
    if (stat(path, &old) != 0) {
        if (errno != ENOENT)
            return fail_with_errno("create the file");
        (void)snprintf(sink->target, PATH_MAX, "%s", path);
        return create_temporary(sink, 0666);
    }
    WF_TRY(check_regular(&old));
    if (!realpath(path, sink->target) || faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) != 0)
        return fail_with_errno("replace the file");
    WF_TRY(create_temporary(sink, 0600));
    (void)fchmod(sink->file, old.st_mode & 0777); /* not every file system has permissions */
    return WEFT_OK;
}

weft_status wf_sink_open(wf_sink *sink, const char *path) {
    *sink = (wf_sink){.name = path ? path : "(no path)", .file = -1};
    sink->status = open_beside(sink, path);
    return sink->status;
}

void wf_sink_to_memory(wf_sink *sink, void *memory, size_t capacity) {
    *sink = (wf_sink){
        .name = "memory", .file = -1, .memory = memory, .capacity = memory ? capacity : 0};
}

static weft_status write_fully(int file, const unsigned char *bytes, size_t count) {
    for (size_t done = 0; done < count;) {
        const ssize_t length = write(file, bytes + done, count - done);
        if (length < 0 && errno != EINTR)
            return fail_with_errno("write the file");
        done += length > 0 ? (size_t)length : 0;
    }
    return WEFT_OK;
}

static weft_status write_buffered(wf_sink *sink, const void *bytes, size_t count) {
    if (count > sizeof sink->buffer - sink->buffered) {
        WF_TRY(write_fully(sink->file, sink->buffer, sink->buffered));
        sink->buffered = 0;
    }
    if (count > sizeof sink->buffer)
        return write_fully(sink->file, bytes, count);
    memcpy(sink->buffer + sink->buffered, bytes, count);
    sink->buffered += count;
    return WEFT_OK;
}

weft_status wf_sink_write(wf_sink *sink, const void *bytes, size_t count) {
    if (sink->status != WEFT_OK || count == 0)
        return sink->status;
    if (sink->file >= 0) {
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

/* Makes the new name survive a power cut. The file is already in place, so failing is harmless. */
static void sync_folder_of(const char *path) {
    char folder[PATH_MAX + 1];
    (void)snprintf(folder, sizeof folder, "%.*s.", folder_length(path), path);
    const int file = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (file >= 0) {
        (void)fsync(file);
        close(file);
    }
}

weft_status wf_sink_finish(wf_sink *sink, weft_status status) {
    if (status == WEFT_OK)
        status = sink->status;
    if (sink->file < 0)
        return status;
    if (status == WEFT_OK)
        status = write_fully(sink->file, sink->buffer, sink->buffered);
    if (status == WEFT_OK && fsync(sink->file) != 0 && errno != EINVAL)
        status = fail_with_errno("write the file");
    if (close(sink->file) != 0 && status == WEFT_OK)
        status = fail_with_errno("write the file");
    sink->file = -1;
    if (status == WEFT_OK && rename(sink->temporary, sink->target) != 0)
        status = fail_with_errno("replace the file");
    if (status == WEFT_OK)
        sync_folder_of(sink->target);
    else
        unlink(sink->temporary);
    return status;
}

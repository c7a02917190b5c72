#include "io/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "io/file_access.h"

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

static int open_folder_of(const char *path, int flags, mode_t permissions) {
    char folder[PATH_MAX + 1];
    (void)snprintf(folder, sizeof folder, "%.*s.", folder_length(path), path);
    return open(folder, flags | O_CLOEXEC, permissions);
}

/* Sets the target to the end of a chain of links, where there need be no file yet. */
static weft_status follow_links(wf_sink *sink, const char *path) {
    enum { MOST_LINKS = 40 };
    char link[PATH_MAX];
    for (int links = 0, kept = 0; links <= MOST_LINKS; links++) {
        const int room = PATH_MAX - kept;
        if (snprintf(sink->target + kept, (size_t)room, "%s", links ? link : path) >= room)
            return wf_fail(WEFT_ERROR_IO, "the path is too long");
        const ssize_t length = readlink(sink->target, link, sizeof link - 1);
        /* /dev/fd/N of a memfd or an unlinked file leads to it by a name that is not real. */
        if (length < 0 && errno == ENOENT && links > 0 && sink->replaces)
            return wf_fail(WEFT_ERROR_IO, "cannot replace the file: it is in no folder");
        if (length < 0)
            return errno == EINVAL || errno == ENOENT ? WEFT_OK : fail_with_errno("find the file");
        link[length] = '\0';
        kept = *link == '/' ? 0 : folder_length(sink->target);
    }
    return wf_fail(WEFT_ERROR_IO, "the path has too many links");
}

/* Finds a free name beside the target. `take` tries one, and fails as a system call does. */
static bool name_temporary(wf_sink *sink, int (*take)(wf_sink *sink)) {
    for (int attempt = 0; attempt < 10000; attempt++) {
        errno = ENAMETOOLONG;
        if (snprintf(sink->temporary, PATH_MAX, "%.*s.weft-%ld-%d.tmp", folder_length(sink->target),
                     sink->target, (long)getpid(), attempt) < PATH_MAX &&
            take(sink) >= 0)
            return true;
        if (errno != EEXIST && errno != EINTR)
            break;
    }
    *sink->temporary = '\0';
    return false;
}

static weft_status inherit_access(const wf_sink *sink) {
    return sink->replaces ? wf_inherit_access(sink->file, sink->target, &sink->old) : WEFT_OK;
}

static mode_t first_permissions(const wf_sink *sink) {
    return sink->replaces ? 0600 : 0666;
}

static int create_named(wf_sink *sink) {
    const int flags = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
    sink->file = open(sink->temporary, flags, first_permissions(sink));
    return sink->file;
}

/* Where the file system allows it, the file has no name until it is whole, so that a process that
 * is killed leaves nothing behind. */
static weft_status create_temporary(wf_sink *sink) {
    sink->file = open_folder_of(sink->target, O_RDWR | O_TMPFILE, first_permissions(sink));
    if (sink->file < 0 && !name_temporary(sink, create_named))
        return fail_with_errno("create the file");
    return inherit_access(sink);
}

static weft_status open_beside(wf_sink *sink, const char *path) {
    if (!path || !*path)
        return wf_fail(WEFT_ERROR_ARGUMENT, "the path is NULL or empty");
    sink->replaces = stat(path, &sink->old) == 0;
    if (!sink->replaces && errno != ENOENT)
        return fail_with_errno("create the file");
    if (sink->replaces)
        WF_TRY(check_regular(&sink->old));
    if (sink->replaces && faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) != 0)
        return fail_with_errno("replace the file");
    WF_TRY(follow_links(sink, path));
    struct rlimit limit;
    sink->capacity = getrlimit(RLIMIT_FSIZE, &limit) == 0 ? limit.rlim_cur : SIZE_MAX;
    return create_temporary(sink);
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
        if (length == 0)
            return wf_fail(WEFT_ERROR_IO, "cannot write the file: it takes no more bytes");
        if (length < 0 && errno != EINTR)
            return fail_with_errno("write the file");
        done += length > 0 ? (size_t)length : 0;
    }
    return WEFT_OK;
}

static weft_status write_buffered(wf_sink *sink, const void *bytes, size_t count) {
    if (count > sink->capacity - sink->size) /* trying would end the process with SIGXFSZ */
        return wf_fail(WEFT_ERROR_IO, "the file is too large: this process's limit is %zu bytes",
                       sink->capacity);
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

static weft_status sync_file(int file) {
    while (fsync(file) != 0 && errno != EINVAL) /* which says that this file system cannot */
        if (errno != EINTR)
            return fail_with_errno("write the file");
    return WEFT_OK;
}

/* Makes the new name survive a power cut. The file is already in place, so failing is harmless. */
static void sync_folder_of(const char *path) {
    const int folder = open_folder_of(path, O_RDONLY | O_DIRECTORY, 0);
    if (folder < 0)
        return;
    while (fsync(folder) != 0 && errno == EINTR)
        continue;
    close(folder);
}

static int link_unnamed(wf_sink *sink) {
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", sink->file);
    return linkat(AT_FDCWD, path, AT_FDCWD, sink->temporary, AT_SYMLINK_FOLLOW);
}

static weft_status copy_to_named(wf_sink *sink, const wf_source *unnamed) {
    if (!name_temporary(sink, create_named))
        return fail_with_errno("create the file");
    WF_TRY(inherit_access(sink));
    for (uint64_t at = 0; at < unnamed->size; at += sizeof sink->buffer) {
        const size_t count = (size_t)wf_min(sizeof sink->buffer, (int64_t)(unnamed->size - at));
        WF_TRY(wf_source_read(unnamed, at, sink->buffer, count));
        WF_TRY(write_fully(sink->file, sink->buffer, count));
    }
    return WEFT_OK;
}

/* The slow sync comes first, while a kill still leaves nothing. */
static weft_status give_name(wf_sink *sink) {
    WF_TRY(sync_file(sink->file));
    if (name_temporary(sink, link_unnamed))
        return WEFT_OK;
    /* A sandbox may lack /proc, or forbid links. */
    wf_source unnamed = {.size = sink->size, .file = sink->file};
    sink->file = -1;
    const weft_status status = copy_to_named(sink, &unnamed);
    wf_source_close(&unnamed);
    return status;
}

static weft_status complete_temporary(wf_sink *sink) {
    WF_TRY(write_fully(sink->file, sink->buffer, sink->buffered));
    if (!*sink->temporary)
        WF_TRY(give_name(sink));
    return sync_file(sink->file);
}

weft_status wf_sink_finish(wf_sink *sink, weft_status status) {
    if (status == WEFT_OK)
        status = sink->status;
    if (sink->file < 0)
        return status;
    if (status == WEFT_OK)
        status = complete_temporary(sink);
    if (sink->file >= 0 && close(sink->file) != 0 && errno != EINTR && status == WEFT_OK)
        status = fail_with_errno("write the file");
    sink->file = -1;
    if (status == WEFT_OK && rename(sink->temporary, sink->target) != 0)
        status = fail_with_errno("replace the file");
    if (status == WEFT_OK)
        sync_folder_of(sink->target);
    else if (*sink->temporary)
        unlink(sink->temporary);
    return status;
}

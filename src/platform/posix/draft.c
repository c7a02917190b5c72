/* Replacing a file in one step. The draft is written in the target's folder, synced, and then
 * renamed over the target. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "platform/posix/files.h"

static int open_folder_of(const char *path, int flags, mode_t permissions) {
    char folder[WF_PATH_BYTES + 1];
    (void)snprintf(folder, sizeof folder, "%.*s.", wf_folder_length(path), path);
    return open(folder, flags | O_CLOEXEC, permissions);
}

/* A replacement is private until it has inherited the old file's access. */
static mode_t first_permissions(const wf_draft *draft) {
    return draft->replaces ? 0600 : 0666;
}

/* Sets the target to the end of a chain of links, where there need be no file yet. */
static const char *follow_links(wf_draft *draft, const char *path) {
    enum { MOST_LINKS = 40 };
    char link[WF_PATH_BYTES];
    for (int links = 0, kept = 0; links <= MOST_LINKS; links++) {
        const int room = WF_PATH_BYTES - kept;
        if (snprintf(draft->target + kept, (size_t)room, "%s", links ? link : path) >= room)
            return wf_own_problem("the path is too long");
        const ssize_t length = readlink(draft->target, link, sizeof link - 1);
        /* /dev/fd/N of a memfd or an unlinked file leads to it by a name that is not real. */
        if (length < 0 && errno == ENOENT && links > 0 && draft->replaces)
            return wf_own_problem("cannot replace the file: it is in no folder");
        if (length < 0)
            return errno == EINVAL || errno == ENOENT ? NULL : "cannot find the file";
        link[length] = '\0';
        kept = *link == '/' ? 0 : wf_folder_length(draft->target);
    }
    return wf_own_problem("the path has too many links");
}

/* Finds a free name beside the target. `take` tries one, and fails as a system call does. */
static bool name_temporary(wf_draft *draft, int (*take)(wf_draft *draft)) {
    for (int attempt = 0; attempt < 10000; attempt++) {
        errno = ENAMETOOLONG;
        if (snprintf(draft->temporary, WF_PATH_BYTES, "%.*s.weft-%ld-%d.tmp",
                     wf_folder_length(draft->target), draft->target, (long)getpid(),
                     attempt) < WF_PATH_BYTES &&
            take(draft) >= 0)
            return true;
        if (errno != EEXIST && errno != EINTR)
            break;
    }
    *draft->temporary = '\0';
    return false;
}

static const char *inherit_access(const wf_draft *draft) {
    return draft->replaces ? wf_inherit_access(draft->file, draft->target, &draft->old) : NULL;
}

static int create_named(wf_draft *draft) {
    draft->file =
        open(draft->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, first_permissions(draft));
    return draft->file;
}

/* Where Linux's file system allows it, the file has no name until it is whole, so that a process
 * that is killed leaves nothing behind. */
static const char *create_temporary(wf_draft *draft) {
#ifdef O_TMPFILE
    draft->file = open_folder_of(draft->target, O_RDWR | O_TMPFILE, first_permissions(draft));
#endif
    if (draft->file < 0 && !name_temporary(draft, create_named))
        return "cannot create the file";
    return inherit_access(draft);
}

const char *wf_open_draft(wf_draft *draft, const char *path) {
    struct stat old = {0};
    draft->replaces = stat(path, &old) == 0;
    draft->old = (wf_file_access){old.st_uid, old.st_gid, old.st_mode};
    if (!draft->replaces && errno != ENOENT)
        return "cannot create the file";
    if (draft->replaces)
        TRY(wf_check_regular(&old));
    if (draft->replaces && faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) != 0)
        return "cannot replace the file";
    TRY(follow_links(draft, path));
    struct rlimit limit;
    draft->most_bytes = getrlimit(RLIMIT_FSIZE, &limit) == 0 ? limit.rlim_cur : SIZE_MAX;
    return create_temporary(draft);
}

const char *wf_write_draft(const wf_draft *draft, const void *bytes, size_t count) {
    for (size_t done = 0; done < count;) {
        const ssize_t length =
            write(draft->file, (const char *)bytes + done, wf_piece_of(count - done));
        if (length == 0)
            return wf_own_problem("cannot write the file: it takes no more bytes");
        if (length < 0 && errno != EINTR)
            return "cannot write the file";
        done += length > 0 ? (size_t)length : 0;
    }
    return NULL;
}

static const char *sync_file(int file) {
#ifdef F_FULLFSYNC /* On macOS, fsync() leaves the data in the drive's cache. */
    if (fcntl(file, F_FULLFSYNC) == 0)
        return NULL;
#endif
    while (fsync(file) != 0 && errno != EINVAL) /* which says that this file system cannot */
        if (errno != EINTR)
            return "cannot write the file";
    return NULL;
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

static int link_unnamed(wf_draft *draft) {
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", draft->file);
    return linkat(AT_FDCWD, path, AT_FDCWD, draft->temporary, AT_SYMLINK_FOLLOW);
}

static const char *copy_to_named(wf_draft *draft, int unnamed) {
    enum { PIECE_BYTES = 4096 };
    char piece[PIECE_BYTES];
    if (!name_temporary(draft, create_named))
        return "cannot create the file";
    TRY(inherit_access(draft));
    const off_t size = lseek(unnamed, 0, SEEK_END);
    for (off_t at = 0; at < size; at += PIECE_BYTES) {
        const size_t count = (size_t)(size - at < PIECE_BYTES ? size - at : PIECE_BYTES);
        TRY(wf_read_file(unnamed, (uint64_t)at, piece, count));
        TRY(wf_write_draft(draft, piece, count));
    }
    return size < 0 ? "cannot read the file" : NULL;
}

/* Syncing is slow, so it is done before the file has a name that a killed process would leave. */
static const char *give_name(wf_draft *draft) {
    TRY(sync_file(draft->file));
    if (name_temporary(draft, link_unnamed))
        return NULL;
    /* A sandbox may lack /proc, or forbid links. */
    const int unnamed = draft->file;
    draft->file = WF_NO_FILE;
    const char *problem = copy_to_named(draft, unnamed);
    close(unnamed);
    return problem;
}

const char *wf_publish_draft(wf_draft *draft) {
    if (!*draft->temporary)
        TRY(give_name(draft));
    TRY(sync_file(draft->file));
    const bool closed = close(draft->file) == 0 || errno == EINTR;
    draft->file = WF_NO_FILE;
    if (!closed)
        return "cannot write the file";
    if (rename(draft->temporary, draft->target) != 0)
        return "cannot replace the file";
    *draft->temporary = '\0';
    sync_folder_of(draft->target);
    return NULL;
}

void wf_close_draft(wf_draft *draft) {
    wf_close_file(&draft->file);
    if (*draft->temporary)
        unlink(draft->temporary);
}

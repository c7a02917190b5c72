#include "faults/system_calls.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "faults/wrap.h"
#include "support/sweep.h"

file_system the_file_system;

static bool is_struck(const char *call, bool can_be) {
    file_system *system = &the_file_system;
    if (!system->is_watched)
        return false;
    const bool struck = can_be && test_point_fails(TEST_SYSTEM_CALL);
    const size_t used = strlen(system->log);
    (void)snprintf(system->log + used, sizeof system->log - used, "%s%s ", call, struck ? "!" : "");
    return struck;
}

static int suffer(void) {
    if (the_file_system.mishap == KILLED)
        (void)raise(SIGKILL);
    errno = the_file_system.mishap == INTERRUPTED ? EINTR : ENOSPC;
    return -1;
}

static bool fails(const char *call) {
    return is_struck(call, the_file_system.mishap == DISK_FULL || the_file_system.mishap == KILLED);
}

static bool fails_or_is_interrupted(const char *call) {
    return the_file_system.mishap == INTERRUPTED ? is_struck(call, true) : fails(call);
}

static int refuse(int error) {
    errno = error;
    return -1;
}

WRAP(int, stat, (const char *path, struct stat *status)) {
    return fails("stat") ? suffer() : REAL(stat)(path, status);
}

WRAP(int, faccessat, (int folder, const char *path, int mode, int flags)) {
    return fails("access") ? suffer() : REAL(faccessat)(folder, path, mode, flags);
}

WRAP(ssize_t, readlink, (const char *path, char *text, size_t capacity)) {
    return fails("readlink") ? suffer() : REAL(readlink)(path, text, capacity);
}

WRAP(int, open, (const char *path, int flags, ...)) {
    const bool is_unnamed = (flags & O_TMPFILE) == O_TMPFILE,
               creates = is_unnamed || flags & O_CREAT;
    va_list arguments;
    va_start(arguments, flags);
    const mode_t permissions = creates ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    if (is_unnamed && the_file_system.is_watched && the_file_system.lacks_unnamed_files)
        return refuse(EOPNOTSUPP);
    return fails_or_is_interrupted(is_unnamed ? "open_unnamed"
                                   : creates  ? "create"
                                              : "open_folder")
               ? suffer()
               : REAL(open)(path, flags, permissions);
}

WRAP(int, fchown, (int file, uid_t user, gid_t group)) {
    return fails("chown") ? suffer() : REAL(fchown)(file, user, group);
}

WRAP(int, fchmod, (int file, mode_t permissions)) {
    return fails("chmod") ? suffer() : REAL(fchmod)(file, permissions);
}

WRAP(ssize_t, write, (int file, const void *bytes, size_t count)) {
    const enum mishap mishap = the_file_system.mishap;
    if (!is_struck("write", mishap != NOTHING))
        return REAL(write)(file, bytes, count);
    if (mishap == STALLED)
        return 0;
    const ssize_t written =
        mishap == SHORT_WRITE || mishap == KILLED ? REAL(write)(file, bytes, (count + 1) / 2) : 0;
    return mishap == SHORT_WRITE ? written : suffer();
}

WRAP(int, fsync, (int file)) {
    if (!the_file_system.is_watched)
        return REAL(fsync)(file);
    struct stat status;
    const bool is_folder = fstat(file, &status) == 0 && S_ISDIR(status.st_mode);
    /* The log is all that a test can see of a sync, and real ones would take minutes. */
    return fails_or_is_interrupted(is_folder ? "sync_folder" : "sync") ? suffer() : 0;
}

WRAP(int, linkat, (int from_folder, const char *from, int to_folder, const char *to, int flags)) {
    if (the_file_system.is_watched && the_file_system.lacks_links)
        return refuse(EPERM);
    return fails("link") ? suffer() : REAL(linkat)(from_folder, from, to_folder, to, flags);
}

/* As on Linux, the file is closed even if that fails. */
WRAP(int, close, (int file)) {
    const int result = REAL(close)(file);
    return fails_or_is_interrupted("close") ? suffer() : result;
}

WRAP(int, rename, (const char *from, const char *to)) {
    return fails("rename") ? suffer() : REAL(rename)(from, to);
}

WRAP(int, unlink, (const char *path)) {
    return fails("unlink") ? suffer() : REAL(unlink)(path);
}

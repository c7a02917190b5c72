/* Paths, and reading files. */
#include "platform/posix/files.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

_Static_assert(WF_PATH_BYTES >= PATH_MAX, "realpath() may write PATH_MAX bytes");

wf_path_kind wf_kind_of_path(const char *path) {
    struct stat status;
    if (stat(path, &status) != 0)
        return WF_PATH_MISSING;
    return S_ISDIR(status.st_mode) ? WF_PATH_FOLDER : WF_PATH_FILE;
}

bool wf_is_absolute(const char *path) {
    return *path == '/';
}

int wf_folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash - path) + 1 : 0;
}

bool wf_resolve_path(const char *path, char resolved[WF_PATH_BYTES]) {
    return realpath(path, resolved) != NULL;
}

const char *wf_check_regular(const struct stat *status) {
    if (S_ISREG(status->st_mode))
        return NULL;
    return wf_own_problem(S_ISDIR(status->st_mode) ? "it is a folder, not a file"
                                                   : "it is a device, pipe or socket, not a file");
}

const char *wf_open_file(const char *path, int *file, uint64_t *size) {
    /* Without O_NONBLOCK, opening a pipe would wait for a writer before it could be refused. */
    *file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat status;
    if (*file < 0 || fstat(*file, &status) != 0)
        return "cannot open the file";
    TRY(wf_check_regular(&status));
    *size = (uint64_t)status.st_size;
    return NULL;
}

const char *wf_read_file(int file, uint64_t offset, void *to, size_t count) {
    for (size_t done = 0; done < count;) {
        const ssize_t length =
            pread(file, (char *)to + done, wf_piece_of(count - done), (off_t)(offset + done));
        if (length == 0)
            return wf_own_problem("the file became shorter while it was being read");
        if (length < 0 && errno != EINTR)
            return "cannot read the file";
        done += length > 0 ? (size_t)length : 0;
    }
    return NULL;
}

void wf_close_file(int *file) {
    if (*file != WF_NO_FILE)
        close(*file);
    *file = WF_NO_FILE;
}

/* What the sources that work with files on Linux share. */
#ifndef WF_PLATFORM_LINUX_FILES_H
#define WF_PLATFORM_LINUX_FILES_H

#include <errno.h>
#include <sys/stat.h>

#include "platform/files.h"

/* Returns from the calling function if `call` has a problem. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        const char *tried = (call);                                                                \
        if (tried)                                                                                 \
            return tried;                                                                          \
    } while (0)

/* For a problem that no call to the system caused. */
static inline const char *wf_own_problem(const char *problem) {
    errno = 0;
    return problem;
}

const char *wf_check_regular(const struct stat *status);

/* Gives an open file, which is private so far, the access of the one that it is to replace. It
 * fails if the old file has an access control list that cannot be kept. The rest is kept as far as
 * the user and the file system allow, and nobody but this user gains any access. */
const char *wf_inherit_access(int file, const char *old_path, const wf_file_access *old);

#endif

/* What the sources that work with files on Linux and macOS share. */
#ifndef WF_PLATFORM_POSIX_FILES_H
#define WF_PLATFORM_POSIX_FILES_H

#include <sys/stat.h>

#include "platform/file_helpers.h"
#include "platform/files.h"

const char *wf_check_regular(const struct stat *status);

/* Gives an open file, which is private so far, the access of the one that it is to replace. It
 * fails if the old file has an access control list that cannot be kept. The rest is kept as far as
 * the user and the file system allow, and nobody but this user gains any access. Each system
 * has its own file_access.c. */
const char *wf_inherit_access(int file, const char *old_path, const wf_file_access *old);

#endif

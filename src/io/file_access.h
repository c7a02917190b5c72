/* Giving a new file the access of the one that it is to replace. */
#ifndef WF_IO_FILE_ACCESS_H
#define WF_IO_FILE_ACCESS_H

#include <sys/stat.h>

#include "base/error.h"

/* `file` is open, and private so far. It fails if the old file has an access control list that
 * cannot be kept. The rest is kept as far as the user and the file system allow, and nobody but
 * this user gains any access. */
weft_status wf_inherit_access(int file, const char *old_path, const struct stat *old);

#endif

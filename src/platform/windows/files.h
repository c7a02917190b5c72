/* What the sources that work with files on Windows share. */
#ifndef WF_PLATFORM_WINDOWS_FILES_H
#define WF_PLATFORM_WINDOWS_FILES_H

#include "platform/windows/system.h"

/* Refuses all but a regular file. */
const char *wf_check_regular(HANDLE file, BY_HANDLE_FILE_INFORMATION *status);

#endif

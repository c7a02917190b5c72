/* What the sources for Windows share: its header, its paths and its errors. */
#ifndef WF_PLATFORM_WINDOWS_SYSTEM_H
#define WF_PLATFORM_WINDOWS_SYSTEM_H

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include "platform/file_helpers.h"
#include "platform/files.h"

/* In UTF-16. */
typedef struct wf_wide_path {
    wchar_t text[WF_PATH_BYTES];
} wf_wide_path;

/* Gives the absolute path in the form that starts with \\?\, which may be longer than MAX_PATH.
 * These two leave the cause of a failure in GetLastError(). */
bool wf_widen_path(const char *path, wf_wide_path *wide);

/* Gives UTF-8, with `/` after each folder and without the \\?\. */
bool wf_narrow_path(const wchar_t *wide, char path[WF_PATH_BYTES]);

/* Opens a file or folder that exists, and keeps nobody from reading, replacing or removing it. */
HANDLE wf_open_shared(const char *path, DWORD access);

/* Sets errno to what is nearest to GetLastError(), and returns `problem`. */
const char *wf_system_problem(const char *problem);

/* Only 32 bits of a handle count, and INVALID_HANDLE_VALUE becomes WF_NO_FILE. */
static inline int wf_file_of(HANDLE handle) {
    return HandleToLong(handle);
}

static inline HANDLE wf_handle_of(int file) {
    return LongToHandle(file);
}

#endif

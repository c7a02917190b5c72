#include "platform/windows/system.h"

#include <string.h>
#include <wchar.h>

/* C:\folder becomes \\?\C:\folder, and \\server\share becomes \\?\UNC\server\share. */
static const wchar_t drive_prefix[] = L"\\\\?\\", share_prefix[] = L"\\\\?\\UNC";

static bool starts_with(const wchar_t *text, const wchar_t *start) {
    return wcsncmp(text, start, wcslen(start)) == 0;
}

static bool fail_with(DWORD error) {
    SetLastError(error);
    return false;
}

bool wf_widen_path(const char *path, wf_wide_path *wide) {
    enum { ROOM = WF_PATH_BYTES - sizeof share_prefix / sizeof(wchar_t) };
    wchar_t full[ROOM];
    if (!MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, wide->text, ROOM))
        return false;
    /* After the prefix Windows takes a path as it is, so this first deals with `/`, `.` and `..`.
     */
    const DWORD length = GetFullPathNameW(wide->text, ROOM, full, NULL);
    if (length == 0)
        return fail_with(ERROR_PATH_NOT_FOUND);
    if (length >= ROOM)
        return fail_with(ERROR_FILENAME_EXCED_RANGE);
    const bool has_prefix = starts_with(full, drive_prefix) || starts_with(full, L"\\\\.\\");
    const bool is_on_share = !has_prefix && starts_with(full, L"\\\\");
    wcscpy(wide->text, has_prefix ? L"" : is_on_share ? share_prefix : drive_prefix);
    wcscat(wide->text, is_on_share ? full + 1 : full);
    return true;
}

bool wf_narrow_path(const wchar_t *wide, char path[WF_PATH_BYTES]) {
    int kept = 0;
    if (starts_with(wide, share_prefix)) {
        wide += wcslen(share_prefix);
        path[kept++] = '/';
    } else if (starts_with(wide, drive_prefix)) {
        wide += wcslen(drive_prefix);
    }
    if (!WideCharToMultiByte(CP_UTF8, WC_ERR_INVALID_CHARS, wide, -1, path + kept,
                             WF_PATH_BYTES - kept, NULL, NULL))
        return false;
    for (char *separator = path; (separator = strchr(separator, '\\'));)
        *separator = '/';
    return true;
}

HANDLE wf_open_shared(const char *path, DWORD access) {
    wf_wide_path wide;
    if (!wf_widen_path(path, &wide))
        return INVALID_HANDLE_VALUE;
    /* Without the flag a folder cannot be opened. */
    return CreateFileW(wide.text, access, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
                       NULL, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, NULL);
}

static int nearest_errno(DWORD error) {
    switch (error) {
    case ERROR_FILE_NOT_FOUND:
    case ERROR_PATH_NOT_FOUND:
    case ERROR_INVALID_DRIVE:
    case ERROR_BAD_NETPATH:
    case ERROR_BAD_NET_NAME:
        return ENOENT;
    case ERROR_ACCESS_DENIED:
    case ERROR_PRIVILEGE_NOT_HELD:
        return EACCES;
    case ERROR_WRITE_PROTECT:
        return EROFS;
    case ERROR_SHARING_VIOLATION:
    case ERROR_LOCK_VIOLATION:
    case ERROR_USER_MAPPED_FILE:
        return EBUSY;
    case ERROR_FILE_EXISTS:
    case ERROR_ALREADY_EXISTS:
        return EEXIST;
    case ERROR_DISK_FULL:
    case ERROR_HANDLE_DISK_FULL:
        return ENOSPC;
    case ERROR_FILE_TOO_LARGE:
        return EFBIG;
    case ERROR_NOT_ENOUGH_MEMORY:
    case ERROR_OUTOFMEMORY:
    case ERROR_NO_SYSTEM_RESOURCES:
        return ENOMEM;
    case ERROR_TOO_MANY_OPEN_FILES:
        return EMFILE;
    case ERROR_FILENAME_EXCED_RANGE:
    case ERROR_INSUFFICIENT_BUFFER:
        return ENAMETOOLONG;
    case ERROR_NO_UNICODE_TRANSLATION:
        return EILSEQ;
    case ERROR_INVALID_NAME:
    case ERROR_BAD_PATHNAME:
        return EINVAL;
    case ERROR_DIRECTORY:
        return ENOTDIR;
    default:
        return EIO;
    }
}

const char *wf_system_problem(const char *problem) {
    errno = nearest_errno(GetLastError());
    return problem;
}

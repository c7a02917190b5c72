/* paths.h for Windows, where stat() gives every file the same number. */
#include <errno.h>
#include <io.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

#include "paths.h"

enum { PATH_BYTES = 4096 };

size_t folder_length(const char *path) {
    size_t length = strlen(path);
    while (length > 0 && !strchr("/\\:", path[length - 1]))
        length--;
    return length;
}

static bool identify(const char *path, BY_HANDLE_FILE_INFORMATION *found) {
    HANDLE file = CreateFileA(path, 0, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, NULL,
                              OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, NULL);
    if (file == INVALID_HANDLE_VALUE)
        return false;
    const bool is_known = GetFileInformationByHandle(file, found);
    CloseHandle(file);
    return is_known;
}

bool is_same_file(const char *first, const char *second) {
    BY_HANDLE_FILE_INFORMATION a, b;
    if (identify(first, &a) && identify(second, &b))
        return a.dwVolumeSerialNumber == b.dwVolumeSerialNumber &&
               a.nFileIndexHigh == b.nFileIndexHigh && a.nFileIndexLow == b.nFileIndexLow;
    char full_first[PATH_BYTES], full_second[PATH_BYTES];
    return _fullpath(full_first, first, PATH_BYTES) && _fullpath(full_second, second, PATH_BYTES) &&
           lstrcmpiA(full_first, full_second) == 0;
}

/* Access control lists are left for the write itself to report. */
bool can_be_written(const char *path, bool renames) {
    (void)renames;
    const DWORD attributes = GetFileAttributesA(path);
    if (attributes != INVALID_FILE_ATTRIBUTES) {
        errno = attributes & FILE_ATTRIBUTE_DIRECTORY ? EISDIR : EACCES;
        return !(attributes & (FILE_ATTRIBUTE_DIRECTORY | FILE_ATTRIBUTE_READONLY));
    }
    errno = ENOENT;
    return GetLastError() == ERROR_FILE_NOT_FOUND; /* and not its folder */
}

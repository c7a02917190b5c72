/* Paths, and reading files. */
#include "platform/windows/files.h"

wf_path_kind wf_kind_of_path(const char *path) {
    HANDLE file = wf_open_shared(path, FILE_READ_ATTRIBUTES);
    if (file == INVALID_HANDLE_VALUE)
        return WF_PATH_MISSING;
    BY_HANDLE_FILE_INFORMATION status;
    const bool is_folder = GetFileInformationByHandle(file, &status) &&
                           (status.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY);
    CloseHandle(file);
    return is_folder ? WF_PATH_FOLDER : WF_PATH_FILE;
}

bool wf_is_absolute(const char *path) {
    return *path == '/' || *path == '\\' || (*path && path[1] == ':');
}

/* In C:name the folder is the current one of that drive. */
int wf_folder_length(const char *path) {
    int length = 0;
    for (int i = 0; path[i]; i++)
        if (path[i] == '/' || path[i] == '\\' || (path[i] == ':' && i == 1))
            length = i + 1;
    return length;
}

static bool find_path_of(HANDLE file, char path[WF_PATH_BYTES]) {
    wf_wide_path wide;
    const DWORD length = GetFinalPathNameByHandleW(file, wide.text, WF_PATH_BYTES, 0);
    if (length >= WF_PATH_BYTES)
        SetLastError(ERROR_FILENAME_EXCED_RANGE);
    return length > 0 && length < WF_PATH_BYTES && wf_narrow_path(wide.text, path);
}

bool wf_resolve_path(const char *path, char resolved[WF_PATH_BYTES]) {
    HANDLE file = wf_open_shared(path, FILE_READ_ATTRIBUTES);
    const bool is_found = file != INVALID_HANDLE_VALUE && find_path_of(file, resolved);
    if (!is_found)
        (void)wf_system_problem(NULL);
    if (file != INVALID_HANDLE_VALUE)
        CloseHandle(file);
    return is_found;
}

const char *wf_check_regular(HANDLE file, BY_HANDLE_FILE_INFORMATION *status) {
    if (GetFileType(file) != FILE_TYPE_DISK)
        return wf_own_problem("it is a device, pipe or socket, not a file");
    if (!GetFileInformationByHandle(file, status))
        return wf_system_problem("cannot open the file");
    if (status->dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY)
        return wf_own_problem("it is a folder, not a file");
    return NULL;
}

const char *wf_open_file(const char *path, int *file, uint64_t *size) {
    *file = wf_file_of(wf_open_shared(path, GENERIC_READ));
    if (*file == WF_NO_FILE)
        return wf_system_problem("cannot open the file");
    BY_HANDLE_FILE_INFORMATION status = {0};
    TRY(wf_check_regular(wf_handle_of(*file), &status));
    *size = (uint64_t)status.nFileSizeHigh << 32 | status.nFileSizeLow;
    return NULL;
}

const char *wf_read_file(int file, uint64_t offset, void *to, size_t count) {
    for (size_t done = 0; done < count;) {
        const uint64_t at = offset + done;
        OVERLAPPED position = {.Offset = (DWORD)at, .OffsetHigh = (DWORD)(at >> 32)};
        DWORD length = 0;
        if (!ReadFile(wf_handle_of(file), (char *)to + done, (DWORD)wf_piece_of(count - done),
                      &length, &position) &&
            GetLastError() != ERROR_HANDLE_EOF)
            return wf_system_problem("cannot read the file");
        if (length == 0)
            return wf_own_problem("the file became shorter while it was being read");
        done += length;
    }
    return NULL;
}

void wf_close_file(int *file) {
    if (*file != WF_NO_FILE)
        CloseHandle(wf_handle_of(*file));
    *file = WF_NO_FILE;
}

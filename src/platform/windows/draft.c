/* Replacing a file in one step. The draft is written in the target's folder, flushed, and then
 * renamed over the target.
 *
 * Until it is whole the draft is marked for deletion, so Windows removes it if the process is
 * killed. */
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "platform/windows/files.h"

/* This must follow windows.h. */
#include <aclapi.h>

static bool mark_for_deletion(const wf_draft *draft, bool is_marked) {
    FILE_DISPOSITION_INFO disposition = {is_marked};
    return SetFileInformationByHandle(wf_handle_of(draft->file), FileDispositionInfo, &disposition,
                                      sizeof disposition);
}

/* Finds a free name beside the target. A draft that is marked for deletion shows as a name to which
 * access is denied, and not as one that exists, so this process tries no name twice. */
static const char *create_temporary(wf_draft *draft, SECURITY_DESCRIPTOR *security) {
    static atomic_uint names_tried;
    SECURITY_ATTRIBUTES attributes = {sizeof attributes, security, FALSE};
    for (int attempt = 0; attempt < 10000 && draft->file == WF_NO_FILE; attempt++) {
        wf_wide_path wide;
        SetLastError(ERROR_FILENAME_EXCED_RANGE);
        if (snprintf(draft->temporary, WF_PATH_BYTES, "%.*s.weft-%lu-%lu-%u.tmp",
                     wf_folder_length(draft->target), draft->target, GetCurrentProcessId(),
                     GetCurrentThreadId(), names_tried++) >= WF_PATH_BYTES ||
            !wf_widen_path(draft->temporary, &wide))
            break;
        draft->file = wf_file_of(CreateFileW(wide.text, GENERIC_WRITE | DELETE,
                                             FILE_SHARE_READ | FILE_SHARE_DELETE, &attributes,
                                             CREATE_NEW, FILE_ATTRIBUTE_NORMAL, NULL));
        if (GetLastError() != ERROR_FILE_EXISTS)
            break;
    }
    if (draft->file != WF_NO_FILE)
        return NULL;
    *draft->temporary = '\0';
    return wf_system_problem("cannot create the file");
}

/* The draft has the old file's access control list from the moment that it is created. */
static const char *create_replacement(wf_draft *draft, HANDLE old, const char *path) {
    BY_HANDLE_FILE_INFORMATION status = {0};
    TRY(wf_check_regular(old, &status));
    SetLastError(ERROR_ACCESS_DENIED);
    if (status.dwFileAttributes & FILE_ATTRIBUTE_READONLY)
        return wf_system_problem("cannot replace the file");
    if (!wf_resolve_path(path, draft->target))
        return "cannot find the file";
    PSECURITY_DESCRIPTOR security = NULL;
    const DWORD error = GetSecurityInfo(old, SE_FILE_OBJECT, DACL_SECURITY_INFORMATION, NULL, NULL,
                                        NULL, NULL, &security);
    const bool has_no_lists = error == ERROR_NOT_SUPPORTED || error == ERROR_INVALID_FUNCTION;
    SetLastError(error);
    if (error && !has_no_lists)
        return wf_system_problem("cannot keep the file's access control list");
    const char *problem = create_temporary(draft, security);
    LocalFree(security);
    return problem;
}

/* The target is made absolute, in case the current folder changes before the draft is published. */
static const char *create_first(wf_draft *draft, const char *path) {
    wf_wide_path wide;
    if (GetLastError() != ERROR_FILE_NOT_FOUND || !wf_widen_path(path, &wide) ||
        !wf_narrow_path(wide.text, draft->target))
        return wf_system_problem("cannot create the file");
    return create_temporary(draft, NULL);
}

const char *wf_open_draft(wf_draft *draft, const char *path) {
    draft->most_bytes = UINT64_MAX;
    HANDLE old = wf_open_shared(path, FILE_READ_ATTRIBUTES | READ_CONTROL);
    draft->replaces = old != INVALID_HANDLE_VALUE;
    const char *problem =
        draft->replaces ? create_replacement(draft, old, path) : create_first(draft, path);
    if (draft->replaces)
        CloseHandle(old);
    if (!problem)
        draft->is_marked = mark_for_deletion(draft, true);
    return problem;
}

const char *wf_write_draft(const wf_draft *draft, const void *bytes, size_t count) {
    for (size_t done = 0; done < count;) {
        DWORD length = 0;
        if (!WriteFile(wf_handle_of(draft->file), (const char *)bytes + done,
                       (DWORD)wf_piece_of(count - done), &length, NULL))
            return wf_system_problem("cannot write the file");
        if (length == 0)
            return wf_own_problem("cannot write the file: it takes no more bytes");
        done += length;
    }
    return NULL;
}

/* As POSIX renames: whoever has the old file open keeps reading it. This needs Windows 10 and NTFS,
 * and older headers lack its names. */
static bool rename_over_readers(const wf_draft *draft, const wf_wide_path *target) {
    enum { FILE_RENAME_INFO_EX = 22, REPLACES = 1, AS_POSIX_DOES = 2 };
    struct {
        DWORD flags;
        HANDLE folder;
        DWORD name_bytes;
        wf_wide_path name;
    } request = {REPLACES | AS_POSIX_DOES, NULL, (DWORD)(wcslen(target->text) * sizeof(wchar_t)),
                 *target};
    return SetFileInformationByHandle(wf_handle_of(draft->file),
                                      (FILE_INFO_BY_HANDLE_CLASS)FILE_RENAME_INFO_EX, &request,
                                      sizeof request);
}

/* This fails while either file is open. Virus scanners and indexers open files for a moment, so it
 * tries for half a second. */
static const char *rename_when_closed(const wf_wide_path *temporary, const wf_wide_path *target) {
    enum { LONGEST_PAUSE_MILLISECONDS = 256 };
    for (DWORD pause = 1; !MoveFileExW(temporary->text, target->text,
                                       MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH);
         pause *= 2) {
        if (GetLastError() != ERROR_ACCESS_DENIED && GetLastError() != ERROR_SHARING_VIOLATION)
            return wf_system_problem("cannot replace the file");
        if (pause > LONGEST_PAUSE_MILLISECONDS)
            return wf_system_problem("cannot replace the file, which may be open");
        Sleep(pause);
    }
    return NULL;
}

const char *wf_publish_draft(wf_draft *draft) {
    wf_wide_path temporary, target;
    if (!FlushFileBuffers(wf_handle_of(draft->file)) ||
        (draft->is_marked && !mark_for_deletion(draft, false)))
        return wf_system_problem("cannot write the file");
    if (!wf_widen_path(draft->temporary, &temporary) || !wf_widen_path(draft->target, &target))
        return wf_system_problem("cannot replace the file");
    const bool is_renamed = rename_over_readers(draft, &target);
    if (is_renamed) /* This makes the new name survive a power cut, and failing is harmless. */
        (void)FlushFileBuffers(wf_handle_of(draft->file));
    wf_close_file(&draft->file);
    if (!is_renamed)
        TRY(rename_when_closed(&temporary, &target));
    *draft->temporary = '\0';
    return NULL;
}

void wf_close_draft(wf_draft *draft) {
    wf_close_file(&draft->file);
    wf_wide_path temporary;
    if (*draft->temporary && wf_widen_path(draft->temporary, &temporary))
        DeleteFileW(temporary.text);
}

/* Paths, reading a file, and replacing a file in one step. On Windows paths are UTF-8.
 *
 * A function here that can fail returns NULL, or else its problem, such as "cannot open the file".
 * Then errno holds the cause, or is 0 if there is no more to say. */
#ifndef WF_PLATFORM_FILES_H
#define WF_PLATFORM_FILES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { WF_PATH_BYTES = 4096, WF_NO_FILE = -1 };

typedef enum wf_path_kind { WF_PATH_MISSING, WF_PATH_FOLDER, WF_PATH_FILE } wf_path_kind;

/* Follows links. Whatever is there and is no folder counts as a file. */
wf_path_kind wf_kind_of_path(const char *path);

/* Whether the path starts at a top folder, or on Windows names a drive. */
bool wf_is_absolute(const char *path);

/* The length of the folders at the start of a path, with the separator after them. */
int wf_folder_length(const char *path);

/* Gives the absolute path with no links in it, and with `/` after each folder on every system. If
 * it cannot, errno holds the cause. */
bool wf_resolve_path(const char *path, char resolved[WF_PATH_BYTES]);

/* Refuses all but a regular file. Close `*file` even if this fails. */
const char *wf_open_file(const char *path, int *file, uint64_t *size);

/* Reads exactly `count` bytes. Several threads may read one file at once. */
const char *wf_read_file(int file, uint64_t offset, void *to, size_t count);

/* Does nothing for WF_NO_FILE, and leaves that in `*file`. */
void wf_close_file(int *file);

/* Who may use a file. */
typedef struct wf_file_access {
    uint32_t owner, group, mode;
} wf_file_access;

/* A draft is a new file that takes the place of its target only once it is whole. Until then the
 * target is untouched, whether a call fails or the process is killed. */
typedef struct wf_draft {
    int file;
    uint64_t most_bytes; /* that this process may write to one file; more would end the process */
    bool replaces;       /* the target exists */
    wf_file_access old;  /* the target's, if it exists */
    bool is_marked;      /* on Windows: the system removes the draft when it is closed */
    char target[WF_PATH_BYTES];
    char temporary[WF_PATH_BYTES]; /* the draft's own path, or "" while it has none */
} wf_draft;

/* Starts from {.file = WF_NO_FILE}. The target is `path`, or what that links to, and the draft gets
 * its access. Close the draft even if this fails. */
const char *wf_open_draft(wf_draft *draft, const char *path);
const char *wf_write_draft(const wf_draft *draft, const void *bytes, size_t count);

/* Makes the draft survive a power cut, and puts it in the target's place. */
const char *wf_publish_draft(wf_draft *draft);

/* Removes the draft, unless it has been published. */
void wf_close_draft(wf_draft *draft);

#endif

#include "paths.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A file that exists and no name, or else a folder and the name that the file will have there. */
typedef struct place {
    struct stat found;
    char name[PATH_MAX];
} place;

size_t folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (size_t)(slash - path) + 1 : 0;
}

/* In place. A link may lead to a file that is not there yet, where realpath() would fail. */
static void follow_links(char path[PATH_MAX]) {
    enum { MOST_LINKS = 40 };
    char link[PATH_MAX];
    for (int links = 0; links < MOST_LINKS; links++) {
        const ssize_t length = readlink(path, link, sizeof link);
        if (length <= 0)
            return;
        const size_t kept = *link == '/' ? 0 : folder_length(path);
        (void)snprintf(path + kept, PATH_MAX - kept, "%.*s", (int)length, link);
    }
}

static bool find_place(const char *path, place *p) {
    *p->name = '\0';
    if (stat(path, &p->found) == 0)
        return true;
    char target[PATH_MAX];
    (void)snprintf(target, sizeof target, "%s", path);
    follow_links(target);
    const size_t length = folder_length(target);
    (void)snprintf(p->name, sizeof p->name, "%s", target + length);
    target[length] = '\0';
    return stat(length ? target : ".", &p->found) == 0;
}

bool is_same_file(const char *first, const char *second) {
    place a, b;
    return find_place(first, &a) && find_place(second, &b) && a.found.st_dev == b.found.st_dev &&
           a.found.st_ino == b.found.st_ino && strcmp(a.name, b.name) == 0;
}

bool can_be_written(const char *path, bool renames) {
    struct stat found;
    const bool exists = stat(path, &found) == 0;
    if (!exists && (errno != ENOENT || !*path))
        return false;
    if (exists && (S_ISDIR(found.st_mode) || (renames && !S_ISREG(found.st_mode)))) {
        errno = S_ISDIR(found.st_mode) ? EISDIR : ENOTSUP;
        return false;
    }
    if (exists && !renames)
        return access(path, W_OK) == 0;
    char folder[PATH_MAX];
    (void)snprintf(folder, sizeof folder, "%s", path);
    follow_links(folder);
    folder[folder_length(folder)] = '\0';
    return access(*folder ? folder : ".", W_OK | X_OK) == 0;
}

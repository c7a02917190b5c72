/* On Windows the build includes this before each test. It supplies the few POSIX functions that
 * tests use and MinGW lacks. */
#ifndef WF_TESTS_CROSS_POSIX_ON_WINDOWS_H
#define WF_TESTS_CROSS_POSIX_ON_WINDOWS_H

#include <io.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define mkdir(path, mode) mkdir(path)
#define truncate truncate64

static inline char *mkdtemp(char *pattern) {
    return _mktemp(pattern) && mkdir(pattern, 0700) == 0 ? pattern : NULL;
}

static inline int setenv(const char *name, const char *value, int replaces) {
    return replaces || !getenv(name) ? _putenv_s(name, value) : 0;
}

static inline int unsetenv(const char *name) {
    return _putenv_s(name, "");
}

static inline char *stpcpy(char *to, const char *from) {
    return strcpy(to, from) + strlen(from);
}

#endif

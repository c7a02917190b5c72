/* What every system's implementation of platform/files.h shares. */
#ifndef WF_PLATFORM_FILE_HELPERS_H
#define WF_PLATFORM_FILE_HELPERS_H

#include <errno.h>
#include <stddef.h>

/* Returns from the calling function if `call` has a problem. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        const char *tried = (call);                                                                \
        if (tried)                                                                                 \
            return tried;                                                                          \
    } while (0)

/* For a problem that no call to the system caused. */
static inline const char *wf_own_problem(const char *problem) {
    errno = 0;
    return problem;
}

/* The bytes to ask for in one read or write. macOS refuses 2 GB or more, and Windows 4 GB. */
static inline size_t wf_piece_of(size_t bytes) {
    enum { MOST_BYTES = 1 << 30 };
    return bytes < MOST_BYTES ? bytes : MOST_BYTES;
}

#endif

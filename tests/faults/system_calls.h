/* TEST_SYSTEM_CALL: each call that a save makes on the file system is a point. */
#ifndef WF_TESTS_FAULTS_SYSTEM_CALLS_H
#define WF_TESTS_FAULTS_SYSTEM_CALLS_H

#include <stdbool.h>

enum mishap {
    NOTHING,
    DISK_FULL,   /* ENOSPC, from any call */
    INTERRUPTED, /* EINTR, from those that can give it */
    SHORT_WRITE, /* half of the bytes */
    STALLED,     /* a write of no bytes */
    KILLED       /* SIGKILL before the call, or halfway through a write */
};

typedef struct file_system {
    bool is_watched; /* otherwise calls pass, and the rest of this is ignored */
    bool lacks_unnamed_files, lacks_links;
    enum mishap mishap;
    char log[2048]; /* the calls' names, as in "write write! unlink " if the second met it */
} file_system;

extern file_system the_file_system;

#endif

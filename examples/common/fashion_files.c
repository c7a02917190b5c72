/* Apart from fashion.c, so that a program can read the data without linking what that needs. */
#include <stdio.h>
#include <unistd.h>

#include "fashion.h"

weft_array *fashion_read(const char *folder, const char *set, const char *part) {
    char path[4096];
    (void)snprintf(path, sizeof path, "%s/%s-%s-ubyte", folder, set, part);
    if (access(path, F_OK) != 0)
        (void)snprintf(path, sizeof path, "%s/%s-%s-ubyte.gz", folder, set, part);
    return weft_read_idx(path, NULL);
}

#ifndef EXAMPLES_PATHS_H
#define EXAMPLES_PATHS_H

#include <stdbool.h>
#include <stddef.h>

/* The length of the folders at the start of a path, with the separator after them. */
size_t folder_length(const char *path);

/* Whether two paths lead to one file, by any links or spellings, or will once it is written. */
bool is_same_file(const char *first, const char *second);

/* Whether a file could be written there. If not, errno says why. A writer that `renames` a new file
 * over an old one needs a writable folder, and replaces only regular files. */
bool can_be_written(const char *path, bool renames);

#endif

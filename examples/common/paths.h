#ifndef EXAMPLES_PATHS_H
#define EXAMPLES_PATHS_H

#include <stdbool.h>

/* Whether two paths lead to one file, by any links or spellings, or will once it is written. */
bool is_same_file(const char *first, const char *second);

#endif

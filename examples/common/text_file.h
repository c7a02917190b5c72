/* Reading a whole text file. */
#ifndef EXAMPLES_TEXT_FILE_H
#define EXAMPLES_TEXT_FILE_H

#include <stddef.h>

/* The file's bytes without any UTF-8 byte-order mark, for the caller to free. Prints why and
 * returns NULL if it cannot be read, or is UTF-16. A pipe will do. */
char *read_text_file(const char *path, size_t *size);

#endif

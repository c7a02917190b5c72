/* Reading a whole file. */
#ifndef EXAMPLES_TEXT_FILE_H
#define EXAMPLES_TEXT_FILE_H

#include <stddef.h>

/* The file's bytes, for the caller to free. Prints why and returns NULL if it cannot be read. A
 * pipe will do. */
char *read_file(const char *path, size_t *size);

/* The same without any UTF-8 byte-order mark. It refuses UTF-16. */
char *read_text_file(const char *path, size_t *size);

#endif

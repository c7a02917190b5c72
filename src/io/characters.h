/* Unicode's letters, numbers and spaces. They come from a table, because the C library's classes
 * depend on the locale. */
#ifndef WF_IO_CHARACTERS_H
#define WF_IO_CHARACTERS_H

#include <stddef.h>

#include "text/unicode_classes.h"

typedef struct wf_character {
    wf_character_class kind;
    size_t length;
} wf_character;

/* Reads the first character of a text that is not empty. Returns its length, or 0 if it is not
 * UTF-8. */
size_t wf_decode_utf8(const char *text, size_t size, uint32_t *code);

/* The same character's class. A byte that is not UTF-8 is WF_OTHER. */
wf_character wf_first_character(const char *text, size_t size);

#endif

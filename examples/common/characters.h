/* A text as a sequence of indices into its own alphabet. */
#ifndef EXAMPLES_CHARACTERS_H
#define EXAMPLES_CHARACTERS_H

#include <stdbool.h>
#include <stdint.h>

/* A character is the bytes of one UTF-8 sequence, packed first byte highest, or else one byte that
 * belongs to none. So text in any eight-bit encoding works too. */
typedef struct characters {
    uint32_t *alphabet; /* sorted */
    int32_t *indices;
    int64_t alphabet_size, count;
} characters;

/* Prints why it fails. Free the result either way. */
bool read_characters(const char *path, characters *text);
void free_characters(const characters *text);

/* Prints the alphabet's character with this index. */
void print_character(const characters *text, int32_t index);

#endif

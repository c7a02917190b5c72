#include "characters.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "text_file.h"

/* Takes the character at *at, and moves past it. */
static uint32_t next_character(const char *bytes, size_t size, size_t *at) {
    const uint32_t first = (unsigned char)bytes[(*at)++];
    const size_t more = (size_t)(first >= 0xc0) + (first >= 0xe0) + (first >= 0xf0);
    uint32_t packed = first;
    for (size_t i = *at; i < *at + more; i++) {
        if (i == size || ((unsigned char)bytes[i] & 0xc0) != 0x80)
            return first;
        packed = packed << 8 | (unsigned char)bytes[i];
    }
    *at += more;
    return packed;
}

/* Where the character is in the alphabet, or would go. */
static int64_t place_of(const characters *text, uint32_t character) {
    int64_t low = 0, high = text->alphabet_size;
    while (low < high) {
        const int64_t middle = (low + high) / 2;
        if (text->alphabet[middle] < character)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void add_to_alphabet(characters *text, uint32_t character) {
    const int64_t place = place_of(text, character);
    if (place < text->alphabet_size && text->alphabet[place] == character)
        return;
    memmove(text->alphabet + place + 1, text->alphabet + place,
            (size_t)(text->alphabet_size++ - place) * sizeof character);
    text->alphabet[place] = character;
}

bool read_characters(const char *path, characters *text) {
    *text = (characters){0};
    size_t size = 0;
    char *bytes = read_text_file(path, &size);
    if (!bytes)
        return false;
    text->alphabet = calloc(size + 1, sizeof *text->alphabet);
    text->indices = calloc(size + 1, sizeof *text->indices);
    const bool allocated = text->alphabet && text->indices;
    if (!allocated)
        perror(path);
    for (size_t at = 0; allocated && at < size;)
        add_to_alphabet(text, next_character(bytes, size, &at));
    for (size_t at = 0; allocated && at < size;)
        text->indices[text->count++] = (int32_t)place_of(text, next_character(bytes, size, &at));
    free(bytes);
    return allocated;
}

void free_characters(const characters *text) {
    free(text->alphabet);
    free(text->indices);
}

void print_character(const characters *text, int32_t index) {
    const uint32_t packed = text->alphabet[index];
    for (int shift = 24; shift >= 0; shift -= 8)
        if (packed >> shift || shift == 0)
            putchar((int)(packed >> shift & 0xff));
}

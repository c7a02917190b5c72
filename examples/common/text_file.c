#include "text_file.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char *read_all(FILE *file, size_t *size) {
    char *text = NULL;
    *size = 0;
    for (size_t capacity = 1 << 16;; capacity *= 2) {
        char *larger = realloc(text, capacity);
        if (!larger)
            break;
        text = larger;
        *size += fread(text + *size, 1, capacity - *size, file);
        if (ferror(file))
            break;
        if (feof(file))
            return text;
    }
    free(text);
    return NULL;
}

static bool starts_with(const char *text, size_t size, const char *mark) {
    return size >= strlen(mark) && memcmp(text, mark, strlen(mark)) == 0;
}

char *read_file(const char *path, size_t *size) {
    FILE *file = fopen(path, "rb");
    char *text = file ? read_all(file, size) : NULL;
    if (!text)
        perror(path);
    if (file)
        (void)fclose(file);
    return text;
}

char *read_text_file(const char *path, size_t *size) {
    char *text = read_file(path, size);
    if (!text)
        return NULL;
    if (starts_with(text, *size, "\xff\xfe") || starts_with(text, *size, "\xfe\xff")) {
        (void)fprintf(stderr, "%s is UTF-16: save it as UTF-8\n", path);
        free(text);
        return NULL;
    }
    if (starts_with(text, *size, "\xef\xbb\xbf")) {
        *size -= 3;
        memmove(text, text + 3, *size);
    }
    return text;
}
